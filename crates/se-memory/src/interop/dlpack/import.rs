//! From tensors to our buffers.

use dlpark::TensorRef;
use dlpark::ffi::DLDeviceType;
use se_platform::{DeviceAddress, Result};

use super::{Element, Tensor, data_type, invalid, place, place_name, type_name};
use crate::storage::{Storage, check_elements};
use crate::{Buffer, Device, DeviceBuffer, OnDevice, PinnedBuffer, Rejected, Stream};

impl Tensor {
    /// Makes a buffer of a tensor on the stream's device, without waiting.
    ///
    /// The buffer shares the memory, unless the tensor is read-only and so is copied. The deleter runs
    /// once the buffer is dropped and all queued work on the memory has stopped, possibly on a
    /// completion thread.
    ///
    /// # Safety
    /// The producer's unfinished work on the memory comes before whatever is queued on `stream` next.
    /// Passing the stream's handle to `__dlpack__` sees to that.
    ///
    /// # Errors
    /// `InvalidArgument` for another device or element type, or memory that is not dense, row-major and
    /// aligned; `FailedPrecondition` during a capture; or, for a read-only tensor, those of
    /// [`Stream::allocate`] and [`Stream::foreign`]. It is handed back.
    pub unsafe fn into_device_buffer<T: Element>(
        self,
        stream: &Stream,
    ) -> Result<DeviceBuffer<T>, Rejected<Self>> {
        let device = stream.device();
        let prepare = || {
            stream.raw_unless_capturing("importing a tensor")?;
            let (is, wanted) = (self.description().device, place::<OnDevice>(device));
            if is != wanted {
                return Err(invalid(format_args!("it is on {}, not on {device}", place_name(is))));
            }
            let (address, bytes) = self.extent::<T>()?;
            let copy = self.is_read_only().then(|| copy_on_device(stream, address, bytes));
            Ok((address, bytes, copy.transpose()?))
        };
        match prepare() {
            Ok((address, bytes, copy)) => {
                let mut storage = self.into_storage(device, address, bytes);
                stream.note_outside_write(&mut storage);
                Ok(copy.unwrap_or_else(|| Buffer::from_storage(storage)))
            }
            Err(error) => Err(Rejected::new(error, self)),
        }
    }

    /// Makes a pinned buffer of a tensor in host memory.
    ///
    /// Memory that is writable and pinned, which all is for the host platform, is shared, and the
    /// deleter runs as for [`Self::into_device_buffer`]. Any other is copied into the device's pinned
    /// pool and deleted at once.
    ///
    /// # Errors
    /// `InvalidArgument` for another element type, or memory that is not the host's, dense, row-major
    /// and aligned; or those of [`Device::allocate_pinned`]. It is handed back.
    pub fn into_pinned_buffer<T: Element>(
        self,
        device: &Device,
    ) -> Result<PinnedBuffer<T>, Rejected<Self>> {
        let prepare = || {
            let is = self.description().device;
            if ![DLDeviceType::CPU, DLDeviceType::CUDAHOST].contains(&is.device_type) {
                return Err(invalid(format_args!("it is on {}, not on the host", place_name(is))));
            }
            let (address, bytes) = self.extent::<T>()?;
            let is_pinned = is.device_type == DLDeviceType::CUDAHOST
                || device.executor().is_pinned(address, bytes);
            if is_pinned && !self.is_read_only() {
                return Ok((address, bytes, None));
            }
            let start = if bytes == 0 { std::ptr::dangling() } else { address.as_ptr().cast() };
            // SAFETY: a tensor's host memory is initialised and at rest, and its extent was checked.
            let values = unsafe { std::slice::from_raw_parts(start, bytes / size_of::<T>()) };
            Ok((address, bytes, Some(device.pinned_from_slice::<T>(values)?)))
        };
        match prepare() {
            Ok((_, _, Some(copy))) => Ok(copy),
            Ok((address, bytes, None)) => {
                Ok(Buffer::from_storage(self.into_storage(device, address, bytes).into_pinned()))
            }
            Err(error) => Err(Rejected::new(error, self)),
        }
    }

    /// Where its elements start and how many bytes they take, if they can be a buffer of `T`.
    fn extent<T: Element>(&self) -> Result<(DeviceAddress, usize)> {
        if !self.holds::<T>() {
            let (is, wanted) = (type_name(self.description().dtype), type_name(data_type::<T>()));
            return Err(invalid(format_args!("it holds {is}, not {wanted}")));
        }
        // SAFETY: the description is valid for as long as `self` is.
        let tensor = unsafe { TensorRef::from_raw(self.description()) }.map_err(invalid)?;
        let bytes = tensor.num_bytes();
        if bytes == 0 {
            return Ok((DeviceAddress::NULL, 0));
        }
        if let Some(strides) = tensor.strides().filter(|strides| !self.is_row_major(strides)) {
            let dims = &self.dims;
            return Err(invalid(format_args!(
                "the strides {strides:?} are not dense and row-major for the dimensions {dims:?}"
            )));
        }
        let (data, offset) =
            (DeviceAddress::from_ptr(tensor.data_ptr().cast()), tensor.byte_offset());
        let fits = |start: &u64| {
            isize::try_from(bytes).is_ok() && start.checked_add(bytes as u64).is_some()
        };
        let start = data.get().checked_add(offset).filter(|_| data != DeviceAddress::NULL);
        let start = start.filter(fits).map(DeviceAddress::new).ok_or_else(|| {
            invalid(format_args!("there cannot be {bytes} bytes at {data:?} plus {offset}"))
        })?;
        check_elements::<T>(start, bytes).map(|()| (start, bytes)).map_err(invalid)
    }

    /// The stride of a dimension of 1 says nothing, and producers fill it in differently.
    fn is_row_major(&self, strides: &[i64]) -> bool {
        let mut dense = 1;
        self.dims.iter().zip(strides).rev().all(|(&dim, &stride)| {
            let expected = dense;
            dense *= dim;
            dim == 1 || usize::try_from(stride) == Ok(expected)
        })
    }

    fn into_storage(self, device: &Device, address: DeviceAddress, bytes: usize) -> Storage {
        Storage::adopt(device, address, bytes, 1, Box::new(move || drop(self)))
            .expect("a count of bytes cannot overflow")
    }
}

/// The caller keeps the source until the copy is over. A refusal queues nothing.
fn copy_on_device<T: Element>(
    stream: &Stream,
    from: DeviceAddress,
    bytes: usize,
) -> Result<DeviceBuffer<T>> {
    let mut copy = stream.allocate(bytes / size_of::<T>())?;
    // SAFETY: the copy writes the new buffer whole, from a tensor of this size on this device.
    unsafe {
        stream.foreign(copy.as_output(), |raw, to| {
            raw.copy_from_device(raw.executor(), from, to[0], bytes)
        })
    }?;
    Ok(copy)
}
