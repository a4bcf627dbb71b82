//! Decoded code: what the parser builds and the executor runs.
//!
//! A register holds a value for each thread, zero-extended from its declared width. One PTX
//! instruction becomes one or a few [`Op`]s.

use std::collections::HashMap;
use std::fmt;
use std::num::NonZeroU32;
use std::sync::OnceLock;

use crate::ParseError;
use crate::lanes::{LaneFn, Row};
use crate::types::Type;

/// Where the other state spaces lie among generic addresses. Each window is 4 GiB.
pub mod window {
    pub const FIRST: u64 = 0xffff << 48;
    pub const SHARED: u64 = FIRST | 1 << 32;
    pub const LOCAL: u64 = FIRST | 2 << 32;
    pub const PARAM: u64 = FIRST | 3 << 32;
    pub const FUNCTIONS: u64 = FIRST | 4 << 32;
    pub const GRID_BARRIER: u64 = FIRST | 5 << 32;

    /// The `.param` address of a kernel's arguments. Those of device functions lie below it, as they
    /// are in local memory.
    pub const KERNEL_PARAMS: u64 = 1 << 30;

    #[inline]
    pub fn of(address: u64) -> u64 {
        address & (u64::MAX << 32)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Generic,
    /// Constant memory too.
    Global,
    Shared,
    Local,
    Param,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reg {
    /// Counted from the first register of the function's frame.
    pub index: u32,
    pub bits: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Src {
    Reg(u32),
    /// An index into [`Program::constants`].
    Const(u32),
}

impl Src {
    pub const ZERO: Self = Self::Const(0);
}

impl From<Reg> for Src {
    fn from(reg: Reg) -> Self {
        Self::Reg(reg.index)
    }
}

/// What is known of how an op's result follows from its integer operands. It lets the executor
/// [skip work](crate::exec), and changes no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Law {
    /// Nothing, and the result is seldom an index.
    Unknown,
    /// Nothing, but the result is often an index.
    Index,
    /// It is the first.
    Copy,
    /// A constant plus fixed multiples of the operands, wrapping at the result's width. The first
    /// two may be extended from a narrower type.
    Sum { extends: Option<Type> },
    /// The same for the product of the first two, plus the third.
    Product { extends: Option<Type> },
    /// The first, shifted left by the second.
    Shift,
    /// It depends only on which of the first two is greater, as this type.
    Comparison(Type),
    /// It is the first or the second, by which is greater as this type.
    Choice(Type),
}

impl Law {
    pub const SUM: Self = Self::Sum { extends: None };
}

/// An op whose threads each work alone, on registers.
pub struct Compute {
    pub f: Box<dyn LaneFn>,
    pub law: Law,
    pub dst: Reg,
    pub inputs: [Src; 4],
    /// How many of those count.
    pub arity: u8,
}

impl Compute {
    #[inline]
    pub fn inputs(&self) -> &[Src] {
        &self.inputs[..usize::from(self.arity).min(4)]
    }
}

/// Fills the words of a warp's results, which start as zeros, from those of its operands.
pub type WarpFn = Box<dyn Fn(&[Row], &mut [Row]) + Send + Sync>;

/// An op of a whole warp, on registers that all have 32 bits or all have 64.
pub struct WarpWide {
    pub f: WarpFn,
    pub inputs: Box<[Src]>,
    pub outputs: Box<[Reg]>,
}

/// Whether an access may meet others without being a data race.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Plain,
    /// An atomic update, or a `volatile`, `relaxed`, `acquire` or `release` load or store.
    Atomic,
    CompareAndSwap,
}

/// Gives an atomic's new value from the old one, its operands, and the space that it lies in.
pub type AtomicFn = Box<dyn Fn(u64, [u64; 2], Space) -> u64 + Send + Sync>;

/// A value that is known only once a launch is under way.
#[derive(Clone, Copy, Debug)]
pub enum Late {
    ThreadIndex(usize),
    BlockSize(usize),
    BlockIndex(usize),
    GridSize(usize),
    Lane,
    Warp,
    /// The lanes below, at and above each lane, where the flag is set.
    LaneMask([bool; 3]),
    ActiveMask,
    Clock,
    /// The word at this bit of the grid barrier's address, or zero unless the launch is cooperative.
    GridBarrier(u32),
    DynamicSharedBytes,
    TotalSharedBytes,
    VariableAddress(usize),
    SharedAddress(usize),
    /// The local address of an offset into the current frame.
    FrameAddress(usize),
    StackPointer,
}

/// The memory operand of a load, store or atomic.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub space: Space,
    pub base: Src,
    pub offset: u64,
    /// The bits of `base + offset` that count: a 32-bit address wraps.
    pub address_mask: u64,
    /// The bytes for each thread: a power of two, up to 32.
    pub size: usize,
    pub access: Access,
}

/// A `.param` variable in a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub offset: usize,
    pub size: usize,
}

#[derive(Debug)]
pub struct Call {
    /// Holds the function's address.
    pub callee: Src,
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
}

impl Call {
    /// Whether `function` takes and returns what this call passes and expects.
    pub fn suits(&self, function: &Function) -> bool {
        let alike = |ours: &[Slot], theirs: &[Slot]| {
            ours.iter().map(|slot| slot.size).eq(theirs.iter().map(|slot| slot.size))
        };
        !function.is_kernel
            && alike(&self.arguments, &function.params)
            && alike(&self.results, &function.results)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Add,
    And,
    Or,
    Xor,
    Min { signed: bool },
    Max { signed: bool },
}

/// What the lanes of a warp do once they have met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exchange {
    Sync,
    Shuffle(Shuffle),
    Ballot,
    Uniform,
    MatchAny,
    MatchAll,
    Reduce(Reduction),
}

