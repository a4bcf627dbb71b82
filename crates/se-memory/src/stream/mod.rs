//! The safe stream.

mod activity;
mod download;
mod launch;
mod order;
mod submit;
mod transfer;
mod waits;

use std::fmt;
use std::sync::{Arc, OnceLock, atomic};

use bytemuck::Pod;
use se_base::sync::Mutex;
use se_platform::__private::uncapturable;
use se_platform::{RawStream, Result};

pub(crate) use self::activity::Activity;
use self::order::Order;
use crate::graph::Capture;
use crate::order::Timeline;
use crate::readback::Slot;
use crate::storage::Pool;
use crate::temporary::Records;
use crate::{Buffer, Device, DeviceBuffer, PooledStream, StreamPool, TemporaryMemoryManager};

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

struct Shared {
    device: Device,
    timeline: Arc<Timeline>,
    mode: Mode,
    /// The stream's lock, held from an operation's first wait until its number is issued. No thread
    /// holds two of them.
    order: Mutex<Order>,
    readback: OnceLock<Slot>,
    temporaries: OnceLock<Arc<Records>>,
    sub_streams: OnceLock<StreamPool>,
}

enum Mode {
    /// Work that we never saw may be on a borrowed stream.
    Live {
        raw: Arc<RawStream>,
        borrowed: bool,
    },
    Capturing(Arc<Capture>),
}

impl Stream {
    pub(crate) fn live(device: &Device, raw: RawStream, borrowed: bool) -> Self {
        // SAFETY: the raw stream is ours, and no work has been queued.
        unsafe { raw.set_step(1) };
        let raw = Arc::new(raw);
        let timeline = Timeline::new(Some(raw.clone()), device.events().clone());
        Self::new(device, timeline, Mode::Live { raw, borrowed })
    }

    pub(crate) fn capturing(device: &Device, capture: Arc<Capture>) -> Self {
        Self::new(device, Timeline::new(None, device.events().clone()), Mode::Capturing(capture))
    }

    fn new(device: &Device, timeline: Arc<Timeline>, mode: Mode) -> Self {
        Self(Arc::new(Shared {
            device: device.clone(),
            timeline,
            mode,
            order: Mutex::default(),
            readback: OnceLock::new(),
            temporaries: OnceLock::new(),
            sub_streams: OnceLock::new(),
        }))
    }

    /// The device that it runs on.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The stream's first error, if one has been seen. This asks the device nothing.
    ///
    /// # Errors
    /// That error.
    #[inline]
    pub fn health(&self) -> Result<()> {
        self.0.timeline.health()
    }

    /// Allocates in stream order: memory that this stream's queued work has let go of is reused at
    /// once. The buffer can be used on any stream, and cannot be read until it has been written.
    ///
    /// # Errors
    /// `ResourceExhausted`, with the allocator's figures, or the driver's error.
    #[inline]
    pub fn allocate<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        match &self.0.mode {
            Mode::Live { .. } => {
                Buffer::allocate(self.device(), Pool::Device, len, Some(&self.0.timeline))
            }
            Mode::Capturing(capture) => capture.allocate(self.device(), len),
        }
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
    /// # Errors
    /// `FailedPrecondition` during a capture, or those of [`Device::create_stream`].
    pub fn sub_stream(&self) -> Result<PooledStream> {
        self.raw_unless_capturing("borrowing a sub-stream")?;
        self.0.sub_streams.get_or_init(|| StreamPool::new(self.device().clone())).borrow()
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.0.timeline
    }

    pub(crate) fn is_last_handle(&self) -> bool {
        let is_last = Arc::strong_count(&self.0) == 1;
        // The count is read relaxed, and the caller relies on seeing what other handles queued.
        atomic::fence(atomic::Ordering::Acquire);
        is_last
    }

    #[inline]
    pub(crate) fn raw_unless_capturing(&self, what: &str) -> Result<&RawStream> {
        match &self.0.mode {
            Mode::Live { raw, .. } => Ok(raw),
            Mode::Capturing(_) => Err(uncapturable(what)),
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let order = std::mem::take(self.order.get_mut());
        self.timeline.close((self.readback.take(), self.device.clone(), order));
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
        timeline.track.name().map_or(Ok(()), |name| write!(f, "{name:?}, "))?;
        match (&self.0.mode, timeline.health()) {
            (Mode::Capturing(_), _) => write!(f, "capturing)"),
            (_, Err(error)) => write!(f, "failed: {error})"),
            _ => write!(
                f,
                "{} of {} operations known complete)",
                timeline.settled(),
                timeline.issued()
            ),
        }
    }
}
