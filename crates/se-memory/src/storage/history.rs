//! Who last wrote a buffer, and who has read it since.

use std::sync::Arc;

use se_base::sync::atomic::{AtomicU64, Ordering};
use se_base::sync::{Mutex, OnceLock};

use crate::order::{Fence, Fences, SharedEvent, Timeline, add_fence};

/// Writers hold the buffer exclusively, so only the record of reads needs to be shared.
#[derive(Default)]
pub(crate) struct History {
    /// How many bytes from the start have been written, and so may be read.
    pub(crate) written: usize,
    /// The last write, whose failure readers inherit. Only rejoined parts have more than one.
    pub(crate) writes: Fences,
    /// Keeps the event that was recorded right after a download from being reused.
    landing: Option<SharedEvent>,
    /// Most buffers are read on one stream, which then needs neither a lock nor a new reference.
    usual_reader: OnceLock<Arc<Timeline>>,
    /// Its last read, or 0. It is stored under that stream's lock.
    usual_read: AtomicU64,
    /// Other streams' reads, and the memory's earlier users: a writer must come after both.
    other_reads: Mutex<Fences>,
}

/// It may say no for a list that has once been longer, which saves looking where the list is.
#[inline(always)]
fn is_at_most_one_on(fences: &Fences, timeline: &Arc<Timeline>) -> bool {
    !fences.spilled() && fences.first().is_none_or(|only| only.is_on(timeline))
}

impl History {
    #[inline]
    pub(super) fn after(earlier_users: Fences) -> Self {
        Self { other_reads: Mutex::new(earlier_users), ..Self::default() }
    }

    #[inline(always)]
    pub(super) fn is_written_only_on(&self, timeline: &Arc<Timeline>) -> bool {
        is_at_most_one_on(&self.writes, timeline)
    }

    #[inline(always)]
    pub(super) fn is_read_only_on(&mut self, timeline: &Arc<Timeline>) -> bool {
        let is_usual = |usual: &Arc<Timeline>| Arc::ptr_eq(usual, timeline);
        (*self.usual_read.get_mut() == 0 || self.usual_reader.get().is_some_and(is_usual))
            && is_at_most_one_on(self.other_reads.get_mut(), timeline)
    }

    #[inline(always)]
    pub(crate) fn note_read(&self, timeline: &Arc<Timeline>, number: u64) {
        if Arc::ptr_eq(self.usual_reader.get_or_init(|| timeline.clone()), timeline) {
            self.usual_read.store(number, Ordering::Relaxed);
            return;
        }
        self.note_other_read(timeline, number);
    }

    /// The reads are sorted here, so that many streams can share a buffer at little cost.
    fn note_other_read(&self, timeline: &Arc<Timeline>, number: u64) {
        let (mut reads, stream) =
            (self.other_reads.lock(), |read: &Fence| Arc::as_ptr(&read.timeline));
        if let Ok(index) = reads.binary_search_by_key(&Arc::as_ptr(timeline), stream) {
            reads[index].number = number;
        } else {
            // Weights that are never written again would otherwise remember every stream for ever.
            reads.retain(|read| !read.is_settled());
            add_fence(&mut reads, Fence { timeline: timeline.clone(), number });
            reads.sort_unstable_by_key(stream);
        }
    }

    /// The write is ordered after everything in the history, so it can stand for all of it.
    #[inline(always)]
    pub(crate) fn note_write(&mut self, timeline: &Arc<Timeline>, number: u64) {
        match (self.writes.spilled(), self.writes.first_mut()) {
            (false, Some(write)) if write.is_on(timeline) => write.number = number,
            _ => self.change_writer(timeline, number),
        }
        self.forget_reads();
    }

    fn change_writer(&mut self, timeline: &Arc<Timeline>, number: u64) {
        // Fresh memory was often last used by this stream, and that reference can be kept.
        let earlier = self.other_reads.get_mut().pop().filter(|read| read.is_on(timeline));
        let timeline = earlier.map_or_else(|| timeline.clone(), |read| read.timeline);
        self.writes = Fences::from_buf([Fence { timeline, number }]);
    }

    /// Records an event after a write that the host will read, so that work queued later does not
    /// hold the reader up. If the driver refuses, the reader tries again.
    pub(crate) fn note_landing(&mut self, timeline: &Timeline, number: u64) {
        self.landing = timeline.mark_covering(number).unwrap_or(None).map(|mark| mark.event);
    }

    /// For when the host has waited for all of it.
    pub(crate) fn forget_all(&mut self) {
        self.forget_reads();
        self.writes.clear();
    }

    #[inline(always)]
    fn forget_reads(&mut self) {
        *self.usual_read.get_mut() = 0;
        if self.landing.is_some() {
            self.landing = None;
        }
        if self.other_reads.get_mut().spilled() || !self.other_reads.get_mut().is_empty() {
            self.other_reads.get_mut().clear();
        }
    }

    /// Calls `visit` with each read since the last write.
    #[inline]
    pub(crate) fn try_each_read<E>(
        &mut self,
        mut visit: impl FnMut(&Arc<Timeline>, u64) -> Result<(), E>,
    ) -> Result<(), E> {
        if let (Some(timeline), number @ 1..) =
            (self.usual_reader.get(), *self.usual_read.get_mut())
        {
            visit(timeline, number)?;
        }
        self.other_reads.get_mut().iter().try_for_each(|read| visit(&read.timeline, read.number))
    }

    /// Gives up the contents, and with them the failure of whatever wrote them.
    pub(crate) fn discard_contents(&mut self) {
        self.written = 0;
        self.writes.drain(..).for_each(|write| add_fence(self.other_reads.get_mut(), write));
    }

    /// Everything that may still touch the memory.
    #[inline]
    pub(super) fn take_fences(&mut self) -> Fences {
        let mut fences = std::mem::take(&mut self.writes);
        while let Some(read) = self.other_reads.get_mut().pop() {
            add_fence(&mut fences, read);
        }
        if let (Some(timeline), number @ 1..) =
            (self.usual_reader.take(), *self.usual_read.get_mut())
        {
            add_fence(&mut fences, Fence { timeline, number });
        }
        fences
    }

    pub(super) fn split_off(&mut self, at: usize) -> Self {
        let rest = Self {
            written: self.written.saturating_sub(at),
            writes: self.writes.clone(),
            landing: self.landing.clone(),
            usual_reader: self.usual_reader.clone(),
            usual_read: AtomicU64::new(*self.usual_read.get_mut()),
            other_reads: Mutex::new(self.other_reads.get_mut().clone()),
        };
        self.written = self.written.min(at);
        rest
    }

    /// Merges in the history of the part that starts `bytes` in.
    pub(super) fn append(&mut self, bytes: usize, mut next: Self) {
        // A part that adds nothing readable must not add its writer's failure either.
        if self.written == 0 {
            self.discard_contents();
        }
        if self.written == bytes && next.written > 0 {
            self.written += next.written;
        } else {
            next.discard_contents();
        }
        next.writes.drain(..).for_each(|write| add_fence(&mut self.writes, write));
        next.take_fences().into_iter().for_each(|read| add_fence(self.other_reads.get_mut(), read));
    }
}
