//! The allocator with no streams.

use std::sync::Arc;
use std::thread;

use se_memory::{Code, DeviceAddress, Platform, Result};
use test_support::watchdog;

use super::*;

#[test]
fn statistics_count_whole_blocks_and_a_free_lowers_only_what_is_live() -> Result<()> {
    let (allocator, _) = over_fake_source(limited(PAGE));
    let [first, second, _third] = [300, 1000, 1].map(|bytes| allocator.allocate(bytes, 1).unwrap());
    let info = second.info();
    assert_eq!((first.info().id, info.id, info.requested_size, info.size), (1, 2, 1000, 1024));
    assert_eq!(allocator.allocation_at(second.address().offset(1023)), Some(info.clone()));

    drop(second);
    let stats = allocator.stats();
    assert_eq!((stats.allocations, stats.live_allocations, stats.live_bytes), (3, 2, 768));
    assert_eq!((stats.peak_live_bytes, stats.largest_allocation), (1792, 1024));
    assert_eq!((stats.limit, stats.reserved_bytes, stats.peak_reserved_bytes), (PAGE, PAGE, PAGE));
    assert_eq!(stats.fragmentation(), 1024.0 / (PAGE - 768) as f64);
    assert_eq!(allocator.allocation_at(info.address), None);
    assert_eq!(allocator.allocate(900, 1)?.address(), info.address, "the best fit");
    Ok(())
}

#[test]
fn empty_and_impossible_requests_reach_no_source() -> Result<()> {
    let (allocator, source) = over_fake_source(limited(PAGE));
    source.state().failures.push_back(Some(Code::Internal));
    let untouched = allocator.stats();
    assert_eq!(allocator.allocate(0, 64)?.address(), DeviceAddress::NULL);
    allocator.warm_up(0)?;
    for (bytes, alignment) in [(8, 0), (8, 3), (0, 48)] {
        assert_eq!(allocator.allocate(bytes, alignment).unwrap_err().code(), Code::InvalidArgument);
    }
    for bytes in [PAGE + 1, usize::MAX / 2 + 1, usize::MAX] {
        assert!(account(&allocator.allocate(bytes, 1 << 63).unwrap_err()).never_fits());
    }
    assert_eq!((allocator.trim(), allocator.stats()), (0, untouched));
    assert_eq!(source.state().failures.len(), 1);
    Ok(())
}

#[test]
fn any_power_of_two_alignment_is_met_or_refused() -> Result<()> {
    for growth in [Growth::Paged, Growth::Regions, Growth::Arena] {
        let source = DeviceSubAllocator::new(Platform::host().executor(0)?);
        let allocator = BfcAllocator::new(source, limited(256 * MIB).growth(growth));
        let held: Vec<_> = (0..25).map(|power| allocator.allocate(100, 1 << power)).collect();
        for (power, allocation) in held.into_iter().enumerate() {
            assert_eq!(allocation?.address().get() % (1 << power), 0, "{growth:?}");
        }
        account(&allocator.allocate(100, 1 << 63).unwrap_err());
    }
    Ok(())
}

#[test]
fn scattered_idle_pages_move_to_serve_one_large_request() -> Result<()> {
    let (allocator, source) = over_fake_source(limited(16 * PAGE));
    let mut pages: Vec<_> = (0..16).map(|_| allocator.allocate(PAGE, 1).unwrap()).collect();
    pages.retain(|page| page.info().id % 2 == 0);
    let large = allocator.allocate(8 * PAGE, 1)?;
    assert_eq!((allocator.stats().unmaps, source.state().held_bytes()), (8, 16 * PAGE as u64));
    drop(large);
    assert_eq!((allocator.trim(), source.state().held_bytes()), (8 * PAGE, 8 * PAGE as u64));
    Ok(())
}

#[test]
fn the_one_place_that_fits_is_found_among_many_tighter_ones() -> Result<()> {
    let (allocator, _) = over_fake_source(limited(85 * PAGE));
    let sizes = [[3 * PAGE, PAGE]; 20].into_iter().flatten().chain([PAGE / 2, 7 * PAGE / 2, PAGE]);
    let mut blocks = sizes.map(|bytes| allocator.allocate(bytes, 1)).collect::<Result<Vec<_>>>()?;
    blocks.retain(|block| block.info().size <= PAGE);
    assert_eq!(allocator.trim(), 63 * PAGE);
    let _all_but_two_pages = allocator.allocate(61 * PAGE, 1)?;
    let last = allocator.allocate(5 * PAGE / 2, 1)?;
    assert_eq!(last.address(), blocks[20].address().offset(PAGE / 2));
    Ok(())
}

#[test]
fn all_of_a_limit_that_is_no_whole_number_of_pages_can_be_used() -> Result<()> {
    for limit in [1024, 3 * MIB, 101 * MIB] {
        let (allocator, _) = over_fake_source(limited(limit));
        drop(allocator.allocate(256, 1)?);
        assert_eq!(allocator.allocate(limit, 1)?.info().size, limit);
    }
    Ok(())
}

#[test]
fn threads_never_share_a_byte_while_the_heap_grows_and_shrinks() {
    watchdog(|| {
        let source = DeviceSubAllocator::new(Platform::host().executor(0).unwrap());
        let allocator = Arc::new(BfcAllocator::new(source, limited(32 * MIB)));
        let work = |allocator: Arc<BfcAllocator>, mark: u64| {
            for round in 0..1000 {
                let words = 1 + workloads::mix(mark << 32 | round) as usize % (MIB / 2);
                let block = allocator.allocate_owned(words * 8, 8).unwrap();
                let ends = [0, words - 1].map(|word| block.address().offset(word * 8).as_ptr());
                // SAFETY: host-platform memory can be followed, and these words are in the block.
                ends.iter().for_each(|end| unsafe { end.cast::<u64>().write_volatile(mark) });
                if round % 16 == 0 {
                    allocator.trim();
                }
                // SAFETY: as above.
                assert_eq!(ends.map(|end| unsafe { end.cast::<u64>().read_volatile() }), [mark; 2]);
            }
        };
        thread::scope(|scope| {
            for (mark, allocator) in (1..).zip(vec![allocator.clone(); 4]) {
                scope.spawn(move || work(allocator, mark));
            }
        });
        allocator.trim();
        let stats = allocator.stats();
        assert_eq!((stats.allocations, stats.reserved_bytes), (4000, 0));
    });
}
