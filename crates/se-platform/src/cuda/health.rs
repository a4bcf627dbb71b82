//! Host functions, and the failures of a stream that its own context knows nothing of.
//!
//! There are two: a host function's error, and a fault on another device that the stream waited
//! for. A stream's host functions are numbered from 1 in the order in which they run.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use cust::sys::{CUresult, CUstream};
use parking_lot::Mutex;
use se_base::unwind::drop_quietly;

use super::context::{Context, Ledger};
use super::driver::status::{CONTEXT_IS_DESTROYED, SUCCESS};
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
    /// Only grows, so a count names the peers that some earlier point had.
    peers: Mutex<Vec<Peer>>,
    peer_count: AtomicUsize,
}

/// Another device whose work the stream has waited for. A wait is also let go when that work
/// faults, and the driver does not say when the fault came, so any fault there counts.
#[derive(Clone)]
struct Peer {
    /// Weak, because a callback may be the last to hold this.
    context: Weak<Context>,
    ledger: Arc<Ledger>,
    /// The step of the stream's first wait for it.
    step: u64,
}

impl Peer {
    fn probe(&self) -> Result<()> {
        self.context.upgrade().map_or_else(|| self.ledger.check(), |context| context.probe())
    }
}

/// A place in a stream: after so many host functions, and waits for so many peers.
#[derive(Clone)]
pub(super) struct Mark {
    health: Arc<Health>,
    number: u64,
    peers: usize,
}

/// Completes the driver's answer to a poll of the place `mark`.
pub(super) fn after_poll(mark: Option<Mark>, answer: Result<bool>) -> Result<bool> {
    match (answer, mark) {
        (Ok(true), Some(mark)) => mark.verdict().map(|()| true),
        (Err(error), Some(mark)) if spares_callbacks(&error) && !mark.is_reached() => Ok(false),
        (answer, _) => answer,
    }
}

/// Completes the driver's answer to a wait for the place `mark`.
#[inline]
pub(super) fn after_wait(mark: Option<Mark>, answer: Result<()>) -> Result<()> {
    match mark {
        None => answer,
        Some(mark) => mark.after_wait(answer),
    }
}

/// A fault ends the driver's wait at once, but host functions may still be touching memory.
pub(super) fn outwait_callbacks(answer: Result<()>, are_done: impl Fn() -> bool) -> Result<()> {
    while answer.as_ref().is_err_and(spares_callbacks) && !are_done() {
        std::thread::sleep(Duration::from_micros(200));
    }
    answer
}

fn spares_callbacks(error: &Error) -> bool {
    error.failed_step().is_some() && error.driver_code() != Some(CONTEXT_IS_DESTROYED)
}

impl Mark {
    #[inline(never)]
    fn after_wait(self, answer: Result<()>) -> Result<()> {
        outwait_callbacks(answer, || self.is_reached())?;
        self.verdict()
    }

    /// How the work before it ended, once the driver has said that it has. This calls the driver.
    fn verdict(&self) -> Result<()> {
        self.outcome()?;
        for peer in self.peers() {
            match peer.probe() {
                Err(fault) if fault.failed_step().is_some() => {
                    let failure = || (self.number, fault.at_step(peer.step));
                    return Err(self.health.failure.get_or_init(failure).1.clone());
                }
                other => other?,
            }
        }
        Ok(())
    }

    fn peers(&self) -> Vec<Peer> {
        self.health.peers.lock()[..self.peers].to_vec()
    }

    /// How the functions before it have fared so far.
    pub(super) fn outcome(&self) -> Result<()> {
        match self.health.failure.get() {
            Some((number, error)) if *number <= self.number => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn is_reached(&self) -> bool {
        self.health.finished.load(Ordering::Acquire) >= self.number
    }

    pub(super) fn is_cleared(&self) -> bool {
        self.is_reached() && self.outcome().is_ok()
    }
}

impl Health {
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.failure().cloned().map_or(Ok(()), Err)
    }

    #[inline]
    pub(super) fn failure(&self) -> Option<&Error> {
        self.failure.get().map(|(_, error)| error)
    }

    /// The end of what has been queued, unless nothing before it can fail any more.
    #[inline]
    pub(super) fn mark(self: &Arc<Self>) -> Option<Mark> {
        let number = self.queued.load(Ordering::Acquire);
        let cleared = self.finished.load(Ordering::Acquire) >= number && self.check().is_ok();
        let peers = self.peer_count.load(Ordering::Acquire);
        (!cleared || peers > 0).then(|| Mark { health: self.clone(), number, peers })
    }

    /// Notes that from `step` on the stream relies on the work of another device.
    pub(super) fn rely_on(&self, other: &Arc<Context>, step: u64) {
        self.add(Peer { context: Arc::downgrade(other), ledger: other.ledger.clone(), step });
    }

    /// Notes the same of the devices that the work before `mark` relied on by its step `through`.
    pub(super) fn rely_on_peers_of(&self, mark: &Mark, through: u64, step: u64) {
        let inherited = mark.peers().into_iter().filter(|peer| peer.step <= through);
        inherited.for_each(|peer| self.add(Peer { step, ..peer }));
    }

    fn add(&self, peer: Peer) {
        let mut peers = self.peers.lock();
        if !peers.iter().any(|known| Arc::ptr_eq(&known.ledger, &peer.ledger)) {
            peers.push(peer);
            self.peer_count.store(peers.len(), Ordering::Release);
        }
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
    let outcome = callback(device.and(health.check()));
    if let (Err(error), false) = (&outcome, faulted) {
        health.failure.get_or_init(|| (number, error.clone().at_step(step)));
    }
    // An error can wrap the caller's own, and a panic in its destructor would abort.
    drop_quietly(outcome);
    health.finished.fetch_add(1, Ordering::Release);
    let _ = ledger
        .pending_callbacks
        .try_update(Ordering::Release, Ordering::Relaxed, |pending| pending.checked_sub(1));
    drop_quietly(health);
}
