//! Free memory that waits for streams, and how it comes back.

use std::sync::Arc;

use super::bins::Bins;
use super::chunk::{ChunkId, IDLE, LaneId, Status};
use super::{Claim, Heap, Request};
use crate::order::{Fence, Fences, Timeline};

/// The free chunks that one stream may use at once.
pub(super) struct Lane {
    pub(super) bins: Bins,
    /// `None` for the idle lane, and for one whose stream is gone.
    timeline: Option<Arc<Timeline>>,
    /// A freed fence's handle, kept for the next fence: that saves two atomic operations a round.
    spare: Option<Arc<Timeline>>,
}

impl Lane {
    pub(super) fn new(timeline: Option<Arc<Timeline>>) -> Self {
        Self { bins: Bins::new(), timeline, spare: None }
    }

    #[inline]
    pub(super) fn serves(&self, stream: &Arc<Timeline>) -> bool {
        self.timeline.as_ref().is_some_and(|own| Arc::ptr_eq(own, stream))
    }

    #[inline]
    pub(super) fn has_settled(&self, number: u64) -> bool {
        self.timeline.as_ref().is_none_or(|own| own.settled() >= number)
    }

    /// A fence for `number`, unless it has settled.
    pub(super) fn fence(&self, number: u64) -> Option<Fence> {
        let timeline = self.timeline.as_ref().filter(|own| own.settled() < number)?;
        Some(Fence { timeline: timeline.clone(), number })
    }

    /// As [`Self::fence`], using up the spare handle.
    #[inline]
    pub(super) fn lend_fence(&mut self, number: u64) -> Option<Fence> {
        match self.spare.take_if(|own| own.settled() < number) {
            Some(timeline) => Some(Fence { timeline, number }),
            None => self.fence(number),
        }
    }

    /// Takes a fence of this lane's stream apart, and returns its number.
    #[inline]
    pub(super) fn keep_fence(&mut self, fence: Fence) -> u64 {
        self.spare = Some(fence.timeline);
        fence.number
    }

    /// Whether nothing but this lane remembers the stream.
    fn is_orphaned(&self) -> bool {
        let ours = 1 + usize::from(self.spare.is_some());
        self.timeline.as_ref().is_some_and(|own| Arc::strong_count(own) == ours)
    }
}

pub(super) struct Parked {
    pub(super) chunk: ChunkId,
    pub(super) fences: Fences,
}

impl Parked {
    #[inline]
    pub(super) fn is_settled(&self) -> bool {
        self.fences.iter().all(Fence::is_settled)
    }
}

impl Heap {
    #[inline]
    pub(super) fn lane_of(&mut self, stream: Option<&Arc<Timeline>>) -> LaneId {
        let Some(stream) = stream else { return IDLE };
        let known = self.lanes.iter().position(|lane| lane.serves(stream));
        known.map_or_else(|| self.open_lane(stream), |lane| lane as LaneId)
    }

    /// Takes over the lane of a stream that is gone, so that lanes do not pile up.
    #[cold]
    fn open_lane(&mut self, stream: &Arc<Timeline>) -> LaneId {
        if self.lanes.iter().any(Lane::is_orphaned) {
            self.regroup(IDLE);
        }
        let lane = Lane::new(Some(stream.clone()));
        let vacated = |lane: &Lane| lane.timeline.is_none();
        match self.lanes.iter().skip(1).position(vacated) {
            Some(place) => {
                self.lanes[place + 1] = lane;
                place as LaneId + 1
            }
            None => {
                self.lanes.push(lane);
                self.lanes.len() as LaneId - 1
            }
        }
    }

    #[inline(never)]
    pub(super) fn unpark_oldest(&mut self, lane: LaneId) {
        while let Some(parked) = self.parked.pop_front_if(|parked| parked.is_settled()) {
            self.release(parked.chunk, Status::Idle, lane);
        }
    }

    /// Parks a piece that was cut from a parked chunk, with the same fences and seniority.
    pub(super) fn park_like(&mut self, original: ChunkId, piece: ChunkId) {
        if let Some(place) = self.parked.iter().position(|parked| parked.chunk == original) {
            let fences = self.parked[place].fences.clone();
            self.parked.insert(place + 1, Parked { chunk: piece, fences });
        }
    }

    /// Finds a fit if there is one that needs no driver call and no other stream's work.
    pub(in crate::allocator) fn claim_thoroughly(
        &mut self,
        request: Request,
        stream: Option<&Arc<Timeline>>,
    ) -> Option<Claim> {
        let lane = self.lane_of(stream);
        self.regroup(lane);
        let claim = self.claim_best_fit(request, lane, usize::MAX).or_else(|| {
            let fit = self.adopt_until_fit(request, stream?, lane)?;
            let start = request.place_in(self.chunks[fit].span())?;
            Some(self.claim_part(fit, start..start + request.size, lane))
        });
        claim.map(Claim::from)
    }

