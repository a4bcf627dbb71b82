//! Sharing streams and memory with cudarc.
//!
//! ```
//! use cudarc::driver::CudaContext;
//! use se_memory::interop::cudarc::SharedStream;
//! use se_memory::{Device, Platform};
//!
//! # let lease = test_support::cuda_sim::Lease::new()?;
//! # let ordinal = lease.ordinal();
//! let theirs = CudaContext::new(ordinal)?.new_stream()?;
//! let device = Device::new(Platform::cuda()?.executor(ordinal)?);
//! // SAFETY: nothing captures the stream.
//! let shared = unsafe { SharedStream::new(&device, &theirs) }?;
//!
//! let ours = device.create_stream()?;
//! let (x, mut y) = (ours.upload(&[1.0f32, 2.0])?, ours.zeros::<f32>(2)?);
//! // cudarc's copy comes after the upload, and the download after the copy.
//! shared.lend((&x, &mut y), |(x, mut y)| theirs.memcpy_dtod(&x, &mut y))??;
//! assert_eq!(ours.download(&y)?, [1.0, 2.0]);
//! # lease.assert_clean();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The CUDA version and the way of linking are those that the program's own cudarc features choose.
//! If they choose none, it is the installed toolkit's or else the latest, loaded at run time.

mod loan;
mod other_streams;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use bytemuck::Pod;
/// The release of cudarc whose types this module takes.
pub use cudarc::driver;
use cudarc::driver::sys::CUstreamCaptureStatus;
use cudarc::driver::{CudaSlice, CudaStream, DevicePtrMut, DriverError};
use se_platform::{Code, DeviceAddress, Error, Result};

pub use self::loan::{Lend, Loan, LoanMut, PinnedLoan};
use self::other_streams::OtherStreams;
use crate::storage::Storage;
use crate::stream::Ownership;
use crate::{ArgumentList, Device, DeviceBuffer, Rejected, Stream};

/// One of cudarc's streams as a [`Stream`], which it dereferences to. Both may queue work on it.
#[derive(Clone)]
pub struct SharedStream {
    ours: Stream,
    theirs: Arc<CudaStream>,
}

impl SharedStream {
    /// Wraps the stream, and keeps it alive for as long as any clone of the wrapper needs it.
    ///
    /// # Safety
    /// cudarc's graphs know no lifetimes, so none may record this runtime's work. While cudarc
    /// captures the stream, neither the wrapper nor a buffer with unfinished work on it is used or
    /// dropped, and no capture takes in a loan. [`Self::lend`] and [`Self::adopt`] refuse one that has
    /// already begun on this stream.
    ///
    /// # Errors
    /// `InvalidArgument` for a stream that is not of the device's primary context and for the
    /// per-thread default stream, `Unimplemented` on the host platform, or the driver's error.
    pub unsafe fn new(device: &Device, stream: &Arc<CudaStream>) -> Result<Self> {
        // SAFETY: our stream holds the handle's owner, its context is checked, and the caller
        // keeps captures away.
        let raw = unsafe { device.executor().wrap_stream(stream.cu_stream().cast()) }?;
        let ours =
            Stream::live(device, raw, Ownership::Theirs { _kept_alive_by: Some(stream.clone()) });
        Ok(Self { ours, theirs: stream.clone() })
    }

    /// Lends buffers to cudarc while `work` runs, on the calling thread, and gives what it returns.
    ///
    /// Whatever `work` queues on the [loans](Lend) comes after earlier work on their buffers, and
    /// before later work and the reuse of their memory. That holds on any of cudarc's streams, and
    /// also if `work` panics or forgets a loan. An NCCL group must end before `work` does.
    ///
    /// On this stream a loan costs nothing, and on another two events. If that other stream is of
    /// another `CudaContext`, or event tracking is off, each cudarc call waits for its stream.
    ///
    /// cudarc does not promise to write all of a buffer, so each must have been written before. An
    /// output can come from [`Stream::zeros`].
    ///
    /// # Errors
    /// `FailedPrecondition` for unwritten memory or during a capture, `InvalidArgument` for another
    /// device's buffer, the failure of this stream or of a buffer's writer, or the driver's error. If
    /// the driver refuses to order another stream, cudarc is given a null pointer.
    pub fn lend<'a, B: Lend<'a>, R>(
        &self,
        buffers: B,
        work: impl for<'s> FnOnce(B::Loans<'s>) -> R,
    ) -> Result<R> {
        self.refuse_in_capture()?;
        let (streams, mut list) = (OtherStreams::new(self), ArgumentList::new());
        let loans = buffers.lend(&streams, &mut list);
        // SAFETY: loans reach only these buffers, as each is marked, and end with `work`. By then
        // `streams` has put all of their work before the end of this stream.
        unsafe { self.ours.foreign(list, |_, _| streams.around(|| work(loans))) }
    }

    /// Takes over cudarc's memory without copying it or waiting for its work.
    ///
    /// The slice is dropped once the buffer is, and the buffer's work has stopped.
    ///
    /// # Errors
    /// `InvalidArgument` for memory of another context, `FailedPrecondition` during a capture, or the
    /// driver's error. The slice is handed back.
    pub fn adopt<T: Pod + Send>(
        &self,
        mut slice: CudaSlice<T>,
    ) -> Result<DeviceBuffer<T>, Rejected<CudaSlice<T>>> {
        let ordered = self.order_after(&mut slice);
        let address = match ordered {
            Ok(address) => address,
            Err(error) => return Err(Rejected::new(error, slice)),
        };
        let bytes = slice.num_bytes();
        let release = Box::new(move || drop(slice));
        let mut storage = Storage::adopt(self.device(), address, bytes, 1, release)
            .expect("a count of bytes cannot overflow");
        self.ours.note_outside_write(&mut storage);
        Ok(DeviceBuffer::from_storage(storage))
    }

    fn order_after<T>(&self, slice: &mut CudaSlice<T>) -> Result<DeviceAddress> {
        let context = self.theirs.context();
        if slice.context() != context {
            let message = format!(
                "the slice is of another context, on cuda:{}, than the stream of {}",
                slice.ordinal(),
                self.device()
            );
            return Err(Error::new(Code::InvalidArgument, message));
        }
        self.refuse_in_capture()?;
        if *slice.stream() != self.theirs {
            // With event tracking off, this is all the order there is.
            self.theirs.join(slice.stream()).map_err(from_cudarc)?;
        }
        let address = DeviceAddress::new(slice.device_ptr_mut(&self.theirs).0);
        context.check_err().map_err(from_cudarc)?;
        crate::storage::check_elements::<T>(address, slice.num_bytes()).map(|()| address)
    }

    fn refuse_in_capture(&self) -> Result<()> {
        match self.theirs.capture_status().map_err(from_cudarc)? {
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE => Ok(()),
            _ => {
                let message =
                    "cudarc is capturing the stream, and its graph could outlive the memory";
                Err(Error::new(Code::FailedPrecondition, message))
            }
        }
    }
}

impl Deref for SharedStream {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.ours
    }
}

impl fmt::Debug for SharedStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Shared{:?}", self.ours)
    }
}

fn from_cudarc(error: DriverError) -> Error {
    Error::wrap(Code::Internal, error).context("ordering cudarc's work")
}
