//! What an allocator holds from its source, and how much it asks for next.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use se_base::sync::Mutex;
use se_platform::{Code, Result};

use super::heap::{Heap, MIN_BLOCK, Request, Reservation};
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

/// The size of mapping to use for a request, in a pool that will hold `total` bytes and whose current
/// [load](Heap::note_growth) has `loaded`.
///
/// Large mappings take few driver calls, but one live byte keeps a whole mapping in place. So each is
/// a small share of the pool, unless it lies under blocks that are likely to be freed together.
pub(super) fn mapping_bytes(request: Request, total: u64, loaded: u64) -> u64 {
    (total / 512).max(request.size / 16).max(loaded / 8)
}

/// A limit of few pages has them mapped one by one.
fn pages_per_mapping(bytes: u64, ceiling: u64, page_size: u64) -> u64 {
    let bytes = if ceiling / page_size < 2048 { 0 } else { bytes.min(ceiling / 128) };
    (bytes / page_size).clamp(1, 128)
}

struct Paged {
    range: Box<dyn PagedRange>,
    base: u64,
    page_size: u64,
}

impl Paged {
    fn numbers(&self, pages: &Range<u64>) -> Range<usize> {
        let number = |address| ((address - self.base) / self.page_size) as usize;
        number(pages.start)..number(pages.end)
    }
}

#[derive(Default)]
pub(super) struct Backing {
    /// Settled at the first miss.
    growth: Option<Growth>,
    paged: Option<Paged>,
    regions: HashMap<u64, Region>,
    granularity: u64,
    /// By address.
    reservations: BTreeMap<u64, Paged>,
    /// Whether the source really maps pages, once that is known.
    maps_pages: Option<bool>,
}

fn power_of_two(bytes: usize) -> Option<u64> {
    Some(bytes as u64).filter(|bytes| bytes.is_power_of_two())
}

fn page_size_of(source: &dyn SubAllocator) -> Option<u64> {
    source.page_size().and_then(power_of_two).filter(|&size| size >= MIN_BLOCK)
}

