//! The same operations through this runtime, cudarc and the bare driver.

use std::ffi::CString;
use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaGraph, CudaSlice, CudaStream, DevicePtr, DriverError,
    LaunchConfig, PinnedHostSlice, PushKernelArg, result, sys,
};
use se_memory::{Device, DeviceBuffer, Graph, Kernel, LaunchDims, PinnedBuffer, Stream};
use serde::Serialize;

use crate::measure::Plan;

/// `z[0] = x[0] + y[0]`, which is also the least that PyTorch can be made to launch.
const PTX: &str = "
.version 7.0
.target sm_75
.address_size 64
.visible .entry add(.param .u64 x, .param .u64 y, .param .u64 z) {
    .reg .u64 %address;
    .reg .u16 %left, %right;
    ld.param.u64 %address, [x];
    ld.u8 %left, [%address];
    ld.param.u64 %address, [y];
    ld.u8 %right, [%address];
    add.u16 %left, %left, %right;
    ld.param.u64 %address, [z];
    st.u8 [%address], %left;
    ret;
}";

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Launch,
    AllocateAndFree,
    /// Of a graph of launches.
    Replay,
    PinnedUpload,
    PinnedDownload,
    PageableUpload,
    PageableDownload,
}

pub trait Contender {
    fn queue(&mut self, operation: Operation) -> Result<()>;

    fn wait(&self) -> Result<()>;
}

pub struct Ours {
    stream: Stream,
    kernel: Kernel,
    graph: Graph,
    operands: [DeviceBuffer<u8>; 3],
    data: DeviceBuffer<u8>,
    pinned: PinnedBuffer<u8>,
    pageable: Vec<u8>,
    allocation_bytes: usize,
}

impl Ours {
    pub fn new(device: &Device, plan: &Plan) -> Result<Self> {
        let (stream, pageable) = (device.create_stream()?, vec![1; plan.copy_bytes]);
        let kernel = device.executor().load_ptx(PTX)?.kernel("add")?;
        let mut operands = [stream.zeros(1)?, stream.zeros(1)?, stream.zeros(1)?];
        Ok(Self {
            graph: stream.capture_shared(|stream| {
                (0..plan.graph_kernels).try_for_each(|_| Self::add(stream, &kernel, &mut operands))
            })?,
            data: stream.zeros(plan.copy_bytes)?,
            pinned: device.pinned_from_slice(&pageable)?,
            allocation_bytes: plan.allocation_bytes,
            stream,
            kernel,
            operands,
            pageable,
        })
    }

    fn add(
        stream: &Stream,
        kernel: &Kernel,
        [x, y, z]: &mut [DeviceBuffer<u8>; 3],
    ) -> se_memory::Result<()> {
        // SAFETY: the kernel touches the one element of each.
        unsafe { stream.launch(kernel, LaunchDims::single(), (&*x, &*y, z)) }
    }
}

impl Contender for Ours {
    fn queue(&mut self, operation: Operation) -> Result<()> {
        let Self { stream, kernel, graph, operands, data, pinned, pageable, .. } = self;
        Ok(match operation {
            Operation::Launch => Self::add(stream, kernel, operands),
            Operation::AllocateAndFree => stream.allocate::<u8>(self.allocation_bytes).map(drop),
            Operation::Replay => stream.replay_shared(graph, operands),
            Operation::PinnedUpload => stream.copy(&*pinned, data),
            Operation::PinnedDownload => stream.copy(&*data, pinned),
            Operation::PageableUpload => stream.write(pageable, data),
            Operation::PageableDownload => stream.read(&*data, pageable),
        }?)
    }

    fn wait(&self) -> Result<()> {
        Ok(self.stream.block_host_until_done()?)
    }
}

pub struct Cudarc {
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
    graph: CudaGraph,
    operands: [CudaSlice<u8>; 3],
    data: CudaSlice<u8>,
    pinned: PinnedHostSlice<u8>,
    pageable: Vec<u8>,
    allocation_bytes: usize,
}

impl Cudarc {
    /// With its default, which orders streams by two events for each buffer.
    pub fn tracked(ordinal: usize, plan: &Plan) -> Result<Self> {
        Self::new(CudaContext::new(ordinal)?, plan)
    }

    pub fn untracked(ordinal: usize, plan: &Plan) -> Result<Self> {
        let context = CudaContext::new(ordinal)?;
        // SAFETY: all work is on one stream.
        unsafe { context.disable_event_tracking() };
        Self::new(context, plan)
    }

