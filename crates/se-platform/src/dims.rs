//! The size of a launch.

use crate::{DeviceDescription, Error, Result};

/// The grid, block and dynamic shared memory of one launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct LaunchDims {
    /// Blocks in x, y and z. With a 0 here, the launch succeeds and does nothing.
    pub grid: [u32; 3],
    /// Threads of a block in x, y and z.
    pub block: [u32; 3],
    /// Dynamic shared memory for each block. Going past 48 KiB needs no further step.
    pub shared_bytes: u32,
}

impl LaunchDims {
    /// A grid of blocks, with no dynamic shared memory.
    pub const fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { grid, block, shared_bytes: 0 }
    }

    /// One thread, which also suits any host kernel.
    pub const fn single() -> Self {
        Self::new([1; 3], [1; 3])
    }

    /// At least `threads` threads along x, in blocks of 256.
    pub const fn linear(threads: usize) -> Self {
        let blocks = threads.div_ceil(256);
        // No device takes a grid this large, so saturating leads to a refusal, not a short launch.
        let blocks = if blocks > u32::MAX as usize { u32::MAX } else { blocks as u32 };
        Self::new([blocks, 1, 1], [256, 1, 1])
    }

    /// The same with dynamic shared memory.
    #[must_use]
    pub const fn with_shared_bytes(mut self, bytes: u32) -> Self {
        self.shared_bytes = bytes;
        self
    }

    /// Whether the grid has no block.
    pub fn is_empty(&self) -> bool {
        self.grid[0] == 0 || self.grid[1] == 0 || self.grid[2] == 0
    }

    /// Checks the launch against a device's limits, as launching does.
    ///
    /// # Errors
    /// `InvalidArgument`, with the size and the limit.
    pub fn check(&self, device: &DeviceDescription) -> Result<()> {
        let within = |size: [u32; 3], most: [u32; 3]| (0..3).all(|axis| size[axis] <= most[axis]);
        let threads = self.block.iter().fold(1u64, |all, &side| all.saturating_mul(side.into()));
        let fits = within(self.grid, device.max_grid)
            && within(self.block, device.max_block)
            && (1..=u64::from(device.max_block_threads)).contains(&threads)
            && self.shared_bytes <= device.max_shared_bytes;
        if fits || self.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "grid {:?}, block {:?} and {} shared bytes do not fit the limits: grid {:?}, block {:?} \
             of 1 to {} threads, {} shared bytes",
            self.grid,
            self.block,
            self.shared_bytes,
            device.max_grid,
            device.max_block,
            device.max_block_threads,
            device.max_shared_bytes,
        )))
    }
}
