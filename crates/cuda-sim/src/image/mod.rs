//! Reads the three forms of a module: PTX text, a cubin, and a fatbin that holds either.

#![forbid(unsafe_code)]

mod cubin;
mod fatbin;

use std::ops::Range;
use std::sync::Arc;

pub use cubin::{ELF_HEADER, ELF_MAGIC, cubin_len};
pub use fatbin::{FATBIN_HEADER, FATBIN_MAGIC, WRAPPER_MAGIC, fatbin_len};
use ptx_vm::ParseErrorKind;

use crate::code::Code;

pub struct Image {
    pub kernels: Vec<Signature>,
    pub variables: Vec<Variable>,
}

pub struct Signature {
    pub name: String,
    /// Where each parameter lies in the packed arguments.
    pub layout: Arc<[Range<usize>]>,
    pub static_shared: u32,
    pub max_threads: Option<u32>,
    pub required_block: Option<[u32; 3]>,
    /// `None` for machine code.
    pub code: Option<ptx_vm::Kernel>,
}

pub struct Variable {
    pub name: String,
    pub size: u64,
    pub align: u64,
    initializer: Initializer,
}

enum Initializer {
    Ptx(ptx_vm::Variable),
    Bytes(Vec<u8>),
}

pub struct Rejection {
    pub code: Code,
    pub reason: String,
}

impl Variable {
    /// The start of its contents, given where all the module's variables lie. The rest is zero.
    pub fn contents(&self, addresses: &[u64]) -> Vec<u8> {
        match &self.initializer {
            Initializer::Ptx(variable) => variable.initial_bytes(addresses),
            Initializer::Bytes(bytes) => bytes.clone(),
        }
    }
}

impl Image {
    pub fn read(bytes: &[u8]) -> Result<Self, Rejection> {
        if bytes.starts_with(&FATBIN_MAGIC) {
            fatbin::read(bytes)
        } else if bytes.starts_with(&ELF_MAGIC) {
            cubin::read(bytes)
        } else {
            Self::from_ptx(bytes)
        }
    }

    fn from_ptx(bytes: &[u8]) -> Result<Self, Rejection> {
        let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        let text =
            str::from_utf8(text).map_err(|_| invalid("it is neither PTX, a cubin nor a fatbin"))?;
        let module = ptx_vm::Module::parse(text).map_err(|error| {
            let code = match error.kind() {
                ParseErrorKind::VersionTooNew => Code::UNSUPPORTED_PTX_VERSION,
                _ => Code::INVALID_PTX,
            };
            Rejection { code, reason: error.to_string() }
        })?;
        let kernels = module.kernels().iter().map(|kernel| Signature {
            name: kernel.name().to_owned(),
            layout: kernel
                .params()
                .iter()
                .map(|param| param.offset()..param.offset() + param.size())
                .collect(),
            static_shared: kernel.static_shared_bytes() as u32,
            max_threads: kernel.max_threads_per_block(),
            required_block: kernel.required_block(),
            code: Some(kernel.clone()),
        });
        let variables = module.variables().iter().map(|variable| Variable {
            name: variable.name().to_owned(),
            size: variable.size() as u64,
            align: variable.align() as u64,
            initializer: Initializer::Ptx(variable.clone()),
        });
        Ok(Self { kernels: kernels.collect(), variables: variables.collect() })
    }
}

fn invalid(reason: impl std::fmt::Display) -> Rejection {
    Rejection { code: Code::INVALID_IMAGE, reason: format!("invalid image: {reason}") }
}

/// The little-endian number in the `width` bytes at `offset`.
fn number(bytes: &[u8], offset: usize, width: usize) -> Option<usize> {
    let digits = bytes.get(offset..)?.get(..width)?;
    Some(digits.iter().rev().fold(0, |value, &digit| value << 8 | usize::from(digit)))
}
