//! Free memory that waits for streams, and how it becomes idle.

use std::sync::Arc;

use smallvec::SmallVec;

use super::bins::Bins;
use super::chunk::{Chunk, ChunkId, IDLE, ListId, Status};
use super::{Fit, Heap, Request};
use crate::order::{Fence, Fences, StreamTimeline};

/// The free chunks that one stream may use at once.
pub(super) struct FreeList {
    pub(super) bins: Bins,
    /// `None` for the idle list, and for one whose stream is gone.
    timeline: Option<Arc<StreamTimeline>>,
    /// No work after this number touches what has been in the list since before the current period.
    pub(super) last_before_period: u64,
}

impl FreeList {
    pub(super) fn new(timeline: Option<Arc<StreamTimeline>>) -> Self {
        Self { bins: Bins::new(), timeline, last_before_period: 0 }
    }

    pub(super) fn serves(&self, stream: &Arc<StreamTimeline>) -> bool {
        self.timeline.as_ref().is_some_and(|own| Arc::ptr_eq(own, stream))
    }

    pub(super) fn has_settled(&self, number: u64) -> bool {
        self.timeline.as_ref().is_none_or(|own| own.settled() >= number)
    }

    /// Whether nothing but this list remembers the stream.
    fn is_orphaned(&self) -> bool {
        self.timeline.as_ref().is_some_and(|own| Arc::strong_count(own) == 1)
    }
}

pub(super) struct Deferred {
    pub(super) chunk: ChunkId,
    pub(super) fences: Fences,
}

impl Deferred {
    pub(super) fn is_settled(&self) -> bool {
        self.fences.iter().all(Fence::is_settled)
    }
}

/// The earliest and the latest number on one stream that free memory waits for.
pub struct Backlog {
    pub first: Fence,
    pub last: u64,
    /// How much free memory that is.
    pub bytes: u64,
}

pub type Backlogs = SmallVec<[Backlog; 4]>;

impl Backlog {
    /// Asks the device about the earliest number, and moves past it if it has settled.
    ///
    /// An error proves nothing, so it counts as no progress. If the stream is busy and `may_record`,
    /// an event is left in it, which can show progress to the next call even if the stream never idles.
    pub fn advance(&mut self, may_record: bool) -> bool {
        let Fence { timeline, number } = &mut self.first;
        if *number > self.last {
            return false;
        }
        // Asking comes first: an event that was only just recorded is not ready, even on an idle stream.
        let passed = timeline.query(*number).unwrap_or(false);
        if !passed && may_record {
            let _ = timeline.event_after(*number);
        }
        *number = timeline.settled().max(*number) + 1;
        passed
    }
}

impl Heap {
    pub(super) fn list_of(&mut self, stream: Option<&Arc<StreamTimeline>>) -> ListId {
        let Some(stream) = stream else { return IDLE };
        let key = Arc::as_ptr(stream).addr();
        if let Some(&known) = self.list_ids.get(&key) {
            return known;
        }
        // The list of a stream that is gone is used again, so that lists do not pile up.
        if self.lists.iter().any(FreeList::is_orphaned) {
            self.collect_settled(IDLE);
        }
        let unused = (1..self.lists.len()).find(|&id| self.lists[id].timeline.is_none());
        let id = unused.unwrap_or_else(|| {
            self.lists.push(FreeList::new(None));
            self.lists.len() - 1
        });
        self.lists[id] = FreeList::new(Some(stream.clone()));
        self.list_ids.insert(key, id as ListId);
        id as ListId
    }

    /// The fence of a pending chunk, unless it has settled.
    pub(super) fn fence_of(&self, status: Status) -> Option<Fence> {
        let Status::Pending { list, number, .. } = status else { return None };
        let timeline = self.lists[list as usize].timeline.as_ref()?;
        (timeline.settled() < number).then(|| Fence { timeline: timeline.clone(), number })
    }

    pub(super) fn place_in_deferred(&self, id: ChunkId) -> usize {
        self.deferred.iter().position(|entry| entry.chunk == id).expect("a deferred chunk")
    }

    /// Finds a fit if there is any that needs no driver call and no other stream's work.
    pub fn search(&mut self, request: Request) -> Option<Fit> {
        let list = self.list_of(request.stream);
        self.collect_settled(list);
        if let Some(fit) = self.best_fit(request, list, usize::MAX) {
            return Some(fit);
        }
        // Deferred chunks that wait only for this stream can move to its list. It takes no more
        // than it needs, since the stream that allocated them would have to grow to replace them.
        let (stream, mut fit) = (request.stream?, None);
        self.remove_deferred(|heap, entry| match &entry.fences[..] {
            [only] if fit.is_none() && only.is_on(stream) => {
                heap.mark_used(entry.chunk);
                let joined = heap.coalesce_pending(entry.chunk, list, only.number);
                fit = request.place_in(heap.chunks[joined].span()).map(|part| (joined, part));
                true
            }
            _ => false,
        });
        fit
    }

