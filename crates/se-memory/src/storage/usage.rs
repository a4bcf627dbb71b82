//! What one operation does with one buffer.

use std::ops::{Deref, Range};
use std::sync::Arc;

use se_platform::{Code, DeviceAddress, Error, Result, StreamExecutor};

use super::Storage;
use crate::order::{Dependency, Fence, StreamTimeline};

pub(crate) enum Target<'a> {
    Read(&'a Storage),
    /// A copy's source, which may be on another device.
    ReadAnywhere(&'a Storage),
    /// Kept alive, but not waited for.
    Unordered(&'a Storage),
    Write(&'a mut Storage),
}

impl<'a> Target<'a> {
    pub(crate) fn storage(&self) -> &Storage {
        match self {
            Self::Read(storage) | Self::ReadAnywhere(storage) | Self::Unordered(storage) => storage,
            Self::Write(storage) => storage,
        }
    }

    pub(crate) fn into_storage(self) -> &'a Storage {
        match self {
            Self::Read(storage) | Self::ReadAnywhere(storage) | Self::Unordered(storage) => storage,
            Self::Write(storage) => storage,
        }
    }
}

/// Ranges of bytes, counted from the start of the buffer, in order. None is empty.
pub(crate) enum Ranges<'a> {
    /// Counts as none if it is empty.
    One(Range<usize>),
    Many(&'a [Range<usize>]),
}

impl Ranges<'_> {
    const NONE: Self = Self::Many(&[]);
}

impl Deref for Ranges<'_> {
    type Target = [Range<usize>];

    fn deref(&self) -> &[Range<usize>] {
        match self {
            Self::One(range) if range.is_empty() => &[],
            Self::One(range) => std::slice::from_ref(range),
            Self::Many(ranges) => ranges,
        }
    }
}

pub(crate) struct Use<'a> {
    pub(crate) target: Target<'a>,
    /// Where the view that was passed begins.
    pub(crate) start: usize,
    /// What must have been written before.
    pub(crate) needs: Ranges<'a>,
    /// What is written whole.
    pub(crate) fills: Ranges<'a>,
    /// Whether in a graph it reads the whole buffer, however long that is by then.
    pub(crate) is_growing: bool,
}

impl<'a> Use<'a> {
    /// A use that looks at the present contents of `range`.
    pub(crate) fn reading(target: Target<'a>, range: Range<usize>) -> Self {
        let (start, needs) = (range.start, Ranges::One(range));
        Self { target, start, needs, fills: Ranges::NONE, is_growing: false }
    }

    pub(crate) fn filling(storage: &'a mut Storage, range: Range<usize>) -> Self {
        let (target, start, fills) = (Target::Write(storage), range.start, Ranges::One(range));
        Self { target, start, needs: Ranges::NONE, fills, is_growing: false }
    }

    pub(crate) fn storage(&self) -> &Storage {
        self.target.storage()
    }

    pub(crate) fn address(&self) -> DeviceAddress {
        self.storage().address.offset(self.start)
    }

    /// Whether nothing of the old contents is looked at or left, so that their fate does not matter.
    pub(crate) fn replaces_contents(&self) -> bool {
        let is_filled = |old: Range<usize>| {
            let candidate = self.fills.get(self.fills.partition_point(|new| new.end < old.end));
            candidate.is_some_and(|new| new.start <= old.start)
        };
        self.needs.is_empty() && self.storage().written.ranges().all(is_filled)
    }

    /// Refuses what a live stream of this device may not do.
    pub(crate) fn check(&self, executor: &StreamExecutor) -> Result<()> {
        if self.storage().capture().is_some() {
            let message =
                "the buffer was allocated during a capture, and exists only inside its graph";
            return Err(Error::new(Code::FailedPrecondition, message));
        }
        self.check_reach(executor)?;
        self.check_written()
    }

    pub(crate) fn check_written(&self) -> Result<()> {
        self.needs.iter().try_for_each(|range| self.storage().check_written(range))
    }

    /// Refuses memory that this device cannot reach.
    pub(crate) fn check_reach(&self, executor: &StreamExecutor) -> Result<()> {
        self.storage().check_has_memory()?;
        let owner = self.storage().device.executor();
        if owner == executor {
            return Ok(());
        }
        let roams = self.storage().is_pinned() || matches!(self.target, Target::ReadAnywhere(_));
        if roams && owner.platform().kind() == executor.platform().kind() {
            return Ok(());
        }
        let message =
            format!("the buffer belongs to another device ({owner}, not this {executor})");
        Err(Error::new(Code::InvalidArgument, message))
    }

    /// Calls `depend` with each fence that the operation must come after.
    pub(crate) fn try_each_dependency(
        &mut self,
        mut depend: impl FnMut(&Fence, Dependency) -> Result<()>,
    ) -> Result<()> {
        if matches!(self.target, Target::Unordered(_)) {
            return Ok(());
        }
        let on_write =
            if self.replaces_contents() { Dependency::Orders } else { Dependency::Reads };
        self.storage().history.writes().iter().try_for_each(|write| depend(write, on_write))?;
        let Target::Write(storage) = &mut self.target else { return Ok(()) };
        storage.history.other_users().iter().try_for_each(|read| depend(read, Dependency::Orders))
    }

    /// Notes that the work was queued as operation `number`.
    pub(crate) fn note(&mut self, timeline: &Arc<StreamTimeline>, number: u64) {
        self.note_contents();
        match &mut self.target {
            Target::Write(storage) => storage.history.note_write(timeline, number),
            reading => reading.storage().history.note_read(timeline, number),
        }
    }

    pub(crate) fn note_contents(&mut self) {
        if let Target::Write(storage) = &mut self.target {
            self.fills.iter().for_each(|range| storage.written.insert(range.clone()));
        }
    }

    /// Takes back the promise to fill, for work that broke off with an unknown part queued.
    pub(crate) fn break_off(&mut self) {
        if let Target::Write(storage) = &mut self.target {
            self.fills.iter().for_each(|range| storage.written.remove(range));
            self.fills = Ranges::NONE;
        }
    }
}
