//! What a request does when no free block is at hand, from the cheapest remedy to the dearest.

use std::sync::Arc;

use se_base::sync::MutexGuard;
use se_platform::{Code, Error, Result};

use super::heap::{Block, Heap, Reach, Request, Surplus, Window};
use super::supply::Supply;
use super::{BfcAllocator, Exhaustion};
use crate::order::{Fences, Timeline};

type Locked<'a> = MutexGuard<'a, Heap>;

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
    Found((Block, Fences)),
    Retry,
    Wait(Fences),
    Release(Vec<Surplus>),
}

pub(super) struct Miss<'a> {
    allocator: &'a BfcAllocator,
    stream: Option<&'a Arc<Timeline>>,
    caller: Caller,
    bytes: usize,
    request: Request,
    /// The most that may be held. Each refusal by the source lowers it, so retries end.
    ceiling: u64,
    refusal: Option<Error>,
}

impl<'a> Miss<'a> {
    pub(super) fn new(
        allocator: &'a BfcAllocator,
        bytes: usize,
        alignment: usize,
        stream: Option<&'a Arc<Timeline>>,
        caller: Caller,
    ) -> Self {
        let request = Request::new(bytes, alignment);
        Self {
            allocator,
            stream,
            caller,
            bytes,
            request,
            ceiling: allocator.ceiling(),
            refusal: None,
        }
    }

    pub(super) async fn resolve(mut self) -> Result<(Block, Fences)> {
        let allocator = self.allocator;
        if self.request.size > self.ceiling {
            return Err(self.exhaustion(&allocator.books()));
        }
        loop {
            if let Some(found) = self.poll() {
                return Ok(found);
            }
            let mut supply = allocator.shared.lock_supply().await;
            let growth = allocator.options.growth;
            supply.prepare(&*allocator.source, growth, allocator.ceiling(), &allocator.shared.heap);
            match self.step(&mut supply)? {
                Step::Found(found) => return Ok(found),
                Step::Retry => {}
                Step::Wait(fences) => {
                    drop(supply);
                    self.wait(&fences).await?;
                }
                Step::Release(surplus) if self.caller == Caller::Async => {
                    supply.release_in_background(surplus).await?;
                }
                Step::Release(surplus) => supply.release(surplus).1?,
            }
        }
    }

    fn search(&self, heap: &mut Heap) -> Option<(Block, Fences)> {
        let claim = heap.claim_thoroughly(self.request, self.stream)?;
        Some(match self.caller {
            Caller::WarmUp => (heap.abandon(claim), Fences::new()),
            _ => heap.grant(claim, self.bytes),
        })
    }

    /// Asks other streams how far they are, for as long as that frees something and nothing fits.
    fn poll(&self) -> Option<(Block, Fences)> {
        let mut heap = self.allocator.shared.heap.lock();
        if let Some(found) = self.search(&mut heap) {
            return Some(found);
        }
        let mut backlogs = heap.backlogs();
        drop(heap);
        backlogs.retain(|backlog| self.stream.is_none_or(|own| !backlog.first.is_on(own)));
        loop {
            backlogs.retain(|backlog| backlog.advance());
            if backlogs.is_empty() {
                return None;
            }
            if let Some(found) = self.search(&mut self.allocator.shared.heap.lock()) {
                return Some(found);
            }
        }
    }

    /// Work that failed has stopped all the same, and its error is for those who read its results.
    async fn wait(&self, fences: &Fences) -> Result<()> {
        for fence in fences {
            match self.caller {
                Caller::Async => fence.settle().await,
                _ => fence.timeline.wait(fence.number),
            }
            .map_err(|error| {
                let bytes = self.bytes;
                error.context(format_args!("waiting for freed memory to allocate {bytes} bytes"))
            })?;
        }
        Ok(())
    }

