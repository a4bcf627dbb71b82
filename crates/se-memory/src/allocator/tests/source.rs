//! The fake source, behind this build's own traits.

use std::ops::Range;

use allocator_support::FakeSource;
use se_platform::{DeviceAddress, Result};

use super::{PagedRange, Region, SubAllocator};

// SAFETY: it forwards to an implementation of the same contract.
unsafe impl SubAllocator for FakeSource {
    fn allocate(&self, bytes: usize, alignment: usize) -> Result<Region> {
        let region = allocator_support::SubAllocator::allocate(self, bytes, alignment)?;
        Ok(Region::new(region.address(), bytes, region))
    }

    fn page_size(&self) -> Option<usize> {
        allocator_support::SubAllocator::page_size(self)
    }

    fn reserve(&self, bytes: usize) -> Result<Box<dyn PagedRange>> {
        Ok(Box::new(allocator_support::SubAllocator::reserve(self, bytes)?))
    }
}

// SAFETY: as above.
unsafe impl PagedRange for Box<dyn allocator_support::PagedRange> {
    fn address(&self) -> DeviceAddress {
        (**self).address()
    }

    fn commit(&mut self, pages: Range<usize>) -> Result<()> {
        (**self).commit(pages)
    }

    fn commit_grouped(&mut self, pages: Range<usize>, group: usize) -> Result<usize> {
        (**self).commit_grouped(pages, group)
    }

    unsafe fn decommit(&mut self, page: usize) -> Result<()> {
        // SAFETY: the two contracts are the same.
        unsafe { (**self).decommit(page) }
    }
}
