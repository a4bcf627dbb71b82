//! Waiting for a future on the calling thread, so that each wait is written once for all its forms.

use std::cell::Cell;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use crate::runtime_thread;
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Condvar, Instant, Mutex, spin_until};

/// How often a wait inside a callback looks for itself, since it occupies the thread that wakes.
const CALLBACK_POLL_INTERVAL: Duration = Duration::from_micros(200);

/// Not `thread::park`, whose token belongs to the caller and which needs live thread-locals.
#[derive(Default)]
struct Signal {
    woken: AtomicBool,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Ordering::Release);
        drop(self.lock.lock());
        self.changed.notify_one();
    }
}

impl Signal {
    fn take(&self) -> bool {
        self.woken.load(Ordering::Relaxed) && self.woken.swap(false, Ordering::Acquire)
    }

    fn wait(&self, deadline: Option<Instant>) {
        if spin_until(|| self.take()) {
            return;
        }
        let mut lock = self.lock.lock();
        while !self.take() {
            match deadline {
                Some(deadline) if self.changed.wait_until(&mut lock, deadline).timed_out() => {
                    return;
                }
                Some(_) => {}
                None => self.changed.wait(&mut lock),
            }
        }
    }
}

crate::sync::thread_local! {
    /// Kept between waits, which then allocate nothing. A late wake only costs the next one a poll.
    static SPARE: Cell<Option<(Arc<Signal>, Waker)>> = const { Cell::new(None) };
}

/// Polls `future` to its end.
pub fn block_on<F: Future>(future: F) -> F::Output {
    block_on_timeout(future, None).expect("only a timeout gives nothing")
}

/// Polls `future` to its end, or gives `None` once `timeout` has passed. It is polled at least once.
pub fn block_on_timeout<F: Future>(future: F, timeout: Option<Duration>) -> Option<F::Output> {
    let (signal, waker) = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_else(|| {
        let signal = Arc::new(Signal::default());
        (signal.clone(), signal.into())
    });
    let output = poll_until(pin!(future), timeout, &signal, &waker);
    let _ = SPARE.try_with(|spare| spare.set(Some((signal, waker))));
    output
}

fn poll_until<F: Future>(
    mut future: Pin<&mut F>,
    timeout: Option<Duration>,
    signal: &Signal,
    waker: &Waker,
) -> Option<F::Output> {
    // A timeout too long for the clock is no timeout.
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(waker)) {
            return Some(output);
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return None;
        }
        let next_poll =
            runtime_thread::is_current().then(|| Instant::now() + CALLBACK_POLL_INTERVAL);
        signal.wait(deadline.into_iter().chain(next_poll).min());
    }
}
