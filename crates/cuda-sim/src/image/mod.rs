//! Reads the three forms of a module: PTX text, a cubin, and a fatbin that holds either.

#![forbid(unsafe_code)]

mod cubin;
mod fatbin;
mod items;
mod link;

use std::ffi::CString;
use std::ops::Range;
use std::sync::Arc;

pub use cubin::{ELF_HEADER, ELF_MAGIC, cubin_len};
pub use fatbin::{FATBIN_HEADER, FATBIN_MAGIC, WRAPPER_MAGIC, fatbin_len};
pub use link::{link, ptx_of_archive};
use ptx_vm::ParseErrorKind;

use self::fatbin::Contents;
use crate::code::Code;

pub struct Image {
    pub kernels: Vec<Arc<Signature>>,
    pub variables: Vec<Variable>,
}

pub struct Signature {
    pub name: String,
    pub c_name: CString,
    /// The size of all the constant variables of its module.
    pub constant_bytes: u64,
    /// The architecture that its PTX is for, by which CUB chooses among its kernels.
    pub target: Option<u32>,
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
    pub is_managed: bool,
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
            match fatbin::unpack(bytes)? {
                Contents::Ptx(text) => Self::from_ptx(&text),
                Contents::Cubin(bytes) => cubin::read(&bytes),
            }
        } else if bytes.starts_with(&ELF_MAGIC) {
            cubin::read(bytes)
        } else {
            Self::from_ptx(bytes)
        }
    }

    /// The position of the kernel of this name.
    pub fn kernel(&self, name: &str) -> Result<usize, Code> {
        self.kernels.iter().position(|kernel| kernel.name == name).ok_or(Code::NOT_FOUND)
    }

    /// The position of the variable of this name.
    pub fn variable(&self, name: &str) -> Result<usize, Code> {
        self.variables.iter().position(|variable| variable.name == name).ok_or(Code::NOT_FOUND)
    }

    fn from_ptx(bytes: &[u8]) -> Result<Self, Rejection> {
        let text = text_of(bytes)?;
        let module = ptx_vm::Module::parse(text).map_err(|error| {
            let code = match error.kind() {
                ParseErrorKind::VersionTooNew => Code::UNSUPPORTED_PTX_VERSION,
                _ => Code::INVALID_PTX,
            };
            Rejection { code, reason: error.to_string() }
        })?;
        let constants = module.variables().iter().filter(|variable| variable.is_constant());
        let constant_bytes = constants.map(|variable| variable.size() as u64).sum();
        let managed = items::managed_variables(text);
        let kernels = module.kernels().iter().map(|kernel| Signature {
            name: kernel.name().to_owned(),
            c_name: CString::new(kernel.name()).unwrap_or_default(),
            constant_bytes,
            target: Some(module.target()),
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
            is_managed: managed.contains(variable.name()),
            initializer: Initializer::Ptx(variable.clone()),
        });
        Ok(Self { kernels: kernels.map(Arc::new).collect(), variables: variables.collect() })
    }
}

/// The text of PTX or of a fatbin's PTX, or `None` for machine code.
pub fn ptx_of(bytes: &[u8]) -> Result<Option<String>, Rejection> {
    if bytes.starts_with(&FATBIN_MAGIC) {
        let Contents::Ptx(text) = fatbin::unpack(bytes)? else { return Ok(None) };
        return Ok(Some(text_of(&text)?.to_owned()));
    }
    (!bytes.starts_with(&ELF_MAGIC)).then(|| text_of(bytes).map(str::to_owned)).transpose()
}

fn text_of(bytes: &[u8]) -> Result<&str, Rejection> {
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    str::from_utf8(text).map_err(|_| invalid("it is neither PTX, a cubin nor a fatbin"))
}

fn invalid(reason: impl std::fmt::Display) -> Rejection {
    Rejection { code: Code::INVALID_IMAGE, reason: format!("invalid image: {reason}") }
}

/// The little-endian number in the `width` bytes at `offset`.
fn number(bytes: &[u8], offset: usize, width: usize) -> Option<usize> {
    let digits = bytes.get(offset..)?.get(..width)?;
    Some(digits.iter().rev().fold(0, |value, &digit| value << 8 | usize::from(digit)))
}
