//! What the allocator's tests, its benchmark and the `replay` example share.

#![allow(
    missing_docs,
    missing_debug_implementations,
    clippy::missing_errors_doc,
    reason = "test code"
)]

pub mod evicting;
pub mod script;
mod source;
pub mod space;
pub mod workloads;

use se_memory::allocator::{AllocatorOptions, BfcAllocator};
/// For `se-memory`'s unit tests, whose own build of the crate has other traits of these names.
pub use se_memory::allocator::{PagedRange, SubAllocator};

pub use self::source::{FakeSource, SourceState};

/// The usual granularity of a GPU's virtual memory.
pub const PAGE_SIZE: usize = 2 << 20;

/// A real allocator whose blocks must never be touched. Its figures do not depend on the clock.
pub fn allocator(options: AllocatorOptions) -> BfcAllocator {
    BfcAllocator::new(FakeSource::new(PAGE_SIZE), options.release_after(None))
}
