//! The simulator as a program meets it: through the driver's C API, loaded by name.

#[macro_use]
mod driver;

mod blocks;
mod built_graphs;
mod checker;
mod child;
mod command;
mod contexts;
mod cudarc_client;
mod graphs;
mod heap;
mod kernels;
mod leases;
mod library;
mod linking;
mod memory;
mod modes;
mod nccl;
mod pinned;
mod pitched;
mod streams;