    /// Removes each entry for which `freed` says that it has put the chunk in a bin.
    fn remove_deferred(&mut self, mut freed: impl FnMut(&mut Self, &mut Deferred) -> bool) {
        let mut queue = std::mem::take(&mut self.deferred);
        queue.retain_mut(|entry| !freed(self, entry));
        self.deferred = queue;
    }

    /// Makes idle all that is known to be, and joins it with what is pending in `favoured`.
    pub(super) fn collect_settled(&mut self, favoured: ListId) {
        self.remove_deferred(|heap, entry| {
            entry.fences.retain(|fence| !fence.is_settled());
            if entry.fences.is_empty() {
                heap.coalesce(entry.chunk, Status::Idle, favoured);
            }
            entry.fences.is_empty()
        });
        let mut pending = std::mem::take(&mut self.scratch);
        pending.extend(self.pending_chunks());
        for id in pending.drain(..) {
            // An entry that has joined another since, or been used again, is harmless to visit.
            let chunk = self.chunks[id];
            let Status::Pending { list, number, from, to } = chunk.status else { continue };
            let is_idle = |id: ChunkId| self.chunks[id].status == Status::Idle;
            if self.lists[list as usize].has_settled(number) {
                self.coalesce_again(id, Status::Idle, favoured);
            } else if list != favoured {
                // The idle memory at either end goes back to everybody.
                let busy = self.isolate(id, from..to);
                if chunk.address < from {
                    self.coalesce_again(self.chunks[busy].below, Status::Idle, favoured);
                }
                if to < chunk.end() {
                    self.coalesce_again(self.chunks[busy].above, Status::Idle, favoured);
                }
            } else if is_idle(chunk.below) || is_idle(chunk.above) {
                self.coalesce_again(id, chunk.status, favoured);
            }
        }
        self.scratch = pending;
        for list in self.lists.iter_mut().filter(|list| list.bins.is_empty() && list.is_orphaned())
        {
            list.timeline.take().map(|gone| self.list_ids.remove(&Arc::as_ptr(&gone).addr()));
        }
    }

    pub(super) fn pending_chunks(&self) -> impl Iterator<Item = ChunkId> {
        self.lists[1..].iter().flat_map(|list| list.bins.iter(&self.chunks))
    }

    /// Each unsettled fence that a free chunk waits for.
    pub(super) fn fences(&self) -> impl Iterator<Item = (ChunkId, Fence)> {
        let deferred = self.deferred.iter().flat_map(|entry| {
            let unsettled = entry.fences.iter().filter(|fence| !fence.is_settled());
            unsettled.map(|fence| (entry.chunk, fence.clone()))
        });
        let pending = |id| Some((id, self.fence_of(self.chunks[id].status)?));
        deferred.chain(self.pending_chunks().filter_map(pending))
    }

    /// What each stream that holds up free memory has still to do.
    pub fn backlogs(&self) -> Backlogs {
        self.backlogs_by(|chunk| chunk.busy_span().end - chunk.busy_span().start)
    }

    pub(super) fn backlogs_by(&self, bytes_of: impl Fn(&Chunk) -> u64) -> Backlogs {
        let mut backlogs = Backlogs::new();
        let over_chunks = self.fences().map(|(id, fence)| (fence, bytes_of(&self.chunks[id])));
        for (fence, bytes) in over_chunks.chain(self.spare_fences()) {
            match backlogs.iter_mut().find(|backlog| backlog.first.is_on(&fence.timeline)) {
                Some(known) => {
                    known.first.number = known.first.number.min(fence.number);
                    known.last = known.last.max(fence.number);
                    known.bytes += bytes;
                }
                None => backlogs.push(Backlog { last: fence.number, first: fence, bytes }),
            }
        }
        backlogs
    }

    /// The work to wait for in place of growing by `bytes`, if the host is far ahead of other streams.
    pub fn fence_before_growing(&self, request: Request, bytes: u64, slack: u64) -> Option<Fence> {
        let peak = self.recent_peak.max(self.live_bytes() + request.size);
        if self.reserved_bytes() + bytes <= (peak + slack).saturating_add(peak / 2) {
            return None;
        }
        // Fragmentation is no reason to wait, and a buffer of any size can be double-buffered.
        let mut backlogs = self.backlogs();
        backlogs.retain(|backlog| request.stream.is_none_or(|own| !backlog.first.is_on(own)));
        let held: u64 = backlogs.iter().map(|backlog| backlog.bytes).sum();
        let most = backlogs.into_iter().max_by_key(|backlog| backlog.bytes)?;
        (held > slack.max(request.size.saturating_mul(2))).then_some(most.first)
    }
}
