//! A cust program that takes one part of the runtime at a time, and keeps its own context, stream and
//! kernel. Any library that gives out a `CUstream` and takes addresses can do the same.
//!
//! `cargo run -p xla-gpu --features cuda --example with_cust`

mod data;

use anyhow::{Result, anyhow};
use cust::context::Context;
use cust::memory::{AsyncCopyDestination, DeviceBuffer, DevicePointer, DeviceSlice};
use cust::module::Module;
use cust::stream::StreamFlags;
use cust::{CudaFlags, launch};
use se_memory::allocator::{AllocatorOptions, BfcAllocator, CudaHostAllocator, DeviceSubAllocator};
use se_memory::{Device, DeviceAddress, Error, Platform, StreamExecutor};

use self::data::{BATCHES, LEN};

const BYTES: usize = LEN * size_of::<f32>();

/// What the program had before.
struct Program {
    stream: cust::stream::Stream,
    module: Module,
    context: Context,
}

impl Program {
    fn new(ordinal: usize) -> Result<Self> {
        cust::init(CudaFlags::empty())?;
        let context = Context::new(cust::device::Device::get_device(ordinal as u32)?)?;
        let stream = cust::stream::Stream::new(StreamFlags::NON_BLOCKING, None)?;
        Ok(Self { stream, module: Module::from_ptx(data::PTX, &[])?, context })
    }

    fn zeros(&self) -> Result<DeviceBuffer<f32>> {
        // SAFETY: it is used on this stream, after it has been cleared.
        unsafe {
            let mut zeros = DeviceBuffer::uninitialized(LEN)?;
            zeros.set_zero_async(&self.stream)?;
            Ok(zeros)
        }
    }

    /// # Safety
    /// Both hold `LEN` elements, and are left to this stream until the kernel has run.
    unsafe fn accumulate(&self, sum: &DeviceSlice<f32>, batch: &DeviceSlice<f32>) -> Result<()> {
        let (kernel, stream) = (self.module.get_function("accumulate")?, &self.stream);
        let (sum, batch, len) = (sum.as_device_ptr(), batch.as_device_ptr(), LEN as u32);
        // SAFETY: these are the kernel's arguments.
        Ok(unsafe { launch!(kernel<<<1, len, 0, stream>>>(sum, batch, len)) }?)
    }

    fn read(&self, sum: &DeviceSlice<f32>) -> Result<Vec<f32>> {
        self.stream.synchronize()?;
        Ok(sum.as_host_vec()?)
    }
}

/// # Safety
/// There are `LEN` elements at the address for as long as the slice is used.
unsafe fn slice_at(address: DeviceAddress) -> DeviceSlice<f32> {
    // SAFETY: the caller's contract.
    unsafe { DeviceSlice::from_raw_parts(DevicePointer::from_raw(address.get()), LEN) }
}

/// A bare allocator stands in for `cuMemAlloc`. Waiting before a free is still the program's job.
fn only_the_allocator(program: &Program, executor: &StreamExecutor) -> Result<Vec<f32>> {
    let cache =
        BfcAllocator::new(DeviceSubAllocator::new(executor.clone()), AllocatorOptions::new());
    let sum = program.zeros()?;
    for number in 0..BATCHES {
        let (block, values) = (cache.allocate(BYTES, 256)?, data::batch(number));
        // SAFETY: the block and the values outlive the wait.
        unsafe {
            let mut batch = slice_at(block.address());
            batch.async_copy_from(&values, &program.stream)?;
            program.accumulate(&sum, &batch)?;
        }
        program.stream.synchronize()?;
    }
    program.read(&sum)
}

/// The same allocator over pinned memory stands in for `cuMemAllocHost`.
fn only_the_pinned_pool(program: &Program, executor: &StreamExecutor) -> Result<Vec<f32>> {
    let pool = BfcAllocator::new(CudaHostAllocator::new(executor.clone()), AllocatorOptions::new());
    let (sum, mut batch, mut in_flight) = (program.zeros()?, program.zeros()?, Vec::new());
    for number in 0..BATCHES {
        let block = pool.allocate(BYTES, align_of::<f32>())?;
        // SAFETY: the block is initialised host memory of this size, and outlives the wait in `read`.
        unsafe {
            let staging = std::slice::from_raw_parts_mut(block.address().as_ptr().cast(), LEN);
            staging.copy_from_slice(&data::batch(number));
            batch.async_copy_from(staging, &program.stream)?;
            program.accumulate(&sum, &batch)?;
        }
        in_flight.push(block);
    }
    program.read(&sum)
}

/// The program's stream and memory are wrapped, and from then on the runtime keeps the order.
fn only_the_infeed(program: &Program, executor: &StreamExecutor) -> Result<Vec<f32>> {
    let device = Device::new(executor.clone());
    // SAFETY: the stream is of the primary context, and outlives the wrapper.
    let stream = unsafe { device.wrap_stream(program.stream.as_inner().cast()) }?;
    let theirs = program.zeros()?;
    program.stream.synchronize()?;
    let (address, context) =
        (DeviceAddress::new(theirs.as_device_ptr().as_raw()), program.context.clone());
    let release = move || {
        // This may be another thread, and cust frees in the current context.
        if cust::context::CurrentContext::set_current(&context).is_ok() {
            drop(theirs);
        }
    };
    // SAFETY: the memory is cleared and at rest, and only `release` still has it.
    let mut sum = unsafe { device.adopt::<f32>(address, LEN, release) }?;

    let (infeed, feeding) = data::feed(&device);
    while let Some(item) = infeed.recv()? {
        // SAFETY: the kernel is queued on the lent stream, and keeps to these two arrays.
        unsafe {
            stream.foreign((&mut sum, item.leaf::<f32>(0)?), |_, at| {
                program.accumulate(&slice_at(at[0]), &slice_at(at[1])).map_err(Error::other)
            })
        }?;
    }
    feeding.join().map_err(|_| anyhow!("the producer panicked"))??;
    // Letting go records the stream's last event, which the download waits for.
    drop(stream);
    Ok(device.create_stream()?.download(&sum)?)
}

fn run(ordinal: usize) -> Result<()> {
    let program = Program::new(ordinal)?;
    // Both sides use the device's primary context.
    let executor = Platform::cuda()?.executor(ordinal)?;
    data::check("the allocator", &only_the_allocator(&program, &executor)?)?;
    data::check("the pinned pool", &only_the_pinned_pool(&program, &executor)?)?;
    data::check("the infeed", &only_the_infeed(&program, &executor)?)
}

fn main() -> Result<()> {
    run(0)
}

#[test]
fn it_runs_on_the_simulated_driver() {
    data::simulate(run);
}
