//! What the host platform's two backends share: running on a stream, pairing up, and their errors.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::Place;
use crate::{
    Code, CollectiveChannel, CollectiveKind, CollectiveSignature, Error, HostKernel, LaunchDims,
    RawArguments, RawCollective, RawStream, Result,
};

/// How many of the ranks that it waits for an error names.
const RANKS_NAMED: usize = 8;

pub(super) trait HostRank: Send + Sync {
    /// Runs a group on a stream's thread. Its memory is left alone once this returns.
    ///
    /// # Safety
    /// The promises made when it was submitted hold.
    unsafe fn run(&self, group: &[RawCollective]) -> Result<()>;
    fn health(&self) -> Result<()>;
    fn abort(&self, reason: &Error);
    /// The most that a buffer may have.
    fn max_elements(&self) -> usize {
        usize::MAX
    }
}

/// A group is a kernel to its stream, and so is ordered, skipped and captured as one.
///
/// # Safety
/// As [`super::RawCommunicator::submit_group`].
pub(super) unsafe fn queue(
    rank: &Arc<dyn HostRank>,
    stream: &RawStream,
    group: &[RawCollective],
) -> Result<()> {
    let (rank, group) = (rank.clone(), Box::<[_]>::from(group));
    // SAFETY: the caller lends the memory until the kernel has run.
    let kernel = HostKernel::new("collective", move || unsafe { rank.run(&group) });
    // SAFETY: as above.
    unsafe { stream.launch(&kernel, LaunchDims::single(), &RawArguments::new()) }
}

impl CollectiveChannel {
    /// The ranks that take part, and the channel that they use. For a collective that is every rank.
    pub(super) fn peers(self, own: Place) -> (Range<usize>, Self) {
        match self {
            Self::Everybody => (0..own.size, self),
            Self::To(peer) => (peer..peer + 1, Self::From(own.rank)),
            Self::From(peer) => (peer..peer + 1, Self::To(own.rank)),
        }
    }
}

/// What is equal in the operations that are paired, if their ranks agree.
pub(super) type Terms = [u64; 4];

/// A rank's operation, with its number in that rank's sequence.
#[derive(Clone, Copy)]
pub(super) struct Numbered {
    pub(super) place: Place,
    pub(super) number: u64,
    pub(super) signature: CollectiveSignature,
}

impl Numbered {
    pub(super) fn channel(&self) -> CollectiveChannel {
        self.signature.kind.channel()
    }

    pub(super) fn terms(&self) -> Terms {
        let (kind, argument) = match self.signature.kind {
            CollectiveKind::Send(_) | CollectiveKind::Receive(_) => (0, 0),
            CollectiveKind::AllReduce(reduction) => (1, reduction as u64),
            CollectiveKind::ReduceScatter(reduction) => (2, reduction as u64),
            CollectiveKind::AllGather => (3, 0),
            CollectiveKind::AllToAll => (4, 0),
            CollectiveKind::Broadcast(root) => (5, root as u64),
        };
        [kind, argument, self.signature.element as u64, self.signature.count as u64]
    }
}

impl fmt::Display for Numbered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.signature.numbered(self.number), self.place)
    }
}

pub(super) fn late(ranks: &[usize], timeout: Duration) -> Error {
    let named: Vec<_> = ranks.iter().take(RANKS_NAMED).map(usize::to_string).collect();
    let (plural, named) = (if ranks.len() == 1 { "" } else { "s" }, named.join(", "));
    let more = match ranks.len().saturating_sub(RANKS_NAMED) {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    let message = format_args!("rank{plural} {named}{more} did not arrive within {timeout:?}");
    Error::new(Code::DeadlineExceeded, message)
}

pub(super) fn disagreement(rank: usize, theirs: impl fmt::Display) -> Error {
    Error::invalid(format_args!("the ranks disagree: rank {rank} has {theirs}"))
}

pub(super) fn left(rank: usize) -> Error {
    Error::new(Code::Aborted, format_args!("rank {rank} has dropped its communicator"))
}
