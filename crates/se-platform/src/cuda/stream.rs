//! Driver streams.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;

use cust::sys::{CUstream, CUstream_flags, CUstreamCaptureMode};

use super::context::{Context, Handle};
use super::device::CudaDevice;
use super::driver;
use super::event::CudaEvent;
use super::graph::CudaGraph;
use super::health::{Health, Mark, after_poll, after_wait};
use super::module::CudaFunction;
use crate::backend::{
    DeviceBackend, EventBackend, GraphBackend, HostCallback, Pattern, StreamBackend, downcast,
};
use crate::kernel::Body;
use crate::{DeviceAddress, Error, Kernel, LaunchDims, Priority, RawArguments, Result};

/// The address that stands for `CU_STREAM_PER_THREAD`.
const PER_THREAD: usize = 2;

/// Longer argument lists need the heap.
const INLINE_ARGUMENTS: usize = 32;

enum Role {
    Owned,
    Borrowed,
    Capturing,
}

pub(super) struct CudaStream {
    context: Arc<Context>,
    handle: Handle<CUstream>,
    health: Arc<Health>,
    role: Role,
}

/// Like `call!`, on a stream that must not have failed.
macro_rules! submit {
    ($stream:ident, $($call:tt)*) => {
        match $stream.health.failure() {
            None => call!($stream.context, $($call)*),
            Some(failure) => Err(failure.clone()),
        }
    };
}

impl CudaStream {
    fn new(context: &Arc<Context>, handle: CUstream, role: Role) -> Self {
        Self { context: context.clone(), handle: Handle(handle), health: Arc::default(), role }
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
        Ok(Self::new(context, handle, Role::Owned))
    }

    /// # Safety
    /// `handle` is a live stream or a default one, and stays so.
    pub(super) unsafe fn borrow(context: &Arc<Context>, handle: CUstream) -> Result<Self> {
        if handle.addr() == PER_THREAD {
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
        Ok(Self::new(context, handle, Role::Borrowed))
    }

    pub(super) fn capturing(context: &Arc<Context>) -> Result<Self> {
        let mut stream = Self::create(context, Priority::Normal)?;
        // Relaxed, so that allocating stays legal meanwhile and any thread can end the capture.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the handle is live.
        unsafe { call!(context, cuStreamBeginCapture_v2(stream.handle.0, mode)) }?;
        stream.role = Role::Capturing;
        Ok(stream)
    }

    #[inline]
    fn check(&self) -> Result<()> {
        self.health.check().and_then(|()| self.context.ledger.check())
    }

    /// For a call that names another context too, and so may report a fault that is not ours.
    #[inline(always)]
    fn call_across(&self, other: &Context, name: &str, call: impl FnOnce() -> u32) -> Result<()> {
        self.check()?;
        other.ledger.check()?;
        let status = self.context.status_of(call);
        if driver::status::is_fatal(status) {
            self.context.probe()?;
            return Err(other.ledger.error(name, status));
        }
        self.context.check(name, status)
    }

    /// Takes over the failures at or before step `through` of the stream that `mark` is in.
    fn inherit(&self, step: u64, mark: Mark, through: u64) -> Result<()> {
        self.health.rely_on_peers_of(&mark, through, step);
        if mark.is_cleared() {
            return Ok(());
        }
        let inherit = move |_| match mark.outcome() {
            Err(error) if error.failed_step() <= Some(through) => Err(error),
            _ => Ok(()),
        };
        // SAFETY: the function only reads our own records.
        unsafe { self.call_host(step, Box::new(inherit)) }
    }
}

impl StreamBackend for CudaStream {
    fn native_handle(&self) -> Option<*mut c_void> {
        Some(self.handle.0.cast())
    }

    unsafe fn copy_to_device(
        &self,
        from: *const u8,
        to: DeviceAddress,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller lends both ranges.
        unsafe { submit!(self, cuMemcpyHtoDAsync_v2(to.get(), from.cast(), bytes, self.handle.0)) }
    }

    unsafe fn copy_to_host(&self, from: DeviceAddress, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller lends both ranges.
        unsafe { submit!(self, cuMemcpyDtoHAsync_v2(to.cast(), from.get(), bytes, self.handle.0)) }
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
            return unsafe { submit!(self, cuMemcpyDtoDAsync_v2(to, from, bytes, stream)) };
        };
        let source = downcast::<CudaDevice>(peer)?;
        source.pages.admit(&self.context)?;
        let (ours, theirs) = (self.context.handle.0, source.context.handle.0);
        // SAFETY: the caller lends both ranges, and we hold both contexts.
        let copy = || unsafe { driver::cuMemcpyPeerAsync(to, ours, from, theirs, bytes, stream) };
        self.call_across(&source.context, "cuMemcpyPeerAsync", copy)
    }

