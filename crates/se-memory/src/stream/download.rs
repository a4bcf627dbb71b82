//! Bringing device memory to the host.

use bytemuck::Pod;
use se_platform::{Code, Error, RawStream, Result};

use super::transfer::check_lengths;
use super::{Activity, Stream};
use crate::storage::{Pool, Target, Use};
use crate::timeline::Fence;
use crate::{Buffer, PinnedBuffer, View};

impl Stream {
    /// Queues a copy to a new pinned buffer and returns at once.
    ///
    /// Reading the buffer waits for the copy and not for later work, and
    /// [`ready`](PinnedBuffer::ready) does so without blocking.
    ///
    /// # Errors
    /// Those of [`Self::copy`], `ResourceExhausted` if the download pool is full, and
    /// `FailedPrecondition` during a capture.
    pub fn download_pinned<'a, T: Pod>(
        &self,
        from: impl Into<View<'a, T>>,
    ) -> Result<PinnedBuffer<T>> {
        self.raw_unless_capturing("a download to a new buffer")?;
        let from = from.into();
        let mut pinned: PinnedBuffer<T> =
            Buffer::allocate(self.device(), Pool::Downloads, from.len(), None)?;
        self.copy(from, &mut pinned)?;
        Ok(pinned)
    }

    /// Copies device memory to a new vector, after the work already queued, and waits for it.
    ///
    /// # Errors
    /// As [`Self::read`], and `ResourceExhausted` if the vector cannot be allocated.
    pub fn download<'a, T: Pod>(&self, from: impl Into<View<'a, T>>) -> Result<Vec<T>> {
        let from = from.into();
        let mut values = Vec::new();
        values.try_reserve_exact(from.len()).map_err(|cause| {
            Error::new(
                Code::ResourceExhausted,
                format!("downloading {} bytes: {cause}", from.range.len()),
            )
        })?;
        self.fetch(from, |chunk| values.extend_from_slice(chunk))?;
        Ok(values)
    }

    /// Copies device memory to a slice, after the work already queued, and waits for it.
    ///
    /// # Errors
    /// Those of [`Self::download_pinned`], and the failure of the work waited for.
    #[inline]
    pub fn read<'a, T: Pod>(&self, from: impl Into<View<'a, T>>, to: &mut [T]) -> Result<()> {
        let from = from.into();
        check_lengths(from.len(), to.len())?;
        let mut done = 0;
        self.fetch(from, |chunk| {
            to[done..done + chunk.len()].copy_from_slice(chunk);
            done += chunk.len();
        })
    }

    /// Gives `deliver` the elements in order, a piece at a time.
    #[inline]
    fn fetch<T: Pod>(&self, from: View<'_, T>, mut deliver: impl FnMut(&[T])) -> Result<()> {
        let (raw, timeline) =
            (self.raw_unless_capturing("waiting for a download")?, self.timeline());
        let (source, len, bytes) = (from.address(), from.len(), from.range.len());
        let Some(slot) = self.device().claim_readback::<T>(timeline.track.number, len) else {
            return self.fetch_through_pool(raw, from, deliver);
        };
        let uses = &mut [Use::reading(Target::Read(from.storage), from.range)];
        // SAFETY: `submit` orders the source and keeps it alive. The slot is large enough, and stays
        // ours until the copy has settled.
        let number = self.submit(Activity::Download { bytes }, uses, |raw| unsafe {
            raw.copy_to_host(source, slot.start, bytes)
        })?;
        if let Err(error) = timeline.synchronize_by(Some(raw)).or_else(|_| timeline.wait(number)) {
            slot.leave_to(Fence { timeline: timeline.clone(), number });
            return Err(error);
        }
        timeline.outcome(number)?;
        // SAFETY: the copy has settled, the slot is aligned for `T`, and any bytes are a `T`.
        deliver(unsafe { std::slice::from_raw_parts(slot.start.cast(), len) });
        Ok(())
    }

    #[inline(never)]
    fn fetch_through_pool<T: Pod>(
        &self,
        raw: &RawStream,
        from: View<'_, T>,
        mut deliver: impl FnMut(&[T]),
    ) -> Result<()> {
        let chunk_len = (self.chunk_bytes(Pool::Downloads) / size_of::<T>()).max(1);
        if from.len() <= chunk_len {
            let mut pinned: PinnedBuffer<T> =
                Buffer::allocate(self.device(), Pool::Downloads, from.len(), None)?;
            if self.queue_copy(from, pinned.as_view_mut())? > 0 {
                // One driver call where an event takes two. If it fails, reading waits again.
                let _ = self.timeline().synchronize_by(Some(raw));
            }
            deliver(pinned.as_slice()?);
            return Ok(());
        }
        let mut in_flight: Option<PinnedBuffer<T>> = None;
        let mut land = |piece: Option<PinnedBuffer<T>>| {
            piece.map_or(Ok(()), |piece| piece.as_slice().map(&mut deliver))
        };
        for start in (0..from.len()).step_by(chunk_len) {
            let chunk = from.clone().slice(start..from.len().min(start + chunk_len))?;
            let next = match self.download_pinned(chunk.clone()) {
                // Others hold most of the pool, so go one piece at a time.
                Err(error) if error.code() == Code::ResourceExhausted && in_flight.is_some() => {
                    land(in_flight.take())?;
                    self.download_pinned(chunk)?
                }
                next => next?,
            };
            land(in_flight.replace(next))?;
        }
        land(in_flight)
    }
}
