//! What a graph does with one buffer that it did not allocate.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use se_platform::{Code, DeviceAddress, Error, RawGraph, Result};

use crate::order::StandingReader;
use crate::storage::{Ranges, Storage, Target, Use, Written};

/// What a graph recognises a buffer by. Its work holds only addresses, so any buffer there will do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    address: DeviceAddress,
    capacity: usize,
}

impl Place {
    pub(crate) fn of(storage: &Storage) -> Self {
        Self { address: storage.address, capacity: storage.capacity() }
    }

    pub(super) fn addresses(self) -> Range<u64> {
        self.address.get()..self.address.offset(self.capacity).get()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "buffer of {} bytes at {:?}", self.capacity, self.address)
    }
}

/// The strongest thing that the graph does with a buffer.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    #[default]
    Unordered,
    Read,
    Write,
}

/// What the operations captured so far do with a buffer.
#[derive(Default)]
pub(super) struct EffectDraft {
    access: Access,
    is_growing: bool,
    reach: usize,
    needs: Written,
    leaves: Written,
}

impl EffectDraft {
    /// Adds an operation that may be recorded only in part.
    pub(super) fn add_access(&mut self, usage: &Use<'_>) {
        self.is_growing |= usage.is_growing;
        self.access = self.access.max(match usage.target {
            Target::Unordered(_) => Access::Unordered,
            Target::Read(_) | Target::ReadAnywhere(_) => Access::Read,
            Target::Write(_) => Access::Write,
        });
        for range in usage.needs.iter() {
            self.leaves.gaps(range).into_iter().for_each(|gap| self.needs.insert(gap));
            self.leaves.insert(range.clone());
        }
        self.reach =
            usage.needs.iter().chain(&*usage.fills).fold(self.reach, |it, range| it.max(range.end));
    }

    /// Adds what an operation that was recorded whole has written.
    pub(super) fn add_contents(&mut self, usage: &Use<'_>) {
        usage.fills.iter().for_each(|range| self.leaves.insert(range.clone()));
    }

    pub(super) fn finish(self, place: Place) -> Effect {
        Effect {
            place,
            access: self.access,
            reach: self.reach,
            needs: self.needs.ranges().collect(),
            leaves: self.leaves.ranges().collect(),
            growing_bytes: self.is_growing.then(|| AtomicU64::new(u64::MAX)),
            stamp: AtomicU64::new(u64::MAX),
        }
    }
}

/// What a whole replay does with a buffer.
///
/// Only a replay, which has the graph to itself, changes the atomics. It cannot borrow them
/// exclusively while its [`Use`]s borrow the ranges.
pub(crate) struct Effect {
    pub(crate) place: Place,
    access: Access,
    /// How many bytes the buffer must have.
    reach: usize,
    /// What must have been written before a replay.
    needs: Box<[Range<usize>]>,
    /// What has been written after one.
    leaves: Box<[Range<usize>]>,
    /// For a growing argument, the length that the raw graph was last told.
    growing_bytes: Option<AtomicU64>,
    /// The stamp of the history in which the graph is a standing reader.
    stamp: AtomicU64,
}

impl Effect {
    pub(crate) fn writes(&self) -> bool {
        self.access == Access::Write
    }

    /// Whether the graph only reads this buffer, and it is as the last replay found it.
    pub(crate) fn is_unchanged(&self, storage: &Storage) -> bool {
        storage.history.stamp() == self.stamp.load(Ordering::Relaxed)
    }

    pub(crate) fn accepts(&self, target: &Target<'_>) -> bool {
        Place::of(target.storage()) == self.place
            && (!self.writes() || matches!(target, Target::Write(_)))
    }

    /// What a replay does with a buffer that this [accepts](Self::accepts).
    pub(crate) fn use_of<'a>(&'a self, target: Target<'a>) -> Use<'a> {
        let needs = match self.growing_bytes {
            Some(_) => Ranges::One(0..target.storage().bytes),
            None => Ranges::Many(&self.needs),
        };
        let target = match self.access {
            Access::Write => target,
            Access::Read => Target::Read(target.into_storage()),
            Access::Unordered => Target::Unordered(target.into_storage()),
        };
        Use { target, start: 0, needs, fills: Ranges::Many(&self.leaves), is_growing: false }
    }

    /// Refuses a buffer that has lost memory that it uses, and tells the graph the length of a growing one.
    pub(crate) fn follow_length(&self, storage: &Storage, raw: &mut RawGraph) -> Result<()> {
        storage.check_has_memory()?;
        let Storage { address, bytes, .. } = *storage;
        if bytes < self.reach {
            let message = format!(
                "it uses {} bytes of the buffer at {address:?}, which has shrunk to {bytes}",
                self.reach
            );
            return Err(Error::new(Code::FailedPrecondition, message));
        }
        if let Some(told) = &self.growing_bytes
            && told.swap(bytes as u64, Ordering::Relaxed) != bytes as u64
        {
            raw.set_length(address, bytes);
        }
        Ok(())
    }

    /// After a replay, lets the next ones pass over a buffer that the graph only reads.
    pub(crate) fn keep_reading(&self, storage: &Storage, reader: &Arc<StandingReader>) {
        if !self.writes() && !self.is_unchanged(storage) {
            self.stamp.store(storage.history.add_standing_reader(reader), Ordering::Relaxed);
        }
    }
}
