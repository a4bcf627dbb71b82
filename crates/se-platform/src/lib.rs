//! Devices, raw streams, events, memory and kernels, alike on every backend.
//!
//! ```
//! use se_platform::{Access, HostKernel, LaunchDims, Platform, Priority, RawArguments};
//!
//! let device = Platform::host().executor(0)?;
//! let stream = device.create_stream(Priority::Normal)?;
//! let memory = device.allocate(16)?;
//! let mut result = device.allocate_pinned(16)?;
//!
//! let count = HostKernel::new("count", |first: u8, out: &mut [u8]| {
//!     out.iter_mut().zip(first..).for_each(|(slot, value)| *slot = value);
//! });
//! let mut arguments = RawArguments::new();
//! arguments.push_value(&[10]);
//! arguments.push_memory(memory.address(), 16, Access::Overwrite);
//!
//! // SAFETY: both allocations outlive the wait, and nothing else touches them before it.
//! unsafe {
//!     stream.launch(&count, LaunchDims::single(), &arguments)?;
//!     stream.copy_to_host(memory.address(), result.as_mut_ptr(), 16)?;
//! }
//! stream.synchronize()?;
//! assert_eq!(result[..3], [10, 11, 12]);
//! # Ok::<(), se_platform::Error>(())
//! ```
//!
//! This crate owns the two backends, the checks that need no history (sizes, launch limits, kernel
//! signatures). It does not know how long queued work
//! needs its memory, so calls that queue work are `unsafe`. The `se-memory` crate tracks that, and
//! is where most programs should start.
//!
//! | Backend | Feature | Streams | Kernels |
//! |---|---|---|---|
//! | [`Platform::host`] | always there | one worker thread each | Rust functions ([`HostKernel`]), and PTX with the `ptx` feature |
//! | [`Platform::cuda`] | `cuda`, which includes `ptx` | non-blocking streams of the primary context | PTX, cubin, fatbin |
//!
//! The `nvrtc` feature adds `Nvrtc`, which compiles CUDA C++ for a device of either.
//!
//! A [`RawCommunicator`] exchanges data between devices: through NCCL on CUDA, and on the host within
//! one process or, with the `mpi` feature, through MPI. Both libraries are loaded only when needed.
//!
//! Any thread may call anything: there is no context to bind. A request for zero bytes, or a launch
//! of an empty grid, succeeds and reaches no driver.
//!
//! # CUDA
//!
//! The driver is loaded by [`Platform::cuda`], so one binary starts with or without it. Two
//! environment variables matter at build time, and can go under `[env]` in `.cargo/config.toml`:
//!
//! | Variable | Use |
//! |---|---|
//! | `CUDA_LIBRARY_PATH=/` | On a machine with no CUDA toolkit, which `cust` otherwise demands |
//! | `SE_PLATFORM_LINK_DRIVER=1` | Links `libcuda.so` in the ordinary way, for a program with other code that links it |
//!
//! Each call makes the device's primary context current and then restores the thread's own. A
//! thread that had none keeps ours, which saves it two driver calls each time. Once the process has
//! begun to run its exit handlers, calls fail with [`Code::Unavailable`] and drops do nothing.
//!
//! While other code captures a stream in CUDA's global mode, the driver refuses to allocate, poll or
//! wait on any thread, and spoils that capture. The runtime's completion threads are exempt
//! while they sleep on an event. Captures begun here are relaxed, and forbid none of that.

mod address;
mod arguments;
mod backend;
#[cfg(feature = "blas")]
mod blas;
mod collective;
mod communicator;
#[cfg(feature = "cuda")]
mod cuda;
mod description;
mod dims;
mod event;
mod executor;
mod graph;
mod host;
mod host_function;
mod kernel;
mod memory;
mod module;
#[cfg(feature = "nvrtc")]
mod nvrtc;
mod paged;
mod parameter;
mod platform;
mod priority;
mod process;
mod rank;
mod signature;
mod status;
mod stream;

pub use address::DeviceAddress;
pub use arguments::{Access, RawArguments, Value};
#[cfg(feature = "blas")]
pub use blas::{Gemm, GemmElement, RawBlas};
pub use bytemuck::{self, Pod};
pub use collective::{
    CollectiveChannel, CollectiveKind, CollectiveSignature, Element, ElementType, RawCollective,
    Reduction,
};
pub use communicator::{CommunicatorId, CommunicatorOptions, RawCommunicator, RawGroupPart};
pub use description::{DeviceDescription, PlatformKind};
pub use dims::LaunchDims;
pub use event::RawEvent;
pub use executor::StreamExecutor;
pub use graph::{RawCapture, RawGraph};
pub use host::HostOptions;
pub use host_function::{HostFunction, HostParameter, HostReturn};
pub use kernel::{HostKernel, Kernel};
pub use memory::{DeviceMemory, PinnedMemory};
pub use module::Module;
#[cfg(feature = "nvrtc")]
pub use nvrtc::{Compiled, CudaSource, Nvrtc};
pub use paged::AddressRange;
pub use parameter::Parameter;
pub use platform::{Discovery, Platform};
pub use priority::Priority;
pub use rank::Rank;
pub use se_base::{Code, Error, Result};
pub use status::{Status, StreamHealth};
pub use stream::RawStream;
