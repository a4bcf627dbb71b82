//! Typed buffers, in device or pinned memory.

mod growing;
mod pinned;
mod space;
mod view;

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;
use se_platform::{Code, DeviceAddress, Error, Result};

pub use self::pinned::PinnedWriter;
pub use self::space::{OnDevice, Pinned, Route, Space};
pub use self::view::{View, ViewMut};
use crate::device::Pool;
use crate::order::StreamTimeline;
use crate::storage::{Storage, byte_size, check_elements};
use crate::{Device, Event, Rejected};

/// Elements in device memory, from [`Stream::allocate`](crate::Stream::allocate) or
/// [`Stream::upload`](crate::Stream::upload).
pub type DeviceBuffer<T> = Buffer<T, OnDevice>;

/// Elements in page-locked host memory, which streams copy to and from without staging.
pub type PinnedBuffer<T> = Buffer<T, Pinned>;

/// Memory that knows which work uses it. It is usually named [`DeviceBuffer`] or [`PinnedBuffer`].
///
/// A new buffer cannot be read. Fills, copies and [outputs](Self::as_output) make the elements
/// that they write readable, in any order.
///
/// Order is kept for the buffer as a whole, also through views. For streams to work on pieces at
/// once, [split](Self::split_off) it.
pub struct Buffer<T, S> {
    pub(crate) storage: Storage,
    types: PhantomData<fn() -> (T, S)>,
}

/// Also refuses, at compile time, elements that have no size.
pub(crate) const fn element_size<T>() -> usize {
    const { assert!(size_of::<T>() > 0, "a buffer's elements must have a size") };
    size_of::<T>()
}

impl<T: Pod, S: Space> Buffer<T, S> {
    pub(crate) fn from_storage(storage: Storage) -> Self {
        Self { storage, types: PhantomData }
    }

    pub(crate) fn allocate(
        device: &Device,
        pool: Pool,
        len: usize,
        stream: Option<&Arc<StreamTimeline>>,
    ) -> Result<Self> {
        let bytes = byte_size(len, element_size::<T>())?;
        Storage::allocate(device, pool, bytes, align_of::<T>(), stream).map(Self::from_storage)
    }

    pub(crate) async fn allocate_async(
        device: &Device,
        pool: Pool,
        len: usize,
        stream: Option<&Arc<StreamTimeline>>,
    ) -> Result<Self> {
        let bytes = byte_size(len, element_size::<T>())?;
        Storage::allocate_async(device, pool, bytes, align_of::<T>(), stream)
            .await
            .map(Self::from_storage)
    }

    /// How many elements it holds.
    pub fn len(&self) -> usize {
        self.storage.bytes / element_size::<T>()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.storage.bytes == 0
    }

    /// The device that it was allocated for.
    pub fn device(&self) -> &Device {
        &self.storage.device
    }

    /// Where it starts. Work that reaches it by address must declare it, as [`crate::Indirect`].
    pub fn address(&self) -> DeviceAddress {
        self.storage.address
    }

    /// Names the allocation in snapshots and in accounts of exhaustion.
    #[must_use]
    pub fn with_label(self, label: &'static str) -> Self {
        self.storage.set_label(label);
        self
    }

    /// Borrows all of it for reading.
    pub fn as_view(&self) -> View<'_, T, S> {
        View::whole(&self.storage)
    }

    /// Borrows all of it for writing.
    pub fn as_view_mut(&mut self) -> ViewMut<'_, T, S> {
        ViewMut::whole(&mut self.storage)
    }

    /// Borrows a range of elements for reading.
    ///
    /// # Errors
    /// `OutOfRange`, with the range and the length.
    pub fn view(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T, S>> {
        self.as_view().slice(range)
    }

    /// Borrows a range of elements for writing.
    ///
    /// # Errors
    /// `OutOfRange`, with the range and the length.
    pub fn view_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T, S>> {
        self.as_view_mut().slice(range)
    }

    /// Keeps the first `at` elements and returns the rest, as a buffer that is ordered by itself.
    ///
    /// Nothing is copied. The memory is freed when the last part is dropped.
    ///
    /// # Errors
    /// `OutOfRange` if `at` is past the end, and `FailedPrecondition` for a [reserved](Device::reserve) buffer.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        self.view(at..)?;
        if self.storage.is_resizable() {
            let message = format!("{self:?} can grow, so it cannot be split");
            return Err(Error::new(Code::FailedPrecondition, message));
        }
        Ok(Self::from_storage(self.storage.split_off(at * size_of::<T>())))
    }

    /// Takes back the part that was [split off](Self::split_off) right after this one.
    ///
    /// # Errors
    /// `InvalidArgument` for any other buffer, which is handed back.
    pub fn unsplit(&mut self, next: Self) -> Result<(), Rejected<Self>> {
        if !self.storage.is_followed_by(&next.storage) {
            let message = format!("{next:?} is not the part that follows {self:?}");
            return Err(Rejected::new(Error::new(Code::InvalidArgument, message), next));
        }
        self.storage.append(next.storage);
        Ok(())
    }

    /// The same memory as bytes.
    pub fn into_bytes(self) -> Buffer<u8, S> {
        Buffer::from_storage(self.storage)
    }

    /// The same memory as elements of another type.
    ///
    /// # Errors
    /// `InvalidArgument` if its size or alignment does not suit that type. It is handed back.
    pub fn cast<U: Pod>(self) -> Result<Buffer<U, S>, Rejected<Self>> {
        match check_elements::<U>(self.storage.address, self.storage.bytes) {
            Ok(()) => Ok(Buffer::from_storage(self.storage)),
            Err(error) => Err(Rejected::new(error, self)),
        }
    }

    /// The work that last wrote it. There is more than one event only if parts have rejoined.
    pub fn last_writes(&self) -> impl Iterator<Item = Event> {
        self.storage.history.writes().iter().map(|write| Event::new(write.clone(), None))
    }

    /// Completes when the last write has, on any executor. Polling the future never blocks.
    ///
    /// # Errors
    /// The failure of that write, or the driver's error.
    pub async fn ready(&self) -> Result<()> {
        for write in self.storage.history.writes() {
            write.settle().await?;
            write.outcome()?;
        }
        Ok(())
    }
}

impl<T, S: Space> fmt::Debug for Buffer<T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        view::describe::<T, S>(f, "Buffer", &self.storage, &(0..self.storage.bytes))
    }
}

impl Device {
    /// Makes a buffer of device memory that other code allocated, such as a module's global.
    ///
    /// `release` runs once the buffer and its parts are dropped and their work has stopped, possibly
    /// on a completion thread.
    ///
    /// # Safety
    /// `address` points to `len` initialised, aligned elements on this device. No outside work on them
    /// is unfinished, and until `release` runs they stay valid and only this buffer touches them.
    ///
    /// # Errors
    /// `InvalidArgument` if the size overflows or the address is misaligned. `release` has then run.
    pub unsafe fn adopt<T: Pod>(
        &self,
        address: DeviceAddress,
        len: usize,
        release: impl FnOnce() + Send + 'static,
    ) -> Result<DeviceBuffer<T>> {
        let storage = Storage::adopt(self, address, len, size_of::<T>(), Box::new(release))?;
        check_elements::<T>(address, storage.bytes).map(|()| Buffer::from_storage(storage))
    }
}
