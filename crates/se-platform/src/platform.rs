//! Finding a platform and opening its devices.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::backend::PlatformBackend;
use crate::host::HostPlatform;
use crate::{Code, Error, HostOptions, Result, StreamExecutor};

/// Which backend a [`Platform`] uses. It prints and parses as `host` or `cuda`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PlatformKind {
    /// Threads and memory of this process.
    Host,
    /// NVIDIA's driver.
    Cuda,
}

impl fmt::Display for PlatformKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Host => "host",
            Self::Cuda => "cuda",
        })
    }
}

impl FromStr for PlatformKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = [Self::Host, Self::Cuda];
        known.into_iter().find(|kind| kind.to_string().eq_ignore_ascii_case(name)).ok_or_else(
            || {
                Error::new(
                    Code::NotFound,
                    format!("no platform is named {name:?}: try host or cuda"),
                )
            },
        )
    }
}

/// A set of devices of one kind. Clones share them.
///
/// Every host platform has devices of its own, so tests that make one each cannot disturb one
/// another. All CUDA platforms are equal, as there is one driver.
#[derive(Clone)]
pub struct Platform {
    kind: PlatformKind,
    id: u64,
    backend: Arc<dyn PlatformBackend>,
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
        Self { kind: PlatformKind::Host, id, backend: Arc::new(HostPlatform::new(options)) }
    }

    /// The machine's NVIDIA GPUs. The driver is loaded here, not when the program starts.
    ///
    /// # Errors
    /// `Unavailable`, with the reason, if the build lacks the `cuda` feature, or the machine lacks a
    /// working driver or a GPU.
    pub fn cuda() -> Result<Self> {
        #[cfg(feature = "cuda")]
        return Ok(Self { kind: PlatformKind::Cuda, id: 0, backend: crate::cuda::platform()? });
        #[cfg(not(feature = "cuda"))]
        Err(Error::new(Code::Unavailable, "this program was built without the `cuda` feature"))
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

    /// Opens a device. Opening it again gives an equal executor.
    ///
    /// # Errors
    /// `InvalidArgument` if there is no such device, or the driver's error.
    pub fn executor(&self, ordinal: usize) -> Result<StreamExecutor> {
        let count = self.device_count();
        if ordinal >= count {
            return Err(Error::invalid(format_args!(
                "there is no device {ordinal}: the {} platform has {count}",
                self.kind
            )));
        }
        Ok(StreamExecutor::new(self.clone(), ordinal, self.backend.open(ordinal)?))
    }
}

impl PartialEq for Platform {
    #[inline]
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
