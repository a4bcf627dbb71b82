//! The thread that sleeps on a stream's events, wakes futures and runs callbacks.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use se_base::sync::atomic::{AtomicU64, Ordering};
use se_base::sync::{Condvar, Mutex, thread};
use se_base::unwind::{catch, quietly};
use se_platform::{Code, Error, Result};

use super::{Fence, SharedEvent, StreamTimeline};

type Callback = Box<dyn FnOnce(Result<()>) -> Result<()> + Send>;

enum Job {
    Wake(Waker),
    /// Holding the event keeps it from being reused.
    Call(Callback, Option<SharedEvent>),
    /// Dropped only on proof that the work has stopped.
    Release(Box<dyn Send>),
}

/// Names a job. Jobs run in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct JobKey {
    number: u64,
    serial: u64,
}

#[derive(Default)]
pub(super) struct Completions {
    state: Mutex<State>,
    event_requested_after: AtomicU64,
    job_added: Condvar,
    callback_ran: Condvar,
}

#[derive(Default)]
struct State {
    jobs: BTreeMap<JobKey, Job>,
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

impl StreamTimeline {
    fn cancel(&self, key: JobKey) {
        if self.executor().check_process().is_ok() {
            let job = self.completions.state.lock().jobs.remove(&key);
            drop(job);
        }
    }

    /// Runs a callback after the work issued so far, and after earlier callbacks.
    pub(crate) fn call_after(self: &Arc<Self>, callback: Callback) -> Result<()> {
        let job = Job::Call(callback, self.event_after(self.issued())?);
        self.add_job(|| self.issued(), job).map(drop).map_err(|(_, error)| error)
    }

    /// Drops `kept` once `number` has settled, at once if it has. It calls no driver itself.
    pub(crate) fn keep_until(self: &Arc<Self>, number: u64, kept: impl Send + 'static) {
        if self.settled() >= number {
            return;
        }
        if self.executor().check_process().is_err() {
            return std::mem::forget(kept);
        }
        match self.add_job(|| number, Job::Release(Box::new(kept))) {
            Ok(key) if self.settled() >= number => self.cancel(key),
            Ok(_) => {}
            // No thread could be started, so the wait is ours.
            Err((job, _)) => self.run(job, number, self.wait(number)),
        }
    }

    pub(crate) fn has_callbacks(&self) -> bool {
        let state = self.completions.state.lock();
        state.callbacks_run < state.callbacks_added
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
    ) -> Result<JobKey, (Job, Error)> {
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
        let key = JobKey { number: number(), serial: state.serial };
        state.jobs.insert(key, job);
        drop(state);
        self.completions.job_added.notify_one();
        Ok(key)
    }

    fn serve(&self) {
        se_base::runtime_thread::enter();
        while let Some((key, settled)) = self.next_key() {
            // One event at a time: sleeping on a later one would delay a job added for an earlier.
            let proof = if settled >= key.number { Ok(()) } else { self.wait(settled + 1) };
            if proof.is_ok() && self.settled() < key.number {
                continue;
            }
            let mut state = self.completions.state.lock();
            let due = state.jobs.first_entry().filter(|first| *first.key() <= key);
            if let Some((key, job)) = due.map(|first| first.remove_entry()) {
                drop(state);
                self.run(job, key.number, proof);
            }
        }
    }

    /// The first job, and how far the stream had settled before any other could be added.
    fn next_key(&self) -> Option<(JobKey, u64)> {
        let mut state = self.completions.state.lock();
        loop {
            if let Some((&key, _)) = state.jobs.first_key_value() {
                return Some((key, self.settled()));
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
            Job::Call(callback, event) => {
                drop(event);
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
        if let Err(error) = catch("a stream callback", || callback(proof.and(status))).flatten() {
            self.completions.state.lock().callback_failed = true;
            // The work queued meanwhile was not held back, and its results are good.
            self.fail_from(self.issued() + 1, &error);
        }
    }
}

/// Waits for a fence to settle. An error is the driver's, and proves nothing.
pub(crate) struct Settling {
    fence: Fence,
    /// How many of the stream's callbacks must also have run. They are due before our waker is.
    callbacks: u64,
    waiting: Option<(JobKey, Waker)>,
}

impl Settling {
    pub(crate) fn new(fence: Fence, callbacks: u64) -> Self {
        Self { fence, callbacks, waiting: None }
    }

    fn is_over(&self) -> bool {
        let state = &self.fence.timeline.completions.state;
        self.fence.is_settled()
            && (self.callbacks == 0 || state.lock().has_run_callbacks(self.callbacks))
    }

    fn stop_waiting(&mut self) {
        if let Some((key, _)) = self.waiting.take() {
            self.fence.timeline.cancel(key);
        }
    }
}

impl Future for Settling {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Fence { timeline, number } = self.fence.clone();
        if !timeline.query(number)? && !timeline.has_event_after(number) {
            // Recording one may block, so the completion thread does it. The job outlasts this future,
            // or a caller that polls once and tries again later might never get an answer.
            let requested = &timeline.completions.event_requested_after;
            if requested.fetch_max(number, Ordering::Relaxed) < number {
                let job = Job::Wake(Waker::noop().clone());
                timeline.add_job(|| number, job).map_err(|(_, error)| error)?;
            }
        }
        let will_be_woken = |(key, waker): &(JobKey, Waker)| {
            waker.will_wake(context.waker())
                && timeline.completions.state.lock().jobs.contains_key(key)
        };
        if !self.is_over() && !self.waiting.as_ref().is_some_and(will_be_woken) {
            self.stop_waiting();
            let job = Job::Wake(context.waker().clone());
            let key = timeline.add_job(|| number, job).map_err(|(_, error)| error)?;
            self.waiting = Some((key, context.waker().clone()));
        }
        // If it settled just before the job was added, the thread may be asleep on later work.
        if self.is_over() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}

impl Drop for Settling {
    fn drop(&mut self) {
        self.stop_waiting();
    }
}
