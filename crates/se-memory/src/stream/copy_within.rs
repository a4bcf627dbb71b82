//! Copying from one part of a buffer to another.

use std::ops::RangeBounds;

use bytemuck::Pod;
use se_platform::{DeviceAddress, RawStream, Result};
use smallvec::SmallVec;

use super::{Activity, Stream};
use crate::ViewMut;
use crate::storage::{Ranges, Target, Use};

/// A driver's copy must not overlap itself, so a piece is no longer than the distance moved. Up to
/// this many such pieces are copied directly.
const DIRECT_PIECES: usize = 8;

/// The most memory that is borrowed to move more at a time.
const STAGING_BYTES: usize = 16 << 20;

impl Stream {
    /// Queues copying the elements `from` of a buffer or view to the place that starts at `to`, as
    /// [`slice::copy_within`] does.
    ///
    /// The two may overlap. A long range that moves only a little goes through a temporary of up to 16 MiB.
    ///
    /// # Errors
    /// `OutOfRange` if either passes the end, those of [`Self::copy`], and those of [`Self::allocate`]
    /// for the temporary. After the driver's refusal the target counts as unwritten.
    pub fn copy_within<'a, T: Pod>(
        &self,
        buffer: impl Into<ViewMut<'a, T>>,
        from: impl RangeBounds<usize>,
        to: usize,
    ) -> Result<()> {
        let buffer = buffer.into();
        let source = buffer.as_view().slice(from)?;
        let target = buffer.as_view().slice(to..to.saturating_add(source.len()))?;
        let (from, to, bytes) = (source.address(), target.address(), source.range.len());
        if bytes == 0 {
            return self.health();
        }
        let (source, target) = (source.range, target.range);
        let distance = source.start.abs_diff(target.start);
        let room = (self.device().allocator().limit() / 16).clamp(256, STAGING_BYTES).min(bytes);
        let is_staged = (1..room / 2).contains(&distance) && bytes / distance > DIRECT_PIECES;
        let mut staging = is_staged.then(|| self.allocate::<u8>(room)).transpose()?;
        let through = staging.as_ref().map(|staging| staging.address());

        let reading = Use::reading(Target::Write(buffer.storage), source);
        let mut uses =
            SmallVec::<[_; 2]>::from_iter([Use { fills: Ranges::One(target), ..reading }]);
        uses.extend(staging.as_mut().map(|staging| Use::filling(&mut staging.storage, 0..room)));
        let activity = Activity::Copy { bytes };
        self.submit_many(activity, &mut uses, |raw| {
            let piece = if is_staged { room } else { distance };
            // SAFETY: `submit_many` orders both buffers and keeps them alive.
            unsafe { copy_in_pieces(raw, (from, to), bytes, piece, through) }
                .map_err(|error| self.refused(error, activity))
        })
    }
}

/// Begins at the end that the bytes move towards, so that none is overwritten before it is copied.
///
/// # Safety
/// Both ranges are lent, and so are `piece` bytes at `through`. Without that, the ranges are at least
/// `piece` bytes apart.
unsafe fn copy_in_pieces(
    raw: &RawStream,
    (from, to): (DeviceAddress, DeviceAddress),
    bytes: usize,
    piece: usize,
    through: Option<DeviceAddress>,
) -> Result<()> {
    if from == to {
        return Ok(());
    }
    // SAFETY: the caller's contract.
    let copy = |from, to, bytes| unsafe { raw.copy_from_device(raw.executor(), from, to, bytes) };
    (0..bytes).step_by(piece).try_for_each(|done| {
        let size = piece.min(bytes - done);
        let offset = if to < from { done } else { bytes - done - size };
        let (from, to) = (from.offset(offset), to.offset(offset));
        match through {
            Some(staging) => copy(from, staging, size).and_then(|()| copy(staging, to, size)),
            None => copy(from, to, size),
        }
    })
}