    unsafe fn fill(&self, to: DeviceAddress, pattern: Pattern, count: usize) -> Result<()> {
        let (to, stream) = (to.get(), self.handle.0);
        // SAFETY: the caller lends the range, which is aligned to the pattern.
        unsafe {
            match pattern {
                Pattern::U8(value) => submit!(self, cuMemsetD8Async(to, value, count, stream)),
                Pattern::U16(value) => submit!(self, cuMemsetD16Async(to, value, count, stream)),
                Pattern::U32(value) => submit!(self, cuMemsetD32Async(to, value, count, stream)),
            }
        }
    }

    unsafe fn launch(
        &self,
        _: u64,
        kernel: &Kernel,
        dims: &LaunchDims,
        arguments: &RawArguments,
    ) -> Result<()> {
        let Body::Loaded { function, .. } = kernel.body() else {
            return Err(Error::invalid("a host kernel cannot run on a GPU"));
        };
        let function = downcast::<CudaFunction>(&**function)?;
        let describe = |error: Error| match error.failed_step() {
            None => error.context(format_args!("launching `{}`", kernel.name())),
            Some(_) => error,
        };
        function.allow_shared(dims.shared_bytes).map_err(describe)?;
        let starts = arguments.slots.iter().map(|slot| slot.start(&arguments.spilled));
        let mut few = [const { MaybeUninit::uninit() }; INLINE_ARGUMENTS];
        let mut many = None;
        let pointers: *mut *const u64 = if starts.len() <= INLINE_ARGUMENTS {
            few.iter_mut().zip(starts).for_each(|(pointer, start)| _ = pointer.write(start));
            few.as_mut_ptr().cast()
        } else {
            many.insert(Vec::from_iter(starts)).as_mut_ptr()
        };
        let LaunchDims { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes: shared } = *dims;
        let (entry, stream, values) = (function.handle.0, self.handle.0, pointers.cast());
        // SAFETY: the arguments were checked against the signature, the driver only reads them, and
        // the caller answers for what the kernel does.
        unsafe {
            submit!(
                self,
                cuLaunchKernel(entry, gx, gy, gz, bx, by, bz, shared, stream, values, null_mut())
            )
        }
        .map_err(describe)
    }

    unsafe fn launch_graph(&self, _: u64, graph: &dyn GraphBackend) -> Result<()> {
        let graph = downcast::<CudaGraph>(graph)?.handle;
        // SAFETY: the caller has the graph to itself, and lends its memory again.
        unsafe { submit!(self, cuGraphLaunch(graph.0, self.handle.0)) }
    }

    unsafe fn call_host(&self, step: u64, callback: HostCallback) -> Result<()> {
        self.health.check()?;
        // SAFETY: the stream is live, and the caller vouches for the callback.
        unsafe { self.health.queue(&self.context, self.handle.0, step, callback) }
    }

    fn record(&self, event: &dyn EventBackend) -> Result<()> {
        // SAFETY: the stream is live, and the wrapper checked that the event is this device's.
        unsafe { downcast::<CudaEvent>(event)?.record(self.handle.0, self.health.mark()) }
    }

    fn wait(&self, step: u64, event: &dyn EventBackend, through: Option<u64>) -> Result<()> {
        let event = downcast::<CudaEvent>(event)?;
        let Some(recorded) = event.recorded() else {
            return self.check();
        };
        // SAFETY: both handles are live.
        let wait = || unsafe { driver::cuStreamWaitEvent(self.handle.0, event.handle.0, 0) };
        match self.call_across(&event.context, "cuStreamWaitEvent", wait) {
            // A ruined device has no work left to wait for.
            Err(_) if event.context.ledger.check().is_err() => self.check()?,
            outcome => outcome?,
        }
        let Some(through) = through else { return Ok(()) };
        if event.context.handle != self.context.handle {
            self.health.rely_on(&event.context, step);
        }
        recorded.after.map_or(Ok(()), |mark| self.inherit(step, mark, through))
    }

    fn query(&self) -> Result<bool> {
        let mark = self.health.mark();
        // SAFETY: the handle is live.
        let query = || unsafe { driver::cuStreamQuery(self.handle.0) };
        after_poll(mark, self.context.poll("cuStreamQuery", query))
    }

    fn synchronize(&self) -> Result<()> {
        let mark = self.health.mark();
        // SAFETY: the handle is live.
        after_wait(mark, unsafe { call!(self.context, cuStreamSynchronize(self.handle.0)) })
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
            match self.role {
                Role::Borrowed => return,
                Role::Capturing => CudaGraph::abandon(&self.context, self.handle.0),
                Role::Owned => {}
            }
            self.context.dispose(|| driver::cuStreamDestroy_v2(self.handle.0));
        }
    }
}
