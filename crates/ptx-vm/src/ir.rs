//! Decoded code: what the parser builds and the executor runs.
//!
//! A register is a row of 32 values, one for each lane of a warp, zero-extended from its declared
//! width. One PTX instruction becomes one or a few [`Op`]s.

use std::{array, fmt};

use crate::{Access, ParseError};

pub const WARP_SIZE: usize = 32;
pub type Row = [u64; WARP_SIZE];
/// One bit for each lane of a warp.
pub type Mask = u32;

/// The lanes in `mask`, lowest first.
#[inline]
pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        (mask != 0).then(|| {
            let lane = mask.trailing_zeros() as usize % WARP_SIZE;
            mask &= mask - 1;
            lane
        })
    })
}

/// The lanes that pass `test`.
#[inline]
pub fn lanes_where(test: impl Fn(usize) -> bool) -> Mask {
    (0..WARP_SIZE).fold(0, |mask, lane| mask | Mask::from(test(lane)) << lane)
}

/// Where the other state spaces lie among generic addresses. Each window is 4 GiB.
pub mod window {
    pub const FIRST: u64 = 0xffff << 48;
    pub const SHARED: u64 = FIRST | 1 << 32;
    pub const LOCAL: u64 = FIRST | 2 << 32;
    pub const PARAM: u64 = FIRST | 3 << 32;
    pub const FUNCTIONS: u64 = FIRST | 4 << 32;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// Fills the masked lanes of a row from up to four others, keeping the given bits of each result.
pub type RowFn = Box<dyn Fn(&mut Row, [&Row; 4], Mask, u64) + Send + Sync>;

/// Spreads a function of one lane over a warp, so that choosing it costs once for 32 threads.
pub fn row_fn<const N: usize>(f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static) -> RowFn {
    Box::new(move |out, inputs, mask, keep| {
        let result = |lane: usize| f(array::from_fn(|input| inputs[input][lane])) & keep;
        if mask == Mask::MAX {
            for (lane, out) in out.iter_mut().enumerate() {
                *out = result(lane);
            }
        } else {
            lanes(mask).for_each(|lane| out[lane] = result(lane));
        }
    })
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
    DynamicSharedBytes,
    TotalSharedBytes,
    VariableAddress(usize),
    SharedAddress(usize),
    /// The local address of an offset into the current frame.
    FrameAddress(usize),
}

/// The memory operand of a load, store or atomic.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub space: Space,
    pub base: Src,
    pub offset: u64,
    /// The bits of `base + offset` that count: a 32-bit address wraps.
    pub address_mask: u64,
    pub element_bytes: usize,
    pub access: Access,
}

/// A `.param` variable in a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub reduction: Option<(Tally, Src, Reg)>,
}

pub enum Op {
    Compute { f: RowFn, dst: Reg, inputs: [Src; 4] },
    Fetch { dst: Reg, value: Late },
    Load { place: Place, dsts: Box<[Reg]>, signed: bool },
    Store { place: Place, values: Box<[Src]> },
    Atomic { place: Place, f: AtomicFn, dst: Reg, inputs: [Src; 2] },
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
    Collective(Box<Collective>),
    Barrier(Box<Barrier>),
}

#[derive(Clone, Copy, Debug)]
pub struct Guard {
    pub predicate: Reg,
    pub negated: bool,
}

pub struct Instruction {
    pub op: Op,
    pub guard: Option<Guard>,
    pub line: u32,
    /// Of diverged lanes, those at the lowest rank run first, which lets them catch up.
    pub rank: u32,
    /// Whether a branch leads here, so that other lanes may be waiting.
    pub is_join: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Missing,
    Code { start: usize },
    Printf,
    AssertFail,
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
    pub code: Vec<Instruction>,
    pub constants: Vec<Row>,
    pub functions: Vec<Function>,
    pub variable_count: usize,
    pub shared_count: usize,
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("instructions", &self.code.len()).finish_non_exhaustive()
    }
}