impl Backing {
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
        self.granularity = power_of_two(source.granularity()).unwrap_or(MIN_BLOCK).max(MIN_BLOCK);
        self.growth = Some(match (wanted, page_size_of(source)) {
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
                heap.lock().add_paged_range(base..base + size, page_size);
                self.paged = Some(Paged { range, base, page_size });
                Growth::Paged
            }
            Err(error) => {
                tracing::warn!(size, %error, "could not reserve addresses; growing by regions");
                Growth::Regions
            }
        }
    }

    pub(super) fn grows_by_pages(&self) -> bool {
        self.growth == Some(Growth::Paged)
    }

    /// Puts memory behind unmapped pages, in mappings of at most `mapping_bytes`, or of one page.
    ///
    /// Gives the size of each mapping, or `None` if the source has no pages after all.
    pub(super) fn commit(
        &mut self,
        pages: &Range<u64>,
        mapping_bytes: u64,
        ceiling: u64,
    ) -> Result<Option<u64>> {
        let Some(paged) = &mut self.paged else { return Ok(None) };
        let group = pages_per_mapping(mapping_bytes, ceiling, paged.page_size);
        match paged.range.commit_grouped(paged.numbers(pages), group as usize) {
            Ok(group) => {
                self.maps_pages = Some(true);
                Ok(Some(group.max(1) as u64 * paged.page_size))
            }
            Err(error) if error.code() == Code::Unimplemented => {
                tracing::warn!(%error, "could not map pages; growing by regions");
                (self.growth, self.maps_pages) = (Some(Growth::Regions), Some(false));
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Reserves addresses apart from the heap's, unless pages cannot be had.
    pub(super) fn add_reservation(
        &mut self,
        source: &dyn SubAllocator,
        bytes: usize,
        ceiling: u64,
    ) -> Result<Option<Reservation>> {
        // An arena takes the whole limit, and so leaves no room for a page.
        let is_possible = self.growth != Some(Growth::Arena) && self.maps_pages != Some(false);
        let Some(page_size) = page_size_of(source).filter(|&it| is_possible && it <= ceiling)
        else {
            return Ok(None);
        };
        let size = bytes.checked_next_multiple_of(page_size as usize).unwrap_or(usize::MAX);
        let reserved = source.reserve(size).and_then(|mut range| {
            // A driver may advertise pages and refuse them, which must show before the address is fixed.
            if self.maps_pages.is_none() {
                match range.commit(0..1) {
                    // SAFETY: nobody knows of the page.
                    Ok(()) => unsafe { range.decommit(0) }?,
                    Err(error) if error.code() == Code::ResourceExhausted => return Ok(range),
                    Err(error) => return Err(error),
                }
                self.maps_pages = Some(true);
            }
            Ok(range)
        });
        let range = match reserved {
            Err(error) if error.code() == Code::Unimplemented => {
                self.maps_pages = Some(false);
                return Ok(None);
            }
            range => range?,
        };
        let start = range.address().get();
        self.reservations.insert(start, Paged { range, base: start, page_size });
        Ok(Some(Reservation { start, end: start + size as u64, page_size }))
    }

    /// Maps unmapped pages of a reservation one by one, so that it can shrink to any of them.
    pub(super) fn commit_reserved(&mut self, of: &Reservation, pages: &Range<u64>) -> Result<()> {
        let paged = self.reservations.get_mut(&of.start).expect("an open reservation");
        paged.range.commit(paged.numbers(pages))
    }

    /// Makes again a mapping of the heap's range that was given back.
    pub(super) fn commit_as_one(&mut self, mapping: &Range<u64>) -> Result<()> {
        let paged = self.paged_at(mapping.start);
        let pages = paged.numbers(mapping);
        paged.range.commit_grouped(pages.clone(), pages.len()).map(drop)
    }

    /// Gives back one mapping, and says how many pages that was.
    ///
    /// # Safety
    /// Nothing touches it until it is committed again.
    pub(super) unsafe fn decommit(&mut self, mapping: &Range<u64>) -> Result<u64> {
        let paged = self.paged_at(mapping.start);
        let pages = paged.numbers(mapping);
        // SAFETY: the caller's contract.
        unsafe { paged.range.decommit(pages.start) }.map(|()| pages.len() as u64)
    }

    /// The range that holds a page: of those that start at or below it, the highest.
    fn paged_at(&mut self, address: u64) -> &mut Paged {
        let reserved = self.reservations.range_mut(..=address).next_back().map(|(_, paged)| paged);
        let own = self.paged.as_mut().filter(|paged| paged.base <= address);
        reserved.into_iter().chain(own).max_by_key(|paged| paged.base).expect("a page's range")
    }

    pub(super) fn release_closed_reservations(&mut self, heap: &Mutex<Heap>) {
        let closed = heap.lock().take_closed_reservations();
        closed.iter().for_each(|start| drop(self.reservations.remove(start)));
    }

    /// The sizes of region to try first for a request, of at most `room` bytes: in a pool that gives
    /// idle regions back before it grows, and in one that does not.
    pub(super) fn region_sizes(
        &self,
        request: Request,
        heap: &Heap,
        ceiling: u64,
        room: u64,
    ) -> [u64; 2] {
        let reserved = heap.reserved_bytes();
        let shared =
            (reserved / 64).clamp(SHARED_REGION.start, SHARED_REGION.end).min(ceiling / 16);
        let free = reserved - heap.live_bytes();
        let wanted = match self.growth {
            Some(Growth::Arena) => [room; 2],
            Some(Growth::Paged) => [request.size; 2],
            // Enough is free, but in pieces or in use. Sizes may be creeping up, and exact regions
            // would then each serve once.
            _ if free >= request.size => {
                let roomy = (request.size + request.size / 2).max(free.min(reserved / 4));
                [request.size + request.size / 4, roomy].map(|size| size.max(shared))
            }
            _ if request.size <= shared => [shared - shared % request.size; 2],
            _ => [request.size; 2],
        };
        let most = room / MIN_BLOCK * MIN_BLOCK;
        wanted.map(|size| size.min(room).next_multiple_of(self.granularity).min(most))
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
            match source.allocate(size as usize, request.alignment.max(MIN_BLOCK) as usize) {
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

    /// Returns extents to the source. Pages that it refuses go back to the heap.
    ///
    /// Gives the bytes returned, and the first refusal.
    pub(super) fn release(
        &mut self,
        extents: Vec<Range<u64>>,
        heap: &Mutex<Heap>,
    ) -> (u64, Result<()>) {
        let (mut bytes, mut unmaps, mut outcome) = (0, 0, Ok(()));
        for extent in extents {
            if self.regions.remove(&extent.start).is_some() {
                unmaps += 1;
            } else {
                // SAFETY: the mapping was idle in the heap, so all work on it has settled. It is
                // unmapped there now, so nothing can be given it.
                let decommit = |()| unsafe { self.decommit(&extent) };
                outcome = outcome.and_then(decommit).map(|pages| unmaps += pages);
                if outcome.is_err() {
                    let mut heap = heap.lock();
                    if !heap.add_spare_pages(&extent) {
                        heap.add_extent(extent);
                    }
                    continue;
                }
            }
            bytes += extent.end - extent.start;
        }
        heap.lock().counts.unmaps += unmaps;
        self.release_closed_reservations(heap);
        (bytes, outcome)
    }
}
