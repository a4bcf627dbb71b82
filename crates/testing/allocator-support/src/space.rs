//! How much memory a trace needs. These figures do not depend on the machine.

use se_memory::allocator::{AllocatorOptions, AllocatorStats, Growth};
use xalloc::SysTlsf;

use crate::PAGE_SIZE;
use crate::script::{Script, play};

pub const ALIGNMENT: usize = 256;

/// The figures after a whole run, if it completes.
pub fn run(script: &Script, options: AllocatorOptions) -> Option<AllocatorStats> {
    let allocator = crate::allocator(options);
    let allocate = |bytes| allocator.allocate(bytes, ALIGNMENT);
    play(&script.steps, &mut script.table(), allocate, |slot| *slot = None).ok()?;
    Some(allocator.stats())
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
