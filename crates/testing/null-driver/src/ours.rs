//! Each piece of work on this runtime, as a step that can be repeated.

use std::hint::black_box;
use std::sync::Arc;

use anyhow::Result;
use se_memory::{Device, DeviceBuffer, Kernel, LaunchDims, Platform, Stream};
use xla_gpu::ProgramBuilder;
use xla_literal::Literal;
use xla_service::{Backend, ExecuteOptions, Service};

pub const PTX: &str = ".version 7.0\n.target sm_75\n.address_size 64\n\
    .visible .entry add(.param .u64 x, .param .u64 y, .param .u64 sum) { ret; }";
pub const LEN: usize = 256;
pub const GRAPH_KERNELS: usize = 100;

const DIMS: LaunchDims = LaunchDims::linear(LEN);

pub trait Step: FnMut() -> Result<()> {}

impl<F: FnMut() -> Result<()>> Step for F {}

type Floats = DeviceBuffer<f32>;

struct Setup {
    device: Device,
    stream: Stream,
    kernel: Kernel,
    weights: Floats,
}

impl Setup {
    fn new() -> Result<Self> {
        let device = Device::new(Platform::cuda()?.executor(0)?);
        let stream = device.create_stream()?;
        let kernel = device.executor().load_ptx(PTX)?.kernel("add")?;
        Ok(Self { weights: stream.zeros(LEN)?, device, stream, kernel })
    }

    #[inline]
    fn add(&self, stream: &Stream, x: &Floats, sum: &mut Floats) -> se_memory::Result<()> {
        // SAFETY: the kernel touches nothing, and no test or benchmark looks at what it wrote.
        unsafe { stream.launch(&self.kernel, DIMS, (x, &self.weights, sum.as_output())) }
    }
}

pub fn launch() -> Result<impl Step> {
    let on = Setup::new()?;
    let (x, mut sum) = (on.stream.zeros(LEN)?, on.stream.allocate(LEN)?);
    Ok(move || Ok(on.add(&on.stream, &x, &mut sum)?))
}

se_memory::kernel! {
    struct Add(x: &[f32; sum.len()], y: &[f32; sum.len()], sum: &out [f32]) {
        grid: [sum.len().div_ceil(256)],
        block: [256],
    }
}

pub fn typed_launch() -> Result<impl Step> {
    let Setup { device, stream, weights, .. } = Setup::new()?;
    // SAFETY: as in `Setup::add`.
    let add = unsafe { Add::load(&device.executor().load_ptx(PTX)?, "add") }?;
    let (x, mut sum) = (stream.zeros(LEN)?, stream.allocate(LEN)?);
    Ok(move || Ok(add.launch(&stream, &x, &weights, &mut sum)?))
}

pub fn fresh_buffer() -> Result<impl Step> {
    let on = Setup::new()?;
    let x = on.stream.zeros(LEN)?;
    Ok(move || Ok(on.add(&on.stream, &x, &mut on.stream.allocate(LEN)?)?))
}

pub fn fresh_temporary() -> Result<impl Step> {
    let on = Setup::new()?;
    let x = on.stream.zeros(LEN)?;
    Ok(move || {
        let mut sum = on.stream.temporaries().allocate_array(LEN)?;
        Ok(on.add(&on.stream, &x, &mut sum)?)
    })
}

pub fn pipeline_step() -> Result<impl Step> {
    let on = Setup::new()?;
    let uploads = on.device.create_stream()?;
    let (input, mut output) =
        (on.device.pinned_from_slice(&[0.0; LEN])?, on.device.allocate_pinned(LEN)?);
    let (mut x, mut sum) = (uploads.allocate(LEN)?, on.stream.allocate(LEN)?);
    Ok(move || {
        uploads.copy(&input, &mut x)?;
        on.add(&on.stream, &x, &mut sum)?;
        Ok(on.stream.copy(&sum, &mut output)?)
    })
}

/// The same with a fresh input each time, which lets the next upload overlap this launch.
pub fn pipeline_fresh() -> Result<impl Step> {
    let on = Setup::new()?;
    let uploads = on.device.create_stream()?;
    let (input, mut output) =
        (on.device.pinned_from_slice(&[0.0; LEN])?, on.device.allocate_pinned(LEN)?);
    let mut sum = on.stream.allocate(LEN)?;
    Ok(move || {
        let mut x = uploads.allocate(LEN)?;
        uploads.copy(&input, &mut x)?;
        on.add(&on.stream, &x, &mut sum)?;
        Ok(on.stream.copy(&sum, &mut output)?)
    })
}

