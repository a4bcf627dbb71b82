//! A decoded module, and the kernels in it.

use std::sync::Arc;

use crate::declared::Entry;
use crate::exec::Checker;
use crate::ir::Program;
use crate::parse::Linked;
use crate::{Fault, GlobalMemory, Launch, Param, ParseError, Report, Stats, Variable};

/// A decoded PTX module. It is immutable, cheap to clone and can be shared between threads.
#[derive(Clone, Debug)]
pub struct Module {
    version: (u32, u32),
    target: u32,
    kernels: Arc<[Kernel]>,
    variables: Arc<[Variable]>,
}

impl Module {
    /// Decodes PTX text. A final NUL is allowed.
    ///
    /// An instruction that the interpreter lacks spoils only the kernels that can reach it: see
    /// [`Kernel::unsupported`].
    ///
    /// # Errors
    /// If the text is malformed, is too new or exceeds a [limit](crate#limits).
    pub fn parse(ptx: &str) -> Result<Self, ParseError> {
        let Linked { version, target, program, entries, variables } = crate::parse::module(ptx)?;
        let program = Arc::new(program);
        let kernel = |entry| Kernel { entry: Arc::new(entry), program: Arc::clone(&program) };
        let kernels = entries.into_iter().map(kernel).collect();
        Ok(Self { version, target, kernels, variables: variables.into() })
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
    entry: Arc<Entry>,
    program: Arc<Program>,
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
        self.entry.param_bytes()
    }

    /// The size of the `__shared__` variables that the kernel and its callees use.
    pub fn static_shared_bytes(&self) -> usize {
        self.entry.static_shared_bytes
    }

    /// The size of each thread's local memory, without that of the functions that it calls.
    pub fn local_bytes(&self) -> usize {
        self.program.functions[self.entry.function].frame_bytes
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

    /// Runs the whole grid. On one [host thread](Launch::host_threads), the same input always gives
    /// the same result.
    ///
    /// # Errors
    /// If the launch is invalid, the kernel is [unsupported](Self::unsupported) or a thread faults.
    pub fn run(&self, launch: &Launch<'_>, memory: &mut dyn GlobalMemory) -> Result<Stats, Fault> {
        crate::exec::run(&self.program, &self.entry, launch, memory, None)
    }

    /// Runs the whole grid on the calling thread, with the [checker](crate#the-checker) on.
    pub fn check(&self, launch: &Launch<'_>, memory: &mut dyn GlobalMemory) -> Report {
        let mut checker = Checker::default();
        let outcome =
            crate::exec::run(&self.program, &self.entry, launch, memory, Some(&mut checker));
        checker.finish(&self.program, outcome)
    }
}
