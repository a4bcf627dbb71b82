//! A point in a stream that the host or another stream can wait for.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use se_base::block_on_timeout;
use se_platform::{Code, Error, Result};

use crate::order::{Fence, Mark, SharedEvent, Ticket};

/// The work queued on a stream before [`Stream::record_event`](crate::Stream::record_event).
///
/// Later work on that stream does not delay it. It can be awaited on any executor.
#[derive(Clone)]
pub struct Event {
    pub(crate) fence: Fence,
    /// Holding the event keeps it from being reused. There is none if the work had already settled.
    recorded: Option<SharedEvent>,
}

impl Event {
    pub(crate) fn new(fence: Fence, mark: Option<Mark>) -> Self {
        Self { fence, recorded: mark.map(|mark| mark.event) }
    }

    pub(crate) fn unrecorded(fence: Fence) -> Self {
        Self::new(fence, None)
    }

    /// Whether the work has finished.
    ///
    /// # Errors
    /// The work's failure, once it has stopped, or the driver's error.
    pub fn is_complete(&self) -> Result<bool> {
        let settled = self.fence.timeline.poll(self.fence.number)?;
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
        let (Some(from), Some(to)) = (&start.recorded, &self.recorded) else {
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

/// An awaited [`Event`]. The stream's one completion thread wakes it, and dropping it never blocks.
#[must_use = "a future does nothing unless it is polled"]
pub struct Completion {
    event: Event,
    /// How many of the stream's callbacks must also have run. They are due before our waker is.
    callbacks: u64,
    waiting: Option<(Ticket, Waker)>,
}

impl Completion {
    pub(crate) fn new(event: Event, callbacks: u64) -> Self {
        Self { event, callbacks, waiting: None }
    }

    fn stop_waiting(&mut self) {
        if let Some((ticket, _)) = self.waiting.take() {
            self.event.fence.timeline.cancel(ticket);
        }
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let timeline = self.event.fence.timeline.clone();
        let number = self.event.fence.number;
        if timeline.poll(number)? && timeline.has_run_callbacks(self.callbacks) {
            return Poll::Ready(self.event.fence.outcome());
        }
        if self.event.recorded.is_none() {
            self.event.recorded = timeline.mark_covering(number).unwrap_or(None).map(|m| m.event);
        }
        let still_waiting = |(ticket, waker): &(Ticket, Waker)| {
            waker.will_wake(context.waker()) && timeline.will_wake(*ticket)
        };
        if !self.waiting.as_ref().is_some_and(still_waiting) {
            self.stop_waiting();
            let ticket = timeline.wake_after(number, context.waker().clone())?;
            self.waiting = Some((ticket, context.waker().clone()));
            if self.event.fence.is_settled() && timeline.has_run_callbacks(self.callbacks) {
                return Poll::Ready(self.event.fence.outcome());
            }
        }
        Poll::Pending
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        self.stop_waiting();
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Completion").field(&self.event).finish()
    }
}
