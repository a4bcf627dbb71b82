//! The caching allocator's public face.

use std::fmt;
use std::sync::Arc;

use se_base::sync::{MutexGuard, OnceLock};
use se_base::{Watched, block_on};
use se_platform::{Code, DeviceAddress, Error, Result};

use super::backing::Backing;
use super::heap::{Block, Heap, MIN_BLOCK, Request};
use super::miss::{Caller, Miss};
use super::period::Period;
use super::shared::Shared;
use super::{
    Allocation, AllocationInfo, AllocatorOptions, AllocatorStats, Exhaustion, Growth, Snapshot,
    StreamCache, SubAllocator, Trace, check_alignment, reclaim,
};
use crate::order::{Fences, StreamTimeline};

/// A thread-safe, best-fit allocator that coalesces, caches a [`SubAllocator`]'s memory and knows
/// which streams still use what was freed.
///
/// Blocks are multiples of 256 bytes, aligned to at least that. Allocating and freeing take constant
/// time and reach no driver once the cache is warm. Memory goes back to the source when it has
/// [gone unused](AllocatorOptions::release_after), when it is needed elsewhere, on [`Self::trim`], and
/// when the allocator is dropped. That drop waits for the work that uses freed blocks, and leaks them
/// if the device cannot say that it has stopped.
pub struct BfcAllocator {
    pub(super) shared: Arc<Shared>,
    pub(super) source: Arc<dyn SubAllocator>,
    pub(super) options: AllocatorOptions,
    bounds: OnceLock<Bounds>,
    observer: Option<fn(DeviceAddress, usize)>,
}

struct Bounds {
    limit: usize,
    /// The limit or the source's capacity, whichever is less, rounded down to whole blocks.
    ceiling: u64,
}

impl BfcAllocator {
    /// Makes an allocator that holds nothing yet.
    pub fn new(source: impl SubAllocator + 'static, options: AllocatorOptions) -> Self {
        let period = options.release_after.filter(|_| options.growth != Growth::Arena);
        Self {
            shared: Shared::new(period.map(Period::new)),
            observer: source.block_observer(),
            source: Arc::new(source),
            options,
            bounds: OnceLock::new(),
        }
    }

