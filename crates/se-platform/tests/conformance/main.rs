//! What every backend must do, and what the CUDA backend owes the driver.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "every test keeps its memory alive, and to itself, until it has waited for the work"
)]

#[cfg(feature = "cuda")]
mod binaries;
mod capture;
mod devices;
#[cfg(feature = "cuda")]
mod driver_calls;
#[cfg(feature = "cuda")]
mod driver_failures;
mod events;
mod faults;
mod host_functions;
#[cfg(feature = "cuda")]
mod interop;
mod launches;
mod memory;
mod modules;
mod pages;
mod process;
mod streams;
mod support;
