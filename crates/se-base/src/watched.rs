//! State that tasks can wait on. Blocking waits are the same futures under `block_on`.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut, RangeBounds};
use std::task::{Poll, Waker};

use smallvec::SmallVec;

use crate::sync::{Mutex, MutexGuard};

/// A mutex with numbered lists of waiting tasks, such as a queue's producers and its consumers.
#[derive(Debug)]
pub struct Watched<T>(Mutex<Inner<T>>);

#[derive(Debug)]
struct Inner<T> {
    state: T,
    /// By side and ticket.
    waiting: BTreeMap<(usize, u64), Waker>,
    tickets: u64,
}

impl<T> Watched<T> {
    /// Nobody waits yet.
    pub fn new(state: T) -> Self {
        Self(Mutex::new(Inner { state, waiting: BTreeMap::new(), tickets: 0 }))
    }

    /// Locks the state.
    pub fn lock(&self) -> WatchedGuard<'_, T> {
        WatchedGuard { inner: self.0.lock(), woken: Woken(SmallVec::new()) }
    }

    /// Calls `attempt` under the lock, again whenever `side` is woken, until it gives something.
    pub async fn until<R>(
        &self,
        side: usize,
        mut attempt: impl FnMut(&mut WatchedGuard<'_, T>) -> Option<R>,
    ) -> R {
        let mut place = Place { watched: self, side, ticket: None };
        std::future::poll_fn(|context| {
            // A waker's clone and drop are the executor's code, so neither runs under the lock.
            let mut waker = None;
            let mut _replaced = None;
            loop {
                let mut guard = self.lock();
                _replaced = place.leave(&mut guard.inner).or(_replaced);
                if let Some(output) = attempt(&mut guard) {
                    return Poll::Ready(output);
                }
                if let Some(waker) = waker.take() {
                    guard.inner.tickets += 1;
                    let ticket = guard.inner.tickets;
                    guard.inner.waiting.insert((side, ticket), waker);
                    place.ticket = Some(ticket);
                    return Poll::Pending;
                }
                drop(guard);
                waker = Some(context.waker().clone());
            }
        })
        .await
    }
}

/// A future's place in a list, given up when it is dropped so that timeouts leave nothing behind.
struct Place<'a, T> {
    watched: &'a Watched<T>,
    side: usize,
    ticket: Option<u64>,
}

impl<T> Place<'_, T> {
    fn leave(&mut self, inner: &mut Inner<T>) -> Option<Waker> {
        inner.waiting.remove(&(self.side, self.ticket.take()?))
    }
}

impl<T> Drop for Place<'_, T> {
    fn drop(&mut self) {
        if self.ticket.is_some() {
            let watched = self.watched;
            let waker = self.leave(&mut watched.0.lock());
            drop(waker);
        }
    }
}

/// The locked state of a [`Watched`].
#[derive(Debug)]
pub struct WatchedGuard<'a, T> {
    inner: MutexGuard<'a, Inner<T>>,
    /// Declared second, so that it is dropped after the lock is released.
    woken: Woken,
}

impl<T> WatchedGuard<'_, T> {
    /// Wakes every task on `side` once the lock is released. Waking all of them means that a future
    /// that is dropped or forgotten can never swallow another's turn.
    pub fn wake(&mut self, side: usize) {
        self.wake_first(side, usize::MAX);
    }

    /// Wakes the tasks on every side.
    pub fn wake_all(&mut self) {
        self.wake_among(.., usize::MAX);
    }

    /// Like [`Self::wake`], for the `count` tasks that have waited longest. The caller must see to it
    /// that the rest are woken even if these are never polled.
    pub fn wake_first(&mut self, side: usize, count: usize) {
        self.wake_among((side, 0)..=(side, u64::MAX), count);
    }

    fn wake_among(&mut self, places: impl RangeBounds<(usize, u64)>, count: usize) {
        if !self.inner.waiting.is_empty() {
            let tasks = self.inner.waiting.extract_if(places, |_, _| true);
            self.woken.0.extend(tasks.take(count).map(|(_, waker)| waker));
        }
    }

    /// Whether a task waits on `side`, and has not been woken.
    pub fn has_waiters(&self, side: usize) -> bool {
        self.inner.waiting.range((side, 0)..=(side, u64::MAX)).next().is_some()
    }
}

impl<T> Deref for WatchedGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner.state
    }
}

impl<T> DerefMut for WatchedGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner.state
    }
}

#[derive(Debug)]
struct Woken(SmallVec<[Waker; 2]>);

impl Drop for Woken {
    fn drop(&mut self) {
        for waker in self.0.drain(..) {
            // One executor's panic must not leave the other tasks asleep.
            crate::unwind::quietly(|| waker.wake());
        }
    }
}
