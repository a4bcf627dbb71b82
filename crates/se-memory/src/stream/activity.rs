//! What an operation is, for error messages and recordings.

use std::fmt;

use se_platform::Kernel;

use crate::profiler::{Kind, Log};

#[derive(Clone, Copy)]
pub(crate) enum Activity<'a> {
    Upload {
        bytes: usize,
    },
    Download {
        bytes: usize,
    },
    Copy {
        bytes: usize,
    },
    Fill {
        bytes: usize,
    },
    Launch(&'a Kernel),
    /// With a description of its GPU kernels, if it has any.
    Replay(Option<&'a str>),
    Foreign,
    #[cfg(feature = "blas")]
    Gemm,
    Collective {
        name: &'static str,
        bytes: usize,
    },
}

impl<'a> Activity<'a> {
    /// The name of the GPU code that it runs, which is suspect if the device is lost.
    pub(super) fn gpu_code(self) -> Option<&'a str> {
        match self {
            Self::Launch(kernel) => kernel.module().map(|_| kernel.name()),
            Self::Replay(kernels) => kernels,
            Self::Foreign => Some("foreign work"),
            #[cfg(feature = "blas")]
            Self::Gemm => Some("gemm"),
            _ => None,
        }
    }

    pub(super) fn span_kind(self, log: &mut Log) -> Option<Kind> {
        let transfer = |category, name, bytes| Kind::Transfer { category, name, bytes };
        Some(match self {
            Self::Upload { bytes } => transfer("copy", "upload", bytes),
            Self::Download { bytes } => transfer("copy", "download", bytes),
            Self::Copy { bytes } => transfer("copy", "copy", bytes),
            Self::Fill { bytes } => transfer("fill", "fill", bytes),
            Self::Launch(kernel) => Kind::Kernel(log.intern(kernel.name())?),
            Self::Replay(_) => Kind::Replay,
            Self::Foreign => Kind::Foreign,
            #[cfg(feature = "blas")]
            Self::Gemm => Kind::Kernel(log.intern("gemm")?),
            Self::Collective { name, bytes } => transfer("collective", name, bytes),
        })
    }
}

impl fmt::Display for Activity<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Upload { bytes } => write!(f, "uploading {bytes} bytes"),
            Self::Download { bytes } => write!(f, "downloading {bytes} bytes"),
            Self::Copy { bytes } => write!(f, "copying {bytes} bytes"),
            Self::Fill { bytes } => write!(f, "filling {bytes} bytes"),
            Self::Launch(kernel) => write!(f, "launching `{}`", kernel.name()),
            Self::Replay(_) => f.write_str("replaying a graph"),
            Self::Foreign => f.write_str("lending buffers to foreign work"),
            #[cfg(feature = "blas")]
            Self::Gemm => f.write_str("multiplying matrices"),
            Self::Collective { name, bytes } => write!(f, "{name} of {bytes} bytes"),
        }
    }
}
