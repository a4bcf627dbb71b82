//! Who last wrote a buffer, and who has read it since.

use std::sync::Arc;

use se_base::sync::Mutex;
use se_platform::Result;

use super::{Fence, Fences, SharedEvent, StreamTimeline, add_fence};

/// Writers hold the buffer exclusively, so only the reads need a lock.
#[derive(Default)]
pub(crate) struct History {
    /// The last write, whose failure readers inherit. Only rejoined parts have more than one.
    writes: Fences,
    /// The event recorded right after the last write, if the host is going to wait for that.
    write_event: Option<SharedEvent>,
    /// Other work that a writer must come after: the reads since, the memory's earlier owners, and
    /// writes whose contents were given up.
    other_users: Mutex<Fences>,
}

impl History {
    pub(crate) fn after(earlier_users: Fences) -> Self {
        Self { other_users: Mutex::new(earlier_users), ..Self::default() }
    }

    pub(crate) fn writes(&self) -> &[Fence] {
        &self.writes
    }

    pub(crate) fn other_users(&mut self) -> &[Fence] {
        self.other_users.get_mut()
    }

    pub(crate) fn note_read(&self, timeline: &Arc<StreamTimeline>, number: u64) {
        // Sorted by the first read that misses, so that many streams can share a buffer at little cost.
        let (mut reads, stream) = (self.other_users.lock(), |read: &Fence| read.timeline.label.id);
        if let Ok(index) = reads.binary_search_by_key(&timeline.label.id, stream) {
            reads[index].number = number;
        } else {
            // Weights that are never written again would otherwise remember every stream for ever.
            reads.retain(|read| !read.is_settled());
            add_fence(&mut reads, Fence { timeline: timeline.clone(), number });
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
        self.other_users.get_mut().clear();
    }

    /// Records an event after the write that was just noted, so that work queued later does not hold
    /// up the host when it reads. If the driver refuses, the reader tries again.
    pub(crate) fn record_write_event(&mut self) {
        let record = |write: &Fence| write.timeline.event_after(write.number).unwrap_or(None);
        self.write_event = self.writes.first().and_then(record);
    }

    /// Waits until nothing touches the memory, and gives the outcome of the last write.
    pub(crate) fn wait(&mut self) -> Result<Result<()>> {
        let mut all = self.writes.iter().chain(self.other_users.get_mut().iter());
        all.try_for_each(|fence| fence.timeline.wait(fence.number))?;
        self.other_users.get_mut().clear();
        self.write_event = None;
        Ok(self.writes.iter().try_for_each(Fence::outcome))
    }

    /// For contents that are given up: their writer's failure no longer matters, but its order does.
    pub(crate) fn disown_writes(&mut self) {
        self.writes.drain(..).for_each(|write| add_fence(self.other_users.get_mut(), write));
    }

    /// Everything that may still touch the memory.
    pub(crate) fn take_fences(&mut self) -> Fences {
        self.disown_writes();
        std::mem::take(self.other_users.get_mut())
    }

    /// The history of a part that is split off.
    pub(crate) fn fork(&mut self) -> Self {
        let other_users = Mutex::new(self.other_users.get_mut().clone());
        Self { writes: self.writes.clone(), write_event: self.write_event.clone(), other_users }
    }

    /// Takes in the history of a part that rejoins.
    pub(crate) fn merge(&mut self, mut other: Self) {
        other.writes.drain(..).for_each(|write| add_fence(&mut self.writes, write));
        other
            .take_fences()
            .into_iter()
            .for_each(|read| add_fence(self.other_users.get_mut(), read));
    }
}
