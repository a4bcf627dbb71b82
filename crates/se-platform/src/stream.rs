//! An ordered queue of device work.

use std::ffi::c_void;
use std::fmt;

use se_base::sync::atomic::{AtomicU64, Ordering};
use se_base::unwind;

use crate::backend::{Pattern, StreamBackend};
use crate::{
    Code, DeviceAddress, Error, Kernel, LaunchDims, RawArguments, RawEvent, RawGraph, Result,
    StreamExecutor,
};

/// How urgent a stream's kernels are. It is a hint that orders nothing, and the host ignores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// The device's default, which on CUDA is also its lowest.
    #[default]
    Normal,
    /// Halfway between the two.
    High,
    /// The most urgent that the device has.
    Highest,
}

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
    step: AtomicU64,
    capturing: bool,
    /// Last, so that it outlives the backend.
    _owner: Option<Box<dyn Send + Sync>>,
}

impl RawStream {
    pub(crate) fn new(
        executor: &StreamExecutor,
        backend: Box<dyn StreamBackend>,
        capturing: bool,
    ) -> Self {
        let (executor, step) = (executor.clone(), AtomicU64::new(0));
        Self { backend, executor, step, capturing, _owner: None }
    }

    /// The device that it runs on.
    #[inline]
    pub fn executor(&self) -> &StreamExecutor {
        &self.executor
    }

    /// The `CUstream`, for libraries such as cuBLAS. A host stream has none.
    pub fn native_handle(&self) -> Option<*mut c_void> {
        self.backend.native_handle()
    }

    /// Numbers the work queued from now on, so that [`Error::failed_step`] can tell which work a
    /// failure spared.
    ///
    /// # Safety
    /// The stream is the caller's own, not one on loan: its owner trusts memory by these numbers.
    #[inline]
    pub unsafe fn set_step(&self, step: u64) {
        self.step.store(step, Ordering::Relaxed);
    }

    #[inline]
    fn step(&self) -> u64 {
        self.step.load(Ordering::Relaxed)
    }

    /// Queues a copy from host memory.
    ///
    /// # Safety
    /// See [`RawStream`].
    ///
    /// # Errors
    /// The stream's failure, or the driver's refusal.
    #[inline]
    pub unsafe fn copy_to_device(
        &self,
        from: *const u8,
        to: DeviceAddress,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        if bytes == 0 { Ok(()) } else { unsafe { self.backend.copy_to_device(from, to, bytes) } }
    }

    /// Queues a copy to host memory.
    ///
    /// # Safety
    /// See [`RawStream`].
    ///
    /// # Errors
    /// The stream's failure, or the driver's refusal.
    #[inline]
    pub unsafe fn copy_to_host(
        &self,
        from: DeviceAddress,
        to: *mut u8,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        if bytes == 0 { Ok(()) } else { unsafe { self.backend.copy_to_host(from, to, bytes) } }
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
    #[inline]
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        dims: LaunchDims,
        arguments: &RawArguments,
    ) -> Result<()> {
        kernel.check_launch(&self.executor, &dims, arguments)?;
        if dims.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller's contract, and the checks above.
        unsafe { self.backend.launch(self.step(), kernel, &dims, arguments) }
    }

    /// Queues all the work of a graph with one driver call. A driver does not lock its graphs, so
    /// the borrow is exclusive.
    ///
    /// # Safety
    /// The contract of each captured operation holds again, and the graph outlives this run.
    ///
    /// # Errors
    /// `InvalidArgument` for another device's graph, the stream's failure, or the driver's refusal.
    #[inline]
    pub unsafe fn launch_graph(&self, graph: &mut RawGraph) -> Result<()> {
        self.refuse_in_capture("launching a graph")?;
        self.executor.check_owns("graph", &graph.executor)?;
        // SAFETY: the caller's contract.
        unsafe { self.backend.launch_graph(self.step(), &*graph.backend) }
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
        let guarded = move |status| unwind::catch("a host function", move || function(status))?;
        // SAFETY: the caller's contract.
        unsafe { self.backend.call_host(self.step(), Box::new(guarded)) }
    }

