//! A dense layer: the declaration of the kernel in `dense.cu`, which every platform runs.

use xla_gpu::se_memory::{Device, Result};

/// The side of a block of threads in `dense.cu`.
const TILE: u32 = 16;

xla_gpu::se_memory::kernel! {
    /// `y = scale * x @ weights + bias`, then `max(y, 0)` if `rectify` is not 0.
    pub struct Dense(
        x: &[f32; rows * inputs],
        weights: &[f32; inputs * outputs],
        bias: &[f32; outputs],
        y: &out [f32; rows * outputs],
        rows: u32,
        inputs: u32,
        outputs: u32,
        scale: f32,
        rectify: u32,
    ) {
        grid: [rows.div_ceil(TILE), outputs.div_ceil(TILE)],
        block: [TILE, TILE],
    }
}

impl Dense {
    pub fn for_devices(devices: &[Device]) -> Result<Self> {
        let load = |device: &Device| device.executor().load_ptx(include_str!("dense.ptx"));
        let modules = devices.iter().map(load).collect::<Result<Vec<_>>>()?;
        // SAFETY: the kernel tests each index against these sizes, and the grid covers all of `y`.
        unsafe { Self::load_each(&modules, "dense") }
    }
}
