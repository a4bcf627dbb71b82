//! What a queue holds, and the rules for changing it. Nothing here waits or calls a device.

use std::collections::VecDeque;

use se_memory::Event;
use se_memory::recording::Gauge;

use super::QueueStats;
use crate::Error;

/// Each taken item holds an event until a producer lacks room, which wide limits would put off for ever.
const MAX_UNCOPIED: usize = 64;

/// A place in the order of delivery.
pub(super) struct Entry<T> {
    pub(super) serial: u64,
    pub(super) bytes: usize,
    /// The item and the end of its copy. It is missing while an ordered producer fills it.
    pub(super) content: Option<(T, Event)>,
}

/// An item that has been taken while its copy may still be under way.
pub(super) struct Uncopied {
    pub(super) serial: u64,
    bytes: usize,
    pub(super) copied: Event,
}

pub(super) enum End {
    Closed,
    Failed(Error),
}

pub(super) struct State<T> {
    pub(super) entries: VecDeque<Entry<T>>,
    pub(super) uncopied: VecDeque<Uncopied>,
    uncopied_bytes: usize,
    /// Turns that have no place yet. They get one in this order, so a later one can never take the
    /// room that an earlier one needs.
    pub(super) turns: VecDeque<u64>,
    pub(super) turns_taken: u64,
    serials: u64,
    /// The ticket of the producer that the others let go first.
    pub(super) priority: Option<u64>,
    pub(super) producers: usize,
    pub(super) consumers: usize,
    pub(super) end: Option<End>,
    /// `items` and `bytes` count the entries, and the unordered items that are being filled.
    pub(super) stats: QueueStats,
    max_items: usize,
    max_bytes: usize,
    gauge: Gauge,
}

impl<T> State<T> {
    pub(super) fn new(max_items: usize, max_bytes: usize, gauge: Gauge) -> Self {
        Self {
            entries: VecDeque::new(),
            uncopied: VecDeque::new(),
            uncopied_bytes: 0,
            turns: VecDeque::new(),
            turns_taken: 0,
            serials: 0,
            priority: None,
            producers: 1,
            consumers: 1,
            end: None,
            stats: QueueStats::default(),
            max_items,
            max_bytes,
            gauge,
        }
    }

    fn has_room(&self, bytes: usize) -> bool {
        let total = (self.stats.bytes + self.uncopied_bytes).checked_add(bytes);
        let is_empty = self.stats.items == 0 && self.uncopied.is_empty();
        is_empty || (self.has_room_by_count() && total.is_some_and(|all| all <= self.max_bytes))
    }

    fn has_room_by_count(&self) -> bool {
        self.stats.items + self.uncopied.len() < self.max_items
            && self.uncopied.len() < MAX_UNCOPIED
    }

    /// Whether a producer may have room now. `ticket` is what it remembers between attempts.
    ///
    /// One that lacks only bytes gets priority, or smaller items could overtake it for ever. Priority
    /// lapses once consumers can free nothing more, so a future that nobody polls blocks no one.
    pub(super) fn may_enter(&mut self, bytes: usize, ticket: &mut Option<u64>) -> bool {
        if self.priority.is_some() && self.priority != *ticket {
            let is_draining = !self.uncopied.is_empty()
                || self.entries.front().is_some_and(|first| first.content.is_some());
            if is_draining {
                return false;
            }
            self.priority = None;
        }
        let has_room = self.has_room(bytes);
        if !has_room && self.priority.is_none() && self.has_room_by_count() {
            self.serials += 1;
            (self.priority, *ticket) = (Some(self.serials), Some(self.serials));
        }
        has_room
    }

    pub(super) fn occupy(&mut self, bytes: usize) {
        let stats = &mut self.stats;
        (stats.items, stats.bytes) = (stats.items + 1, stats.bytes + bytes);
        stats.peak_items = stats.peak_items.max(stats.items);
        stats.peak_bytes = stats.peak_bytes.max(stats.bytes);
        self.gauge.set(stats.items, stats.bytes);
    }

    pub(super) fn vacate(&mut self, bytes: usize) {
        (self.stats.items, self.stats.bytes) = (self.stats.items - 1, self.stats.bytes - bytes);
        self.gauge.set(self.stats.items, self.stats.bytes);
    }

    pub(super) fn append(&mut self, bytes: usize, content: Option<(T, Event)>) -> u64 {
        self.serials += 1;
        self.entries.push_back(Entry { serial: self.serials, bytes, content });
        self.serials
    }

    pub(super) fn position_of(&self, serial: u64) -> Option<usize> {
        self.entries.binary_search_by_key(&serial, |entry| entry.serial).ok()
    }

    /// Takes the first item. With `is_copied` unset, its room is held until [`Self::copy_ended`].
    pub(super) fn take_first(&mut self, is_copied: bool) -> Option<T> {
        let Entry { serial, bytes, content } =
            self.entries.pop_front_if(|first| first.content.is_some())?;
        let (item, copied) = content?;
        self.vacate(bytes);
        self.stats.received += 1;
        if !is_copied {
            self.uncopied_bytes += bytes;
            self.uncopied.push_back(Uncopied { serial, bytes, copied });
        }
        Some(item)
    }

    pub(super) fn copy_ended(&mut self, serial: u64) {
        if let Some(ended) = self.uncopied.pop_front_if(|first| first.serial == serial) {
            self.uncopied_bytes -= ended.bytes;
        }
    }

    /// Removes the items that are ready, for the caller to drop outside the lock.
    pub(super) fn drain(&mut self) -> VecDeque<Entry<T>> {
        let (ready, filling): (VecDeque<_>, _) =
            self.entries.drain(..).partition(|entry| entry.content.is_some());
        self.entries = filling;
        ready.iter().for_each(|entry| self.vacate(entry.bytes));
        ready
    }

    /// Whether nothing more can arrive. Items that had their place before a close still do.
    pub(super) fn is_over(&self) -> bool {
        let is_closed = matches!(self.end, Some(End::Closed)) || self.producers == 0;
        is_closed && self.stats.items == 0
    }

    /// The first failure stays, and outranks a close. A later one may hold a user's value, and is not
    /// to be dropped under the lock.
    pub(super) fn fail(&mut self, error: &Error) {
        if self.failure().is_none() {
            self.end = Some(End::Failed(error.clone()));
        }
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        match &self.end {
            Some(End::Failed(error)) => Some(error),
            _ => None,
        }
    }
}
