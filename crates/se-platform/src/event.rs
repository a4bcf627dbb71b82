//! Points in a stream.

use std::fmt;
use std::time::Duration;

use se_base::sync::Mutex;

use crate::backend::EventBackend;
use crate::{Code, Error, Result, Status, StreamExecutor, StreamHealth};

/// A point in a stream, set by [`RawStream::record`](crate::RawStream::record).
///
/// One that was never recorded counts as complete. It may be recorded again, or dropped, while waits
/// on it are queued: they keep the point that they saw.
pub struct RawEvent {
    pub(crate) backend: Box<dyn EventBackend>,
    pub(crate) executor: StreamExecutor,
    timed: bool,
    /// The stream that it was last recorded on, and the checkpoint there.
    pub(crate) recorded: Mutex<Option<(StreamHealth, u64)>>,
}

impl StreamExecutor {
    /// Makes an event for ordering only, which is the cheaper kind.
    ///
    /// # Errors
    /// The driver's.
    pub fn create_event(&self) -> Result<RawEvent> {
        self.new_event(false)
    }

    /// Makes an event that also notes the time at which it completes.
    ///
    /// # Errors
    /// The driver's.
    pub fn create_timed_event(&self) -> Result<RawEvent> {
        self.new_event(true)
    }

    fn new_event(&self, timed: bool) -> Result<RawEvent> {
        let backend = self.backend().create_event(timed)?;
        Ok(RawEvent { backend, executor: self.clone(), timed, recorded: Mutex::new(None) })
    }
}

impl RawEvent {
    /// Whether it notes the time.
    pub fn is_timed(&self) -> bool {
        self.timed
    }

    /// The state of the work before it. This does not block.
    ///
    /// # Errors
    /// The driver's, which proves nothing about that work.
    pub fn status(&self) -> Result<Status> {
        self.ask(EventBackend::query)
    }

    /// Sleeps until the work before it is no longer pending.
    ///
    /// # Errors
    /// As [`Self::status`], and `FailedPrecondition` for a host kernel that would wait for itself.
    pub fn wait(&self) -> Result<Status> {
        self.ask(EventBackend::synchronize)
    }

    /// Whether the work before it has succeeded.
    ///
    /// # Errors
    /// That work's failure, or those of [`Self::status`].
    pub fn is_complete(&self) -> Result<bool> {
        self.status()?.is_done()
    }

    /// Sleeps until the work before it has succeeded.
    ///
    /// # Errors
    /// That work's failure, or those of [`Self::wait`].
    pub fn synchronize(&self) -> Result<()> {
        self.wait()?.is_done().map(drop)
    }

    pub(crate) fn is_recorded(&self) -> bool {
        self.recorded.lock().is_some()
    }

    fn ask(&self, question: fn(&dyn EventBackend) -> Result<Status>) -> Result<Status> {
        self.executor.check_process()?;
        let Some((health, checkpoint)) = self.recorded.lock().clone() else {
            return Ok(Status::Done);
        };
        Ok(health.add_failure_to(checkpoint, question(&*self.backend)?))
    }

    /// Device time from `start` to this event, or zero if `start` came later.
    ///
    /// # Errors
    /// `InvalidArgument` unless both are timed events of one device, and `FailedPrecondition` unless
    /// both were recorded and are complete.
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        self.executor.check_owns("start event", &start.executor)?;
        if !(self.timed && start.timed) {
            return Err(Error::invalid("elapsed time needs two timed events"));
        }
        if !(self.is_recorded() && start.is_recorded()) {
            return Err(Error::new(Code::FailedPrecondition, "the event is unrecorded"));
        }
        self.backend.elapsed_since(&*start.backend)
    }
}

impl fmt::Debug for RawEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawEvent({}{})", self.executor, if self.timed { ", timed" } else { "" })
    }
}
