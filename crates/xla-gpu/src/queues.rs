//! An execution's way to its queues.

use se_memory::Device;
use xla_service::{AsyncRunContext, DeviceValue, Extension, RunContext};

use crate::{Code, Error, InfeedBuffer, InfeedManager, OutfeedProducer, Result};

/// The queues of a running replica.
///
/// They are those given to the launch with
/// [`ExecuteOptions::extension`](xla_service::ExecuteOptions::extension), or else the
/// [`GpuTransferManager`](crate::GpuTransferManager)'s default pair, if the executable's
/// [signature](xla_service::Signature::with_infeed) asks for it.
pub trait Queues: sealed::Sealed {
    /// The replica's infeed. Wait on it through [`RunContext::block_on`], which can be cancelled.
    ///
    /// # Errors
    /// `FailedPrecondition` if it has none, and `InvalidArgument` if it is another device's.
    fn infeed(&self) -> Result<&InfeedManager>;

    /// The replica's outfeed.
    ///
    /// # Errors
    /// As [`Self::infeed`].
    fn outfeed(&self) -> Result<&OutfeedProducer>;

    /// [Paces](RunContext::pace) the loop, then waits for the next item. `None` once the feed has ended.
    ///
    /// # Errors
    /// Those of [`Self::infeed`], [`InfeedManager::recv`] and [`RunContext::block_on`].
    fn recv_infeed(&self) -> Result<Option<InfeedBuffer>>;

    /// Waits for room in the outfeed, and queues the value's download.
    ///
    /// # Errors
    /// Those of [`Self::outfeed`], [`OutfeedProducer::send`] and [`RunContext::block_on`].
    fn send_outfeed(&self, value: &DeviceValue) -> Result<()>;
}

/// [`Queues`] for an executable that [runs as a future](xla_service::Executable::run_async).
pub trait AsyncQueues: sealed::Sealed {
    /// As [`Queues::recv_infeed`].
    fn recv_infeed(&mut self) -> impl Future<Output = Result<Option<InfeedBuffer>>> + Send;

    /// As [`Queues::send_outfeed`].
    fn send_outfeed(&mut self, value: &DeviceValue) -> impl Future<Output = Result<()>> + Send;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for xla_service::RunContext<'_> {}
    impl Sealed for xla_service::AsyncRunContext<'_> {}
}

impl Queues for RunContext<'_> {
    fn infeed(&self) -> Result<&InfeedManager> {
        infeed_of(&self.to_async()).inspect(|infeed| infeed.note_borrowed())
    }

    fn outfeed(&self) -> Result<&OutfeedProducer> {
        outfeed_of(&self.to_async())
    }

    fn recv_infeed(&self) -> Result<Option<InfeedBuffer>> {
        self.pace()?;
        self.block_on(infeed_of(&self.to_async())?.recv_async())
    }

    fn send_outfeed(&self, value: &DeviceValue) -> Result<()> {
        self.block_on(self.outfeed()?.send_async(value))
    }
}

impl AsyncQueues for AsyncRunContext<'_> {
    async fn recv_infeed(&mut self) -> Result<Option<InfeedBuffer>> {
        self.pace().await?;
        self.wait(infeed_of(self)?.recv_async()).await
    }

    async fn send_outfeed(&mut self, value: &DeviceValue) -> Result<()> {
        // The download needs this event, and would wait for the work itself if another thread queued it.
        self.stream().await?.record_event()?;
        self.wait(outfeed_of(self)?.send_async(value)).await
    }
}

pub(crate) fn infeed_of<'a>(context: &AsyncRunContext<'a>) -> Result<&'a InfeedManager> {
    queue_of(context, "infeed", InfeedManager::device)
}

fn outfeed_of<'a>(context: &AsyncRunContext<'a>) -> Result<&'a OutfeedProducer> {
    queue_of(context, "outfeed", OutfeedProducer::device)
}

fn queue_of<'a, Q: Extension>(
    context: &AsyncRunContext<'a>,
    name: &str,
    device_of: fn(&Q) -> &Device,
) -> Result<&'a Q> {
    let (replica, device) = (context.replica(), context.device());
    match context.extension() {
        Some(queue) if device_of(queue) == device => Ok(queue),
        Some(queue) => {
            let message = format!(
                "replica {replica} runs on {device}, but its {name} is of {}",
                device_of(queue)
            );
            Err(Error::new(Code::InvalidArgument, message))
        }
        None => {
            let message = format!(
                "replica {replica} has no {name}: pass one with `ExecuteOptions::extension`, or give \
                 the backend a `GpuTransferManager` and the signature `with_{name}`"
            );
            Err(Error::new(Code::FailedPrecondition, message))
        }
    }
}
