//! The times that events record.
//!
//! One thread runs all of a device's work, and late. Events tell instead when each operation would
//! have ended had it started as soon as it could, with streams running side by side.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::world::State;
use super::{Stream, Work};
use crate::checker::Point;

type End = Arc<OnceLock<Instant>>;

pub struct Timing {
    /// The ends of the operations of other streams that it waits for.
    after: SmallVec<[End; 1]>,
    /// Only there if something asks for it.
    end: Option<End>,
}

impl State {
    /// For `work`, which is about to be queued behind the unfinished operations `after`.
    pub(super) fn timing(&mut self, work: &Work, after: &[Point]) -> Timing {
        let end_of = |point: &Point| {
            let op = self.op_mut(*point)?;
            Some(Arc::clone(op.timing.end.get_or_insert_default()))
        };
        let end = if let Work::Timestamp(time) = work { Some(Arc::clone(time)) } else { None };
        Timing { after: after.iter().filter_map(end_of).collect(), end }
    }
}

impl Stream {
    /// Times the first operation. One without a `duration` waited for something else until now.
    pub(super) fn end_first(&mut self, duration: Option<Duration>) {
        let op = &self.queue[0];
        let earlier = op.timing.after.iter().filter_map(|end| end.get().copied());
        let start = earlier.fold(self.free_since.max(op.submitted), Instant::max);
        let duration = duration.filter(|_| self.busy_until.is_none());
        self.free_since = duration.map_or_else(Instant::now, |duration| start + duration);
        if let Some(end) = &op.timing.end {
            end.get_or_init(|| self.free_since);
        }
    }
}

/// Runs `execute`, and gives the time that `work` took if it depends on nothing else.
pub(super) fn measure(work: &Work, execute: impl FnOnce()) -> Option<Duration> {
    match work {
        // Processor time, which other processes do not stretch.
        Work::Kernel(launch) if !launch.is_stand_in() => {
            let start = thread_time();
            execute();
            Some(thread_time().saturating_sub(start))
        }
        Work::Copy(_) | Work::Fill(..) | Work::Allocate(_) | Work::Free(_) => {
            let start = Instant::now();
            execute();
            Some(start.elapsed())
        }
        _ => {
            execute();
            None
        }
    }
}

fn thread_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
