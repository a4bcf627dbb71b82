//! One device.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use crate::backend::{DeviceBackend, Image};
use crate::{
    AddressRange, DeviceDescription, DeviceMemory, Error, Module, PinnedMemory, Platform, Priority,
    RawCapture, RawEvent, RawStream, Result,
};

/// One device, and the maker of everything that lives on it. Clones share it.
///
/// Whatever it makes keeps the device open, so things may be dropped in any order and on any thread.
/// It prints as `host:0` or `cuda:1`.
#[derive(Clone)]
pub struct StreamExecutor(Arc<Device>);

struct Device {
    platform: Platform,
    ordinal: usize,
    description: DeviceDescription,
    backend: Arc<dyn DeviceBackend>,
}

impl StreamExecutor {
    pub(crate) fn new(platform: Platform, ordinal: usize, backend: Arc<dyn DeviceBackend>) -> Self {
        Self(Arc::new(Device { platform, ordinal, description: backend.description(), backend }))
    }

    pub(crate) fn backend(&self) -> &dyn DeviceBackend {
        &*self.0.backend
    }

    /// Refuses `what` unless it was made on this device.
    #[inline]
    pub(crate) fn check_owns(&self, what: &str, owner: &Self) -> Result<()> {
        if self == owner { Ok(()) } else { Err(self.not_owned(what, owner)) }
    }

    #[cold]
    fn not_owned(&self, what: &str, owner: &Self) -> Error {
        Error::invalid(format_args!(
            "the {what} belongs to another device ({owner}, not this {self})"
        ))
    }

    /// The platform that the device belongs to.
    #[inline]
    pub fn platform(&self) -> &Platform {
        &self.0.platform
    }

    /// The device's number within its platform.
    pub fn ordinal(&self) -> usize {
        self.0.ordinal
    }

    /// The device's name, size and limits.
    #[inline]
    pub fn description(&self) -> &DeviceDescription {
        &self.0.description
    }

    /// Bytes of device memory that nobody has allocated.
    ///
    /// # Errors
    /// The driver's.
    pub fn free_memory(&self) -> Result<usize> {
        self.backend().free_memory()
    }

    /// Waits for every stream of the device, dropped ones included.
    ///
    /// # Errors
    /// A fault of the whole device. Where streams fail alone, their failures are not reported here.
    pub fn synchronize(&self) -> Result<()> {
        self.backend().synchronize()
    }

    /// Takes device memory straight from the driver, which is slow. Its contents are arbitrary.
    ///
    /// # Errors
    /// `ResourceExhausted`, with the size and the device, or the driver's error.
    pub fn allocate(&self, bytes: usize) -> Result<DeviceMemory> {
        DeviceMemory::new(self, bytes)
    }

    /// Takes zeroed, page-locked host memory straight from the driver, which is slow.
    ///
    /// # Errors
    /// `ResourceExhausted`, with the size, or the driver's error.
    pub fn allocate_pinned(&self, bytes: usize) -> Result<PinnedMemory> {
        PinnedMemory::new(self, bytes)
    }

    /// Reserves device addresses, rounded up to whole pages, with no memory behind them yet.
    ///
    /// # Errors
    /// `Unimplemented` if the device has no [page size](DeviceDescription::page_size),
    /// `ResourceExhausted` if it has too few addresses, or the driver's error.
    pub fn reserve_addresses(&self, bytes: usize) -> Result<AddressRange> {
        AddressRange::new(self, bytes)
    }

    /// Makes a stream that has no implicit order with any other.
    ///
    /// # Errors
    /// `ResourceExhausted` if no thread can be started, or the driver's error.
    pub fn create_stream(&self, priority: Priority) -> Result<RawStream> {
        Ok(RawStream::new(self, self.backend().create_stream(priority)?, false))
    }

    /// Wraps a `CUstream` that other code made and will destroy.
    ///
    /// # Safety
    /// `handle` is a stream of this device's primary context, or null for its legacy default stream,
    /// and stays so until the wrapper is dropped.
    ///
    /// # Errors
    /// `Unimplemented` on the host, and `InvalidArgument` for a stream of another context or for the
    /// per-thread default stream, which is not one stream.
    pub unsafe fn wrap_stream(&self, handle: *mut c_void) -> Result<RawStream> {
        // SAFETY: the caller vouches for the handle.
        Ok(RawStream::new(self, unsafe { self.backend().wrap_stream(handle) }?, false))
    }

    /// Makes a stream that records its work for a graph instead of running it.
    ///
    /// On CUDA, [`Self::synchronize`] is refused until the capture ends, and spoils it.
    ///
    /// # Errors
    /// The driver's.
    pub fn begin_capture(&self) -> Result<RawCapture> {
        Ok(RawCapture::new(RawStream::new(self, self.backend().begin_capture()?, true)))
    }

    /// Makes an event for ordering only, which is the cheaper kind.
    ///
    /// # Errors
    /// The driver's.
    pub fn create_event(&self) -> Result<RawEvent> {
        RawEvent::new(self, false)
    }

    /// Makes an event that also notes the time at which it completes.
    ///
    /// # Errors
    /// The driver's.
    pub fn create_timed_event(&self) -> Result<RawEvent> {
        RawEvent::new(self, true)
    }

    /// Compiles PTX text for this device.
    ///
    /// # Errors
    /// `InvalidArgument` with the compiler's log, `Unimplemented` on the host, or the driver's error.
    pub fn load_ptx(&self, ptx: &str) -> Result<Module> {
        // SAFETY: text has a known length, and the driver checks it.
        Ok(Module::new(self, unsafe { self.backend().load_module(Image::Ptx(ptx)) }?))
    }

    /// Loads a cubin or a fatbin.
    ///
    /// # Safety
    /// The image is whole and well formed: the driver believes the sizes written inside it.
    ///
    /// # Errors
    /// As [`Self::load_ptx`].
    pub unsafe fn load_binary(&self, image: &[u8]) -> Result<Module> {
        // SAFETY: the caller vouches for the image.
        Ok(Module::new(self, unsafe { self.backend().load_module(Image::Binary(image)) }?))
    }
}

impl PartialEq for StreamExecutor {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.0.platform == other.0.platform && self.0.ordinal == other.0.ordinal)
    }
}

impl Eq for StreamExecutor {}

impl fmt::Display for StreamExecutor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0.platform.kind(), self.0.ordinal)
    }
}

impl fmt::Debug for StreamExecutor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StreamExecutor({self}, {:?})", self.0.description.name)
    }
}
