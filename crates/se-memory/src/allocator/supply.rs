//! What an allocator holds from its source, and how much it asks for next.

use std::collections::BTreeMap;
use std::ops::Range;

use se_base::sync::Mutex;
use se_platform::{Code, Error, Result};

use super::heap::{GRAIN, Heap, Request, Surplus};
use super::{Growth, PagedRange, Region, SubAllocator};

/// Under a limit of fewer pages than this, the odd part of a page is too much to lose.
const FEW_PAGES: u64 = 32;

/// Addresses cost nothing, and the spare ones let pages move to where a large request fits.
fn addresses_for(ceiling: u64) -> u64 {
    let roomy = ceiling.saturating_mul(16).min(32 << 30);
    roomy.max(ceiling.saturating_mul(2)).min(1 << 40)
}

/// Small requests share regions of about a 64th of what is held, within these bounds.
const SHARED_REGION: Range<u64> = 1 << 20..32 << 20;

struct Paged {
    range: Box<dyn PagedRange>,
    base: u64,
    page_size: u64,
}

impl Paged {
    fn number(&self, address: u64) -> usize {
        ((address - self.base) / self.page_size) as usize
    }
}

/// Its lock is taken before the heap's, and is held across calls to the source.
#[derive(Default)]
pub(super) struct Supply {
    /// Settled at the first miss.
    growth: Option<Growth>,
    paged: Option<Paged>,
    regions: BTreeMap<u64, Region>,
    granularity: u64,
}

impl Supply {
    /// Decides how to grow, once, and reserves the addresses if that is by pages.
    pub(super) fn prepare(
        &mut self,
        source: &dyn SubAllocator,
        wanted: Growth,
        ceiling: u64,
        heap: &Mutex<Heap>,
    ) {
        if self.growth.is_some() {
            return;
        }
        let unit = |bytes: usize| Some(bytes as u64).filter(|bytes| bytes.is_power_of_two());
        self.granularity = unit(source.granularity()).unwrap_or(GRAIN).max(GRAIN);
        let page_size = source.page_size().and_then(unit).filter(|&size| size >= GRAIN);
        self.growth = Some(match (wanted, page_size) {
            (Growth::Paged, None) => Growth::Regions,
            (Growth::Paged, Some(page))
                if ceiling / page < FEW_PAGES && !ceiling.is_multiple_of(page) =>
            {
                Growth::Arena
            }
            (Growth::Paged, Some(page)) => self.reserve(source, ceiling, page, heap),
            (other, _) => other,
        });
    }

    fn reserve(
        &mut self,
        source: &dyn SubAllocator,
        ceiling: u64,
        page_size: u64,
        heap: &Mutex<Heap>,
    ) -> Growth {
        let size = addresses_for(ceiling).next_multiple_of(page_size);
        match source.reserve(usize::try_from(size).unwrap_or(usize::MAX)) {
            Ok(range) => {
                let base = range.address().get();
                heap.lock().add_range(base..base + size, page_size);
                self.paged = Some(Paged { range, base, page_size });
                Growth::Paged
            }
            Err(error) => {
                tracing::warn!(size, %error, "could not reserve addresses; growing by regions");
                Growth::Regions
            }
        }
    }

    /// Puts memory behind vacant pages.
    pub(super) fn commit(&mut self, pages: Range<u64>) -> Result<()> {
        let paged = self.paged.as_mut().ok_or_else(|| Error::new(Code::Internal, "no pages"))?;
        paged.range.commit(paged.number(pages.start)..paged.number(pages.end))
    }

    /// The size of region to try first for a request, of at most `room` bytes.
    pub(super) fn region_size(
        &self,
        request: Request,
        heap: &Heap,
        ceiling: u64,
        room: u64,
    ) -> u64 {
        let reserved = heap.reserved_bytes();
        let shared =
            (reserved / 64).clamp(SHARED_REGION.start, SHARED_REGION.end).min(ceiling / 16);
        let free = reserved - heap.live_bytes();
        let wanted = match self.growth {
            Some(Growth::Arena) => room,
            Some(Growth::Paged) => request.size,
            // Enough is free, but in pieces or in use. Sizes may be creeping up, and exact regions
            // would then each serve once.
            _ if free >= request.size => {
                (request.size + request.size / 2).max(free.min(reserved / 4)).max(shared)
            }
            _ if request.size <= shared => shared - shared % request.size,
            _ => request.size,
        };
        wanted.min(room).next_multiple_of(self.granularity).min(room / GRAIN * GRAIN)
    }

    /// Takes a region of `size` bytes, or of a tenth less at each refusal, down to the request.
    pub(super) fn take_region(
        &mut self,
        source: &dyn SubAllocator,
        request: Request,
        mut size: u64,
    ) -> Result<Range<u64>> {
        let least = request.size.next_multiple_of(self.granularity).min(size);
        loop {
            match source.allocate(size as usize, request.alignment.max(GRAIN) as usize) {
                Ok(region) => {
                    let address = region.address().get();
                    self.regions.insert(address, region);
                    return Ok(address..address + size);
                }
                Err(error) if error.code() == Code::ResourceExhausted && size > least => {
                    let less = (size - size / 10).next_multiple_of(self.granularity);
                    size = less.min(size.saturating_sub(self.granularity)).max(least);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Returns memory to the source. Pages that it refuses go back to the heap.
    ///
    /// Gives the bytes returned, and the first refusal.
    pub(super) fn give_back(
        &mut self,
        surplus: Vec<Surplus>,
        heap: &Mutex<Heap>,
    ) -> (u64, Result<()>) {
        let (mut bytes, mut unmaps, mut outcome) = (0, 0, Ok(()));
        for piece in surplus {
            match (piece, &mut self.paged) {
                (Surplus::Region(address, size), _) => {
                    self.regions.remove(&address);
                    (bytes, unmaps) = (bytes + size, unmaps + 1);
                }
                (Surplus::Pages(mut pages), Some(paged)) => {
                    while !pages.is_empty() && outcome.is_ok() {
                        // SAFETY: the page was idle in the heap, so it is committed and all work on
                        // it has settled. It is vacant there now, so nothing can be given it.
                        outcome = unsafe { paged.range.decommit(paged.number(pages.start)) };
                        if outcome.is_ok() {
                            pages.start += paged.page_size;
                            (bytes, unmaps) = (bytes + paged.page_size, unmaps + 1);
                        }
                    }
                    if !pages.is_empty() {
                        heap.lock().restore_pages(pages);
                    }
                }
                (Surplus::Pages(_), None) => {}
            }
        }
        heap.lock().count_unmaps(unmaps);
        (bytes, outcome)
    }
}
