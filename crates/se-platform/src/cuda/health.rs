//! Host functions, and the failures that they give a stream.
//!
//! The driver knows nothing of a host function's error, so each stream keeps that itself. Its host
//! functions are numbered from 1 in the order in which they run.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use cust::sys::{CUresult, CUstream};
use parking_lot::Mutex;

use super::context::{Context, Ledger};
use super::driver::status::SUCCESS;
use crate::backend::HostCallback;
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Health {
    /// Held while one is queued, so that numbers follow the stream's order.
    queueing: Mutex<()>,
    queued: AtomicU64,
    finished: AtomicU64,
    /// The first error, and the number of the function that gave it.
    failure: OnceLock<(u64, Error)>,
}

/// A place in a stream, just after one of its host functions.
#[derive(Clone)]
pub(super) struct Mark {
    health: Arc<Health>,
    number: u64,
}

impl Mark {
    /// How the functions before it have fared so far.
    pub(super) fn outcome(&self) -> Result<()> {
        match self.health.failure.get() {
            Some((number, error)) if *number <= self.number => Err(error.clone()),
            _ => Ok(()),
        }
    }

    pub(super) fn is_cleared(&self) -> bool {
        self.health.finished.load(Ordering::Acquire) >= self.number && self.outcome().is_ok()
    }
}

impl Health {
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    /// The end of what has been queued, unless nothing before it can fail any more.
    pub(super) fn mark(self: &Arc<Self>) -> Option<Mark> {
        let number = self.queued.load(Ordering::Acquire);
        let cleared = self.finished.load(Ordering::Acquire) >= number && self.check().is_ok();
        (!cleared).then(|| Mark { health: self.clone(), number })
    }

    /// # Safety
    /// `stream` is the live stream of `context` that this belongs to, and the callback calls no driver.
    pub(super) unsafe fn queue(
        self: &Arc<Self>,
        context: &Context,
        stream: CUstream,
        step: u64,
        callback: HostCallback,
    ) -> Result<()> {
        let queueing = self.queueing.lock();
        let number = self.queued.load(Ordering::Relaxed) + 1;
        let (health, ledger) = (self.clone(), context.ledger.clone());
        let job = Box::into_raw(Box::new(Job { health, ledger, number, step, callback }));
        context.ledger.pending_callbacks.fetch_add(1, Ordering::Relaxed);
        // Unlike a function given to `cuLaunchHostFunc`, a stream callback also runs after a fault.
        // SAFETY: `run` takes the job over, and differs from cust's callback type only in reading
        // the status as the number that it is.
        let outcome = unsafe {
            let run = std::mem::transmute::<Callback<u32>, Callback<CUresult>>(run);
            call!(context, cuStreamAddCallback(stream, Some(run), job.cast(), 0))
        };
        if outcome.is_ok() {
            self.queued.store(number, Ordering::Release);
        } else {
            context.ledger.pending_callbacks.fetch_sub(1, Ordering::Release);
            drop(queueing);
            // SAFETY: the driver refused the job, so it is still ours.
            drop(unsafe { Box::from_raw(job) });
        }
        outcome
    }
}

type Callback<Status> = unsafe extern "C" fn(CUstream, Status, *mut c_void);

struct Job {
    health: Arc<Health>,
    ledger: Arc<Ledger>,
    number: u64,
    step: u64,
    callback: HostCallback,
}

unsafe extern "C" fn run(_: CUstream, status: u32, job: *mut c_void) {
    // SAFETY: `queue` made the box, and the driver calls us once.
    let Job { health, ledger, number, step, callback } = *unsafe { Box::from_raw(job.cast()) };
    let device = match status {
        SUCCESS => Ok(()),
        failure => Err(ledger.error("a stream callback", failure)),
    };
    let faulted = ledger.check().is_err();
    if let (Err(error), false) = (callback(device.and(health.check())), faulted) {
        let _ = health.failure.set((number, error.at_step(step)));
    }
    health.finished.store(number, Ordering::Release);
    let _ = ledger
        .pending_callbacks
        .try_update(Ordering::Release, Ordering::Relaxed, |pending| pending.checked_sub(1));
}
