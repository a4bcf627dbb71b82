//! The thread that sleeps on a stream's events, wakes futures and runs callbacks.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::thread::{self, ThreadId};

use parking_lot::{Condvar, Mutex};
use se_platform::{Code, Error, Result};

use super::Timeline;

enum Job {
    Wake(Waker),
    Call(Box<dyn FnOnce(Result<()>) -> Result<()> + Send>),
    /// Dropped only on proof that the work has stopped.
    Release(Box<dyn Send>),
}

/// Names a job. Jobs run in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    number: u64,
    serial: u64,
}

#[derive(Default)]
pub(super) struct Completions {
    state: Mutex<State>,
    job_added: Condvar,
    callback_ran: Condvar,
}

#[derive(Default)]
struct State {
    jobs: BTreeMap<Ticket, Job>,
    serial: u64,
    callbacks_added: u64,
    callbacks_run: u64,
    thread: Option<ThreadId>,
    closed: bool,
}

impl Completions {
    pub(super) fn close(&self) {
        self.state.lock().closed = true;
        self.job_added.notify_one();
    }
}

impl Timeline {
    /// Wakes a task once `number` has settled, or once the driver has failed to say.
    pub(crate) fn wake_after(self: &Arc<Self>, number: u64, waker: Waker) -> Result<Ticket> {
        self.add_job(|| number, Job::Wake(waker)).map_err(|(_, error)| error)
    }

    pub(crate) fn will_wake(&self, ticket: Ticket) -> bool {
        self.completions.state.lock().jobs.contains_key(&ticket)
    }

    pub(crate) fn cancel_wake(&self, ticket: Ticket) {
        let job = self.completions.state.lock().jobs.remove(&ticket);
        drop(job);
    }

    /// Runs a callback after the work issued so far, and after earlier callbacks.
    pub(crate) fn call_after(
        self: &Arc<Self>,
        callback: Box<dyn FnOnce(Result<()>) -> Result<()> + Send>,
    ) -> Result<()> {
        self.mark_covering(self.issued())?;
        self.add_job(|| self.issued(), Job::Call(callback)).map(drop).map_err(|(_, error)| error)
    }

    /// Drops `kept` once `number` has settled, at once if it has. It calls no driver itself.
    pub(crate) fn keep_until(self: &Arc<Self>, number: u64, kept: impl Send + 'static) {
        if self.settled() < number
            && let Err((job, _)) = self.add_job(|| number, Job::Release(Box::new(kept)))
        {
            // No thread could be started, so the wait is ours.
            self.run(job, number, self.wait(number));
        }
    }

    pub(crate) fn has_callbacks(&self) -> bool {
        let state = self.completions.state.lock();
        state.callbacks_run < state.callbacks_added
    }

    pub(crate) fn has_run_callbacks(&self, count: u64) -> bool {
        count == 0 || self.completions.state.lock().callbacks_run >= count
    }

    /// Counts the callbacks added so far, for [`Self::wait_for_callbacks`].
    pub(crate) fn callbacks_added(&self) -> u64 {
        self.completions.state.lock().callbacks_added
    }

    /// Waits for the first `count` callbacks, unless called from one.
    pub(crate) fn wait_for_callbacks(&self, count: u64) {
        let mut state = self.completions.state.lock();
        while state.callbacks_run < count && state.thread != Some(thread::current().id()) {
            self.completions.callback_ran.wait(&mut state);
        }
    }

    /// `number` is read under the lock, which keeps callbacks in the order they were added.
    fn add_job(
        self: &Arc<Self>,
        number: impl FnOnce() -> u64,
        job: Job,
    ) -> Result<Ticket, (Job, Error)> {
        let mut state = self.completions.state.lock();
        if state.thread.is_none() {
            let timeline = self.clone();
            match thread::Builder::new()
                .name("se-completion".into())
                .spawn(move || timeline.serve())
            {
                Ok(handle) => state.thread = Some(handle.thread().id()),
                Err(cause) => {
                    let message = format!("cannot start a completion thread: {cause}");
                    return Err((job, Error::new(Code::ResourceExhausted, message)));
                }
            }
        }
        state.serial += 1;
        state.callbacks_added += u64::from(matches!(job, Job::Call(_)));
        let ticket = Ticket { number: number(), serial: state.serial };
        state.jobs.insert(ticket, job);
        drop(state);
        self.completions.job_added.notify_one();
        Ok(ticket)
    }

    fn serve(&self) {
        while let Some(ticket) = self.next_ticket() {
            let proof = self.wait_for_next_mark(ticket.number);
            if proof.is_ok() && self.settled() < ticket.number {
                continue;
            }
            let mut state = self.completions.state.lock();
            let due = state.jobs.first_entry().filter(|first| *first.key() <= ticket);
            if let Some((ticket, job)) = due.map(|first| first.remove_entry()) {
                drop(state);
                self.run(job, ticket.number, proof);
            }
        }
    }

    fn next_ticket(&self) -> Option<Ticket> {
        let mut state = self.completions.state.lock();
        loop {
            if let Some((&ticket, _)) = state.jobs.first_key_value() {
                return Some(ticket);
            }
            if state.closed {
                state.thread = None;
                return None;
            }
            self.completions.job_added.wait(&mut state);
        }
    }

    /// Goes one event at a time: sleeping on a later one would delay a job added for an earlier one.
    fn wait_for_next_mark(&self, towards: u64) -> Result<()> {
        let settled = self.settled();
        if settled >= towards { Ok(()) } else { self.wait(settled + 1) }
    }

    fn run(&self, job: Job, number: u64, proof: Result<()>) {
        match job {
            Job::Wake(waker) => drop(catch_unwind(AssertUnwindSafe(|| waker.wake()))),
            Job::Release(kept) if proof.is_err() => std::mem::forget(kept),
            Job::Release(kept) => drop(catch_unwind(AssertUnwindSafe(|| drop(kept)))),
            Job::Call(callback) => {
                let status = proof.and_then(|()| self.outcome(number));
                let outcome =
                    catch_unwind(AssertUnwindSafe(|| callback(status))).unwrap_or_else(|payload| {
                        Err(Error::from_panic("a stream callback", &*payload))
                    });
                if let Err(error) = outcome {
                    // The work queued meanwhile was not held back, and its results are good.
                    self.fail_from(self.issued() + 1, error);
                }
                self.completions.state.lock().callbacks_run += 1;
                self.completions.callback_ran.notify_all();
            }
        }
    }
}
