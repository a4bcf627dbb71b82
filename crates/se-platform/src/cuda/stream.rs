//! Driver streams.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::thread::ThreadId;

use cust::sys::{CUfunction, CUstream, CUstream_flags, CUstreamCaptureMode};
use smallvec::SmallVec;

use super::context::{Context, Handle};
use super::device::CudaDevice;
use super::event::CudaEvent;
use super::graph::CudaGraph;
use super::module::CudaFunction;
use super::{driver, host_function};
use crate::backend::{
    DeviceBackend, EventBackend, Function, GraphBackend, HostCallback, Pattern, StreamBackend,
    downcast,
};
use crate::{
    DeviceAddress, Error, LaunchDims, Priority, RawArguments, Result, Status, StreamHealth,
};

const CU_STREAM_PER_THREAD: usize = 2;

enum Ownership {
    Owned,
    Borrowed,
    Capturing { began_on: ThreadId },
}

pub(super) struct CudaStream {
    context: Arc<Context>,
    handle: Handle<CUstream>,
    health: StreamHealth,
    ownership: Ownership,
}

impl CudaStream {
    fn new(context: &Arc<Context>, handle: CUstream, ownership: Ownership) -> Self {
        Self {
            context: context.clone(),
            handle: Handle(handle),
            health: StreamHealth::new(false),
            ownership,
        }
    }

    pub(super) fn create(context: &Arc<Context>, priority: Priority) -> Result<Self> {
        let (mut least, mut greatest, mut handle) = (0, 0, null_mut());
        if priority != Priority::Normal {
            // SAFETY: the driver writes two numbers.
            unsafe { call!(context, cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) }?;
        }
        // Smaller is more urgent, so rounding down keeps `High` above `Normal` with two levels.
        let level = match priority {
            Priority::Normal => 0,
            Priority::High => greatest.div_euclid(2),
            Priority::Highest => greatest,
        };
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the driver writes one handle.
        unsafe { call!(context, cuStreamCreateWithPriority(&mut handle, flags, level)) }?;
        Ok(Self::new(context, handle, Ownership::Owned))
    }

    /// # Safety
    /// `handle` is a live stream or a default one, and stays so.
    pub(super) unsafe fn borrow(context: &Arc<Context>, handle: CUstream) -> Result<Self> {
        if handle.addr() == CU_STREAM_PER_THREAD {
            return Err(Error::invalid("the per-thread default stream is not one stream"));
        }
        let mut owner = null_mut();
        // SAFETY: the caller vouches for the handle, and the driver writes one.
        unsafe { call!(context, cuStreamGetCtx(handle, &mut owner)) }?;
        if owner != context.handle.0 {
            return Err(Error::invalid(format_args!(
                "stream {handle:p} belongs to context {owner:p}, not to the device's primary context"
            )));
        }
        Ok(Self::new(context, handle, Ownership::Borrowed))
    }

    pub(super) fn capturing(context: &Arc<Context>) -> Result<Self> {
        let mut stream = Self::create(context, Priority::Normal)?;
        stream.ownership = Ownership::Capturing { began_on: context.captures.begin() };
        // Relaxed, so that allocating stays legal meanwhile and any thread can end the capture.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the handle is live.
        unsafe { call!(context, cuStreamBeginCapture_v2(stream.handle.0, mode)) }?;
        Ok(stream)
    }
}

/// Gives `launch` the kernel, ready for that much shared memory, and the address of each argument.
#[inline]
pub(super) fn with_launch_parameters(
    function: Function<'_>,
    dims: &LaunchDims,
    arguments: &RawArguments,
    launch: impl FnOnce(CUfunction, *mut *mut c_void) -> Result<()>,
) -> Result<()> {
    let Function::Loaded(function) = function else {
        return Err(Error::invalid("a host kernel cannot run on a GPU"));
    };
    let function = downcast::<CudaFunction>(function)?;
    function.allow_shared(dims.shared_bytes)?;
    let parameters = arguments.items.iter().map(|item| item.parameter(&arguments.spilled));
    let mut pointers: SmallVec<[_; 32]> = parameters.map(<[u8]>::as_ptr).collect();
    launch(function.handle.0, pointers.as_mut_ptr().cast())
}

impl StreamBackend for CudaStream {
    fn native_handle(&self) -> Option<*mut c_void> {
        Some(self.handle.0.cast())
    }

    fn health(&self) -> &StreamHealth {
        &self.health
    }

    unsafe fn copy_to_device(
        &self,
        from: *const u8,
        to: DeviceAddress,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller lends both ranges.
        unsafe {
            call!(self.context, cuMemcpyHtoDAsync_v2(to.get(), from.cast(), bytes, self.handle.0))
        }
    }

    unsafe fn copy_to_host(&self, from: DeviceAddress, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller lends both ranges.
        unsafe {
            call!(self.context, cuMemcpyDtoHAsync_v2(to.cast(), from.get(), bytes, self.handle.0))
        }
    }

