//! A caching allocator for device and pinned memory, and the sources that it draws on.
//!
//! Buffers come from their device's allocators, so most programs only set [`AllocatorOptions`] and
//! read [`AllocatorStats`]. A [`BfcAllocator`] also works alone, over any [`SubAllocator`]:
//!
//! ```
//! use se_memory::allocator::{AllocatorOptions, BfcAllocator, DeviceSubAllocator, Exhaustion};
//! use se_memory::Platform;
//!
//! let source = DeviceSubAllocator::new(Platform::host().executor(0)?);
//! let allocator = BfcAllocator::new(source, AllocatorOptions::new().limit(64 << 20));
//!
//! let weights = allocator.allocate(48 << 20, 256)?;
//! weights.set_label("weights");
//!
//! let error = allocator.allocate(32 << 20, 256).unwrap_err();
//! let account = error.detail::<Exhaustion>().unwrap();
//! assert!(!account.never_fits());
//! assert_eq!(account.largest_allocations()[0].label(), Some("weights"));
//!
//! drop(weights);
//! assert_eq!(allocator.trim(), 48 << 20);
//! # Ok::<(), se_memory::Error>(())
//! ```

mod allocation;
mod backing;
mod bfc;
mod exhaustion;
mod heap;
mod in_place;
mod miss;
mod options;
mod period;
mod reclaim;
mod shared;
mod snapshot;
mod source;
mod stats;
mod stream_cache;
#[cfg(test)]
mod tests;
mod trace;

use se_platform::{Error, Result};

pub use self::allocation::{Allocation, AllocationInfo};
pub use self::bfc::BfcAllocator;
pub use self::exhaustion::Exhaustion;
pub(crate) use self::heap::{Block, Reservation};
pub use self::options::{AllocatorOptions, Growth};
pub use self::snapshot::{BlockSnapshot, BlockState, SegmentSnapshot, Snapshot};
pub use self::source::{CudaHostAllocator, DeviceSubAllocator, PagedRange, Region, SubAllocator};
pub use self::stats::AllocatorStats;
pub(crate) use self::stream_cache::StreamCache;
pub use self::trace::{Trace, TraceEvent};

fn check_alignment(alignment: usize) -> Result<()> {
    if alignment.is_power_of_two() {
        return Ok(());
    }
    Err(Error::invalid(format_args!("an alignment must be a power of two, and {alignment} is not")))
}
