//! How the threads of a launch are laid out in lanes.
//!
//! Where nothing ties a kernel's threads to their block, several neighbouring blocks run as one, each
//! in whole warps of its own. That shares the cost of choosing an instruction among more threads.

use super::offsets::GROUP;
use super::threads::{Threads, WARPS};
use super::volume;
use crate::Launch;
use crate::ir::Slots;
use crate::lanes::{Row, WARP_SIZE};

/// Blocks run together only while their registers stay within this.
const REGISTER_BYTES: usize = 4 << 20;
/// Each host thread should get at least this many batches, so that all finish at the same time.
const BATCHES_PER_THREAD: u64 = 2;

#[derive(Clone, Copy, PartialEq)]
pub struct Layout {
    pub block: [u32; 3],
    pub warps_per_block: usize,
    /// How many blocks of one row of the grid may run as one.
    pub batch: usize,
}

impl Layout {
    pub fn new(launch: &Launch<'_>, kernel: &Slots) -> Self {
        let threads = volume(launch.block) as usize;
        let warps_per_block = threads.div_ceil(WARP_SIZE);
        // A tiny block would leave most of its warp idle.
        let may_batch =
            kernel.ignores_blocks && launch.dynamic_shared_bytes == 0 && threads >= GROUP;
        let shares = if launch.threads > 1 {
            BATCHES_PER_THREAD.saturating_mul(launch.threads as u64)
        } else {
            1
        };
        let batch = (WARPS / warps_per_block)
            .min(REGISTER_BYTES / (kernel.count.max(1) * warps_per_block * size_of::<Row>()))
            .min((volume(launch.grid) / shares).min(launch.grid[0].into()) as usize);
        // A power of two, so that few layouts serve all of a kernel's grids.
        let batch = if may_batch { 1 << batch.max(1).ilog2() } else { 1 };
        Self { block: launch.block, warps_per_block, batch }
    }

    pub fn warps(self) -> usize {
        self.batch * self.warps_per_block
    }

    /// The lanes that hold the threads of the first `blocks` blocks of a batch.
    pub fn threads(self, blocks: usize) -> Threads {
        let one = Threads::first_n(volume(self.block) as usize);
        let mask = |warp| {
            if warp / self.warps_per_block < blocks {
                one.0[warp % self.warps_per_block]
            } else {
                0
            }
        };
        Threads::from_fn(mask)
    }

    /// The block within its batch, and the thread within that block, that a lane holds.
    pub fn split(self, thread: usize) -> (usize, usize) {
        let lanes = self.warps_per_block * WARP_SIZE;
        (thread / lanes, thread % lanes)
    }
}
