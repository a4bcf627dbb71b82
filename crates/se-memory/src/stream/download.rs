//! Bringing device memory to the host.

use bytemuck::Pod;
use se_platform::{Code, Error, Result};

use super::Stream;
use super::transfer::check_lengths;
use crate::device::Pool;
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
        // Recording may block, which under this stream's lock would hold up its other users too. If the
        // driver refuses, the copy tries again.
        for write in from.storage.history.writes().iter().filter(|it| !it.is_on(self.timeline())) {
            let _ = write.timeline.event_after(write.number);
        }
        self.copy(from, &mut pinned)?;
        Ok(pinned)
    }

    /// [`Self::download_pinned`] for any async executor: it is pending where that waits.
    ///
    /// Ordering the copy after another thread's stream takes an event there, and recording one blocks
    /// while that stream's queue is full. So this is also pending while such a write has no event after
    /// it and has not finished.
    ///
    /// # Errors
    /// As [`Self::download_pinned`].
    pub async fn download_pinned_async<'a, T: Pod>(
        &self,
        from: impl Into<View<'a, T>>,
    ) -> Result<PinnedBuffer<T>> {
        self.raw_unless_capturing("a download to a new buffer")?;
        let from = from.into();
        let mut pinned: PinnedBuffer<T> =
            Buffer::allocate_async(self.device(), Pool::Downloads, from.len(), None).await?;
        for write in from.storage.history.writes() {
            self.until_orderable(write).await?;
        }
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
        self.fetch(from, |piece| values.extend_from_slice(piece))?;
        Ok(values)
    }

    /// Copies device memory to a slice, after the work already queued, and waits for it.
    ///
    /// # Errors
    /// Those of [`Self::download_pinned`], and the failure of the work waited for.
    pub fn read<'a, T: Pod>(&self, from: impl Into<View<'a, T>>, to: &mut [T]) -> Result<()> {
        let from = from.into();
        check_lengths(from.len(), to.len())?;
        let mut done = 0;
        self.fetch(from, |piece| {
            to[done..done + piece.len()].copy_from_slice(piece);
            done += piece.len();
        })
    }

    /// Gives `deliver` the elements in order, a piece at a time.
    fn fetch<T: Pod>(&self, from: View<'_, T>, mut deliver: impl FnMut(&[T])) -> Result<()> {
        self.raw_unless_capturing("waiting for a download")?;
        let piece_len = (self.piece_bytes(Pool::Downloads) / size_of::<T>()).max(1);
        if from.len() <= piece_len {
            let mut pinned: PinnedBuffer<T> =
                Buffer::allocate(self.device(), Pool::Downloads, from.len(), None)?;
            if self.queue_copy(from, pinned.as_view_mut())?.is_some() {
                // One driver call where an event takes two. If it fails, reading waits again.
                let _ = self.timeline().synchronize();
            }
            deliver(pinned.as_slice()?);
            return Ok(());
        }
        let mut in_flight: Option<PinnedBuffer<T>> = None;
        let mut finish = |piece: Option<PinnedBuffer<T>>| {
            piece.map_or(Ok(()), |piece| piece.as_slice().map(&mut deliver))
        };
        for start in (0..from.len()).step_by(piece_len) {
            let piece = from.clone().slice(start..from.len().min(start + piece_len))?;
            let next = match self.download_pinned(piece.clone()) {
                // Others hold most of the pool, so go one piece at a time.
                Err(error) if error.code() == Code::ResourceExhausted && in_flight.is_some() => {
                    finish(in_flight.take())?;
                    self.download_pinned(piece)?
                }
                next => next?,
            };
            finish(in_flight.replace(next))?;
        }
        finish(in_flight)
    }
}
