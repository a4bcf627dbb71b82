//! Bringing device memory to the host.

use bytemuck::Pod;
use se_base::sync::MutexGuard;
use se_platform::{Code, Error, RawStream, Result};

use super::order::Order;
use super::transfer::check_lengths;
use super::{Activity, Stream};
use crate::readback::{self, Slot, Turn};
use crate::storage::{Pool, Target, Use};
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
        let raw = self.raw_unless_capturing("waiting for a download")?;
        let (source, len, bytes) = (from.address(), from.len(), from.range.len());
        let turn = readback::fits::<T>(len).then(|| self.turn_at_slot()).flatten();
        let Some((order, turn)) = turn else { return self.fetch_through_pool(raw, from, deliver) };
        let uses = &mut [Use::reading(Target::Read(from.storage), from.range)];
        // SAFETY: the source is ordered and kept alive. The slot is large enough, and outlives the
        // stream's work.
        let number =
            self.submit_locked(order, raw, Activity::Download { bytes }, uses, |raw| unsafe {
                raw.copy_to_host(source, turn.start(), bytes)
            })?;
        self.timeline().wait_for_readback(raw, number, &turn)?;
        // SAFETY: the copy has settled, the slot is ours and aligned for `T`, and any bytes are a `T`.
        deliver(unsafe { std::slice::from_raw_parts(turn.start().cast(), len) });
        Ok(())
    }

    #[inline]
    fn turn_at_slot(&self) -> Option<(MutexGuard<'_, Order>, Turn<'_>)> {
        let slot = self.0.readback.get().or_else(|| self.take_slot())?;
        let order = self.0.order.lock();
        slot.turn().map(|turn| (order, turn))
    }

    #[cold]
    fn take_slot(&self) -> Option<&Slot> {
        let slot = self.device().take_readback_slot()?;
        // Outside the cell's lock, a thread that came second gives its own back.
        let _ = self.0.readback.set(slot);
        self.0.readback.get()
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