    /// Allocates `bytes` at a multiple of `alignment`, until the result is dropped.
    ///
    /// No queued work touches the memory, and its contents are arbitrary. Zero bytes gives a null
    /// address and counts as nothing. It may wait for streams that use freed blocks: near the limit,
    /// or if those blocks have made the cache much larger than what is live.
    ///
    /// # Errors
    /// `InvalidArgument` if `alignment` is not a power of two. `ResourceExhausted`, with an
    /// [`Exhaustion`] as its detail, if neither waiting nor releasing the cache
    /// makes room. The source's error, or a failed wait's. The allocator stays usable after each.
    pub fn allocate(&self, bytes: usize, alignment: usize) -> Result<Allocation<'_>> {
        Ok(Allocation::borrowing(self, self.allocate_idle(bytes, alignment)?))
    }

    /// As [`Self::allocate`], but the result keeps the allocator alive instead of borrowing it.
    ///
    /// # Errors
    /// As [`Self::allocate`].
    pub fn allocate_owned(
        self: &Arc<Self>,
        bytes: usize,
        alignment: usize,
    ) -> Result<Allocation<'static>> {
        Ok(Allocation::sharing(self.clone(), self.allocate_idle(bytes, alignment)?))
    }

    fn allocate_idle(&self, bytes: usize, alignment: usize) -> Result<Option<Block>> {
        if bytes == 0 {
            return check_alignment(alignment).map(|()| None);
        }
        Ok(Some(self.allocate_block(bytes, alignment, None)?.0))
    }

    /// Grows now, if need be, until one idle block has `bytes`, so that later requests need not.
    ///
    /// It counts as no allocation. The memory stays however long it goes unused, until [`Self::trim`].
    ///
    /// # Errors
    /// As [`Self::allocate`].
    pub fn warm_up(&self, bytes: usize) -> Result<()> {
        if bytes > 0 {
            block_on(Miss::new(self, Request::new(bytes, 1, None), Caller::WarmUp).resolve())?;
        }
        Ok(())
    }

    /// Returns every wholly idle page and region to the source, and says how many bytes that was.
    ///
    /// It asks streams how far they are, and leaves alone what they still use. It does not wait for
    /// them, though a driver may when it is given memory back.
    pub fn trim(&self) -> usize {
        if self.shared.check_process().is_err() {
            return 0;
        }
        let backlogs = self.shared.lock_whole_heap().backlogs();
        for mut backlog in backlogs {
            while backlog.advance(true) {}
        }
        let backing = block_on(self.shared.lock_backing());
        let idle = self.shared.heap.lock().take_idle(0, u64::MAX, &(0..0));
        let (bytes, outcome) = backing.release(idle);
        tracing::debug!(bytes, "allocator trimmed");
        if let Err(error) = outcome {
            tracing::warn!(%error, "could not release idle pages; they stay cached");
        }
        bytes as usize
    }

    /// Resolves once a block has been freed after this call, or the allocator is gone.
    ///
    /// To wait for memory that another task holds, call this, try to allocate again, and await it
    /// only if that fails too. No free is then missed.
    pub fn next_free(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut heap = self.shared.lock_whole_heap();
        let freed = heap.next_free.get_or_insert_with(|| Arc::new(Watched::new(false))).clone();
        async move { freed.until(0, |freed| freed.then_some(())).await }
    }

    /// The most bytes that it may hold from its source.
    pub fn limit(&self) -> usize {
        self.bounds().limit
    }

    /// Its figures now. This asks no driver.
    pub fn stats(&self) -> AllocatorStats {
        let limit = self.limit();
        self.shared.lock_whole_heap().stats(limit)
    }

    /// The live allocation that contains an address, a buffer's included. This visits every block.
    pub fn allocation_at(&self, address: DeviceAddress) -> Option<AllocationInfo> {
        self.shared.lock_whole_heap().allocation_at(address.get())
    }

    /// Every block, live or not, and the figures of the same moment.
    pub fn snapshot(&self) -> Snapshot {
        let limit = self.limit();
        let mut heap = self.shared.lock_whole_heap();
        Snapshot::new(heap.stats(limit), heap.segments())
    }

    /// Starts to note every allocation and free in memory, beginning with the allocations now live.
    ///
    /// A recording already under way is discarded.
    pub fn start_recording(&self) {
        self.shared.lock_whole_heap().start_recording();
    }

    /// Ends the recording, and gives it if there was one.
    pub fn stop_recording(&self) -> Option<Trace> {
        self.shared.heap.lock().recording.take().map(Trace::recorded)
    }

    fn bounds(&self) -> &Bounds {
        self.bounds.get_or_init(|| {
            let limit = self.options.limit.unwrap_or_else(|| self.source.default_limit());
            let most = limit.min(self.source.capacity()).min(isize::MAX as usize);
            Bounds { limit, ceiling: most as u64 / MIN_BLOCK * MIN_BLOCK }
        })
    }

    /// Whether idle memory may go back before the pool grows. It calls the source.
    pub(super) fn may_trade(&self, backing: &Backing) -> bool {
        self.options.release_before_growing
            && (backing.grows_by_pages() || self.source.frees_regions_at_once())
    }

    pub(crate) fn ceiling(&self) -> u64 {
        self.bounds().ceiling
    }

    /// Allocates a block, and gives the fences that its first use must follow.
    ///
    /// Without a stream there are none. With one they are that stream's, or under pressure anyone's.
    pub(crate) fn allocate_block(
        &self,
        bytes: usize,
        alignment: usize,
        stream: Option<&Arc<StreamTimeline>>,
    ) -> Result<(Block, Fences)> {
        self.allocate_through(None, bytes, alignment, stream)
    }

    /// As [`Self::allocate_block`], with the stream's cache.
    pub(crate) fn allocate_through(
        &self,
        cache: Option<&Arc<StreamCache>>,
        bytes: usize,
        alignment: usize,
        stream: Option<&Arc<StreamTimeline>>,
    ) -> Result<(Block, Fences)> {
        check_alignment(alignment)?;
        let request = Request::new(bytes, alignment, stream);
        self.block_at_hand(cache, request)
            .map_or_else(|| block_on(self.allocate_after_miss(request, Caller::Blocking)), Ok)
            .inspect(|(block, _)| self.declare(block, bytes))
    }

    /// As [`Self::allocate_through`], but pending where that would wait. A poll may grow the heap.
    pub(crate) async fn allocate_block_async(
        &self,
        cache: Option<&Arc<StreamCache>>,
        bytes: usize,
        alignment: usize,
        stream: Option<&Arc<StreamTimeline>>,
    ) -> Result<(Block, Fences)> {
        check_alignment(alignment)?;
        let request = Request::new(bytes, alignment, stream);
        match self.block_at_hand(cache, request) {
            Some(found) => Ok(found),
            None => self.allocate_after_miss(request, Caller::Async).await,
        }
        .inspect(|(block, _)| self.declare(block, bytes))
    }

    #[inline]
    fn block_at_hand(
        &self,
        cache: Option<&Arc<StreamCache>>,
        request: Request<'_>,
    ) -> Option<(Block, Fences)> {
        let own = cache.and_then(|cache| cache.take(request.bytes, request.alignment as usize));
        own.or_else(|| self.shared.lock_heap_for(cache).allocate(request))
    }

    #[inline]
    fn declare(&self, block: &Block, bytes: usize) {
        if let Some(observer) = self.observer {
            observer(block.address(), bytes);
        }
    }

    async fn allocate_after_miss(
        &self,
        request: Request<'_>,
        caller: Caller,
    ) -> Result<(Block, Fences)> {
        let found = Miss::new(self, request, caller).resolve().await;
        if self.shared.heap.lock().should_start_reclaiming() {
            reclaim::start(&self.shared);
        }
        Ok(found?.expect("only a warm-up takes no block"))
    }

    /// Frees a block that the work behind `fences` may still touch. It neither waits nor polls.
    pub(crate) fn free_block(&self, block: Block, mut fences: Fences) {
        fences.retain(|fence| !fence.is_settled());
        self.free_with(|heap| heap.free(block, fences));
    }

    /// Lets `free` make memory available, and then tells those who wait for some.
    #[inline]
    pub(super) fn free_with(&self, free: impl FnOnce(&mut Heap)) {
        let mut heap = self.shared.heap.lock();
        free(&mut heap);
        let should_reclaim = heap.should_start_reclaiming();
        announce_free(heap);
        if should_reclaim {
            reclaim::start(&self.shared);
        }
    }

    pub(super) fn exhaustion(
        &self,
        requested: usize,
        heap: &mut Heap,
        refusal: Option<Error>,
    ) -> Error {
        let account = Exhaustion {
            requested,
            most_possible: self.ceiling() as usize,
            stats: heap.stats(self.limit()),
            largest: heap.largest_allocations(Exhaustion::ALLOCATIONS_NAMED),
            refusal,
        };
        Error::wrap(Code::ResourceExhausted, account)
    }

    /// Names a live block in snapshots and in accounts of exhaustion.
    pub(crate) fn set_label(&self, block: &Block, label: &'static str) {
        self.shared.heap.lock().set_label(block, label);
    }
}