pub fn decode_step() -> Result<impl Step> {
    let Setup { stream, kernel, weights, .. } = Setup::new()?;
    let buffers = (stream.zeros::<f32>(LEN)?, weights, stream.allocate::<u32>(1)?);
    let graph = stream.capture(buffers, |stream, (x, weights, token)| {
        // SAFETY: as in `Setup::add`.
        (0..GRAPH_KERNELS).try_for_each(|_| unsafe {
            stream.launch(&kernel, DIMS, (&*x, &*weights, token.as_output()))
        })
    });
    let mut graph = graph.map_err(se_memory::Error::from)?;
    Ok(move || {
        let mut token = [0];
        stream.replay(&mut graph)?;
        stream.read(&graph.buffers().2, &mut token)?;
        black_box(token);
        Ok(())
    })
}

/// Allocates, launches and drops on each of `count` streams in turn. All read the same weights.
pub fn among_streams(count: usize) -> Result<impl Step> {
    let on = Setup::new()?;
    let lane = |_| on.device.create_stream().and_then(|stream| Ok((stream.zeros(LEN)?, stream)));
    let lanes = (0..count).map(lane).collect::<Result<Vec<_>, _>>()?;
    let mut turns = (0..count).cycle();
    Ok(move || {
        let (x, stream) = &lanes[turns.next().unwrap_or_default()];
        Ok(on.add(stream, x, &mut stream.allocate(LEN)?)?)
    })
}

/// Two threads' steps, each of which allocates, launches and drops on a stream of its own. They share
/// a device, a kernel and the weights.
pub fn two_threads() -> Result<[impl Step + Send; 2]> {
    let on = Arc::new(Setup::new()?);
    let step = || -> Result<_> {
        let (on, stream) = (on.clone(), on.device.create_stream()?);
        let x = stream.zeros(LEN)?;
        Ok(move || Ok(on.add(&stream, &x, &mut stream.allocate(LEN)?)?))
    };
    Ok([step()?, step()?])
}

/// Replaces the oldest of `count` live buffers with a kernel's output from it.
pub fn among_buffers(count: usize) -> Result<impl Step> {
    let on = Setup::new()?;
    let mut live = (0..count).map(|_| on.stream.zeros(LEN)).collect::<Result<Vec<_>, _>>()?;
    let mut turns = (0..count).cycle();
    Ok(move || {
        let oldest = &mut live[turns.next().unwrap_or_default()];
        let mut sum = on.stream.allocate(LEN)?;
        on.add(&on.stream, oldest, &mut sum)?;
        *oldest = sum;
        Ok(())
    })
}

/// Captures `graphs` graphs, each with `live` temporaries that are all kept to its end.
pub fn captures(graphs: usize, live: usize) -> Result<impl Step> {
    let on = Setup::new()?;
    let record = move |on: &Setup, stream: &Stream| {
        let temporary = |_| {
            let mut sum = stream.temporaries().allocate_array(16 * LEN)?;
            on.add(stream, &on.weights, &mut sum).map(|()| sum)
        };
        (0..live).map(temporary).collect::<Result<Vec<_>, _>>().map(drop)
    };
    // Keeps the scratch area mapped.
    let first = on.stream.capture_shared(|stream| record(&on, stream))?;
    Ok(move || {
        black_box(&first);
        let capture = |_| on.stream.capture_shared(|stream| record(&on, stream)).map(drop);
        Ok((0..graphs).try_for_each(capture)?)
    })
}

/// Replays a graph that reads `count` buffers and writes one.
pub fn shared_replay(count: usize) -> Result<impl Step> {
    let on = Setup::new()?;
    let weights = (1..count).map(|_| on.stream.zeros(LEN)).collect::<Result<Vec<_>, _>>()?;
    let mut sum = on.stream.allocate(LEN)?;
    let record = |stream: &Stream| weights.iter().try_for_each(|x| on.add(stream, x, &mut sum));
    let mut graph = on.stream.capture_shared(record)?;
    Ok(move || Ok(on.stream.replay_shared(&mut graph, (&weights, &on.weights, &mut sum))?))
}

/// Waits for the oldest of `count` outstanding executions, and launches another.
pub fn among_executions(count: usize) -> Result<impl Step> {
    let Setup { device, kernel, .. } = Setup::new()?;
    let mut builder = ProgramBuilder::new("double");
    let (x, sum) = (builder.parameter::<f32>([LEN]), builder.result::<f32>([LEN]));
    // SAFETY: as in `Setup::add`.
    unsafe { builder.kernel([&kernel], DIMS, (x, x, sum.output())) };
    let (program, service) = (Arc::new(builder.build()?), Service::new(Backend::new([device])?));
    let x = service.transfer_to_device(&Literal::from(vec![0.0f32; LEN]), 0)?;

    let launch = move |service: &Service| {
        service.execute_async(program.clone(), &[x], ExecuteOptions::new())
    };
    let mut outstanding = (0..count).map(|_| launch(&service)).collect::<Result<Vec<_>, _>>()?;
    let mut turns = (0..count).cycle();
    Ok(move || {
        let oldest = &mut outstanding[turns.next().unwrap_or_default()];
        service.unregister(service.wait(*oldest)?.result)?;
        *oldest = launch(&service)?;
        Ok(())
    })
}
