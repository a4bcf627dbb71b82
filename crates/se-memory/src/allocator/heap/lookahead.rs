//! Frees that wait a few turns while their books are fetched into the CPU's cache.
//!
//! Freeing reads a chunk, then its neighbours, then theirs. With many thousands of chunks each read
//! misses the cache and the next depends on it. A short queue lets the reads of several frees overlap.
//! Only the quick paths know of the queue: everything else [empties](Heap::catch_up) it first.

use super::Heap;
use super::chunk::{ChunkId, LaneId};

/// Below this many live allocations the books stay in the cache.
const MANY_ALLOCATIONS: usize = 8192;

/// A larger block is wanted again too soon, and there cannot be very many.
const LARGEST_DELAYED: u64 = 4 << 20;

/// Frees between one round of fetching and the next.
const STAGE: usize = 4;
const DEPTH: usize = 3 * STAGE;

/// A block that has been counted as free, and is still marked live.
#[derive(Clone, Copy)]
pub(super) struct Freed {
    chunk: ChunkId,
    home: LaneId,
    /// The last operation of the home stream that uses it, or 0 if none does.
    number: u64,
}

impl Heap {
    #[inline]
    pub(super) fn should_delay(&self, size: u64) -> bool {
        self.counts.live_allocations >= MANY_ALLOCATIONS
            && size <= LARGEST_DELAYED
            && self.recording.is_none()
    }

    #[inline(never)]
    pub(super) fn delay(&mut self, chunk: ChunkId, home: LaneId, number: u64) {
        self.chunks.prefetch(chunk);
        self.delayed.push_front(Freed { chunk, home, number });
        if let Some(second) = self.delayed.get(STAGE) {
            let chunk = &self.chunks[second.chunk];
            self.chunks.prefetch(chunk.below);
            self.chunks.prefetch(chunk.above);
        }
        if let Some(third) = self.delayed.get(2 * STAGE) {
            let chunk = &self.chunks[third.chunk];
            let (below, above) = (&self.chunks[chunk.below], &self.chunks[chunk.above]);
            for (neighbour, beyond) in [(below, below.below), (above, above.above)] {
                // A live neighbour needs nothing more. Fetching entry 0 is cheaper than a branch.
                let joins = ChunkId::from(neighbour.status.is_free());
                for id in [beyond, neighbour.newer, neighbour.older] {
                    self.chunks.prefetch(id * joins);
                }
            }
        }
        if self.delayed.len() > DEPTH
            && let Some(oldest) = self.delayed.pop_back()
        {
            self.finish_free(oldest.chunk, oldest.home, oldest.number);
        }
    }

    /// Finishes the frees that are waiting.
    pub(in crate::allocator) fn catch_up(&mut self) {
        while let Some(oldest) = self.delayed.pop_back() {
            self.finish_free(oldest.chunk, oldest.home, oldest.number);
        }
    }
}
