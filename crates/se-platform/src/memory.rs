//! Allocations taken straight from a driver.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use crate::{Code, Error, Result, StreamExecutor};

/// An address in device memory. It owns nothing.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, bytemuck::Pod, bytemuck::Zeroable,
)]
#[repr(transparent)]
pub struct DeviceAddress(u64);

impl DeviceAddress {
    /// The address of every empty allocation.
    pub const NULL: Self = Self(0);

    /// Wraps a `CUdeviceptr`, or the address of a pointer on the host platform.
    #[inline]
    pub const fn new(address: u64) -> Self {
        Self(address)
    }

    /// The address as a number.
    #[inline]
    pub const fn get(self) -> u64 {
        self.0
    }

    /// The address `bytes` further on.
    #[inline]
    #[must_use]
    pub const fn offset(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes as u64))
    }

    /// The address of host memory, which is how pinned memory is known to a device.
    #[inline]
    pub fn from_ptr(pointer: *const u8) -> Self {
        Self(pointer.expose_provenance() as u64)
    }

    /// The address as a pointer. The host can follow it only to pinned or host-platform memory.
    #[inline]
    pub fn as_ptr(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.0 as usize)
    }
}

impl fmt::Debug for DeviceAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

fn check_addressable(bytes: usize) -> Result<()> {
    if isize::try_from(bytes).is_ok() {
        return Ok(());
    }
    Err(Error::new(Code::ResourceExhausted, "that is more than can be addressed"))
}

/// Device memory, aligned to at least 256 bytes. Dropping it frees it, which may block.
#[derive(Debug)]
pub struct DeviceMemory {
    executor: StreamExecutor,
    address: DeviceAddress,
    bytes: usize,
}

impl DeviceMemory {
    pub(crate) fn new(executor: &StreamExecutor, bytes: usize) -> Result<Self> {
        let address = match bytes {
            0 => DeviceAddress::NULL,
            _ => {
                check_addressable(bytes).and_then(|()| executor.backend().allocate(bytes)).map_err(
                    |error| error.context(format!("allocating {bytes} bytes on {executor}")),
                )?
            }
        };
        Ok(Self { executor: executor.clone(), address, bytes })
    }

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
    pub(crate) fn new(executor: &StreamExecutor, bytes: usize) -> Result<Self> {
        let pointer = match bytes {
            0 => NonNull::dangling(),
            _ => check_addressable(bytes)
                .and_then(|()| executor.backend().allocate_pinned(bytes))
                .map_err(|error| error.context(format!("pinning {bytes} bytes for {executor}")))?,
        };
        Ok(Self { executor: executor.clone(), pointer, bytes })
    }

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