    /// Points `event` at the end of the work queued so far.
    ///
    /// # Errors
    /// `InvalidArgument` for another device's event, or the driver's error.
    #[inline]
    pub fn record(&self, event: &RawEvent) -> Result<()> {
        self.refuse_in_capture("recording an event")?;
        self.executor.check_owns("event", &event.executor)?;
        self.backend.record(&*event.backend)
    }

    /// Holds back later work until the event completes. If its work fails, so does this stream.
    ///
    /// A GPU does not tell which work faulted, so after waiting for another GPU's event the stream
    /// fails on any fault of that GPU.
    ///
    /// # Errors
    /// `InvalidArgument` for another kind of platform's event, the stream's failure, or the driver's.
    pub fn wait_event(&self, event: &RawEvent) -> Result<()> {
        wait_event_inheriting(self, event, Some(u64::MAX))
    }

    /// Whether everything queued so far has finished.
    ///
    /// # Errors
    /// The stream's failure, or the driver's error; [`Error::failed_step`] tells them apart.
    pub fn is_idle(&self) -> Result<bool> {
        self.refuse_in_capture("polling the stream")?;
        self.backend.query()
    }

    /// Waits until everything queued so far has finished.
    ///
    /// # Errors
    /// As [`Self::is_idle`].
    #[inline]
    pub fn synchronize(&self) -> Result<()> {
        self.refuse_in_capture("waiting for the stream")?;
        self.backend.synchronize()
    }

    #[inline]
    fn refuse_in_capture(&self, what: &str) -> Result<()> {
        if self.capturing { Err(uncapturable(what)) } else { Ok(()) }
    }

    #[inline]
    fn check_same_kind(&self, what: &str, owner: &StreamExecutor) -> Result<()> {
        let is_same = owner.platform().kind() == self.executor.platform().kind();
        if is_same { Ok(()) } else { Err(self.out_of_reach(what, owner)) }
    }

    #[cold]
    fn out_of_reach(&self, what: &str, owner: &StreamExecutor) -> Error {
        Error::invalid(format_args!(
            "the {what} is on {owner}, which {} cannot reach",
            self.executor
        ))
    }
}

/// The refusal of something that a capturing stream cannot record.
#[cold]
pub fn uncapturable(what: &str) -> Error {
    Error::new(Code::FailedPrecondition, format_args!("{what} cannot be captured"))
}

fn pattern_of(bytes: &[u8]) -> Pattern {
    match *bytes {
        [a, b, c, d] => Pattern::U32(u32::from_ne_bytes([a, b, c, d])),
        [a, b] => Pattern::U16(u16::from_ne_bytes([a, b])),
        _ => Pattern::U8(bytes[0]),
    }
}

/// Keeps the owner of a [wrapped](StreamExecutor::wrap_stream) handle until the stream is dropped.
#[must_use]
pub fn stream_holding(stream: RawStream, owner: impl Send + Sync + 'static) -> RawStream {
    RawStream { _owner: Some(Box::new(owner)), ..stream }
}

/// Like [`RawStream::wait_event`], but where streams fail alone this one inherits only a failure at
/// or before the event's stream's step `through`. With `None` it only keeps the order.
///
/// # Errors
/// As [`RawStream::wait_event`].
#[inline]
pub fn wait_event_inheriting(
    stream: &RawStream,
    event: &RawEvent,
    through: Option<u64>,
) -> Result<()> {
    stream.refuse_in_capture("waiting for an event")?;
    stream.check_same_kind("event", &event.executor)?;
    stream.backend.wait(stream.step(), &*event.backend, through)
}

impl fmt::Debug for RawStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawStream({}{})", self.executor, if self.capturing { ", capturing" } else { "" })
    }
}