    unsafe fn copy_on_device(
        &self,
        peer: Option<&dyn DeviceBackend>,
        from: DeviceAddress,
        to: DeviceAddress,
        bytes: usize,
    ) -> Result<()> {
        let (from, to, stream) = (from.get(), to.get(), self.handle.0);
        let Some(peer) = peer else {
            // SAFETY: the caller lends both ranges.
            return unsafe { call!(self.context, cuMemcpyDtoDAsync_v2(to, from, bytes, stream)) };
        };
        let source = downcast::<CudaDevice>(peer)?;
        source.pages.admit(&self.context)?;
        let (ours, theirs) = (self.context.handle.0, source.context.handle.0);
        // SAFETY: the caller lends both ranges, and we hold both contexts.
        let copy = || unsafe { driver::cuMemcpyPeerAsync(to, ours, from, theirs, bytes, stream) };
        self.context.call_across(&source.context, "cuMemcpyPeerAsync", copy)
    }

    unsafe fn fill(&self, to: DeviceAddress, pattern: Pattern, count: usize) -> Result<()> {
        let (to, stream) = (to.get(), self.handle.0);
        // SAFETY: the caller lends the range, which is aligned to the pattern.
        unsafe {
            match pattern {
                Pattern::U8(value) => {
                    call!(self.context, cuMemsetD8Async(to, value, count, stream))
                }
                Pattern::U16(value) => {
                    call!(self.context, cuMemsetD16Async(to, value, count, stream))
                }
                Pattern::U32(value) => {
                    call!(self.context, cuMemsetD32Async(to, value, count, stream))
                }
            }
        }
    }

    unsafe fn launch(
        &self,
        function: Function<'_>,
        dims: &LaunchDims,
        arguments: &RawArguments,
    ) -> Result<()> {
        let LaunchDims { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes: shared } = *dims;
        let stream = self.handle.0;
        // SAFETY: the arguments were checked against the signature, the driver only reads them, and
        // the caller answers for what the kernel does.
        with_launch_parameters(function, dims, arguments, |entry, values| unsafe {
            call!(
                self.context,
                cuLaunchKernel(entry, gx, gy, gz, bx, by, bz, shared, stream, values, null_mut())
            )
        })
    }

    unsafe fn launch_graph(&self, graph: &dyn GraphBackend) -> Result<()> {
        let graph = downcast::<CudaGraph>(graph)?.handle;
        // SAFETY: the caller has the graph to itself, and lends its memory again.
        unsafe { call!(self.context, cuGraphLaunch(graph.0, self.handle.0)) }
    }

    unsafe fn call_host(&self, callback: HostCallback) -> Result<()> {
        // SAFETY: the stream is live, and the caller vouches for the callback.
        unsafe { host_function::queue(&self.context, self.handle.0, callback) }
    }

    fn record(&self, event: &dyn EventBackend) -> Result<()> {
        let event = downcast::<CudaEvent>(event)?.handle;
        // SAFETY: both handles are live, and the wrapper checked that the event is this device's.
        unsafe { call!(self.context, cuEventRecord(event.0, self.handle.0)) }
    }

    fn wait(&self, event: &dyn EventBackend) -> Result<()> {
        let event = downcast::<CudaEvent>(event)?;
        // SAFETY: both handles are live.
        let wait = || unsafe { driver::cuStreamWaitEvent(self.handle.0, event.handle.0, 0) };
        match self.context.call_across(&event.context, "cuStreamWaitEvent", wait) {
            // A lost device has no work left to wait for.
            Err(_) if event.context.health.loss().is_some() => self.context.health.check(),
            outcome => outcome,
        }
    }

    fn query(&self) -> Result<Status> {
        // SAFETY: the handle is live.
        self.context.query("cuStreamQuery", || unsafe { driver::cuStreamQuery(self.handle.0) })
    }

    fn synchronize(&self) -> Result<Status> {
        // SAFETY: the handle is live.
        let wait = || unsafe { driver::cuStreamSynchronize(self.handle.0) };
        self.context.wait("cuStreamSynchronize", wait)
    }

    fn fork(&self) -> Result<Box<dyn StreamBackend>> {
        Ok(Box::new(Self::create(&self.context, Priority::Normal)?))
    }

    fn end_capture(&self) -> Result<Box<dyn GraphBackend>> {
        // SAFETY: the stream is live, and only a capturing one is asked.
        Ok(Box::new(unsafe { CudaGraph::finish(&self.context, self.handle.0) }?))
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and the driver finishes a destroyed stream's work.
        unsafe {
            match self.ownership {
                Ownership::Borrowed => return,
                Ownership::Capturing { began_on } => {
                    CudaGraph::abandon(&self.context, self.handle.0);
                    self.context.captures.end(began_on);
                }
                Ownership::Owned => {}
            }
            self.context.dispose(|| driver::cuStreamDestroy_v2(self.handle.0));
        }
    }
}
