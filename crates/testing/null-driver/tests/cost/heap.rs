//! Counting a thread's heap allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static TAKEN: Cell<u64> = const { Cell::new(0) });

/// Growing and zeroing are left to the trait's own methods, which come through `alloc`.
struct Tally;

// SAFETY: every request goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Tally {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        TAKEN.with(|taken| taken.update(|count| count + 1));
        // SAFETY: the two contracts are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static TALLY: Tally = Tally;

pub fn count_allocations(work: impl FnOnce()) -> u64 {
    let before = TAKEN.get();
    work();
    TAKEN.get() - before
}
