//! What a backend implements.
//!
//! The public wrappers have already dealt with zero sizes, overflow, launch limits, signatures and
//! objects of another device, so a backend only does the work. Each `unsafe` method has the
//! contract of the public method that calls it. Objects keep their device alive by themselves, and
//! their destructors neither panic nor wait for queued work.

use std::any::Any;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use crate::host_function::HostBody;
use crate::signature::PtxText;
use crate::{
    DeviceAddress, DeviceDescription, Error, LaunchDims, Priority, RawArguments, Result, Status,
    StreamHealth,
};

pub(crate) trait PlatformBackend: Send + Sync {
    fn device_count(&self) -> usize;
    fn open(&self, ordinal: usize) -> Result<Arc<dyn DeviceBackend>>;
}

pub(crate) trait DeviceBackend: Any + Send + Sync {
    fn description(&self) -> DeviceDescription;
    fn free_memory(&self) -> Result<usize>;
    fn synchronize(&self) -> Result<()>;

    // The defaults suit a device that is this process's threads and memory.
    fn loss(&self) -> Option<&Error> {
        None
    }
    /// Asks the driver for a loss that no call has reported yet, after `library` has failed.
    fn look_for_fault(&self, _library: &str) -> Result<()> {
        Ok(())
    }
    fn with_context(&self, work: &mut dyn FnMut()) -> Result<()> {
        work();
        Ok(())
    }
    fn drop_in_background(&self, _dropped_here: Box<dyn Send>) {}
    fn block_observer(&self) -> Option<fn(DeviceAddress, usize)> {
        None
    }
    /// Lets a device of the same platform reach this one's memory from now on, if the hardware can.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only NCCL needs it"))]
    fn admit(&self, _peer: &dyn DeviceBackend) -> Result<()> {
        Ok(())
    }
    fn is_pinned(&self, _start: DeviceAddress, _bytes: usize) -> bool {
        true
    }

    /// At least 256-byte aligned.
    fn allocate(&self, bytes: usize) -> Result<DeviceAddress>;
    unsafe fn free(&self, address: DeviceAddress, bytes: usize);
    /// Zeroed, at least 256-byte aligned, and usable by every device of the platform.
    fn allocate_pinned(&self, bytes: usize) -> Result<NonNull<u8>>;
    unsafe fn free_pinned(&self, pointer: NonNull<u8>, bytes: usize);

    /// Aligned to the page size, as is every address and size in the next three methods.
    fn reserve(&self, bytes: usize) -> Result<DeviceAddress>;
    unsafe fn release(&self, address: DeviceAddress, bytes: usize);
    /// All or nothing, as mappings of `mapping_bytes` each, but for a shorter last one.
    unsafe fn commit(
        &self,
        address: DeviceAddress,
        bytes: usize,
        mapping_bytes: usize,
    ) -> Result<()>;
    /// Takes one whole mapping, which stays usable if this fails.
    unsafe fn decommit(&self, address: DeviceAddress, bytes: usize) -> Result<()>;

