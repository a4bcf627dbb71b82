//! What a miss or a refusal costs at ten times the size, counted in reads of the heap's chunks.

use std::ops::Range;

use allocator_support::FakeSource;
use allocator_support::evicting::{EvictingCache, SIZES};

use super::*;

fn allocator(limit: usize) -> BfcAllocator {
    let options = AllocatorOptions::new().limit(limit).release_after(None);
    BfcAllocator::new(FakeSource::new(2 << 20), options)
}

fn reads_during(allocator: &BfcAllocator, work: impl FnOnce()) -> u64 {
    let before = allocator.shared.heap.lock().chunk_reads();
    work();
    allocator.shared.heap.lock().chunk_reads() - before
}

#[track_caller]
fn assert_flat(name: &str, size: usize, reads: impl Fn(usize) -> u64) {
    let (small, large) = (reads(size), reads(10 * size));
    assert!(small > 0 && 2 * large <= 3 * small, "{name}: {small} reads, then {large}");
}

/// Blocks are allocated for one stream and used on one, which never catch up.
fn evicting(
    sizes: &Range<usize>,
    blocks: usize,
    streams: [Option<&Arc<StreamTimeline>>; 2],
) -> u64 {
    let (mut cache, [owner, user]) = (EvictingCache::new(sizes.clone()), streams);
    let allocator = allocator(cache.limit_for(blocks));
    let allocate = |bytes| allocator.allocate_block(bytes, 256, owner).ok();
    let evict = |(block, mut fences): (Block, Fences)| {
        user.into_iter().for_each(|user| add_fence(&mut fences, work_on(user)));
        allocator.free_block(block, fences);
    };
    let mut refusals = |count| (0..count).map(|_| cache.insert(allocate, evict)).sum::<u64>();
    refusals(3 * blocks / 2);
    reads_during(&allocator, || assert!(refusals(300) > 200))
}

#[test]
fn a_refusal_costs_no_more_in_a_pool_of_ten_times_the_blocks() {
    let (own, other, [equal, mixed, pages]) = (stream(), stream(), SIZES);
    for ((name, sizes), streams) in [
        (&equal, [None, None]),
        (&mixed, [None, None]),
        (&mixed, [Some(&own), Some(&own)]),
        (&mixed, [Some(&own), Some(&other)]),
        (&pages, [Some(&own), Some(&own)]),
    ] {
        assert_flat(name, 300, |blocks| evicting(sizes, blocks, streams));
    }
}

#[test]
fn statistics_and_growth_cost_no_more_beside_ten_times_the_pending_blocks() {
    assert_flat("pending", 100, |count| {
        let (allocator, streams) = (allocator(1 << 30), [stream(), stream()]);
        let allocate = |bytes| allocator.allocate_block(bytes, 256, Some(&streams[0])).unwrap().0;
        let blocks = Vec::from_iter((0..4 * count).map(|_| allocate(256)));
        for (block, user) in blocks.into_iter().step_by(2).zip(streams.iter().cycle()) {
            allocator.free_block(block, Fences::from_buf([work_on(user)]));
        }
        let step = || {
            allocate(2 << 20);
            assert_eq!(allocator.stats().pending_bytes, 2 * count * 256);
        };
        step();
        reads_during(&allocator, || (0..10).for_each(|_| step()))
    });
}
