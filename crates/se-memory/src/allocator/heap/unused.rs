//! Finding the memory that nothing has used for a whole period.
//!
//! Blocks are cut from the low end of a large free chunk, so one address in each chunk,
//! [`used_to`](super::chunk::Chunk::used_to), divides what was used in this period from what was not.

use std::ops::Range;

use super::Heap;
use super::chunk::{IDLE, Status};
use super::streams::Backlogs;

/// A cache of up to this many bytes is not worth a thread.
pub const SMALL_CACHE: u64 = 16 << 20;

impl Heap {
    pub fn has_large_cache(&self) -> bool {
        self.reserved_bytes() - self.live_bytes() > SMALL_CACHE
    }

    /// True once, until [`Self::should_go_on_reclaiming`] has said no.
    pub fn should_start_reclaiming(&mut self) -> bool {
        let should = !self.is_reclaiming && self.has_large_cache();
        self.is_reclaiming |= should;
        should
    }

    /// Whether another period could find more, even if nobody calls the allocator meanwhile.
    pub fn should_go_on_reclaiming(&mut self) -> bool {
        self.is_reclaiming = self.has_large_cache()
            && (self.changed_in_period || !self.backlogs_over_unused().is_empty());
        self.is_reclaiming
    }

    /// Counts all free memory as unused, until it is allocated and freed again.
    pub fn start_period(&mut self) {
        self.changed_in_period = false;
        self.reservations.values_mut().for_each(|pages| pages.has_shrunk = false);
        for id in Vec::from_iter(self.free_chunks()) {
            self.chunks[id].used_to = 0;
            if let Status::Pending { list, number, .. } = self.chunks[id].status {
                let last = &mut self.lists[list as usize].last_before_period;
                *last = number.max(*last);
            }
        }
    }

    /// The streams that hold up unused memory, if that is more than a small cache.
    pub fn backlogs_over_unused(&mut self) -> Backlogs {
        let mut backlogs = self.backlogs();
        // By list, the bytes of the backlog that were used in this period.
        let mut used = vec![0; self.lists.len()];
        for id in self.free_chunks() {
            let (busy, used_to) = (self.chunks[id].busy_span(), self.chunks[id].used_to);
            for (list, _) in self.waits_of(id) {
                used[list as usize] += used_to.clamp(busy.start, busy.end) - busy.start;
            }
        }
        backlogs.iter_mut().for_each(|backlog| backlog.bytes -= used[backlog.list as usize]);
        let total: u64 = backlogs.iter().map(|backlog| backlog.bytes).sum();
        backlogs.retain(|backlog| total > SMALL_CACHE && backlog.bytes > 0);
        backlogs
    }

    /// Removes the idle extents that were not used in this period, for the caller to give back.
    pub fn take_unused(&mut self) -> Vec<Range<u64>> {
        // A trickle of small blocks keeps a large chunk pending, though the work on most of it is done.
        for id in Vec::from_iter(self.free_chunks()) {
            let chunk = self.chunks[id];
            if let Status::Pending { list, .. } = chunk.status
                && let theirs = &self.lists[list as usize]
                && theirs.has_settled(theirs.last_before_period)
            {
                self.coalesce_again(id, chunk.status.within(chunk.address..chunk.used_to), list);
            }
        }
        self.free_unneeded_lists(usize::MAX);
        self.collect_settled(IDLE);
        let mut unused = self.idle_spare_pages(u64::MAX, |pages, _| !pages.has_shrunk);
        self.remove_spare_pages(&unused);
        unused.extend(self.take_extents(0, u64::MAX, |chunk, extent, is_warm| {
            !is_warm && extent.start >= chunk.used_to
        }));
        unused
    }
}
