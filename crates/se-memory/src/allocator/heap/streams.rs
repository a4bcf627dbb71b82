//! Free memory that waits for streams, and how it becomes idle.

use smallvec::SmallVec;

use super::changes::Reader;
use super::chunk::{ChunkId, Chunks, IDLE, ListId, Status};
use super::deferred::{Deferred, Waits};
use super::{Fit, Heap, MISS_PROBES, Request};
use crate::order::Fence;

/// The earliest and the latest number on one stream that free memory waits for.
pub struct Backlog {
    pub first: Fence,
    pub last: u64,
    /// How much free memory that is.
    pub bytes: u64,
    pub(super) list: ListId,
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

/// Whether an entry of a list's `waiting` still holds.
fn is_waiting(
    chunks: &Chunks,
    deferred: &Deferred,
    list: ListId,
) -> impl Fn((u64, ChunkId)) -> bool {
    move |(wanted, id)| match chunks[id].status {
        Status::Pending { list: theirs, number, .. } => (theirs, number) == (list, wanted),
        _ => deferred.waits(id).len() > 1 && deferred.waits(id).contains(&(list, wanted)),
    }
}

/// The same for `adoptable`.
fn is_adoptable(deferred: &Deferred, list: ListId) -> impl Fn((u64, ChunkId)) -> bool {
    move |(number, id)| deferred.waits(id) == [(list, number)]
}

impl Heap {
    /// The work that a free chunk waits for.
    pub(super) fn waits_of(&self, id: ChunkId) -> Waits {
        match self.chunks[id].status {
            Status::Pending { list, number, .. } => Waits::from_buf([(list, number)]),
            _ => Waits::from_slice(self.deferred.waits(id)),
        }
    }

    /// The same, as far as it has not settled.
    pub(super) fn fences_of(&self, id: ChunkId) -> impl Iterator<Item = Fence> {
        let waits = self.waits_of(id).into_iter();
        waits.filter_map(|(list, number)| self.lists[list as usize].fence(number))
    }

    /// Enters each chunk that has changed in the lists of the streams that it waits for.
    pub(super) fn index_waits(&mut self) {
        while let Some((id, chunk)) = self.chunks.next_changed(Reader::Streams) {
            let waits = self.waits_of(id);
            for &(list, number) in &waits {
                let theirs = &mut self.lists[list as usize];
                if chunk.status == Status::Deferred && waits.len() == 1 {
                    theirs.adoptable.push((number, id), is_adoptable(&self.deferred, list));
                } else {
                    let holds = is_waiting(&self.chunks, &self.deferred, list);
                    theirs.waiting.push((number, id), holds);
                }
                theirs.last = theirs.last.max(number);
                if !std::mem::replace(&mut theirs.is_busy, true) {
                    self.busy_lists.push(list);
                }
            }
            if let Status::Pending { list, from, to, .. } = chunk.status
                && to - from < chunk.size
            {
                let ends = [chunk.address..from, to..chunk.end()];
                let entry = (!ends.into_iter().any(|end| self.holds_extent(end)), id);
                let holds = |(_, id)| self.chunks.is_pending(id, list);
                self.lists[list as usize].with_idle_ends.push(entry, holds);
            }
            for other in [chunk.below, chunk.above] {
                if let (Status::Idle, Status::Pending { list, .. }, _, pending)
                | (Status::Pending { list, .. }, Status::Idle, pending, _) =
                    (chunk.status, self.chunks[other].status, id, other)
                {
                    let holds = |id| self.chunks.is_pending(id, list);
                    self.lists[list as usize].beside_idle.push(pending, holds);
                }
            }
        }
    }

    /// Finds a fit that needs no driver call and no other stream's work.
    pub fn search(&mut self, request: Request) -> Option<Fit> {
        let list = self.list_of(request.stream);
        self.collect_settled(list);
        if let Some(fit) = self.best_fit(request, list, MISS_PROBES) {
            return Some(fit);
        }
        // Deferred chunks that wait only for this stream can move to its list. It takes no more
        // than it needs, since the stream that allocated them would have to grow to replace them.
        loop {
            let adoptable = &mut self.lists[list as usize].adoptable;
            let (number, id) = adoptable.pop_if(is_adoptable(&self.deferred, list), |_| true)?;
            if let Some(fit) = self.adopt(id, number, request, list) {
                return Some(fit);
            }
        }
    }

