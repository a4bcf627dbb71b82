//! Memory entering and leaving the heap. An *extent* is what the source takes back as one piece: a
//! region, or a mapping within the paged range.

use std::ops::Range;

use super::chunk::{Chunk, ChunkId, IDLE, Status};
use super::window::overlap;
use super::{Heap, Request};
use crate::order::Fence;

pub(super) struct Extent {
    end: u64,
    /// Whether a warm-up asked for it, so that it stays although it is unused.
    is_warm: bool,
}

impl Extent {
    pub(super) fn until(end: u64) -> Self {
        Self { end, is_warm: false }
    }
}

impl Heap {
    pub fn live_bytes(&self) -> u64 {
        self.counts.live_bytes as u64
    }

    pub fn reserved_bytes(&self) -> u64 {
        self.counts.reserved_bytes as u64
    }

    pub fn add_paged_range(&mut self, addresses: Range<u64>, page_size: u64) {
        self.unmapped.insert(addresses.start, self.chunks.add(addresses.clone(), Status::Unmapped));
        (self.paged, self.page_size) = (addresses, page_size);
    }

    /// Adds a region, or a mapping that lies within one unmapped chunk. Gives its count in `maps`.
    pub fn add_extent(&mut self, extent: Range<u64>) -> u64 {
        let (id, count) = match self.unmapped.range(..=extent.start).next_back() {
            Some((_, &hole)) if self.paged.contains(&extent.start) => {
                let id = self.isolate(hole, extent.clone());
                self.unmapped.remove(&extent.start);
                (id, self.chunks[id].size / self.page_size)
            }
            _ => (self.chunks.add(extent.clone(), Status::Idle), 1),
        };
        self.extents.insert(extent.start, Extent::until(extent.end));
        self.mark_used(id);
        self.count_reserved(self.chunks[id].size);
        self.coalesce(id, Status::Idle, IDLE);
        count
    }

    pub(super) fn count_reserved(&mut self, bytes: u64) {
        let counts = &mut self.counts;
        counts.reserved_bytes += bytes as usize;
        counts.peak_reserved_bytes = counts.peak_reserved_bytes.max(counts.reserved_bytes);
    }

    pub fn keep_warm(&mut self, span: Range<u64>) {
        let below_end = self.extents.range_mut(..span.end).rev().map(|(_, extent)| extent);
        below_end
            .take_while(|extent| extent.end > span.start)
            .for_each(|extent| extent.is_warm = true);
    }

    /// The extent under a mapped address.
    pub(super) fn extent_at(&self, address: u64) -> Range<u64> {
        let (&start, extent) =
            self.extents.range(..=address).next_back().expect("a mapped address");
        start..extent.end
    }

    pub(super) fn extents_within(
        &self,
        span: Range<u64>,
    ) -> impl DoubleEndedIterator<Item = Range<u64>> {
        let starting = self.extents.range(span.clone()).map(|(&start, extent)| start..extent.end);
        starting.filter(move |extent| extent.end <= span.end)
    }

    pub(super) fn holds_extent(&self, span: Range<u64>) -> bool {
        let first = self.extents.range(span.start..).next();
        first.is_some_and(|(_, extent)| extent.end <= span.end)
    }

    /// Removes idle extents that do not touch `kept`, for the caller to give back: about `most`
    /// bytes of them, or none if there are fewer than `least`.
    pub fn take_idle(&mut self, least: u64, most: u64, kept: &Range<u64>) -> Vec<Range<u64>> {
        self.free_unneeded_lists(usize::MAX);
        self.collect_settled(IDLE);
        self.take_idle_extents(least, most, kept, true)
    }

    /// As [`Self::take_idle`], but leaves what a warm-up asked for.
    pub fn take_idle_unless_warm(&mut self, most: u64, kept: &Range<u64>) -> Vec<Range<u64>> {
        self.collect_settled(IDLE);
        self.take_idle_extents(0, most, kept, false)
    }

    /// As [`Self::take_idle`], after a [`Self::search`] for the request.
    pub fn take_idle_for(
        &mut self,
        request: Request,
        least: u64,
        most: u64,
        kept: &Range<u64>,
    ) -> Vec<Range<u64>> {
        self.collect_for_release(request);
        self.take_idle_extents(least, most, kept, true)
    }

    /// Puts every idle extent in an idle chunk, and otherwise leaves the request's stream its chunks.
    pub(super) fn collect_for_release(&mut self, request: Request) {
        let list = self.list_of(request.stream);
        self.collect_settled(list);
        self.index_waits();
        self.return_idle_ends(list, IDLE, true);
    }

