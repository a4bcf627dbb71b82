//! What streams cost in memory.

use std::time::{Duration, Instant};

use allocator_support::script::{Script, play};
use allocator_support::workloads::{TRACES, recorded};
use allocator_support::{FakeSource, space};

use super::*;

const MIB: usize = 1 << 20;

fn allocator(options: AllocatorOptions) -> BfcAllocator {
    BfcAllocator::new(FakeSource::new(2 * MIB), options.release_after(None))
}

fn after(stream: &Arc<StreamTimeline>) -> Fences {
    Fences::from_buf([work_on(stream)])
}

fn replay_on_a_busy_stream(script: &Script, options: AllocatorOptions) -> AllocatorStats {
    let (allocator, stream) = (allocator(options), stream());
    let allocate = |bytes| allocator.allocate_block(bytes, 256, Some(&stream)).map(|found| found.0);
    let free = |block: &mut Option<_>| allocator.free_block(block.take().unwrap(), after(&stream));
    play(&script.steps, &mut script.table(), allocate, free).unwrap();
    allocator.stats()
}

#[test]
fn real_models_need_no_more_through_a_stream_that_never_catches_up() {
    for name in TRACES {
        let script = recorded(name);
        let peak = space::peak_live(&script);
        let free = replay_on_a_busy_stream(&script, AllocatorOptions::new());
        assert!(peak as f64 >= 0.9 * free.peak_reserved_bytes as f64, "{name}: {peak} in {free:?}");
        replay_on_a_busy_stream(
            &script,
            AllocatorOptions::new().limit(space::tight_limit(&script)),
        );
    }
}

#[test]
fn only_idle_memory_is_traded_and_never_by_a_poll_or_from_a_warm_up() {
    let unmaps = |options, prepare: fn(&BfcAllocator, Block, &Arc<StreamTimeline>), is_async| {
        let (allocator, own) = (allocator(options), stream());
        let allocate = |bytes| allocator.allocate_block(bytes, 256, Some(&own)).unwrap().0;
        let [first, _kept] = [64 * MIB, 2 * MIB].map(allocate);
        prepare(&allocator, first, &own);
        if is_async {
            let future = allocator.allocate_block_async(None, 66 * MIB, 256, Some(&own));
            se_base::block_on(future).unwrap();
        } else {
            allocate(66 * MIB);
        }
        assert_eq!(own.settled(), 0, "it never waits");
        allocator.stats().unmaps
    };
    let idle = |pool: &BfcAllocator, block, _: &_| pool.free_block(block, Fences::new());
    let busy = |pool: &BfcAllocator, block, own: &_| pool.free_block(block, after(own));
    let warm = |pool: &BfcAllocator, block, _: &_| {
        pool.free_block(block, Fences::new());
        pool.warm_up(64 * MIB).unwrap();
    };
    for growth in [Growth::Paged, Growth::Regions] {
        let options = || AllocatorOptions::new().growth(growth);
        assert!(unmaps(options(), idle, false) > 0);
        assert_eq!(unmaps(options(), idle, true), 0);
        assert_eq!(unmaps(options().release_before_growing(false), idle, false), 0);
        assert_eq!([unmaps(options(), busy, false), unmaps(options(), warm, false)], [0, 0]);
    }
}

#[test]
fn a_pipeline_holds_only_what_is_in_flight() {
    const LAG: usize = 3;
    for growth in [Growth::Paged, Growth::Regions] {
        let allocator = allocator(AllocatorOptions::new().growth(growth));
        let [upload, compute, download] = [(); 3].map(|()| stream());
        let allocate =
            |bytes, stream| allocator.allocate_block(bytes, 256, Some(stream)).unwrap().0;
        let mut reserved = Vec::new();
        for _ in 0..2000 {
            let input = allocate(8 * MIB, &upload);
            let (scratch, output) = (allocate(3 * MIB, &compute), allocate(MIB, &compute));
            let kernel = work_on(&compute);
            allocator.free_block(input, Fences::from_buf([kernel.clone()]));
            allocator.free_block(scratch, Fences::from_buf([kernel.clone()]));
            allocator.free_block(output, [kernel, work_on(&download)].into_iter().collect());
            [&compute, &download].into_iter().for_each(|stream| finish(stream, LAG as u64));
            reserved.push(allocator.stats().reserved_bytes);
        }
        assert!(reserved[1999] <= 2 * (LAG + 1) * 12 * MIB, "{growth:?}: {}", reserved[1999]);
        assert_eq!(reserved[200], reserved[1999], "{growth:?}");
    }
}

