//! The safe stream.

mod activity;
#[cfg(feature = "blas")]
mod blas;
mod capture;
mod collective;
mod copy_within;
mod download;
mod launch;
mod modules;
mod pool;
mod submit;
mod synchronize;
mod temporary;
mod transfer;
mod write_in_place;

use std::any::Any;
use std::borrow::Cow;
use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, OnceLock, atomic};

use bytemuck::Pod;
use se_base::sync::Mutex;
use se_platform::{Code, Error, Priority, RawStream, Result};

pub(crate) use self::activity::Activity;
#[cfg(feature = "blas")]
pub use self::blas::Blas;
use self::capture::Branch;
pub(crate) use self::capture::{Captured, Effect, Place, Scratch};
use self::collective::CapturedCollectives;
pub use self::collective::{Collective, Communicator};
use self::modules::{Modules, Unload};
pub use self::pool::{PooledStream, StreamPool};
use self::temporary::Records;
pub use self::temporary::{TemporaryDeviceMemory, TemporaryKey, TemporaryMemoryManager};
use crate::device::{Device, Pool};
use crate::order::{KnownKernels, StreamTimeline, Waits};
use crate::{Buffer, DeviceBuffer};

/// A queue of device work that runs in order, apart from the caller. Clones share it.
///
/// Each operation is ordered after earlier work on the buffers that it uses, whichever stream that
/// was on, and keeps their memory alive. Any thread may call any method.
///
/// A request that is refused leaves the stream healthy. Once queued work has failed, the stream keeps
/// that first error: further requests give it, and so do waits, when the stream has stopped touching
/// memory. Dropping the last clone does not wait, and clean-up follows the work.
#[derive(Clone)]
pub struct Stream(Arc<Shared>);

/// Aligned so that it shares no cache line with another thread's stream.
#[repr(align(128))]
struct Shared {
    device: Device,
    timeline: Arc<StreamTimeline>,
    mode: Mode,
    /// The stream's lock, held from an operation's first wait until its number is issued. No thread
    /// holds two of them.
    locked: Mutex<Locked>,
    temporaries: OnceLock<Arc<Records>>,
    sub_streams: OnceLock<StreamPool>,
    /// Of the graphs that are captured on this stream.
    scratch: OnceLock<Arc<Scratch>>,
    attachment: OnceLock<Arc<dyn Any + Send + Sync>>,
}

#[derive(Default)]
struct Locked {
    waits: Waits,
    modules: Modules,
    kernels: KnownKernels,
}

enum Mode {
    Live { raw: Arc<RawStream>, ownership: Ownership },
    Capturing(Branch),
}

/// Who destroys the raw stream.
pub(crate) enum Ownership {
    Ours,
    /// Other code, which may queue work that we never see, and may capture or destroy the stream as
    /// soon as the wrapper is dropped.
    Theirs {
        _kept_alive_by: Option<Arc<dyn Send + Sync>>,
    },
}

impl Device {
    /// Makes a stream of normal priority.
    ///
    /// # Errors
    /// `ResourceExhausted` if no thread can be started, or the driver's error.
    pub fn create_stream(&self) -> Result<Stream> {
        self.create_stream_with_priority(Priority::Normal)
    }

    /// Makes a stream.
    ///
    /// # Errors
    /// As [`Self::create_stream`].
    pub fn create_stream_with_priority(&self, priority: Priority) -> Result<Stream> {
        let raw = self.executor().create_stream(priority);
        Ok(Stream::live(
            self,
            raw.map_err(|error| self.timelines().explain(error))?,
            Ownership::Ours,
        ))
    }

    /// Wraps a `CUstream` that other code owns, and may go on queueing work to.
    ///
    /// Dropping the wrapper records its last event, after which the owner may destroy the stream.
    ///
    /// # Safety
    /// `handle` is a stream of this device's primary context, or null for its legacy default stream.
    /// It stays valid, and is not captured, until the last clone of the wrapper is dropped.
    ///
    /// # Errors
    /// Those of [`StreamExecutor::wrap_stream`](crate::StreamExecutor::wrap_stream).
    pub unsafe fn wrap_stream(&self, handle: *mut c_void) -> Result<Stream> {
        // SAFETY: the caller's contract.
        Ok(Stream::live(
            self,
            unsafe { self.executor().wrap_stream(handle) }?,
            Ownership::Theirs { _kept_alive_by: None },
        ))
    }
}

impl Stream {
    pub(crate) fn live(device: &Device, raw: RawStream, ownership: Ownership) -> Self {
        let raw = Arc::new(raw);
        let timeline = StreamTimeline::new(Some(raw.clone()), device.timelines().clone());
        Self::new(device, timeline, Mode::Live { raw, ownership })
    }

    fn capturing(device: &Device, branch: Branch) -> Self {
        let timeline = StreamTimeline::new(None, device.timelines().clone());
        Self::new(device, timeline, Mode::Capturing(branch))
    }

