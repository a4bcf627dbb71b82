//! Memory entering and leaving the heap. An *extent* is what the source takes back as one piece: a
//! region, or a mapping within the paged range.

use std::collections::HashSet;
use std::ops::Range;

use super::Heap;
use super::chunk::{Chunk, ChunkId, IDLE, Status};
use super::window::overlap;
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

    /// Removes idle extents that do not touch `kept`, for the caller to give back: about `most`
    /// bytes of them, or none if there are fewer than `least`.
    pub fn take_idle(&mut self, least: u64, most: u64, kept: &Range<u64>) -> Vec<Range<u64>> {
        self.take_idle_if(least, most, |extent, _| overlap(extent, kept).is_none())
    }

    /// As [`Self::take_idle`], but leaves what a warm-up asked for.
    pub fn take_idle_unless_warm(&mut self, most: u64, kept: &Range<u64>) -> Vec<Range<u64>> {
        self.take_idle_if(0, most, |extent, is_warm| !is_warm && overlap(extent, kept).is_none())
    }

    /// Spare pages go first, since they can serve only their own reservation.
    fn take_idle_if(
        &mut self,
        least: u64,
        most: u64,
        may_go: impl Fn(&Range<u64>, bool) -> bool,
    ) -> Vec<Range<u64>> {
        self.collect_settled(IDLE);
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
        // Small chunks come first, since they are the least likely to serve a request.
        for id in self.lists[IDLE as usize].bins.iter(&self.chunks) {
            // From the top down, so that what is left of the chunk keeps its id.
            for extent in self.extents_within(self.chunks[id].span()).rev() {
                if bytes < most
                    && may_go(&self.chunks[id], &extent, self.extents[&extent.start].is_warm)
                {
                    bytes += extent.end - extent.start;
                    chosen.push((id, extent));
                }
            }
        }
        if bytes < least {
            return Vec::new();
        }
        chosen.into_iter().map(|(id, extent)| self.remove_extent(id, extent)).collect()
    }

    fn remove_extent(&mut self, idle: ChunkId, extent: Range<u64>) -> Range<u64> {
        let id = self.isolate(idle, extent.clone());
        self.remove_free(id);
        self.extents.remove(&extent.start);
        self.recent_peak = self.live_bytes();
        self.counts.reserved_bytes -= self.chunks[id].size as usize;
        if !self.paged.contains(&extent.start) {
            self.chunks.remove(id);
            return extent;
        }
        self.chunks[id].status = Status::Unmapped;
        if let Some(above) = self.unmapped.remove(&extent.end) {
            self.chunks.join(id, above);
        }
        match self.chunks[id].below {
            below if self.chunks[below].status == Status::Unmapped => self.chunks.join(below, id),
            _ => drop(self.unmapped.insert(extent.start, id)),
        }
        extent
    }

    /// The earliest fence of some stream that keeps a wholly free extent or a spare page from being idle.
    pub fn fence_over_free_extent(&self) -> Option<Fence> {
        let mut in_the_way = HashSet::new();
        for first in self.free_run_starts() {
            let (_, last) = self.free_run(first).last()?;
            let mut extents = self.extents_within(self.chunks[first].address..last.end());
            let Some(lowest) = extents.next() else { continue };
            let span = lowest.start..extents.next_back().unwrap_or(lowest).end;
            let within = self.free_run(first).filter(|(_, c)| overlap(&c.span(), &span).is_some());
            in_the_way.extend(within.map(|(id, _)| id));
        }
        let fences =
            self.fences().filter(|(id, _)| in_the_way.contains(id)).map(|(_, fence)| fence);
        fences.chain(self.spare_fences().map(|(fence, _)| fence)).reduce(|earliest, fence| {
            let is_earlier = fence.is_on(&earliest.timeline) && fence.number < earliest.number;
            if is_earlier { fence } else { earliest }
        })
    }
}
