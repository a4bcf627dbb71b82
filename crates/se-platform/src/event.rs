//! Points in a stream.

use std::fmt;
use std::time::Duration;

use crate::backend::EventBackend;
use crate::{Error, Result, StreamExecutor};

/// A point in a stream, set by [`RawStream::record`](crate::RawStream::record).
///
/// One that was never recorded counts as complete. It may be recorded again, or dropped, while waits
/// on it are queued: they keep the point that they saw.
pub struct RawEvent {
    pub(crate) backend: Box<dyn EventBackend>,
    pub(crate) executor: StreamExecutor,
    timed: bool,
}

impl RawEvent {
    pub(crate) fn new(executor: &StreamExecutor, timed: bool) -> Result<Self> {
        Ok(Self {
            backend: executor.backend().create_event(timed)?,
            executor: executor.clone(),
            timed,
        })
    }

    /// Whether it notes the time.
    pub fn is_timed(&self) -> bool {
        self.timed
    }

    /// Whether the work before it has finished.
    ///
    /// # Errors
    /// That work's failure, or the driver's error; [`Error::failed_step`] tells them apart.
    pub fn is_complete(&self) -> Result<bool> {
        self.backend.query()
    }

    /// Sleeps until the work before it has finished.
    ///
    /// # Errors
    /// As [`Self::is_complete`].
    pub fn synchronize(&self) -> Result<()> {
        self.backend.synchronize()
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
        self.backend.elapsed_since(&*start.backend)
    }
}

impl fmt::Debug for RawEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawEvent({}{})", self.executor, if self.timed { ", timed" } else { "" })
    }
}
