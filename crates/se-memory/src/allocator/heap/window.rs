//! Places for a request that no single chunk holds, across vacant pages and other streams' work.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::chunk::{ChunkId, IDLE, LaneId, NONE, Status};
use super::{Claim, Heap, Request};
use crate::order::{Fence, Fences, Timeline, add_fence};

/// Which free chunks a window may cover, beside vacant ones.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::allocator) enum Reach {
    /// Those that the request's stream can use at once.
    Ready,
    /// All of them.
    Busy,
}

type Spans = SmallVec<[Range<u64>; 2]>;

/// Adjacent chunks, or parts of them, that would serve a request.
pub(in crate::allocator) struct Window {
    pub(in crate::allocator) span: Range<u64>,
    /// The whole pages under it that need memory first.
    pub(in crate::allocator) gaps: Spans,
    /// A chunk at or below its start, for as long as the heap does not change.
    anchor: ChunkId,
}

impl Window {
    pub(in crate::allocator) fn missing_bytes(&self) -> u64 {
        self.gaps.iter().map(|gap| gap.end - gap.start).sum()
    }
}

pub(super) fn overlap(one: &Range<u64>, other: &Range<u64>) -> Option<Range<u64>> {
    Some(one.start.max(other.start)..one.end.min(other.end)).filter(|both| !both.is_empty())
}

impl Heap {
    /// The window that needs the fewest new pages, and among those the tightest.
    ///
    /// It follows a [`Self::claim_thoroughly`] that found nothing.
    pub(in crate::allocator) fn window(
        &mut self,
        request: Request,
        stream: Option<&Arc<Timeline>>,
        reach: Reach,
    ) -> Option<Window> {
        let lane = self.lane_of(stream);
        let vacant = self.vacant.values().copied();
        if reach == Reach::Ready {
            let covers = |status| is_ready(status, lane) || status == Status::Vacant;
            return self.best_window(request, vacant, covers, |status| status == Status::Vacant);
        }
        // In a pipeline the oldest parked block fits, and is the one that will be free soonest.
        let oldest = self.parked.iter().find_map(|parked| {
            let start = request.place_in(self.chunks[parked.chunk].span())?;
            let span = start..start + request.size;
            Some(Window { span, gaps: Spans::new(), anchor: parked.chunk })
        });
        oldest.or_else(|| {
            let parked = self.parked.iter().map(|parked| parked.chunk);
            let seeds = parked.chain(self.pending_chunks()).chain(vacant);
            let covers = |status: Status| status.is_free() || status == Status::Vacant;
            self.best_window(request, seeds, covers, |status| status != Status::Idle)
        })
    }

    /// Looks at each run of chunks that `covers` allows and that has a seed, from its lowest seed.
    fn best_window(
        &self,
        request: Request,
        seeds: impl Iterator<Item = ChunkId>,
        covers: impl Fn(Status) -> bool,
        is_seed: impl Fn(Status) -> bool,
    ) -> Option<Window> {
        let run_start = |mut id: ChunkId| loop {
            let below = self.chunks[id].below;
            match self.chunks[below].status {
                status if !covers(status) => return Some(id),
                status if is_seed(status) => return None,
                _ => id = below,
            }
        };
        let windows = seeds.filter_map(run_start).filter_map(|first| {
            let mut run = self.chunks[first].span();
            let mut holes = Spans::new();
            for (_, chunk) in self.chunks.upward(first).take_while(|(_, c)| covers(c.status)) {
                run.end = chunk.end();
                holes.extend((chunk.status == Status::Vacant).then(|| chunk.span()));
            }
            Some((self.window_in_run(request, first, &run, &holes)?, run.end - run.start))
        });
        let best = windows.min_by_key(|(window, run_size)| (window.missing_bytes(), *run_size));
        best.map(|(window, _)| window)
    }

    /// The cheapest window begins or ends where a backed stretch does, so only those are tried.
    fn window_in_run(
        &self,
        request: Request,
        anchor: ChunkId,
        run: &Range<u64>,
        holes: &[Range<u64>],
    ) -> Option<Window> {
        let lowest = request.place_in(run.clone())?;
        let beginning = holes.iter().filter_map(|hole| request.place_in(hole.end..run.end));
        let ends = holes.iter().map(|hole| hole.start).chain([run.end]);
        let ending = ends.filter_map(|end| {
            let start = end.checked_sub(request.size)? & !(request.alignment - 1);
            (start >= lowest).then_some(start)
        });
        let windows = [lowest].into_iter().chain(beginning).chain(ending).map(|start| {
            let span = start..start + request.size;
            let pages = self.pages_touching(&span);
            let gaps = holes.iter().filter_map(|hole| overlap(hole, &pages)).collect();
            Window { span, gaps, anchor }
        });
        windows.min_by_key(Window::missing_bytes)
    }

    /// The work that may still touch a window.
    pub(in crate::allocator) fn fences_under(&self, window: &Window) -> Fences {
        let mut fences = Fences::new();
        self.visit_fences(|id, timeline, number| {
            let chunk = &self.chunks[id];
            let touched =
                overlap(&chunk.span(), &window.span).map(|part| chunk.status.within(part));
            if touched.is_some_and(|status| status != Status::Idle) {
                add_fence(&mut fences, Fence { timeline: timeline.clone(), number });
            }
        });
        fences
    }

    /// Takes a window that has no gaps, for a stream that will wait for its fences.
    pub(in crate::allocator) fn claim_window(
        &mut self,
        window: &Window,
        stream: &Arc<Timeline>,
    ) -> Claim {
        let fences = self.fences_under(window);
        let span = &window.span;
        let (mut claimed, mut next) = (NONE, window.anchor);
        while self.chunks[next].end() <= span.start {
            next = self.chunks[next].above;
        }
        while self.chunks[claimed].size < span.end - span.start {
            let piece = self.isolate(next, span.clone());
            match self.chunks[piece].status {
                Status::Parked => self.unpark(piece),
                _ => self.unlist(piece),
            }
            next = self.chunks[piece].above;
            match claimed {
                NONE => claimed = piece,
                _ => self.chunks.join(claimed, piece),
            }
        }
        self.chunks[claimed].status = Status::Claimed;
        for side in [self.chunks[claimed].below, self.chunks[claimed].above] {
            if self.chunks[side].status == Status::Idle {
                self.relist(side, Status::Idle, IDLE);
            }
        }
        Claim { chunk: claimed, home: self.lane_of(Some(stream)), fences }
    }

    fn unpark(&mut self, piece: ChunkId) {
        if let Some(place) = self.parked.iter().position(|parked| parked.chunk == piece) {
            self.parked.remove(place);
        }
    }
}

fn is_ready(status: Status, lane: LaneId) -> bool {
    status == Status::Idle || status.lane() == Some(lane)
}
