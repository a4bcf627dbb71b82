//! Who last wrote a buffer, and who has read it since.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use se_base::sync::Mutex;
use se_platform::Result;
use smallvec::SmallVec;

use super::{Fence, Fences, SharedEvent, StandingReader, StreamTimeline, add_fence};

/// Writers hold the buffer exclusively, so only the reads need a lock.
#[derive(Default)]
pub(crate) struct History {
    /// The last write, whose failure readers inherit. Only rejoined parts have more than one.
    writes: Fences,
    /// The event recorded right after the last write, if the host is going to wait for that.
    write_event: Option<SharedEvent>,
    other_users: Mutex<OtherUsers>,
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
        }
        users.standing.push(reader.clone());
        if self.stamp() == 0 {
            self.stamp.store(NEXT_STAMP.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
        }
        self.stamp()
    }

    pub(crate) fn note_read(&self, timeline: &Arc<StreamTimeline>, number: u64) {
        // Sorted by the first read that misses, so that many streams can share a buffer at little cost.
        let (mut users, stream) = (self.other_users.lock(), |read: &Fence| read.timeline.label.id);
        let reads = &mut users.fences;
        if let Ok(index) = reads.binary_search_by_key(&timeline.label.id, stream) {
            reads[index].number = number;
        } else {
            // Weights that are never written again would otherwise remember every stream for ever.
            reads.retain(|read| !read.is_settled());
            add_fence(reads, Fence { timeline: timeline.clone(), number });
            reads.sort_unstable_by_key(stream);
        }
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
