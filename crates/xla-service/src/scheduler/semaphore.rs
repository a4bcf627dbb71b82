//! A first-in first-out semaphore that wakes only the task that gets the permit.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use se_base::Watched;

pub(super) struct Semaphore(Arc<Watched<State>>);

/// Permits are numbered in order of request. None waits while fewer than `limit` are counted.
struct State {
    limit: usize,
    requests: u64,
    counted: BTreeSet<u64>,
    waiting: BTreeMap<u64, Option<Waker>>,
}

/// A place in line, and then the permit itself. Dropping it gives up either.
pub(crate) struct Permit {
    state: Arc<Watched<State>>,
    pub(super) number: u64,
}

impl Semaphore {
    pub(super) fn new(limit: usize) -> Self {
        let (counted, waiting) = Default::default();
        Self(Arc::new(Watched::new(State { limit, requests: 0, counted, waiting })))
    }

    /// Takes a place in line, which is granted at once if there is room.
    pub(super) fn request(&self) -> Permit {
        self.issue(false)
    }

    /// Grants a permit even past the limit, for what is already in use.
    pub(super) fn force(&self) -> Permit {
        self.issue(true)
    }

    fn issue(&self, is_forced: bool) -> Permit {
        let mut state = self.0.lock();
        state.requests += 1;
        let number = state.requests;
        if is_forced || state.counted.len() < state.limit {
            state.counted.insert(number);
        } else {
            state.waiting.insert(number, None);
            state.wake(0);
        }
        Permit { state: self.0.clone(), number }
    }

    /// Stops counting a permit that is still held, and grants the newest request in its place.
    pub(super) fn overtake(&self, number: u64) {
        release(&self.0, number, BTreeMap::pop_last);
    }

    pub(super) fn is_contended(&self) -> bool {
        !self.0.lock().waiting.is_empty()
    }

    pub(super) async fn contended(&self) {
        self.0.until(0, |state| (!state.waiting.is_empty()).then_some(())).await;
    }
}

type Choose = fn(&mut BTreeMap<u64, Option<Waker>>) -> Option<(u64, Option<Waker>)>;

fn release(state: &Watched<State>, number: u64, choose_next: Choose) {
    let mut state = state.lock();
    let own_waker = state.waiting.remove(&number);
    let has_room = state.counted.remove(&number) && state.counted.len() < state.limit;
    let next = has_room.then(|| choose_next(&mut state.waiting)).flatten();
    state.counted.extend(next.as_ref().map(|(number, _)| *number));
    drop((state, own_waker));
    if let Some((_, Some(waker))) = next {
        waker.wake();
    }
}

impl Permit {
    pub(super) fn is_granted(&self) -> bool {
        !self.state.lock().waiting.contains_key(&self.number)
    }

    pub(super) async fn granted(self) -> Self {
        poll_fn(|context| match self.state.lock().waiting.get_mut(&self.number) {
            Some(waker) => {
                *waker = Some(context.waker().clone());
                Poll::Pending
            }
            None => Poll::Ready(()),
        })
        .await;
        self
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        release(&self.state, self.number, BTreeMap::pop_first);
    }
}
