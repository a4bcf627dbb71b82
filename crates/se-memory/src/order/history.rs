//! Who last wrote a buffer, and who has read it since.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crossbeam::utils::CachePadded;
use se_base::sync::Mutex;
use se_platform::Result;
use smallvec::SmallVec;

use super::fence::place_of;
use super::{Fence, Fences, SharedEvent, StandingReader, StreamTimeline, add_fence};

const STRIPES: usize = 16;

/// Writers hold the buffer exclusively, so only the reads need a lock.
#[derive(Default)]
pub(crate) struct History {
    /// The last write, whose failure readers inherit. Only rejoined parts have more than one.
    writes: Fences,
    /// The event recorded right after the last write, if the host is going to wait for that.
    write_event: Option<SharedEvent>,
    other_users: Mutex<OtherUsers>,
    /// More reads, by stream. They go here once two threads have read at once, as they do shared weights.
    striped_reads: OnceLock<Box<[CachePadded<Mutex<Fences>>; STRIPES]>>,
    /// Unique to this history for as long as it has standing readers, and otherwise 0. Any exclusive
    /// use dismisses them, so a reader that finds the same stamp again knows that nothing has changed.
    stamp: AtomicU64,
}

/// The work other than the last write that a writer must come after.
#[derive(Default)]
struct OtherUsers {
    /// The reads since, the memory's earlier owners, and writes whose contents were given up.
    fences: Fences,
    standing: SmallVec<[Arc<StandingReader>; 1]>,
}

impl OtherUsers {
    /// Replaces standing readers by their last reads.
    fn dismiss(&mut self, which: impl Fn(&StandingReader) -> bool) {
        self.standing.retain(|reader| {
            let is_dismissed = which(reader);
            if is_dismissed && let Some(last) = reader.last() {
                add_fence(&mut self.fences, last);
            }
            !is_dismissed
        });
    }
}

impl History {
    pub(crate) fn after(earlier_users: Fences) -> Self {
        let other_users = OtherUsers { fences: earlier_users, standing: SmallVec::new() };
        Self { other_users: Mutex::new(other_users), ..Self::default() }
    }

    pub(crate) fn writes(&self) -> &[Fence] {
        &self.writes
    }

    pub(crate) fn other_users(&mut self) -> &[Fence] {
        self.other_users_mut()
    }

    /// Every exclusive use of the history comes through here.
    fn other_users_mut(&mut self) -> &mut Fences {
        let users = self.other_users.get_mut();
        if std::mem::take(self.stamp.get_mut()) != 0 {
            users.dismiss(|_| true);
        }
        if let Some(stripes) = self.striped_reads.take() {
            let reads = stripes.into_iter().flat_map(|stripe| stripe.into_inner().into_inner());
            reads.for_each(|read| add_fence(&mut users.fences, read));
        }
        &mut users.fences
    }

    pub(crate) fn stamp(&self) -> u64 {
        self.stamp.load(Ordering::Relaxed)
    }

    /// Counts all of a reader's reads from now until the [stamp](Self::stamp) changes, and gives that.
    pub(crate) fn add_standing_reader(&self, reader: &Arc<StandingReader>) -> u64 {
        static NEXT_STAMP: AtomicU64 = AtomicU64::new(1);
        let mut users = self.other_users.lock();
        // Before the list grows, so that weights do not remember every graph for ever.
        if users.standing.len() == users.standing.capacity() {
            users.dismiss(StandingReader::is_retired);
            let kept = users.standing.len();
            users.standing.reserve(kept);
        }
        users.standing.push(reader.clone());
        if self.stamp() == 0 {
            self.stamp.store(NEXT_STAMP.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
        }
        self.stamp()
    }

    pub(crate) fn note_read(&self, timeline: &Arc<StreamTimeline>, number: u64) {
        if self.striped_reads.get().is_none()
            && let Some(mut users) = self.other_users.try_lock()
        {
            return add_read(&mut users.fences, timeline, number);
        }
        let stripes = self.striped_reads.get_or_init(Box::default);
        add_read(&mut stripes[timeline.label.id as usize % STRIPES].lock(), timeline, number);
    }

    /// The write comes after everything in the history and cannot settle before that has, so it
    /// stands for all of it.
    pub(crate) fn note_write(&mut self, timeline: &Arc<StreamTimeline>, number: u64) {
        match &mut self.writes[..] {
            [write] if write.is_on(timeline) => write.number = number,
            _ => self.writes = Fences::from_buf([Fence { timeline: timeline.clone(), number }]),
        }
        self.write_event = None;
        self.other_users_mut().clear();
    }

    /// Records an event after the write that was just noted, so that work queued later does not hold
    /// up the host when it reads. If the driver refuses, the reader tries again.
    pub(crate) fn record_write_event(&mut self) {
        let record = |write: &Fence| write.timeline.event_after(write.number).unwrap_or(None);
        self.write_event = self.writes.first().and_then(record);
    }

    /// Waits until nothing touches the memory, and gives the outcome of the last write.
    pub(crate) fn wait(&mut self) -> Result<Result<()>> {
        let wait = |fence: &Fence| fence.timeline.wait(fence.number);
        self.writes.iter().try_for_each(wait)?;
        self.other_users().iter().try_for_each(wait)?;
        self.other_users_mut().clear();
        self.write_event = None;
        Ok(self.writes.iter().try_for_each(Fence::outcome))
    }

    /// For contents that are given up: their writer's failure no longer matters, but its order does.
    pub(crate) fn disown_writes(&mut self) {
        let (writes, users) = (std::mem::take(&mut self.writes), self.other_users_mut());
        writes.into_iter().for_each(|write| add_fence(users, write));
    }

    /// Everything that may still touch the memory.
    pub(crate) fn unfinished(&mut self) -> Fences {
        let mut fences = self.other_users_mut().clone();
        self.writes.iter().for_each(|write| add_fence(&mut fences, write.clone()));
        fences
    }

    /// As [`Self::unfinished`], and leaves the history empty.
    pub(crate) fn take_fences(&mut self) -> Fences {
        self.disown_writes();
        std::mem::take(self.other_users_mut())
    }

    /// The history of a part that is split off.
    pub(crate) fn fork(&mut self) -> Self {
        let (writes, write_event) = (self.writes.clone(), self.write_event.clone());
        Self { writes, write_event, ..Self::after(self.other_users_mut().clone()) }
    }

    /// Takes in the history of a part that rejoins.
    pub(crate) fn merge(&mut self, mut other: Self) {
        other.writes.drain(..).for_each(|write| add_fence(&mut self.writes, write));
        let users = self.other_users_mut();
        other.take_fences().into_iter().for_each(|read| add_fence(users, read));
    }
}

fn add_read(reads: &mut Fences, timeline: &Arc<StreamTimeline>, number: u64) {
    if let Ok(known) = place_of(reads, timeline) {
        return reads[known].number = number;
    }
    // Before the list grows, so that weights do not remember every stream for ever.
    if reads.len() == reads.capacity() {
        reads.retain(|read| !read.is_settled());
        reads.reserve(reads.len());
    }
    add_fence(reads, Fence { timeline: timeline.clone(), number });
}