    fn new(device: &Device, timeline: Arc<StreamTimeline>, mode: Mode) -> Self {
        Self(Arc::new(Shared {
            device: device.for_stream(&timeline),
            timeline,
            mode,
            locked: Mutex::default(),
            temporaries: OnceLock::new(),
            sub_streams: OnceLock::new(),
            scratch: OnceLock::new(),
            attachment: OnceLock::new(),
        }))
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Names the stream in errors, [recordings](crate::recording), `tracing` spans and `Debug` output.
    pub fn set_name(&self, name: impl Into<Cow<'static, str>>) {
        *self.timeline().label.name.lock() = Some(name.into());
    }

    /// The stream's first error, if one has been seen. This asks the device nothing.
    ///
    /// # Errors
    /// That error.
    pub fn health(&self) -> Result<()> {
        self.0.timeline.health()
    }

    /// Allocates in stream order: memory that this stream's queued work has let go of is reused at
    /// once. The buffer can be used on any stream, and cannot be read until it has been written.
    ///
    /// # Errors
    /// `ResourceExhausted`, with the allocator's figures, or the driver's error.
    pub fn allocate<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        match &self.0.mode {
            Mode::Live { .. } => {
                Buffer::allocate(self.device(), Pool::Device, len, Some(&self.0.timeline))
            }
            Mode::Capturing(branch) => branch.allocate(self.device(), len),
        }
    }

    /// [`Self::allocate`] for any async executor: it is pending where that waits.
    ///
    /// # Errors
    /// As [`Self::allocate`], and `FailedPrecondition` during a capture.
    pub async fn allocate_async<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        self.raw_unless_capturing("an async allocation")?;
        let mut buffer =
            Buffer::allocate_async(self.device(), Pool::Device, len, Some(self.timeline())).await?;
        for earlier_user in buffer.storage.history.other_users() {
            self.until_orderable(earlier_user).await?;
        }
        Ok(buffer)
    }

    /// Allocates a buffer and queues filling it with zeros.
    ///
    /// # Errors
    /// Those of [`Self::allocate`] and [`Self::fill`].
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        let mut buffer = self.allocate(len)?;
        self.fill(&mut buffer, T::zeroed())?;
        Ok(buffer)
    }

    /// The manager of this stream's temporaries.
    pub fn temporaries(&self) -> TemporaryMemoryManager<'_> {
        let records = self.0.temporaries.get_or_init(|| Records::new(self.timeline()));
        TemporaryMemoryManager::new(self, records)
    }

    /// Borrows an idle, healthy stream for work that can run beside this one's.
    ///
    /// During a capture this forks: the new stream's work is captured too, after what this one has
    /// captured so far. [`Self::wait_for`] joins it, and so does the end of the capture.
    ///
    /// # Errors
    /// Those of [`Device::create_stream`].
    pub fn sub_stream(&self) -> Result<PooledStream> {
        self.device().executor().check_process()?;
        if let Mode::Capturing(branch) = &self.0.mode {
            return Ok(PooledStream::without_pool(Self::capturing(self.device(), branch.fork()?)));
        }
        self.0.sub_streams.get_or_init(|| StreamPool::new(self.device().clone())).borrow()
    }

    pub(crate) fn scratch(&self) -> &Arc<Scratch> {
        self.0.scratch.get_or_init(|| Scratch::new(self.device()))
    }

    /// A value that lives as long as the stream, such as the graphs that programs keep for it. There is
    /// none if the stream has one of another type.
    #[doc(hidden)]
    pub fn attachment<T: Any + Default + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0.attachment.get_or_init(|| Arc::new(T::default())).clone().downcast().ok()
    }

    pub(crate) fn timeline(&self) -> &Arc<StreamTimeline> {
        &self.0.timeline
    }

    pub(crate) fn is_last_handle(&self) -> bool {
        let is_last = Arc::strong_count(&self.0) == 1;
        // The count is read relaxed, and the caller relies on seeing what other handles queued.
        atomic::fence(atomic::Ordering::Acquire);
        is_last
    }

    pub(crate) fn raw_unless_capturing(&self, what: &str) -> Result<&RawStream> {
        self.device().executor().check_process()?;
        match &self.0.mode {
            Mode::Live { raw, .. } => Ok(raw),
            Mode::Capturing(_) => {
                Err(Error::new(Code::FailedPrecondition, format_args!("{what} cannot be captured")))
            }
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let modules = Unload(std::mem::take(&mut self.locked.get_mut().modules));
        let attachment = self.attachment.take();
        if self.device.executor().check_process().is_err() {
            // In a forked child, threads that no longer exist may hold the stream's locks.
            return std::mem::forget((self.timeline.clone(), modules, attachment));
        }
        // Before the timeline closes, since it may hold graphs that wait for this stream's work.
        drop(attachment);
        self.device.stream_cache(Pool::Device).inspect(|it| self.device.allocator().retire(it));
        if let Mode::Live { ownership: Ownership::Theirs { .. }, .. } = self.mode {
            self.timeline.hand_stream_back();
        }
        self.timeline.close((modules, self.device.clone()));
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let timeline = &self.0.timeline;
        write!(f, "Stream({}, ", self.device())?;
        timeline.label.name.lock().clone().map_or(Ok(()), |name| write!(f, "{name:?}, "))?;
        match (&self.0.mode, timeline.health()) {
            (Mode::Capturing(_), _) => write!(f, "capturing)"),
            (_, Err(error)) => write!(f, "failed: {error})"),
            _ if timeline.settled() >= timeline.issued() => write!(f, "idle)"),
            _ => write!(f, "not known to be idle)"),
        }
    }
}
