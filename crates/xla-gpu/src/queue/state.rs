//! What a queue holds, and the rules for changing it. Nothing here waits or calls a device.

use std::collections::VecDeque;

use se_base::sync::thread::ThreadId;
use se_memory::Event;
use se_memory::recording::Gauge;
use smallvec::SmallVec;

use super::line::Line;
use super::stats::{Cause, QueueStats, Waiters};
use crate::Error;

/// The driver blocks a caller once a stream has about a thousand operations queued, and each copy
/// holds an event, so wide limits must not let copies pile up.
const MAX_QUEUED_OPERATIONS: usize = 512;

/// A position in the order of delivery.
pub(super) struct Entry<T> {
    pub(super) serial: u64,
    bytes: usize,
    /// Missing while the producer whose turn it is fills it.
    pub(super) item: Option<T>,
}

/// An item's copy that is not known to be over.
pub(super) struct PendingCopy {
    /// That of its entry.
    pub(super) serial: u64,
    pub(super) done: Event,
    operations: usize,
    /// The item's size once it has been taken. The copy then holds its room.
    taken_bytes: Option<usize>,
}

/// Someone who has memory of the queue's items, outside the queue, and may yet free it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    /// It fills an item.
    Producer(ThreadId),
    /// It has taken an item.
    Consumer(ThreadId),
    /// An execution reads the queue, on a thread of its own or as a future.
    Execution(Option<ThreadId>),
    /// This thread waits for memory itself, and so frees none.
    Blocked(ThreadId),
}

/// How often each is a holder. A thread that keeps any number of items has one entry.
#[derive(Default)]
pub(super) struct Holders(SmallVec<[(Holder, usize); 4]>);

impl Holders {
    pub(super) fn add(&mut self, holder: Holder) {
        match self.0.iter_mut().find(|(other, _)| *other == holder) {
            Some((_, count)) => *count += 1,
            None => self.0.push((holder, 1)),
        }
    }

    pub(super) fn remove(&mut self, holder: Holder) {
        if let Some(position) = self.0.iter().position(|(other, _)| *other == holder) {
            self.0[position].1 -= 1;
            if self.0[position].1 == 0 {
                self.0.swap_remove(position);
            }
        }
    }

    fn iter(&self) -> impl Iterator<Item = &Holder> {
        self.0.iter().map(|(holder, _)| holder)
    }
}

pub(super) enum End {
    Closed,
    Failed(Error),
}

pub(super) struct State<T> {
    pub(super) entries: VecDeque<Entry<T>>,
    serials: u64,
    pub(super) copies: VecDeque<PendingCopy>,
    /// Turns that have no entry yet. They get one in this order, so a later one can never take the
    /// room or the memory that an earlier one needs.
    pub(super) turns: VecDeque<u64>,
    pub(super) turns_taken: u64,
    /// The ticket of the producer that the others let go first.
    pub(super) priority: Option<u64>,
    /// Those that have not finished.
    pub(super) producers: usize,
    /// Whether the feed ends when `producers` reaches 0. A default queue outlasts its executions.
    pub(super) ends_with_producers: bool,
    pub(super) consumers: usize,
    /// Whether an execution has handed out a reference to its consumer, which any thread may have.
    pub(super) is_consumer_borrowed: bool,
    pub(super) end: Option<End>,
    pub(super) holders: Holders,
    /// How often memory may have been freed by one of the queue's users.
    pub(super) releases: u64,
    pub(super) waiters: Waiters,
    /// By [`Side`](super::line::Side).
    pub(super) lines: [Line; 2],
    /// `items` and `bytes` count the entries, and the permits that have none yet.
    pub(super) stats: QueueStats,
    max_items: usize,
    max_bytes: usize,
    gauge: Gauge,
}

impl<T> State<T> {
    pub(super) fn new(max_items: usize, max_bytes: usize, gauge: Gauge) -> Self {
        Self {
            entries: VecDeque::new(),
            serials: 0,
            copies: VecDeque::new(),
            turns: VecDeque::new(),
            turns_taken: 0,
            priority: None,
            producers: 0,
            ends_with_producers: false,
            consumers: 0,
            is_consumer_borrowed: false,
            end: None,
            holders: Holders::default(),
            releases: 0,
            waiters: Waiters::default(),
            lines: Default::default(),
            stats: QueueStats::default(),
            max_items,
            max_bytes,
            gauge,
        }
    }

    pub(super) fn has_item(&self) -> bool {
        self.entries.front().is_some_and(|first| first.item.is_some())
    }

    pub(super) fn is_full(&self) -> bool {
        self.stats.items >= self.max_items
    }

    fn is_stream_full(&self) -> bool {
        self.copies.iter().map(|copy| copy.operations).sum::<usize>() >= MAX_QUEUED_OPERATIONS
    }

    /// The first copy whose end would make room.
    pub(super) fn copy_holding_room(&self) -> Option<&PendingCopy> {
        let is_stream_full = self.is_stream_full();
        self.copies.iter().find(|copy| is_stream_full || copy.taken_bytes.is_some())
    }

