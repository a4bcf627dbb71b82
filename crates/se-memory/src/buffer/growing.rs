//! Buffers that grow and shrink at a fixed address.

use bytemuck::Pod;
use se_platform::{Code, Error, Result};

use super::{Buffer, DeviceBuffer, View, ViewMut, element_size};
use crate::Device;
use crate::storage::{Storage, byte_size};

impl Device {
    /// Makes an empty buffer that can be [resized](DeviceBuffer::resize) to `capacity` elements without
    /// moving. Only addresses are taken now, so `capacity` may be more than the device holds.
    ///
    /// Where the allocator has no pages, the memory for all of `capacity` is taken now and kept. That
    /// is so on a device without virtual memory, and under [`Growth::Arena`](crate::allocator::Growth).
    ///
    /// ```
    /// # use se_memory::{Device, Platform};
    /// # let device = Device::new(Platform::host().executor(0)?);
    /// # let stream = device.create_stream()?;
    /// let mut cache = device.reserve::<f32>(1 << 20)?;
    /// let address = cache.address();
    /// cache.resize(1000)?;
    /// stream.fill(&mut cache, 0.0)?;
    /// assert_eq!(cache.address(), address);
    /// # Ok::<(), se_memory::Error>(())
    /// ```
    ///
    /// # Errors
    /// `ResourceExhausted` if there are too few addresses, or too little memory where that is taken
    /// now, or the driver's error.
    pub fn reserve<T: Pod>(&self, capacity: usize) -> Result<DeviceBuffer<T>> {
        let bytes = byte_size(capacity, element_size::<T>())?;
        Storage::reserve(self, bytes, align_of::<T>()).map(Buffer::from_storage)
    }
}

impl<T: Pod> DeviceBuffer<T> {
    /// The length that it was [reserved](Device::reserve) for, or else its length.
    pub fn capacity(&self) -> usize {
        self.storage.capacity() / element_size::<T>()
    }

    /// Changes the length of a [reserved](Device::reserve) buffer. Its address and the elements that
    /// remain are kept, and new elements cannot be read until they have been written.
    ///
    /// Memory comes and goes in pages, which count against the allocator's limit. Growing may wait as
    /// [allocating](crate::Stream::allocate) does. Shrinking never blocks: like a dropped buffer's memory,
    /// the pages are cached, and go elsewhere only after the work already queued on the buffer.
    ///
    /// # Errors
    /// `ResourceExhausted`, with the allocator's figures, `OutOfRange` past the capacity,
    /// `FailedPrecondition` if it was not reserved, or the driver's error. The buffer is then unchanged.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        if !self.storage.is_resizable() {
            let message = format!("{self:?} cannot be resized: make it with `Device::reserve`");
            return Err(Error::new(Code::FailedPrecondition, message));
        }
        if len > self.capacity() {
            let message = format!("{len} elements are more than the {} reserved", self.capacity());
            return Err(Error::new(Code::OutOfRange, message));
        }
        self.storage.resize(len * size_of::<T>())
    }

    /// Borrows all of it for reading, as a kernel argument that grows with the buffer.
    ///
    /// In a [graph](crate::Graph) an ordinary view stays the range that was captured. This one is the
    /// whole buffer at each replay, all of which must be written by then. The buffer must be no shorter
    /// than the view was, so capture it while it is empty, or [slice](View::slice) the view to `..least`.
    pub fn as_growing(&self) -> View<'_, T> {
        let mut view = self.as_view();
        view.is_growing = self.has_own_address();
        view
    }

    /// [`Self::as_growing`], for reading and writing.
    pub fn as_growing_mut(&mut self) -> ViewMut<'_, T> {
        let is_growing = self.has_own_address();
        let mut view = self.as_view_mut();
        view.is_growing = is_growing;
        view
    }

    /// A replay finds growing arguments by their address, which an empty part of a split buffer has
    /// in common with its neighbour.
    fn has_own_address(&self) -> bool {
        self.capacity() > 0
    }
}
