//! A stream that adds a node to a graph for each operation. The driver sees no stream capture.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use cust::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUgraph, CUgraphNode,
    CUmemorytype,
};
use parking_lot::Mutex;

use super::context::{Context, Handle};
use super::driver;
use super::graph::{CudaGraph, Template};
use super::stream::with_launch_parameters;
use crate::backend::{
    DeviceBackend, EventBackend, Function, GraphBackend, HostCallback, Pattern, StreamBackend,
};
use crate::{Code, DeviceAddress, Error, LaunchDims, RawArguments, Result, Status, StreamHealth};

pub(super) struct GraphBuilder {
    context: Arc<Context>,
    health: StreamHealth,
    /// The graph and its last node. A driver does not lock its graphs.
    chain: Mutex<(Template, Option<Handle<CUgraphNode>>)>,
}

impl GraphBuilder {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        // SAFETY: the driver writes the handle of a new graph.
        let graph =
            unsafe { Template::new(context, "cuGraphCreate", |it| driver::cuGraphCreate(it, 0)) }?;
        let (context, health) = (context.clone(), StreamHealth::new(false));
        Ok(Self { context, health, chain: Mutex::new((graph, None)) })
    }

    /// `add` is given the arguments that every call to add a node begins with.
    fn append(
        &self,
        name: &str,
        add: impl FnOnce(*mut CUgraphNode, CUgraph, *const CUgraphNode, usize) -> u32,
    ) -> Result<()> {
        let ((graph, last), mut node) = (&mut *self.chain.lock(), null_mut());
        let (after, count) = last.as_ref().map_or((null(), 0), |last| (&raw const last.0, 1));
        self.context.call(name, || add(&mut node, graph.handle(), after, count))?;
        *last = Some(Handle(node));
        Ok(())
    }
}

fn refuse<T>() -> Result<T> {
    let message =
        "a graph that is built from nodes takes only launches, fills and copies on its device";
    Err(Error::new(Code::FailedPrecondition, message))
}

impl StreamBackend for GraphBuilder {
    fn native_handle(&self) -> Option<*mut c_void> {
        None
    }

    fn health(&self) -> &StreamHealth {
        &self.health
    }

    unsafe fn copy_on_device(
        &self,
        _: Option<&dyn DeviceBackend>,
        from: DeviceAddress,
        to: DeviceAddress,
        bytes: usize,
    ) -> Result<()> {
        let copy = CUDA_MEMCPY3D {
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: null(),
            srcDevice: from.get(),
            srcArray: null_mut(),
            reserved0: null_mut(),
            srcPitch: 0,
            srcHeight: 0,
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: null_mut(),
            dstDevice: to.get(),
            dstArray: null_mut(),
            reserved1: null_mut(),
            dstPitch: 0,
            dstHeight: 0,
            WidthInBytes: bytes,
            Height: 1,
            Depth: 1,
        };
        // SAFETY: the handles are live, and the driver copies the description.
        self.append("cuGraphAddMemcpyNode", |node, graph, after, count| unsafe {
            driver::cuGraphAddMemcpyNode(node, graph, after, count, &copy, self.context.handle.0)
        })
    }

    unsafe fn fill(&self, to: DeviceAddress, pattern: Pattern, width: usize) -> Result<()> {
        let (value, size) = match pattern {
            Pattern::U8(value) => (value.into(), 1),
            Pattern::U16(value) => (value.into(), 2),
            Pattern::U32(value) => (value, 4),
        };
        let fill = CUDA_MEMSET_NODE_PARAMS {
            dst: to.get(),
            pitch: 0,
            value,
            elementSize: size,
            width,
            height: 1,
        };
        // SAFETY: the handles are live, and the driver copies the description.
        self.append("cuGraphAddMemsetNode", |node, graph, after, count| unsafe {
            driver::cuGraphAddMemsetNode(node, graph, after, count, &fill, self.context.handle.0)
        })
    }

    unsafe fn launch(
        &self,
        function: Function<'_>,
        dims: &LaunchDims,
        arguments: &RawArguments,
    ) -> Result<()> {
        with_launch_parameters(function, dims, arguments, |func, values| {
            let kernel = CUDA_KERNEL_NODE_PARAMS {
                func,
                gridDimX: dims.grid[0],
                gridDimY: dims.grid[1],
                gridDimZ: dims.grid[2],
                blockDimX: dims.block[0],
                blockDimY: dims.block[1],
                blockDimZ: dims.block[2],
                sharedMemBytes: dims.shared_bytes,
                kernelParams: values,
                extra: null_mut(),
            };
            // SAFETY: the arguments were checked against the signature, and the driver copies them.
            self.append("cuGraphAddKernelNode", |node, graph, after, count| unsafe {
                driver::cuGraphAddKernelNode(node, graph, after, count, &kernel)
            })
        })
    }

    fn end_capture(&self) -> Result<Box<dyn GraphBackend>> {
        Ok(Box::new(CudaGraph::instantiate(&self.chain.lock().0)?))
    }

    unsafe fn copy_to_device(&self, _: *const u8, _: DeviceAddress, _: usize) -> Result<()> {
        refuse()
    }

    unsafe fn copy_to_host(&self, _: DeviceAddress, _: *mut u8, _: usize) -> Result<()> {
        refuse()
    }

    unsafe fn launch_graph(&self, _: &dyn GraphBackend) -> Result<()> {
        refuse()
    }

    unsafe fn call_host(&self, _: HostCallback) -> Result<()> {
        refuse()
    }

    fn record(&self, _: &dyn EventBackend) -> Result<()> {
        refuse()
    }

    fn wait(&self, _: &dyn EventBackend) -> Result<()> {
        refuse()
    }

    fn query(&self) -> Result<Status> {
        refuse()
    }

    fn synchronize(&self) -> Result<Status> {
        refuse()
    }

    fn fork(&self) -> Result<Box<dyn StreamBackend>> {
        refuse()
    }
}
