//! Where an allocator's memory comes from.

mod device;
mod pinned;
mod ram;

use std::fmt;
use std::ops::Range;

use se_platform::{Code, DeviceAddress, Error, Result};

pub use self::device::DeviceSubAllocator;
pub use self::pinned::CudaHostAllocator;

/// A slow supplier of large pieces of memory, which a [`BfcAllocator`](super::BfcAllocator) divides.
///
/// The allocator never touches the memory itself. It makes one call at a time, and none while it
/// holds the lock that other threads need to allocate and free. It may give memory back from a thread
/// of its own. A source must not allocate from, warm or trim the allocator that is calling it.
///
/// `ResourceExhausted` tells the allocator to try less, or to release its cache and try again. Any
/// other error is passed to the caller, and the next request starts afresh.
///
/// # Safety
/// A [`Region`] has at least the size and the alignment that were asked for. A region, and a
/// committed page of a [`PagedRange`], overlaps nothing else in use and stays valid until it is
/// dropped or decommitted.
pub unsafe trait SubAllocator: Send + Sync {
    /// Takes `bytes` of memory at a multiple of `alignment`, which is a power of two.
    ///
    /// # Errors
    /// `ResourceExhausted` if there is not that much, or whatever else went wrong.
    fn allocate(&self, bytes: usize, alignment: usize) -> Result<Region>;

    /// The most that it could ever supply. A larger request fails at once, whatever the limit.
    fn capacity(&self) -> usize {
        usize::MAX
    }

    /// The limit of an allocator that is given none.
    fn default_limit(&self) -> usize {
        self.capacity()
    }

    /// Regions are asked for in multiples of this many bytes, a power of two, where the limit allows.
    fn granularity(&self) -> usize {
        1
    }

    /// Whether dropping a [`Region`] now would be quick, and would not wait for queued work.
    ///
    /// Only then does a request [trade](super::AllocatorOptions::release_before_growing) regions.
    fn frees_regions_at_once(&self) -> bool {
        true
    }

    /// A function to call with the address and the requested size of each block that is handed out,
    /// such as [`StreamExecutor::block_observer`](se_platform::StreamExecutor::block_observer) gives.
    fn block_observer(&self) -> Option<fn(DeviceAddress, usize)> {
        None
    }

    /// The unit in which [`Self::reserve`]'s ranges are backed, a power of two, if it has them.
    fn page_size(&self) -> Option<usize> {
        None
    }

    /// Reserves `bytes` of addresses, a whole number of pages, with no memory behind them.
    ///
    /// # Errors
    /// Any. The allocator then grows by regions.
    fn reserve(&self, bytes: usize) -> Result<Box<dyn PagedRange>> {
        let message = format!("cannot reserve {bytes} addresses: this source has no pages");
        Err(Error::new(Code::Unimplemented, message))
    }
}

/// Reserved addresses whose pages, numbered from 0, get and give up memory, alone or in groups.
///
/// Dropping it frees every page and the addresses.
///
/// # Safety
/// As for [`SubAllocator`]. The address never changes, and is a multiple of the page size.
pub unsafe trait PagedRange: Send {
    /// The address of page 0.
    fn address(&self) -> DeviceAddress;

    /// Puts memory behind all of these pages or none. None of them has any yet.
    ///
    /// # Errors
    /// `ResourceExhausted` if there is not that much, or whatever else went wrong. After
    /// `Unimplemented` the allocator grows by regions.
    fn commit(&mut self, pages: Range<usize>) -> Result<()>;

    /// As [`Self::commit`], but up to `group` pages may share a mapping, where that is cheaper.
    ///
    /// Gives the number of pages in each mapping, counted from the first. The last may have fewer.
    ///
    /// # Errors
    /// As [`Self::commit`].
    fn commit_grouped(&mut self, pages: Range<usize>, group: usize) -> Result<usize> {
        let _ = group;
        self.commit(pages).map(|()| 1)
    }

    /// Gives back the memory of one page, and of the rest of the mapping that it starts.
    ///
    /// # Safety
    /// The page is the first of a mapping, which nothing touches until it is committed again.
    ///
    /// # Errors
    /// Any, after which the page must still have its memory.
    unsafe fn decommit(&mut self, page: usize) -> Result<()>;
}

/// One piece of memory from a [`SubAllocator`]. Dropping it frees it.
pub struct Region {
    address: DeviceAddress,
    size: usize,
    _owner: Box<dyn Send + Sync>,
}

impl Region {
    /// Describes `size` bytes at `address`, which dropping `owner` frees.
    pub fn new(address: DeviceAddress, size: usize, owner: impl Send + Sync + 'static) -> Self {
        Self { address, size, _owner: Box::new(owner) }
    }

    /// Where it starts.
    pub fn address(&self) -> DeviceAddress {
        self.address
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({} bytes at {:?})", self.size, self.address)
    }
}

/// What every driver allocation is aligned to.
const DRIVER_ALIGNMENT: usize = 256;

/// Meets any alignment with a driver that promises only its own, by asking for more.
fn aligned_region<T: Send + Sync + 'static>(
    bytes: usize,
    alignment: usize,
    obtain: impl FnOnce(usize) -> Result<(DeviceAddress, T)>,
) -> Result<Region> {
    super::check_alignment(alignment)?;
    if bytes == 0 {
        return Ok(Region::new(DeviceAddress::NULL, 0, ()));
    }
    let (start, owner) = obtain(bytes.saturating_add(alignment.saturating_sub(DRIVER_ALIGNMENT)))?;
    let address = DeviceAddress::new(start.get().next_multiple_of(alignment as u64));
    Ok(Region::new(address, bytes, owner))
}
