//! The caching allocator's public face.

use std::fmt;
use std::sync::Arc;

use se_base::sync::{MutexGuard, OnceLock};
use se_base::{Watched, block_on};
use se_platform::{DeviceAddress, Result};

use super::heap::{Block, GRAIN, Heap, Request};
use super::miss::{Caller, Miss};
use super::shared::Shared;
use super::{
    Allocation, AllocationInfo, AllocatorOptions, AllocatorStats, Snapshot, SubAllocator, Trace,
    check_alignment,
};
use crate::order::{Fences, Timeline};

/// A thread-safe, best-fit allocator that coalesces, caches a [`SubAllocator`]'s memory and knows
/// which streams still use what was freed.
///
/// Blocks are multiples of 256 bytes, aligned to at least that. Allocating and freeing take constant
/// time and reach no driver once the cache is warm. Memory goes back to the source when it is
/// needed elsewhere, on [`Self::trim`], and when the allocator is dropped. That drop waits for the
/// work that uses freed blocks, and leaks them if the device cannot say that it has stopped.
pub struct BfcAllocator {
    pub(super) shared: Arc<Shared>,
    pub(super) source: Arc<dyn SubAllocator>,
    pub(super) options: AllocatorOptions,
    bounds: OnceLock<Bounds>,
}

struct Bounds {
    limit: usize,
    /// The limit or the source's capacity, whichever is less, in whole grains.
    ceiling: u64,
}

impl BfcAllocator {
    /// Makes an allocator that holds nothing yet, and has not called its source.
    pub fn new(source: impl SubAllocator + 'static, options: AllocatorOptions) -> Self {
        Self { shared: Shared::new(), source: Arc::new(source), options, bounds: OnceLock::new() }
    }

    /// Allocates `bytes` at a multiple of `alignment`, until the result is dropped.
    ///
    /// No queued work touches the memory, and its contents are arbitrary. Zero bytes gives a null
    /// address and counts as nothing. Near the limit this may wait for streams that use freed blocks.
    ///
    /// # Errors
    /// `InvalidArgument` if `alignment` is not a power of two. `ResourceExhausted`, with an
    /// [`Exhaustion`](super::Exhaustion) as its detail, if neither waiting nor releasing the cache
    /// makes room. The source's error, or a failed wait's. The allocator stays usable after each.
    #[inline]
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

    #[inline]
    fn allocate_idle(&self, bytes: usize, alignment: usize) -> Result<Option<Block>> {
        if bytes == 0 {
            return check_alignment(alignment).map(|()| None);
        }
        self.allocate_block_for(bytes, alignment, None, |block, _| Some(block))
    }

    /// Grows now, if need be, until one idle block has `bytes`, so that later requests need not.
    ///
    /// It counts as no allocation.
    ///
    /// # Errors
    /// As [`Self::allocate`].
    pub fn warm_up(&self, bytes: usize) -> Result<()> {
        if bytes > 0 {
            block_on(Miss::new(self, bytes, 1, None, Caller::WarmUp).resolve())?;
        }
        Ok(())
    }

    /// Returns every wholly idle page and region to the source, and says how many bytes that was.
    ///
    /// It asks streams how far they are, and leaves alone what they still use. It does not wait for
    /// them, though a driver may when it is given memory back.
    pub fn trim(&self) -> usize {
        let backlogs = self.books().backlogs();
        for mut backlog in backlogs {
            while backlog.advance() {}
        }
        let supply = block_on(self.shared.lock_supply());
        let surplus = self.shared.heap.lock().take_surplus(0, u64::MAX, &(0..0));
        let (bytes, outcome) = supply.release(surplus);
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
        let mut heap = self.shared.heap.lock();
        let freed = heap.next_free.get_or_insert_with(|| Arc::new(Watched::new(false))).clone();
        async move { freed.until(0, |freed| freed.then_some(())).await }
    }

    /// The most bytes that it may hold from its source.
    pub fn limit(&self) -> usize {
        self.bounds().limit
    }

    /// Its figures now. This visits every free block, and asks no driver.
    pub fn stats(&self) -> AllocatorStats {
        let limit = self.limit();
        self.books().stats(limit)
    }

    /// The live allocation that contains an address, a buffer's included. This visits every block.
    pub fn allocation_at(&self, address: DeviceAddress) -> Option<AllocationInfo> {
        self.books().allocation_at(address.get())
    }

    /// Every block, live or not, and the figures of the same moment.
    pub fn snapshot(&self) -> Snapshot {
        let limit = self.limit();
        let heap = self.books();
        Snapshot::new(heap.stats(limit), heap.segments())
    }

    /// Starts to note every allocation and free in memory, beginning with the allocations now live.
    ///
    /// A recording already under way is discarded.
    pub fn start_recording(&self) {
        self.books().start_recording();
    }

