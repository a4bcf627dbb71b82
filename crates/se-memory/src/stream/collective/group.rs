//! Queueing one group of collectives on the streams of all its ranks.

use se_platform::{
    CollectiveChannel, CollectiveSignature, Error, RawCollective, RawCommunicator, RawGroupPart,
    Result,
};
use smallvec::SmallVec;

use super::agreement::Call;
use super::sequence::{Batch, in_sequence};
use super::{Collective, Communicator};
use crate::storage::Use;
use crate::stream::{Activity, Mode, Stream};

/// One rank's collectives.
struct Part<'a> {
    communicator: &'a Communicator,
    stream: &'a Stream,
    collectives: SmallVec<[RawCollective; 1]>,
}

type Uses<'a> = SmallVec<[Use<'a>; 2]>;

impl Part<'_> {
    fn batch(&self) -> Batch {
        Batch { first: self.collectives[0].signature, len: self.collectives.len() as u64 }
    }

    fn activity(&self) -> Activity<'static> {
        let raw = &self.communicator.0.raw;
        let bytes = |RawCollective { signature, .. }: &RawCollective| {
            let (gives, gets) = signature.kind.pieces(raw.rank(), raw.size());
            gives.max(gets) * signature.count * signature.element.size()
        };
        let name = match &self.collectives[..] {
            [only] => only.signature.kind.name(),
            _ => "group of collectives",
        };
        Activity::Collective { name, bytes: self.collectives.iter().map(bytes).sum() }
    }

    fn calls(&self) -> impl Iterator<Item = Call> {
        let signatures = self.collectives.iter().map(|it| it.signature);
        let is_collective =
            |it: &CollectiveSignature| it.kind.channel() == CollectiveChannel::Everybody;
        let count = signatures.clone().filter(is_collective).count();
        signatures.map(move |signature| Call {
            signature,
            group_len: if is_collective(&signature) { count } else { 0 },
            captured: 0,
        })
    }

    fn is_live(&self) -> bool {
        matches!(self.stream.0.mode, Mode::Live { .. })
    }

    /// Refuses mistakes before any stream of the group has changed.
    fn check(&self, uses: &[Use<'_>], first: &Self) -> Result<()> {
        let (own, other) = (self.communicator.device().executor(), self.stream.device().executor());
        own.check_process()?;
        if own != other {
            let message = format_args!("the stream is on {other}, but the rank is on {own}");
            return Err(Error::invalid(message));
        }
        if own.platform().kind() != first.communicator.device().executor().platform().kind() {
            return Err(Error::invalid("the group has ranks on two kinds of platform"));
        }
        match self.stream.0.mode {
            Mode::Live { .. } => uses.iter().try_for_each(|usage| usage.check(own)),
            Mode::Capturing(_) => Ok(()),
        }
    }
}

pub(super) fn submit<'a>(
    group: impl IntoIterator<Item = (&'a Communicator, &'a Stream, Collective<'a>)>,
) -> Result<()> {
    let (mut parts, mut uses) =
        (SmallVec::<[Part<'_>; 2]>::new(), SmallVec::<[Uses<'_>; 2]>::new());
    for (communicator, stream, collective) in group {
        let known = parts.iter().position(|it| it.communicator.address() == communicator.address());
        let index = known.unwrap_or_else(|| {
            parts.push(Part { communicator, stream, collectives: SmallVec::new() });
            uses.push(Uses::new());
            parts.len() - 1
        });
        if parts[index].stream != stream {
            let rank = communicator.rank();
            return Err(Error::invalid(format_args!("rank {rank} has two streams in one group")));
        }
        parts[index].collectives.push(collective.lower(&communicator.0.raw, &mut uses[index])?);
    }
    for (part, uses) in parts.iter().zip(&uses) {
        part.check(uses, &parts[0]).map_err(|error| error.context(part.activity()))?;
    }

    let live =
        parts.iter().filter(|it| it.is_live()).map(|it| (it.communicator, it.stream, it.batch()));
    in_sequence(live, || queue(&parts, &mut uses, &[]))
}

/// Enters each stream in turn, and makes the one raw call when it is within them all.
fn queue(parts: &[Part<'_>], uses: &mut [Uses<'_>], entered: &[RawGroupPart<'_>]) -> Result<()> {
    let Some((own_uses, other_uses)) = uses.split_first_mut() else {
        let mut live = parts.iter().filter(|it| it.is_live());
        let agreed = live.try_for_each(|it| it.communicator.check_agrees(it.calls()));
        // SAFETY: `submit_many` orders the buffers and keeps them alive, the borrows keep them apart,
        // `in_sequence` orders each rank's work, and a graph keeps its ranks. The ranks of this process
        // agree, and whoever joined any others has promised that they do.
        let queued = agreed.and_then(|()| unsafe { RawCommunicator::submit_group(entered) });
        return queued.map_err(|error| abort(parts, error));
    };
    let part = &parts[entered.len()];
    part.stream.submit_many(part.activity(), own_uses, |raw| {
        let own = (&*part.communicator.0.raw, raw, &part.collectives[..]);
        let entered: SmallVec<[_; 8]> = entered.iter().copied().chain([own]).collect();
        queue(parts, other_uses, &entered)?;
        match &part.stream.0.mode {
            Mode::Live { .. } => Ok(()),
            Mode::Capturing(capture) => {
                capture.with_collectives(|captured| captured.add(part.communicator, part.calls()))
            }
        }
    })
}

/// NCCL queues from a thread of its own, which must have stopped before the buffers' fences are set.
#[cold]
fn abort(parts: &[Part<'_>], error: Error) -> Error {
    for part @ Part { communicator: Communicator(rank), .. } in parts {
        let error = match part.stream.0.mode {
            // The watchdog names it.
            Mode::Live { .. } => error.clone(),
            Mode::Capturing(_) => {
                error.clone().context(format_args!("capturing {}", part.activity()))
            }
        };
        rank.watchdog.fail(Some(rank.index), error.clone());
        rank.raw.abort(&error);
    }
    parts.iter().for_each(|part| part.communicator.0.raw.wait_until_aborted());
    parts[0].communicator.health().err().unwrap_or(error)
}
