//! The host's access to pinned buffers. It never shows what an earlier owner left in the memory.

use std::ops::Range;
use std::{fmt, io};

use bytemuck::Pod;
use se_platform::{Code, Error, Result};

use super::{Buffer, Pinned, PinnedBuffer, ViewMut};
use crate::device::{Device, Pool};
use crate::order::Fence;
use crate::storage::{Storage, Use};

impl Device {
    /// Takes pinned memory from the pool. It cannot be read until something has written it.
    ///
    /// If the pool is at its limit, this waits for the copies that dropped buffers are still in.
    ///
    /// # Errors
    /// `ResourceExhausted`, with the pool's figures, or the driver's error.
    pub fn allocate_pinned<T: Pod>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        Buffer::allocate(self, Pool::Pinned, len, None)
    }

    /// [`Self::allocate_pinned`] for any async executor: it is pending where that waits.
    ///
    /// # Errors
    /// As [`Self::allocate_pinned`].
    pub async fn allocate_pinned_async<T: Pod>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        Buffer::allocate_async(self, Pool::Pinned, len, None).await
    }

    /// Copies a slice into pinned memory from the pool.
    ///
    /// # Errors
    /// As [`Self::allocate_pinned`].
    pub fn pinned_from_slice<T: Pod>(&self, values: &[T]) -> Result<PinnedBuffer<T>> {
        let mut pinned = self.allocate_pinned(values.len())?;
        pinned.as_view_mut().into_writer()?.extend_from_slice(values)?;
        Ok(pinned)
    }
}

impl<T: Pod> PinnedBuffer<T> {
    /// The elements, once the copy that last wrote them has finished. See also [`Self::ready`].
    ///
    /// # Errors
    /// `FailedPrecondition` unless all of it has been written, the failure of that write, or the
    /// driver's error.
    pub fn as_slice(&self) -> Result<&[T]> {
        let all = 0..self.storage.bytes;
        self.storage.check_written(&all)?;
        self.storage.history.writes().iter().try_for_each(Fence::wait)?;
        // SAFETY: the last write is over, and the next needs `&mut self`.
        Ok(unsafe { &*elements(&self.storage, &all) })
    }

    /// The elements, once no copy reads or writes them any more. What was never written is zero.
    ///
    /// # Errors
    /// The failure of the last write, or the driver's error.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.as_view_mut().into_slice()
    }

    /// Like [`Self::as_mut_slice`], but if the last write failed, the elements are zeros.
    ///
    /// To fill a new buffer without zeroing it first, use [`ViewMut::into_writer`].
    ///
    /// # Errors
    /// The driver's.
    pub fn overwrite(&mut self) -> Result<&mut [T]> {
        self.as_view_mut().into_writer()?;
        self.as_mut_slice()
    }
}

impl<'a, T: Pod> ViewMut<'a, T, Pinned> {
    /// The elements, once no copy uses the buffer any more. What was never written is zero.
    ///
    /// # Errors
    /// The failure of the buffer's last write, or the driver's error.
    pub fn into_slice(self) -> Result<&'a mut [T]> {
        wait_for_device(self.storage, 0..0)?;
        for gap in self.storage.written.gaps(&self.range) {
            // SAFETY: all work on the memory is over, and more needs the borrow that we hold.
            unsafe { &mut *elements::<u8>(self.storage, &gap) }.fill(0);
        }
        self.storage.written.insert(self.range.clone());
        // SAFETY: as above.
        Ok(unsafe { &mut *elements(self.storage, &self.range) })
    }

    /// Fills the range from its start, once no copy uses the buffer any more. Nothing is zeroed first,
    /// and only what the writer is given becomes readable.
    ///
    /// # Errors
    /// The driver's, or the failure of the buffer's last write if the range leaves some of that.
    pub fn into_writer(self) -> Result<PinnedWriter<'a, T>> {
        wait_for_device(self.storage, self.range.clone())?;
        Ok(PinnedWriter(self))
    }
}

/// Waits for all work on the memory. A failed write is forgiven if `replaced` covers all contents.
fn wait_for_device(storage: &mut Storage, replaced: Range<usize>) -> Result<()> {
    match storage.history.wait()? {
        Ok(()) => storage.history.disown_writes(),
        Err(_) if Use::filling(storage, replaced).replaces_contents() => storage.discard_contents(),
        failure => return failure,
    }
    Ok(())
}

/// Pinned memory is zeroed when it is obtained, and any bytes are a `T`.
fn elements<T>(storage: &Storage, bytes: &Range<usize>) -> *mut [T] {
    let start = storage.address.offset(bytes.start).as_ptr().cast();
    let start = if bytes.is_empty() { std::ptr::dangling_mut() } else { start };
    std::ptr::slice_from_raw_parts_mut(start, bytes.len() / size_of::<T>())
}

/// Appends elements to pinned memory, which it cannot read. For bytes it is an [`io::Write`].
///
/// ```
/// # let device = se_memory::Device::new(se_memory::Platform::host().executor(0)?);
/// let mut pinned = device.allocate_pinned::<u32>(6)?;
/// let mut writer = pinned.as_view_mut().into_writer()?;
/// writer.extend_from_slice(&[7, 8])?;
/// writer.extend((1..3).map(|n| n * n))?;
/// assert_eq!(pinned.as_mut_slice()?, [7, 8, 1, 4, 0, 0]);
/// # Ok::<(), se_memory::Error>(())
/// ```
pub struct PinnedWriter<'a, T>(ViewMut<'a, T, Pinned>);

impl<T: Pod> PinnedWriter<'_, T> {
    /// How many more elements fit.
    pub fn remaining(&self) -> usize {
        self.0.len()
    }

    /// Appends one element.
    ///
    /// # Errors
    /// As [`Self::extend_from_slice`].
    pub fn push(&mut self, value: T) -> Result<()> {
        self.extend_from_slice(&[value])
    }

    /// Appends a slice.
    ///
    /// # Errors
    /// `OutOfRange` if it does not fit. Nothing is written then.
    pub fn extend_from_slice(&mut self, values: &[T]) -> Result<()> {
        self.append(values.len(), |room| {
            room.copy_from_slice(values);
            values.len()
        })
    }

    /// Appends what an iterator gives.
    ///
    /// # Errors
    /// As [`Self::extend_from_slice`].
    pub fn extend(
        &mut self,
        values: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    ) -> Result<()> {
        let values = values.into_iter();
        self.append(values.len(), |room| {
            // Unlike `zip`, this is vectorized also for iterators such as `repeat_n`.
            values.take(room.len()).fold(0, |index, value| {
                room[index] = value;
                index + 1
            })
        })
    }

    /// `write` says how many elements it has set, from the first on.
    fn append(&mut self, len: usize, write: impl FnOnce(&mut [T]) -> usize) -> Result<()> {
        if len > self.remaining() {
            let message = format!("writing {len} elements where {} remain", self.remaining());
            return Err(Error::new(Code::OutOfRange, message));
        }
        let ViewMut { storage, range, .. } = &mut self.0;
        // SAFETY: all work on the memory is over, and more needs the borrow that we hold.
        let count = write(&mut unsafe { &mut *elements(storage, range) }[..len]);
        let end = range.start + count * size_of::<T>();
        storage.written.insert(std::mem::replace(&mut range.start, end)..end);
        Ok(())
    }
}

impl io::Write for PinnedWriter<'_, u8> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = bytes.len().min(self.remaining());
        self.extend_from_slice(&bytes[..len]).map(|()| len).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<T: Pod> fmt::Debug for PinnedWriter<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PinnedWriter({} remaining)", self.remaining())
    }
}
