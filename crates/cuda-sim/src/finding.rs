use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The class of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Kind {
    /// Two accesses to the same bytes, one of them a write, with nothing to order them.
    Race,
    /// Memory was freed without waiting for a use of it, or was used afterwards.
    UseAfterFree,
    /// An access outside every allocation, or to memory that the device has no access to.
    OutOfBounds,
    /// A kernel or a download read device memory that nothing had written.
    Uninitialized,
    /// Another broken rule of the driver API, such as a stale handle or a double free.
    Contract,
    /// Two threads of one launch touch the same shared or global bytes, one of them writing, with
    /// no barrier between them.
    KernelRace,
    /// A barrier that only some of the threads that it waits for reach.
    DivergentBarrier,
    /// A kernel read shared memory that no thread of its block had written.
    UninitializedShared,
    /// Ranks of an NCCL communicator wait for each other, or for a call that never comes.
    Deadlock,
    /// A class that a later release wrote to a report.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Race => "race",
            Self::UseAfterFree => "use-after-free",
            Self::OutOfBounds => "out-of-bounds",
            Self::Uninitialized => "uninitialized",
            Self::Contract => "contract",
            Self::KernelRace => "kernel-race",
            Self::DivergentBarrier => "divergent-barrier",
            Self::UninitializedShared => "uninitialized-shared",
            Self::Deadlock => "deadlock",
            Self::Unknown => "unknown",
        })
    }
}

impl Kind {
    fn usual_mend(self, operations: &[Operation]) -> &'static str {
        let by_host = operations.iter().any(|operation| operation.stream.is_none());
        let across_blocks = operations.windows(2).any(|pair| pair[0].block != pair[1].block);
        match self {
            Self::Race if by_host => {
                "synchronize with the stream, or with an event recorded after the copy, before the \
                 host touches the buffer"
            }
            Self::Race => {
                "put both on one stream, or record an event after the one that must come first and \
                 make the other's stream wait for it"
            }
            Self::UseAfterFree => {
                "free the memory only after waiting for its last use, on every stream that uses it"
            }
            Self::OutOfBounds => {
                "compare the index with the length in the kernel, and check that sizes are in bytes \
                 and that the pointer is a device's"
            }
            Self::Uninitialized => {
                "fill or copy to the memory first, or check that the kernel meant to write it covers \
                 all of it"
            }
            Self::KernelRace if across_blocks => {
                "blocks cannot wait for each other with a barrier: use atomics, or split the kernel \
                 in two"
            }
            Self::KernelRace => {
                "put __syncthreads() between the two accesses (in a loop, also before the next turn \
                 writes again), or use atomics"
            }
            Self::DivergentBarrier => {
                "move the barrier out of the branch, so that every thread reaches it"
            }
            Self::UninitializedShared => {
                "shared memory starts out undefined: write it, then __syncthreads(), then read it"
            }
            Self::Deadlock => {
                "make the same calls in the same order on every rank, and put those that must run \
                 together, or that one thread makes for several ranks, in one group"
            }
            Self::Contract | Self::Unknown => "",
        }
    }
}

/// A bug in the program under test. Each line of the `CUDA_SIM_REPORT` file is one, as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// Its class.
    pub kind: Kind,
    /// What happened, for a person to read. The wording may change.
    pub message: String,
    /// The operations involved.
    #[serde(default)]
    pub operations: Vec<Operation>,
    /// The addresses involved, if it is about memory.
    #[serde(default)]
    pub range: Option<Range<u64>>,
    /// The seed of the schedule that showed it.
    #[serde(default)]
    pub seed: u64,
    /// What usually puts such a bug right. It is empty where the message says all.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub mend: String,
}

impl Finding {
    pub(crate) fn new(
        kind: Kind,
        message: String,
        operations: Vec<Operation>,
        range: Option<Range<u64>>,
        seed: u64,
    ) -> Self {
        let mend = kind.usual_mend(&operations).to_owned();
        Self { kind, message, operations, range, seed, mend }
    }

    /// The same for findings that show one bug, whatever their seeds, addresses, streams and
    /// threads, and whichever access came first.
    pub(crate) fn identity(&self) -> String {
        let party = |it: &Operation| format!("{} {:?} {:?}", it.name, it.access, it.source);
        let mut parties: Vec<_> = self.operations.iter().map(party).collect();
        parties.sort();
        if self.operations.len() < 2 {
            let is_word = |word: &&str| !word.contains(|letter: char| letter.is_ascii_digit());
            parties.extend(self.message.split(' ').filter(is_word).map(str::to_owned));
        }
        format!("{} {}", self.kind, parties.join(" "))
    }
}

/// One line. The alternate form, `{:#}`, adds a line for each access and one for the mend.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.message)?;
        if f.alternate() {
            for operation in &self.operations {
                if let Some(access) = &operation.access {
                    write!(f, "\n    {access}: {operation:#}")?;
                }
            }
            if !self.mend.is_empty() {
                write!(f, "\n    mend: {}", self.mend)?;
            }
        }
        Ok(())
    }
}

/// One party to a [`Finding`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Operation {
    /// The kernel's name, or the driver's or runtime's function without its `_v2` suffix.
    pub name: String,
    /// The `CUstream` it was queued on, or `None` for something the host did.
    #[serde(default)]
    pub stream: Option<u64>,
    /// What it does to the memory, such as `reads`, `writes` or `frees`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access: Option<String>,
    /// Where a kernel does that, if its PTX has line information.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// The block of the kernel's thread that does it, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block: Option<[u32; 3]>,
    /// That thread's index in its block.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread: Option<[u32; 3]>,
}

impl Operation {
    pub(crate) fn new(name: &str, stream: Option<u64>) -> Self {
        Self {
            name: name.to_owned(),
            stream,
            access: None,
            source: None,
            block: None,
            thread: None,
        }
    }

    pub(crate) fn which(self, access: &str) -> Self {
        Self { access: Some(access.to_owned()), ..self }
    }
}

/// Its name and stream. The alternate form, `{:#}`, adds the source line and the thread.
impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        if let Some(stream) = self.stream {
            write!(f, " on stream {stream:#x}")?;
        }
        if f.alternate() {
            if let Some(source) = &self.source {
                write!(f, ", at {source}")?;
            }
            for (what, index) in [("block", self.block), ("thread", self.thread)] {
                if let Some([x, y, z]) = index {
                    write!(f, ", {what} ({x}, {y}, {z})")?;
                }
            }
        }
        Ok(())
    }
}

/// A line of a kernel's source code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Source {
    /// The file, as the compiler named it.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A resource that was never given back.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leak {
    /// The driver function that made it, such as `cuMemAlloc` or `cuStreamCreate`.
    pub made_by: &'static str,
    /// Its handle or address.
    pub handle: u64,
    /// Its size, or 0 if it is not memory.
    pub bytes: u64,
}

impl fmt::Display for Leak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} from {}", self.handle, self.made_by)?;
        if self.bytes > 0 {
            write!(f, " ({} bytes)", self.bytes)?;
        }
        f.write_str(" was never released")
    }
}
