//! Each stream's free list, and its reuse once the stream is gone.

use std::sync::Arc;

use super::Heap;
use super::bins::Bins;
use super::chunk::{ChunkId, IDLE, ListId};
use super::lazy_queue::LazyQueue;
use crate::order::{Fence, StreamTimeline};

/// Looking at several lists for each that is added keeps those of streams that are gone few.
pub(super) const CHECKS_PER_NEW_LIST: usize = 4;

/// The free chunks that one stream may use at once, and those that wait for it.
#[derive(Default)]
pub(super) struct FreeList {
    pub(super) bins: Bins,
    /// `None` for the idle list, and for an unused one.
    timeline: Option<Arc<StreamTimeline>>,
    /// Whether the stream has allocated, so that live blocks may name the list.
    has_allocated: bool,
    /// What the stream's work may touch of the chunks in the bins.
    pub(super) pending_bytes: u64,
    /// The size of the deferred chunks that wait for it.
    pub(super) deferred_bytes: u64,
    /// Whether it is among the heap's busy lists.
    pub(super) is_busy: bool,
    /// The deferred chunks that wait for this stream alone, each after the number of its work.
    pub(super) adoptable: LazyQueue<(u64, ChunkId)>,
    /// The same for the other chunks that wait for it, pending or deferred.
    pub(super) waiting: LazyQueue<(u64, ChunkId)>,
    /// No number in those two is higher.
    pub(super) last: u64,
    /// Pending chunks with idle memory at an end, after `false` if a whole extent lies there.
    pub(super) with_idle_ends: LazyQueue<(bool, ChunkId)>,
    /// Pending chunks that may have an idle neighbour.
    pub(super) beside_idle: LazyQueue<ChunkId>,
    /// No work after this number touches what has been in the list since before the current period.
    pub(super) last_before_period: u64,
}

impl FreeList {
    pub(super) fn serves(&self, stream: &Arc<StreamTimeline>) -> bool {
        self.timeline.as_ref().is_some_and(|own| Arc::ptr_eq(own, stream))
    }

    pub(super) fn settled(&self) -> u64 {
        self.timeline.as_ref().map_or(u64::MAX, |own| own.settled())
    }

    pub(super) fn has_settled(&self, number: u64) -> bool {
        self.settled() >= number
    }

    pub(super) fn fence_at(&self, number: u64) -> Option<Fence> {
        Some(Fence { timeline: self.timeline.clone()?, number })
    }

    /// The stream's work up to a number, unless that has settled.
    pub(super) fn fence(&self, number: u64) -> Option<Fence> {
        if self.has_settled(number) { None } else { self.fence_at(number) }
    }

    /// A stream that allocates keeps its list until nothing else remembers it. One that only uses blocks
    /// does not, or two pools would each wait for the other to forget it.
    fn may_go_once_empty(&self) -> bool {
        self.timeline.as_ref().is_some_and(|own| !self.has_allocated || Arc::strong_count(own) == 1)
    }

    /// How much free memory waits for the stream.
    pub(super) fn held_bytes(&self) -> u64 {
        self.pending_bytes + self.deferred_bytes
    }
}

impl Heap {
    /// The list of the stream that a request is for.
    pub(super) fn list_of(&mut self, stream: Option<&Arc<StreamTimeline>>) -> ListId {
        let Some(stream) = stream else { return IDLE };
        let id = self.known_list(stream).unwrap_or_else(|| {
            self.free_unneeded_lists(CHECKS_PER_NEW_LIST);
            self.add_list(stream)
        });
        self.lists[id as usize].has_allocated = true;
        id
    }

    pub(super) fn known_list(&self, stream: &Arc<StreamTimeline>) -> Option<ListId> {
        self.list_ids.get(&Arc::as_ptr(stream).addr()).copied()
    }

    #[cold]
    pub(super) fn add_list(&mut self, stream: &Arc<StreamTimeline>) -> ListId {
        let id = self.unused_lists.pop().unwrap_or_else(|| {
            self.lists.push(FreeList::default());
            (self.lists.len() - 1) as ListId
        });
        let list = &mut self.lists[id as usize];
        (list.timeline, list.has_allocated) = (Some(stream.clone()), false);
        (list.last, list.last_before_period) = (0, 0);
        self.list_ids.insert(Arc::as_ptr(stream).addr(), id);
        id
    }

    /// Looks at the next `count` lists, and frees those that nothing needs any more.
    pub(super) fn free_unneeded_lists(&mut self, count: usize) {
        for _ in 0..count.min(self.lists.len()) {
            self.last_list_checked = (self.last_list_checked + 1) % self.lists.len();
            let id = self.last_list_checked;
            if !self.lists[id].may_go_once_empty() {
                continue;
            }
            self.settle(id as ListId, IDLE);
            let is_empty = self.lists[id].held_bytes() == 0;
            if let Some(gone) = self.lists[id].timeline.take_if(|_| is_empty) {
                self.list_ids.remove(&Arc::as_ptr(&gone).addr());
                self.unused_lists.push(id as ListId);
            }
        }
    }
}
