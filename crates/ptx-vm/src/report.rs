//! What the checker saw of one launch.

use std::fmt;
use std::ops::Range;

use crate::{Fault, Stats};

/// The result of [`Kernel::check`](crate::Kernel::check).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// What [`Kernel::run`](crate::Kernel::run) would have returned.
    pub outcome: Result<Stats, Fault>,
    /// The kernel's mistakes, one for each kind and pair of lines, and at most 16.
    pub hazards: Vec<Hazard>,
    /// The global memory that it touched. After a fault this includes the refused access.
    pub footprint: Footprint,
}

/// Global addresses, each list of them in ascending order with neighbours joined.
///
/// Bytes with a plain write may be missing from the other kinds of access.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// By ordinary loads.
    pub read: Vec<Range<u64>>,
    /// By ordinary stores.
    pub written: Vec<Range<u64>>,
    /// By `volatile`, `relaxed` and `acquire` loads.
    pub read_atomically: Vec<Range<u64>>,
    /// By such stores, and by atomic updates.
    pub written_atomically: Vec<Range<u64>>,
    /// Bytes whose contents from before the launch were read, in any way.
    pub inputs: Vec<Range<u64>>,
    /// Which source lines made the accesses, if the PTX says.
    pub lines: Vec<LineExtent>,
}

/// The addresses within which one instruction's accesses lie.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LineExtent {
    /// The instruction's source file and line.
    pub source: (String, u32),
    /// From its lowest byte to its highest.
    pub range: Range<u64>,
    /// Whether it writes them.
    pub writes: bool,
}

/// A kind of mistake that a GPU lets pass, with a result that depends on its timing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HazardKind {
    /// Two threads touch the same shared memory with no barrier between, and one writes it.
    SharedRace,
    /// Two blocks touch the same global memory with nothing to order them, and one writes it.
    GlobalRace,
    /// Some threads of a block wait at a barrier that others go past.
    DivergentBarrier,
    /// A read of shared memory that no thread of the block has written.
    UnwrittenShared,
}

/// A mistake within one launch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hazard {
    /// What is wrong.
    pub kind: HazardKind,
    /// For a race the two accesses, in the order that they ran. For a barrier, the threads that wait
    /// and then those that do not. For unwritten memory, the read.
    pub sites: Vec<Site>,
    /// The first byte concerned: a global address, or an offset into shared memory.
    pub address: Option<u64>,
}

/// A thread at an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// What it does there, as in "writes".
    pub action: &'static str,
    /// Its `blockIdx`.
    pub block: [u32; 3],
    /// Its `threadIdx`. It is not kept for the first access of a race between blocks.
    pub thread: Option<[u32; 3]>,
    /// The line of the PTX.
    pub line: u32,
    /// The source file and line, if the PTX was compiled with `-lineinfo` or `-G`.
    pub source: Option<(String, u32)>,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(thread) = self.thread {
            write!(f, "thread {thread:?} of ")?;
        }
        write!(f, "block {:?} {} at ", self.block, self.action)?;
        match &self.source {
            Some((file, line)) => write!(f, "{file}:{line}"),
            None => write!(f, "PTX line {}", self.line),
        }
    }
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.address.unwrap_or(0);
        match self.kind {
            HazardKind::SharedRace => write!(f, "a race on byte {address} of shared memory"),
            HazardKind::GlobalRace => write!(f, "a race between blocks on address {address:#x}"),
            HazardKind::DivergentBarrier => write!(f, "a barrier that only some threads reach"),
            HazardKind::UnwrittenShared => {
                write!(f, "a read of byte {address} of shared memory, which nothing wrote")
            }
        }?;
        let mut separators = [": ", ", and "].into_iter().cycle();
        self.sites
            .iter()
            .try_for_each(|site| write!(f, "{}{site}", separators.next().unwrap_or("")))
    }
}
