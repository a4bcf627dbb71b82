//! A host event is a position in a stream, so recording one queues nothing unless it is timed.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use se_base::sync::Mutex;

use super::progress::Point;
use crate::backend::{EventBackend, downcast};
use crate::{Code, Error, Result, Status};

/// Set by the worker when it gets there.
pub(super) type Stamp = Arc<OnceLock<Instant>>;

pub(super) struct HostEvent {
    pub(super) timed: bool,
    recorded: Mutex<Option<(Point, Option<Stamp>)>>,
}

impl HostEvent {
    pub(super) fn new(timed: bool) -> Self {
        Self { timed, recorded: Mutex::new(None) }
    }

    pub(super) fn set(&self, point: Point, stamp: Option<Stamp>) {
        *self.recorded.lock() = Some((point, stamp));
    }

    pub(super) fn point(&self) -> Option<Point> {
        self.recorded.lock().as_ref().map(|(point, _)| point.clone())
    }

    fn time(&self) -> Result<Instant> {
        let recorded = self.recorded.lock();
        recorded
            .as_ref()
            .and_then(|(_, stamp)| stamp.as_ref()?.get().copied())
            .ok_or_else(|| Error::new(Code::FailedPrecondition, "the event is still pending"))
    }
}

impl EventBackend for HostEvent {
    fn query(&self) -> Result<Status> {
        Ok(self.point().map_or(Status::Done, |point| point.status()))
    }

    fn synchronize(&self) -> Result<Status> {
        self.point().map_or(Ok(Status::Done), |point| point.wait())
    }

    fn elapsed_since(&self, start: &dyn EventBackend) -> Result<Duration> {
        Ok(self.time()?.saturating_duration_since(downcast::<Self>(start)?.time()?))
    }
}