    fn create_stream(&self, priority: Priority) -> Result<Box<dyn StreamBackend>>;
    unsafe fn wrap_stream(&self, handle: *mut c_void) -> Result<Box<dyn StreamBackend>>;
    /// A private stream that records instead of running. Dropping it abandons the capture.
    fn begin_capture(&self) -> Result<Box<dyn StreamBackend>>;
    /// The same, without a stream capture of the driver's. The default suits a device with no driver.
    fn begin_building(&self) -> Result<Box<dyn StreamBackend>> {
        self.begin_capture()
    }
    fn create_event(&self, timed: bool) -> Result<Box<dyn EventBackend>>;
    unsafe fn load_module(&self, image: Image<'_>) -> Result<Box<dyn ModuleBackend>>;
}

#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only CUDA loads binary images"))]
pub(crate) enum Image<'a> {
    Ptx(&'a Arc<PtxText>),
    /// A cubin or a fatbin.
    Binary(&'a [u8]),
}

/// Told of the device's loss, if it is lost. It does not unwind.
pub(crate) type HostCallback = Box<dyn FnOnce(Result<()>) + Send>;

/// What a launch runs.
pub(crate) enum Function<'a> {
    Host(&'a Arc<HostBody>),
    #[cfg_attr(not(feature = "ptx"), expect(dead_code, reason = "nothing loads modules"))]
    Loaded(&'a dyn FunctionBackend),
}

/// One element of a fill. The address is aligned to its size.
#[derive(Clone, Copy)]
pub(crate) enum Pattern {
    U8(u8),
    U16(u16),
    U32(u32),
}

/// A backend reports work as pending, done or lost. The wrappers add what its health says.
pub(crate) trait StreamBackend: Send + Sync {
    fn native_handle(&self) -> Option<*mut c_void>;
    fn health(&self) -> &StreamHealth;
    fn wait_for_room(&self) {}
    unsafe fn copy_to_device(&self, from: *const u8, to: DeviceAddress, bytes: usize)
    -> Result<()>;
    unsafe fn copy_to_host(&self, from: DeviceAddress, to: *mut u8, bytes: usize) -> Result<()>;
    /// `peer` is the device of `from` when that is not this stream's.
    unsafe fn copy_on_device(
        &self,
        peer: Option<&dyn DeviceBackend>,
        from: DeviceAddress,
        to: DeviceAddress,
        bytes: usize,
    ) -> Result<()>;
    unsafe fn fill(&self, to: DeviceAddress, pattern: Pattern, count: usize) -> Result<()>;
    unsafe fn launch(
        &self,
        function: Function<'_>,
        dims: &LaunchDims,
        arguments: &RawArguments,
    ) -> Result<()>;
    unsafe fn launch_graph(&self, graph: &dyn GraphBackend) -> Result<()>;
    /// Once this succeeds the callback runs exactly once, also after a fault.
    unsafe fn call_host(&self, callback: HostCallback) -> Result<()>;
    /// This works on a failed stream too.
    fn record(&self, event: &dyn EventBackend) -> Result<()>;
    /// The event has been recorded.
    fn wait(&self, event: &dyn EventBackend) -> Result<()>;
    fn query(&self) -> Result<Status>;
    fn synchronize(&self) -> Result<Status>;
    /// A stream that takes part in this one's capture once it has waited for an event of it.
    fn fork(&self) -> Result<Box<dyn StreamBackend>>;
    /// Only on a stream that records, and only once.
    fn end_capture(&self) -> Result<Box<dyn GraphBackend>>;
}

pub(crate) trait EventBackend: Any + Send + Sync {
    fn query(&self) -> Result<Status>;
    /// Sleeps rather than spins.
    fn synchronize(&self) -> Result<Status>;
    /// `FailedPrecondition` unless both are complete.
    fn elapsed_since(&self, start: &dyn EventBackend) -> Result<Duration>;
}

pub(crate) trait GraphBackend: Any + Send + Sync {
    /// The default suits kernels that are given only addresses.
    fn set_length(&mut self, _start: DeviceAddress, _bytes: usize) {}
}

pub(crate) trait ModuleBackend: Send + Sync {
    /// Loads the kernel's code now, so that no launch has to.
    fn function(&self, name: &str) -> Result<Box<dyn FunctionBackend>>;
    fn global(&self, name: &str) -> Result<(DeviceAddress, usize)>;
}

/// Valid while its module is, which a kernel sees to.
pub(crate) trait FunctionBackend: Any + Send + Sync {
    /// The size of each parameter, where the image or the driver tells.
    fn parameter_sizes(&self) -> Option<Vec<usize>>;
    fn max_active_blocks(&self, block_threads: u32, shared_bytes: u32) -> Result<u32>;
    fn suggested_block_size(&self, shared_bytes: u32) -> Result<u32>;
}

/// Recovers a backend's own type from an object that the wrappers passed back to it.
pub(crate) fn downcast<T: Any>(object: &dyn Any) -> Result<&T> {
    object.downcast_ref().ok_or_else(|| Error::invalid("the object belongs to another platform"))
}
