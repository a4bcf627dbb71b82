//! Numbering a rank's collectives and keeping them in order, whether submitted or replayed.

use std::cell::Cell;

use se_platform::{Code, CollectiveSignature, Error, PlatformKind, Result};
use smallvec::SmallVec;

use super::Communicator;
use super::agreement::Call;
use crate::order::{Dependency, Fence};
use crate::stream::Stream;

/// A rank's collectives that are one operation of a stream: a group, or all those of a graph.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub(super) first: CollectiveSignature,
    pub(super) len: u64,
}

/// Locked from before a batch is queued until it has its fence.
#[derive(Default)]
pub(super) struct Sequence {
    submitted: u64,
    /// Kept only on the host. NCCL itself runs a rank's work in the order that it was submitted.
    last: Option<Fence>,
}

/// Runs `queue`, which queues each rank's batch on its stream, as the next in each rank's sequence.
pub(super) fn in_sequence<'a, R>(
    batches: impl Iterator<Item = (&'a Communicator, &'a Stream, Batch)>,
    queue: impl FnOnce() -> Result<R>,
) -> Result<R> {
    let mut batches: SmallVec<[_; 8]> = batches.collect();
    batches.sort_unstable_by_key(|(communicator, ..)| communicator.address());
    let mut sequences: SmallVec<[_; 8]> = batches.iter().map(|it| it.0.0.sequence.lock()).collect();

    let mut ranks = batches.iter().zip(&sequences);
    let admitted = ranks.try_for_each(|(&(Communicator(rank), stream, batch), sequence)| {
        rank.watchdog.begin(
            rank.index,
            &rank.raw,
            stream.timeline(),
            sequence.submitted + 1,
            batch,
        )?;
        match &sequence.last {
            // Reading from it keeps this batch from taking the place of one that a failure skipped.
            Some(last) if !last.is_on(stream.timeline()) => {
                stream.wait_fence(last, Dependency::Reads)
            }
            _ => Ok(()),
        }
    });
    let outcome = admitted.and_then(|()| queue());

    for (&(communicator, stream, batch), sequence) in batches.iter().zip(&mut sequences) {
        let (Communicator(rank), end) = (communicator, stream.timeline().end());
        rank.watchdog.end(rank.index, outcome.is_ok().then_some(end.number));
        match &outcome {
            Ok(_) => {
                let is_host = rank.raw.executor().platform().kind() == PlatformKind::Host;
                sequence.submitted += batch.len;
                sequence.last = is_host.then_some(end);
            }
            Err(error) if is_mistake(error) && stream.health().is_ok() => {}
            Err(error) if communicator.health().is_ok() => communicator.abort(error.clone()),
            Err(_) => {}
        }
    }
    outcome
}

/// Whether the caller can mend the request and make it again. Otherwise the rank has missed its turn.
fn is_mistake(error: &Error) -> bool {
    matches!(error.code(), Code::InvalidArgument | Code::FailedPrecondition)
}

/// The ranks that a graph has collectives of, which it keeps alive, each with at least one call.
#[derive(Default)]
pub(crate) struct CapturedCollectives(Vec<(Communicator, Vec<Call>)>);

impl CapturedCollectives {
    pub(super) fn add(&mut self, communicator: &Communicator, calls: impl Iterator<Item = Call>) {
        match self.0.iter_mut().find(|(known, _)| known.address() == communicator.address()) {
            Some((_, known)) => known.extend(calls),
            None => self.0.push((communicator.clone(), calls.collect())),
        }
    }

    /// For a capture that has succeeded. One that fails may be made again, and must not count.
    pub(crate) fn numbered(mut self) -> Self {
        for (communicator, calls) in &mut self.0 {
            let agreement = &communicator.0.watchdog.agreement;
            calls.iter_mut().for_each(|call| *call = agreement.capture(communicator.rank(), *call));
        }
        self
    }

    /// Runs `submit`, which queues the graph on `stream` once the check that it is given has passed.
    /// It makes that check last, as no error after it can be mended.
    pub(crate) fn replay<R>(
        &self,
        stream: &Stream,
        submit: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<R>,
    ) -> Result<R> {
        if self.0.is_empty() {
            return submit(&|| Ok(()));
        }
        let has_checked = Cell::new(false);
        let check = || {
            has_checked.set(true);
            self.0.iter().try_for_each(|(rank, calls)| rank.check_agrees(calls.iter().copied()))
        };
        let batches = self.0.iter().map(|(rank, calls)| {
            (rank, stream, Batch { first: calls[0].signature, len: calls.len() as u64 })
        });
        in_sequence(batches, || {
            submit(&check).inspect_err(|error| {
                if has_checked.get() {
                    self.0.iter().for_each(|(rank, _)| rank.abort(error.clone()));
                }
            })
        })
    }
}
