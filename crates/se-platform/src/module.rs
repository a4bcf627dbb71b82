//! Loaded GPU code.

use std::fmt;
use std::sync::Arc;

use crate::backend::ModuleBackend;
use crate::{Code, DeviceAddress, Error, Kernel, Result, StreamExecutor};

/// GPU code loaded on one device. Clones share it.
///
/// It is unloaded when the last clone and the last of its kernels are gone, which may block.
#[derive(Clone)]
pub struct Module(Arc<Loaded>);

struct Loaded {
    backend: Box<dyn ModuleBackend>,
    executor: StreamExecutor,
}

impl Module {
    pub(crate) fn new(executor: &StreamExecutor, backend: Box<dyn ModuleBackend>) -> Self {
        Self(Arc::new(Loaded { backend, executor: executor.clone() }))
    }

    /// The device that it is loaded on.
    #[inline]
    pub fn executor(&self) -> &StreamExecutor {
        &self.0.executor
    }

    /// Finds a kernel and its signature. This may wait for the whole device, so do it up front.
    ///
    /// # Errors
    /// `NotFound`, or `FailedPrecondition` for a binary image under a driver older than CUDA 12.4,
    /// which cannot tell the signature: use [`Self::kernel_with_signature`] there.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let function = self.0.backend.function(name)?;
        let sizes = function.parameter_sizes().ok_or_else(|| {
            let message = format!("the signature of kernel `{name}` is unknown: declare it");
            Error::new(Code::FailedPrecondition, message)
        })?;
        Ok(Kernel::loaded(name, self.clone(), function, sizes))
    }

    /// Finds a kernel whose parameters have these sizes in bytes. A pointer takes 8.
    ///
    /// # Errors
    /// `NotFound`, or `InvalidArgument` if the kernel is known to have another signature.
    pub fn kernel_with_signature(&self, name: &str, parameter_sizes: &[usize]) -> Result<Kernel> {
        let function = self.0.backend.function(name)?;
        match function.parameter_sizes() {
            Some(known) if known != parameter_sizes => Err(Error::invalid(format_args!(
                "kernel `{name}` has parameters of {known:?} bytes, not {parameter_sizes:?}"
            ))),
            _ => Ok(Kernel::loaded(name, self.clone(), function, parameter_sizes.to_vec())),
        }
    }

    /// The address and size in bytes of a `__device__` or `__constant__` variable.
    ///
    /// # Errors
    /// `NotFound`, or the driver's error.
    pub fn global(&self, name: &str) -> Result<(DeviceAddress, usize)> {
        self.0.backend.global(name)
    }
}

impl PartialEq for Module {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Module {}

impl std::hash::Hash for Module {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({})", self.0.executor)
    }
}
