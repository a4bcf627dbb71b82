//! Blocks that a stream keeps for itself are missed by nobody.

use std::pin::pin;
use std::task::{Context, Waker};

use allocator_support::FakeSource;

use super::*;

const BYTES: usize = 128 << 10;

struct Lane<'a> {
    allocator: &'a BfcAllocator,
    stream: Arc<StreamTimeline>,
    cache: Arc<StreamCache>,
}

impl<'a> Lane<'a> {
    fn new(allocator: &'a BfcAllocator) -> Self {
        let stream = stream();
        Self { allocator, cache: StreamCache::new(&stream), stream }
    }

    fn open(&self) {
        self.allocator.shared.heap.lock().open_stream_cache(&self.cache);
    }

    fn allocate(&self, bytes: usize) -> (Block, Fences) {
        let Self { allocator, stream, cache } = self;
        allocator.allocate_through(Some(cache), bytes, 256, Some(stream)).unwrap()
    }

    fn free_after(&self, block: Block, bytes: usize, user: &Arc<StreamTimeline>) {
        self.allocator.free_to(&self.cache, block, bytes, Fences::from_buf([work_on(user)]));
    }

    /// Allocates and frees `count` blocks, with the cache open for the latter.
    fn fill(&self, count: usize) {
        let blocks = Vec::from_iter((0..count).map(|_| self.allocate(BYTES).0));
        self.open();
        blocks.into_iter().for_each(|block| self.free_after(block, BYTES, &self.stream));
    }

    fn live_in_heap(&self) -> usize {
        self.allocator.usage()[0] as usize
    }
}

fn allocator() -> BfcAllocator {
    BfcAllocator::new(FakeSource::new(2 << 20), AllocatorOptions::new().limit(4 << 20))
}

#[test]
fn a_hit_needs_no_lock_keeps_its_fence_and_is_counted() {
    let allocator = allocator();
    let lane = Lane::new(&allocator);
    lane.fill(1);
    let heap = allocator.shared.heap.lock();
    let (block, fences) = lane.allocate(BYTES);
    assert!(matches!(&fences[..], [only] if only.is_on(&lane.stream) && only.number == 1));
    lane.free_after(block, BYTES, &lane.stream);
    drop(heap);
    let stats = allocator.stats();
    assert_eq!((stats.allocations, stats.live_bytes, stats.pending_bytes), (2, 0, BYTES));
}

#[test]
fn only_a_few_small_blocks_that_no_other_stream_uses_are_kept() {
    let allocator = allocator();
    let lane = Lane::new(&allocator);
    let (large, shared) = (lane.allocate(1 << 20).0, lane.allocate(BYTES).0);
    lane.fill(20);
    lane.free_after(large, 1 << 20, &lane.stream);
    lane.free_after(shared, BYTES, &stream());
    assert_eq!(lane.live_in_heap(), 16 * BYTES);
}

#[test]
fn a_request_for_all_the_memory_gets_what_was_kept() {
    let allocator = allocator();
    let lane = Lane::new(&allocator);
    lane.fill(4);
    assert_eq!(lane.live_in_heap(), 4 * BYTES);
    assert_eq!(allocator.allocate(4 << 20, 256).unwrap().info().size, 4 << 20);
    assert_eq!(lane.stream.settled(), 4, "it waited for the blocks' work");
}

#[test]
fn a_recording_and_a_wait_for_a_free_see_every_one() {
    let allocator = allocator();
    let lane = Lane::new(&allocator);
    lane.fill(1);
    let freed = pin!(allocator.next_free());
    lane.fill(1);
    assert!(freed.poll(&mut Context::from_waker(Waker::noop())).is_ready());

    lane.fill(1);
    allocator.start_recording();
    (0..3).for_each(|_| lane.fill(1));
    assert_eq!(allocator.stop_recording().unwrap().events().len(), 6);
}
