//! Events, callbacks and waiting.

use std::sync::Arc;

use se_platform::{RawStream, Result};

use super::{Mode, Stream};
use crate::order::Fence;
use crate::{Completion, Event};

impl Stream {
    /// Marks the end of the work queued so far. On a failed stream too, for the event to report it.
    ///
    /// # Errors
    /// `FailedPrecondition` during a capture, or the driver's error.
    pub fn record_event(&self) -> Result<Event> {
        let fence = self.fence_now("recording an event")?;
        match self.timeline().mark_covering(fence.number) {
            Ok(mark) => Ok(Event::new(fence, mark)),
            Err(error) if error.failed_step().is_some() => Ok(Event::unrecorded(fence)),
            Err(error) => Err(error),
        }
    }

    /// Like [`Self::record_event`], and notes the time for [`Event::elapsed_since`].
    ///
    /// # Errors
    /// As [`Self::record_event`].
    pub fn record_timed_event(&self) -> Result<Event> {
        // A number of its own, so that no earlier event can stand in for it.
        let fence = self.issue_marker(self.raw_unless_capturing("recording an event")?);
        Ok(Event::new(fence, Some(self.timeline().timed_mark()?)))
    }

    /// Holds back later work until the event completes. If its work fails, so does this stream.
    ///
    /// Buffers need no such call. It is for order that they do not show.
    ///
    /// # Errors
    /// The failure of either stream, `InvalidArgument` for another kind of platform's event,
    /// `FailedPrecondition` during a capture, or the driver's error.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        self.wait_fence(&event.fence, true)
    }

    /// Holds back later work until the work now on `other` has finished. Waiting for itself is free.
    ///
    /// # Errors
    /// As [`Self::wait_event`].
    pub fn wait_for(&self, other: &Self) -> Result<()> {
        self.raw_unless_capturing("waiting for another stream")?;
        other.health().inspect_err(|error| self.inherit(error))?;
        self.wait_fence(&other.fence_now("being waited for")?, true)
    }

    pub(crate) fn wait_fence(&self, fence: &Fence, inherit: bool) -> Result<()> {
        let raw = self.raw_unless_capturing("waiting for another stream")?;
        let mut order = self.0.order.lock();
        self.health()?;
        self.order_after_one(&mut order, raw, &fence.timeline, fence.number, inherit).inspect_err(
            |_| {
                if let (true, Err(error)) = (inherit, fence.outcome()) {
                    self.inherit(&error);
                }
            },
        )?;
        self.issue(&mut order, raw, &mut []);
        Ok(())
    }

    fn inherit(&self, error: &se_platform::Error) {
        self.timeline().fail_from(self.timeline().issued() + 1, error);
    }

    /// Calls `callback` on the stream's completion thread, once the work queued so far has stopped,
    /// with how that work fared.
    ///
    /// Callbacks run in order and do not hold the stream back. They may use the runtime, but a slow one
    /// delays the stream's other callbacks and futures. An error or a panic fails the stream, and
    /// the callbacks behind it are told. The error's [detail](crate::Error::detail) is kept only
    /// while the stream is.
    ///
    /// # Errors
    /// The stream's failure, `FailedPrecondition` during a capture, or the driver's error. The callback
    /// is then dropped without running.
    pub fn on_complete(
        &self,
        callback: impl FnOnce(Result<()>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.fence_now("a callback")?;
        self.health()?;
        self.timeline().call_after(Box::new(callback))
    }

    /// Waits for the work and the callbacks queued so far, then reclaims finalized temporaries.
    ///
    /// # Errors
    /// The stream's first error, `FailedPrecondition` during a capture, or the driver's error.
    pub fn block_host_until_done(&self) -> Result<()> {
        let (timeline, fence) = (self.timeline(), self.fence_now("waiting for the stream")?);
        let _span = tracing::debug_span!("block_host_until_done", stream = ?self).entered();
        let callbacks = timeline.callbacks_added();
        if !fence.is_settled() {
            timeline.synchronize().or_else(|_| timeline.wait(fence.number))?;
        }
        timeline.wait_for_callbacks(callbacks);
        self.after_host_wait()
    }

    /// [`Self::block_host_until_done`] for any async executor. Dropping the future affects nothing.
    ///
    /// # Errors
    /// As [`Self::block_host_until_done`].
    pub async fn done(&self) -> Result<()> {
        let callbacks = self.timeline().callbacks_added();
        let waited = Completion::new(self.record_event()?, callbacks).await;
        self.after_host_wait().and(waited)
    }

    fn after_host_wait(&self) -> Result<()> {
        let timeline = self.timeline();
        if let Some(records) = self.0.temporaries.get() {
            records.reclaim_through(timeline.settled());
        }
        // Whoever holds the lock may be blocked on a full queue, and the next wait will do as well.
        let idle = self.0.order.try_lock().map(|mut order| order.take_idle_modules(timeline));
        drop(idle);
        self.health()
    }

    /// Whether the work and the callbacks queued so far have finished.
    ///
    /// # Errors
    /// As [`Self::block_host_until_done`].
    pub fn is_idle(&self) -> Result<bool> {
        let fence = self.fence_now("polling the stream")?;
        let idle = fence.timeline.poll(fence.number)? && !fence.timeline.has_callbacks();
        if idle { self.health().map(|()| true) } else { Ok(false) }
    }

    /// Covers everything queued so far, also by the owner of a borrowed stream, and a failure that
    /// came after the last operation.
    fn fence_now(&self, what: &str) -> Result<Fence> {
        let raw = self.raw_unless_capturing(what)?;
        let fence =
            Fence { timeline: Arc::clone(self.timeline()), number: self.timeline().issued() };
        let misses_failure = self.health().is_err() && fence.outcome().is_ok();
        let borrowed = matches!(self.0.mode, Mode::Live { borrowed: true, .. });
        Ok(if borrowed || misses_failure { self.issue_marker(raw) } else { fence })
    }

    /// Counts whatever other code has queued on this stream so far as the memory's last write.
    ///
    /// The stream is not capturing, and already comes after the rest of the memory's history.
    #[cfg(any(feature = "cudarc", feature = "dlpack"))]
    pub(crate) fn note_outside_write(&self, storage: &mut crate::storage::Storage) {
        if let Mode::Live { raw, .. } = &self.0.mode {
            storage.history.note_write(self.timeline(), self.issue_marker(raw).number);
        }
    }

    fn issue_marker(&self, raw: &RawStream) -> Fence {
        let number = self.issue(&mut self.0.order.lock(), raw, &mut []);
        Fence { timeline: Arc::clone(self.timeline()), number }
    }
}
