use std::fmt;

/// An opaque handle of the C API. The upper bits name its lease, and none is ever used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle(pub u64);

impl Handle {
    pub const NULL: Self = Self(0);
    pub const LEASE_SHIFT: u32 = 36;

    pub fn lease(self) -> u64 {
        self.0 >> Self::LEASE_SHIFT
    }
}

pub const CU_STREAM_LEGACY: Handle = Handle(1);
pub const CU_STREAM_PER_THREAD: Handle = Handle(2);

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}
