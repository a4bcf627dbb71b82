//! A decoded module, and the kernels and variables in it.

use std::sync::Arc;

use crate::ir::Program;
use crate::{Fault, GlobalMemory, Launch, ParseError, Stats};

/// A decoded PTX module. It is immutable, cheap to clone and can be shared between threads.
#[derive(Clone, Debug)]
pub struct Module {
    pub(crate) version: (u32, u32),
    pub(crate) target: u32,
    pub(crate) kernels: Arc<[Kernel]>,
    pub(crate) variables: Arc<[Variable]>,
}

impl Module {
    /// The newest PTX ISA version that is accepted, as (major, minor).
    pub(crate) const NEWEST_VERSION: (u32, u32) = (9, 0);

    /// Decodes PTX text. A final NUL is allowed.
    ///
    /// An instruction that the interpreter lacks spoils only the kernels that can reach it: see
    /// [`Kernel::unsupported`].
    ///
    /// # Errors
    /// If the text is malformed, is too new or exceeds a [limit](crate#limits).
    pub fn parse(ptx: &str) -> Result<Self, ParseError> {
        crate::parse::module(ptx)
    }

    /// The `.version`, as (major, minor).
    pub fn version(&self) -> (u32, u32) {
        self.version
    }

    /// The `.target` architecture: 75 for `sm_75`.
    pub fn target(&self) -> u32 {
        self.target
    }

    /// Every kernel, in the order of the text.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// The kernel called `name`.
    pub fn kernel(&self, name: &str) -> Option<&Kernel> {
        self.kernels.iter().find(|kernel| kernel.name() == name)
    }

    /// The `.global` and `.const` variables, string literals included. The caller places them in its
    /// own memory and passes their addresses to each launch.
    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }
}

/// An entry point of a [`Module`]. It is cheap to clone and keeps its code alive.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub(crate) entry: Arc<Entry>,
    pub(crate) program: Arc<Program>,
}

/// What is known of a kernel besides its code.
#[derive(Debug, Default)]
pub(crate) struct Entry {
    pub name: String,
    pub params: Vec<Param>,
    /// An index into [`Program::functions`].
    pub function: usize,
    pub static_shared_bytes: usize,
    pub dynamic_shared_start: usize,
    /// The number and address of each shared variable that it can reach.
    pub shared_offsets: Vec<(usize, usize)>,
    pub max_threads: Option<u32>,
    pub required_block: Option<[u32; 3]>,
    pub unsupported: Option<ParseError>,
}

impl Kernel {
    /// The name in the PTX, which is mangled unless the kernel is `extern "C"`.
    pub fn name(&self) -> &str {
        &self.entry.name
    }

    /// The parameters, in order.
    pub fn params(&self) -> &[Param] {
        &self.entry.params
    }

    /// The size of the packed arguments: the end of the last parameter.
    pub fn param_bytes(&self) -> usize {
        self.params().last().map_or(0, |last| last.offset + last.size)
    }

    /// The size of the `__shared__` variables that the kernel and its callees use.
    pub fn static_shared_bytes(&self) -> usize {
        self.entry.static_shared_bytes
    }

    /// The most threads a block may have, if `__launch_bounds__` (`.maxntid`) says.
    pub fn max_threads_per_block(&self) -> Option<u32> {
        self.entry.max_threads
    }

    /// The only block shape allowed, if `.reqntid` says.
    pub fn required_block(&self) -> Option<[u32; 3]> {
        self.entry.required_block
    }

    /// Why this kernel cannot run, if it or a function it calls needs something that the
    /// interpreter lacks. Its name and parameters are known all the same.
    pub fn unsupported(&self) -> Option<&ParseError> {
        self.entry.unsupported.as_ref()
    }

    /// Runs the whole grid on the calling thread. The same input always gives the same result.
    ///
    /// # Errors
    /// If the launch is invalid, the kernel is [unsupported](Self::unsupported) or a thread faults.
    pub fn run(&self, launch: &Launch<'_>, memory: &mut dyn GlobalMemory) -> Result<Stats, Fault> {
        crate::exec::run(self, launch, memory)
    }
}

/// A parameter of a [`Kernel`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Param {
    pub(crate) name: String,
    pub(crate) offset: usize,
    pub(crate) size: usize,
    pub(crate) align: usize,
}

impl Param {
    /// The name in the PTX.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where the argument starts in [`Launch::params`].
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The alignment in bytes, a power of two.
    pub fn align(&self) -> usize {
        self.align
    }
}

/// A `__device__` or `__constant__` variable of a [`Module`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub(crate) name: String,
    pub(crate) constant: bool,
    pub(crate) size: usize,
    pub(crate) align: usize,
    /// The start of the contents. The rest is zero.
    pub(crate) prefix: Vec<u8>,
    pub(crate) relocations: Vec<Relocation>,
}

/// Bytes of an initializer that hold part or all of another variable's address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Relocation {
    pub at: usize,
    pub variable: usize,
    pub addend: u64,
    /// Which bytes of the address are stored.
    pub bytes: std::ops::Range<usize>,
}

impl Variable {
    /// The name in the PTX.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is in constant memory, which only the host may write.
    pub fn is_constant(&self) -> bool {
        self.constant
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The alignment in bytes, a power of two.
    pub fn align(&self) -> usize {
        self.align
    }

    /// The [`size`](Self::size) bytes that it holds once the module is loaded.
    ///
    /// An initializer may point at other variables, so this takes the address of each of
    /// [`Module::variables`], in order. A pointer to a variable missing from the list is null.
    pub fn initial_bytes(&self, variable_addresses: &[u64]) -> Vec<u8> {
        let mut contents = vec![0; self.size];
        contents[..self.prefix.len()].copy_from_slice(&self.prefix);
        for Relocation { at, variable, addend, bytes } in &self.relocations {
            let address =
                variable_addresses.get(*variable).map_or(0, |base| base.wrapping_add(*addend));
            contents[*at..][..bytes.len()].copy_from_slice(&address.to_le_bytes()[bytes.clone()]);
        }
        contents
    }
}
