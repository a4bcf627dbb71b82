//! A source with no memory that keeps exact accounts, and fails when told to.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use se_platform::{Code, DeviceAddress, Error, Result};

use super::{PagedRange, Region, SubAllocator};

#[derive(Default)]
pub struct Accounts {
    /// The pages and regions that are out: their ends, by their starts.
    pub held: BTreeMap<u64, u64>,
    /// What has come back, in order.
    pub returned: Vec<Range<u64>>,
    /// The size of each region that was asked for.
    pub asked: Vec<usize>,
    /// How the coming calls end. `None` lets one through.
    pub failures: VecDeque<Option<Code>>,
    /// What it has, which it does not advertise.
    pub budget: Option<u64>,
    next_address: u64,
}

impl Accounts {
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
    fn place(&mut self, bytes: usize, alignment: usize) -> u64 {
        let start = self.next_address.max(1).next_multiple_of(alignment as u64);
        self.next_address = start + bytes as u64;
        start
    }

    fn take_back(&mut self, start: u64) {
        let end = self.held.remove(&start).expect("memory that is out");
        self.returned.push(start..end);
    }
}

#[derive(Clone)]
pub struct Ledger {
    accounts: Arc<Mutex<Accounts>>,
    page_size: usize,
}

impl Ledger {
    pub fn new(page_size: usize) -> Self {
        Self { accounts: Arc::default(), page_size }
    }

    pub fn accounts(&self) -> MutexGuard<'_, Accounts> {
        self.accounts.lock()
    }
}

/// A region or a range, which gives back all that is out within it when dropped.
struct Loan {
    ledger: Ledger,
    addresses: Range<u64>,
}

impl Loan {
    fn page(&self, number: usize) -> u64 {
        self.addresses.start + (number * self.ledger.page_size) as u64
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut accounts = self.ledger.accounts();
        while let Some((&start, _)) = accounts.held.range(self.addresses.clone()).next() {
            accounts.take_back(start);
        }
    }
}

// SAFETY: no address is given out twice, and no test follows one.
unsafe impl SubAllocator for Ledger {
    fn allocate(&self, bytes: usize, alignment: usize) -> Result<Region> {
        let mut accounts = self.accounts();
        accounts.asked.push(bytes);
        accounts.admit(bytes as u64)?;
        let start = accounts.place(bytes, alignment);
        let addresses = start..start + bytes as u64;
        accounts.held.insert(start, addresses.end);
        Ok(Region::new(DeviceAddress::new(start), bytes, Loan { ledger: self.clone(), addresses }))
    }

    fn page_size(&self) -> Option<usize> {
        Some(self.page_size)
    }

    fn reserve(&self, bytes: usize) -> Result<Box<dyn PagedRange>> {
        let mut accounts = self.accounts();
        accounts.admit(0)?;
        let start = accounts.place(bytes, self.page_size);
        Ok(Box::new(Loan { ledger: self.clone(), addresses: start..start + bytes as u64 }))
    }
}

// SAFETY: as above.
unsafe impl PagedRange for Loan {
    fn address(&self) -> DeviceAddress {
        DeviceAddress::new(self.addresses.start)
    }

    fn commit(&mut self, pages: Range<usize>) -> Result<()> {
        assert!(self.page(pages.end) <= self.addresses.end, "{pages:?} pass the end");
        let mut accounts = self.ledger.accounts();
        accounts.admit((pages.len() * self.ledger.page_size) as u64)?;
        for page in pages {
            let earlier = accounts.held.insert(self.page(page), self.page(page + 1));
            assert_eq!(earlier, None, "page {page} is committed twice");
        }
        Ok(())
    }

    unsafe fn decommit(&mut self, page: usize) -> Result<()> {
        let mut accounts = self.ledger.accounts();
        accounts.admit(0)?;
        accounts.take_back(self.page(page));
        Ok(())
    }
}