#[test]
fn a_block_whose_other_reader_is_done_returns_to_its_stream_with_no_miss() {
    let (allocator, own, reader) = (allocator(AllocatorOptions::new()), stream(), stream());
    let (block, _) = allocator.allocate_block(2 * MIB, 256, Some(&own)).unwrap();
    allocator.free_block(block, [work_on(&own), work_on(&reader)].into_iter().collect());
    let at_hand = || allocator.shared.heap.lock().allocate(heap::Request::new(MIB, 1, Some(&own)));
    assert!(at_hand().is_none());
    finish(&reader, 0);
    let (again, fences) = at_hand().expect("no miss");
    assert_eq!(again.address(), block.address());
    assert!(matches!(&fences[..], [only] if only.is_on(&own) && only.number == 1));
}

#[test]
fn idle_memory_that_joined_a_busy_block_still_serves_other_streams() {
    let allocator = allocator(AllocatorOptions::new());
    let (busy, other) = (stream(), stream());
    allocator.warm_up(64 * MIB).unwrap();
    let (small, _) = allocator.allocate_block(256, 256, Some(&busy)).unwrap();
    allocator.free_block(small, after(&busy));
    assert_eq!(allocator.stats().pending_bytes, 256);

    let (_, fences) = allocator.allocate_block(64 * MIB - 256, 256, Some(&other)).unwrap();
    assert!(fences.is_empty());
    assert_eq!((allocator.stats().reserved_bytes, busy.settled()), (64 * MIB, 0));
}

#[test]
fn under_pressure_a_stream_follows_the_others_instead_of_waiting() {
    let allocator = allocator(AllocatorOptions::new().limit(4 * MIB));
    let streams = [(); 3].map(|()| stream());
    let halves = [0, 1].map(|user| allocator.allocate_block(2 * MIB, 256, Some(&streams[user])));
    for (half, user) in halves.into_iter().zip(&streams) {
        allocator.free_block(half.unwrap().0, after(user));
    }
    let (_, fences) = allocator.allocate_block(4 * MIB, 256, Some(&streams[2])).unwrap();
    assert_eq!(fences.iter().map(Fence::is_settled).collect::<Vec<_>>(), [false, false]);
}

#[test]
fn streams_that_come_and_go_leave_nothing_behind() {
    let allocator = allocator(AllocatorOptions::new());
    for _ in 0..100 {
        let passing = stream();
        let (block, _) = allocator.allocate_block(MIB, 256, Some(&passing)).unwrap();
        allocator.free_block(block, after(&passing));
        finish(&passing, 0);
    }
    assert_eq!(allocator.shared.heap.lock().free_list_count(), 2);
    assert_eq!(allocator.stats().reserved_bytes, 2 * MIB);
}

#[test]
fn nor_do_those_that_two_pools_have_waited_for() {
    let pools = [(); 2].map(|()| allocator(AllocatorOptions::new()));
    let gone = Vec::from_iter((0..100).map(|_| {
        let passing = stream();
        for (pool, owner) in pools.iter().zip([Some(&passing), None]) {
            let (block, _) = pool.allocate_block(256, 256, owner).unwrap();
            pool.free_block(block, after(&passing));
        }
        finish(&passing, 0);
        Arc::downgrade(&passing)
    }));
    assert!(pools.iter().all(|pool| pool.shared.heap.lock().free_list_count() <= 4));
    pools.iter().rev().for_each(|pool| _ = pool.trim());
    assert!(gone.iter().all(|stream| stream.strong_count() == 0));
}