#[derive(Debug)]
pub struct Collective {
    pub exchange: Exchange,
    /// The lanes to wait for.
    pub members: Src,
    pub inputs: [Src; 3],
    /// A value and a predicate.
    pub outputs: [Option<Reg>; 2],
}

#[derive(Clone, Copy, Debug)]
pub enum Tally {
    Count,
    All,
    Any,
}

#[derive(Debug)]
pub struct Barrier {
    pub id: Src,
    /// How many threads take part, if not the whole block.
    pub threads: Option<Src>,
    pub waits: bool,
    /// Whether all threads must reach it by this same instruction, as for `__syncthreads`.
    pub is_aligned: bool,
    pub reduction: Option<(Tally, Src, Reg)>,
}

pub enum Op {
    Compute(Compute),
    WarpWide(Box<WarpWide>),
    Fetch {
        dst: Reg,
        value: Late,
    },
    /// Each register takes an equal part of the bytes: all of them, or 4 or 8.
    Load {
        place: Place,
        dsts: Box<[Reg]>,
    },
    Store {
        place: Place,
        values: Box<[Src]>,
    },
    Atomic {
        place: Place,
        f: AtomicFn,
        dst: Reg,
        inputs: [Src; 2],
    },
    Fence {
        beyond_block: bool,
    },
    Control(Control),
}

/// An op after which other lanes may get their turn.
#[derive(Debug)]
pub enum Control {
    Branch(usize),
    Switch { index: Src, targets: Box<[usize]> },
    Call(Box<Call>),
    Return,
    Exit,
    Trap,
    Sleep,
    GrowStack { dst: Reg, bytes: Src, align: usize },
    RestoreStack(Src),
    Collective(Box<Collective>),
    Barrier(Box<Barrier>),
}

#[derive(Clone, Copy, Debug)]
pub struct Guard {
    pub predicate: Reg,
    pub negated: bool,
}

/// A line of the source that the PTX was compiled from.
#[derive(Clone, Copy, Debug)]
pub struct SourceLine {
    /// A key of [`Program::files`].
    pub file: u32,
    pub line: NonZeroU32,
}

pub struct Instruction {
    pub op: Op,
    pub guard: Option<Guard>,
    pub line: u32,
    pub source: Option<SourceLine>,
    /// Of diverged lanes, those at the lowest rank run first, which lets them catch up.
    pub rank: u32,
    /// Whether a branch leads here, so that other lanes may be waiting.
    pub is_join: bool,
}

impl Instruction {
    pub fn targets(&self) -> &[usize] {
        match &self.op {
            Op::Control(Control::Branch(target)) => std::slice::from_ref(target),
            Op::Control(Control::Switch { targets, .. }) => targets,
            _ => &[],
        }
    }

    /// The instructions of the same function that can follow this one, which is at `pc`.
    pub fn successors(&self, pc: usize) -> impl Iterator<Item = usize> {
        use Control::{Branch, Exit, Return, Switch, Trap};
        let leaves =
            matches!(self.op, Op::Control(Branch(_) | Switch { .. } | Return | Exit | Trap));
        self.targets().iter().copied().chain((!leaves || self.guard.is_some()).then_some(pc + 1))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Missing,
    Code { start: usize, end: usize },
    Printf,
    AssertFail,
    Malloc,
    Free,
}

/// How a register is stored and used.
#[derive(Clone, Copy, Debug)]
pub struct RegisterSlot {
    /// Which of the function's storage holds it.
    pub index: u32,
    /// Whether its value never outlives a basic block. Threads take turns only between those, so a
    /// write may overwrite the lanes of threads that are elsewhere.
    pub is_temporary: bool,
    pub is_read: bool,
}

/// Worked out when a function first runs.
#[derive(Debug)]
pub struct Slots {
    /// For each register.
    pub of: Box<[RegisterSlot]>,
    pub count: usize,
    /// Whether it has no call, barrier or shared memory, so that nothing ties its threads to a block.
    pub ignores_blocks: bool,
}

#[derive(Debug)]
pub struct Function {
    pub name: String,
    pub line: u32,
    pub body: Body,
    pub is_kernel: bool,
    /// Whether its code is whole. A stray pointer can lead to a function whose code is not.
    pub is_callable: bool,
    pub params: Vec<Slot>,
    pub results: Vec<Slot>,
    pub registers: usize,
    pub frame_bytes: usize,
    pub frame_align: usize,
    pub slots: OnceLock<Slots>,
}

/// What a function's body refers to.
#[derive(Debug, Default)]
pub struct Uses {
    /// With the line of each call.
    pub callees: Vec<(usize, u32)>,
    pub calls_pointers: bool,
    pub shared: Vec<usize>,
    pub unsupported: Option<ParseError>,
}

/// The code of a module.
pub struct Program {
    /// No other in this process has the same.
    pub id: u64,
    pub code: Vec<Instruction>,
    pub constants: Vec<u64>,
    pub functions: Vec<Function>,
    pub variable_count: usize,
    /// The names of the source files, by number.
    pub files: HashMap<u32, String>,
}

impl Program {
    /// The file and line that instruction `pc` was compiled from.
    pub fn source(&self, pc: usize) -> Option<(String, u32)> {
        let SourceLine { file, line } = self.code[pc].source?;
        Some((self.files.get(&file)?.clone(), line.get()))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("instructions", &self.code.len()).finish_non_exhaustive()
    }
}
