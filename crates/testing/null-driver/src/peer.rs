//! The same work through cudarc.

use std::hint::black_box;
use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{
    CudaContext, CudaEvent, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PinnedHostSlice,
    PushKernelArg,
};

use crate::ours::{GRAPH_KERNELS, LEN, PTX, Step};

const CONFIG: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (LEN as u32, 1, 1), shared_mem_bytes: 0 };

/// Whether cudarc orders streams by itself, with events for each buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tracking {
    /// The default, once there is a stream besides the default one.
    On,
    /// Order is left to the caller.
    Off,
}

struct Setup {
    context: Arc<CudaContext>,
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
    weights: CudaSlice<f32>,
}

impl Setup {
    fn new(tracking: Tracking) -> Result<Self> {
        let context = CudaContext::new(0)?;
        if tracking == Tracking::Off {
            // SAFETY: no work really runs.
            unsafe { context.disable_event_tracking() };
        }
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

pub fn launch(tracking: Tracking) -> Result<impl Step> {
    let on = Setup::new(tracking)?;
    let (x, mut sum) = (on.stream.alloc_zeros(LEN)?, on.stream.alloc_zeros::<f32>(LEN)?);
    Ok(move || on.add(&x, &mut sum))
}

pub fn fresh_buffer(tracking: Tracking) -> Result<impl Step> {
    let on = Setup::new(tracking)?;
    let x = on.stream.alloc_zeros(LEN)?;
    // SAFETY: nothing reads the memory.
    Ok(move || on.add(&x, &mut unsafe { on.stream.alloc::<f32>(LEN) }?))
}

struct Pipeline {
    on: Setup,
    uploads: Arc<CudaStream>,
    input: PinnedHostSlice<f32>,
    output: PinnedHostSlice<f32>,
    sum: CudaSlice<f32>,
    /// What a careful caller does with tracking off. A wait keeps to the record that came before it.
    event: Option<CudaEvent>,
}

impl Pipeline {
    fn new(tracking: Tracking) -> Result<Self> {
        let on = Setup::new(tracking)?;
        // SAFETY: nothing reads the memory.
        let pinned = || unsafe { on.context.alloc_pinned::<f32>(LEN) };
        let (input, output, sum) = (pinned()?, pinned()?, on.stream.alloc_zeros(LEN)?);
        let event = (tracking == Tracking::Off).then(|| on.context.new_event(None)).transpose()?;
        Ok(Self { uploads: on.context.new_stream()?, input, output, sum, event, on })
    }

    fn order(&self, first: &CudaStream, second: &CudaStream) -> Result<()> {
        let Some(event) = &self.event else { return Ok(()) };
        event.record(first)?;
        Ok(second.wait(event)?)
    }

    /// Leaves `x` safe for the upload stream to overwrite or free.
    fn step(&mut self, x: &mut CudaSlice<f32>) -> Result<()> {
        self.uploads.memcpy_htod(&self.input, x)?;
        self.order(&self.uploads, &self.on.stream)?;
        self.on.add(x, &mut self.sum)?;
        self.order(&self.on.stream, &self.uploads)?;
        Ok(self.on.stream.memcpy_dtoh(&self.sum, &mut self.output)?)
    }
}

pub fn pipeline_step(tracking: Tracking) -> Result<impl Step> {
    let mut pipeline = Pipeline::new(tracking)?;
    let mut x = pipeline.uploads.alloc_zeros(LEN)?;
    Ok(move || pipeline.step(&mut x))
}

pub fn pipeline_fresh(tracking: Tracking) -> Result<impl Step> {
    let mut pipeline = Pipeline::new(tracking)?;
    // SAFETY: nothing reads the memory.
    Ok(move || pipeline.step(&mut unsafe { pipeline.uploads.alloc(LEN) }?))
}

/// The download goes straight to the stack, which is cheaper in cudarc than a pinned slice.
pub fn decode_step(tracking: Tracking) -> Result<impl Step> {
    let on = Setup::new(tracking)?;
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
