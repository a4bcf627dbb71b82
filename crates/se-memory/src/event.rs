//! A point in a stream that the host or another stream can wait for.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use se_base::block_on_timeout;
use se_platform::{Code, Error, Result};

use crate::order::{Fence, Settling, SharedEvent};

/// The work queued on a stream before [`Stream::record_event`](crate::Stream::record_event).
///
/// Later work on that stream does not delay it. One from [`Buffer::last_writes`](crate::Buffer::last_writes)
/// is recorded only when it is first waited for. Either can be awaited on any executor.
#[derive(Clone)]
pub struct Event {
    pub(crate) fence: Fence,
    /// Holding the event keeps it from being reused. There is none if the work had already settled.
    raw: Option<SharedEvent>,
}

impl Event {
    pub(crate) fn new(fence: Fence, raw: Option<SharedEvent>) -> Self {
        Self { fence, raw }
    }

    /// Whether the work has finished. This never blocks.
    ///
    /// # Errors
    /// The work's failure, once it has stopped, or the driver's error.
    pub fn is_complete(&self) -> Result<bool> {
        let settled = self.fence.timeline.query(self.fence.number)?;
        if settled { self.fence.outcome().map(|()| true) } else { Ok(false) }
    }

    /// Sleeps until the work has finished.
    ///
    /// # Errors
    /// As [`Self::is_complete`].
    pub fn wait(&self) -> Result<()> {
        self.fence.wait()
    }

    /// Sleeps until the work has finished, but no longer than `timeout`.
    ///
    /// # Errors
    /// `DeadlineExceeded`, or as [`Self::is_complete`].
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        block_on_timeout(self.clone().into_future(), Some(timeout)).unwrap_or_else(|| {
            let message = format!("the stream's work did not finish within {timeout:?}");
            Err(Error::new(Code::DeadlineExceeded, message))
        })
    }

    /// Waits for both events, and gives the device time between them.
    ///
    /// # Errors
    /// `InvalidArgument` unless both are [timed](crate::Stream::record_timed_event) and of one device,
    /// or as [`Self::is_complete`].
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        let (Some(from), Some(to)) = (&start.raw, &self.raw) else {
            return Err(Error::new(Code::InvalidArgument, "elapsed time needs two timed events"));
        };
        start.wait()?;
        self.wait()?;
        to.elapsed_since(from).or_else(|_| {
            // Another thread's event, recorded just before ours, may have answered those waits.
            from.synchronize()?;
            to.synchronize()?;
            to.elapsed_since(from)
        })
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.fence.is_settled() { "complete" } else { "not known to be complete" };
        write!(f, "Event(after operation {}, {state})", self.fence.number)
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        Completion::new(self, 0)
    }
}

/// An awaited [`Event`]. The stream's one completion thread wakes it. Polling and dropping never block.
#[must_use = "a future does nothing unless it is polled"]
pub struct Completion {
    event: Event,
    settling: Settling,
}

impl Completion {
    /// It also waits for the first so many of the stream's callbacks.
    pub(crate) fn new(event: Event, callbacks: u64) -> Self {
        Self { settling: Settling::new(event.fence.clone(), callbacks), event }
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.settling)
            .poll(context)
            .map(|proof| proof.and(self.event.fence.outcome()))
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Completion").field(&self.event).finish()
    }
}
