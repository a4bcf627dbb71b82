//! The threads and streams that a service's executions share.
//!
//! Each replica is a future on the [`Workers`], so one that waits holds no thread. It queues work on
//! one of its device's [`Streams`], which it gives up if it waits while another replica needs it. Code
//! that blocks runs on the [`BlockingThreads`], and its stream is not counted meanwhile.
//!
//! So a counted stream is held only by work that ends without anyone's help, which is why no replica
//! can starve the one that would release it.

mod blocking;
mod communicators;
mod semaphore;
mod streams;
mod workers;

use std::sync::Arc;

use se_memory::StreamPool;

pub(crate) use self::blocking::BlockingThreads;
pub(crate) use self::communicators::{Communicators, Ranks};
pub(crate) use self::semaphore::Permit;
pub(crate) use self::streams::{BorrowedStream, QueuedWork, Streams};
pub(crate) use self::workers::Workers;

pub(crate) struct Scheduler {
    pub(crate) workers: Arc<Workers>,
    pub(crate) blocking: Arc<BlockingThreads>,
    /// For each device.
    pub(crate) streams: Vec<Streams>,
    pub(crate) communicators: Communicators,
}

impl Scheduler {
    pub(crate) fn new(pools: &[StreamPool]) -> Self {
        let workers = Arc::<Workers>::default();
        Self {
            blocking: BlockingThreads::new(workers.clone(), pools.len()),
            streams: pools.iter().map(|pool| Streams::new(pool.clone(), workers.clone())).collect(),
            workers,
            communicators: Communicators::default(),
        }
    }
}
