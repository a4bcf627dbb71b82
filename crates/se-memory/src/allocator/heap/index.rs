//! What growing, shrinking and refusing need to know of the whole heap, brought up to date from the
//! chunks that have [changed](super::changes). So none of them takes longer in a larger heap.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Heap;
use super::changes::Reader;
use super::chunk::{ChunkId, Chunks, Status};
use super::lazy_queue::LazyQueue;
use super::runs::Runs;

/// The size, the address and the chunk.
type Releasable = (u64, u64, ChunkId);

/// The size, the allocation's id and the chunk.
type Live = (Reverse<u64>, u64, ChunkId);

#[derive(Default)]
pub(super) struct Index {
    /// Runs of chunks that are free or unmapped, though a lone free chunk may be left out. With the
    /// next, it follows [`Reader::Growth`].
    pub(super) vacant: Runs,
    /// The idle chunks that hold a whole extent.
    pub(super) releasable: LazyQueue<Releasable>,
    /// Runs of free chunks. With the next two, it follows [`Reader::Sizes`].
    pub(super) free: Runs,
    /// For each free run that holds a whole extent, the start of one that ends in it. Also others.
    pub(super) free_extents: BTreeSet<u64>,
    pub(super) live: LazyQueue<Live>,
}

impl Chunks {
    pub(super) fn is_releasable(&self, (size, address, id): Releasable) -> bool {
        (self[id].status, self[id].size, self[id].address) == (Status::Idle, size, address)
    }

    pub(super) fn is_live(&self, (_, allocation, chunk): Live) -> bool {
        matches!(self[chunk].status, Status::Live { id, .. } if id == allocation)
    }
}

impl Heap {
    pub(super) fn index_for_growth(&mut self) {
        while let Some((id, chunk)) = self.chunks.next_changed(Reader::Growth) {
            let is_vacant = |&id: &ChunkId| self.chunks[id].status.is_vacant();
            let neighbours = [chunk.below, chunk.above].into_iter().filter(is_vacant);
            let is_member = chunk.status == Status::Unmapped
                || (chunk.status.is_free() && neighbours.clone().next().is_some());
            self.index.vacant.set(id, &chunk, is_member);
            for other in neighbours.filter(|_| is_member) {
                self.index.vacant.set(other, &self.chunks[other], true);
            }
            if chunk.status == Status::Idle && self.holds_extent(chunk.span()) {
                let entry = (chunk.size, chunk.address, id);
                self.index.releasable.push(entry, |it| self.chunks.is_releasable(it));
            }
        }
    }

    pub(super) fn index_sizes(&mut self) {
        while let Some((id, chunk)) = self.chunks.next_changed(Reader::Sizes) {
            self.index.free.set(id, &chunk, chunk.status.is_free());
            if let Status::Live { id: allocation, .. } = chunk.status {
                let entry = (Reverse(chunk.size), allocation, id);
                self.index.live.push(entry, |it| self.chunks.is_live(it));
            } else if chunk.status.is_free()
                && ([chunk.below, chunk.above].iter().any(|&it| self.chunks[it].status.is_free())
                    || self.holds_extent(chunk.span()))
            {
                let ends = [chunk.address, chunk.end() - 1].map(|it| self.extent_at(it).start);
                self.index.free_extents.extend(ends);
            }
        }
    }
}
