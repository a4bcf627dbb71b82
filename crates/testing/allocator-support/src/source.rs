//! A source with no memory that records what it is asked, and fails when told to.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use se_memory::allocator::{PagedRange, Region, SubAllocator};
use se_memory::{Code, DeviceAddress, Error, Result};

#[derive(Default)]
pub struct SourceState {
    /// The mappings and regions that are out: their ends, by their starts.
    pub held: BTreeMap<u64, u64>,
    /// What has come back, in order.
    pub returned: Vec<Range<u64>>,
    /// The size of each region that was asked for.
    pub asked: Vec<usize>,
    /// How the coming calls end. `None` lets one through.
    pub failures: VecDeque<Option<Code>>,
    /// What it has, which it does not advertise.
    pub budget: Option<u64>,
    /// What CUDA would have been asked: two calls to make or remove a mapping, one more to open each
    /// group of new mappings, and one to take or return a region.
    pub driver_calls: u64,
    next_address: u64,
}

impl SourceState {
    pub fn held_bytes(&self) -> u64 {
        self.held.iter().map(|(start, end)| end - start).sum()
    }

    fn admit(&mut self, bytes: u64) -> Result<()> {
        if let Some(code) = self.failures.pop_front().flatten() {
            return Err(Error::new(code, "the test said no"));
        }
        match self.budget {
            Some(budget) if bytes > 0 && self.held_bytes() + bytes > budget => {
                Err(Error::new(Code::ResourceExhausted, "over the budget"))
            }
            _ => Ok(()),
        }
    }

    /// Regions touch, to tempt the allocator to join them, and are no better aligned than asked.
    fn place(&mut self, bytes: usize, alignment: usize) -> Result<Range<u64>> {
        let start = self.next_address.max(1).next_multiple_of(alignment as u64);
        let end = start.checked_add(bytes as u64).filter(|&end| end < 1 << 63);
        let end =
            end.ok_or_else(|| Error::new(Code::ResourceExhausted, "no addresses are left"))?;
        self.next_address = end;
        Ok(start..end)
    }

    fn take_back(&mut self, start: u64) {
        let end = self.held.remove(&start).expect("memory that is out");
        self.returned.push(start..end);
    }
}

#[derive(Clone)]
pub struct FakeSource {
    state: Arc<Mutex<SourceState>>,
    page_size: usize,
}

impl FakeSource {
    pub fn new(page_size: usize) -> Self {
        Self { state: Arc::default(), page_size }
    }

    pub fn state(&self) -> MutexGuard<'_, SourceState> {
        self.state.lock()
    }
}

/// A region or a range, which gives back all that is out within it when dropped.
struct Addresses {
    source: FakeSource,
    addresses: Range<u64>,
}

impl Addresses {
    fn page(&self, number: usize) -> u64 {
        self.addresses.start + (number * self.source.page_size) as u64
    }
}

impl Drop for Addresses {
    fn drop(&mut self) {
        let mut state = self.source.state();
        while let Some((&start, _)) = state.held.range(self.addresses.clone()).next() {
            state.take_back(start);
            state.driver_calls += 1;
        }
    }
}

// SAFETY: no address is given out twice, and no test follows one.
unsafe impl SubAllocator for FakeSource {
    fn allocate(&self, bytes: usize, alignment: usize) -> Result<Region> {
        let mut state = self.state();
        state.asked.push(bytes);
        state.admit(bytes as u64)?;
        let addresses = state.place(bytes, alignment)?;
        let start = addresses.start;
        state.held.insert(start, addresses.end);
        state.driver_calls += 1;
        Ok(Region::new(
            DeviceAddress::new(start),
            bytes,
            Addresses { source: self.clone(), addresses },
        ))
    }

    fn page_size(&self) -> Option<usize> {
        Some(self.page_size)
    }

    fn reserve(&self, bytes: usize) -> Result<Box<dyn PagedRange>> {
        let mut state = self.state();
        state.admit(0)?;
        let addresses = state.place(bytes, self.page_size)?;
        Ok(Box::new(Addresses { source: self.clone(), addresses }))
    }
}

// SAFETY: as above.
unsafe impl PagedRange for Addresses {
    fn address(&self) -> DeviceAddress {
        DeviceAddress::new(self.addresses.start)
    }

    fn commit(&mut self, pages: Range<usize>) -> Result<()> {
        self.commit_grouped(pages, 1).map(drop)
    }

    fn commit_grouped(&mut self, pages: Range<usize>, group: usize) -> Result<usize> {
        assert!(self.page(pages.end) <= self.addresses.end, "{pages:?} pass the end");
        let mut state = self.source.state();
        state.admit((pages.len() * self.source.page_size) as u64)?;
        let below = state.held.range(..self.page(pages.end)).next_back();
        assert!(
            below.is_none_or(|(_, &end)| end <= self.page(pages.start)),
            "{pages:?} are committed twice"
        );
        for first in pages.clone().step_by(group) {
            state.held.insert(self.page(first), self.page(pages.end.min(first + group)));
        }
        state.driver_calls += 1 + 2 * pages.len().div_ceil(group) as u64;
        Ok(group)
    }

    unsafe fn decommit(&mut self, page: usize) -> Result<()> {
        let mut state = self.source.state();
        state.admit(0)?;
        state.take_back(self.page(page));
        state.driver_calls += 2;
        Ok(())
    }
}
