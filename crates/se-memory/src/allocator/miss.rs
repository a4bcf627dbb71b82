//! What a request does when no free block is at hand, from the cheapest remedy to the dearest.

use std::ops::Range;

use se_base::sync::MutexGuard;
use se_platform::{Code, Error, Result};

use super::BfcAllocator;
use super::backing::{Backing, mapping_bytes};
use super::heap::{Block, Heap, Prefer, Request, Window};
use crate::order::{Fence, Fences};

/// How far a host that runs ahead may make a pool grow: an eighth of its limit, within these bounds.
const SLACK: Range<u64> = 16 << 20..256 << 20;

type Locked<'a> = MutexGuard<'a, Heap>;

/// A block and the work that may still touch it, or nothing for [`Caller::WarmUp`].
type Found = Option<(Block, Fences)>;

/// What the request is for, and what its thread may do.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Caller {
    Blocking,
    /// A future. Its poll may grow the heap, but not wait, record an event or free memory.
    Async,
    /// As `Blocking`, but the block is left free.
    WarmUp,
}

enum Step {
    Done(Found),
    Retry,
    Wait(Fences),
    /// Wait, though there is room to grow.
    Throttle(Fence),
    Release(Vec<Range<u64>>),
}

pub(super) struct Miss<'a> {
    allocator: &'a BfcAllocator,
    request: Request<'a>,
    caller: Caller,
    /// The most that may be held. Each refusal by the source lowers it, so retries end.
    ceiling: u64,
    refusal: Option<Error>,
    may_throttle: bool,
    /// Whether the current step may give idle memory back before it grows the heap.
    may_trade: bool,
    /// Whether every window is compared, as it must be before a refusal.
    is_thorough: bool,
    /// The bytes of the load that it continues, once the heap has been told that it must grow.
    loaded: Option<u64>,
}

impl<'a> Miss<'a> {
    pub(super) fn new(allocator: &'a BfcAllocator, request: Request<'a>, caller: Caller) -> Self {
        Self {
            allocator,
            request,
            caller,
            ceiling: allocator.ceiling(),
            refusal: None,
            may_throttle: caller != Caller::WarmUp,
            may_trade: false,
            is_thorough: false,
            loaded: None,
        }
    }

    pub(super) async fn resolve(mut self) -> Result<Found> {
        let BfcAllocator { shared, source, options, .. } = self.allocator;
        shared.check_process()?;
        if self.request.size > self.ceiling {
            return Err(self.exhaustion(&mut shared.heap.lock()));
        }
        loop {
            if let Some(found) = self.poll_streams() {
                return Ok(found);
            }
            let mut backing = shared.lock_backing().await;
            backing.prepare(&**source, options.growth, self.allocator.ceiling(), &shared.heap);
            let before = self.allocator.usage()[1];
            // A poll gives no memory back, since that may take long.
            self.may_trade = self.caller == Caller::Blocking && self.allocator.may_trade(&backing);
            match self.step(&mut backing)? {
                step @ (Step::Done(_) | Step::Retry) => {
                    let (requested, reserved) = (self.request.bytes, self.allocator.usage()[1]);
                    drop(backing);
                    if reserved > before {
                        tracing::debug!(
                            requested,
                            bytes = reserved - before,
                            reserved,
                            "allocator grew"
                        );
                    }
                    if let Step::Done(found) = step {
                        return Ok(found);
                    }
                }
                Step::Wait(fences) => {
                    drop(backing);
                    self.wait(&fences).await?;
                }
                Step::Throttle(fence) => {
                    drop(backing);
                    self.may_throttle = self.wait(&[fence]).await.is_ok();
                }
                Step::Release(extents) if self.caller == Caller::Async => {
                    backing.release_in_background(extents).await?;
                }
                Step::Release(extents) => backing.release(extents).1?,
            }
        }
    }

    fn search(&self, heap: &mut Heap) -> Option<Found> {
        self.search_at(heap, &(0..0))
    }

    /// Takes `wanted` if the chunk that fits holds it.
    fn search_at(&self, heap: &mut Heap, wanted: &Range<u64>) -> Option<Found> {
        let fit = heap.search(self.request)?;
        let fit = heap.move_fit(fit, wanted);
        if self.caller == Caller::WarmUp {
            heap.keep_warm(fit.1);
            return Some(None);
        }
        Some(Some(heap.allocate_at(fit, self.request)))
    }

