//! Compiled kernels against references written in Rust, and the interpreter against bad input.

mod allocation;
mod damage;
mod embedding;
mod faults;
mod harness;
mod hazards;
mod host_threads;
mod indices;
mod instructions;
mod language;
mod libraries;
mod matrices;
mod numeric;
mod parallel;
mod parsing;
mod rounding;
