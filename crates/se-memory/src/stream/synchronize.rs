//! Events, callbacks and waiting.

use se_platform::{RawStream, Result, Status};

use super::modules::{Modules, Unload};
use super::{Mode, Ownership, Stream};
use crate::order::{Dependency, Fence};
use crate::{Completion, Event};

impl Stream {
    /// Marks the end of the work queued so far. On a failed stream too, for the event to report it.
    ///
    /// # Errors
    /// `FailedPrecondition` during a capture, or the driver's error.
    pub fn record_event(&self) -> Result<Event> {
        let fence = self.fence_now("recording an event")?;
        match self.timeline().event_after(fence.number) {
            Err(_) if self.device().executor().loss().is_some() => Ok(Event::new(fence, None)),
            recorded => Ok(Event::new(fence, recorded?)),
        }
    }

    /// Like [`Self::record_event`], and notes the time for [`Event::elapsed_since`].
    ///
    /// # Errors
    /// As [`Self::record_event`].
    pub fn record_timed_event(&self) -> Result<Event> {
        // A number of its own, so that no earlier event can stand in for it.
        let fence = self.issue_fence(self.raw_unless_capturing("recording an event")?);
        Ok(Event::new(fence, Some(self.timeline().timed_event()?)))
    }

    /// Holds back later work until the event completes. If its work fails, so does this stream.
    ///
    /// Buffers need no such call. It is for order that they do not show.
    ///
    /// # Errors
    /// The failure of either stream, `InvalidArgument` for another kind of platform's event,
    /// `FailedPrecondition` during a capture, or the driver's error.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        self.wait_fence(&event.fence, Dependency::Reads)
    }

    /// Holds back later work until the work now on `other` has finished. Waiting for itself is free.
    ///
    /// During a capture, its streams can wait for each other and for no others.
    ///
    /// # Errors
    /// As [`Self::wait_event`].
    pub fn wait_for(&self, other: &Self) -> Result<()> {
        if let (Mode::Capturing(ours), Mode::Capturing(theirs)) = (&self.0.mode, &other.0.mode) {
            return ours.wait_for(theirs);
        }
        self.raw_unless_capturing("waiting for another stream")?;
        other.health().inspect_err(|error| self.inherit(error))?;
        self.wait_fence(&other.fence_now("being waited for")?, Dependency::Reads)
    }

    pub(crate) fn wait_fence(&self, fence: &Fence, dependency: Dependency) -> Result<()> {
        let raw = self.raw_unless_capturing("waiting for another stream")?;
        raw.wait_for_room();
        let mut locked = self.0.locked.lock();
        self.health()?;
        let ordered = self.depend_on(&mut locked, raw, fence, dependency);
        if let (Err(_), Dependency::Reads, Err(error)) = (&ordered, dependency, fence.outcome()) {
            self.inherit(&error);
        }
        self.issue(&mut locked, raw, &mut []);
        ordered
    }

    /// Completes once this stream can be made to wait for `fence` without blocking the caller.
    pub(super) async fn until_orderable(&self, fence: &Fence) -> Result<()> {
        if !fence.is_on(self.timeline())
            && fence.timeline.needs_event_of_another_thread(fence.number)
        {
            fence.settle().await?;
        }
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
        drop(self.after_host_wait());
        self.health()
    }

    /// [`Self::block_host_until_done`] for any async executor. Polling and dropping it never block, so
    /// it may also wait for work that is queued just after the first poll. Await an [`Event`] to avoid that.
    ///
    /// # Errors
    /// As [`Self::block_host_until_done`].
    pub async fn done(&self) -> Result<()> {
        // Counted first, so that the fence is at or after that of each of them.
        let callbacks = self.timeline().callbacks_added();
        let event = Event::new(self.fence_now("waiting for the stream")?, None);
        let waited = Completion::new(event, callbacks).await;
        drop(Unload(self.after_host_wait()));
        self.health().and(waited)
    }

    /// Reclaims temporaries, and gives the modules that no queued work needs.
    fn after_host_wait(&self) -> Modules {
        let timeline = self.timeline();
        if let Some(records) = self.0.temporaries.get() {
            records.reclaim_through(timeline.settled());
        }
        // Whoever holds the lock may be blocked on a full queue, and the next wait will do as well.
        let idle =
            self.0.locked.try_lock().map(|mut it| it.modules.take_settled(timeline.settled()));
        idle.unwrap_or_default()
    }

    /// Whether the work and the callbacks queued so far have finished. This never blocks.
    ///
    /// # Errors
    /// As [`Self::block_host_until_done`].
    pub fn is_idle(&self) -> Result<bool> {
        let (raw, timeline) = (self.raw_unless_capturing("polling the stream")?, self.timeline());
        let is_idle = (self.is_ours() || !matches!(raw.status()?, Status::Pending))
            && timeline.query(timeline.issued())?
            && !timeline.has_callbacks();
        if is_idle { self.health().map(|()| true) } else { Ok(false) }
    }

    /// Whether all of its work was queued through us.
    fn is_ours(&self) -> bool {
        matches!(self.0.mode, Mode::Live { ownership: Ownership::Ours, .. })
    }

    /// Covers everything queued so far, also by the owner of a borrowed stream, and a failure that
    /// came after the last operation.
    fn fence_now(&self, what: &str) -> Result<Fence> {
        let raw = self.raw_unless_capturing(what)?;
        let fence = self.timeline().end();
        let misses_failure = self.health().is_err() && fence.outcome().is_ok();
        Ok(if !self.is_ours() || misses_failure { self.issue_fence(raw) } else { fence })
    }

    /// Counts whatever other code has queued on this stream so far as the memory's last write.
    ///
    /// The stream is not capturing, and already comes after the rest of the memory's history.
    #[cfg(any(feature = "cudarc", feature = "dlpack"))]
    pub(crate) fn note_outside_write(&self, storage: &mut crate::storage::Storage) {
        if let Ok(raw) = self.raw_unless_capturing("") {
            storage.history.note_write(self.timeline(), self.issue_fence(raw).number);
        }
    }

    fn issue_fence(&self, raw: &RawStream) -> Fence {
        let number = self.issue(&mut self.0.locked.lock(), raw, &mut []);
        Fence { timeline: self.timeline().clone(), number }
    }
}