    fn step(&mut self, supply: &mut Supply) -> Result<Step> {
        // Another thread may have grown the heap while this one waited for its turn.
        let mut heap = self.allocator.shared.heap.lock();
        if let Some(found) = self.search(&mut heap) {
            return Ok(Step::Found(found));
        }
        let room = self.room(&heap);
        match heap.window(self.request, self.stream, Reach::Ready) {
            Some(window) if window.missing_bytes() <= room => self.map(supply, heap, &window),
            None if self.request.size <= room => self.add_region(supply, heap),
            _ if heap.live_bytes() + self.request.size > self.ceiling => {
                Err(self.exhaustion(&heap))
            }
            window => self.relieve_pressure(supply, heap, window),
        }
    }

    /// The heap cannot simply grow. `ready` is where it would have, if that is by pages.
    fn relieve_pressure(
        &mut self,
        supply: &mut Supply,
        mut heap: Locked<'a>,
        ready: Option<Window>,
    ) -> Result<Step> {
        let room = self.room(&heap);
        let busy = heap.window(self.request, self.stream, Reach::Busy);
        let busy = busy.filter(|window| window.missing_bytes() <= room);
        if let (Some(window), Some(stream)) = (&busy, self.stream) {
            if !window.gaps.is_empty() {
                return self.map(supply, heap, window);
            }
            let claim = heap.claim_window(window, stream);
            return Ok(Step::Found(heap.grant(claim, self.bytes)));
        }
        let busy_fences = busy.map(|window| heap.fences_under(&window));

        let needed = ready.as_ref().map_or(self.request.size, Window::missing_bytes);
        let shortfall = heap.reserved_bytes() + needed - self.ceiling;
        // A source that refuses does not say by how much, so it is given back all that is needed.
        let most = if self.refusal.is_some() { needed.max(shortfall) } else { shortfall };
        let mut surplus = heap.take_surplus(shortfall, most, &ready.map_or(0..0, |w| w.span));
        if surplus.is_empty() {
            let holding = || heap.fence_over_surplus().map(|fence| Fences::from_buf([fence]));
            if let Some(fences) = busy_fences.or_else(holding) {
                return Ok(Step::Wait(fences));
            }
            // With no idle page left, the cheapest window is the one that needs least in all.
            surplus = heap.take_surplus(0, u64::MAX, &(0..0));
        }
        if !surplus.is_empty() {
            return Ok(Step::Release(surplus));
        }
        if self.request.size <= room {
            // Less than a page is left, and a region can use it.
            return self.add_region(supply, heap);
        }
        Err(self.exhaustion(&heap))
    }

    fn room(&self, heap: &Heap) -> u64 {
        self.ceiling.saturating_sub(heap.reserved_bytes())
    }

    fn map(&mut self, supply: &mut Supply, mut heap: Locked<'a>, window: &Window) -> Result<Step> {
        let total = heap.reserved_bytes() + window.missing_bytes();
        for gap in &window.gaps {
            if let Err(error) = MutexGuard::unlocked(&mut heap, || supply.commit(gap.clone())) {
                return self.refused(error, total);
            }
            heap.add_pages(gap.clone());
        }
        Ok(self.search(&mut heap).map_or(Step::Retry, Step::Found))
    }

    fn add_region(&mut self, supply: &mut Supply, mut heap: Locked<'a>) -> Result<Step> {
        let size = supply.region_size(self.request, &heap, self.ceiling, self.room(&heap));
        let take = || supply.take_region(&*self.allocator.source, self.request, size);
        match MutexGuard::unlocked(&mut heap, take) {
            Ok(addresses) => {
                heap.add_region(addresses);
                Ok(self.search(&mut heap).map_or(Step::Retry, Step::Found))
            }
            Err(error) => self.refused(error, heap.reserved_bytes() + self.request.size),
        }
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

    #[cold]
    fn exhaustion(&mut self, heap: &Heap) -> Error {
        let account = Exhaustion {
            requested: self.bytes,
            most_possible: self.allocator.ceiling() as usize,
            stats: heap.stats(self.allocator.limit()),
            largest: heap.largest_allocations(Exhaustion::ALLOCATIONS_NAMED),
            refusal: self.refusal.take(),
        };
        Error::wrap(Code::ResourceExhausted, account)
    }
}
