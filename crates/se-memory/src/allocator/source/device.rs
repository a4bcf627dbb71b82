//! A device's own memory.

use std::ops::Range;
use std::sync::Weak;

use se_platform::{AddressRange, DeviceAddress, Result, StreamExecutor};

use super::{PagedRange, Region, SubAllocator, aligned_region};
use crate::order::DeviceTimelines;

/// Device memory straight from the driver: paged where the device has virtual memory.
///
/// Its default limit is all the memory that the device has.
#[derive(Clone, Debug)]
pub struct DeviceSubAllocator {
    executor: StreamExecutor,
    timelines: Weak<DeviceTimelines>,
}

impl DeviceSubAllocator {
    /// Draws on this device. It makes no driver call yet.
    pub fn new(executor: StreamExecutor) -> Self {
        Self::beside(executor, Weak::new())
    }

    /// The same for a pool whose device runs these streams.
    pub(crate) fn beside(executor: StreamExecutor, timelines: Weak<DeviceTimelines>) -> Self {
        Self { executor, timelines }
    }
}

// SAFETY: regions own driver allocations, which are disjoint and live until they are dropped.
unsafe impl SubAllocator for DeviceSubAllocator {
    fn allocate(&self, bytes: usize, alignment: usize) -> Result<Region> {
        aligned_region(bytes, alignment, |padded| {
            self.executor.allocate(padded).map(|memory| (memory.address(), memory))
        })
    }

    fn capacity(&self) -> usize {
        self.executor.description().total_memory
    }

    /// A driver's free waits for the whole device, whose work may be waiting for the caller.
    fn frees_regions_at_once(&self) -> bool {
        self.timelines.upgrade().is_none_or(|timelines| timelines.have_all_settled())
    }

    fn block_observer(&self) -> Option<fn(DeviceAddress, usize)> {
        self.executor.block_observer()
    }

    fn page_size(&self) -> Option<usize> {
        self.executor.description().page_size
    }

    fn reserve(&self, bytes: usize) -> Result<Box<dyn PagedRange>> {
        Ok(Box::new(self.executor.reserve_addresses(bytes)?))
    }
}

// SAFETY: the range owns its reservation and its pages, and starts at a page boundary.
unsafe impl PagedRange for AddressRange {
    fn address(&self) -> DeviceAddress {
        AddressRange::address(self)
    }

    fn commit(&mut self, pages: Range<usize>) -> Result<()> {
        AddressRange::commit(self, pages)
    }

    fn commit_grouped(&mut self, pages: Range<usize>, group: usize) -> Result<usize> {
        AddressRange::commit_grouped(self, pages, group).map(|()| group)
    }

    unsafe fn decommit(&mut self, page: usize) -> Result<()> {
        // SAFETY: the two contracts are the same.
        unsafe { AddressRange::decommit(self, page) }
    }
}
