//! One GPU: its description, its memory, and making things in its context.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use cust::device::{Device, DeviceAttribute};
use cust::sys::{CU_MEMHOSTALLOC_PORTABLE, CUcomputemode, CUdevice_attribute, CUpointer_attribute};

use super::context::Context;
use super::driver::{self, status};
use super::event::CudaEvent;
use super::graph_builder::GraphBuilder;
use super::module::CudaModule;
use super::pages::{Pages, recognise_exhaustion};
use super::release;
use super::stream::CudaStream;
use crate::backend::{DeviceBackend, EventBackend, Image, ModuleBackend, StreamBackend};
use crate::{Code, DeviceAddress, DeviceDescription, Error, Priority, Result};

pub(super) struct CudaDevice {
    pub(super) context: Arc<Context>,
    pub(super) pages: Pages,
    description: DeviceDescription,
}

impl CudaDevice {
    pub(super) fn open(ordinal: usize) -> Result<Self> {
        let device = Device::get_device(ordinal as u32)
            .map_err(|failure| status::from_cust("cuDeviceGet", failure))?;
        let context = Context::retain(ordinal, device.as_raw()).map_err(|error| {
            // The driver's only word for this is "unknown error".
            match device.get_attribute(DeviceAttribute::ComputeMode) {
                Ok(mode) if mode == CUcomputemode::CU_COMPUTEMODE_PROHIBITED as i32 => Error::new(
                    Code::Unavailable,
                    format_args!("cuda:{ordinal} is in prohibited compute mode: {error}"),
                ),
                _ => error,
            }
        });
        let context = Arc::new(context?);
        let pages = Pages::new(context.clone())?;
        let description = describe(device, &context, pages.page_size())?;
        Ok(Self { context, pages, description })
    }

    /// Takes device memory, some of which may be on its way back from an earlier user.
    fn obtain(&self, mut take: impl FnMut() -> Result<()>) -> Result<()> {
        let is_full = |error: &Error| error.code() == Code::ResourceExhausted;
        let was_releasing = release::is_running(self.context.device);
        match take() {
            Err(error) if is_full(&error) && was_releasing => {
                release::wait(self.context.device);
                take()
            }
            outcome => outcome,
        }
        .map_err(|error| self.with_capacity(error))
    }

    fn ask_free_memory(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the driver writes two numbers.
        unsafe { call!(self.context, cuMemGetInfo_v2(&mut free, &mut total)) }.map(|()| free)
    }

    fn with_capacity(&self, error: Error) -> Error {
        if error.code() != Code::ResourceExhausted {
            return error;
        }
        let total = self.description.total_memory;
        match self.ask_free_memory() {
            Ok(free) => {
                error.context(format_args!("{free} of the device's {total} bytes are free"))
            }
            Err(_) => error,
        }
    }
}

fn describe(
    device: Device,
    context: &Context,
    page_size: Option<usize>,
) -> Result<DeviceDescription> {
    use CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN as SHARED_OPT_IN;
    use DeviceAttribute::*;

    let get = |attribute| match device.get_attribute(attribute) {
        Ok(value) => Ok(value.cast_unsigned()),
        Err(failure) => Err(status::from_cust("cuDeviceGetAttribute", failure)),
    };
    let get_newer = |attribute| {
        let mut value = 0;
        // SAFETY: the driver writes one number.
        unsafe { call!(context, cuDeviceGetAttribute(&mut value, attribute, context.device)) }
            .map(|()| value.cast_unsigned())
    };
    let (domain, bus, slot) = (get(PciDomainId)?, get(PciBusId)?, get(PciDeviceId)?);
    Ok(DeviceDescription {
        name: name(context)?,
        total_memory: device
            .total_memory()
            .map_err(|failure| status::from_cust("cuDeviceTotalMem", failure))?,
        compute_capability: Some((get(ComputeCapabilityMajor)?, get(ComputeCapabilityMinor)?)),
        pci_bus_id: Some(format!("{domain:04X}:{bus:02X}:{slot:02X}.0")),
        multiprocessors: get(MultiprocessorCount)?,
        warp_size: get(WarpSize)?,
        max_block_threads: get(MaxThreadsPerBlock)?,
        max_block: [get(MaxBlockDimX)?, get(MaxBlockDimY)?, get(MaxBlockDimZ)?],
        max_grid: [get(MaxGridDimX)?, get(MaxGridDimY)?, get(MaxGridDimZ)?],
        max_shared_bytes: get(MaxSharedMemoryPerBlock)?.max(get_newer(SHARED_OPT_IN)?),
        page_size,
    })
}

/// cust's own `name` panics if the driver fills its buffer.
fn name(context: &Context) -> Result<String> {
    let mut name = [0u8; 256];
    let room = name.len() as c_int - 1;
    // SAFETY: the driver writes at most `room` bytes.
    unsafe { call!(context, cuDeviceGetName(name.as_mut_ptr().cast(), room, context.device)) }?;
    Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
}

impl DeviceBackend for CudaDevice {
    fn block_observer(&self) -> Option<fn(DeviceAddress, usize)> {
        driver::block_observer()
    }

    fn description(&self) -> DeviceDescription {
        self.description.clone()
    }

    fn free_memory(&self) -> Result<usize> {
        release::wait(self.context.device);
        self.ask_free_memory()
    }

