//! The settings and the outcome of one run of a kernel.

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

    /// Sets how many instructions the launch may run, so that an endless kernel stops. The default
    /// is 500 million.
    ///
    /// An instruction counts once for all the threads of a warp that run it together. A few, such as
    /// a `printf`, count several times.
    pub fn instruction_budget(mut self, instructions: u64) -> Self {
        self.instruction_budget = instructions;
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
