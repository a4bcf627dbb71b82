//! Tests that decide when each stream's work finishes.

mod model;
mod scaling;
mod source;
mod stream_cache;
mod streams;

use std::sync::Arc;

use se_platform::{Platform, RawEvent, Status};

use super::*;
use crate::order::{DeviceTimelines, Fence, Fences, StreamTimeline, add_fence};

/// A stream with no device behind it. Polling it proves nothing, and waiting finishes all its work.
fn stream() -> Arc<StreamTimeline> {
    StreamTimeline::new(
        None,
        DeviceTimelines::new(Platform::host_with(Default::default()).executor(0).unwrap()),
    )
}

/// Pretends to queue one operation.
fn work_on(stream: &Arc<StreamTimeline>) -> Fence {
    stream.issue(stream.issued() + 1);
    stream.end()
}

/// Finishes all but the last `lag` operations.
fn finish(stream: &StreamTimeline, lag: u64) {
    stream.learn(stream.issued().saturating_sub(lag), Status::Done, RawEvent::status).unwrap();
}

/// Does what the reclaiming thread does when its time is up, and gives the bytes that went back.
fn end_period(allocator: &BfcAllocator) -> usize {
    let backing = se_base::block_on(allocator.shared.lock_backing());
    let unused = allocator.shared.heap.lock().take_unused();
    allocator.shared.heap.lock().start_period();
    backing.release(unused).0 as usize
}
