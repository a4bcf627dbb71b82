//! Which addresses are live, free or unmapped, and whose work may still touch them.
//!
//! Everything here runs under the allocator's lock, so nothing here calls a driver or a source.
//!
//! A freed block with no unfinished work is *idle*. If only the stream that it was allocated for
//! still uses it, it is *pending* in that stream's free list, and coalesces at once. Otherwise it is
//! *deferred* until its fences settle, and does not coalesce: the blocks of a pipeline would all
//! wait for the newest of them, and none would ever come back.

#[cfg(test)]
mod audit;
mod bins;
mod changes;
mod chunk;
mod deferred;
mod demand;
mod extents;
mod index;
mod lazy_queue;
mod lists;
mod report;
mod reservations;
mod runs;
mod streams;
mod suspended;
mod unused;
mod window;

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use se_base::Watched;
use se_platform::DeviceAddress;

use self::chunk::{ChunkId, Chunks, IDLE, ListId, Status};
use self::deferred::Deferred;
use self::demand::Demand;
use self::extents::Extent;
use self::index::Index;
use self::lists::FreeList;
pub use self::reservations::Reservation;
use self::reservations::ReservedPages;
use self::suspended::SuspendedRun;
pub(super) use self::unused::SMALL_CACHE;
pub(super) use self::window::{Prefer, Window};
use super::{AllocatorStats, StreamCache, TraceEvent};
use crate::order::{Fences, StreamTimeline};

/// Every block's address and size is a multiple of this.
pub(super) const MIN_BLOCK: u64 = 256;

/// How many chunks of one bin a request compares before it settles for a larger bin.
const PROBES: usize = 4;

/// The same, before it makes the pool grow. At the limit it finds every fit.
const MISS_PROBES: usize = 32;

/// Blocks of about a page leave gaps that are too large to ignore and too small to give back.
const GAP_MAKERS: RangeInclusive<u64> = 1 << 20..=4 << 20;

/// One of those may take the upper end of a chunk of up to this size.
const LARGEST_GAP: u64 = 16 << 20;

/// A live allocation. Whoever holds it gives it back exactly once, to the allocator it came from.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    address: u64,
    chunk: ChunkId,
    /// The free list of the stream that it was allocated for.
    list: ListId,
}

impl Block {
    pub(crate) fn address(&self) -> DeviceAddress {
        DeviceAddress::new(self.address)
    }
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub(super) bytes: usize,
    /// `bytes` rounded up. Neither it nor the alignment is above 2^63, so sums do not overflow.
    pub(super) size: u64,
    pub(super) alignment: u64,
    pub(super) stream: Option<&'a Arc<StreamTimeline>>,
}

impl<'a> Request<'a> {
    pub(super) fn new(
        bytes: usize,
        alignment: usize,
        stream: Option<&'a Arc<StreamTimeline>>,
    ) -> Self {
        let size = (bytes as u64).clamp(1, 1 << 63).next_multiple_of(MIN_BLOCK);
        Self { bytes, size, alignment: alignment as u64, stream }
    }

    /// The lowest addresses at which it fits.
    fn place_in(self, span: Range<u64>) -> Option<Range<u64>> {
        let padding = span.start.wrapping_neg() & (self.alignment - 1);
        let start = (padding + self.size <= span.end - span.start).then(|| span.start + padding)?;
        Some(start..start + self.size)
    }
}

/// A free chunk that a request can use at once, and the part that it would take.
pub type Fit = (ChunkId, Range<u64>);

