//! The books: which addresses are live, free or unbacked, and whose work may still touch them.
//!
//! Everything here runs under the allocator's lock, so nothing here calls a driver or a source.
//!
//! A freed block goes one of three ways. With no unfinished work it is *idle*. If only the stream it
//! was allocated for still uses it, it is *pending* in that stream's *lane*, where it joins its
//! neighbours at once. Otherwise it is *parked* alone until its fences pass: joined, the blocks of a
//! pipeline would all wait for the newest of them, and none would ever come back.

#[cfg(test)]
mod audit;
mod backing;
mod bins;
mod chunk;
mod lanes;
mod lookahead;
mod report;
mod window;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use se_platform::DeviceAddress;

pub(super) use self::backing::Surplus;
use self::chunk::{ChunkId, Chunks, IDLE, LaneId, NONE, Status};
use self::lanes::{Lane, Parked};
use self::lookahead::Freed;
pub(super) use self::window::{Reach, Window};
use super::{AllocatorStats, TraceEvent};
use crate::order::{Fence, Fences, Timeline};

/// Every block's address and size is a multiple of this.
pub(super) const GRAIN: u64 = 256;

/// How many chunks of one bin a request compares before it settles for a larger bin.
const PROBES: usize = 4;

/// A live allocation. Whoever holds it gives it back exactly once, to the allocator it came from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    address: u64,
    size: u64,
    chunk: ChunkId,
    /// The lane of the stream that it was allocated for.
    home: LaneId,
}

impl Block {
    #[inline]
    pub(crate) fn address(&self) -> DeviceAddress {
        DeviceAddress::new(self.address)
    }
}

/// A size in whole grains, and a power of two. Neither is above 2^63, so sums do not overflow.
#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub(super) size: u64,
    pub(super) alignment: u64,
}

impl Request {
    /// A size that no source can supply stands in for those that cannot be rounded up.
    #[inline]
    pub(super) fn new(bytes: usize, alignment: usize) -> Self {
        let size = (bytes as u64).clamp(1, 1 << 63).next_multiple_of(GRAIN);
        Self { size, alignment: alignment as u64 }
    }

    /// The lowest address at which it fits.
    #[inline]
    fn place_in(self, span: Range<u64>) -> Option<u64> {
        let padding = span.start.wrapping_neg() & (self.alignment - 1);
        (padding + self.size <= span.end - span.start).then(|| span.start + padding)
    }
}

/// A chunk that has left the free lists for a request, and the work that may still touch it.
pub(super) struct Claim<F = Fences> {
    chunk: ChunkId,
    home: LaneId,
    fences: F,
}

/// A claim within one free chunk. Its one fence stays in registers, where a list would be copied.
pub(super) type SimpleClaim = Claim<Option<Fence>>;

impl From<SimpleClaim> for Claim {
    fn from(Claim { chunk, home, fences }: SimpleClaim) -> Self {
        Self { chunk, home, fences: Fences::from_iter(fences) }
    }
}

pub(super) struct Heap {
    chunks: Chunks,
    /// The idle lane, then one for each stream that has allocated.
    lanes: Vec<Lane>,
    /// Oldest first.
    parked: VecDeque<Parked>,
    /// Newest first.
    delayed: VecDeque<Freed>,
    /// The vacant chunks, by address.
    vacant: BTreeMap<u64, ChunkId>,
    /// The paged range's addresses, empty if there is none.
    paged: Range<u64>,
    page_size: u64,
    /// The figures that are counted as things happen. [`Self::stats`] works out the others.
    counts: AllocatorStats,
    /// By chunk. An entry holds only for the allocation whose id it has, so freeing clears nothing.
    labels: Vec<(u64, &'static str)>,
    recording: Option<Vec<TraceEvent>>,
    /// Room for lists that a miss needs, kept so that a steady pipeline allocates none.
    scratch: Vec<ChunkId>,
    /// Set to true by the next free. It exists only while somebody may be waiting for that.
    pub(super) next_free: Option<Arc<se_base::Watched<bool>>>,
}

impl Heap {
    pub(super) fn new() -> Self {
        Self {
            chunks: Chunks::new(),
            lanes: vec![Lane::new(None)],
            parked: VecDeque::new(),
            delayed: VecDeque::new(),
            vacant: BTreeMap::new(),
            paged: 0..0,
            page_size: GRAIN,
            counts: AllocatorStats::default(),
            labels: Vec::new(),
            recording: None,
            scratch: Vec::new(),
            next_free: None,
        }
    }

