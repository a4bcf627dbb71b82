//! The same work through cudarc, with the event tracking that it has on by default.

use std::hint::black_box;
use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};

use crate::ours::{GRAPH_KERNELS, LEN, PTX, Step};

const CONFIG: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (LEN as u32, 1, 1), shared_mem_bytes: 0 };

struct Setup {
    context: Arc<CudaContext>,
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
    weights: CudaSlice<f32>,
}

impl Setup {
    fn new() -> Result<Self> {
        let context = CudaContext::new(0)?;
        let stream = context.new_stream()?;
        let kernel = context.load_module(PTX.into())?.load_function("add")?;
        Ok(Self { weights: stream.alloc_zeros(LEN)?, context, stream, kernel })
    }

    #[inline]
    fn add<T>(&self, x: &CudaSlice<f32>, sum: &mut CudaSlice<T>) -> Result<()> {
        let mut launch = self.stream.launch_builder(&self.kernel);
        // SAFETY: the kernel touches nothing.
        unsafe { launch.arg(x).arg(&self.weights).arg(sum).launch(CONFIG) }?;
        Ok(())
    }
}

pub fn launch() -> Result<impl Step> {
    let on = Setup::new()?;
    let (x, mut sum) = (on.stream.alloc_zeros(LEN)?, on.stream.alloc_zeros::<f32>(LEN)?);
    Ok(move || on.add(&x, &mut sum))
}

pub fn fresh_buffer() -> Result<impl Step> {
    let on = Setup::new()?;
    let x = on.stream.alloc_zeros(LEN)?;
    // SAFETY: nothing reads the memory.
    Ok(move || on.add(&x, &mut unsafe { on.stream.alloc::<f32>(LEN) }?))
}

pub fn pipeline_step() -> Result<impl Step> {
    let on = Setup::new()?;
    let uploads = on.context.new_stream()?;
    // SAFETY: nothing reads the memory.
    let pinned = || unsafe { on.context.alloc_pinned::<f32>(LEN) };
    let (input, mut output) = (pinned()?, pinned()?);
    let (mut x, mut sum) = (uploads.alloc_zeros(LEN)?, on.stream.alloc_zeros(LEN)?);
    Ok(move || {
        uploads.memcpy_htod(&input, &mut x)?;
        on.add(&x, &mut sum)?;
        Ok(on.stream.memcpy_dtoh(&sum, &mut output)?)
    })
}

/// The download goes straight to the stack, which is cheaper in cudarc than a pinned slice.
pub fn decode_step() -> Result<impl Step> {
    let on = Setup::new()?;
    let (x, mut on_device) = (on.stream.alloc_zeros(LEN)?, on.stream.alloc_zeros::<u32>(1)?);
    on.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
    (0..GRAPH_KERNELS).try_for_each(|_| on.add(&x, &mut on_device))?;
    let graph = on.stream.end_capture(CUgraphInstantiate_flags(0))?.context("no graph")?;
    Ok(move || {
        let mut token = [0];
        graph.launch()?;
        on.stream.memcpy_dtoh(&on_device, &mut token)?;
        on.stream.synchronize()?;
        black_box(token);
        Ok(())
    })
}
