//! Places for a request that no single chunk holds, across unmapped pages and other streams' work.

use std::ops::Range;

use smallvec::SmallVec;

use super::chunk::{ChunkId, IDLE, NONE, Status};
use super::runs::Run;
use super::{Block, Fit, Heap, Request};
use crate::order::{Fence, Fences, add_fence};

type Spans = SmallVec<[Range<u64>; 2]>;

/// How many runs, and how many stretches of unmapped pages in each, are compared.
const CANDIDATES: usize = 16;

/// This much of a load earns no mapping ahead. A small pool loses enough to partly used pages.
const SMALL_LOAD: u64 = 384 << 20;

/// Adjacent chunks, or parts of them, that would serve a request.
pub struct Window {
    pub span: Range<u64>,
    /// The whole pages under it that need memory first.
    pub gaps: Spans,
    /// A chunk at or below its start, for as long as the heap does not change.
    anchor: ChunkId,
}

/// Which window is the best.
#[derive(Clone, Copy, PartialEq)]
pub enum Prefer {
    FewestPages,
    /// The one that leaves the fewest free bytes on partly used pages, which cannot be given back.
    LeastStranded,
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
    pub fn ready_window(&mut self, request: Request, prefer: Prefer) -> Option<Window> {
        let list = self.list_of(request.stream);
        self.index_for_growth();
        let is_ready = |id: ChunkId| match self.chunks[id].status {
            Status::Unmapped | Status::Idle => true,
            status => status.list() == Some(list),
        };
        let around = |hole: ChunkId| {
            let farthest = |next: fn(&Self, ChunkId) -> ChunkId| {
                let ids = std::iter::successors(Some(hole), |&id| Some(next(self, id)));
                ids.take_while(|&id| is_ready(id)).take(CANDIDATES).last().unwrap_or(hole)
            };
            let first = farthest(|heap, id| heap.chunks[id].below);
            let last = farthest(|heap, id| heap.chunks[id].above);
            Run { span: self.chunks[first].address..self.chunks[last].end(), first }
        };
        let holes = few(self.vacant_runs(request))
            .flat_map(|run| few(self.unmapped.range(run.span.clone())));
        self.best_window(request, holes.map(|(_, &hole)| around(hole)), prefer)
    }

    /// The same, but over any free chunks, whoever's work still uses them. Unless it
    /// `is_thorough`, it compares only a few runs.
    pub fn busy_window(&mut self, request: Request, is_thorough: bool) -> Option<Window> {
        let without_gaps = |span, anchor| {
            Some(Window { span: request.place_in(span)?, gaps: Spans::new(), anchor })
        };
        // In a pipeline the oldest deferred block fits, and is the one that will be idle soonest.
        let oldest = self.deferred_chunks().take(CANDIDATES);
        if let Some(window) =
            oldest.filter_map(|id| without_gaps(self.chunks[id].span(), id)).next()
        {
            return Some(window);
        }
        self.index_sizes();
        self.index_for_growth();
        let mut mapped = self.index.free.at_least(request.size);
        mapped.find_map(|run| without_gaps(run.span.clone(), run.first)).or_else(|| {
            let runs = self.vacant_runs(request).cloned();
            if is_thorough {
                self.best_window(request, runs, Prefer::FewestPages)
            } else {
                self.best_window(request, few(runs), Prefer::FewestPages)
            }
        })
    }

    /// Whether some window might need at most `room` bytes of new pages, if no extent is wholly free.
    /// It then has free memory only at its two ends.
    pub fn might_hold(&mut self, request: Request, room: u64) -> bool {
        self.index_sizes();
        let pages = room & !(self.page_size - 1);
        pages > 0 && request.size <= pages + 2 * self.index.free.largest_bytes()
    }

    /// Those that hold the request, tightest first.
    fn vacant_runs(&self, request: Request) -> impl DoubleEndedIterator<Item = &Run> {
        let runs = self.index.vacant.at_least(request.size);
        runs.filter(move |run| request.place_in(run.span.clone()).is_some())
    }

    /// Among equals, that of the tightest run.
    fn best_window(
        &self,
        request: Request,
        runs: impl Iterator<Item = Run>,
        prefer: Prefer,
    ) -> Option<Window> {
        let mask = self.page_size - 1;
        let partial = |Range { start, end }: Range<u64>| {
            (end - start - (end & !mask).saturating_sub((start + mask) & !mask)) as i64
        };
        let windows = runs.flat_map(|run| {
            let Range { start, end } = run.span;
            self.windows_in(request, run).map(move |window| {
                let left = partial(start..window.span.start) + partial(window.span.end..end);
                let stranded =
                    if prefer == Prefer::LeastStranded { left - partial(start..end) } else { 0 };
                ((stranded, window.missing_bytes(), end - start), window)
            })
        });
        windows.min_by_key(|(cost, _)| *cost).map(|(_, window)| window)
    }

