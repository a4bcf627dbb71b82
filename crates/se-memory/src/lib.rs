//! Streams and buffers that cannot race the device, and the allocators beneath them.
//!
//! ```
//! use se_memory::{Device, HostKernel, LaunchDims, Platform};
//!
//! let device = Device::new(Platform::host().executor(0)?);
//! let (uploads, compute) = (device.create_stream()?, device.create_stream()?);
//! let scale = HostKernel::new("scale", |by: f32, x: &[f32], y: &mut [f32]| {
//!     y.iter_mut().zip(x).for_each(|(y, x)| *y = by * x);
//! });
//!
//! let x = uploads.upload(&[1.0f32, 2.0, 3.0])?;
//! let mut y = compute.allocate::<f32>(3)?;
//! // The launch waits for the upload on the other stream, and `x` outlives it, unasked.
//! compute.launch_host(&scale, LaunchDims::linear(3), (10.0f32, &x, y.as_output()))?;
//! drop(x);
//! assert_eq!(compute.download(&y)?, [10.0, 20.0, 30.0]);
//! # Ok::<(), se_memory::Error>(())
//! ```
//!
//! This crate owns order and lifetime, once for every backend:
//!
//! - A buffer remembers its last write and the reads since. A [`Stream`] that uses it inserts the
//!   waits that are needed and no others. Writes take `&mut`, and reads take `&`.
//! - Dropping a buffer never blocks. Its memory is reused only after its work, in stream order.
//! - Memory that nothing wrote cannot be read, and the failure of a write reaches every reader.
//! - Nothing depends on a destructor: `mem::forget` leaks, and no more.
//!
//! A [`Communicator`] exchanges buffers between devices, in stream order like any other operation.
//!
//! Talking to drivers is left to `se-platform`, whose common types are re-exported here. Shapes,
//! executions and queues are left to the `xla-*` crates. The `ptx` feature runs PTX on the host
//! platform, `cuda` adds that and the CUDA backend, `nvrtc` compiles CUDA C++, `blas` multiplies
//! matrices, and `cudarc` and `dlpack` each add a module under `interop`. [`kernel!`] makes launching a
//! GPU kernel safe. [`recording`] shows what streams did.

pub mod allocator;
mod arguments;
mod buffer;
mod device;
mod event;
mod graph;
#[cfg(any(feature = "cudarc", feature = "dlpack"))]
pub mod interop;
#[cfg(doctest)]
mod misuse;
mod order;
mod profiler;
pub mod recording;
mod rejected;
mod storage;
mod stream;
pub mod typed;

pub use bytemuck::{self, Pod};
pub use half::{bf16, f16};
pub use se_platform::{
    self, Code, CommunicatorId, CommunicatorOptions, DeviceAddress, Element, Error, HostKernel,
    HostOptions, Kernel, LaunchDims, Module, Platform, PlatformKind, Priority, Rank, RawStream,
    Reduction, Result, StreamExecutor, Value,
};
#[cfg(feature = "nvrtc")]
pub use se_platform::{Compiled, CudaSource, Nvrtc};
#[cfg(feature = "blas")]
pub use se_platform::{Gemm, GemmElement};

pub use self::arguments::{ArgumentList, Arguments, Indirect, Output, Unordered, ValueList};
pub use self::buffer::{
    Buffer, DeviceBuffer, OnDevice, Pinned, PinnedBuffer, PinnedWriter, Route, Space, View, ViewMut,
};
pub use self::device::{Device, DeviceOptions};
pub use self::event::{Completion, Event};
pub use self::graph::{BufferSet, BufferVisitor, Graph, SharedBufferSet};
pub use self::rejected::Rejected;
#[cfg(feature = "blas")]
pub use self::stream::Blas;
pub use self::stream::{
    Collective, Communicator, PooledStream, Stream, StreamPool, TemporaryDeviceMemory,
    TemporaryKey, TemporaryMemoryManager,
};
