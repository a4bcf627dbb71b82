//! How much memory a trace needs. These figures do not depend on the machine.

use se_memory::allocator::{AllocatorOptions, AllocatorStats, BfcAllocator, Growth};
use xalloc::SysTlsf;

use crate::script::{Script, play};
use crate::{FakeSource, PAGE_SIZE};

pub const ALIGNMENT: usize = 256;

/// The figures after a whole run, if it completes.
pub fn run(script: &Script, options: AllocatorOptions) -> Option<AllocatorStats> {
    let allocator = crate::allocator(options);
    let allocate = |bytes| allocator.allocate(bytes, ALIGNMENT);
    play(&script.steps, &mut script.table(), allocate, |slot| *slot = None).ok()?;
    Some(allocator.stats())
}

/// What a pool has cost since it was made.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// Peak live bytes, as requested, over peak reserved bytes.
    pub share: f64,
    pub driver_calls: u64,
}

/// The cost after each of endless runs in one pool, which has no limit. A run ends by freeing all.
pub fn repeated(script: &Script, options: AllocatorOptions) -> impl Iterator<Item = Cost> {
    let (source, peak) = (FakeSource::new(PAGE_SIZE), peak_live(script));
    let allocator = BfcAllocator::new(source.clone(), options.release_after(None));
    std::iter::repeat_with(move || {
        let allocate = |bytes| allocator.allocate(bytes, ALIGNMENT);
        play(&script.steps, &mut script.table(), allocate, |slot| *slot = None).expect("no limit");
        let share = peak as f64 / allocator.stats().peak_reserved_bytes as f64;
        Cost { share, driver_calls: source.state().driver_calls }
    })
}

pub fn first_run(script: &Script, options: AllocatorOptions) -> Cost {
    repeated(script, options).next().expect("no end")
}

/// How many runs reach the driver before one does not, and the cost by then, if it is up to `most`.
pub fn warm(script: &Script, options: AllocatorOptions, most: usize) -> Option<(usize, Cost)> {
    let mut calls = 0;
    let mut runs = repeated(script, options).take(most + 1).enumerate();
    runs.find(|(_, cost)| std::mem::replace(&mut calls, cost.driver_calls) == cost.driver_calls)
}

pub fn peak_live(script: &Script) -> usize {
    script.peak_live(script.steps.len())
}

/// The limit under which paged growth must complete.
pub fn tight_limit(script: &Script) -> usize {
    (peak_live(script) as f64 / 0.96) as usize + 2 * PAGE_SIZE
}

pub fn fits_our_arena(script: &Script, bytes: usize) -> bool {
    run(script, AllocatorOptions::new().growth(Growth::Arena).limit(bytes)).is_some()
}

pub fn fits_xalloc_arena(script: &Script, bytes: usize) -> bool {
    let tlsf = std::cell::RefCell::new(SysTlsf::new((bytes / ALIGNMENT) as u64));
    let allocate =
        |bytes: usize| tlsf.borrow_mut().alloc(bytes.div_ceil(ALIGNMENT).max(1) as u64).ok_or(());
    let free = |slot: &mut Option<(_, u64)>| {
        if let Some((region, _)) = slot.take() {
            // SAFETY: the region came from this allocator.
            unsafe { tlsf.borrow_mut().dealloc_unchecked(region) }
        }
    };
    let mut table = script.table();
    let outcome = play(&script.steps, &mut table, allocate, free);
    table.iter_mut().for_each(free);
    outcome.is_ok()
}

/// Peak live bytes over the smallest arena that `fits`, going up by `1 / steps` of the peak at a
/// time. Success is not monotonic in the size, so this scans instead of bisecting.
pub fn arena_efficiency(script: &Script, steps: usize, fits: fn(&Script, usize) -> bool) -> f64 {
    let peak = peak_live(script);
    let smallest = (peak..).step_by(peak.div_ceil(steps)).find(|&bytes| fits(script, bytes));
    smallest.map_or(0.0, |bytes| peak as f64 / bytes as f64)
}