    /// Moves parked chunks that wait only for `stream` into its lane, and no more than it needs:
    /// the stream that allocated them would have to grow to replace the rest.
    fn adopt_until_fit(
        &mut self,
        request: Request,
        stream: &Arc<Timeline>,
        lane: LaneId,
    ) -> Option<ChunkId> {
        let mut fit = None;
        self.unpark_where(|heap, parked| match &parked.fences[..] {
            [only] if fit.is_none() && only.is_on(stream) => {
                let joined = heap.release_pending(parked.chunk, lane, only.number);
                fit = request.place_in(heap.chunks[joined].span()).map(|_| joined);
                true
            }
            _ => false,
        });
        fit
    }

    /// Drops from the queue each entry that `unpark` says it has dealt with.
    pub(super) fn unpark_where(&mut self, mut unpark: impl FnMut(&mut Self, &mut Parked) -> bool) {
        let mut queue = std::mem::take(&mut self.parked);
        queue.retain_mut(|parked| !unpark(self, parked));
        self.parked = queue;
    }

    /// Makes idle all that is known to be, and joins it with what is pending in `favoured`.
    pub(super) fn regroup(&mut self, favoured: LaneId) {
        self.catch_up();
        self.unpark_where(|heap, parked| {
            parked.fences.retain(|fence| !fence.is_settled());
            let passed = parked.fences.is_empty();
            if passed {
                heap.release(parked.chunk, Status::Idle, favoured);
            }
            passed
        });
        let mut pending = std::mem::take(&mut self.scratch);
        pending.extend(self.pending_chunks());
        for id in pending.drain(..) {
            // An entry that has joined another since, or been used again, is harmless to visit.
            let chunk = self.chunks[id];
            let Status::Pending { lane, number, from, to } = chunk.status else { continue };
            let is_idle = |id: ChunkId| self.chunks[id].status == Status::Idle;
            if self.lanes[lane as usize].has_settled(number) {
                self.relist(id, Status::Idle, favoured);
            } else if lane != favoured {
                self.shed_margins(id, from, to, favoured);
            } else if is_idle(chunk.below) || is_idle(chunk.above) {
                self.relist(id, chunk.status, favoured);
            }
        }
        self.scratch = pending;
        for lane in self.lanes.iter_mut().filter(|lane| lane.bins.is_empty() && lane.is_orphaned())
        {
            (lane.timeline, lane.spare) = (None, None);
        }
    }

    /// Takes back the idle memory at either end of a pending chunk.
    fn shed_margins(&mut self, id: ChunkId, from: u64, to: u64, favoured: LaneId) {
        let whole = self.chunks[id].span();
        let core = self.isolate(id, from..to);
        if whole.start < from {
            self.relist(self.chunks[core].below, Status::Idle, favoured);
        }
        if to < whole.end {
            self.relist(self.chunks[core].above, Status::Idle, favoured);
        }
    }

    pub(super) fn relist(&mut self, id: ChunkId, status: Status, lane: LaneId) {
        self.unlist(id);
        self.release(id, status, lane);
    }

    pub(super) fn pending_chunks(&self) -> impl Iterator<Item = ChunkId> {
        self.lanes[1..].iter().flat_map(|lane| lane.bins.iter(&self.chunks))
    }

    /// Shows `visit` each unsettled fence that a free chunk waits for.
    pub(super) fn visit_fences(&self, mut visit: impl FnMut(ChunkId, &Arc<Timeline>, u64)) {
        for parked in &self.parked {
            for fence in parked.fences.iter().filter(|fence| !fence.is_settled()) {
                visit(parked.chunk, &fence.timeline, fence.number);
            }
        }
        for id in self.pending_chunks() {
            if let Status::Pending { lane, number, .. } = self.chunks[id].status
                && let Some(timeline) = &self.lanes[lane as usize].timeline
                && timeline.settled() < number
            {
                visit(id, timeline, number);
            }
        }
    }

    /// What each stream that holds up free memory has still to do.
    pub(in crate::allocator) fn backlogs(&self) -> Backlogs {
        let mut backlogs = Backlogs::new();
        self.visit_fences(|_, timeline, number| {
            match backlogs.iter_mut().find(|backlog| backlog.first.is_on(timeline)) {
                Some(Backlog { first, last }) => {
                    (first.number, *last) = (first.number.min(number), number.max(*last));
                }
                None => {
                    let first = Fence { timeline: timeline.clone(), number };
                    backlogs.push(Backlog { first, last: number });
                }
            }
        });
        backlogs
    }
}

/// The earliest and the latest number on one stream that free memory waits for.
pub(in crate::allocator) struct Backlog {
    pub(in crate::allocator) first: Fence,
    pub(in crate::allocator) last: u64,
}

impl Backlog {
    /// Asks the device about the earliest number, and moves past it if it has settled.
    ///
    /// An error proves nothing, so it counts as no progress.
    pub(in crate::allocator) fn advance(&mut self) -> bool {
        let Fence { timeline, number } = &mut self.first;
        let passed = *number <= self.last && timeline.poll(*number).unwrap_or(false);
        *number = timeline.settled().max(*number) + 1;
        passed
    }
}

pub(in crate::allocator) type Backlogs = smallvec::SmallVec<[Backlog; 4]>;
