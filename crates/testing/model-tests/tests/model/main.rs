//! The public API on the host platform, with every thread of the runtime under shuttle.
//!
//! `cargo xtask model-check` runs these, and no other build has them. A schedule fails if an
//! assertion does, if it deadlocks, or if any thread is left once everything has been dropped.
//!
//! Shuttle treats every atomic as sequentially consistent and does not switch threads at an `Arc`'s
//! counts, so weaker orderings are beyond these tests. So is the CUDA backend.

#![cfg(shuttle)]
#![forbid(unsafe_code)]

mod allocator;
mod buffers;
mod completions;
mod departures;
mod executions;
mod explore;
mod handles;
mod host_stream;
mod queues;
mod support;