    /// Asks other streams how far they are, for as long as that frees something and nothing fits.
    fn poll_streams(&self) -> Option<Found> {
        let mut heap = self.allocator.shared.heap.lock();
        let found = self.search(&mut heap);
        if (found.is_some() || self.exceeds_limit(&heap)) && !heap.should_poll_anyway() {
            return found;
        }
        let mut backlogs = heap.backlogs();
        drop(heap);
        backlogs.retain(|backlog| self.request.stream.is_none_or(|own| !backlog.first.is_on(own)));
        if found.is_some() {
            backlogs.iter_mut().for_each(|backlog| _ = backlog.advance(false));
            return found;
        }
        loop {
            backlogs.retain(|backlog| backlog.advance(self.caller != Caller::Async));
            if backlogs.is_empty() {
                return None;
            }
            if let Some(found) = self.search(&mut self.allocator.shared.heap.lock()) {
                return Some(found);
            }
        }
    }

    /// Work that failed has stopped all the same, and its error is for those who read its results.
    async fn wait(&self, fences: &[Fence]) -> Result<()> {
        for fence in fences {
            match self.caller {
                Caller::Async => fence.settle().await,
                _ => fence.timeline.wait(fence.number),
            }
            .map_err(|error| {
                let bytes = self.request.bytes;
                error.context(format_args!("waiting for freed memory to allocate {bytes} bytes"))
            })?;
        }
        Ok(())
    }

    fn step(&mut self, backing: &mut Backing) -> Result<Step> {
        // Another thread may have grown the heap while this one waited for the backing's lock.
        let mut heap = self.allocator.shared.lock_whole_heap();
        if let Some(found) = self.search(&mut heap) {
            return Ok(Step::Done(found));
        }
        if self.exceeds_limit(&heap) {
            return Err(self.exhaustion(&mut heap));
        }
        let room = self.room(&heap);
        let ready = backing.grows_by_pages().then(|| self.ready_window(&mut heap)).flatten();
        if let Some(window) = ready.as_ref().filter(|window| window.gaps.is_empty()) {
            return Ok(self.take(&mut heap, window));
        }
        let needed = ready.as_ref().map_or(self.request.size, Window::missing_bytes);
        let slack = (self.allocator.ceiling() / 8).clamp(SLACK.start, SLACK.end);
        if self.may_throttle
            && needed <= room
            && let Some(fence) = heap.fence_before_growing(self.request, needed, slack)
        {
            return Ok(Step::Throttle(fence));
        }
        match ready {
            Some(mut window) if needed <= room => {
                let wants_trade = self.excess(&mut heap, needed) > 0;
                if wants_trade && !self.trade(backing, &mut heap, needed, &window.span) {
                    // With nothing to give back, the fewest new pages are best after all.
                    drop(heap);
                    self.may_trade = false;
                    return self.step(backing);
                }
                let loaded = self.loaded(&mut heap);
                if self.refusal.is_none() && self.caller != Caller::WarmUp {
                    heap.map_ahead(&mut window, self.room(&heap), loaded);
                }
                self.map(backing, heap, &window)
            }
            None if needed <= room => self.add_region(backing, heap),
            window => self.relieve_pressure(backing, heap, window),
        }
    }

    /// Whether it cannot fit beside the live blocks, so that nothing but a free could help.
    fn exceeds_limit(&self, heap: &Heap) -> bool {
        heap.live_bytes() + self.request.size > self.ceiling
    }

    /// While whole idle pages go back, what stays free on partly used ones is all that is lost.
    fn ready_window(&self, heap: &mut Heap) -> Option<Window> {
        if self.excess(heap, self.request.size) > 0
            && let Some(window) = heap.ready_window(self.request, Prefer::LeastStranded)
            && window.missing_bytes() <= self.room(heap)
        {
            return Some(window);
        }
        heap.ready_window(self.request, Prefer::FewestPages)
    }

    fn loaded(&mut self, heap: &mut Heap) -> u64 {
        *self.loaded.get_or_insert_with(|| heap.note_growth(self.request))
    }

    /// How much idle memory to give back before growing by `bytes`.
    fn excess(&self, heap: &mut Heap, bytes: u64) -> u64 {
        if self.may_trade { heap.excess(self.request, bytes) } else { 0 }
    }

    /// Gives back idle memory outside `kept`, if growing by `bytes` would leave the pool too large.
    /// Says whether there was any.
    fn trade(
        &self,
        backing: &mut Backing,
        heap: &mut Locked,
        bytes: u64,
        kept: &Range<u64>,
    ) -> bool {
        let idle = match self.excess(heap, bytes) {
            0 => return false,
            excess => heap.take_for_trade(self.request, excess, kept),
        };
        if idle.is_empty() {
            return false;
        }
        let release = || backing.release(idle, &self.allocator.shared.heap).1;
        if let Err(error) = MutexGuard::unlocked(heap, release) {
            tracing::warn!(%error, "could not release idle pages; they stay cached");
        }
        true
    }

