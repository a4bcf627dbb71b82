//! Sources that refuse or fail.

use se_memory::{Code, Result};

use super::*;

#[test]
fn a_failed_reservation_falls_back_to_regions() -> Result<()> {
    let (allocator, source) = over_fake_source(AllocatorOptions::new());
    source.state().failures.push_back(Some(Code::Internal));
    let _held = allocator.allocate(5 * MIB, 1)?;
    assert_eq!(source.state().asked, [5 * MIB]);
    assert_eq!(allocator.snapshot().segments[0].page_size, None);
    Ok(())
}

#[test]
fn a_passing_failure_is_returned_and_spoils_nothing() -> Result<()> {
    for growth in [Growth::Paged, Growth::Regions] {
        let (allocator, source) = over_fake_source(limited(8 * MIB).growth(growth));
        drop(allocator.allocate(PAGE, 1)?);
        source.state().failures.push_back(Some(Code::Unavailable));
        assert_eq!(allocator.allocate(8 * MIB, 1).unwrap_err().code(), Code::Unavailable);
        drop(allocator.allocate(8 * MIB, 1)?);
        drop(allocator);
        assert_eq!(source.state().held_bytes(), 0);
    }
    Ok(())
}

#[test]
fn pages_that_the_source_will_not_take_back_stay_cached() -> Result<()> {
    let (allocator, source) = over_fake_source(AllocatorOptions::new());
    allocator.warm_up(3 * PAGE)?;
    source.state().failures.extend([None, Some(Code::Internal)]);
    assert_eq!((allocator.trim(), allocator.stats().cached_bytes), (PAGE, 2 * PAGE));
    assert_eq!(allocator.trim(), 2 * PAGE);
    Ok(())
}

#[test]
fn a_refused_region_is_asked_for_again_a_tenth_smaller() -> Result<()> {
    let (allocator, source) = over_fake_source(limited(256_000).growth(Growth::Arena));
    source.state().budget = Some(210_000);
    drop(allocator.allocate(1000, 1)?);
    assert_eq!(source.state().asked, [256_000, 230_400, 207_360]);
    Ok(())
}

#[test]
fn a_source_that_runs_out_below_the_limit_is_given_the_cache_back_first() -> Result<()> {
    for growth in [Growth::Paged, Growth::Regions] {
        let (allocator, source) = over_fake_source(AllocatorOptions::new().growth(growth));
        source.state().budget = Some(5 * PAGE as u64);
        let [first, _kept] = [2 * PAGE; 2].map(|bytes| allocator.allocate(bytes, 1).unwrap());
        drop(first);
        let _moved = allocator.allocate(3 * PAGE, 1)?;

        let error = allocator.allocate(1, 1).unwrap_err();
        assert!(!account(&error).never_fits() && account(&error).refusal().is_some());
        source.state().budget = None;
        drop(allocator.allocate(1, 1)?);
    }
    Ok(())
}
