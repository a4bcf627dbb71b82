//! An execution's way to its queues.

use se_memory::Device;
use xla_service::{DeviceValue, Extension, RunContext};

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

mod sealed {
    pub trait Sealed {}

    impl Sealed for xla_service::RunContext<'_> {}
}

impl Queues for RunContext<'_> {
    fn infeed(&self) -> Result<&InfeedManager> {
        queue_of(self, "infeed", InfeedManager::device)
    }

    fn outfeed(&self) -> Result<&OutfeedProducer> {
        queue_of(self, "outfeed", OutfeedProducer::device)
    }

    fn recv_infeed(&self) -> Result<Option<InfeedBuffer>> {
        self.pace()?;
        self.block_on(self.infeed()?.recv_async())
    }

    fn send_outfeed(&self, value: &DeviceValue) -> Result<()> {
        self.block_on(self.outfeed()?.send_async(value))
    }
}

/// Waits for the next item, which must be of this shape.
#[allow(dead_code)]
pub(crate) fn recv_infeed_as(
    context: &RunContext<'_>,
    shape: &xla_literal::Shape,
) -> Result<Option<InfeedBuffer>> {
    context.block_on(context.infeed()?.clone().expecting(shape.clone()).recv_async())
}

fn queue_of<'a, Q: Extension>(
    context: &'a RunContext<'_>,
    name: &str,
    device_of: fn(&Q) -> &Device,
) -> Result<&'a Q> {
    let (replica, device) = (context.replica(), context.stream().device());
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
