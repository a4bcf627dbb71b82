//! Runs CUDA kernels on the CPU by interpreting their PTX.

#![forbid(unsafe_code)]

mod decode;
mod error;
mod exec;
mod float;
mod ir;
mod launch;
mod limits;
mod memory;
mod module;
mod parse;
mod types;

pub use error::{Fault, FaultKind, ParseError, ParseErrorKind};
pub use launch::{Launch, Stats};
pub use memory::{Access, FlatMemory, GlobalMemory, IllegalAddress};
pub use module::{Kernel, Module, Param, Variable};
