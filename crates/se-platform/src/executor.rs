//! One device.

use std::fmt;
use std::sync::Arc;

use crate::backend::DeviceBackend;
use crate::{DeviceAddress, DeviceDescription, Error, Platform, Result};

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

impl Platform {
    /// Opens a device. Opening it again gives an equal executor.
    ///
    /// # Errors
    /// `InvalidArgument` if there is no such device, or the driver's error.
    pub fn executor(&self, ordinal: usize) -> Result<StreamExecutor> {
        self.process.check()?;
        let count = self.device_count();
        if ordinal >= count {
            return Err(Error::invalid(format_args!(
                "there is no device {ordinal}: the {} platform has {count}",
                self.kind()
            )));
        }
        let (platform, backend) = (self.clone(), self.backend.open(ordinal)?);
        let description = backend.description();
        Ok(StreamExecutor(Arc::new(Device { platform, ordinal, description, backend })))
    }
}

impl StreamExecutor {
    pub(crate) fn backend(&self) -> &dyn DeviceBackend {
        &*self.0.backend
    }

    /// Refuses `what` unless it was made on this device.
    pub(crate) fn check_owns(&self, what: &str, owner: &Self) -> Result<()> {
        if self == owner {
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "the {what} belongs to another device ({owner}, not this {self})"
        )))
    }

    /// The platform that the device belongs to.
    pub fn platform(&self) -> &Platform {
        &self.0.platform
    }

    /// The device's number within its platform.
    pub fn ordinal(&self) -> usize {
        self.0.ordinal
    }

    /// The device's name, size and limits.
    pub fn description(&self) -> &DeviceDescription {
        &self.0.description
    }

    /// The fault that ruined the device, if any call has reported one. This asks the driver nothing.
    pub fn loss(&self) -> Option<&Error> {
        self.backend().loss()
    }

    /// Checks that this is the process that made the platform.
    ///
    /// # Errors
    /// `FailedPrecondition` in a forked child, which has none of the threads that run the device's work.
    pub fn check_process(&self) -> Result<()> {
        self.0.platform.process.check()
    }

    /// Runs `work` with the device's context current, as libraries such as cuBLAS need.
    ///
    /// # Errors
    /// The driver's, if it refuses to switch. `work` has then not run.
    pub fn with_context<R>(&self, work: impl FnOnce() -> R) -> Result<R> {
        let (mut work, mut output) = (Some(work), None);
        self.backend().with_context(&mut || output = work.take().map(|work| work()))?;
        Ok(output.expect("a backend that succeeds has run the work"))
    }

    /// Drops what holds the device's memory or modules, without waiting for other users' work.
    ///
    /// A driver may wait for the whole device when it is given something back, so on CUDA a thread does
    /// the dropping. [`Self::free_memory`], [`Self::synchronize`] and an allocation that finds the device
    /// full wait for that thread.
    pub fn drop_in_background(&self, value: impl Send + 'static) {
        self.backend().drop_in_background(Box::new(value));
    }

    /// Whether host memory is page-locked as one piece, so that streams can copy it asynchronously.
    pub fn is_pinned(&self, start: DeviceAddress, bytes: usize) -> bool {
        self.backend().is_pinned(start, bytes)
    }

    /// Bytes of device memory that nobody has allocated.
    ///
    /// # Errors
    /// The driver's.
    pub fn free_memory(&self) -> Result<usize> {
        self.check_process()?;
        self.backend().free_memory()
    }

    /// Waits for every stream of the device, dropped ones included.
    ///
    /// # Errors
    /// The loss of the device, or the driver's error. The failures of single streams are not reported.
    pub fn synchronize(&self) -> Result<()> {
        self.check_process()?;
        self.backend().synchronize()
    }
}

impl PartialEq for StreamExecutor {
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
