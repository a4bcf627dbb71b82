//! A two-layer network, and a job that streams rows through it.
//!
//! Start at `pipeline.rs`, which wires the queues to an execution, and `model.rs`, which is what the
//! execution runs. `examples/classify` is the command line.

#![allow(
    missing_docs,
    missing_debug_implementations,
    clippy::missing_errors_doc,
    reason = "an example"
)]

pub mod dense;
pub mod digits;
pub mod model;
pub mod pipeline;
