//! Freed blocks that wait for other streams than their own, oldest first.

use smallvec::SmallVec;

use super::chunk::{ChunkId, ListId, NONE, Status};
use super::lists::CHECKS_PER_NEW_LIST;
use super::{Fit, Heap, Request};
use crate::order::Fence;

/// The list of each stream whose work may touch a chunk, and the number of that work.
pub(super) type Waits = SmallVec<[(ListId, u64); 1]>;

/// The chunks are linked through `newer` and `older`.
#[derive(Default)]
pub(super) struct Deferred {
    oldest: ChunkId,
    newest: ChunkId,
    /// By chunk, and empty for one that is not deferred.
    waits: Vec<Waits>,
    pub(super) bytes: u64,
}

impl Deferred {
    pub(super) fn waits(&self, id: ChunkId) -> &[(ListId, u64)] {
        self.waits.get(id as usize).map_or(&[], |waits| waits)
    }
}

impl Heap {
    pub(super) fn defer(&mut self, id: ChunkId, fences: &[Fence]) {
        let (mut waits, known) = (Waits::new(), self.list_ids.len());
        for Fence { timeline, number } in fences {
            let list = self.known_list(timeline).unwrap_or_else(|| self.add_list(timeline));
            waits.push((list, *number));
        }
        self.defer_after(self.deferred.newest, id, waits);
        // Only now, since the new lists were empty until here.
        if self.list_ids.len() > known {
            self.free_unneeded_lists(CHECKS_PER_NEW_LIST * (self.list_ids.len() - known));
        }
    }

    #[inline]
    fn defer_after(&mut self, older: ChunkId, id: ChunkId, waits: Waits) {
        let newer = if older == NONE { self.deferred.oldest } else { self.chunks[older].newer };
        self.link_deferred(older, id);
        self.link_deferred(id, newer);
        self.chunks.set_status(id, Status::Deferred);
        let size = self.chunks[id].size;
        self.deferred.bytes += size;
        waits.iter().for_each(|&(list, _)| self.lists[list as usize].deferred_bytes += size);
        let all = &mut self.deferred.waits;
        if all.len() <= id as usize {
            all.resize_with(id as usize + 1, Waits::new);
        }
        all[id as usize] = waits;
    }

    /// Takes a chunk out of the queue. The caller gives it its next status.
    #[inline]
    pub(super) fn undefer(&mut self, id: ChunkId) -> Waits {
        let chunk = self.chunks[id];
        self.link_deferred(chunk.older, chunk.newer);
        self.deferred.bytes -= chunk.size;
        let waits = std::mem::take(&mut self.deferred.waits[id as usize]);
        waits.iter().for_each(|&(list, _)| self.lists[list as usize].deferred_bytes -= chunk.size);
        waits
    }

    fn link_deferred(&mut self, older: ChunkId, newer: ChunkId) {
        match older {
            NONE => self.deferred.oldest = newer,
            _ => self.chunks[older].newer = newer,
        }
        match newer {
            NONE => self.deferred.newest = older,
            _ => self.chunks[newer].older = older,
        }
    }

    /// Cuts a deferred chunk in two, and gives the upper part.
    pub(super) fn split_deferred(&mut self, lower: ChunkId, at: u64) -> ChunkId {
        let (older, waits) = (self.chunks[lower].older, self.undefer(lower));
        let upper = self.chunks.cut(lower, at, Status::Deferred);
        self.defer_after(older, lower, waits.clone());
        self.defer_after(lower, upper, waits);
        upper
    }

    /// Notes that one stream has finished with a deferred chunk. If that was the last, the chunk
    /// becomes idle, and joins what is pending in `favoured`.
    pub(super) fn end_wait(&mut self, id: ChunkId, list: ListId, favoured: ListId) {
        let (older, mut waits) = (self.chunks[id].older, self.undefer(id));
        waits.retain(|wait| wait.0 != list);
        if waits.is_empty() {
            self.coalesce(id, Status::Idle, favoured);
        } else {
            self.defer_after(older, id, waits);
        }
    }

    /// Makes the oldest chunks idle, up to the first that is not known to be.
    #[inline]
    pub(super) fn collect_oldest_deferred(&mut self, favoured: ListId) {
        while let oldest = self.deferred.oldest
            && oldest != NONE
            && !self.is_deferred_and_busy(oldest)
        {
            self.undefer(oldest);
            self.coalesce(oldest, Status::Idle, favoured);
        }
    }

    /// The oldest chunk, if it fits and only the request's own stream still uses it, as in a pipeline
    /// whose later stages are known to have finished.
    pub(super) fn adopt_oldest(&mut self, request: Request, list: ListId) -> Option<Fit> {
        let id = self.deferred.oldest;
        let waits = self.deferred.waits(id);
        let &(_, number) = waits.iter().find(|wait| wait.0 == list)?;
        let is_own_or_over = |&(other, number): &(ListId, u64)| {
            other == list || self.lists[other as usize].has_settled(number)
        };
        let fits = request.place_in(self.chunks[id].span()).is_some();
        if fits && waits.iter().all(is_own_or_over) {
            self.adopt(id, number, request, list)
        } else {
            None
        }
    }

    /// Moves a chunk that waits only for a list's stream into that list, and says whether it then fits.
    pub(super) fn adopt(
        &mut self,
        id: ChunkId,
        number: u64,
        request: Request,
        list: ListId,
    ) -> Option<Fit> {
        self.undefer(id);
        self.mark_used(id);
        let joined = self.coalesce_pending(id, list, number);
        Some((joined, request.place_in(self.chunks[joined].span())?))
    }

    pub(super) fn is_deferred_and_busy(&self, id: ChunkId) -> bool {
        let mut waits = self.deferred.waits(id).iter();
        waits.any(|&(list, number)| !self.lists[list as usize].has_settled(number))
    }

    pub(super) fn deferred_chunks(&self) -> impl Iterator<Item = ChunkId> {
        let ids =
            std::iter::successors(Some(self.deferred.oldest), |&id| Some(self.chunks[id].newer));
        ids.take_while(|&id| id != NONE)
    }
}
