//! Allocators.

mod bfc;
mod options;
mod source;
mod stats;

use se_platform::{Code, Error, Result};

pub use self::bfc::BfcAllocator;
pub(crate) use self::bfc::Block;
pub use self::options::{AllocatorOptions, Growth};
pub use self::source::{CudaHostAllocator, DeviceSubAllocator, PagedRange, Region, SubAllocator};
pub use self::stats::AllocatorStats;

#[inline]
fn check_alignment(alignment: usize) -> Result<()> {
    if alignment.is_power_of_two() {
        return Ok(());
    }
    let message = format_args!("an alignment must be a power of two, and {alignment} is not");
    Err(Error::new(Code::InvalidArgument, message))
}
