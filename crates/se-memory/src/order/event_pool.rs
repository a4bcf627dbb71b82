//! Reusable events, so that steady state neither creates one nor allocates for it.

use std::ops::Deref;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Weak};

use crossbeam::queue::ArrayQueue;
use se_platform::{RawEvent, Result, StreamExecutor};

/// The most idle events of each kind. Further ones, which only a burst leaves, are destroyed.
const CAPACITY: usize = 1024;

pub(super) struct EventPool {
    /// Untimed events, then timed ones.
    idle: [ArrayQueue<Arc<Pooled>>; 2],
}

struct Pooled {
    raw: RawEvent,
    pool: Weak<EventPool>,
}

impl EventPool {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { idle: [(); 2].map(|()| ArrayQueue::new(CAPACITY)) })
    }

    pub(super) fn take(
        self: &Arc<Self>,
        executor: &StreamExecutor,
        timed: bool,
    ) -> Result<SharedEvent> {
        if let Some(pooled) = self.idle[usize::from(timed)].pop() {
            return Ok(SharedEvent(Some(pooled)));
        }
        let raw = if timed { executor.create_timed_event() } else { executor.create_event() }?;
        Ok(SharedEvent(Some(Arc::new(Pooled { raw, pool: Arc::downgrade(self) }))))
    }
}

/// An event that is not recorded again until every clone is gone.
#[derive(Clone)]
pub(crate) struct SharedEvent(Option<Arc<Pooled>>);

impl SharedEvent {
    /// If it is not, every other holder's use of it is over.
    pub(super) fn is_shared(&self) -> bool {
        let is_shared = self.0.as_ref().is_some_and(|pooled| Arc::strong_count(pooled) > 1);
        fence(Ordering::Acquire);
        is_shared
    }
}

impl Deref for SharedEvent {
    type Target = RawEvent;

    fn deref(&self) -> &RawEvent {
        &self.0.as_ref().expect("only `drop` takes the event").raw
    }
}

impl Drop for SharedEvent {
    fn drop(&mut self) {
        let last = if self.is_shared() {
            // The other holders may let go at this very moment, and one of us must keep it.
            self.0.take().and_then(Arc::into_inner).map(Arc::new)
        } else {
            self.0.take()
        };
        if let Some(pooled) = last
            && let Some(pool) = pooled.pool.upgrade()
        {
            let _ = pool.idle[usize::from(pooled.raw.is_timed())].push(pooled);
        }
    }
}
