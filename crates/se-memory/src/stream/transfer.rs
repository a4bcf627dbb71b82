//! Copies, fills and uploads.

use std::collections::VecDeque;

use bytemuck::Pod;
use se_platform::{Code, Error, Result};

use super::{Activity, Stream};
use crate::device::Pool;
use crate::storage::{Target, Use};
use crate::{DeviceBuffer, Event, Route, Space, View, ViewMut};

/// Pageable memory is staged in pieces this large, so that staging one overlaps sending another.
const PIECE_BYTES: usize = 4 << 20;

/// How many pieces of one write may be staged at once.
const RING_PIECES: usize = 4;

const UPLOAD_FROM_SLICE: &str = "an upload from a slice, unlike one from a pinned buffer,";

#[derive(Clone, Copy)]
enum Wait {
    Block,
    Yield,
}

pub(super) fn check_lengths(from: usize, to: usize) -> Result<()> {
    if from == to {
        return Ok(());
    }
    let message =
        format!("copying {from} elements to a place for {to}: take a view to copy a part");
    Err(Error::new(Code::FailedPrecondition, message))
}

impl Stream {
    /// Queues a copy between two buffers or views of one length: device to device, pinned to device
    /// or device to pinned. A source in device memory may be on another device of the platform.
    ///
    /// # Errors
    /// `FailedPrecondition` if the lengths differ or the source is unwritten, `InvalidArgument` for
    /// memory out of this device's reach, the failure of this stream or of the source's writer, or the
    /// driver's refusal.
    pub fn copy<'a, 'b, T: Pod, S: Space, D: Space>(
        &self,
        from: impl Into<View<'a, T, S>>,
        to: impl Into<ViewMut<'b, T, D>>,
    ) -> Result<()>
    where
        (S, D): Route,
    {
        let (from, mut to) = (from.into(), to.into());
        if self.queue_copy(from, to.reborrow())?.is_some() && D::PINNED {
            to.storage.history.record_write_event();
        }
        Ok(())
    }

    /// Returns the copy's number, or `None` if nothing will run now.
    pub(super) fn queue_copy<T: Pod, S: Space, D: Space>(
        &self,
        from: View<'_, T, S>,
        to: ViewMut<'_, T, D>,
    ) -> Result<Option<u64>> {
        check_lengths(from.len(), to.len())?;
        let (source, target, bytes) = (from.address(), to.address(), from.range.len());
        if bytes == 0 {
            return self.health().map(|()| None);
        }
        let owner = from.storage.device.executor();
        let (activity, read) = match (S::PINNED, D::PINNED) {
            (true, _) => (Activity::Upload { bytes }, Target::Read(from.storage)),
            (_, true) => (Activity::Download { bytes }, Target::Read(from.storage)),
            _ => (Activity::Copy { bytes }, Target::ReadAnywhere(from.storage)),
        };
        let mut uses = [Use::reading(read, from.range), Use::filling(to.storage, to.range)];
        // SAFETY: `submit` orders both buffers and keeps them alive, and the borrows keep them apart.
        self.submit(activity, &mut uses, |raw| unsafe {
            match activity {
                Activity::Upload { .. } => raw.copy_to_device(source.as_ptr(), target, bytes),
                Activity::Download { .. } => raw.copy_to_host(source, target.as_ptr(), bytes),
                _ => raw.copy_from_device(owner, source, target, bytes),
            }
        })
    }

