//! Statistics, snapshots and traces of the heap.

use std::cmp::Reverse;
use std::ops::Range;

use se_platform::DeviceAddress;

use super::chunk::{Chunk, ChunkId, IDLE, NONE, Status};
use super::{Block, Heap};
use crate::allocator::{
    AllocationInfo, AllocatorStats, BlockSnapshot, BlockState, SegmentSnapshot, TraceEvent,
};

impl Heap {
    pub(super) fn free_chunks(&self) -> impl Iterator<Item = ChunkId> {
        let listed = self.lists.iter().flat_map(|list| list.bins.iter(&self.chunks));
        listed.chain(self.deferred_chunks())
    }

    /// The part of a chunk in a list that work may still touch.
    fn busy_part(&self, chunk: &Chunk) -> Option<Range<u64>> {
        let Status::Pending { list, number, from, to } = chunk.status else { return None };
        (!self.lists[list as usize].has_settled(number)).then_some(from..to)
    }

    pub fn stats(&mut self, limit: usize) -> AllocatorStats {
        self.settle_all(IDLE);
        self.index_sizes();
        let in_lists = self.busy_lists.iter().map(|&id| self.lists[id as usize].pending_bytes);
        let in_chunks = in_lists.sum::<u64>() + self.deferred.bytes;
        let pending_bytes = (in_chunks + self.busy_spare_bytes()) as usize;
        AllocatorStats {
            limit,
            pending_bytes,
            cached_bytes: self.counts.reserved_bytes - self.counts.live_bytes - pending_bytes,
            largest_free_bytes: self.index.free.largest_bytes() as usize,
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

    pub(super) fn allocations(&self) -> Vec<AllocationInfo> {
        let blocks = self.chunks.iter().filter_map(|(id, _)| self.info(id));
        blocks.chain(self.reserved_allocations()).collect()
    }

    /// Largest first, and oldest first among equals.
    pub fn largest_allocations(&mut self, count: usize) -> Vec<AllocationInfo> {
        self.index_sizes();
        let mut ranks = 0..count;
        let is_live = |entry| self.chunks.is_live(entry);
        let blocks = self.index.live.first_while(is_live, |_| ranks.next().is_some());
        let blocks = blocks.into_iter().filter_map(|(_, _, chunk)| self.info(chunk));
        let mut largest = Vec::from_iter(blocks.chain(self.reserved_allocations()));
        largest.sort_unstable_by_key(|info| (Reverse(info.size), info.id));
        largest.truncate(count);
        largest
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
        let firsts = self.chunks.iter().filter(|(_, chunk)| chunk.below == NONE);
        let mut segments: Vec<_> = firsts.map(|(id, _)| self.segment(id)).collect();
        segments.extend(self.reserved_segments());
        segments.sort_unstable_by_key(|segment| segment.address);
        segments
    }

    fn segment(&self, first: ChunkId) -> SegmentSnapshot {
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
            } else if self.is_deferred_and_busy(id) {
                push(chunk.span(), BlockState::Pending);
            } else {
                push(chunk.span(), BlockState::Cached);
            }
        }
        segment
    }
}
