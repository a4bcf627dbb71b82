//! How far a host stream has got, and waiting for it to get further.

use crossbeam::utils::CachePadded;
use se_base::sync::atomic::{AtomicU64, Ordering};
use se_base::sync::{Condvar, Mutex, OnceLock, spin_until};
use se_base::unwind::drop_quietly;

use crate::{Error, Result};

/// A position is a count of operations: position N is reached once the first N have run.
pub(super) struct Progress {
    /// Written under the queue's lock.
    submitted: CachePadded<AtomicU64>,
    /// Written by the worker alone.
    reached: CachePadded<AtomicU64>,
    /// The lowest position that a sleeper waits for, so that the worker wakes nobody in vain.
    wanted: AtomicU64,
    sleepers: Mutex<()>,
    wake: Condvar,
    /// The first error, and the position just after the operation that caused it.
    failure: OnceLock<(u64, Error)>,
}

impl Progress {
    pub(super) fn new() -> Self {
        Self {
            submitted: CachePadded::default(),
            reached: CachePadded::default(),
            wanted: AtomicU64::new(u64::MAX),
            sleepers: Mutex::new(()),
            wake: Condvar::new(),
            failure: OnceLock::new(),
        }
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

    pub(super) fn reach(&self, position: u64) {
        // Sequentially consistent, as in `wait_for`: one of us sees the other's store.
        self.reached.store(position, Ordering::SeqCst);
        if self.wanted.load(Ordering::SeqCst) <= position {
            let sleepers = self.sleepers.lock();
            self.wanted.store(u64::MAX, Ordering::SeqCst);
            drop(sleepers);
            self.wake.notify_all();
        }
    }

    pub(super) fn wait_for(&self, position: u64) {
        if spin_until(|| self.has_reached(position)) {
            return;
        }
        let mut sleepers = self.sleepers.lock();
        loop {
            self.wanted.fetch_min(position, Ordering::SeqCst);
            if self.has_reached(position) {
                return;
            }
            self.wake.wait(&mut sleepers);
        }
    }

    pub(super) fn fail(&self, position: u64, error: Error) {
        drop_quietly(self.failure.set((position, error)));
    }

    /// How the operations up to `position` have fared so far.
    #[inline]
    pub(super) fn outcome(&self, position: u64) -> Result<()> {
        match self.failure.get() {
            Some((failed_at, error)) if *failed_at <= position => Err(error.clone()),
            _ => Ok(()),
        }
    }

    pub(super) fn query(&self, position: u64) -> Result<bool> {
        if self.has_reached(position) { self.outcome(position).map(|()| true) } else { Ok(false) }
    }

    pub(super) fn synchronize(&self, position: u64) -> Result<()> {
        self.wait_for(position);
        self.outcome(position)
    }
}
