//! Working with other GPU libraries. Each module has a cargo feature of its name.
//!
//! For any other library there are [`Device::wrap_stream`](crate::Device::wrap_stream),
//! [`Device::adopt`](crate::Device::adopt) and [`Stream::foreign`](crate::Stream::foreign).

#[cfg(feature = "cudarc")]
pub mod cudarc;
#[cfg(feature = "dlpack")]
pub mod dlpack;
