//! A simulated CUDA driver that runs GPU programs on the CPU and finds their races and memory bugs.
//!
//! For a program in any language, `cargo install cuda-sim` gives [the command](#the-command). In a Rust
//! test, take a [`Lease`] before the first CUDA call and use the device it names. Any code that loads
//! `libcuda.so.1` at run time, here cudarc, then talks to the simulator:
//!
//! ```
//! use cudarc::driver::CudaContext;
//!
//! let lease = cuda_sim::Lease::new()?;
//! let context = CudaContext::new(lease.ordinal())?;
//!
//! let stream = context.new_stream()?;
//! let buffer = stream.clone_htod(&[1.0_f32, 2.0])?;
//! assert_eq!(stream.clone_dtoh(&buffer)?, [1.0, 2.0]);
//!
//! lease.assert_clean();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! This crate owns the driver API: devices, contexts, memory, streams, events, modules and graphs. It
//! also has NCCL's collectives and, under the command, the runtime API. Functions beyond those answer
//! `CUDA_ERROR_NOT_SUPPORTED` and say so. Kernels run on the interpreter in [`ptx_vm`], or as Rust
//! [stand-ins](Lease::stand_in). It needs Linux, on x86-64 or AArch64.
//!
//! # The schedule
//!
//! Work runs on another thread, in an order that the [seed](Builder::seed) picks, and that is the same
//! each time for a program that submits from one thread. Copies to and from the host run as late as
//! they can: when something waits for them or polls them. Fresh memory holds `0xff` in every byte.
//!
//! # The checker
//!
//! It follows the order that streams, events and host waits establish, and the bytes that each copy
//! and kernel touched. So a race is a [`Finding`] under every seed, whatever order the two
//! operations happened to run in. Findings go to stderr, and as JSON lines to the file named by
//! `CUDA_SIM_REPORT`.
//!
//! A driver cannot see how host threads synchronize, so the host is one clock: whatever any thread
//! has seen complete, by a wait, a successful query or a host function, precedes everything that
//! is submitted afterwards. Until then the pages of a pinned download are protected, and the bytes of
//! an upload are watched, so that the host's using them early is a finding too. [`Kind`] lists the rest.
//!
//! # The command
//!
//! `cuda-sim run [--seeds N] [--devices N] [--memory SIZE] -- PROGRAM` runs any program on the simulator,
//! prints each finding once, and then exits with status 70. It also serves as a Cargo runner. Its
//! options go to the program as environment variables, and the default feature `command` builds it.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `CUDA_SIM_SEED` | The [seed](Builder::seed) | 0 |
//! | `CUDA_SIM_DEVICES` | The number of devices | 1 |
//! | `CUDA_SIM_MEMORY` | Bytes per device | 4 GiB |
//! | `CUDA_SIM_MODES` | [`Mode`]s, as in `blocking-free,shared-queue` | none |
//! | `CUDA_SIM_NCCL_TIMEOUT` | The [NCCL timeout](Builder::nccl_timeout), in seconds | 120 |
//! | `CUDA_SIM_QUEUE_DEPTH` | The [queue depth](Builder::queue_depth) | none |
//! | `CUDA_SIM_SHARED_PAGES` | 1 guards a download even in a page that holds other data | 0 |
//! | `CUDA_SIM_FREE_WAITS` | 0 keeps `cuMemFree` from waiting for the device, as under a [`Lease`] | 1 |
//! | `CUDA_SIM_STRICT` | 1 ends the process with status 70 at the first finding | 0 |
//! | `CUDA_SIM_LEAKS` | 1 reports each leak at exit, as a `contract` finding | 0 |

mod api;
mod calls;
mod checker;
mod code;
mod engine;
mod error;
mod finding;
mod handle;
mod image;
mod lease;
mod log;
mod memory;
mod memory_file;
mod nccl;
mod options;
mod params;
mod process;
mod registry;
mod shim;
#[cfg(test)]
mod tests;

pub use bytemuck::Pod;
pub use calls::{Call, Calls, Trigger};
pub use engine::Kernel;
pub use error::Error;
pub use finding::{Finding, Kind, Leak, Operation, Source};
pub use lease::{Gate, Lease};
pub use options::{Builder, MappingQuirk, Mode};

/// For the command, and for comparing the simulator with a real driver. It is not public API.
#[doc(hidden)]
pub mod __private {
    pub use crate::api::{ENTRIES, Entry, SYMBOLS};
    pub use crate::log::{COLLECT, FINDING_STATUS, Record};
    pub use crate::shim::{PRELOAD, SHIMS, Shim, resolve};
}
