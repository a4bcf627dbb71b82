//! The settings and the outcome of one run of a kernel.

use std::num::NonZeroUsize;

/// The grid, arguments and limits of one [`Kernel::run`](crate::Kernel::run).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Launch<'a> {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) dynamic_shared_bytes: usize,
    pub(crate) params: &'a [u8],
    pub(crate) variable_addresses: &'a [u64],
    pub(crate) instruction_budget: u64,
    pub(crate) stall_budget: u64,
    pub(crate) threads: usize,
    pub(crate) cooperative: bool,
}

impl<'a> Launch<'a> {
    const DEFAULT_INSTRUCTION_BUDGET: u64 = 500_000_000;

    /// A launch of `grid` blocks of `block` threads each, with no arguments.
    pub fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self {
            grid,
            block,
            dynamic_shared_bytes: 0,
            params: &[],
            variable_addresses: &[],
            instruction_budget: Self::DEFAULT_INSTRUCTION_BUDGET,
            stall_budget: u64::MAX,
            threads: 1,
            cooperative: false,
        }
    }

    /// Sets the size of each block's `extern __shared__` array.
    pub fn dynamic_shared_bytes(mut self, bytes: usize) -> Self {
        self.dynamic_shared_bytes = bytes;
        self
    }

    /// Sets the arguments: at least [`Kernel::param_bytes`](crate::Kernel::param_bytes) bytes, with
    /// each argument at its [`Param::offset`](crate::Param::offset).
    pub fn params(mut self, packed: &'a [u8]) -> Self {
        self.params = packed;
        self
    }

    /// Says where in global memory each of [`Module::variables`](crate::Module::variables) lies, in
    /// the same order.
    pub fn variable_addresses(mut self, addresses: &'a [u64]) -> Self {
        self.variable_addresses = addresses;
        self
    }

    /// Sets how many instructions the launch may run on each host thread, so that an endless kernel
    /// stops. The default is 500 million.
    ///
    /// An instruction counts once for all the threads of a warp that run it together. A few, such as
    /// a `printf`, count several times.
    pub fn instruction_budget(mut self, instructions: u64) -> Self {
        self.instruction_budget = instructions;
        self
    }

    /// Sets how many instructions a host thread may run without finishing a block. Unlike the
    /// [whole budget](Self::instruction_budget), it need not grow with the grid. By default there is none.
    pub fn stall_budget(mut self, instructions: u64) -> Self {
        self.stall_budget = instructions;
        self
    }

    /// Lets [`Kernel::run`](crate::Kernel::run) spread the blocks over up to this many host threads:
    /// the caller's, and those of a pool that the process keeps. The default is 1.
    ///
    /// As on a GPU, the order of different blocks' atomics and `printf`s then varies.
    pub fn host_threads(mut self, threads: NonZeroUsize) -> Self {
        self.threads = threads.get();
        self
    }

    /// Makes the launch cooperative: `grid.sync()` works, and any number of blocks may wait for each
    /// other. Otherwise each host thread keeps at most 256 waiting.
    pub fn cooperative(mut self, cooperative: bool) -> Self {
        self.cooperative = cooperative;
        self
    }
}

/// What a finished launch did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Instructions run, counted as [`Launch::instruction_budget`] counts them.
    pub instructions: u64,
}
