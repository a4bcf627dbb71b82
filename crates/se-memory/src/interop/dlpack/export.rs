//! From our buffers to tensors.

use dlpark::ffi::{DLDevice, DLTensor};
use se_platform::{Code, Error, Result};

use super::{Element, Tensor, data_type, manage, place};
use crate::storage::Storage;
use crate::{Buffer, DeviceBuffer, OnDevice, PinnedBuffer, Rejected, Space, Stream};

impl Tensor {
    /// Gives a buffer away, to a consumer that will use it on `consumer`.
    ///
    /// That is the stream which `__dlpack__` is told of, [borrowed](crate::Device::wrap_stream), and
    /// the tensor keeps a clone of it. It is made to wait for the buffer's work. When the deleter is
    /// called, the memory stays out of reuse until the work then on that stream is over. On the host
    /// platform the consumer is the CPU, so this call does the waiting.
    ///
    /// # Errors
    /// `InvalidArgument` unless `dims` match its length and the stream is of its device,
    /// `FailedPrecondition` if it is unwritten or during a capture, the failure of its writer or of the
    /// stream, or the driver's error. It is handed back.
    pub fn from_device_buffer<T: Element>(
        mut buffer: DeviceBuffer<T>,
        dims: &[usize],
        consumer: &Stream,
    ) -> Result<Self, Rejected<DeviceBuffer<T>>> {
        let mut prepare = || {
            let layout = Layout::new(dims, buffer.len())?;
            consumer.raw_unless_capturing("exporting a buffer")?;
            let is_cpu = place::<OnDevice>(buffer.device()) == DLDevice::CPU;
            // SAFETY: no work is queued.
            unsafe { consumer.foreign(&mut buffer, |_, _| Ok(())) }?;
            if is_cpu {
                buffer.storage.history.writes().iter().try_for_each(|write| write.wait())?;
            }
            Ok(layout)
        };
        match prepare() {
            Ok(layout) => Ok(Self::export(buffer, layout, dims, Some(consumer.clone()))),
            Err(error) => Err(Rejected::new(error, buffer)),
        }
    }

    /// Gives pinned memory away, once the copies that use it have finished, which this waits for.
    ///
    /// The consumer must have finished with it, its own copies included, when it calls the deleter.
    ///
    /// # Errors
    /// `InvalidArgument` unless `dims` match its length, or those of [`PinnedBuffer::as_slice`]. It is
    /// handed back.
    pub fn from_pinned_buffer<T: Element>(
        mut buffer: PinnedBuffer<T>,
        dims: &[usize],
    ) -> Result<Self, Rejected<PinnedBuffer<T>>> {
        let mut prepare = || {
            let layout = Layout::new(dims, buffer.len())?;
            buffer.as_slice()?;
            buffer.as_mut_slice().map(|_| layout)
        };
        match prepare() {
            Ok(layout) => Ok(Self::export(buffer, layout, dims, None)),
            Err(error) => Err(Rejected::new(error, buffer)),
        }
    }

    fn export<T: Element, S: Space>(
        buffer: Buffer<T, S>,
        mut layout: Layout,
        dims: &[usize],
        consumer: Option<Stream>,
    ) -> Self {
        let data = if buffer.is_empty() { std::ptr::null_mut() } else { buffer.address().as_ptr() };
        let tensor = DLTensor {
            data: data.cast(),
            device: place::<S>(buffer.device()),
            ndim: layout.rank,
            dtype: data_type::<T>(),
            shape: layout.dims.as_mut_ptr(),
            strides: layout.strides.as_mut_ptr(),
            byte_offset: 0,
        };
        let owner = (Exported { storage: buffer.storage, consumer }, layout);
        // SAFETY: the owner holds the memory and both lists, none of which moves with it.
        Self { managed: unsafe { manage(tensor, owner) }, dims: dims.to_vec() }
    }
}

struct Exported {
    storage: Storage,
    consumer: Option<Stream>,
}

impl Drop for Exported {
    fn drop(&mut self) {
        // Frameworks delete a tensor as soon as its last kernel is queued.
        if let Some(consumer) = &self.consumer {
            consumer.note_outside_write(&mut self.storage);
        }
    }
}

struct Layout {
    rank: i32,
    dims: Vec<i64>,
    strides: Vec<i64>,
}

impl Layout {
    fn new(dims: &[usize], len: usize) -> Result<Self> {
        Self::row_major(dims, len).ok_or_else(|| {
            let message = format!("a buffer of {len} elements cannot have the dimensions {dims:?}");
            Error::new(Code::InvalidArgument, message)
        })
    }

    fn row_major(dims: &[usize], len: usize) -> Option<Self> {
        let dims: Vec<i64> = dims.iter().map(|&dim| dim.try_into().ok()).collect::<Option<_>>()?;
        let (mut strides, mut count) = (vec![0; dims.len()], 1_i64);
        for (stride, &dim) in strides.iter_mut().zip(&dims).rev() {
            (*stride, count) = (count, count.checked_mul(dim)?);
        }
        let rank = dims.len().try_into().ok()?;
        (usize::try_from(count) == Ok(len)).then_some(Self { rank, dims, strides })
    }
}
