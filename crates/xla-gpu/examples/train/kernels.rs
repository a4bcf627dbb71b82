//! The kernels of `kernels.cu`, which run on a GPU and on the host platform alike.

use se_memory::{Device, Result};

const BLOCK: u32 = 128;

// The kernels index with 32 bits, which the requirements keep from overflowing.
se_memory::kernel! {
    pub struct Forward(
        x: &[f32; rows * inputs],
        parameters: &[f32; (inputs + 1) * outputs],
        y: &out [f32; rows * outputs],
        rows: u32,
        inputs: u32,
        outputs: u32,
        rectify: bool,
    ) {
        grid: [y.len().div_ceil(BLOCK)],
        block: [BLOCK],
        requires: [x.len() + parameters.len() + y.len() < LIMIT],
    }

    pub struct LossGradient(
        logits: &[f32; rows * classes],
        labels: &[u8; rows],
        dy: &out [f32; rows * classes],
        rows: u32,
        classes: u32,
        scale: f32,
    ) {
        grid: [rows.div_ceil(BLOCK)],
        block: [BLOCK],
        requires: [classes > 0, dy.len() < LIMIT],
    }

    pub struct ParameterGradient(
        x: &[f32; rows * inputs],
        dy: &[f32; rows * outputs],
        gradient: &out [f32; (inputs + 1) * outputs],
        rows: u32,
        inputs: u32,
        outputs: u32,
    ) {
        grid: [gradient.len().div_ceil(BLOCK)],
        block: [BLOCK],
        requires: [x.len() + dy.len() + gradient.len() < LIMIT],
    }

    pub struct InputGradient(
        x: &[f32; rows * inputs],
        parameters: &[f32; (inputs + 1) * outputs],
        dy: &[f32; rows * outputs],
        dx: &out [f32; rows * inputs],
        rows: u32,
        inputs: u32,
        outputs: u32,
    ) {
        grid: [dx.len().div_ceil(BLOCK)],
        block: [BLOCK],
        requires: [x.len() + parameters.len() + dy.len() < LIMIT],
    }

    pub struct Descend(
        parameters: &mut [f32; count],
        velocity: &mut [f32; count],
        gradient: &[f32; count],
        count: u32,
        rate: f32,
        momentum: f32,
    ) {
        grid: [count.div_ceil(BLOCK)],
        block: [BLOCK],
    }
}

const LIMIT: u32 = 1 << 31;

pub struct Kernels {
    pub forward: Forward,
    pub loss_gradient: LossGradient,
    pub parameter_gradient: ParameterGradient,
    pub input_gradient: InputGradient,
    pub descend: Descend,
}

impl Kernels {
    pub fn load(device: &Device) -> Result<Self> {
        let module = device.executor().load_ptx(include_str!("kernels.ptx"))?;
        // SAFETY: each kernel stays within the lengths declared above, and writes its output whole.
        unsafe {
            Ok(Self {
                forward: Forward::load(&module, "forward")?,
                loss_gradient: LossGradient::load(&module, "loss_gradient")?,
                parameter_gradient: ParameterGradient::load(&module, "parameter_gradient")?,
                input_gradient: InputGradient::load(&module, "input_gradient")?,
                descend: Descend::load(&module, "descend")?,
            })
        }
    }
}
