//! The fixed facts about a device.

use std::fmt;
use std::str::FromStr;

use crate::{Code, Error, Result};

/// Which backend a [`Platform`](crate::Platform) uses. It prints and parses as `host` or `cuda`.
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

/// What a device is and what it can do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceDescription {
    /// The product name.
    pub name: String,
    /// Bytes of device memory.
    pub total_memory: usize,
    /// Major and minor compute capability, on CUDA.
    pub compute_capability: Option<(u32, u32)>,
    /// The PCI address, such as `0000:3B:00.0`, where there is one.
    pub pci_bus_id: Option<String>,
    /// Streaming multiprocessors, or CPU threads on the host.
    pub multiprocessors: u32,
    /// Threads that run in step.
    pub warp_size: u32,
    /// The most threads in one block.
    pub max_block_threads: u32,
    /// The largest block in x, y and z.
    pub max_block: [u32; 3],
    /// The largest grid in x, y and z.
    pub max_grid: [u32; 3],
    /// The most shared memory that one block can have, in bytes.
    pub max_shared_bytes: u32,
    /// The unit in which an [`AddressRange`](crate::AddressRange) is backed, if the device has them.
    pub page_size: Option<usize>,
}
