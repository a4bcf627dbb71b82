//! A few small blocks that a stream keeps for itself, so that threads do not queue for the heap's lock.
//!
//! The heap counts such a block as live. So whoever needs the truth, or memory, closes every cache first.
//! A cache opens only once its stream has often found the lock taken: one thread alone loses nothing to
//! blocks that do not coalesce.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use se_base::sync::{IS_MODEL, Mutex, MutexGuard};

use super::BfcAllocator;
use super::heap::{Block, Heap};
use super::shared::Shared;
use crate::order::{Fences, StreamTimeline};

const COLLISIONS_TO_OPEN: u32 = if IS_MODEL { 1 } else { 32 };
const MAX_BLOCKS: usize = 16;
/// Work on a larger block takes the device far longer than the lock takes the host.
const MAX_BLOCK_BYTES: usize = 256 << 10;

/// Aligned so that it shares no cache line with another stream's.
#[repr(align(128))]
pub(crate) struct StreamCache {
    /// Weak, since a timeline keeps its device, and so this, until its work has settled.
    stream: Weak<StreamTimeline>,
    /// Changes only under the heap's lock and this cache's, and spares a closed cache the latter.
    is_open: AtomicBool,
    collisions: AtomicU32,
    /// Taken after the heap's lock.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    blocks: VecDeque<Cached>,
    /// The allocations that the heap has not heard of.
    hits: u64,
}

struct Cached {
    block: Block,
    /// What was asked for, which the heap still reports.
    bytes: usize,
    fences: Fences,
}

impl StreamCache {
    pub(crate) fn new(stream: &Arc<StreamTimeline>) -> Arc<Self> {
        let (is_open, collisions, state) = Default::default();
        Arc::new(Self { stream: Arc::downgrade(stream), is_open, collisions, state })
    }

    pub(crate) fn serves(&self, stream: &Arc<StreamTimeline>) -> bool {
        self.stream.as_ptr() == Arc::as_ptr(stream)
    }

    fn lock_if_open(&self) -> Option<MutexGuard<'_, State>> {
        let is_open = || self.is_open.load(Ordering::Relaxed);
        is_open().then(|| self.state.lock()).filter(|_| is_open())
    }

    pub(super) fn take(&self, bytes: usize, alignment: usize) -> Option<(Block, Fences)> {
        let mut state = self.lock_if_open()?;
        let suits = |it: &Cached| {
            it.bytes == bytes && it.block.address().get().is_multiple_of(alignment as u64)
        };
        let place = state.blocks.iter().rposition(suits)?;
        let Cached { block, fences, .. } = state.blocks.remove(place)?;
        state.hits += 1;
        Some((block, fences))
    }

    /// Gives what is to go to the heap instead: this block, the oldest or nothing.
    fn put(&self, freed: Cached) -> Option<Cached> {
        let is_own = freed.fences.iter().all(|it| self.serves(&it.timeline));
        let is_wanted = is_own && freed.bytes <= MAX_BLOCK_BYTES;
        let Some(mut state) = is_wanted.then(|| self.lock_if_open()).flatten() else {
            return Some(freed);
        };
        let is_full = state.blocks.len() == MAX_BLOCKS;
        let oldest = state.blocks.pop_front_if(|_| is_full);
        state.blocks.push_back(freed);
        oldest
    }
}

impl Heap {
    pub(super) fn open_stream_cache(&mut self, cache: &Arc<StreamCache>) {
        // A recording and a wait for a free must each see every one.
        let is_watched = self.recording.is_some() || self.next_free.is_some();
        let _state = cache.state.lock();
        if !is_watched && !cache.is_open.swap(true, Ordering::Relaxed) {
            self.stream_caches.push(cache.clone());
        }
    }

    pub(super) fn close_stream_caches(&mut self) {
        while let Some(cache) = self.stream_caches.pop() {
            let mut state = cache.state.lock();
            cache.is_open.store(false, Ordering::Relaxed);
            cache.collisions.store(0, Ordering::Relaxed);
            self.counts.allocations += std::mem::take(&mut state.hits);
            for Cached { block, mut fences, .. } in state.blocks.drain(..) {
                fences.retain(|fence| !fence.is_settled());
                self.free(block, fences);
            }
        }
    }
}

impl Shared {
    /// The heap, with every block that was freed back in it.
    pub(super) fn lock_whole_heap(&self) -> MutexGuard<'_, Heap> {
        let mut heap = self.heap.lock();
        heap.close_stream_caches();
        heap
    }

    pub(super) fn lock_heap_for(&self, cache: Option<&Arc<StreamCache>>) -> MutexGuard<'_, Heap> {
        self.heap.try_lock().unwrap_or_else(|| {
            let mut heap = self.heap.lock();
            if let Some(cache) = cache
                && cache.collisions.fetch_add(1, Ordering::Relaxed).wrapping_add(1)
                    >= COLLISIONS_TO_OPEN
            {
                heap.open_stream_cache(cache);
            }
            heap
        })
    }
}

impl BfcAllocator {
    /// As [`Self::free_block`], for a block with no label that was allocated as `bytes`.
    pub(crate) fn free_to(
        &self,
        cache: &StreamCache,
        block: Block,
        bytes: usize,
        mut fences: Fences,
    ) {
        fences.retain(|fence| !fence.is_settled());
        if let Some(surplus) = cache.put(Cached { block, bytes, fences }) {
            self.free_block(surplus.block, surplus.fences);
        }
    }

    /// For a stream that is dropped.
    pub(crate) fn retire(&self, cache: &StreamCache) {
        if cache.is_open.load(Ordering::Relaxed) {
            drop(self.shared.lock_whole_heap());
        }
    }
}
