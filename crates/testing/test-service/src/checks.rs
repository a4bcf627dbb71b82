//! Checks on errors and futures.

use std::fmt::Debug;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use xla_service::{Code, Error, Result};

pub fn disk_full() -> Error {
    Error::new(Code::Unavailable, "the disk is full")
}

/// Checks the code, and that the message has each of the facts.
#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, code: Code, facts: &[&str]) {
    let error = result.expect_err("it should have been refused");
    assert_eq!(error.code(), code, "{error}");
    assert!(facts.iter().all(|fact| error.to_string().contains(fact)), "{facts:?} in: {error}");
}

#[track_caller]
pub fn assert_fails_with<T: Debug>(result: Result<T>, first: &Error) {
    let error = result.expect_err("it should have failed");
    assert_eq!((error.code(), error.to_string()), (first.code(), first.to_string()));
}

/// A waker that notes which thread woke it, each time.
#[derive(Default)]
pub struct Wakes(pub Mutex<Vec<ThreadId>>);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.lock().push(thread::current().id());
    }
}

impl Wakes {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// Polls a future once, and gives it back, which shows that it is waiting and can be sent.
    #[track_caller]
    pub fn waiting<F: Future + Send>(self: &Arc<Self>, future: F) -> Pin<Box<F>> {
        let (mut future, waker) = (Box::pin(future), Waker::from(self.clone()));
        let polled = future.as_mut().poll(&mut Context::from_waker(&waker));
        assert!(matches!(polled, Poll::Pending), "it should have waited");
        future
    }
}

#[track_caller]
pub fn waiting<F: Future + Send>(future: F) -> Pin<Box<F>> {
    Wakes::new().waiting(future)
}
