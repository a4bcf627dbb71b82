//! Places for a request that no single chunk holds, across unmapped pages and other streams' work.

use std::ops::Range;

use smallvec::SmallVec;

use super::chunk::{ChunkId, IDLE, NONE, Status};
use super::{Block, Heap, Request};
use crate::order::{Fences, add_fence};

type Spans = SmallVec<[Range<u64>; 2]>;

/// Adjacent chunks, or parts of them, that would serve a request.
pub struct Window {
    pub span: Range<u64>,
    /// The whole pages under it that need memory first.
    pub gaps: Spans,
    /// A chunk at or below its start, for as long as the heap does not change.
    anchor: ChunkId,
}

impl Window {
    pub fn missing_bytes(&self) -> u64 {
        self.gaps.iter().map(|gap| gap.end - gap.start).sum()
    }
}

pub(super) fn overlap(one: &Range<u64>, other: &Range<u64>) -> Option<Range<u64>> {
    Some(one.start.max(other.start)..one.end.min(other.end)).filter(|both| !both.is_empty())
}

impl Heap {
    /// The best window over unmapped pages and chunks that the request's stream can use at once.
    ///
    /// It follows a [`Self::search`] that found nothing.
    pub fn ready_window(&mut self, request: Request) -> Option<Window> {
        let list = self.list_of(request.stream);
        let is_unmapped = |status| status == Status::Unmapped;
        let covers = |status: Status| {
            is_unmapped(status) || status == Status::Idle || status.list() == Some(list)
        };
        self.best_window(request, self.unmapped.values().copied(), covers, is_unmapped)
    }

    /// The same, but over any free chunks, whoever's work still uses them.
    pub fn busy_window(&self, request: Request) -> Option<Window> {
        // In a pipeline the oldest deferred block fits, and is the one that will be idle soonest.
        let deferred = || self.deferred.iter().map(|entry| entry.chunk);
        let oldest = deferred().find_map(|anchor| {
            let span = request.place_in(self.chunks[anchor].span())?;
            Some(Window { span, gaps: Spans::new(), anchor })
        });
        oldest.or_else(|| {
            let seeds =
                deferred().chain(self.pending_chunks()).chain(self.unmapped.values().copied());
            let covers = |status: Status| status.is_free() || status == Status::Unmapped;
            self.best_window(request, seeds, covers, |status| status != Status::Idle)
        })
    }

    /// The window that needs the fewest new pages, and among those the tightest.
    ///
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
                holes.extend((chunk.status == Status::Unmapped).then(|| chunk.span()));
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
        let lowest = request.place_in(run.clone())?.start;
        let beginning =
            holes.iter().filter_map(|hole| Some(request.place_in(hole.end..run.end)?.start));
        let ends = holes.iter().map(|hole| hole.start).chain([run.end]);
        let ending = ends.filter_map(|end| {
            let start = end.checked_sub(request.size)? & !(request.alignment - 1);
            (start >= lowest).then_some(start)
        });
        let windows = [lowest].into_iter().chain(beginning).chain(ending).map(|start| {
            let span = start..start + request.size;
            let pages = start & !(self.page_size - 1)..span.end.next_multiple_of(self.page_size);
            let gaps = holes.iter().filter_map(|hole| overlap(hole, &pages)).collect();
            Window { span, gaps, anchor }
        });
        windows.min_by_key(Window::missing_bytes)
    }

    /// Makes a window map more than it needs, within `room`, if the heap is large and nearly all live.
    ///
    /// Loading hundreds of tensors then takes tens of steps. The heap grows by no more than a
    /// sixteenth for that, and to no more than a sixteenth above what will be live.
    pub fn map_ahead(&self, window: &mut Window, room: u64) {
        let (reserved, missing) = (self.reserved_bytes(), window.missing_bytes());
        let base = reserved.min(self.live_bytes() + (window.span.end - window.span.start));
        let extra = (base + base / 16).min(reserved + room).saturating_sub(reserved + missing);
        if let Some(gap) = window.gaps.last_mut()
            && let Some((_, &hole)) = self.unmapped.range(..=gap.start).next_back()
        {
            gap.end = self.chunks[hole].end().min(gap.end + (extra & !(self.page_size - 1)));
        }
    }

    /// The work that may still touch a window.
    pub fn fences_under(&self, window: &Window) -> Fences {
        let mut fences = Fences::new();
        for (id, fence) in self.fences() {
            let chunk = &self.chunks[id];
            let part = overlap(&chunk.span(), &window.span);
            if part.is_some_and(|part| chunk.status.within(part) != Status::Idle) {
                add_fence(&mut fences, fence);
            }
        }
        fences
    }

    /// Allocates a window that has no gaps, for a stream that will wait for its fences.
    pub fn allocate_window(&mut self, window: &Window, request: Request) -> (Block, Fences) {
        let fences = self.fences_under(window);
        let span = &window.span;
        let (mut taken, mut next) = (NONE, window.anchor);
        while self.chunks[next].end() <= span.start {
            next = self.chunks[next].above;
        }
        while self.chunks[taken].size < span.end - span.start {
            let piece = self.isolate(next, span.clone());
            match self.chunks[piece].status {
                Status::Deferred => drop(self.deferred.remove(self.place_in_deferred(piece))),
                _ => self.remove_free(piece),
            }
            next = self.chunks[piece].above;
            match taken {
                NONE => taken = piece,
                _ => self.chunks.join(taken, piece),
            }
        }
        self.chunks[taken].status = self.count_allocation(request);
        for side in [self.chunks[taken].below, self.chunks[taken].above] {
            if self.chunks[side].status == Status::Idle {
                self.coalesce_again(side, Status::Idle, IDLE);
            }
        }
        (Block { address: span.start, chunk: taken, list: self.list_of(request.stream) }, fences)
    }
}
