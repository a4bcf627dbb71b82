//! State that tasks can wait on. Blocking waits are the same futures under `block_on`.

use std::ops::{Deref, DerefMut};
use std::task::{Poll, Waker};

use smallvec::SmallVec;

use crate::sync::{Mutex, MutexGuard};

type Wakers = SmallVec<[(u64, Waker); 2]>;

/// A mutex with `SIDES` lists of waiting tasks, such as a queue's producers and its consumers.
#[derive(Debug)]
pub struct Watched<T, const SIDES: usize = 1>(Mutex<Inner<T, SIDES>>);

#[derive(Debug)]
struct Inner<T, const SIDES: usize> {
    state: T,
    /// Each in order of ticket.
    waiting: [Wakers; SIDES],
    tickets: u64,
}

impl<T, const SIDES: usize> Watched<T, SIDES> {
    /// Nobody waits yet.
    pub fn new(state: T) -> Self {
        Self(Mutex::new(Inner {
            state,
            waiting: std::array::from_fn(|_| Wakers::new()),
            tickets: 0,
        }))
    }

    /// Locks the state.
    pub fn lock(&self) -> WatchedGuard<'_, T, SIDES> {
        WatchedGuard { inner: self.0.lock(), woken: Woken(Wakers::new()) }
    }

    /// Calls `attempt` under the lock, again whenever `side` is woken, until it gives something.
    pub async fn until<R>(
        &self,
        side: usize,
        mut attempt: impl FnMut(&mut WatchedGuard<'_, T, SIDES>) -> Option<R>,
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
                    guard.inner.waiting[side].push((ticket, waker));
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
struct Place<'a, T, const SIDES: usize> {
    watched: &'a Watched<T, SIDES>,
    side: usize,
    ticket: Option<u64>,
}

impl<T, const SIDES: usize> Place<'_, T, SIDES> {
    fn leave(&mut self, inner: &mut Inner<T, SIDES>) -> Option<Waker> {
        let (ticket, waiting) = (self.ticket.take()?, &mut inner.waiting[self.side]);
        let index = waiting.binary_search_by_key(&ticket, |(ticket, _)| *ticket).ok()?;
        Some(waiting.remove(index).1)
    }
}

impl<T, const SIDES: usize> Drop for Place<'_, T, SIDES> {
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
pub struct WatchedGuard<'a, T, const SIDES: usize> {
    inner: MutexGuard<'a, Inner<T, SIDES>>,
    /// Declared second, so that it is dropped after the lock is released.
    woken: Woken,
}

impl<T, const SIDES: usize> WatchedGuard<'_, T, SIDES> {
    /// Wakes every task on `side` once the lock is released. Waking all of them means that a future
    /// that is dropped or forgotten can never swallow another's turn.
    pub fn wake(&mut self, side: usize) {
        if !self.inner.waiting[side].is_empty() {
            self.woken.0.append(&mut self.inner.waiting[side]);
        }
    }

    /// Like [`Self::wake`], for the `count` tasks that have waited longest. The caller must see to it
    /// that the rest are woken even if these are never polled.
    pub fn wake_first(&mut self, side: usize, count: usize) {
        let waiting = &mut self.inner.waiting[side];
        self.woken.0.extend(waiting.drain(..count.min(waiting.len())));
    }

    /// Whether a task waits on `side`, and has not been woken.
    pub fn has_waiters(&self, side: usize) -> bool {
        !self.inner.waiting[side].is_empty()
    }
}

impl<T, const SIDES: usize> Deref for WatchedGuard<'_, T, SIDES> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner.state
    }
}

impl<T, const SIDES: usize> DerefMut for WatchedGuard<'_, T, SIDES> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner.state
    }
}

#[derive(Debug)]
struct Woken(Wakers);

impl Drop for Woken {
    fn drop(&mut self) {
        for (_, waker) in self.0.drain(..) {
            // One executor's panic must not leave the other tasks asleep.
            crate::unwind::quietly(|| waker.wake());
        }
    }
}