    /// Queues setting every element to `value`.
    ///
    /// # Errors
    /// `InvalidArgument` for another device's buffer, the stream's failure, or the driver's refusal,
    /// after which the range counts as unwritten.
    pub fn fill<'a, T: Pod>(&self, to: impl Into<ViewMut<'a, T>>, value: T) -> Result<()> {
        let to = to.into();
        if to.is_empty() {
            return self.health();
        }
        let (address, count, activity) =
            (to.address(), to.len(), Activity::Fill { bytes: to.range.len() });
        self.submit_many(activity, &mut [Use::filling(to.storage, to.range)], |raw| {
            // SAFETY: `submit_many` orders the buffer and keeps it alive.
            unsafe { raw.fill(address, bytemuck::bytes_of(&value), count) }
                .map_err(|error| self.refused(error, activity))
        })
    }

    /// Allocates a buffer and queues copying `values` to it. See [`Self::write`].
    ///
    /// # Errors
    /// Those of [`Self::allocate`] and [`Self::write`].
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<DeviceBuffer<T>> {
        self.raw_unless_capturing(UPLOAD_FROM_SLICE)?;
        let mut buffer = self.allocate(values.len())?;
        self.write(values, &mut buffer)?;
        Ok(buffer)
    }

    /// Queues copying `values` to device memory.
    ///
    /// They are staged in pinned memory first, so the slice is free on return. More than 16 MiB go
    /// through a ring of that size, so the call then waits for the stream to take all but the last 16.
    /// It also waits as [`Device::allocate_pinned`](crate::Device::allocate_pinned) does.
    ///
    /// # Errors
    /// Those of [`Self::copy`] and [`Device::allocate_pinned`](crate::Device::allocate_pinned), and
    /// `FailedPrecondition` during a capture. A large write that fails may have been made in part.
    pub fn write<'a, T: Pod>(&self, values: &[T], to: impl Into<ViewMut<'a, T>>) -> Result<()> {
        se_base::block_on(self.write_in_pieces(values, to.into(), Wait::Block))
    }

    /// [`Self::write`] for any async executor: it is pending where that waits. If the future is
    /// dropped, a large write may have been made in part.
    ///
    /// # Errors
    /// As [`Self::write`].
    pub async fn write_async<'a, T: Pod>(
        &self,
        values: &[T],
        to: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        let to = to.into();
        let history = &mut to.storage.history;
        for fence in [history.writes().to_vec(), history.other_users().to_vec()].iter().flatten() {
            self.until_orderable(fence).await?;
        }
        self.write_in_pieces(values, to, Wait::Yield).await
    }

    async fn write_in_pieces<T: Pod>(
        &self,
        values: &[T],
        to: ViewMut<'_, T>,
        wait: Wait,
    ) -> Result<()> {
        self.raw_unless_capturing(UPLOAD_FROM_SLICE)?;
        check_lengths(values.len(), to.len())?;
        self.health()?;
        let (bytes, mut to) = (bytemuck::cast_slice::<T, u8>(values), to.cast::<u8>()?);
        let piece_bytes = self.piece_bytes(Pool::Pinned);
        if bytes.len() > piece_bytes {
            let whole = Use::filling(to.storage, to.range.clone());
            whole.check_reach(self.device().executor())?;
            if whole.replaces_contents() {
                // No piece replaces them alone, so each would inherit an earlier writer's failure.
                to.storage.discard_contents();
            }
        }
        let piece_count = bytes.len().div_ceil(piece_bytes);
        let mut ring = VecDeque::<Event>::new();
        for (index, piece) in bytes.chunks(piece_bytes).enumerate() {
            if index >= RING_PIECES
                && let Some(oldest) = ring.pop_front()
            {
                match wait {
                    Wait::Block => oldest.wait()?,
                    Wait::Yield => oldest.await?,
                }
            }
            let start = index * piece_bytes;
            let mut staging = match wait {
                Wait::Block => self.device().allocate_pinned(piece.len())?,
                Wait::Yield => self.device().allocate_pinned_async(piece.len()).await?,
            };
            staging.as_view_mut().into_writer()?.extend_from_slice(piece)?;
            self.queue_copy(staging.as_view(), to.reborrow().slice(start..start + piece.len())?)?;
            if index + RING_PIECES < piece_count {
                ring.push_back(self.record_event()?);
            }
        }
        Ok(())
    }

    /// Small enough for several pieces to fit in a pool with a tight limit.
    pub(super) fn piece_bytes(&self, pool: Pool) -> usize {
        (self.device().pool(pool).limit() / 4).clamp(256, PIECE_BYTES) & !255
    }
}