#[derive(Default)]
pub struct Heap {
    chunks: Chunks,
    /// [`IDLE`], then one for each stream that has allocated, or that free memory waits for.
    lists: Vec<FreeList>,
    /// Each stream's list, by the address of its timeline.
    list_ids: BTreeMap<usize, ListId>,
    /// Every list that free memory waits for, as of the last look at the changes, and some others.
    busy_lists: Vec<ListId>,
    /// The misses that found very many of those.
    crowded_misses: u64,
    /// The lists that have no stream.
    unused_lists: Vec<ListId>,
    last_list_checked: usize,
    deferred: Deferred,
    index: Index,
    demand: Demand,
    /// The unmapped chunks, by address.
    unmapped: BTreeMap<u64, ChunkId>,
    /// By address.
    extents: BTreeMap<u64, Extent>,
    /// The paged range's addresses, empty if there is none.
    paged: Range<u64>,
    page_size: u64,
    /// By address, as is the next.
    reservations: BTreeMap<u64, ReservedPages>,
    suspended: BTreeMap<u64, SuspendedRun>,
    /// The figures that are counted as things happen. [`Self::stats`] works out the others.
    pub(super) counts: AllocatorStats,
    /// The most bytes that were live since memory last went back to the source.
    recent_peak: u64,
    /// Whether a thread looks for unused memory, or has been found not to be wanted.
    pub(super) is_reclaiming: bool,
    /// Whether memory was freed or mapped in that thread's current period.
    changed_in_period: bool,
    /// By chunk. An entry holds only for the allocation whose id it has, so freeing clears nothing.
    labels: Vec<(u64, &'static str)>,
    pub(super) recording: Option<Vec<TraceEvent>>,
    /// Those that are open.
    pub(super) stream_caches: Vec<Arc<StreamCache>>,
    /// Set to true by the next free. It exists only while somebody may be waiting for that.
    pub(super) next_free: Option<Arc<Watched<bool>>>,
}

impl Heap {
    pub(super) fn new() -> Self {
        Self { lists: vec![FreeList::default()], page_size: MIN_BLOCK, ..Self::default() }
    }

    /// Allocates a close fit, comparing only a few chunks.
    pub(super) fn allocate(&mut self, request: Request) -> Option<(Block, Fences)> {
        let list = self.list_of(request.stream);
        self.collect_oldest_deferred(list);
        let fit =
            self.best_fit(request, list, PROBES).or_else(|| self.adopt_oldest(request, list))?;
        Some(self.allocate_from(fit, request, list))
    }

    #[inline]
    fn best_fit(&self, request: Request, list: ListId, probes: usize) -> Option<Fit> {
        let best_in = |list| self.lists[list as usize].bins.best_fit(&self.chunks, request, probes);
        // Among equals the stream's own comes first, which leaves the idle one to anybody.
        let (_, best) = match if list == IDLE { None } else { best_in(list) } {
            Some(own) if own.0 == request.size => own,
            Some(own) => best_in(IDLE).filter(|idle| idle.0 < own.0).unwrap_or(own),
            None => best_in(IDLE)?,
        };
        let chunk = &self.chunks[best];
        // Beside the older neighbour, so that what is left joins the one that is likely to go first.
        if GAP_MAKERS.contains(&request.size)
            && chunk.size <= LARGEST_GAP
            && let Status::Live { id: upper, .. } = self.chunks[chunk.above].status
            && let Status::Live { id: lower, .. } = self.chunks[chunk.below].status
            && upper < lower
            && let Some(part) = request.place_in(chunk.end() - request.size..chunk.end())
        {
            return Some((best, part));
        }
        Some((best, request.place_in(chunk.span())?))
    }

    /// Gives the block, and the work of the request's stream that may still touch it.
    pub(super) fn allocate_at(&mut self, fit: Fit, request: Request) -> (Block, Fences) {
        let list = self.list_of(request.stream);
        self.allocate_from(fit, request, list)
    }

    #[inline]
    fn allocate_from(&mut self, fit: Fit, request: Request, list: ListId) -> (Block, Fences) {
        let (mut id, part) = fit;
        let (whole, status) = (self.chunks[id].span(), self.chunks[id].status);
        self.remove_free(id);
        let live = self.count_allocation(request);
        self.chunks.set_status(id, live);
        if whole.start < part.start {
            let lower = id;
            id = self.chunks.cut(lower, part.start, live);
            self.chunks.set_status(id, live);
            self.coalesce(lower, status.within(whole.start..part.start), list);
        }
        if part.end < whole.end {
            let upper = self.chunks.cut(id, part.end, live);
            self.coalesce(upper, status.within(part.end..whole.end), list);
        }
        let block = Block { address: part.start, chunk: id, list };
        if let Status::Pending { list, number, .. } = status.within(part)
            && let Some(fence) = self.lists[list as usize].fence(number)
        {
            return (block, Fences::from_buf([fence]));
        }
        (block, Fences::new())
    }

    /// Gives the status of the new allocation's chunk.
    fn count_allocation(&mut self, request: Request) -> Status {
        self.count_live(request.size);
        let counts = &mut self.counts;
        counts.allocations += 1;
        counts.live_allocations += 1;
        counts.largest_allocation = counts.largest_allocation.max(request.size as usize);
        if let Some(events) = &mut self.recording {
            events.push(TraceEvent::Allocate { id: counts.allocations, bytes: request.bytes });
        }
        Status::Live { id: counts.allocations, requested: request.bytes }
    }

