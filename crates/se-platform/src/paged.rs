//! Reserved device addresses, backed page by page.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use crate::{Code, DeviceAddress, Error, Result, StreamExecutor};

/// A run of device addresses whose pages get and give up memory one by one.
///
/// Pages are numbered from 0. Dropping the range frees them all, which may block.
pub struct AddressRange {
    executor: StreamExecutor,
    base: DeviceAddress,
    page_size: usize,
    page_count: usize,
    committed: BTreeSet<usize>,
}

impl AddressRange {
    pub(crate) fn new(executor: &StreamExecutor, bytes: usize) -> Result<Self> {
        let page_size = executor.description().page_size.ok_or_else(|| {
            Error::new(Code::Unimplemented, format!("{executor} has no virtual memory"))
        })?;
        let base = match bytes.checked_next_multiple_of(page_size) {
            Some(0) => Ok(DeviceAddress::NULL),
            Some(size) if isize::try_from(size).is_ok() => executor.backend().reserve(size),
            _ => Err(Error::new(Code::ResourceExhausted, "that is more than can be addressed")),
        }
        .map_err(|error| error.context(format!("reserving {bytes} addresses on {executor}")))?;
        let page_count = bytes.div_ceil(page_size);
        Ok(Self {
            executor: executor.clone(),
            base,
            page_size,
            page_count,
            committed: BTreeSet::new(),
        })
    }

    /// The first address, a multiple of the page size.
    pub fn address(&self) -> DeviceAddress {
        self.base
    }

    /// Bytes in one page.
    pub fn page_size(&self) -> usize {
        self.page_size
    }

    /// Pages in the range, backed or not.
    pub fn page_count(&self) -> usize {
        self.page_count
    }

    /// Puts memory, with arbitrary contents, behind all of these pages or none. This may block.
    ///
    /// # Errors
    /// `OutOfRange`, `FailedPrecondition` if one of them has memory already, `ResourceExhausted` if
    /// the device is full, or the driver's error.
    pub fn commit(&mut self, pages: Range<usize>) -> Result<()> {
        if pages.is_empty() {
            return Ok(());
        }
        if pages.end > self.page_count {
            let message = format!("pages {pages:?} pass the end of a range of {}", self.page_count);
            return Err(Error::new(Code::OutOfRange, message));
        }
        if let Some(page) = self.committed.range(pages.clone()).next() {
            return Err(Error::new(
                Code::FailedPrecondition,
                format!("page {page} is backed already"),
            ));
        }
        let bytes = pages.len() * self.page_size;
        // SAFETY: the pages lie within our reservation, and none of them is backed.
        unsafe { self.executor.backend().commit(self.page_address(pages.start), bytes) }.map_err(
            |error| error.context(format!("mapping {bytes} bytes on {}", self.executor)),
        )?;
        self.committed.extend(pages);
        Ok(())
    }

    /// Gives one page's memory back to the device. This may block.
    ///
    /// # Safety
    /// No queued work, and nothing else, may touch the page until it is committed again.
    ///
    /// # Errors
    /// `FailedPrecondition` if it has no memory, or the driver's error, after which it still has.
    pub unsafe fn decommit(&mut self, page: usize) -> Result<()> {
        if !self.committed.contains(&page) {
            return Err(Error::new(Code::FailedPrecondition, format!("page {page} is not backed")));
        }
        // SAFETY: the page is ours and backed, and the caller says that it is idle.
        unsafe { self.executor.backend().decommit(self.page_address(page)) }?;
        self.committed.remove(&page);
        Ok(())
    }

    fn page_address(&self, page: usize) -> DeviceAddress {
        self.base.offset(page * self.page_size)
    }
}

impl Drop for AddressRange {
    fn drop(&mut self) {
        let backend = self.executor.backend();
        // SAFETY: we own the range, and whoever queued work on it promised to keep it alive.
        unsafe {
            for address in self.committed.iter().map(|&page| self.page_address(page)) {
                // There is nobody to report to, so a passing failure gets one more try.
                let _ = backend.decommit(address).or_else(|_| backend.decommit(address));
            }
            if self.page_count > 0 {
                backend.release(self.base, self.page_count * self.page_size);
            }
        }
    }
}

impl fmt::Debug for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (backed, total) = (self.committed.len(), self.page_count);
        write!(
            f,
            "AddressRange({backed} of {total} pages backed, at {:?} on {})",
            self.base, self.executor
        )
    }
}
