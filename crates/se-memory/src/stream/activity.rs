//! What an operation is, for error messages.

use std::fmt;

use se_platform::Kernel;

#[derive(Clone, Copy)]
pub(crate) enum Activity<'a> {
    Upload { bytes: usize },
    Download { bytes: usize },
    Copy { bytes: usize },
    Fill { bytes: usize },
    Launch(&'a Kernel),
    Replay,
    Foreign,
}

impl fmt::Display for Activity<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Upload { bytes } => write!(f, "uploading {bytes} bytes"),
            Self::Download { bytes } => write!(f, "downloading {bytes} bytes"),
            Self::Copy { bytes } => write!(f, "copying {bytes} bytes"),
            Self::Fill { bytes } => write!(f, "filling {bytes} bytes"),
            Self::Launch(kernel) => write!(f, "launching `{}`", kernel.name()),
            Self::Replay => f.write_str("replaying a graph"),
            Self::Foreign => f.write_str("lending buffers to foreign work"),
        }
    }
}
