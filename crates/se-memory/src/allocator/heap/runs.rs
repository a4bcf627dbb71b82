//! Runs of adjacent chunks of some kind, by address and by size.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::chunk::{Chunk, ChunkId, NONE};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Run {
    pub(super) span: Range<u64>,
    /// Its lowest chunk.
    pub(super) first: ChunkId,
}

/// No run crosses from one region into another. They are right once every chunk that has changed has
/// been [set](Self::set), in any order.
#[derive(Default)]
pub(super) struct Runs {
    by_start: BTreeMap<u64, Run>,
    /// The size and the start of each.
    by_size: BTreeSet<(u64, u64)>,
}

impl Runs {
    /// Says whether a chunk is of the kind.
    pub(super) fn set(&mut self, id: ChunkId, chunk: &Chunk, is_member: bool) {
        self.remove(chunk);
        if !is_member {
            return;
        }
        let mut run = Run { span: chunk.span(), first: id };
        if chunk.above != NONE
            && let Some(upper) = self.take(chunk.end())
        {
            run.span.end = upper.span.end;
        }
        if chunk.below != NONE
            && let Some(lower) = self.take_last_within(chunk.address - 1..chunk.address)
        {
            (run.span.start, run.first) = (lower.span.start, lower.first);
        }
        self.add(run);
    }

    pub(super) fn remove(&mut self, chunk: &Chunk) {
        while let Some(Run { span, first }) = self.take_last_within(chunk.span()) {
            if chunk.end() < span.end {
                self.add(Run { span: chunk.end()..span.end, first: chunk.above });
            }
            if span.start < chunk.address {
                self.add(Run { span: span.start..chunk.address, first });
            }
            if span.start <= chunk.address {
                return;
            }
        }
    }

    fn add(&mut self, run: Run) {
        self.by_size.insert((run.span.end - run.span.start, run.span.start));
        self.by_start.insert(run.span.start, run);
    }

    fn take(&mut self, start: u64) -> Option<Run> {
        let run = self.by_start.remove(&start)?;
        self.by_size.remove(&(run.span.end - start, start));
        Some(run)
    }

    fn take_last_within(&mut self, span: Range<u64>) -> Option<Run> {
        let (&start, last) = self.by_start.range(..span.end).next_back()?;
        if last.span.end > span.start { self.take(start) } else { None }
    }

    /// Those of at least `bytes`, smallest first.
    pub(super) fn at_least(&self, bytes: u64) -> impl DoubleEndedIterator<Item = &Run> {
        self.by_size.range((bytes, 0)..).map(|(_, start)| &self.by_start[start])
    }

    pub(super) fn largest_bytes(&self) -> u64 {
        self.by_size.last().map_or(0, |&(size, _)| size)
    }

    /// The run that holds an address.
    pub(super) fn at(&self, address: u64) -> Option<&Run> {
        let (_, run) = self.by_start.range(..=address).next_back()?;
        run.span.contains(&address).then_some(run)
    }
}
