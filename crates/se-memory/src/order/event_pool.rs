//! Reusable events, so that steady state neither creates one nor allocates for it.

use std::ops::Deref;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Weak};

use se_base::sync::Mutex;
use se_platform::{RawEvent, Result, StreamExecutor};

pub(crate) struct EventPool {
    executor: StreamExecutor,
    /// Untimed events, then timed ones.
    idle: [Mutex<Vec<Arc<Pooled>>>; 2],
}

struct Pooled {
    raw: RawEvent,
    pool: Weak<EventPool>,
}

impl EventPool {
    pub(crate) fn new(executor: StreamExecutor) -> Arc<Self> {
        Arc::new(Self { executor, idle: Default::default() })
    }

    pub(crate) fn executor(&self) -> &StreamExecutor {
        &self.executor
    }

    pub(super) fn take(self: &Arc<Self>, timed: bool) -> Result<SharedEvent> {
        let idle = self.idle[usize::from(timed)].lock().pop();
        let pooled = match idle {
            Some(pooled) => pooled,
            None => {
                let executor = &self.executor;
                let raw =
                    if timed { executor.create_timed_event() } else { executor.create_event() }?;
                Arc::new(Pooled { raw, pool: Arc::downgrade(self) })
            }
        };
        Ok(SharedEvent(Some(pooled)))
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
            pool.idle[usize::from(pooled.raw.is_timed())].lock().push(pooled);
        }
    }
}
