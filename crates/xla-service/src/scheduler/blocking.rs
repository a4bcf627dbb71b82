//! How many threads may be inside code that blocks.
//!
//! Such code cannot be suspended, and may be waiting for an execution that has no thread yet. So the
//! limit is not final: while some wait for a thread, one more is let in at a fixed, slow rate.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use se_base::sync::{Mutex, thread};

use super::semaphore::{Permit, Semaphore};
use super::workers::Workers;

const THREADS_PER_DEVICE: usize = 16;
/// The rest are kept for runs that have something to do.
const EARLY_STARTS_PER_DEVICE: usize = 12;
const OVERTAKE_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct BlockingThreads {
    workers: Arc<Workers>,
    permits: Semaphore,
    early_starts: Semaphore,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The counted permits whose code has started.
    running: BTreeSet<u64>,
    has_timer: bool,
}

impl BlockingThreads {
    pub(super) fn new(workers: Arc<Workers>, devices: usize) -> Arc<Self> {
        Arc::new(Self {
            workers,
            permits: Semaphore::new(THREADS_PER_DEVICE * devices),
            early_starts: Semaphore::new(EARLY_STARTS_PER_DEVICE * devices),
            state: Mutex::default(),
        })
    }

    /// Leave to start a run that will probably do nothing but wait.
    pub(crate) async fn reserve_early_start(&self) -> Permit {
        self.early_starts.request().granted().await
    }

    pub(crate) async fn reserve(self: &Arc<Self>) -> Permit {
        let permit = self.permits.request();
        if !permit.is_granted() && !std::mem::replace(&mut self.state.lock().has_timer, true) {
            let threads = self.clone();
            let timer = thread::Builder::new().name("xla-timer".into());
            if timer.spawn(move || threads.overtake_while_contended()).is_err() {
                self.state.lock().has_timer = false;
            }
        }
        permit.granted().await
    }

    /// Runs `body`, which must not panic, on the calling worker.
    pub(crate) fn run<T>(&self, permit: Permit, body: impl FnOnce() -> T) -> T {
        self.state.lock().running.insert(permit.number);
        let output = self.workers.block_in_place(body);
        self.state.lock().running.remove(&permit.number);
        output
    }

    /// The newest goes first, since what releases an execution is usually launched after it.
    fn overtake_while_contended(&self) {
        loop {
            thread::sleep(OVERTAKE_INTERVAL);
            let mut state = self.state.lock();
            if !self.permits.is_contended() {
                state.has_timer = false;
                return;
            }
            let oldest = state.running.pop_first();
            drop(state);
            oldest.into_iter().for_each(|number| self.permits.overtake(number));
        }
    }
}
