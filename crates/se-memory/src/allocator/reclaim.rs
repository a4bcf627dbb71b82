//! The thread that gives unused memory back. It exists only while some may come to be unused.

use std::sync::Arc;

use se_base::block_on;
use se_base::sync::{IS_MODEL, Instant};

use super::shared::{Shared, spawn};

/// Call this when [`Heap::should_start_reclaiming`](super::heap::Heap::should_start_reclaiming) says so.
pub(super) fn start(shared: &Arc<Shared>) {
    // The model checker's clock passes whenever a thread waits on it.
    if IS_MODEL || shared.check_process().is_err() || shared.period.lock().is_none() {
        return;
    }
    let theirs = shared.clone();
    if !spawn("se-reclaim", move || while run_period(&theirs) {}) {
        shared.heap.lock().is_reclaiming = false;
    }
}

/// Gives back what nothing uses from now to the end of a period. Says whether to go on.
fn run_period(shared: &Arc<Shared>) -> bool {
    let mut heap = shared.lock_whole_heap();
    heap.start_period();
    let reserved = heap.reserved_bytes();
    drop(heap);

    let mut period = shared.period.lock();
    let Some(end) = period.as_mut().map(|it| it.end(Instant::now(), reserved)) else {
        return false;
    };
    while period.is_some() && !shared.closed.wait_until(&mut period, end).timed_out() {}
    if period.is_none() {
        return false;
    }
    drop(period);

    // A stream that nobody waits for would otherwise keep its memory for ever.
    let backlogs = shared.heap.lock().backlogs_over_unused();
    for mut backlog in backlogs {
        while backlog.advance(false) {}
    }
    let backing = block_on(shared.lock_backing());
    let mut heap = shared.heap.lock();
    let unused = if heap.has_large_cache() { heap.take_unused() } else { Vec::new() };
    drop(heap);
    let (bytes, outcome) = backing.release(unused);
    if let Err(error) = outcome {
        tracing::warn!(%error, "could not release idle pages; they stay cached");
    }
    if bytes > 0 {
        let reserved = shared.heap.lock().reserved_bytes();
        tracing::debug!(bytes, reserved, "allocator shrank");
        if let Some(period) = &mut *shared.period.lock() {
            period.last_release = Some((Instant::now(), reserved));
        }
    }
    shared.heap.lock().should_go_on_reclaiming()
}
