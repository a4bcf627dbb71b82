//! A cudarc program that takes one part of the runtime at a time, and keeps its own context, stream
//! and kernel.
//!
//! `cargo run -p xla-gpu --features cudarc --example with_cudarc`

mod data;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, DevicePtrMut, LaunchConfig,
    PushKernelArg,
};
use se_memory::interop::cudarc::SharedStream;
use se_memory::{Device, Platform};

use self::data::{BATCHES, LEN};

/// What the program had before.
struct Program {
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
}

impl Program {
    fn new(ordinal: usize) -> Result<Self> {
        let context = CudaContext::new(ordinal)?;
        let kernel = context.load_module(data::PTX.into())?.load_function("accumulate")?;
        Ok(Self { stream: context.new_stream()?, kernel })
    }

    /// Like cudarc's cuBLAS and NCCL wrappers, it takes any memory that has cudarc's traits.
    fn accumulate(
        &self,
        sum: &mut impl DevicePtrMut<f32>,
        batch: &impl DevicePtr<f32>,
    ) -> Result<()> {
        let len = sum.len().min(batch.len()) as u32;
        let (sum, _writing) = sum.device_ptr_mut(&self.stream);
        let (batch, _reading) = batch.device_ptr(&self.stream);
        let mut launch = self.stream.launch_builder(&self.kernel);
        // SAFETY: these are the kernel's arguments, and both arrays have `len` elements.
        unsafe { launch.arg(&sum).arg(&batch).arg(&len).launch(LaunchConfig::for_num_elems(len)) }?;
        Ok(())
    }
}

/// Device memory comes from our cache. Each batch reuses the last one's block, in stream order.
fn only_the_allocator(program: &Program, shared: &SharedStream) -> Result<Vec<f32>> {
    let mut sum = program.stream.alloc_zeros(LEN)?;
    for number in 0..BATCHES {
        shared.lend(&mut shared.zeros::<f32>(LEN)?, |mut batch| {
            program.stream.memcpy_htod(&data::batch(number), &mut batch)?;
            program.accumulate(&mut sum, &batch)
        })??;
    }
    Ok(program.stream.clone_dtoh(&sum)?)
}

/// Uploads go through our pinned pool, which takes a buffer back once its copy is over.
fn only_the_pinned_pool(program: &Program, shared: &SharedStream) -> Result<Vec<f32>> {
    let mut sum = program.stream.alloc_zeros(LEN)?;
    for number in 0..BATCHES {
        let mut staging = shared.device().pinned_from_slice(&data::batch(number))?;
        let batch = shared.lend(&mut staging, |staging| program.stream.clone_htod(&staging))??;
        program.accumulate(&mut sum, &batch)?;
    }
    Ok(program.stream.clone_dtoh(&sum)?)
}

/// Batches are uploaded ahead on the infeed's stream, and the program's stream waits for each.
fn only_the_infeed(program: &Program, shared: &SharedStream) -> Result<CudaSlice<f32>> {
    let (mut sum, (infeed, feeding)) =
        (program.stream.alloc_zeros(LEN)?, data::feed(shared.device()));
    while let Some(item) = infeed.recv()? {
        shared.lend(item.leaf::<f32>(0)?, |batch| program.accumulate(&mut sum, &batch))??;
    }
    feeding.join().map_err(|_| anyhow!("the producer panicked"))??;
    Ok(sum)
}

fn run(ordinal: usize) -> Result<()> {
    let program = Program::new(ordinal)?;
    // Both sides use the device's primary context.
    let device = Device::new(Platform::cuda()?.executor(ordinal)?);
    // SAFETY: the program never captures its stream.
    let shared = unsafe { SharedStream::new(&device, &program.stream) }?;

    data::check("the allocator", &only_the_allocator(&program, &shared)?)?;
    data::check("the pinned pool", &only_the_pinned_pool(&program, &shared)?)?;
    // The program's memory becomes our buffer while its kernels are still queued.
    let sum = shared.adopt(only_the_infeed(&program, &shared)?)?;
    data::check("the infeed", &device.create_stream()?.download(&sum)?)
}

fn main() -> Result<()> {
    run(0)
}

#[test]
fn it_runs_on_the_simulated_driver() {
    data::simulate(run);
}