    fn new(context: Arc<CudaContext>, plan: &Plan) -> Result<Self> {
        let stream = context.new_stream()?;
        let kernel = context.load_module(PTX.into())?.load_function("add")?;
        let mut operands = [stream.alloc_zeros(1)?, stream.alloc_zeros(1)?, stream.alloc_zeros(1)?];
        // SAFETY: the memory is filled before it is read. With no flags it is cached, as ours is.
        let mut pinned = unsafe { context.alloc_pinned_with_flags(plan.copy_bytes, 0) }?;
        pinned.as_mut_slice()?.fill(1);

        // A capture may not wait for an event from outside it, as tracking would.
        let is_tracking = context.is_event_tracking();
        // SAFETY: all work is on one stream.
        unsafe { context.disable_event_tracking() };
        stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        (0..plan.graph_kernels).try_for_each(|_| Self::add(&stream, &kernel, &mut operands))?;
        let graph = stream.end_capture(sys::CUgraphInstantiate_flags(0))?.context("no graph")?;
        if is_tracking {
            // SAFETY: no buffer was made while it was off.
            unsafe { context.enable_event_tracking() };
        }
        Ok(Self {
            data: stream.alloc_zeros(plan.copy_bytes)?,
            pageable: vec![1; plan.copy_bytes],
            allocation_bytes: plan.allocation_bytes,
            stream,
            kernel,
            graph,
            operands,
            pinned,
        })
    }

    fn add(
        stream: &CudaStream,
        kernel: &CudaFunction,
        [x, y, z]: &mut [CudaSlice<u8>; 3],
    ) -> Result<(), DriverError> {
        let one = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the kernel touches the one element of each.
        unsafe { stream.launch_builder(kernel).arg(&*x).arg(&*y).arg(z).launch(one).map(drop) }
    }
}

impl Contender for Cudarc {
    fn queue(&mut self, operation: Operation) -> Result<()> {
        let Self { stream, kernel, graph, operands, data, pinned, pageable, .. } = self;
        Ok(match operation {
            Operation::Launch => Self::add(stream, kernel, operands),
            // SAFETY: nothing reads the memory.
            Operation::AllocateAndFree => unsafe {
                stream.alloc::<u8>(self.allocation_bytes).map(drop)
            },
            Operation::Replay => graph.launch(),
            Operation::PinnedUpload => stream.memcpy_htod(&*pinned, data),
            Operation::PinnedDownload => stream.memcpy_dtoh(&*data, pinned),
            Operation::PageableUpload => stream.memcpy_htod(&*pageable, data),
            Operation::PageableDownload => stream.memcpy_dtoh(&*data, pageable),
        }?)
    }

    fn wait(&self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }
}

/// One driver call for each step, with no check and no tracking.
pub struct Raw {
    /// Only owns the stream, the graph and the memory.
    owner: Cudarc,
    module: sys::CUmodule,
    kernel: sys::CUfunction,
    operands: [sys::CUdeviceptr; 3],
    data: sys::CUdeviceptr,
    pinned: *mut [u8],
}

impl Raw {
    pub fn new(ordinal: usize, plan: &Plan) -> Result<Self> {
        let mut owner = Cudarc::untracked(ordinal, plan)?;
        let address = |buffer: &CudaSlice<u8>| buffer.device_ptr(&owner.stream).0;
        let (operands, data) = (owner.operands.each_ref().map(address), address(&owner.data));
        // SAFETY: the text is PTX with a NUL after it, and the owner has made its context current.
        let module = unsafe { result::module::load_data(CString::new(PTX)?.as_ptr().cast()) }?;
        // SAFETY: the module is loaded.
        let kernel = unsafe { result::module::get_function(module, c"add".into()) }?;
        Ok(Self { pinned: owner.pinned.as_mut_slice()?, owner, module, kernel, operands, data })
    }
}

impl Contender for Raw {
    fn queue(&mut self, operation: Operation) -> Result<()> {
        let Self { kernel, mut operands, data, pinned, .. } = *self;
        let Cudarc { stream, graph, pageable, allocation_bytes, .. } = &mut self.owner;
        let stream = stream.cu_stream();
        // SAFETY: all work is on the one stream, and the owner keeps the memory until it is over.
        Ok(unsafe {
            match operation {
                Operation::Launch => {
                    let arguments = &mut operands.each_mut().map(|it| (&raw mut *it).cast());
                    result::launch_kernel(kernel, (1, 1, 1), (1, 1, 1), 0, stream, arguments)
                }
                Operation::AllocateAndFree => result::malloc_async(stream, *allocation_bytes)
                    .and_then(|memory| result::free_async(memory, stream)),
                Operation::Replay => result::graph::launch(graph.cu_graph_exec(), stream),
                Operation::PinnedUpload => result::memcpy_htod_async(data, &*pinned, stream),
                Operation::PinnedDownload => result::memcpy_dtoh_async(&mut *pinned, data, stream),
                Operation::PageableUpload => result::memcpy_htod_async(data, pageable, stream),
                Operation::PageableDownload => result::memcpy_dtoh_async(pageable, data, stream),
            }
        }?)
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the owner keeps the stream.
        Ok(unsafe { result::stream::synchronize(self.owner.stream.cu_stream()) }?)
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = self.wait();
        // SAFETY: the module is ours, and its launches are over.
        let _ = unsafe { result::module::unload(self.module) };
    }
}
