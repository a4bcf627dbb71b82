//! A device together with its allocators.

use std::ffi::c_void;
use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use bytemuck::Pod;
use se_base::sync::Mutex;
use se_platform::{DeviceAddress, Priority, Result, StreamExecutor};

use crate::allocator::{
    AllocatorOptions, BfcAllocator, Block, CudaHostAllocator, DeviceSubAllocator,
};
use crate::order::{EventPool, Fences, add_fence};
use crate::readback::{Slot, Slots};
use crate::recording::Switch;
use crate::storage::{Pool, Storage};
use crate::{Buffer, DeviceBuffer, PinnedBuffer, Stream};

/// Settings for [`Device::with_options`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct DeviceOptions {
    memory: AllocatorOptions,
    pinned: AllocatorOptions,
    downloads: AllocatorOptions,
}

impl DeviceOptions {
    /// The defaults: all of the device's memory, and a share of the machine's for each pinned pool.
    pub fn new() -> Self {
        Self::default()
    }

    /// Settings for device memory.
    pub fn memory(mut self, options: AllocatorOptions) -> Self {
        self.memory = options;
        self
    }

    /// Settings for the pinned pool behind uploads and [`Device::allocate_pinned`].
    pub fn pinned(mut self, options: AllocatorOptions) -> Self {
        self.pinned = options;
        self
    }

    /// Settings for the pinned pool behind downloads. It is separate so that uploads cannot starve it.
    pub fn downloads(mut self, options: AllocatorOptions) -> Self {
        self.downloads = options;
        self
    }
}

/// A device with its caches of memory and events. Make one for each device, and clone it.
///
/// It takes no memory until asked. The caches are released once it, its streams and their work, and
/// its buffers are all gone; whichever goes last calls the driver.
#[derive(Clone)]
pub struct Device(Arc<Caches>);

struct Caches {
    executor: StreamExecutor,
    /// Taken only by `drop`.
    pools: ManuallyDrop<Pools>,
    events: Arc<EventPool>,
    readback: Arc<Slots>,
    recording: Switch,
    /// What other devices' streams may still do with freed memory. Our own keep us alive instead.
    guests: Mutex<Fences>,
}

struct Pools {
    memory: BfcAllocator,
    pinned: BfcAllocator,
    downloads: BfcAllocator,
}

impl Drop for Caches {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let pools = Arc::new(unsafe { ManuallyDrop::take(&mut self.pools) });
        // Dropped here and now, the pools would wait for that work.
        for guest in self.guests.get_mut() {
            guest.timeline.keep_until(guest.number, pools.clone());
        }
    }
}

impl Device {
    /// Takes charge of a device, with default options.
    pub fn new(executor: StreamExecutor) -> Self {
        Self::with_options(executor, DeviceOptions::new())
    }

    /// Takes charge of a device.
    pub fn with_options(executor: StreamExecutor, options: DeviceOptions) -> Self {
        let pinned = |options| BfcAllocator::new(CudaHostAllocator::new(executor.clone()), options);
        let pools = Pools {
            memory: BfcAllocator::new(DeviceSubAllocator::new(executor.clone()), options.memory),
            pinned: pinned(options.pinned),
            downloads: pinned(options.downloads),
        };
        Self(Arc::new(Caches {
            pools: ManuallyDrop::new(pools),
            guests: Mutex::default(),
            events: EventPool::new(executor.clone()),
            readback: Arc::default(),
            recording: Switch::default(),
            executor,
        }))
    }

    /// The device beneath, which describes itself and loads modules.
    #[inline]
    pub fn executor(&self) -> &StreamExecutor {
        &self.0.executor
    }

    /// The allocator of device memory, for its statistics and snapshots.
    pub fn allocator(&self) -> &BfcAllocator {
        &self.0.pools.memory
    }

    /// The pinned pool behind uploads and [`Self::allocate_pinned`].
    pub fn pinned_allocator(&self) -> &BfcAllocator {
        &self.0.pools.pinned
    }

