//! An ordered queue of device work.

use std::ffi::c_void;
use std::fmt;

use crate::backend::{Pattern, StreamBackend};
use crate::{
    Code, DeviceAddress, Error, Kernel, LaunchDims, Priority, RawArguments, RawEvent, Result,
    Status, StreamExecutor, StreamHealth,
};

/// A queue of work that runs in order, apart from the caller and from other streams.
///
/// Queueing returns at once unless the queue is full. A request that is refused leaves the stream
/// healthy. Once queued work has failed, the stream stays failed, and waits and further requests
/// give that first error. Dropping a stream does not wait, and its work still runs.
///
/// # Safety
/// Every method that queues work has the same contract. Until that work has finished, the memory it
/// names stays allocated, nothing else writes what it reads, and nothing else touches what it writes.
/// Device addresses belong to this stream's device, and host memory should be pinned: a driver may
/// block on any other.
pub struct RawStream {
    pub(crate) backend: Box<dyn StreamBackend>,
    executor: StreamExecutor,
    health: StreamHealth,
    capturing: bool,
}

impl StreamExecutor {
    /// Makes a stream that has no implicit order with any other.
    ///
    /// # Errors
    /// `ResourceExhausted` if no thread can be started, or the driver's error.
    pub fn create_stream(&self, priority: Priority) -> Result<RawStream> {
        self.check_process()?;
        Ok(RawStream::new(self, self.backend().create_stream(priority)?, false))
    }

    /// Wraps a `CUstream` that other code made and will destroy.
    ///
    /// # Safety
    /// `handle` is a stream of this device's primary context, or null for its legacy default stream,
    /// and stays so until the wrapper is dropped.
    ///
    /// # Errors
    /// `Unimplemented` on the host, and `InvalidArgument` for a stream of another context or for the
    /// per-thread default stream, which is not one stream.
    pub unsafe fn wrap_stream(&self, handle: *mut c_void) -> Result<RawStream> {
        // SAFETY: the caller vouches for the handle.
        Ok(RawStream::new(self, unsafe { self.backend().wrap_stream(handle) }?, false))
    }
}

impl RawStream {
    pub(crate) fn new(
        executor: &StreamExecutor,
        backend: Box<dyn StreamBackend>,
        capturing: bool,
    ) -> Self {
        Self { health: backend.health().clone(), backend, executor: executor.clone(), capturing }
    }

    /// The device that it runs on.
    pub fn executor(&self) -> &StreamExecutor {
        &self.executor
    }

    /// The `CUstream`, for libraries such as cuBLAS. A host stream has none, nor has one that builds a graph.
    pub fn native_handle(&self) -> Option<*mut c_void> {
        self.backend.native_handle()
    }

    /// The native handle of a GPU's stream. Null in its place would mean the default stream.
    #[cfg(feature = "cuda")]
    pub(crate) fn handle_for(&self, library: &str) -> Result<*mut c_void> {
        self.native_handle().ok_or_else(|| {
            let message = format_args!("{library} cannot add to a graph that is built from nodes");
            Error::new(Code::FailedPrecondition, message)
        })
    }

    /// A number, higher than any before, that covers the work queued so far. With [`Self::health`] it
    /// tells which work a failure spared.
    pub fn checkpoint(&self) -> u64 {
        self.health.checkpoint()
    }

    /// Where a failure of its host kernels or host functions shows.
    pub fn health(&self) -> &StreamHealth {
        &self.health
    }

    /// Waits while a host stream's queue is long. Queueing itself blocks only at twice that length, so
    /// a caller that does this before taking a lock does not sleep under it.
    pub fn wait_for_room(&self) {
        self.backend.wait_for_room();
    }

