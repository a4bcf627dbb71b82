//! Memory entering and leaving the heap.

use std::collections::HashSet;
use std::ops::Range;

use super::Heap;
use super::chunk::{ChunkId, IDLE, NONE, Status};
use super::window::overlap;
use crate::order::Fence;

/// Idle memory that has left the books, and must now go back to the source.
pub(in crate::allocator) enum Surplus {
    Pages(Range<u64>),
    /// Its address and size.
    Region(u64, u64),
}

impl Heap {
    pub(in crate::allocator) fn live_bytes(&self) -> u64 {
        self.counts.live_bytes as u64
    }

    pub(in crate::allocator) fn reserved_bytes(&self) -> u64 {
        self.counts.reserved_bytes as u64
    }

    pub(in crate::allocator) fn add_range(&mut self, addresses: Range<u64>, page_size: u64) {
        self.vacant.insert(addresses.start, self.chunks.add(addresses.clone(), Status::Vacant));
        (self.paged, self.page_size) = (addresses, page_size);
    }

    pub(in crate::allocator) fn add_region(&mut self, addresses: Range<u64>) {
        self.counts.maps += 1;
        let id = self.chunks.add(addresses, Status::Idle);
        self.add_idle(id);
    }

    /// Notes that pages within one vacant chunk have been given memory.
    pub(in crate::allocator) fn add_pages(&mut self, pages: Range<u64>) {
        self.counts.maps += (pages.end - pages.start) / self.page_size;
        self.restore_pages(pages);
    }

    /// Takes back surplus pages that the source would not have.
    pub(in crate::allocator) fn restore_pages(&mut self, pages: Range<u64>) {
        if let Some((_, &hole)) = self.vacant.range(..=pages.start).next_back() {
            let id = self.isolate(hole, pages.clone());
            self.vacant.remove(&pages.start);
            self.add_idle(id);
        }
    }

    fn add_idle(&mut self, id: ChunkId) {
        let counts = &mut self.counts;
        counts.reserved_bytes += self.chunks[id].size as usize;
        counts.peak_reserved_bytes = counts.peak_reserved_bytes.max(counts.reserved_bytes);
        self.release(id, Status::Idle, IDLE);
    }

    pub(in crate::allocator) fn count_unmaps(&mut self, count: u64) {
        self.counts.unmaps += count;
    }

    pub(super) fn pages_touching(&self, span: &Range<u64>) -> Range<u64> {
        span.start & !(self.page_size - 1)..span.end.next_multiple_of(self.page_size)
    }

    /// The part of a run of free chunks that the source could take back: whole pages, or a region.
    fn returnable(&self, first: ChunkId, last: ChunkId) -> Option<Range<u64>> {
        let (first, last) = (&self.chunks[first], &self.chunks[last]);
        if !self.paged.contains(&first.address) {
            return (first.below == NONE && last.above == NONE).then(|| first.address..last.end());
        }
        let pages =
            first.address.next_multiple_of(self.page_size)..last.end() & !(self.page_size - 1);
        Some(pages).filter(|pages| !pages.is_empty())
    }

    /// What could go back to the source now, sparing the pages under `kept`.
    ///
    /// Small holes come first, since they are the least likely to serve a request.
    fn idle_surplus(&mut self, kept: &Range<u64>) -> Vec<(ChunkId, Range<u64>)> {
        self.regroup(IDLE);
        let kept = self.pages_touching(kept);
        let mut surplus = Vec::new();
        for id in self.lanes[IDLE as usize].bins.iter(&self.chunks) {
            let Some(span) = self.returnable(id, id) else { continue };
            // The upper part is first: cutting it off leaves the lower one in the same chunk.
            let sides = [kept.end..u64::MAX, 0..kept.start];
            surplus.extend(sides.iter().filter_map(|side| Some((id, overlap(&span, side)?))));
        }
        surplus
    }

    /// Takes idle memory off the books, up to about `most` bytes, if there are at least `least`.
    pub(in crate::allocator) fn take_surplus(
        &mut self,
        least: u64,
        most: u64,
        kept: &Range<u64>,
    ) -> Vec<Surplus> {
        let candidates = self.idle_surplus(kept);
        let mut taken = Vec::new();
        if candidates.iter().map(|(_, span)| span.end - span.start).sum::<u64>() < least {
            return taken;
        }
        let mut wanted = most;
        for (id, mut span) in candidates {
            if wanted == 0 {
                break;
            }
            if self.paged.contains(&span.start) {
                let size = wanted.min(span.end - span.start).next_multiple_of(self.page_size);
                span.start = span.end - size;
                let pages = self.isolate(id, span.clone());
                self.vacate(pages);
                taken.push(Surplus::Pages(span.clone()));
            } else {
                self.unlist(id);
                self.chunks.remove(id);
                taken.push(Surplus::Region(span.start, span.end - span.start));
            }
            self.counts.reserved_bytes -= (span.end - span.start) as usize;
            wanted = wanted.saturating_sub(span.end - span.start);
        }
        taken
    }

    fn vacate(&mut self, id: ChunkId) {
        self.unlist(id);
        self.chunks[id].status = Status::Vacant;
        let (below, above) = (self.chunks[id].below, self.chunks[id].above);
        if self.chunks[above].status == Status::Vacant {
            self.vacant.remove(&self.chunks[above].address);
            self.chunks.join(id, above);
        }
        match self.chunks[below].status {
            Status::Vacant => self.chunks.join(below, id),
            _ => drop(self.vacant.insert(self.chunks[id].address, id)),
        }
    }

    /// The earliest fence of some stream that keeps a page or a region from going back.
    pub(in crate::allocator) fn fence_over_surplus(&self) -> Option<Fence> {
        let mut in_the_way = HashSet::new();
        for first in self.free_run_starts() {
            let run = || self.free_run(first);
            if let Some(span) = run().last().and_then(|(last, _)| self.returnable(first, last)) {
                let within = run().filter(|(_, chunk)| overlap(&chunk.span(), &span).is_some());
                in_the_way.extend(within.map(|(id, _)| id));
            }
        }
        let mut earliest: Option<Fence> = None;
        self.visit_fences(|id, timeline, number| match &mut earliest {
            _ if !in_the_way.contains(&id) => {}
            Some(fence) if fence.is_on(timeline) => fence.number = fence.number.min(number),
            Some(_) => {}
            None => earliest = Some(Fence { timeline: timeline.clone(), number }),
        });
        earliest
    }
}