    /// Spare pages go first, since they can serve only their own reservation.
    pub(super) fn take_idle_extents(
        &mut self,
        least: u64,
        most: u64,
        kept: &Range<u64>,
        also_warm: bool,
    ) -> Vec<Range<u64>> {
        let may_go = |extent: &Range<u64>, is_warm: bool| {
            (also_warm || !is_warm) && overlap(extent, kept).is_none()
        };
        let spare = self.idle_spare_pages(most, |_, page| may_go(page, false));
        let bytes = spare.iter().map(|page| page.end - page.start).sum();
        let (least, most) = (least.saturating_sub(bytes), most.saturating_sub(bytes));
        let mut taken = self.take_extents(least, most, |_, extent, warm| may_go(extent, warm));
        if least == 0 || !taken.is_empty() {
            self.remove_spare_pages(&spare);
            taken.extend(spare);
        }
        taken
    }

    /// `may_go` is shown an idle chunk, an extent within it, and whether that is warm.
    pub(super) fn take_extents(
        &mut self,
        least: u64,
        most: u64,
        may_go: impl Fn(&Chunk, &Range<u64>, bool) -> bool,
    ) -> Vec<Range<u64>> {
        let (mut chosen, mut bytes) = (Vec::new(), 0);
        self.index_for_growth();
        let mut releasable = std::mem::take(&mut self.index.releasable);
        // Small chunks come first, since they are the least likely to serve a request.
        let choose = |(_, _, id): (u64, u64, ChunkId)| {
            // From the top down, so that what is left of the chunk keeps its id.
            for extent in self.extents_within(self.chunks[id].span()).rev() {
                if bytes >= most {
                    break;
                }
                if may_go(&self.chunks[id], &extent, self.extents[&extent.start].is_warm) {
                    bytes += extent.end - extent.start;
                    chosen.push((id, extent));
                }
            }
            bytes < most
        };
        releasable.first_while(|it| self.chunks.is_releasable(it), choose);
        self.index.releasable = releasable;
        if bytes < least {
            return Vec::new();
        }
        chosen.into_iter().map(|(id, extent)| self.remove_extent(id, extent)).collect()
    }

    fn remove_extent(&mut self, idle: ChunkId, extent: Range<u64>) -> Range<u64> {
        let id = self.isolate(idle, extent.clone());
        self.remove_free(id);
        self.extents.remove(&extent.start);
        self.index.free_extents.remove(&extent.start);
        self.recent_peak = self.live_bytes();
        self.counts.reserved_bytes -= self.chunks[id].size as usize;
        if !self.paged.contains(&extent.start) {
            self.index.vacant.remove(&self.chunks[id]);
            self.index.free.remove(&self.chunks[id]);
            self.chunks.remove(id);
            return extent;
        }
        self.chunks.set_status(id, Status::Unmapped);
        if let Some(above) = self.unmapped.remove(&extent.end) {
            self.chunks.join(id, above);
        }
        match self.chunks[id].below {
            below if self.chunks[below].status == Status::Unmapped => {
                self.chunks.join(below, id);
                self.chunks.set_status(below, Status::Unmapped);
            }
            _ => drop(self.unmapped.insert(extent.start, id)),
        }
        extent
    }

    /// An early fence of some stream that keeps a wholly free extent or a spare page from being idle.
    pub fn fence_over_free_extent(&mut self) -> Option<Fence> {
        const COMPARED: usize = 64;
        self.index_sizes();
        let (mut fences, mut next) = (Vec::new(), 0);
        while fences.len() < COMPARED
            && let Some(&start) = self.index.free_extents.range(next..).next()
        {
            next = start + 1;
            let Some((anchor, span)) = self.free_extents_from(start) else {
                self.index.free_extents.remove(&start);
                continue;
            };
            next = span.end;
            fences.extend(self.fences_over(anchor, span).take(COMPARED));
        }
        fences.into_iter().chain(self.spare_fences().map(|(fence, _)| fence)).reduce(
            |earliest, fence| {
                let is_earlier = fence.is_on(&earliest.timeline) && fence.number < earliest.number;
                if is_earlier { fence } else { earliest }
            },
        )
    }

    /// The whole extents of the free run in which the one at `start` ends, and that run's first chunk.
    fn free_extents_from(&self, start: u64) -> Option<(ChunkId, Range<u64>)> {
        let run = self.index.free.at(self.extents.get(&start)?.end - 1)?;
        let mut extents = self.extents_within(run.span.clone());
        let lowest = extents.next()?;
        Some((run.first, lowest.start..extents.next_back().unwrap_or(lowest).end))
    }
}