    fn synchronize(&self) -> Result<()> {
        release::wait(self.context.device);
        self.context.captures.wait_until_none()?;
        // SAFETY: the call takes no arguments.
        let wait = || unsafe { driver::cuCtxSynchronize() };
        self.context.wait("cuCtxSynchronize", wait)?.is_done().map(drop)
    }

    fn loss(&self) -> Option<&Error> {
        self.context.health.loss()
    }

    fn look_for_fault(&self, library: &str) -> Result<()> {
        self.context.look_for_fault(library)
    }

    fn with_context(&self, work: &mut dyn FnMut()) -> Result<()> {
        self.context.call("cuCtxSetCurrent", || {
            work();
            status::SUCCESS
        })
    }

    fn drop_in_background(&self, value: Box<dyn Send>) {
        release::spawn(self.context.device, move || drop(value));
    }

    fn admit(&self, peer: &dyn DeviceBackend) -> Result<()> {
        self.pages.admit(&crate::backend::downcast::<Self>(peer)?.context)
    }

    fn is_pinned(&self, start: DeviceAddress, bytes: usize) -> bool {
        use CUpointer_attribute::*;
        let get = |attribute| {
            let mut value = 0u64;
            let out = (&raw mut value).cast();
            // SAFETY: the driver writes at most 8 bytes for these attributes.
            unsafe { call!(self.context, cuPointerGetAttribute(out, attribute, start.get())) }
                .map(|()| value)
        };
        // The driver refuses an address that it does not know, and one that the host cannot reach.
        get(CU_POINTER_ATTRIBUTE_HOST_POINTER)
            .and_then(|_| {
                Ok(get(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)?
                    + get(CU_POINTER_ATTRIBUTE_RANGE_SIZE)?)
            })
            .is_ok_and(|end| start.offset(bytes).get() <= end)
    }

    fn allocate(&self, bytes: usize) -> Result<DeviceAddress> {
        let mut address = 0;
        // SAFETY: the driver writes one address.
        let mut allocate = || unsafe { call!(self.context, cuMemAlloc_v2(&mut address, bytes)) };
        self.obtain(|| allocate().map_err(status::blame_the_size).map_err(recognise_exhaustion))?;
        Ok(DeviceAddress::new(address))
    }

    unsafe fn free(&self, address: DeviceAddress, _: usize) {
        // SAFETY: the caller gives up an allocation of ours.
        self.context.dispose(|| unsafe { driver::cuMemFree_v2(address.get()) });
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<NonNull<u8>> {
        let mut start = null_mut();
        // SAFETY: the driver writes one pointer.
        unsafe { call!(self.context, cuMemHostAlloc(&mut start, bytes, CU_MEMHOSTALLOC_PORTABLE)) }
            .map_err(status::blame_the_size)
            .map_err(recognise_exhaustion)?;
        let start = NonNull::new(start.cast::<u8>())
            .ok_or_else(|| Error::new(Code::Internal, "cuMemHostAlloc gave a null pointer"))?;
        // SAFETY: the bytes were just allocated.
        unsafe { start.write_bytes(0, bytes) };
        Ok(start)
    }

    unsafe fn free_pinned(&self, pointer: NonNull<u8>, _: usize) {
        // SAFETY: the caller gives up an allocation of ours.
        self.context.dispose(|| unsafe { driver::cuMemFreeHost(pointer.as_ptr().cast()) });
    }

    fn reserve(&self, bytes: usize) -> Result<DeviceAddress> {
        self.pages.reserve(bytes)
    }

    unsafe fn release(&self, address: DeviceAddress, bytes: usize) {
        // SAFETY: the caller's contract.
        unsafe { self.pages.release(address, bytes) }
    }

    unsafe fn commit(
        &self,
        address: DeviceAddress,
        bytes: usize,
        mapping_bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        self.obtain(|| unsafe { self.pages.commit(address, bytes, mapping_bytes) })
    }

    unsafe fn decommit(&self, address: DeviceAddress, bytes: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.pages.decommit(address, bytes) }
    }

    fn create_stream(&self, priority: Priority) -> Result<Box<dyn StreamBackend>> {
        Ok(Box::new(CudaStream::create(&self.context, priority)?))
    }

    unsafe fn wrap_stream(&self, handle: *mut c_void) -> Result<Box<dyn StreamBackend>> {
        // SAFETY: the caller vouches for the handle.
        Ok(Box::new(unsafe { CudaStream::borrow(&self.context, handle.cast()) }?))
    }

    fn begin_capture(&self) -> Result<Box<dyn StreamBackend>> {
        Ok(Box::new(CudaStream::capturing(&self.context)?))
    }

    fn begin_building(&self) -> Result<Box<dyn StreamBackend>> {
        Ok(Box::new(GraphBuilder::new(&self.context)?))
    }

    fn create_event(&self, timed: bool) -> Result<Box<dyn EventBackend>> {
        Ok(Box::new(CudaEvent::new(&self.context, timed)?))
    }

    unsafe fn load_module(&self, image: Image<'_>) -> Result<Box<dyn ModuleBackend>> {
        let max_shared_bytes = self.description.max_shared_bytes;
        // SAFETY: the caller vouches for the image.
        Ok(Box::new(unsafe { CudaModule::load(&self.context, image, max_shared_bytes) }?))
    }
}
