//! Reserved device addresses, backed page by page.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use crate::{Code, DeviceAddress, Error, Result, StreamExecutor};

/// A run of device addresses whose pages get and give up memory, alone or in groups.
///
/// Pages are numbered from 0. Dropping the range frees them all, which may block.
pub struct AddressRange {
    executor: StreamExecutor,
    base: DeviceAddress,
    page_size: usize,
    page_count: usize,
    /// The page after each group, by its first page.
    committed: BTreeMap<usize, usize>,
}

impl StreamExecutor {
    /// Reserves device addresses, rounded up to whole pages, with no memory behind them yet.
    ///
    /// # Errors
    /// `Unimplemented` if the device has no [page size](crate::DeviceDescription::page_size),
    /// `ResourceExhausted` if it has too few addresses, or the driver's error.
    pub fn reserve_addresses(&self, bytes: usize) -> Result<AddressRange> {
        AddressRange::new(self, bytes)
    }
}

impl AddressRange {
    fn new(executor: &StreamExecutor, bytes: usize) -> Result<Self> {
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
            committed: BTreeMap::new(),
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
    /// the device is full, `Unimplemented` if it refuses virtual memory after all, or the driver's error.
    pub fn commit(&mut self, pages: Range<usize>) -> Result<()> {
        self.commit_grouped(pages, 1)
    }

    /// As [`Self::commit`], but each `group` pages from the first are one mapping. That takes fewer
    /// driver calls, and they can only be given back together.
    ///
    /// # Errors
    /// As [`Self::commit`].
    pub fn commit_grouped(&mut self, pages: Range<usize>, group: usize) -> Result<()> {
        if pages.is_empty() {
            return Ok(());
        }
        if pages.end > self.page_count {
            let message = format!("pages {pages:?} pass the end of a range of {}", self.page_count);
            return Err(Error::new(Code::OutOfRange, message));
        }
        if let Some((&first, &end)) = self.committed.range(..pages.end).next_back()
            && end > pages.start
        {
            let page = first.max(pages.start);
            return Err(Error::new(
                Code::FailedPrecondition,
                format!("page {page} is backed already"),
            ));
        }
        let (bytes, group) = (pages.len() * self.page_size, group.clamp(1, pages.len()));
        let (start, backend) = (self.page_address(pages.start), self.executor.backend());
        // SAFETY: the pages lie within our reservation, and none of them is backed.
        unsafe { backend.commit(start, bytes, group * self.page_size) }.map_err(|error| {
            error.context(format!("mapping {bytes} bytes on {}", self.executor))
        })?;
        let firsts = pages.clone().step_by(group);
        self.committed.extend(firsts.map(|first| (first, pages.end.min(first + group))));
        Ok(())
    }

    /// Gives back the memory of one page, and of the rest of the group that it starts. This may block.
    ///
    /// # Safety
    /// No queued work, and nothing else, may touch those pages until they are committed again.
    ///
    /// # Errors
    /// `FailedPrecondition` if it has no memory or is not the first of its group, or the driver's
    /// error, after which it still has.
    pub unsafe fn decommit(&mut self, page: usize) -> Result<()> {
        let Some(&end) = self.committed.get(&page) else {
            let message = format!("page {page} is not backed, or is not the first of its group");
            return Err(Error::new(Code::FailedPrecondition, message));
        };
        let bytes = (end - page) * self.page_size;
        // SAFETY: the mapping is ours, and the caller says that it is idle.
        unsafe { self.executor.backend().decommit(self.page_address(page), bytes) }?;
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
            for (&first, &end) in &self.committed {
                let decommit =
                    || backend.decommit(self.page_address(first), (end - first) * self.page_size);
                // There is nobody to report to, so a passing failure gets one more try.
                let _ = decommit().or_else(|_| decommit());
            }
            if self.page_count > 0 {
                backend.release(self.base, self.page_count * self.page_size);
            }
        }
    }
}

impl fmt::Debug for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let backed: usize = self.committed.iter().map(|(first, end)| end - first).sum();
        let total = self.page_count;
        write!(
            f,
            "AddressRange({backed} of {total} pages backed, at {:?} on {})",
            self.base, self.executor
        )
    }
}
