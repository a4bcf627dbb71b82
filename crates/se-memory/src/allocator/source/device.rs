//! A device's own memory.

use std::ops::Range;

use se_platform::{AddressRange, DeviceAddress, Result, StreamExecutor};

use super::{PagedRange, Region, SubAllocator, aligned_region};

/// Device memory straight from the driver: paged where the device has virtual memory.
///
/// Its default limit is all the memory that the device has.
#[derive(Clone, Debug)]
pub struct DeviceSubAllocator {
    executor: StreamExecutor,
}

impl DeviceSubAllocator {
    /// Draws on this device. It makes no driver call yet.
    pub fn new(executor: StreamExecutor) -> Self {
        Self { executor }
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