    fn count_live(&mut self, bytes: u64) {
        let counts = &mut self.counts;
        counts.live_bytes += bytes as usize;
        counts.peak_live_bytes = counts.peak_live_bytes.max(counts.live_bytes);
        self.recent_peak = self.recent_peak.max(counts.live_bytes as u64);
    }

    /// Frees a block that the work behind `fences` may still touch.
    pub(super) fn free(&mut self, block @ Block { chunk, list, .. }: Block, fences: Fences) {
        if !self.suspended.is_empty()
            && let Some(run) = self.suspended_run_of(&block)
        {
            return self.free_suspended(run, block);
        }
        self.counts.live_allocations -= 1;
        self.counts.live_bytes -= self.chunks[chunk].size as usize;
        self.demand.note_free(self.chunks[chunk].size, self.live_bytes());
        if let Some(events) = &mut self.recording
            && let Status::Live { id, .. } = self.chunks[chunk].status
        {
            events.push(TraceEvent::Free { id });
        }
        self.mark_used(chunk);
        match &fences[..] {
            [] => _ = self.coalesce(chunk, Status::Idle, list),
            [only] if self.lists[list as usize].serves(&only.timeline) => {
                self.coalesce_pending(chunk, list, only.number);
            }
            _ => self.defer(chunk, &fences),
        }
    }

    fn mark_used(&mut self, id: ChunkId) {
        self.chunks[id].used_to = self.chunks[id].end();
        self.changed_in_period = true;
    }

    fn coalesce_pending(&mut self, id: ChunkId, list: ListId, number: u64) -> ChunkId {
        let Range { start: from, end: to } = self.chunks[id].span();
        self.coalesce(id, Status::Pending { list, number, from, to }, list)
    }

    /// Puts a chunk that is idle or pending in `list` in a bin, joined with neighbours that are too.
    fn coalesce(&mut self, mut id: ChunkId, mut status: Status, list: ListId) -> ChunkId {
        while let upper = self.chunks[id].above
            && self.take_neighbour(upper, list, &mut status)
        {
            self.chunks.join(id, upper);
        }
        while let lower = self.chunks[id].below
            && self.take_neighbour(lower, list, &mut status)
        {
            self.chunks.join(lower, id);
            id = lower;
        }
        self.insert_free(id, status);
        id
    }

    fn coalesce_again(&mut self, id: ChunkId, status: Status, list: ListId) {
        self.remove_free(id);
        self.coalesce(id, status, list);
    }

    /// If a neighbour can join a chunk of `list`, takes it from its bin and adds its work to `joint`.
    fn take_neighbour(&mut self, neighbour: ChunkId, list: ListId, joint: &mut Status) -> bool {
        match self.chunks[neighbour].status {
            Status::Idle => {}
            Status::Pending { list: theirs, mut number, mut from, mut to } if theirs == list => {
                if !self.lists[list as usize].has_settled(number) {
                    if let Status::Pending { number: other, from: low, to: high, .. } = *joint {
                        (number, from, to) = (number.max(other), from.min(low), to.max(high));
                    }
                    *joint = Status::Pending { list, number, from, to };
                }
            }
            _ => return false,
        }
        self.remove_free(neighbour);
        true
    }

    #[inline]
    fn insert_free(&mut self, id: ChunkId, status: Status) {
        self.chunks.set_status(id, status);
        let list = &mut self.lists[status.list().unwrap_or(IDLE) as usize];
        list.bins.insert(&mut self.chunks, id);
        if let Status::Pending { from, to, .. } = status {
            list.pending_bytes += to - from;
        }
    }

    #[inline]
    fn remove_free(&mut self, id: ChunkId) {
        let status = self.chunks[id].status;
        let list = &mut self.lists[status.list().unwrap_or(IDLE) as usize];
        list.bins.remove(&mut self.chunks, id);
        if let Status::Pending { from, to, .. } = status {
            list.pending_bytes -= to - from;
        }
    }

    /// Makes `part` of a free or unmapped chunk a chunk of its own, and returns it.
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
        if status == Status::Deferred {
            return self.split_deferred(lower, at);
        }
        if status == Status::Unmapped {
            let upper = self.chunks.cut(lower, at, status);
            self.unmapped.insert(at, upper);
            [lower, upper].into_iter().for_each(|id| self.chunks.set_status(id, status));
            return upper;
        }
        self.remove_free(lower);
        let upper = self.chunks.cut(lower, at, status);
        for id in [lower, upper] {
            self.insert_free(id, status.within(self.chunks[id].span()));
        }
        upper
    }
}