    /// Finds a close fit in constant time, or gives up.
    #[inline(always)]
    pub(super) fn claim_quickly(
        &mut self,
        request: Request,
        stream: Option<&Arc<Timeline>>,
    ) -> Option<SimpleClaim> {
        let lane = self.lane_of(stream);
        if self.parked.front().is_some_and(Parked::is_settled) {
            self.unpark_oldest(lane);
        }
        self.claim_best_fit(request, lane, PROBES)
    }

    #[inline(always)]
    fn claim_best_fit(
        &mut self,
        request: Request,
        lane: LaneId,
        probes: usize,
    ) -> Option<SimpleClaim> {
        let fit_in =
            |lane: LaneId| self.lanes[lane as usize].bins.best_fit(&self.chunks, request, probes);
        let mut best = fit_in(IDLE);
        if lane != IDLE {
            // Among equals the stream's own comes first, which leaves the idle one to anybody.
            let own = fit_in(lane);
            if best == NONE || (own != NONE && self.chunks[own].size <= self.chunks[best].size) {
                best = own;
            }
        }
        let start = request.place_in(self.chunks[best].span())?;
        Some(self.claim_part(best, start..start + request.size, lane))
    }

    /// Takes part of a chunk that is idle or pending, and leaves the rest free.
    #[inline(always)]
    fn claim_part(&mut self, mut id: ChunkId, part: Range<u64>, home: LaneId) -> SimpleClaim {
        let (whole, status) = (self.chunks[id].span(), self.chunks[id].status);
        self.unlist(id);
        self.chunks[id].status = Status::Claimed;
        if whole.start < part.start {
            let lower = id;
            id = self.chunks.cut(lower, part.start, Status::Claimed);
            self.list_remainder(lower, status, home);
        }
        if part.end < whole.end {
            let upper = self.chunks.cut(id, part.end, Status::Claimed);
            self.list_remainder(upper, status, home);
        }
        let fence = match status.within(part) {
            Status::Pending { lane, number, .. } => self.lanes[lane as usize].lend_fence(number),
            _ => None,
        };
        Claim { chunk: id, home, fences: fence }
    }

    #[inline(always)]
    fn list_remainder(&mut self, id: ChunkId, whole: Status, lane: LaneId) {
        if !matches!(whole, Status::Pending { .. }) {
            return self.list(id, Status::Idle);
        }
        match whole.within(self.chunks[id].span()) {
            // Unlike an idle chunk, a pending one may have had an idle neighbour.
            Status::Idle => drop(self.release(id, Status::Idle, lane)),
            pending => self.list(id, pending),
        }
    }

    /// Makes a claim a live allocation.
    #[inline(always)]
    pub(super) fn grant<F>(&mut self, claim: Claim<F>, requested: usize) -> (Block, F) {
        let (counts, chunk) = (&mut self.counts, &mut self.chunks[claim.chunk]);
        counts.allocations += 1;
        counts.live_allocations += 1;
        counts.live_bytes += chunk.size as usize;
        counts.peak_live_bytes = counts.peak_live_bytes.max(counts.live_bytes);
        counts.largest_allocation = counts.largest_allocation.max(chunk.size as usize);
        chunk.status = Status::Live { id: counts.allocations, requested };
        if let Some(events) = &mut self.recording {
            events.push(TraceEvent::Allocate { id: counts.allocations, bytes: requested });
        }
        let (address, size) = (chunk.address, chunk.size);
        (Block { address, size, chunk: claim.chunk, home: claim.home }, claim.fences)
    }

    /// Gives back a claim that was made without a stream, and counts nothing.
    pub(super) fn abandon(&mut self, claim: Claim) -> Block {
        let (address, size) = (self.chunks[claim.chunk].address, self.chunks[claim.chunk].size);
        self.release(claim.chunk, Status::Idle, IDLE);
        Block { address, size, chunk: NONE, home: IDLE }
    }

    /// Frees a block that its home stream uses up to `number`, or that nothing uses if that is 0.
    #[inline]
    pub(super) fn free(&mut self, block: Block, number: u64) {
        self.count_free(block);
        if self.should_delay(block.size) {
            return self.delay(block.chunk, block.home, number);
        }
        self.finish_free(block.chunk, block.home, number);
    }

