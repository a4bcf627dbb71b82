//! Statistics, snapshots and traces of the heap.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

use se_platform::DeviceAddress;

use super::chunk::{Chunk, ChunkId, NONE, Status};
use super::{Block, Heap};
use crate::allocator::{
    AllocationInfo, AllocatorStats, BlockSnapshot, BlockState, SegmentSnapshot, TraceEvent,
};

impl Heap {
    pub(super) fn free_chunks(&self) -> impl Iterator<Item = ChunkId> {
        let listed = self.lists.iter().flat_map(|list| list.bins.iter(&self.chunks));
        listed.chain(self.deferred.iter().map(|deferred| deferred.chunk))
    }

    /// The lowest chunk of each run of adjacent free chunks.
    pub(super) fn free_run_starts(&self) -> impl Iterator<Item = ChunkId> {
        self.free_chunks().filter(|&id| !self.chunks[self.chunks[id].below].status.is_free())
    }

    pub(super) fn free_run(&self, first: ChunkId) -> impl Iterator<Item = (ChunkId, &Chunk)> {
        self.chunks.upward(first).take_while(|(_, chunk)| chunk.status.is_free())
    }

    /// The part of a chunk in a list that work may still touch.
    fn busy_part(&self, chunk: &Chunk) -> Option<Range<u64>> {
        let Status::Pending { list, number, from, to } = chunk.status else { return None };
        (!self.lists[list as usize].has_settled(number)).then_some(from..to)
    }

    fn busy_deferred(&self) -> impl Iterator<Item = ChunkId> {
        self.deferred
            .iter()
            .filter(|deferred| !deferred.is_settled())
            .map(|deferred| deferred.chunk)
    }

    pub fn stats(&self, limit: usize) -> AllocatorStats {
        let in_lists = self.pending_chunks().filter_map(|id| self.busy_part(&self.chunks[id]));
        let deferred = self.busy_deferred().map(|id| self.chunks[id].span());
        let in_chunks: u64 = in_lists.chain(deferred).map(|span| span.end - span.start).sum();
        let pending_bytes = (in_chunks + self.busy_spare_bytes()) as usize;
        let run_size = |first| self.free_run(first).map(|(_, chunk)| chunk.size as usize).sum();
        AllocatorStats {
            limit,
            pending_bytes,
            cached_bytes: self.counts.reserved_bytes - self.counts.live_bytes - pending_bytes,
            largest_free_bytes: self.free_run_starts().map(run_size).max().unwrap_or(0),
            ..self.counts
        }
    }

    pub fn set_label(&mut self, block: &Block, label: &'static str) {
        let place = block.chunk as usize;
        if self.labels.len() <= place {
            self.labels.resize(place + 1, (0, ""));
        }
        if let Status::Live { id, .. } = self.chunks[block.chunk].status {
            self.labels[place] = (id, label);
        }
    }

    fn info(&self, place: ChunkId) -> Option<AllocationInfo> {
        let chunk = &self.chunks[place];
        let Status::Live { id, requested } = chunk.status else { return None };
        let label = self.labels.get(place as usize).filter(|(owner, _)| *owner == id);
        Some(AllocationInfo {
            id,
            address: DeviceAddress::new(chunk.address),
            size: chunk.size as usize,
            requested_size: requested,
            label: label.map(|&(_, label)| label),
        })
    }

    pub fn describe(&self, block: &Block) -> Option<AllocationInfo> {
        self.info(block.chunk)
    }

    pub fn allocation_at(&self, address: u64) -> Option<AllocationInfo> {
        let contains = |info: &AllocationInfo| {
            address.checked_sub(info.address.get()).is_some_and(|offset| offset < info.size as u64)
        };
        self.reserved_allocations().find(contains).or_else(|| {
            self.info(self.chunks.iter().find(|(_, chunk)| chunk.span().contains(&address))?.0)
        })
    }

    fn allocations(&self) -> Vec<AllocationInfo> {
        let blocks = self.chunks.iter().filter_map(|(id, _)| self.info(id));
        blocks.chain(self.reserved_allocations()).collect()
    }

    /// Largest first, and oldest first among equals.
    pub fn largest_allocations(&self, count: usize) -> Vec<AllocationInfo> {
        let mut all = self.allocations();
        let rank = |info: &AllocationInfo| (Reverse(info.size), info.id);
        if all.len() > count {
            all.select_nth_unstable_by_key(count, rank);
            all.truncate(count);
            all.shrink_to_fit();
        }
        all.sort_unstable_by_key(rank);
        all
    }

    pub fn start_recording(&mut self) {
        let mut live = self.allocations();
        live.sort_unstable_by_key(|info| info.id);
        let event = |info: &AllocationInfo| TraceEvent::Allocate {
            id: info.id,
            bytes: info.requested_size,
        };
        self.recording = Some(live.iter().map(event).collect());
    }

    pub fn segments(&self) -> Vec<SegmentSnapshot> {
        let busy_deferred = self.busy_deferred().collect();
        let firsts = self.chunks.iter().filter(|(_, chunk)| chunk.below == NONE);
        let mut segments: Vec<_> = firsts.map(|(id, _)| self.segment(id, &busy_deferred)).collect();
        segments.extend(self.reserved_segments());
        segments.sort_unstable_by_key(|segment| segment.address);
        segments
    }

    fn segment(&self, first: ChunkId, busy_deferred: &HashSet<ChunkId>) -> SegmentSnapshot {
        let address = self.chunks[first].address;
        let page_size = self.paged.contains(&address).then_some(self.page_size);
        let mut segment = SegmentSnapshot { address, size: 0, page_size, blocks: Vec::new() };
        for (id, chunk) in self.chunks.upward(first) {
            let mut push = |span, state| segment.push(BlockSnapshot::new(span, state));
            if let Some(info) = self.info(id) {
                segment.push(BlockSnapshot::live(&info));
            } else if let Some(busy) = self.busy_part(chunk) {
                push(chunk.address..busy.start, BlockState::Cached);
                push(busy.clone(), BlockState::Pending);
                push(busy.end..chunk.end(), BlockState::Cached);
            } else if chunk.status == Status::Unmapped {
                push(chunk.span(), BlockState::Unmapped);
            } else if busy_deferred.contains(&id) {
                push(chunk.span(), BlockState::Pending);
            } else {
                push(chunk.span(), BlockState::Cached);
            }
        }
        segment
    }
}
