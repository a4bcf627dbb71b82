//! What one operation does with one buffer.

use std::ops::Range;
use std::sync::Arc;

use se_platform::{Code, DeviceAddress, Error, Result, StreamExecutor};

use super::Storage;
use crate::Device;
use crate::order::Timeline;

pub(crate) enum Target<'a> {
    Read(&'a Storage),
    /// A copy's source, which may be on another device.
    ReadAnywhere(&'a Storage),
    /// Kept alive, but not waited for.
    Unordered(&'a Storage),
    Write(&'a mut Storage),
}

impl<'a> Target<'a> {
    #[inline]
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

/// All positions are bytes from the start of the buffer.
pub(crate) struct Use<'a> {
    pub(crate) target: Target<'a>,
    /// Where the view that was passed begins.
    pub(crate) start: usize,
    /// How much must have been written before.
    pub(crate) needs: usize,
    /// The end of what is written whole from `start` on, or 0.
    pub(crate) fills_to: usize,
}

impl<'a> Use<'a> {
    /// A use that looks at the present contents of `range`.
    #[inline]
    pub(crate) fn reading(target: Target<'a>, range: Range<usize>) -> Self {
        let needs = if range.is_empty() { 0 } else { range.end };
        Self { target, start: range.start, needs, fills_to: 0 }
    }

    #[inline]
    pub(crate) fn filling(storage: &'a mut Storage, range: Range<usize>) -> Self {
        Self { target: Target::Write(storage), start: range.start, needs: 0, fills_to: range.end }
    }

    #[inline]
    pub(crate) fn storage(&self) -> &Storage {
        self.target.storage()
    }

    #[inline]
    pub(crate) fn address(&self) -> DeviceAddress {
        self.storage().address.offset(self.start)
    }

    /// How much is readable afterwards, given how much was before.
    #[inline]
    pub(crate) fn written_after(&self, before: usize) -> usize {
        written_after(before, self.start, self.fills_to)
    }

    /// Whether nothing of the old contents is looked at or left, so that their fate does not matter.
    #[inline]
    pub(crate) fn replaces_contents(&self) -> bool {
        let written = self.storage().history.written;
        self.needs == 0 && (written == 0 || (self.start == 0 && self.fills_to >= written))
    }

    /// Whether [`Self::check`] is sure to pass.
    #[inline(always)]
    pub(crate) fn is_plainly_valid_on(&self, device: &Device) -> bool {
        let storage = self.storage();
        storage.device.is(device)
            && storage.capture().is_none()
            && self.needs <= storage.history.written
    }

    /// Refuses what a live stream of this device may not do.
    #[inline(never)]
    pub(crate) fn check(&self, device: &Device) -> Result<()> {
        if self.storage().capture().is_some() {
            let message =
                "the buffer was allocated during a capture, and exists only inside its graph";
            return Err(Error::new(Code::FailedPrecondition, message));
        }
        self.check_reach(device.executor())?;
        self.storage().check_written(self.needs)
    }

    /// Refuses memory that this device cannot reach.
    #[inline]
    pub(crate) fn check_reach(&self, executor: &StreamExecutor) -> Result<()> {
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

    /// Whether it is plain that this stream's own order is all that the use needs.
    #[inline(always)]
    pub(crate) fn depends_only_on(&mut self, timeline: &Arc<Timeline>) -> bool {
        match &mut self.target {
            Target::Write(storage) => {
                storage.history.is_written_only_on(timeline)
                    && storage.history.is_read_only_on(timeline)
            }
            reading => reading.storage().history.is_written_only_on(timeline),
        }
    }

    /// Calls `order` with each fence to come after, and whether its failure would spoil this use.
    #[inline]
    pub(crate) fn try_each_dependency(
        &mut self,
        mut order: impl FnMut(&Arc<Timeline>, u64, bool) -> Result<()>,
    ) -> Result<()> {
        if matches!(self.target, Target::Unordered(_)) {
            return Ok(());
        }
        let inherits = !self.replaces_contents();
        for write in &self.storage().history.writes {
            order(&write.timeline, write.number, inherits)?;
        }
        match &mut self.target {
            Target::Write(storage) => {
                storage.history.try_each_read(|reader, number| order(reader, number, false))
            }
            _ => Ok(()),
        }
    }

    /// Notes that the work was queued as operation `number`.
    #[inline(always)]
    pub(crate) fn note(&mut self, timeline: &Arc<Timeline>, number: u64) {
        let (start, fills_to) = (self.start, self.fills_to);
        match &mut self.target {
            Target::Write(storage) => {
                storage.history.written = written_after(storage.history.written, start, fills_to);
                storage.history.note_write(timeline, number);
            }
            Target::Read(storage) | Target::ReadAnywhere(storage) | Target::Unordered(storage) => {
                storage.history.note_read(timeline, number);
            }
        }
    }

    /// Takes back the promise to fill, for work that broke off with an unknown part queued.
    pub(crate) fn break_off(&mut self) {
        let (start, fills_to) = (self.start, std::mem::take(&mut self.fills_to));
        if let Target::Write(storage) = &mut self.target
            && start < fills_to
        {
            storage.history.written = storage.history.written.min(start);
        }
    }
}

#[inline(always)]
fn written_after(before: usize, start: usize, fills_to: usize) -> usize {
    if start <= before { before.max(fills_to) } else { before }
}

impl Storage {
    #[inline]
    pub(crate) fn check_written(&self, needs: usize) -> Result<()> {
        if needs <= self.history.written { Ok(()) } else { Err(self.unwritten(needs)) }
    }

    #[cold]
    fn unwritten(&self, needs: usize) -> Error {
        let message = format!(
            "reading up to byte {needs} of a buffer of {}, of which only the first {} have been \
             written: fill it, copy to it or pass it as an output first",
            self.bytes, self.history.written
        );
        Error::new(Code::FailedPrecondition, message)
    }
}