    /// The pinned pool behind downloads.
    pub fn download_allocator(&self) -> &BfcAllocator {
        &self.0.pools.downloads
    }

    /// Whether the two are clones. Devices that are equal need not be.
    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[inline]
    pub(crate) fn pool(&self, pool: Pool) -> &BfcAllocator {
        match pool {
            Pool::Device => &self.0.pools.memory,
            Pool::Pinned => &self.0.pools.pinned,
            Pool::Downloads => &self.0.pools.downloads,
        }
    }

    #[inline]
    pub(crate) fn recording(&self) -> &Switch {
        &self.0.recording
    }

    pub(crate) fn take_readback_slot(&self) -> Option<Slot> {
        self.0.readback.take(self.executor())
    }

    /// Frees a block that the work behind `fences` may still touch.
    #[inline]
    pub(crate) fn free(&self, pool: Pool, block: Block, fences: Fences) {
        if fences.iter().any(|fence| !fence.timeline.draws_on(&self.0.events)) {
            self.note_guests(&fences);
        }
        self.pool(pool).free_block(block, fences);
    }

    #[cold]
    fn note_guests(&self, fences: &Fences) {
        let mut guests = self.0.guests.lock();
        fences.iter().for_each(|fence| add_fence(&mut guests, fence.clone()));
        guests.retain(|guest| !guest.is_settled());
    }

    pub(crate) fn events(&self) -> &Arc<EventPool> {
        &self.0.events
    }

    /// Gives the idle memory of all three allocators back to the driver, and says how many bytes.
    pub fn trim(&self) -> usize {
        self.0.pools.memory.trim() + self.0.pools.pinned.trim() + self.0.pools.downloads.trim()
    }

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
        Ok(Stream::live(self, self.executor().create_stream(priority)?, false))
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
    /// Those of [`StreamExecutor::wrap_stream`].
    pub unsafe fn wrap_stream(&self, handle: *mut c_void) -> Result<Stream> {
        // SAFETY: the caller's contract.
        Ok(Stream::live(self, unsafe { self.executor().wrap_stream(handle) }?, true))
    }

    /// Takes pinned memory from the pool. It cannot be read until something has written it.
    ///
    /// If the pool is at its limit, this waits for the copies that dropped buffers are still in.
    ///
    /// # Errors
    /// `ResourceExhausted`, with the pool's figures, or the driver's error.
    pub fn allocate_pinned<T: Pod>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        Buffer::allocate(self, Pool::Pinned, len, None)
    }

    /// Copies a slice into pinned memory from the pool.
    ///
    /// # Errors
    /// As [`Self::allocate_pinned`].
    pub fn pinned_from_slice<T: Pod>(&self, values: &[T]) -> Result<PinnedBuffer<T>> {
        let mut pinned = self.allocate_pinned(values.len())?;
        pinned.overwrite()?.copy_from_slice(values);
        Ok(pinned)
    }

    /// Makes a buffer of device memory that other code allocated, such as a module's global.
    ///
    /// `release` runs once the buffer and its parts are dropped and their work has stopped, possibly
    /// on a completion thread.
    ///
    /// # Safety
    /// `address` points to `len` initialised, aligned elements on this device. No outside work on them
    /// is unfinished, and until `release` runs they stay valid and only this buffer touches them.
    ///
    /// # Errors
    /// `InvalidArgument` if the size overflows or the address is misaligned. `release` has then run.
    pub unsafe fn adopt<T: Pod>(
        &self,
        address: DeviceAddress,
        len: usize,
        release: impl FnOnce() + Send + 'static,
    ) -> Result<DeviceBuffer<T>> {
        Storage::adopt(self, address, len, size_of::<T>(), Box::new(release))?.checked_as()
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.executor() == other.executor()
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.executor(), f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self}, {:?})", self.executor().description().name)
    }
}
