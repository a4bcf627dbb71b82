//! Runs CUDA kernels on the CPU by interpreting their PTX.

#![forbid(unsafe_code)]

mod error;
mod launch;
mod memory;
mod module;

pub use error::{Fault, FaultKind, ParseError, ParseErrorKind};
pub use launch::{Launch, Stats};
pub use memory::{Access, FlatMemory, GlobalMemory, IllegalAddress};
pub use module::{Kernel, Module, Param, Variable};
