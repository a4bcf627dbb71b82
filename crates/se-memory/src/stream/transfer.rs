//! Copies, fills and uploads.

use bytemuck::Pod;
use se_platform::{Code, Error, Result};

use super::{Activity, Stream};
use crate::storage::{Pool, Target, Use};
use crate::{DeviceBuffer, Route, Space, View, ViewMut};

/// Pageable memory is staged in pieces this large, so that staging one overlaps sending another.
const CHUNK_BYTES: usize = 4 << 20;

const UPLOAD_FROM_SLICE: &str = "an upload from a slice, unlike one from a pinned buffer,";

#[inline]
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
        let number = self.queue_copy(from, to.reborrow())?;
        if D::PINNED && number > 0 {
            to.storage.history.note_landing(self.timeline(), number);
        }
        Ok(())
    }

    /// Returns the copy's number, or 0 if nothing will run now.
    pub(super) fn queue_copy<T: Pod, S: Space, D: Space>(
        &self,
        from: View<'_, T, S>,
        to: ViewMut<'_, T, D>,
    ) -> Result<u64> {
        check_lengths(from.len(), to.len())?;
        let (source, target, bytes) = (from.address(), to.address(), from.range.len());
        if bytes == 0 {
            return self.health().map(|()| 0);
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
    /// They are staged in pinned memory first, so the slice is free on return. This waits for the
    /// stream only if the pinned pool is at its limit.
    ///
    /// # Errors
    /// Those of [`Self::copy`] and [`Device::allocate_pinned`](crate::Device::allocate_pinned), and
    /// `FailedPrecondition` during a capture. A large write that fails may have been made in part.
    pub fn write<'a, T: Pod>(&self, values: &[T], to: impl Into<ViewMut<'a, T>>) -> Result<()> {
        self.raw_unless_capturing(UPLOAD_FROM_SLICE)?;
        let to = to.into();
        check_lengths(values.len(), to.len())?;
        self.health()?;
        let (bytes, mut to) = (bytemuck::cast_slice::<T, u8>(values), to.cast::<u8>()?);
        let chunk_bytes = self.chunk_bytes(Pool::Pinned);
        if bytes.len() > chunk_bytes {
            let whole = Use::filling(to.storage, to.range.clone());
            whole.check_reach(self.device().executor())?;
            if whole.replaces_contents() {
                // No piece replaces them alone, so each would inherit an earlier writer's failure.
                to.storage.history.discard_contents();
            }
        }
        for (index, chunk) in bytes.chunks(chunk_bytes).enumerate() {
            let start = index * chunk_bytes;
            let staging = self.device().pinned_from_slice(chunk)?;
            self.queue_copy(staging.as_view(), to.reborrow().slice(start..start + chunk.len())?)?;
        }
        Ok(())
    }

    /// Small enough for several pieces to fit in a pool with a tight limit.
    pub(super) fn chunk_bytes(&self, pool: Pool) -> usize {
        (self.device().pool(pool).limit() / 4).clamp(256, CHUNK_BYTES) & !255
    }
}
