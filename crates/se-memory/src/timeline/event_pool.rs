//! Reusable events, so that steady state neither creates one nor allocates for it.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use se_platform::{RawEvent, Result, StreamExecutor};

pub(crate) struct EventPool {
    executor: StreamExecutor,
    /// Untimed events, then timed ones.
    idle: [Mutex<Vec<Arc<Pooled>>>; 2],
}

struct Pooled {
    raw: RawEvent,
    holders: AtomicUsize,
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
                Arc::new(Pooled { raw, holders: AtomicUsize::new(0), pool: Arc::downgrade(self) })
            }
        };
        pooled.holders.store(1, Ordering::Relaxed);
        Ok(SharedEvent(pooled))
    }
}

/// An event that is not recorded again until every clone is gone.
pub(crate) struct SharedEvent(Arc<Pooled>);

impl SharedEvent {
    pub(super) fn is_shared(&self) -> bool {
        self.0.holders.load(Ordering::Relaxed) > 1
    }
}

impl Deref for SharedEvent {
    type Target = RawEvent;

    fn deref(&self) -> &RawEvent {
        &self.0.raw
    }
}

impl Clone for SharedEvent {
    fn clone(&self) -> Self {
        self.0.holders.fetch_add(1, Ordering::Relaxed);
        Self(self.0.clone())
    }
}

impl Drop for SharedEvent {
    fn drop(&mut self) {
        if self.0.holders.fetch_sub(1, Ordering::AcqRel) == 1
            && let Some(pool) = self.0.pool.upgrade()
        {
            pool.idle[usize::from(self.is_timed())].lock().push(self.0.clone());
        }
    }
}
