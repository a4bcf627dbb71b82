//! The thread that sleeps on a stream's events, wakes futures and runs callbacks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use se_base::sync::{Condvar, Mutex, thread};
use se_base::unwind::{catch, quietly};
use se_platform::{Code, Error, Result};

use super::{Mark, Timeline};

type Callback = Box<dyn FnOnce(Result<()>) -> Result<()> + Send>;

enum Job {
    Wake(Waker),
    /// Holding the mark keeps its event from being reused.
    Call(Callback, Option<Mark>),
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
    callback_failed: bool,
    thread: Option<thread::ThreadId>,
    closed: bool,
}

impl State {
    /// A callback that waits for its own stream cannot wait for itself or for those behind it.
    fn has_run_callbacks(&self, count: u64) -> bool {
        self.callbacks_run >= count || self.thread == Some(thread::current().id())
    }
}

impl Completions {
    pub(super) fn close(&self) {
        self.state.lock().closed = true;
        self.job_added.notify_one();
    }
}

impl Timeline {
    /// Wakes a task once `number` has settled, or once the driver has failed to say.
    ///
    /// The caller then looks again: if it settled just before, the thread may be asleep on later work.
    pub(crate) fn wake_after(self: &Arc<Self>, number: u64, waker: Waker) -> Result<Ticket> {
        self.add_job(|| number, Job::Wake(waker)).map_err(|(_, error)| error)
    }

    pub(crate) fn will_wake(&self, ticket: Ticket) -> bool {
        self.completions.state.lock().jobs.contains_key(&ticket)
    }

    pub(crate) fn cancel(&self, ticket: Ticket) {
        let job = self.completions.state.lock().jobs.remove(&ticket);
        drop(job);
    }

    /// Runs a callback after the work issued so far, and after earlier callbacks.
    pub(crate) fn call_after(self: &Arc<Self>, callback: Callback) -> Result<()> {
        let job = Job::Call(callback, self.mark_covering(self.issued())?);
        self.add_job(|| self.issued(), job).map(drop).map_err(|(_, error)| error)
    }

    /// Drops `kept` once `number` has settled, at once if it has. It calls no driver itself.
    pub(crate) fn keep_until(self: &Arc<Self>, number: u64, kept: impl Send + 'static) {
        if self.settled() >= number {
            return;
        }
        match self.add_job(|| number, Job::Release(Box::new(kept))) {
            Ok(ticket) if self.settled() >= number => self.cancel(ticket),
            Ok(_) => {}
            // No thread could be started, so the wait is ours.
            Err((job, _)) => self.run(job, number, self.wait(number)),
        }
    }

    pub(crate) fn has_callbacks(&self) -> bool {
        let state = self.completions.state.lock();
        state.callbacks_run < state.callbacks_added
    }

    pub(crate) fn has_run_callbacks(&self, count: u64) -> bool {
        count == 0 || self.completions.state.lock().has_run_callbacks(count)
    }

    /// Counts the callbacks added so far, for [`Self::wait_for_callbacks`].
    pub(crate) fn callbacks_added(&self) -> u64 {
        self.completions.state.lock().callbacks_added
    }

    /// Waits for the first `count` callbacks, unless called from one.
    pub(crate) fn wait_for_callbacks(&self, count: u64) {
        let mut state = self.completions.state.lock();
        while !state.has_run_callbacks(count) {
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
        state.callbacks_added += u64::from(matches!(job, Job::Call(..)));
        let ticket = Ticket { number: number(), serial: state.serial };
        state.jobs.insert(ticket, job);
        drop(state);
        self.completions.job_added.notify_one();
        Ok(ticket)
    }

    fn serve(&self) {
        se_base::completion_thread::enter();
        while let Some((ticket, settled)) = self.next_ticket() {
            // One event at a time: sleeping on a later one would delay a job added for an earlier.
            let proof = if settled >= ticket.number { Ok(()) } else { self.wait(settled + 1) };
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

    /// The first job, and how far the stream had settled before any other could be added.
    fn next_ticket(&self) -> Option<(Ticket, u64)> {
        let mut state = self.completions.state.lock();
        loop {
            if let Some((&ticket, _)) = state.jobs.first_key_value() {
                return Some((ticket, self.settled()));
            }
            if state.closed {
                state.thread = None;
                return None;
            }
            self.completions.job_added.wait(&mut state);
        }
    }

    fn run(&self, job: Job, number: u64, proof: Result<()>) {
        match job {
            Job::Wake(waker) => quietly(|| waker.wake()),
            Job::Release(kept) if proof.is_err() => std::mem::forget(kept),
            Job::Release(kept) => quietly(|| drop(kept)),
            Job::Call(callback, mark) => {
                drop(mark);
                // The destructor of a payload, or of an error that comes second, may panic too.
                quietly(|| self.call(callback, number, proof));
                self.completions.state.lock().callbacks_run += 1;
                self.completions.callback_ran.notify_all();
            }
        }
    }

    fn call(&self, callback: Callback, number: u64, proof: Result<()>) {
        let follows_failure = self.completions.state.lock().callback_failed;
        let status = if follows_failure { self.health() } else { self.outcome(number) };
        let fail = |error| {
            // The work queued meanwhile was not held back, and its results are good.
            self.fail_from(self.issued() + 1, &error);
        };
        let outcome = catch("a stream callback", || callback(proof.and(status)));
        self.completions.state.lock().callback_failed |= !matches!(outcome, Ok(Ok(())));
        match outcome {
            Ok(Ok(())) => {}
            Ok(Err(error)) => fail(error),
            Err(error) => fail(error),
        }
    }
}
