//! Page-locked host memory.

use std::fmt;
use std::sync::Arc;

use se_platform::{DeviceAddress, PinnedMemory, Result, StreamExecutor};

use super::{Region, SubAllocator, aligned_region, ram};

/// The smallest unit that an operating system locks.
const HOST_PAGE: usize = 4096;

/// The default limit is the process's memory divided by this. Pinned pages cannot be swapped out,
/// and a device has a pool for each direction.
const RAM_DIVISOR: usize = 4;

type Observer = Arc<dyn Fn(DeviceAddress, usize) + Send + Sync>;

/// Zeroed, page-locked host memory straight from the driver, at any alignment, on any platform.
///
/// Pinning is slow, so put a [`BfcAllocator`](crate::allocator::BfcAllocator) over it. Its default
/// limit is a quarter of the machine's RAM, or of the process's cgroup limit if that is lower.
#[derive(Clone)]
pub struct CudaHostAllocator {
    executor: StreamExecutor,
    on_allocate: Vec<Observer>,
    on_free: Vec<Observer>,
}

impl CudaHostAllocator {
    /// Pins through this device's driver. It makes no driver call yet.
    pub fn new(executor: StreamExecutor) -> Self {
        Self { executor, on_allocate: Vec::new(), on_free: Vec::new() }
    }

    /// Adds an observer of each region's address and size, called just after it is pinned.
    ///
    /// Use it to register memory with a network card, say. Cache hits do not reach it. It may read
    /// the statistics of an allocator above and free to it, but not allocate from it or trim it.
    #[must_use]
    pub fn on_allocate(
        mut self,
        observer: impl Fn(DeviceAddress, usize) + Send + Sync + 'static,
    ) -> Self {
        self.on_allocate.push(Arc::new(observer));
        self
    }

    /// Adds an observer like [`Self::on_allocate`]'s, called just before a region is freed.
    #[must_use]
    pub fn on_free(
        mut self,
        observer: impl Fn(DeviceAddress, usize) + Send + Sync + 'static,
    ) -> Self {
        self.on_free.push(Arc::new(observer));
        self
    }
}

/// A region whose end is announced.
struct Observed {
    region: Region,
    on_free: Vec<Observer>,
}

impl Drop for Observed {
    fn drop(&mut self) {
        tell(&self.on_free, &self.region);
    }
}

/// An observer's panic has been printed by the hook, and must not unwind through a destructor.
fn tell(observers: &[Observer], region: &Region) {
    for observer in observers {
        se_base::unwind::quietly(|| observer(region.address(), region.size()));
    }
}

// SAFETY: regions own driver allocations, which are disjoint and live until they are dropped.
unsafe impl SubAllocator for CudaHostAllocator {
    fn allocate(&self, bytes: usize, alignment: usize) -> Result<Region> {
        let pin = |padded| -> Result<(DeviceAddress, PinnedMemory)> {
            let memory = self.executor.allocate_pinned(padded).inspect_err(|error| {
                tracing::warn!(bytes, %error, "could not pin host memory");
            })?;
            Ok((memory.address(), memory))
        };
        let region = aligned_region(bytes, alignment, pin)?;
        if bytes == 0 {
            return Ok(region);
        }
        tell(&self.on_allocate, &region);
        Ok(Region::new(region.address(), bytes, Observed { region, on_free: self.on_free.clone() }))
    }

    fn capacity(&self) -> usize {
        ram::available_to_process()
    }

    fn default_limit(&self) -> usize {
        ram::available_to_process() / RAM_DIVISOR
    }

    fn granularity(&self) -> usize {
        HOST_PAGE
    }

    fn frees_regions_at_once(&self) -> bool {
        false
    }
}

impl fmt::Debug for CudaHostAllocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CudaHostAllocator({})", self.executor)
    }
}
