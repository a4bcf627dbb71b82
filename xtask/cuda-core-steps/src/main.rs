//! Runs over the null driver, and prints each step's time and driver calls as lines of JSON.
//!
//! Every `unsafe` block here rests on the same fact: that driver runs no work, and touches no buffer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use cuda_async::cuda_graph::CudaGraph;
use cuda_async::device_operation::DeviceOp;
use cuda_async::launch::{AsyncKernelLaunch, AsyncKernelLaunchBuilder};
use cuda_core::{Context, DeviceBuffer, Function, LaunchConfig, PinnedHostBuffer, Stream};

const PTX: &str = ".version 7.0\n.target sm_75\n.address_size 64\n\
    .visible .entry add(.param .u64 x, .param .u64 y, .param .u64 sum) { ret; }";
const LEN: usize = 256;
const GRAPH_KERNELS: usize = 100;
const CONFIG: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (LEN as u32, 1, 1), shared_mem_bytes: 0 };

const STEPS: u32 = 10_000;
const SAMPLES: usize = 9;
/// cuda-core frees memory and events on a thread of its own, which is left this long to catch up.
const PAUSE: Duration = Duration::from_millis(20);

type Floats = DeviceBuffer<f32>;

struct Setup {
    stream: Arc<Stream>,
    kernel: Arc<Function>,
    weights: Floats,
}

impl Setup {
    fn add(&self, x: &Floats, sum: &Floats) -> Result<()> {
        let mut addresses = [x, &self.weights, sum].map(Floats::cu_deviceptr);
        let mut arguments = addresses.each_mut().map(|address| (&raw mut *address).cast());
        let (LaunchConfig { grid_dim, block_dim, .. }, Self { kernel, stream, .. }) =
            (CONFIG, self);
        Ok(unsafe {
            cuda_core::launch_kernel_on_stream(
                kernel,
                grid_dim,
                block_dim,
                0,
                stream,
                &mut arguments,
            )
        }?)
    }

    fn add_async(&self, x: &Floats, sum: &Floats) -> AsyncKernelLaunch<'static> {
        let mut launch = AsyncKernelLaunchBuilder::new(self.kernel.clone());
        for (buffer, is_written) in [(x, false), (&self.weights, false), (sum, true)] {
            launch.retain_buffer(buffer.storage().clone(), is_written);
            unsafe { launch.push_device_ptr(buffer.cu_deviceptr()) };
        }
        unsafe { launch.finalize_unchecked(CONFIG) }
    }
}

fn time(id: &str, mut step: impl FnMut() -> Result<()>) -> Result<()> {
    let mut sample = || -> Result<Duration> {
        let started = Instant::now();
        (0..STEPS).try_for_each(|_| step())?;
        let elapsed = started.elapsed();
        std::thread::sleep(PAUSE);
        Ok(elapsed)
    };
    let mut samples = (0..SAMPLES).map(|_| sample()).collect::<Result<Vec<_>>>()?;
    samples.sort();
    let nanoseconds = samples[SAMPLES / 2].as_nanos() as f64 / f64::from(STEPS);

    let driver = unsafe { libloading::Library::new("libcuda.so.1") }?;
    let count = unsafe { driver.get::<extern "C" fn(bool) -> u64>(b"null_driver_count") }?;
    count(true);
    sample()?;
    let calls = count(false) as f64 / f64::from(STEPS);
    println!(r#"{{"id": {id:?}, "nanoseconds": {nanoseconds}, "calls": {calls}}}"#);
    Ok(())
}

fn main() -> Result<()> {
    let context = Context::new(0)?;
    let (stream, uploads) = (context.new_stream()?, context.new_stream()?);
    let kernel = Arc::new(context.load_module_from_ptx_src(PTX)?.load_function("add")?);
    let zeros = || Floats::zeroed(&stream, LEN);
    let fresh = |stream| unsafe { Floats::uninitialized_async(stream, LEN) };
    let (mut x, sum) = (zeros()?, zeros()?);
    let on = Setup { stream: stream.clone(), kernel, weights: zeros()? };

    time("launch/cuda-core", || on.add(&x, &sum))?;
    time("launch/cuda-async", || Ok(unsafe { on.add_async(&x, &sum).async_on(&stream) }?))?;
    time("alloc_launch_drop/cuda-core", || on.add(&x, &fresh(&stream)?))?;

    let (input, event) = (PinnedHostBuffer::zeroed(&context, LEN)?, context.new_event()?);
    let mut output = PinnedHostBuffer::zeroed(&context, LEN)?;
    let order = |first, second: &Stream| event.record(first).and_then(|()| second.wait(&event));
    let mut pipeline = |x: &mut Floats| {
        unsafe { x.copy_from_pinned_host_async(&uploads, &input) }?;
        order(&uploads, &stream)?;
        on.add(x, &sum)?;
        order(&stream, &uploads)?;
        Ok(unsafe { sum.copy_to_pinned_host_async(&stream, &mut output) }?)
    };
    time("pipeline_step/cuda-core", || pipeline(&mut x))?;
    time("pipeline_fresh/cuda-core", || pipeline(&mut fresh(&uploads)?))?;

    let token = Floats::zeroed(&stream, 1)?;
    let graph = CudaGraph::scope(&stream, |scope| {
        (0..GRAPH_KERNELS).try_for_each(|_| scope.record(on.add_async(&x, &token)))
    })?;
    time("decode_step/cuda-async", || {
        unsafe { graph.launch().async_on(&stream) }?;
        Ok(token.copy_to_host(&stream, &mut [0.0])?)
    })
}
