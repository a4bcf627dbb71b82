//! The fixed facts about a device.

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
    /// Whether a failed kernel stops only its own stream (host), not the whole device (CUDA).
    pub streams_fail_alone: bool,
}
