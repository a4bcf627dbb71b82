//! The host's access to pinned buffers.

use bytemuck::Pod;
use se_platform::Result;

use super::PinnedBuffer;
use crate::order::Fence;

impl<T: Pod> PinnedBuffer<T> {
    /// The elements, once the copy that last wrote them has finished. See also [`Self::ready`].
    ///
    /// # Errors
    /// `FailedPrecondition` unless all of it has been written, the failure of that write, or the
    /// driver's error.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.storage.check_written(self.storage.bytes)?;
        self.storage.history.writes.iter().try_for_each(Fence::wait)?;
        // SAFETY: the last write is over, and the next needs `&mut self`.
        Ok(unsafe { &*self.elements() })
    }

    /// The elements, once no copy reads or writes them any more. What was never written is zero.
    ///
    /// # Errors
    /// The failure of the last write, or the driver's error.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        let written = self.storage.history.written;
        if written > 0 {
            self.storage.history.writes.iter().try_for_each(Fence::wait)?;
        }
        let elements = self.overwrite()?;
        bytemuck::cast_slice_mut::<T, u8>(elements)[written..].fill(0);
        Ok(elements)
    }

    /// Like [`Self::as_mut_slice`], for a caller that will set every element, so nothing is cleared.
    ///
    /// What was never written holds zeros, or what an earlier buffer from the same pool held.
    ///
    /// # Errors
    /// The driver's.
    pub fn overwrite(&mut self) -> Result<&mut [T]> {
        let history = &mut self.storage.history;
        history.writes.iter().try_for_each(|write| write.timeline.wait(write.number))?;
        history.try_each_read(|reader, number| reader.wait(number))?;
        history.forget_all();
        history.written = self.storage.bytes;
        // SAFETY: all work on the memory is over, and more needs a borrow of `self`.
        Ok(unsafe { &mut *self.elements() })
    }

    /// Pinned memory is zeroed when it is obtained, and any bytes are a `T`.
    fn elements(&self) -> *mut [T] {
        let start =
            if self.is_empty() { std::ptr::dangling_mut() } else { self.address().as_ptr().cast() };
        std::ptr::slice_from_raw_parts_mut(start, self.len())
    }
}