    /// Whether a producer may have room now. `ticket` is what it remembers between attempts.
    ///
    /// One that lacks only bytes gets priority, or smaller items could overtake it for ever. Priority
    /// lapses once consumers can free nothing more, so a future that nobody polls blocks no one.
    pub(super) fn may_enter(&mut self, bytes: usize, ticket: &mut Option<u64>) -> bool {
        if self.priority.is_some() && self.priority != *ticket {
            if self.has_item() || self.copy_holding_room().is_some() {
                return false;
            }
            self.priority = None;
        }
        let taken = || self.copies.iter().filter_map(|copy| copy.taken_bytes);
        let items = self.stats.items + taken().count();
        if items >= self.max_items || self.is_stream_full() {
            return false;
        }
        let total = (self.stats.bytes + taken().sum::<usize>()).checked_add(bytes);
        let fits = items == 0 || total.is_some_and(|total| total <= self.max_bytes);
        if !fits && self.priority.is_none() {
            self.serials += 1;
            (self.priority, *ticket) = (Some(self.serials), Some(self.serials));
        }
        fits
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
        self.lines.iter_mut().for_each(Line::start_watching);
    }

    /// Adds an empty entry, and gives its serial.
    pub(super) fn append(&mut self, bytes: usize) -> u64 {
        self.serials += 1;
        self.entries.push_back(Entry { serial: self.serials, bytes, item: None });
        self.serials
    }

    /// Only its permit removes an empty entry.
    pub(super) fn position_of_empty(&self, serial: u64) -> usize {
        self.entries.partition_point(|entry| entry.serial < serial)
    }

    pub(super) fn fill(&mut self, serial: u64, item: T, done: Event, operations: usize) {
        let position = self.position_of_empty(serial);
        self.entries[position].item = Some(item);
        self.copies.push_back(PendingCopy { serial, done, operations, taken_bytes: None });
        self.stats.sent += 1;
        self.lines.iter_mut().for_each(Line::start_watching);
    }

    /// Takes the first item. Its room is held until [`Self::end_copy`].
    pub(super) fn take_first(&mut self) -> Option<T> {
        let Entry { serial, bytes, item } = self.entries.pop_front_if(|it| it.item.is_some())?;
        self.vacate(bytes);
        self.stats.received += 1;
        if let Some(copy) = self.copies.iter_mut().find(|copy| copy.serial == serial) {
            copy.taken_bytes = Some(bytes);
        }
        item
    }

    /// Gives the copy for the caller to drop outside the lock.
    pub(super) fn end_copy(&mut self, serial: u64) -> Option<PendingCopy> {
        let position = self.copies.iter().position(|copy| copy.serial == serial)?;
        self.copies.remove(position)
    }

    /// Removes the items that are ready, and their copies, for the caller to drop outside the lock.
    pub(super) fn drain(&mut self) -> (VecDeque<Entry<T>>, VecDeque<PendingCopy>) {
        let (ready, copies): (VecDeque<_>, _);
        (ready, self.entries) = self.entries.drain(..).partition(|entry| entry.item.is_some());
        (copies, self.copies) = self.copies.drain(..).partition(|copy| copy.taken_bytes.is_none());
        ready.iter().for_each(|entry| self.vacate(entry.bytes));
        (ready, copies)
    }

    /// Whether nobody but this thread can take an item. A consumer can be sent to any thread unseen,
    /// so that is known only of an execution that keeps the last one to itself.
    pub(super) fn is_read_only_by(&self, thread: ThreadId) -> bool {
        self.consumers == 1
            && !self.is_consumer_borrowed
            && self.holders.iter().any(|holder| *holder == Holder::Execution(Some(thread)))
    }

    /// Whether waiting for the queue's users can get a producer the memory that it lacks.
    pub(super) fn may_free_memory(&self) -> bool {
        let blocked = self.holders.iter().filter_map(|holder| match holder {
            Holder::Blocked(thread) => Some(*thread),
            _ => None,
        });
        let blocked: Vec<_> = blocked.collect();
        let is_starved = self.waiters.has(Cause::Starvation);
        (self.has_item() && !blocked.iter().any(|&thread| self.is_read_only_by(thread)))
            || self.holders.iter().any(|holder| match holder {
                Holder::Producer(thread) => !blocked.contains(thread),
                Holder::Consumer(thread) | Holder::Execution(Some(thread)) => {
                    !is_starved && !blocked.contains(thread)
                }
                Holder::Execution(None) => !is_starved,
                Holder::Blocked(_) => false,
            })
    }

    /// Whether nothing more can arrive. Items that had their room before a close still do.
    pub(super) fn is_over(&self) -> bool {
        matches!(self.end, Some(End::Closed)) && self.stats.items == 0
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        match &self.end {
            Some(End::Failed(error)) => Some(error),
            _ => None,
        }
    }
}