    /// The cheapest window begins or ends where a backed stretch does, so only those are tried.
    fn windows_in(&self, request: Request, run: Run) -> impl Iterator<Item = Window> {
        let holes = |span| self.unmapped.range(span).map(|(_, &id)| self.chunks[id].span());
        let Range { start: low, end: high } = run.span;
        let beginnings = few(holes(low..high)).map(|hole| hole.end);
        let beginning = [low].into_iter().chain(beginnings);
        let beginning =
            beginning.filter_map(move |start| Some(request.place_in(start..high)?.start));
        let ends = few(holes(low..high)).map(|hole| hole.start).chain([high]);
        let ending = ends.filter_map(move |end| {
            let start = end.checked_sub(request.size)? & !(request.alignment - 1);
            (start >= low).then_some(start)
        });
        beginning.chain(ending).map(move |start| {
            let span = start..start + request.size;
            let pages = start & !(self.page_size - 1)..span.end.next_multiple_of(self.page_size);
            let from_the_top = holes(low..pages.end.min(high)).rev();
            let mut gaps: Spans = from_the_top.map_while(|hole| overlap(&hole, &pages)).collect();
            gaps.reverse();
            Window { span, gaps, anchor: run.first }
        })
    }

    /// Makes a window map more than it needs, within `room`, if it continues a load of `loaded` bytes.
    ///
    /// Loading hundreds of tensors then takes about a hundred steps. The heap grows by no more than a 30th of
    /// the load for that, and to no more than that above what will be live.
    pub fn map_ahead(&self, window: &mut Window, room: u64, loaded: u64) {
        let (reserved, missing) = (self.reserved_bytes(), window.missing_bytes());
        let base = reserved.min(self.live_bytes() + (window.span.end - window.span.start));
        let ahead = loaded.saturating_sub(SMALL_LOAD) / 30;
        let extra = (base + ahead).min(reserved + room).saturating_sub(reserved + missing);
        if let Some(gap) = window.gaps.last_mut()
            && let Some((_, &hole)) = self.unmapped.range(..=gap.start).next_back()
        {
            gap.end = self.chunks[hole].end().min(gap.end + (extra & !(self.page_size - 1)));
        }
    }

    /// Another part of the same chunk, if it holds that.
    pub fn move_fit(&self, (id, part): Fit, to: &Range<u64>) -> Fit {
        (id, overlap(&self.chunks[id].span(), to).filter(|both| both == to).unwrap_or(part))
    }

    /// The work that may still touch some addresses, which start in or above chunk `anchor`.
    pub(super) fn fences_over(
        &self,
        anchor: ChunkId,
        span: Range<u64>,
    ) -> impl Iterator<Item = Fence> {
        let end = span.end;
        let chunks = self.chunks.upward(anchor).take_while(move |(_, chunk)| chunk.address < end);
        let busy = chunks.filter(move |(_, chunk)| overlap(&chunk.busy_span(), &span).is_some());
        busy.flat_map(|(id, _)| self.fences_of(id))
    }

    /// The work that may still touch a window.
    pub fn fences_under(&self, window: &Window) -> Fences {
        let mut fences = Fences::new();
        self.fences_over(window.anchor, window.span.clone())
            .for_each(|fence| add_fence(&mut fences, fence));
        fences
    }

    /// Allocates a window that has no gaps, for a stream that will wait for its fences.
    pub fn allocate_window(&mut self, window: &Window, request: Request) -> (Block, Fences) {
        let list = self.list_of(request.stream);
        let fences = self.fences_under(window);
        let span = &window.span;
        let (mut taken, mut next) = (NONE, window.anchor);
        while self.chunks[next].end() <= span.start {
            next = self.chunks[next].above;
        }
        while self.chunks[taken].size < span.end - span.start {
            let piece = self.isolate(next, span.clone());
            match self.chunks[piece].status {
                Status::Deferred => drop(self.undefer(piece)),
                _ => self.remove_free(piece),
            }
            next = self.chunks[piece].above;
            match taken {
                NONE => taken = piece,
                _ => self.chunks.join(taken, piece),
            }
        }
        let live = self.count_allocation(request);
        self.chunks.set_status(taken, live);
        for side in [self.chunks[taken].below, self.chunks[taken].above] {
            if self.chunks[side].status == Status::Idle {
                self.coalesce_again(side, Status::Idle, IDLE);
            }
        }
        (Block { address: span.start, chunk: taken, list }, fences)
    }
}

/// The first few items, and the last.
fn few<T>(mut items: impl DoubleEndedIterator<Item = T>) -> impl Iterator<Item = T> {
    let last = items.next_back();
    items.take(CANDIDATES).chain(last)
}
