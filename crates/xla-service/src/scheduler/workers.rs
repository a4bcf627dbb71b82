//! A few threads that poll futures. They start when there is work, and end when there has been none.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use se_base::sync::{Condvar, IS_MODEL, Instant, Mutex, MutexGuard, thread};
use se_base::unwind::catch;

use crate::{CancellationToken, Code, Error};

const MAX_THREADS: usize = if IS_MODEL { 2 } else { 8 };
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

type BoxedFuture = Pin<Box<dyn Future<Output = ()> + Send>>;

#[derive(Default)]
pub(crate) struct Workers {
    state: Mutex<State>,
    task_added: Condvar,
}

#[derive(Default)]
struct State {
    runnable: VecDeque<(Arc<Task>, BoxedFuture)>,
    /// Idle ones included, and those in [`Workers::block_in_place`] not.
    threads: usize,
    idle: usize,
    is_closed: bool,
}

struct Task {
    workers: Arc<Workers>,
    /// Ends the future without blocking, if no thread can be started for it.
    cancellation: Option<CancellationToken>,
    state: Mutex<TaskState>,
}

#[derive(Default)]
struct TaskState {
    /// There only while it waits to be woken.
    future: Option<BoxedFuture>,
    was_woken_while_polled: bool,
}

impl Workers {
    pub(crate) fn spawn(
        self: &Arc<Self>,
        cancellation: Option<CancellationToken>,
        future: impl Future<Output = ()> + Send + 'static,
    ) {
        self.schedule(self.task(cancellation), Box::pin(future));
    }

    /// Like [`Self::spawn`], but the first poll is on this thread.
    pub(crate) fn spawn_here(
        self: &Arc<Self>,
        cancellation: Option<CancellationToken>,
        future: impl Future<Output = ()> + Send + 'static,
    ) {
        let task = self.task(cancellation);
        if let Some(woken) = task.poll(Box::pin(future)) {
            self.schedule(task, woken);
        }
    }

    /// Has another thread take this worker's place while `body` runs, which must not panic.
    pub(super) fn block_in_place<T>(self: &Arc<Self>, body: impl FnOnce() -> T) -> T {
        let mut state = self.state.lock();
        state.threads -= 1;
        self.find_thread(state);
        let output = body();
        self.state.lock().threads += 1;
        output
    }

    pub(crate) fn has_backlog(&self) -> bool {
        !self.state.lock().runnable.is_empty()
    }

    /// From now on a thread ends as soon as it has nothing to do.
    pub(crate) fn close(&self) {
        self.state.lock().is_closed = true;
        self.task_added.notify_all();
    }

    fn task(self: &Arc<Self>, cancellation: Option<CancellationToken>) -> Arc<Task> {
        Arc::new(Task { workers: self.clone(), cancellation, state: Mutex::default() })
    }

    fn schedule(self: &Arc<Self>, task: Arc<Task>, future: BoxedFuture) {
        let mut state = self.state.lock();
        state.runnable.push_back((task, future));
        self.task_added.notify_one();
        self.find_thread(state);
    }

    fn find_thread(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.runnable.len() <= state.idle || state.threads >= MAX_THREADS {
            return;
        }
        state.threads += 1;
        drop(state);
        let workers = self.clone();
        let thread = thread::Builder::new().name("xla-execution".into());
        if let Err(cause) = thread.spawn(move || workers.work()) {
            self.fail_unless_served(&cause);
        }
    }

    fn work(&self) {
        let mut state = self.state.lock();
        while state.threads <= MAX_THREADS {
            if let Some((task, future)) = state.runnable.pop_front() {
                let poll = move || task.poll(future).map(|woken| (task, woken));
                let woken = MutexGuard::unlocked(&mut state, poll);
                state.runnable.extend(woken);
            } else if state.is_closed {
                break;
            } else {
                state.idle += 1;
                let wait = self.task_added.wait_until(&mut state, Instant::now() + IDLE_TIMEOUT);
                state.idle -= 1;
                if wait.timed_out() && state.runnable.is_empty() {
                    break;
                }
            }
        }
        state.threads -= 1;
    }

    /// Stands in for a thread that could not be started, for as long as there is no other.
    fn fail_unless_served(&self, cause: &std::io::Error) {
        let message = format!("cannot start a thread for the execution: {cause}");
        let error = Error::new(Code::ResourceExhausted, message);
        let mut state = self.state.lock();
        while state.threads == 1
            && let Some((task, future)) = state.runnable.pop_front()
        {
            let woken = MutexGuard::unlocked(&mut state, || {
                task.cancellation.iter().for_each(|token| _ = token.cancel_with(error.clone()));
                task.poll(future).map(|woken| (task, woken))
            });
            state.runnable.extend(woken);
        }
        state.threads -= 1;
    }
}

impl Task {
    /// Gives the future back if it is to be polled again.
    fn poll(self: &Arc<Self>, mut future: BoxedFuture) -> Option<BoxedFuture> {
        let waker = Waker::from(self.clone());
        // An error may hold a user's value, whose drop must not cost the pool a thread.
        let polled = catch("", || future.as_mut().poll(&mut Context::from_waker(&waker)));
        if !polled.is_ok_and(|polled| polled.is_pending()) {
            return None;
        }
        let mut state = self.state.lock();
        if std::mem::take(&mut state.was_woken_while_polled) {
            return Some(future);
        }
        state.future = Some(future);
        None
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        let mut state = self.state.lock();
        let future = state.future.take();
        state.was_woken_while_polled = future.is_none();
        drop(state);
        if let Some(future) = future {
            self.workers.clone().schedule(self, future);
        }
    }
}
