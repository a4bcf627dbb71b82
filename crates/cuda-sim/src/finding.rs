use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The class of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Kind {
    /// Two accesses to the same bytes, one of them a write, with nothing to order them.
    Race,
    /// Memory was freed without waiting for a use of it, or was used afterwards.
    UseAfterFree,
    /// An access outside every allocation, or to memory that the device has no access to.
    OutOfBounds,
    /// A kernel or a download read device memory that nothing had written.
    Uninitialized,
    /// Another broken rule of the driver API, such as a stale handle or a double free.
    Contract,
    /// A class that a later release wrote to a report.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Race => "race",
            Self::UseAfterFree => "use-after-free",
            Self::OutOfBounds => "out-of-bounds",
            Self::Uninitialized => "uninitialized",
            Self::Contract => "contract",
            Self::Unknown => "unknown",
        })
    }
}

/// A bug in the program under test. Each line of the `CUDA_SIM_REPORT` file is one, as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// Its class.
    pub kind: Kind,
    /// What happened, for a person to read. The wording may change.
    pub message: String,
    /// The operations involved.
    #[serde(default)]
    pub operations: Vec<Operation>,
    /// The addresses involved, if it is about memory.
    #[serde(default)]
    pub range: Option<Range<u64>>,
    /// The seed of the schedule that showed it.
    #[serde(default)]
    pub seed: u64,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.message)
    }
}

/// One party to a [`Finding`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Operation {
    /// The kernel's name, or the driver function's without its `_v2` suffix.
    pub name: String,
    /// The `CUstream` it was queued on, or `None` for something the host did.
    #[serde(default)]
    pub stream: Option<u64>,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stream {
            Some(stream) => write!(f, "{} on stream {stream:#x}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// A resource that was never given back.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leak {
    /// The driver function that made it, such as `cuMemAlloc` or `cuStreamCreate`.
    pub made_by: &'static str,
    /// Its handle or address.
    pub handle: u64,
    /// Its size, or 0 if it is not memory.
    pub bytes: u64,
}

impl fmt::Display for Leak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} from {}", self.handle, self.made_by)?;
        if self.bytes > 0 {
            write!(f, " ({} bytes)", self.bytes)?;
        }
        f.write_str(" was never released")
    }
}
