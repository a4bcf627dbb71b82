//! A device together with its allocators.

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use se_base::sync::Mutex;
use se_platform::StreamExecutor;

use crate::allocator::{
    AllocatorOptions, BfcAllocator, Block, CudaHostAllocator, DeviceSubAllocator, StreamCache,
};
use crate::order::{DeviceTimelines, Fence, Fences, StreamTimeline, add_fence};
use crate::profiler::Switch;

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
/// its buffers are all gone. That [waits for nobody](StreamExecutor::drop_in_background), so call
/// [`trim`](Self::trim) first if another library needs the memory at once.
#[derive(Clone)]
pub struct Device(Arc<Handle>);

/// Each stream has its own, on a cache line of its own. Every buffer counts a reference to one, so a
/// single count would make all threads contend.
#[repr(align(128))]
struct Handle {
    caches: Arc<Caches>,
    stream_cache: Option<Arc<StreamCache>>,
}

struct Caches {
    executor: StreamExecutor,
    /// Taken only by `drop`.
    pools: ManuallyDrop<Pools>,
    timelines: Arc<DeviceTimelines>,
    profiler: Switch,
    /// What other devices' streams may still do with freed memory. Our own keep us alive instead.
    other_devices_work: Mutex<Fences>,
}

/// Names one of a device's allocators.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pool {
    Device,
    Pinned,
    Downloads,
}

struct Pools {
    memory: BfcAllocator,
    pinned: BfcAllocator,
    downloads: BfcAllocator,
}

impl Drop for Caches {
    fn drop(&mut self) {
        // A forked child must leave the parent's memory alone.
        if self.executor.check_process().is_err() {
            return;
        }
        // SAFETY: the field is not used again.
        let pools = Arc::new(unsafe { ManuallyDrop::take(&mut self.pools) });
        for fence in self.other_devices_work.get_mut() {
            fence.timeline.keep_until(fence.number, pools.clone());
        }
        self.executor.drop_in_background(pools);
    }
}

impl Device {
    /// Takes charge of a device, with default options.
    pub fn new(executor: StreamExecutor) -> Self {
        Self::with_options(executor, DeviceOptions::new())
    }

    /// Takes charge of a device.
    pub fn with_options(executor: StreamExecutor, options: DeviceOptions) -> Self {
        let timelines = DeviceTimelines::new(executor.clone());
        let source = DeviceSubAllocator::beside(executor.clone(), Arc::downgrade(&timelines));
        let pinned = |options| BfcAllocator::new(CudaHostAllocator::new(executor.clone()), options);
        let pools = Pools {
            memory: BfcAllocator::new(source, options.memory),
            pinned: pinned(options.pinned),
            downloads: pinned(options.downloads),
        };
        let caches = Arc::new(Caches {
            pools: ManuallyDrop::new(pools),
            other_devices_work: Mutex::default(),
            timelines,
            profiler: Switch::default(),
            executor,
        });
        Self(Arc::new(Handle { caches, stream_cache: None }))
    }

    /// The same device, for a stream and the buffers that it allocates.
    pub(crate) fn for_stream(&self, stream: &Arc<StreamTimeline>) -> Self {
        let stream_cache = Some(StreamCache::new(stream));
        Self(Arc::new(Handle { caches: self.0.caches.clone(), stream_cache }))
    }

    /// That of the stream whose handle this is. Only device memory has one.
    pub(crate) fn stream_cache(&self, pool: Pool) -> Option<&Arc<StreamCache>> {
        self.0.stream_cache.as_ref().filter(|_| pool == Pool::Device)
    }

    /// The device beneath, which describes itself and loads modules.
    pub fn executor(&self) -> &StreamExecutor {
        &self.0.caches.executor
    }

    /// The allocator of device memory, for its statistics and snapshots.
    pub fn allocator(&self) -> &BfcAllocator {
        &self.0.caches.pools.memory
    }

    /// The pinned pool behind uploads and [`Self::allocate_pinned`].
    pub fn pinned_allocator(&self) -> &BfcAllocator {
        &self.0.caches.pools.pinned
    }

    /// The pinned pool behind downloads.
    pub fn download_allocator(&self) -> &BfcAllocator {
        &self.0.caches.pools.downloads
    }

    pub(crate) fn pool(&self, pool: Pool) -> &BfcAllocator {
        match pool {
            Pool::Device => &self.0.caches.pools.memory,
            Pool::Pinned => &self.0.caches.pools.pinned,
            Pool::Downloads => &self.0.caches.pools.downloads,
        }
    }

    /// Whether a [`Recording`](crate::recording::Recording) of it is on.
    pub fn is_recorded(&self) -> bool {
        self.profiler().session().is_some()
    }

    pub(crate) fn profiler(&self) -> &Switch {
        &self.0.caches.profiler
    }

    /// Frees a block that the work behind `fences` may still touch.
    pub(crate) fn free(&self, pool: Pool, block: Block, fences: Fences) {
        if self.prepare_to_free(&fences) {
            self.pool(pool).free_block(block, fences);
        }
    }

    /// Keeps the allocators alive for other devices' work among `fences`. Says no in a forked child,
    /// where a thread that no longer exists may hold an allocator's lock.
    pub(crate) fn prepare_to_free(&self, fences: &[Fence]) -> bool {
        if self.executor().check_process().is_err() {
            return false;
        }
        for fence in
            fences.iter().filter(|fence| !fence.timeline.belongs_to(&self.0.caches.timelines))
        {
            let mut known = self.0.caches.other_devices_work.lock();
            known.retain(|fence| !fence.is_settled());
            add_fence(&mut known, fence.clone());
        }
        true
    }

    /// The bytes in use and reserved of each pool, for a recording.
    pub(crate) fn memory_usage(&self) -> [(&'static str, [u64; 2]); 3] {
        [
            ("device memory", self.allocator().usage()),
            ("pinned memory", self.pinned_allocator().usage()),
            ("download memory", self.download_allocator().usage()),
        ]
    }

    pub(crate) fn timelines(&self) -> &Arc<DeviceTimelines> {
        &self.0.caches.timelines
    }

    /// Gives the idle memory of all three allocators back to the driver, and says how many bytes.
    pub fn trim(&self) -> usize {
        self.0.caches.pools.memory.trim()
            + self.0.caches.pools.pinned.trim()
            + self.0.caches.pools.downloads.trim()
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
