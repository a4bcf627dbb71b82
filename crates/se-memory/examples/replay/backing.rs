//! A source of addresses with no memory behind them.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use se_memory::allocator::{AllocatorOptions, BfcAllocator, PagedRange, Region, SubAllocator};
use se_memory::{Code, DeviceAddress, Error, Result};

/// The usual granularity of a GPU's virtual memory.
pub const PAGE_SIZE: usize = 2 << 20;

/// A real allocator whose blocks must never be touched.
pub fn allocator(options: AllocatorOptions) -> BfcAllocator {
    BfcAllocator::new(Addresses { next: AtomicU64::new(PAGE_SIZE as u64) }, options)
}

struct Addresses {
    next: AtomicU64,
}

impl Addresses {
    fn take(&self, bytes: usize, alignment: usize) -> Result<DeviceAddress> {
        let alignment = alignment.max(PAGE_SIZE) as u64;
        let after = |next: u64| {
            let end = next.checked_next_multiple_of(alignment)?.checked_add(bytes as u64)?;
            Some(end).filter(|&end| end < 1 << 63)
        };
        match self.next.try_update(Ordering::Relaxed, Ordering::Relaxed, after) {
            Ok(next) => Ok(DeviceAddress::new(next.next_multiple_of(alignment))),
            Err(_) => Err(Error::new(Code::ResourceExhausted, "no addresses are left")),
        }
    }
}

// SAFETY: no address is given out twice, and nothing that uses this source follows one.
unsafe impl SubAllocator for Addresses {
    fn allocate(&self, bytes: usize, alignment: usize) -> Result<Region> {
        Ok(Region::new(self.take(bytes, alignment)?, bytes, ()))
    }

    fn page_size(&self) -> Option<usize> {
        Some(PAGE_SIZE)
    }

    fn reserve(&self, bytes: usize) -> Result<Box<dyn PagedRange>> {
        Ok(Box::new(Pages(self.take(bytes, PAGE_SIZE)?)))
    }
}

struct Pages(DeviceAddress);

// SAFETY: as above.
unsafe impl PagedRange for Pages {
    fn address(&self) -> DeviceAddress {
        self.0
    }

    fn commit(&mut self, _: Range<usize>) -> Result<()> {
        Ok(())
    }

    unsafe fn decommit(&mut self, _: usize) -> Result<()> {
        Ok(())
    }
}