    /// Uses a window that has no gaps. Only a request with a stream may take one that is busy.
    fn take(&self, heap: &mut Heap, window: &Window) -> Step {
        if self.caller == Caller::WarmUp {
            heap.keep_warm(window.span.clone());
            return Step::Done(None);
        }
        Step::Done(Some(heap.allocate_window(window, self.request)))
    }

    /// The heap cannot simply grow. `ready` is where it would have, if that is by pages.
    fn relieve_pressure(
        &mut self,
        backing: &mut Backing,
        mut heap: Locked,
        ready: Option<Window>,
    ) -> Result<Step> {
        let room = self.room(&heap);
        let mappable = if backing.grows_by_pages() { room } else { 0 };
        let busy = heap.busy_window(self.request, self.is_thorough);
        let busy = busy.filter(|it| it.missing_bytes() <= mappable);
        let mut busy_fences = None;
        if let Some(window) = &busy {
            let fences = heap.fences_under(window);
            if self.request.stream.is_none() && !fences.is_empty() {
                busy_fences = Some(fences);
            } else if window.gaps.is_empty() {
                return Ok(self.take(&mut heap, window));
            } else {
                return self.map(backing, heap, window);
            }
        }

        let needed = ready.as_ref().map_or(self.request.size, Window::missing_bytes);
        let shortfall = heap.reserved_bytes() + needed - self.ceiling;
        // A source that refuses does not say by how much, so it is given back all that is needed.
        let most = if self.refusal.is_some() { needed.max(shortfall) } else { shortfall };
        let kept = ready.map_or(0..0, |window| window.span);
        let mut idle = heap.take_idle_for(self.request, shortfall, most, &kept);
        if idle.is_empty() {
            let holding = || heap.fence_over_free_extent().map(|fence| Fences::from_iter([fence]));
            if let Some(fences) = busy_fences.or_else(holding) {
                return Ok(Step::Wait(fences));
            }
            // With no idle page left, the cheapest window is the one that needs least in all.
            idle = heap.take_idle_for(self.request, 0, u64::MAX, &(0..0));
        }
        if !idle.is_empty() {
            return Ok(Step::Release(idle));
        }
        if !self.is_thorough && heap.might_hold(self.request, mappable) {
            self.is_thorough = true;
            return Ok(Step::Retry);
        }
        if self.request.size <= room {
            // Less than a page is left, and a region can use it.
            return self.add_region(backing, heap);
        }
        Err(self.exhaustion(&mut heap))
    }

    fn room(&self, heap: &Heap) -> u64 {
        self.ceiling.saturating_sub(heap.reserved_bytes())
    }

    fn map(&mut self, backing: &mut Backing, mut heap: Locked, window: &Window) -> Result<Step> {
        let total = heap.reserved_bytes() + window.missing_bytes();
        let most = mapping_bytes(self.request, total, self.loaded(&mut heap));
        for gap in &window.gaps {
            let commit = || backing.commit(gap, most, self.allocator.ceiling());
            let size = match MutexGuard::unlocked(&mut heap, commit) {
                Ok(Some(size)) => size,
                Ok(None) => return Ok(Step::Retry),
                Err(error) => return self.refused(error, total),
            };
            for start in gap.clone().step_by(size as usize) {
                heap.counts.maps += heap.add_extent(start..gap.end.min(start + size));
            }
        }
        Ok(self.search_at(&mut heap, &window.span).map_or(Step::Retry, Step::Done))
    }

    fn add_region(&mut self, backing: &mut Backing, mut heap: Locked) -> Result<Step> {
        let [tight, roomy] =
            backing.region_sizes(self.request, &heap, self.ceiling, self.room(&heap));
        // Where regions do not go back, they must be large enough to be used again.
        let has_traded = self.trade(backing, &mut heap, tight, &(0..0));
        let is_tight = has_traded || (self.may_trade && !heap.waits_for_streams());
        let size = if is_tight { tight } else { roomy };
        let take = || backing.take_region(&*self.allocator.source, self.request, size);
        match MutexGuard::unlocked(&mut heap, take) {
            Ok(region) => heap.counts.maps += heap.add_extent(region),
            Err(error) => return self.refused(error, heap.reserved_bytes() + self.request.size),
        }
        Ok(self.search(&mut heap).map_or(Step::Retry, Step::Done))
    }

    /// The source would not let the heap grow to `total` bytes.
    fn refused(&mut self, error: Error, total: u64) -> Result<Step> {
        if error.code() != Code::ResourceExhausted {
            return Err(error);
        }
        self.ceiling = self.ceiling.min(total - 1);
        self.refusal = Some(error);
        Ok(Step::Retry)
    }

    fn exhaustion(&mut self, heap: &mut Heap) -> Error {
        self.allocator.exhaustion(self.request.bytes, heap, self.refusal.take())
    }
}