    /// Frees a block that one stream's work may still touch.
    #[inline]
    pub(super) fn free_after(&mut self, block: Block, fence: Fence) {
        let home = &mut self.lanes[block.home as usize];
        if !home.serves(&fence.timeline) {
            return self.park(block, Fences::from_buf([fence]));
        }
        let number = home.keep_fence(fence);
        self.free(block, number);
    }

    /// Frees a block that must wait for these fences, whoever wants it.
    pub(super) fn park(&mut self, block: Block, fences: Fences) {
        self.count_free(block);
        self.chunks[block.chunk].status = Status::Parked;
        self.parked.push_back(Parked { chunk: block.chunk, fences });
    }

    #[inline]
    fn count_free(&mut self, block: Block) {
        debug_assert_eq!(self.describe(&block).map(|info| info.address), Some(block.address()));
        self.counts.live_allocations -= 1;
        self.counts.live_bytes -= block.size as usize;
        if let Some(events) = &mut self.recording
            && let Status::Live { id, .. } = self.chunks[block.chunk].status
        {
            events.push(TraceEvent::Free { id });
        }
    }

    #[inline(always)]
    fn finish_free(&mut self, id: ChunkId, home: LaneId, number: u64) {
        match number {
            0 => self.release(id, Status::Idle, home),
            _ => self.release_pending(id, home, number),
        };
    }

    #[inline]
    fn release_pending(&mut self, id: ChunkId, lane: LaneId, number: u64) -> ChunkId {
        let Range { start: from, end: to } = self.chunks[id].span();
        self.release(id, Status::Pending { lane, number, from, to }, lane)
    }

    /// Lists a chunk that is idle or pending in `lane`, joined with the neighbours that are too.
    #[inline(always)]
    fn release(&mut self, mut id: ChunkId, mut status: Status, lane: LaneId) -> ChunkId {
        while let upper = self.chunks[id].above
            && self.unlist_to_join(upper, lane, &mut status)
        {
            self.chunks.join(id, upper);
        }
        while let lower = self.chunks[id].below
            && self.unlist_to_join(lower, lane, &mut status)
        {
            self.chunks.join(lower, id);
            id = lower;
        }
        self.list(id, status);
        id
    }

    /// If a neighbour can join a chunk of `lane`, unlists it and adds its work to `joint`.
    #[inline(always)]
    fn unlist_to_join(&mut self, neighbour: ChunkId, lane: LaneId, joint: &mut Status) -> bool {
        match self.chunks[neighbour].status {
            Status::Idle => self.lanes[IDLE as usize].bins.remove(&mut self.chunks, neighbour),
            Status::Pending { lane: theirs, mut number, mut from, mut to } if theirs == lane => {
                let own = &mut self.lanes[lane as usize];
                own.bins.remove(&mut self.chunks, neighbour);
                if !own.has_settled(number) {
                    if let Status::Pending { number: other, from: low, to: high, .. } = *joint {
                        (number, from, to) = (number.max(other), from.min(low), to.max(high));
                    }
                    *joint = Status::Pending { lane, number, from, to };
                }
            }
            _ => return false,
        }
        true
    }

    /// Puts a chunk that is idle or pending in its bin.
    #[inline(always)]
    fn list(&mut self, id: ChunkId, status: Status) {
        self.chunks[id].status = status;
        self.lanes[status.lane().unwrap_or(IDLE) as usize].bins.insert(&mut self.chunks, id);
    }

    #[inline(always)]
    fn unlist(&mut self, id: ChunkId) {
        let lane = self.chunks[id].status.lane().unwrap_or(IDLE);
        self.lanes[lane as usize].bins.remove(&mut self.chunks, id);
    }

    /// Makes `part` of a free or vacant chunk a chunk of its own, with all it had, and returns it.
    fn isolate(&mut self, mut id: ChunkId, part: Range<u64>) -> ChunkId {
        if self.chunks[id].address < part.start {
            id = self.split(id, part.start);
        }
        if part.end < self.chunks[id].end() {
            self.split(id, part.end);
        }
        id
    }

    fn split(&mut self, lower: ChunkId, at: u64) -> ChunkId {
        let status = self.chunks[lower].status;
        if status.lane().is_some() {
            self.unlist(lower);
        }
        let upper = self.chunks.cut(lower, at, status);
        match status {
            Status::Vacant => drop(self.vacant.insert(at, upper)),
            Status::Parked => self.park_like(lower, upper),
            _ => {
                for id in [lower, upper] {
                    self.list(id, status.within(self.chunks[id].span()));
                }
            }
        }
        upper
    }
}
