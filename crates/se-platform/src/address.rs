//! Addresses in device memory.

use std::fmt;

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
    pub const fn new(address: u64) -> Self {
        Self(address)
    }

    /// The address as a number.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// The address `bytes` further on.
    #[must_use]
    pub const fn offset(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes as u64))
    }

    /// The address of host memory, which is how pinned memory is known to a device.
    pub fn from_ptr(pointer: *const u8) -> Self {
        Self(pointer.expose_provenance() as u64)
    }

    /// The address as a pointer. The host can follow it only to pinned or host-platform memory.
    pub fn as_ptr(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.0 as usize)
    }
}

impl fmt::Debug for DeviceAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}
