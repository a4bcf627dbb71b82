//! A simulated CUDA driver that runs GPU programs on the CPU and finds their stream bugs.
//!
//! Start with [`Lease`].

mod api;
mod calls;
mod checker;
mod code;
mod engine;
mod error;
mod finding;
mod image;
mod kernel;
mod lease;
mod log;
mod memory;
mod options;
mod process;
mod registry;
mod resources;
mod shim;
mod world;

#[doc(hidden)]
pub use api::{ENTRIES, Entry};
pub use calls::{Call, Calls, Trigger};
pub use error::Error;
pub use finding::{Finding, Kind, Leak, Operation};
pub use kernel::Kernel;
pub use lease::{Gate, Lease};
pub use options::{Builder, Mode};