#[test]
fn a_future_is_pending_where_a_thread_would_wait_and_leaves_unmapping_to_another() {
    let (allocator, busy) = (allocator(AllocatorOptions::new().limit(6 * MIB)), stream());
    let [first, _kept] = [(); 2].map(|()| allocator.allocate_block(2 * MIB, 256, None).unwrap().0);
    allocator.free_block(first, Fences::new());
    fn sendable<T: Send>(future: T) -> T {
        future
    }
    let moved = sendable(allocator.allocate_block_async(None, 4 * MIB, 256, Some(&busy)));
    se_base::block_on(moved).unwrap();
    assert_eq!(allocator.stats().unmaps, 1);
}

#[test]
fn a_host_that_runs_ahead_waits_only_past_the_slack_and_two_buffers() {
    for (bytes, most) in [(2 * MIB, 262 * MIB), (1024 * MIB, 3072 * MIB)] {
        let (allocator, producer, consumer) =
            (allocator(AllocatorOptions::new()), stream(), stream());
        for _ in 0..1000 {
            let (block, _) = allocator.allocate_block(bytes, 256, Some(&producer)).unwrap();
            allocator.free_block(block, after(&consumer));
            assert!(consumer.settled() == 0 || allocator.stats().reserved_bytes > 256 * MIB);
        }
        assert!(
            (most - 4 * MIB..=most).contains(&allocator.stats().peak_reserved_bytes),
            "{allocator:?}"
        );
    }
}

#[test]
fn a_burst_goes_back_beside_a_trickle_on_a_stream_that_never_catches_up() {
    let (allocator, busy) = (allocator(AllocatorOptions::new()), stream());
    let step = |bytes| {
        let (block, _) = allocator.allocate_block(bytes, 256, Some(&busy)).unwrap();
        allocator.free_block(block, after(&busy));
        finish(&busy, 2);
    };
    step(200 * MIB);
    assert_eq!(end_period(&allocator), 0, "it was used in this period");
    step(256);
    assert_eq!(end_period(&allocator), 0, "its work is not done");
    (0..3).for_each(|_| step(256));
    assert!(end_period(&allocator) >= 184 * MIB);
}

#[test]
fn real_models_lose_nothing_that_their_next_step_needs() {
    for script in TRACES.map(recorded) {
        let (allocator, stream) = (allocator(AllocatorOptions::new()), stream());
        let maps = [(); 4].map(|()| {
            let allocate =
                |bytes| allocator.allocate_block(bytes, 256, Some(&stream)).map(|it| it.0);
            let free = |block: &mut Option<_>| {
                block.take().into_iter().for_each(|it| allocator.free_block(it, after(&stream)));
            };
            let mut table = script.table();
            play(&script.steps, &mut table, allocate, free).unwrap();
            table.iter_mut().for_each(free);
            finish(&stream, 0);
            end_period(&allocator);
            (allocator.stats().maps, allocator.stats().unmaps)
        });
        assert_eq!(maps[2], maps[3]);
    }
}

#[test]
fn the_reclaiming_thread_ends_once_nothing_more_can_go_back() {
    let options = AllocatorOptions::new().release_after(Some(Duration::ZERO));
    let allocator = BfcAllocator::new(FakeSource::new(2 * MIB), options);
    allocator.warm_up(64 * MIB).unwrap();
    drop([(); 2].map(|()| allocator.allocate(64 * MIB, 1).unwrap()));
    // The thread has the only other reference.
    let deadline = Instant::now() + Duration::from_secs(60);
    while Arc::strong_count(&allocator.shared) > 1 {
        assert!(Instant::now() < deadline, "the thread goes on");
        std::thread::yield_now();
    }
    assert_eq!(allocator.stats().reserved_bytes, 64 * MIB);
}