    /// Makes idle all that is known to be, and joins it with what is pending in `favoured`. The idle
    /// memory at the ends of other streams' chunks goes back to everybody.
    pub(super) fn collect_settled(&mut self, favoured: ListId) {
        self.free_unneeded_lists(2);
        self.settle_all(favoured);
        for place in 0..self.busy_lists.len() {
            if self.busy_lists[place] != favoured {
                self.return_idle_ends(self.busy_lists[place], favoured, false);
            }
        }
        while let Some(id) = self.lists[favoured as usize]
            .beside_idle
            .pop_if(|id| self.chunks.is_pending(id, favoured), |_| true)
        {
            self.coalesce_again(id, self.chunks[id].status, favoured);
        }
    }

    /// Afterwards every list that holds up free memory is among the busy ones, and fully indexed.
    pub(super) fn settle_all(&mut self, favoured: ListId) {
        self.index_waits();
        for place in 0..self.busy_lists.len() {
            self.settle(self.busy_lists[place], favoured);
        }
        self.index_waits();
        self.busy_lists.retain(|&id| {
            let list = &mut self.lists[id as usize];
            list.is_busy = list.held_bytes() > 0;
            list.is_busy
        });
    }

    /// Ends the waits for one stream's work that has settled.
    pub(super) fn settle(&mut self, list: ListId, favoured: ListId) {
        let settled = self.lists[list as usize].settled();
        let is_over = |(number, _)| number <= settled;
        // A chunk that waited for two streams may now wait for this one alone.
        self.index_waits();
        loop {
            let theirs = &mut self.lists[list as usize];
            let next = theirs.adoptable.pop_if(is_adoptable(&self.deferred, list), is_over);
            let holds = is_waiting(&self.chunks, &self.deferred, list);
            let Some((_, id)) = next.or_else(move || theirs.waiting.pop_if(holds, is_over)) else {
                return;
            };
            match self.chunks[id].status {
                Status::Deferred => self.end_wait(id, list, favoured),
                _ => self.coalesce_again(id, Status::Idle, favoured),
            }
        }
    }

    /// Cuts the idle ends off a stream's pending chunks, or off those where that frees a whole extent.
    pub(super) fn return_idle_ends(&mut self, list: ListId, favoured: ListId, for_extents: bool) {
        while let Some((_, id)) = self.lists[list as usize].with_idle_ends.pop_if(
            |(_, id)| self.chunks.is_pending(id, list),
            |(lacks_extent, _)| !(for_extents && lacks_extent),
        ) {
            let chunk = self.chunks[id];
            let busy = self.isolate(id, chunk.busy_span());
            if chunk.address < self.chunks[busy].address {
                self.coalesce_again(self.chunks[busy].below, Status::Idle, favoured);
            }
            if self.chunks[busy].end() < chunk.end() {
                self.coalesce_again(self.chunks[busy].above, Status::Idle, favoured);
            }
        }
    }

    /// True at every 16th miss while free memory waits for very many streams. Each miss looks at all of
    /// those, and one that has finished stays among them until somebody asks it.
    pub fn should_poll_anyway(&mut self) -> bool {
        let is_crowded = self.busy_lists.len() > 64;
        self.crowded_misses += u64::from(is_crowded);
        is_crowded && self.crowded_misses.is_multiple_of(16)
    }

    /// As of the last search.
    pub fn waits_for_streams(&self) -> bool {
        !self.busy_lists.is_empty()
    }

    /// What each stream that holds up free memory has still to do.
    pub fn backlogs(&mut self) -> Backlogs {
        self.settle_all(IDLE);
        let mut backlogs = Backlogs::new();
        for &list in &self.busy_lists {
            let theirs = &mut self.lists[list as usize];
            let waiting = theirs.waiting.first(is_waiting(&self.chunks, &self.deferred, list));
            let adoptable = theirs.adoptable.first(is_adoptable(&self.deferred, list));
            let first = waiting.into_iter().chain(adoptable).min();
            let first = first.and_then(|(number, _)| theirs.fence_at(number));
            let (last, bytes) = (theirs.last, theirs.held_bytes());
            backlogs.extend(first.map(|first| Backlog { first, last, bytes, list }));
        }
        for (fence, bytes) in self.spare_fences() {
            match backlogs.iter_mut().find(|backlog| backlog.first.is_on(&fence.timeline)) {
                Some(known) => {
                    known.first.number = known.first.number.min(fence.number);
                    known.last = known.last.max(fence.number);
                    known.bytes += bytes;
                }
                None => {
                    let (last, list) = (fence.number, IDLE);
                    backlogs.push(Backlog { first: fence, last, bytes, list });
                }
            }
        }
        backlogs
    }

    /// The work to wait for in place of growing by `bytes`, if the host is far ahead of other streams.
    pub fn fence_before_growing(
        &mut self,
        request: Request,
        bytes: u64,
        slack: u64,
    ) -> Option<Fence> {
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