    /// Ends the recording, and gives it if there was one.
    pub fn stop_recording(&self) -> Option<Trace> {
        self.shared.heap.lock().stop_recording().map(Trace::recorded)
    }

    /// The heap, with no free left unfinished.
    pub(super) fn books(&self) -> MutexGuard<'_, Heap> {
        let mut heap = self.shared.heap.lock();
        heap.catch_up();
        heap
    }

    fn bounds(&self) -> &Bounds {
        self.bounds.get_or_init(|| {
            let limit = self.options.limit.unwrap_or_else(|| self.source.default_limit());
            let most = limit.min(self.source.capacity()).min(isize::MAX as usize);
            Bounds { limit, ceiling: most as u64 / GRAIN * GRAIN }
        })
    }

    pub(super) fn ceiling(&self) -> u64 {
        self.bounds().ceiling
    }

    /// Allocates a block, and gives the fences that its first use must follow.
    ///
    /// Without a stream there are none. With one they are that stream's, or under pressure anyone's.
    #[inline]
    pub(crate) fn allocate_block(
        &self,
        bytes: usize,
        alignment: usize,
        stream: Option<&Arc<Timeline>>,
    ) -> Result<(Block, Fences)> {
        self.allocate_block_for(bytes, alignment, stream, |block, fences| (block, fences))
    }

    /// [`Self::allocate_block`], with the block's owner built where it is returned and never moved.
    #[inline(always)]
    pub(crate) fn allocate_block_for<Owner>(
        &self,
        bytes: usize,
        alignment: usize,
        stream: Option<&Arc<Timeline>>,
        own: impl FnOnce(Block, Fences) -> Owner,
    ) -> Result<Owner> {
        check_alignment(alignment)?;
        let mut heap = self.shared.heap.lock();
        let Some(claim) = heap.claim_quickly(Request::new(bytes, alignment), stream) else {
            drop(heap);
            let (block, fences) = self.allocate_after_miss(bytes, alignment, stream)?;
            return Ok(own(block, fences));
        };
        let (block, fence) = heap.grant(claim, bytes);
        drop(heap);
        // Two calls, so that neither list is built elsewhere and then copied.
        Ok(match fence {
            Some(fence) => own(block, Fences::from_buf([fence])),
            None => own(block, Fences::new()),
        })
    }

    /// As [`Self::allocate_block`], but pending where that would wait. A poll may grow the heap.
    #[allow(dead_code, reason = "the asynchronous buffer constructors are its callers")]
    pub(crate) async fn allocate_block_async(
        &self,
        bytes: usize,
        alignment: usize,
        stream: Option<&Arc<Timeline>>,
    ) -> Result<(Block, Fences)> {
        check_alignment(alignment)?;
        {
            let mut heap = self.shared.heap.lock();
            if let Some(claim) = heap.claim_quickly(Request::new(bytes, alignment), stream) {
                return Ok(heap.grant(claim.into(), bytes));
            }
        }
        Miss::new(self, bytes, alignment, stream, Caller::Async).resolve().await
    }

    #[cold]
    fn allocate_after_miss(
        &self,
        bytes: usize,
        alignment: usize,
        stream: Option<&Arc<Timeline>>,
    ) -> Result<(Block, Fences)> {
        let before = tracing::enabled!(tracing::Level::DEBUG).then(|| self.usage()[1]);
        let granted =
            block_on(Miss::new(self, bytes, alignment, stream, Caller::Blocking).resolve())?;
        let reserved = self.usage()[1];
        if let Some(before) = before.filter(|&before| reserved > before) {
            tracing::debug!(
                requested = bytes,
                bytes = reserved - before,
                reserved,
                "allocator grew"
            );
        }
        Ok(granted)
    }

    /// Frees a block that the work behind `fences` may still touch. It neither waits nor polls.
    #[inline]
    pub(crate) fn free_block(&self, block: Block, mut fences: Fences) {
        fences.retain(|fence| !fence.is_settled());
        let mut heap = self.shared.heap.lock();
        if fences.len() > 1 {
            heap.park(block, fences);
        } else if let Some(fence) = fences.pop() {
            heap.free_after(block, fence);
        } else {
            heap.free(block, 0);
        }
        announce_free(heap);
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
        let backlogs = self.books().backlogs();
        let waited =
            backlogs.iter().try_for_each(|backlog| backlog.first.timeline.wait(backlog.last));
        announce_free(self.shared.heap.lock());
        let supply = std::mem::take(&mut *block_on(self.shared.lock_supply()));
        if let Err(error) = waited {
            tracing::warn!(%error, "leaking an allocator's memory, which work may still touch");
            std::mem::forget((supply, self.source.clone()));
        }
    }
}

impl fmt::Debug for BfcAllocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BfcAllocator").field("stats", &self.stats()).finish_non_exhaustive()
    }
}
