//! Finding a platform and opening its devices.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::backend::PlatformBackend;
use crate::host::HostPlatform;
use crate::process::Process;
use crate::{Error, HostOptions, PlatformKind, Result};

/// A set of devices of one kind. Clones share them.
///
/// Every host platform has devices of its own, so tests that make one each cannot disturb one
/// another. All CUDA platforms are equal, as there is one driver.
#[derive(Clone)]
pub struct Platform {
    kind: PlatformKind,
    id: u64,
    pub(crate) process: Process,
    pub(crate) backend: Arc<dyn PlatformBackend>,
}

/// The platform that [`Platform::discover`] chose, and why.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Discovery {
    /// CUDA if it has a device, and otherwise the host.
    pub platform: Platform,
    /// Why CUDA was passed over, if it was.
    pub why_no_gpu: Option<Error>,
}

impl Platform {
    /// A host platform with one device.
    pub fn host() -> Self {
        Self::host_with(HostOptions::new())
    }

    /// A host platform with a chosen number of devices and memory limit.
    pub fn host_with(options: HostOptions) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self {
            kind: PlatformKind::Host,
            id,
            process: Process::current(),
            backend: Arc::new(HostPlatform::new(options)),
        }
    }

    /// The machine's NVIDIA GPUs. The driver is loaded here, not when the program starts.
    ///
    /// # Errors
    /// `Unavailable`, with the reason, if the build lacks the `cuda` feature, or the machine lacks a
    /// working driver or a GPU. `FailedPrecondition` in a child forked after the driver started.
    pub fn cuda() -> Result<Self> {
        #[cfg(feature = "cuda")]
        {
            // A driver that has started does not work in a forked child.
            static STARTED_IN: std::sync::OnceLock<Process> = std::sync::OnceLock::new();
            STARTED_IN.get().map_or(Ok(()), |process| process.check())?;
            let backend = crate::cuda::platform()?;
            let process = *STARTED_IN.get_or_init(Process::current);
            Ok(Self { kind: PlatformKind::Cuda, id: 0, process, backend })
        }
        #[cfg(not(feature = "cuda"))]
        Err(Error::new(
            crate::Code::Unavailable,
            "this program was built without the `cuda` feature",
        ))
    }

    /// The platform of that kind, with default options.
    ///
    /// # Errors
    /// As [`Self::cuda`].
    pub fn new(kind: PlatformKind) -> Result<Self> {
        match kind {
            PlatformKind::Host => Ok(Self::host()),
            PlatformKind::Cuda => Self::cuda(),
        }
    }

    /// CUDA if there is a GPU, and otherwise the host.
    pub fn discover() -> Discovery {
        match Self::cuda() {
            Ok(platform) => Discovery { platform, why_no_gpu: None },
            Err(error) => Discovery { platform: Self::host(), why_no_gpu: Some(error) },
        }
    }

    /// Which backend this is.
    pub fn kind(&self) -> PlatformKind {
        self.kind
    }

    /// How many devices there are.
    pub fn device_count(&self) -> usize {
        self.backend.device_count()
    }
}

impl PartialEq for Platform {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Platform {}

impl fmt::Debug for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.device_count() == 1 { "" } else { "s" };
        write!(f, "Platform({}, {} device{plural})", self.kind, self.device_count())
    }
}