/// Unlocks the heap, and then wakes those who await [`BfcAllocator::next_free`].
fn announce_free(mut heap: MutexGuard<'_, Heap>) {
    if let Some(freed) = heap.next_free.take() {
        drop(heap);
        let mut freed = freed.lock();
        *freed = true;
        freed.wake(0);
    }
}

impl Drop for BfcAllocator {
    fn drop(&mut self) {
        if self.shared.check_process().is_err() {
            return std::mem::forget((self.shared.clone(), self.source.clone()));
        }
        *self.shared.period.lock() = None;
        self.shared.closed.notify_all();
        let backlogs = self.shared.lock_whole_heap().backlogs();
        let waited =
            backlogs.iter().try_for_each(|backlog| backlog.first.timeline.wait(backlog.last));
        announce_free(self.shared.heap.lock());
        // A background thread may outlive this, and is left nothing to keep alive.
        let mut guard = block_on(self.shared.lock_backing());
        let _heap = std::mem::replace(&mut *self.shared.heap.lock(), Heap::new());
        let backing = std::mem::take(&mut *guard);
        if let Err(error) = waited {
            tracing::warn!(%error, "leaking an allocator's memory, which work may still touch");
            std::mem::forget((backing, self.source.clone()));
        }
    }
}

impl fmt::Debug for BfcAllocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BfcAllocator").field("stats", &self.stats()).finish_non_exhaustive()
    }
}