    /// Queues a copy from host memory.
    ///
    /// # Safety
    /// See [`RawStream`].
    ///
    /// # Errors
    /// The stream's failure, or the driver's refusal.
    pub unsafe fn copy_to_device(
        &self,
        from: *const u8,
        to: DeviceAddress,
        bytes: usize,
    ) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        self.check()?;
        // SAFETY: the caller's contract.
        unsafe { self.backend.copy_to_device(from, to, bytes) }
    }

    /// Queues a copy to host memory.
    ///
    /// # Safety
    /// See [`RawStream`].
    ///
    /// # Errors
    /// The stream's failure, or the driver's refusal.
    pub unsafe fn copy_to_host(
        &self,
        from: DeviceAddress,
        to: *mut u8,
        bytes: usize,
    ) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        self.check()?;
        // SAFETY: the caller's contract.
        unsafe { self.backend.copy_to_host(from, to, bytes) }
    }

    /// Queues a copy into this device's memory from that of `source`, which may be this device too.
    ///
    /// The first copy from one GPU to another links the two, which may block.
    ///
    /// # Safety
    /// See [`RawStream`]; `from` belongs to `source`, and the two ranges do not overlap.
    ///
    /// # Errors
    /// `InvalidArgument` for a device of another platform, `FailedPrecondition` for a copy between
    /// devices during a capture, the stream's failure, or the driver's refusal.
    pub unsafe fn copy_from_device(
        &self,
        source: &StreamExecutor,
        from: DeviceAddress,
        to: DeviceAddress,
        bytes: usize,
    ) -> Result<()> {
        let peer = (source != &self.executor).then(|| source.backend());
        if peer.is_some() {
            self.refuse_in_capture("a copy between devices")?;
            self.check_same_kind("source", source)?;
        }
        if bytes == 0 {
            return Ok(());
        }
        self.check()?;
        // SAFETY: the caller's contract.
        unsafe { self.backend.copy_on_device(peer, from, to, bytes) }
    }

    /// Queues writing `count` copies of `element`.
    ///
    /// An element that repeats every 1, 2 or 4 bytes is one operation. Any other is written once and
    /// then doubled by copies.
    ///
    /// # Safety
    /// See [`RawStream`].
    ///
    /// # Errors
    /// `InvalidArgument` if the size overflows, the stream's failure, or the driver's refusal, after
    /// which a part may have been queued.
    pub unsafe fn fill(&self, to: DeviceAddress, element: &[u8], count: usize) -> Result<()> {
        let bytes = element.len().checked_mul(count).ok_or_else(|| {
            Error::invalid(format_args!("{count} elements of {} bytes overflow", element.len()))
        })?;
        if bytes == 0 {
            return Ok(());
        }
        self.check()?;
        let aligned = |width: usize| {
            element.len().is_multiple_of(width) && to.get().is_multiple_of(width as u64)
        };
        let repeats = |width: usize| element.chunks(width).all(|part| part == &element[..width]);
        // SAFETY: every operation stays within the `bytes` that the caller lends.
        unsafe {
            if let Some(width) =
                [1, 2, 4].into_iter().find(|&width| aligned(width) && repeats(width))
            {
                return self.backend.fill(to, pattern_of(&element[..width]), bytes / width);
            }
            let width = if aligned(4) { 4 } else { 1 };
            for (index, part) in element.chunks(width).enumerate() {
                self.backend.fill(to.offset(index * width), pattern_of(part), 1)?;
            }
            let mut filled = element.len();
            while filled < bytes {
                let more = filled.min(bytes - filled);
                self.backend.copy_on_device(None, to, to.offset(filled), more)?;
                filled += more;
            }
        }
        Ok(())
    }

    /// Queues a kernel. The arguments are copied before this returns.
    ///
    /// # Safety
    /// See [`RawStream`]. The kernel touches only memory that it was given, as each
    /// [`Access`](crate::Access) says, a written argument overlaps no other, and the kernel's
    /// [`Module`](crate::Module) stays loaded until it has run.
    ///
    /// # Errors
    /// Those of [`Kernel::check_launch`], the stream's failure, or the driver's refusal.
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        dims: LaunchDims,
        arguments: &RawArguments,
    ) -> Result<()> {
        kernel.check_launch(&self.executor, &dims, arguments)?;
        // SAFETY: the caller's contract, and the check above.
        unsafe { self.launch_unchecked(kernel, dims, arguments) }
    }

    /// [`Self::launch`] for a caller that has made its checks already.
    ///
    /// # Safety
    /// As [`Self::launch`], and [`Kernel::check_launch`] accepts the launch on this stream's device.
    ///
    /// # Errors
    /// The stream's failure, or the driver's refusal.
    pub unsafe fn launch_unchecked(
        &self,
        kernel: &Kernel,
        dims: LaunchDims,
        arguments: &RawArguments,
    ) -> Result<()> {
        if dims.is_empty() {
            return Ok(());
        }
        self.check()?;
        // SAFETY: the caller's contract.
        let queued = unsafe { self.backend.launch(kernel.function(), &dims, arguments) };
        queued.map_err(|error| match self.executor.loss() {
            Some(_) => error,
            None => error.context(format_args!("launching `{}`", kernel.name())),
        })
    }

    /// Queues a function that runs on another thread and holds back later work until it returns.
    ///
    /// It runs exactly once, and is told if the stream has failed. If it returns an error or panics,
    /// the stream fails; on CUDA the work already queued behind it still runs.
    ///
    /// # Safety
    /// Neither the function nor the destructors of what it captures may call the driver, through this
    /// runtime or otherwise, or wait for work on any stream.
    ///
    /// # Errors
    /// The stream's failure, or the driver's refusal. The function is then dropped without running.
    pub unsafe fn call_host(
        &self,
        function: impl FnOnce(Result<()>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.refuse_in_capture("a host function")?;
        self.check()?;
        // SAFETY: the caller's contract.
        unsafe { self.backend.call_host(Box::new(self.health.watch(function))) }
    }

    /// Points `event` at the end of the work queued so far, also on a failed stream. Like queueing, this
    /// blocks while the queue is full.
    ///
    /// # Errors
    /// `InvalidArgument` for another device's event, or the driver's error.
    pub fn record(&self, event: &RawEvent) -> Result<()> {
        self.refuse_in_capture("recording an event")?;
        self.executor.check_owns("event", &event.executor)?;
        self.executor.check_process()?;
        self.backend.record(&*event.backend)?;
        *event.recorded.lock() = Some((self.health.clone(), self.checkpoint()));
        Ok(())
    }

    /// Holds back later work until the event is no longer pending. This only orders: the stream goes on
    /// whether the event's work succeeded, failed or was lost with another device.
    ///
    /// # Errors
    /// `InvalidArgument` for another kind of platform's event, the stream's failure, or the driver's.
    pub fn wait_event(&self, event: &RawEvent) -> Result<()> {
        self.refuse_in_capture("waiting for an event")?;
        self.check_same_kind("event", &event.executor)?;
        self.check()?;
        if event.is_recorded() { self.backend.wait(&*event.backend) } else { Ok(()) }
    }

    /// The state of everything queued so far. This does not block.
    ///
    /// # Errors
    /// The driver's, which proves nothing about that work.
    pub fn status(&self) -> Result<Status> {
        self.refuse_in_capture("polling the stream")?;
        self.executor.check_process()?;
        Ok(self.health.add_failure_to(self.health.next_checkpoint(), self.backend.query()?))
    }

    /// Waits until nothing that is queued so far is pending.
    ///
    /// # Errors
    /// As [`Self::status`], and `FailedPrecondition` for a host kernel that would wait for itself.
    pub fn wait(&self) -> Result<Status> {
        self.refuse_in_capture("waiting for the stream")?;
        self.executor.check_process()?;
        Ok(self.health.add_failure_to(self.health.next_checkpoint(), self.backend.synchronize()?))
    }

    /// Whether everything queued so far has succeeded.
    ///
    /// # Errors
    /// The stream's failure, or those of [`Self::status`].
    pub fn is_idle(&self) -> Result<bool> {
        self.status()?.is_done()
    }

    /// Waits until everything queued so far has succeeded.
    ///
    /// # Errors
    /// The stream's failure, or those of [`Self::wait`].
    pub fn synchronize(&self) -> Result<()> {
        self.wait()?.is_done().map(drop)
    }

    /// Refuses to queue work that could not run.
    pub(crate) fn check(&self) -> Result<()> {
        self.executor.check_process()?;
        self.health.check()
    }

    pub(crate) fn refuse_in_capture(&self, what: &str) -> Result<()> {
        if !self.capturing {
            return Ok(());
        }
        Err(Error::new(Code::FailedPrecondition, format_args!("{what} cannot be captured")))
    }

    fn check_same_kind(&self, what: &str, owner: &StreamExecutor) -> Result<()> {
        let ours = &self.executor;
        if owner.platform().kind() == ours.platform().kind() {
            return Ok(());
        }
        Err(Error::invalid(format_args!("the {what} is on {owner}, which {ours} cannot reach")))
    }
}

fn pattern_of(bytes: &[u8]) -> Pattern {
    match *bytes {
        [a, b, c, d] => Pattern::U32(u32::from_ne_bytes([a, b, c, d])),
        [a, b] => Pattern::U16(u16::from_ne_bytes([a, b])),
        _ => Pattern::U8(bytes[0]),
    }
}

impl Drop for RawStream {
    fn drop(&mut self) {
        self.health.drop_detail();
    }
}

impl fmt::Debug for RawStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawStream({}{})", self.executor, if self.capturing { ", capturing" } else { "" })
    }
}
