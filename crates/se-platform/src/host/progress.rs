//! How far a host stream has got, and waiting for it to get further.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use crossbeam::utils::CachePadded;
use se_base::sync::atomic::{AtomicU64, Ordering};
use se_base::sync::{Condvar, Instant, Mutex, spin_until};

use crate::{Code, Error, Result, Status};

/// How often a host kernel that waits for a stream checks that the stream is not waiting for it.
const DEADLOCK_CHECK_INTERVAL: Duration = Duration::from_millis(10);

se_base::sync::thread_local! {
    /// The stream that this thread is the worker of.
    static OWN_STREAM: OnceCell<Arc<Progress>> = const { OnceCell::new() };
}

/// A position is a count of operations: position N is reached once the first N have run.
#[derive(Default)]
pub(super) struct Progress {
    /// Written under the queue's lock.
    submitted: CachePadded<AtomicU64>,
    /// Written by the worker alone.
    reached: CachePadded<AtomicU64>,
    /// The lowest position that a sleeper waits for, so that the worker wakes nobody in vain.
    wanted: AtomicU64,
    sleepers: Mutex<()>,
    wake: Condvar,
    /// What the worker is waiting for.
    blocked_on: Mutex<Option<Point>>,
}

impl Progress {
    pub(super) fn become_worker(self: &Arc<Self>) {
        OWN_STREAM.with(|own| _ = own.set(self.clone()));
    }

    pub(super) fn submitted(&self) -> u64 {
        self.submitted.load(Ordering::Acquire)
    }

    pub(super) fn set_submitted(&self, position: u64) {
        self.submitted.store(position, Ordering::Release);
    }

    pub(super) fn has_reached(&self, position: u64) -> bool {
        self.reached.load(Ordering::SeqCst) >= position
    }

    /// The end of what has been submitted.
    pub(super) fn end(self: &Arc<Self>) -> Point {
        Point { stream: self.clone(), position: self.submitted() }
    }

    pub(super) fn reach(&self, position: u64) {
        // Sequentially consistent, as in `Point::sleep`: one of us sees the other's store.
        self.reached.store(position, Ordering::SeqCst);
        if self.wanted.load(Ordering::SeqCst) <= position {
            let sleepers = self.sleepers.lock();
            self.wanted.store(u64::MAX, Ordering::SeqCst);
            drop(sleepers);
            self.wake.notify_all();
        }
    }

    /// Runs a wait of this stream's worker, which other workers can see.
    pub(super) fn block_on<R>(&self, point: &Point, wait: impl FnOnce() -> R) -> R {
        *self.blocked_on.lock() = Some(point.clone());
        let outcome = wait();
        *self.blocked_on.lock() = None;
        outcome
    }
}

/// A position in a stream.
#[derive(Clone)]
pub(super) struct Point {
    pub(super) stream: Arc<Progress>,
    pub(super) position: u64,
}

impl Point {
    pub(super) fn is_reached(&self) -> bool {
        self.stream.has_reached(self.position)
    }

    pub(super) fn status(&self) -> Status {
        if self.is_reached() { Status::Done } else { Status::Pending }
    }

    /// Whether it was reached before the deadline.
    pub(super) fn sleep(&self, deadline: Option<Instant>) -> bool {
        if spin_until(|| self.is_reached()) {
            return true;
        }
        let mut sleepers = self.stream.sleepers.lock();
        loop {
            self.stream.wanted.fetch_min(self.position, Ordering::SeqCst);
            match deadline {
                _ if self.is_reached() => return true,
                None => self.stream.wake.wait(&mut sleepers),
                Some(deadline)
                    if self.stream.wake.wait_until(&mut sleepers, deadline).timed_out() =>
                {
                    return false;
                }
                Some(_) => {}
            }
        }
    }

    /// A wait by the user's code, which may be a kernel that this point is queued behind.
    pub(super) fn wait(&self) -> Result<Status> {
        let Some(own) = OWN_STREAM.try_with(|own| own.get().cloned()).ok().flatten() else {
            self.sleep(None);
            return Ok(Status::Done);
        };
        own.block_on(self, || {
            while !self.needs(&own) {
                if self.sleep(Some(Instant::now() + DEADLOCK_CHECK_INTERVAL)) {
                    return Ok(Status::Done);
                }
            }
            let message = "a host kernel or host function is waiting for its own stream, or for work \
                           that is queued behind it, which would never end";
            Err(Error::new(Code::FailedPrecondition, message))
        })
    }

    /// Whether this cannot be reached until the worker of `stream` goes on.
    fn needs(&self, stream: &Arc<Progress>) -> bool {
        let (mut point, mut seen) = (self.clone(), std::collections::HashSet::new());
        while seen.insert(Arc::as_ptr(&point.stream)) {
            // Read first: a wait that began after the point was reached does not hold it up.
            let next = point.stream.blocked_on.lock().clone();
            match next {
                _ if point.is_reached() => break,
                _ if Arc::ptr_eq(&point.stream, stream) => return true,
                Some(next) => point = next,
                None => break,
            }
        }
        false
    }
}
