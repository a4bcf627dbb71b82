//! A host device: a memory budget and a list of streams.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use se_base::sync::Mutex;
use se_base::sync::atomic::{AtomicUsize, Ordering};

use super::event::HostEvent;
use super::pages::{self, PAGE_SIZE};
use super::progress::Progress;
#[cfg(feature = "ptx")]
use super::ptx::PtxModule;
use super::stream::HostStream;
use crate::backend::{DeviceBackend, EventBackend, Image, ModuleBackend, StreamBackend};
use crate::{Code, DeviceAddress, DeviceDescription, Error, Priority, Result};

pub(super) struct HostDevice {
    limit: usize,
    used: AtomicUsize,
    /// A worker keeps its entry alive until it has run out of work.
    streams: Mutex<Vec<Weak<Progress>>>,
}

impl HostDevice {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, used: AtomicUsize::new(0), streams: Mutex::default() }
    }

    /// Runs `obtain` if the budget has room for `bytes` more, and charges them if it succeeds.
    fn charged<T>(&self, bytes: usize, obtain: impl FnOnce() -> Result<T>) -> Result<T> {
        let within_limit = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= self.limit);
        self.used.try_update(Ordering::Relaxed, Ordering::Relaxed, within_limit).map_err(
            |used| {
                let message = format!("{used} of the device's {} bytes are in use", self.limit);
                Error::new(Code::ResourceExhausted, message)
            },
        )?;
        obtain().inspect_err(|_| self.refund(bytes))
    }

    fn refund(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Ordering::Relaxed);
    }
}

impl DeviceBackend for HostDevice {
    fn description(&self) -> DeviceDescription {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        // Launch limits are a typical GPU's, so that a mistake shows here before it does on one.
        DeviceDescription {
            name: "host threads".into(),
            total_memory: self.limit,
            compute_capability: None,
            pci_bus_id: None,
            multiprocessors: threads.try_into().unwrap_or(u32::MAX),
            warp_size: 32,
            max_block_threads: 1024,
            max_block: [1024, 1024, 64],
            max_grid: [i32::MAX as u32, 65535, 65535],
            max_shared_bytes: 227 << 10,
            // Miri cannot reserve addresses.
            page_size: (!cfg!(miri)).then_some(PAGE_SIZE),
        }
    }

    fn free_memory(&self) -> Result<usize> {
        Ok(self.limit - self.used.load(Ordering::Relaxed))
    }

    fn synchronize(&self) -> Result<()> {
        let streams: Vec<_> = self.streams.lock().iter().filter_map(Weak::upgrade).collect();
        streams.iter().try_for_each(|stream| stream.end().wait().map(drop))
    }

    fn allocate(&self, bytes: usize) -> Result<DeviceAddress> {
        let start = self.charged(bytes, || pages::allocate_zeroed(bytes))?;
        Ok(DeviceAddress::from_ptr(start.as_ptr()))
    }

    unsafe fn free(&self, address: DeviceAddress, bytes: usize) {
        // SAFETY: the caller gives up an allocation of ours.
        unsafe { pages::unmap(address.as_ptr(), bytes) };
        self.refund(bytes);
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<NonNull<u8>> {
        // Copies are made by the CPU, so nothing needs locking in place.
        pages::allocate_zeroed(bytes)
    }

    unsafe fn free_pinned(&self, pointer: NonNull<u8>, bytes: usize) {
        // SAFETY: the caller gives up an allocation of ours.
        unsafe { pages::unmap(pointer.as_ptr(), bytes) }
    }

    fn reserve(&self, bytes: usize) -> Result<DeviceAddress> {
        Ok(DeviceAddress::from_ptr(pages::reserve(bytes)?.as_ptr()))
    }

    unsafe fn release(&self, address: DeviceAddress, bytes: usize) {
        // SAFETY: the caller gives up a reservation of ours.
        unsafe { pages::unmap(address.as_ptr(), bytes) }
    }

    unsafe fn commit(&self, address: DeviceAddress, bytes: usize, _: usize) -> Result<()> {
        // SAFETY: the caller reserved the range.
        self.charged(bytes, || unsafe { pages::commit(address.as_ptr(), bytes) })
    }

    unsafe fn decommit(&self, address: DeviceAddress, bytes: usize) -> Result<()> {
        // SAFETY: the caller reserved the pages, and says that they are idle.
        unsafe { pages::decommit(address.as_ptr(), bytes) }.map(|()| self.refund(bytes))
    }

    fn create_stream(&self, _: Priority) -> Result<Box<dyn StreamBackend>> {
        let stream = HostStream::running()?;
        let mut streams = self.streams.lock();
        if streams.len() == streams.capacity() {
            streams.retain(|stream| stream.strong_count() > 0);
        }
        streams.push(Arc::downgrade(stream.progress()));
        Ok(Box::new(stream))
    }

    unsafe fn wrap_stream(&self, _: *mut c_void) -> Result<Box<dyn StreamBackend>> {
        Err(Error::new(Code::Unimplemented, "the host platform has no native streams to borrow"))
    }

    fn begin_capture(&self) -> Result<Box<dyn StreamBackend>> {
        Ok(Box::new(HostStream::capturing()))
    }

    fn create_event(&self, timed: bool) -> Result<Box<dyn EventBackend>> {
        Ok(Box::new(HostEvent::new(timed)))
    }

    unsafe fn load_module(&self, image: Image<'_>) -> Result<Box<dyn ModuleBackend>> {
        let refusal = match image {
            #[cfg(feature = "ptx")]
            Image::Ptx(text) => {
                return Ok(Box::new(PtxModule::load(text.as_str(), self.description())?));
            }
            #[cfg(not(feature = "ptx"))]
            Image::Ptx(_) => "to run PTX on the host platform, enable the `ptx` or `cuda` feature",
            Image::Binary(_) => "the host platform runs PTX text, not a cubin or a fatbin",
        };
        Err(Error::new(Code::Unimplemented, refusal))
    }
}
