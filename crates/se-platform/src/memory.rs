//! Allocations taken straight from a driver.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use crate::{Code, DeviceAddress, Error, Result, StreamExecutor};

impl StreamExecutor {
    /// Takes device memory straight from the driver, which is slow. Its contents are arbitrary.
    ///
    /// # Errors
    /// `ResourceExhausted`, with the size and the device, or the driver's error.
    pub fn allocate(&self, bytes: usize) -> Result<DeviceMemory> {
        let address = match bytes {
            0 => DeviceAddress::NULL,
            _ => self
                .check_request(bytes)
                .and_then(|()| self.backend().allocate(bytes))
                .map_err(|error| error.context(format!("allocating {bytes} bytes on {self}")))?,
        };
        Ok(DeviceMemory { executor: self.clone(), address, bytes })
    }

    /// Under the simulated driver, the function that an allocator calls with the address and the
    /// requested size of each block that it hands out, so that an overrun into another block is found.
    pub fn block_observer(&self) -> Option<fn(DeviceAddress, usize)> {
        self.backend().block_observer()
    }

    /// Takes zeroed, page-locked host memory straight from the driver, which is slow.
    ///
    /// # Errors
    /// `ResourceExhausted`, with the size, or the driver's error.
    pub fn allocate_pinned(&self, bytes: usize) -> Result<PinnedMemory> {
        let pointer = match bytes {
            0 => NonNull::dangling(),
            _ => self
                .check_request(bytes)
                .and_then(|()| self.backend().allocate_pinned(bytes))
                .map_err(|error| error.context(format!("pinning {bytes} bytes for {self}")))?,
        };
        Ok(PinnedMemory { executor: self.clone(), pointer, bytes })
    }

    fn check_request(&self, bytes: usize) -> Result<()> {
        self.check_process()?;
        if isize::try_from(bytes).is_ok() {
            return Ok(());
        }
        Err(Error::new(Code::ResourceExhausted, "that is more than can be addressed"))
    }
}

/// Device memory, aligned to at least 256 bytes. Dropping it frees it, which may block.
#[derive(Debug)]
pub struct DeviceMemory {
    executor: StreamExecutor,
    address: DeviceAddress,
    bytes: usize,
}

impl DeviceMemory {
    /// Where it starts.
    pub fn address(&self) -> DeviceAddress {
        self.address
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.bytes
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        if self.bytes > 0 {
            // SAFETY: we own the allocation, and whoever queued work on it promised to keep it alive.
            unsafe { self.executor.backend().free(self.address, self.bytes) }
        }
    }
}

/// Page-locked host memory, aligned to at least 256 bytes. Dropping it frees it, which may block.
///
/// Every device of the platform can copy to and from it.
pub struct PinnedMemory {
    executor: StreamExecutor,
    pointer: NonNull<u8>,
    bytes: usize,
}

// SAFETY: it owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for PinnedMemory {}
// SAFETY: as above.
unsafe impl Sync for PinnedMemory {}

impl PinnedMemory {
    /// Where it starts. Unlike the slice's pointer, this borrows nothing.
    pub fn address(&self) -> DeviceAddress {
        if self.bytes == 0 {
            DeviceAddress::NULL
        } else {
            DeviceAddress::from_ptr(self.pointer.as_ptr())
        }
    }
}

impl Deref for PinnedMemory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: we own these initialised bytes, and whoever queued a copy into them promised that
        // nothing would look until it is done.
        unsafe { std::slice::from_raw_parts(self.pointer.as_ptr(), self.bytes) }
    }
}

impl DerefMut for PinnedMemory {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.pointer.as_ptr(), self.bytes) }
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        if self.bytes > 0 {
            // SAFETY: we own the allocation, and whoever queued work on it promised to keep it alive.
            unsafe { self.executor.backend().free_pinned(self.pointer, self.bytes) }
        }
    }
}

impl fmt::Debug for PinnedMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PinnedMemory({} bytes at {:?})", self.bytes, self.address())
    }
}
