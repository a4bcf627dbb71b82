//! The order among the streams of a capture that has forked.
//!
//! A branch waits for another where they touch the same addresses and one of them writes. Addresses,
//! unlike buffers, also cover scratch memory that one allocation leaves to the next.

use std::ops::Range;
use std::sync::{Arc, Weak};

use rangemap::RangeMap;
use se_platform::{RawCapture, RawStream, Result};

use super::Place;
use crate::storage::{Target, Use};

pub(super) struct Branches {
    pub(super) raw: Arc<RawCapture>,
    /// The first is the one that the capture began with.
    all: Vec<BranchState>,
}

#[derive(Default)]
struct BranchState {
    /// `None` for the first.
    stream: Option<Arc<RawStream>>,
    /// Alive while a stream records on it.
    holder: Weak<()>,
    /// For each branch, how many of its operations come before this one's next.
    follows: Vec<u64>,
    /// The number of its last operation that wrote each address.
    writes: RangeMap<u64, u64>,
    /// The same, for reads and writes.
    uses: RangeMap<u64, u64>,
}

fn addresses(usage: &Use<'_>) -> Option<Range<u64>> {
    Some(Place::of(usage.storage()).addresses()).filter(|range| !range.is_empty())
}

impl Branches {
    pub(super) fn new(raw: RawCapture) -> Self {
        let first = BranchState { follows: vec![0], ..BranchState::default() };
        Self { raw: Arc::new(raw), all: vec![first] }
    }

    /// The raw stream of any branch but the first.
    pub(super) fn forked_stream(&self, branch: usize) -> Option<Arc<RawStream>> {
        self.all[branch].stream.clone()
    }

    fn stream(&self, branch: usize) -> &RawStream {
        self.all[branch].stream.as_deref().unwrap_or(self.raw.stream())
    }

    /// How many operations it has recorded.
    pub(super) fn count(&self, branch: usize) -> u64 {
        self.follows(branch, branch)
    }

    /// How many of `other`'s operations come before the next of `branch`.
    pub(super) fn follows(&self, branch: usize, other: usize) -> u64 {
        self.all[branch].follows.get(other).copied().unwrap_or(0)
    }

    /// A branch that comes after `from`, and is taken for as long as `holder` lives.
    pub(super) fn fork(&mut self, from: usize, holder: &Arc<()>) -> Result<usize> {
        let is_spare = |&other: &usize| {
            self.all[other].holder.strong_count() == 0
                && self.follows(from, other) == self.count(other)
        };
        let branch = match (1..self.all.len()).find(is_spare) {
            Some(spare) => self.wait(spare, from).map(|()| spare)?,
            None => {
                // SAFETY: it is used only while the raw capture is held too.
                let stream = Some(unsafe { self.raw.fork(self.stream(from)) }?);
                let mut follows = self.all[from].follows.clone();
                follows.resize(self.all.len() + 1, 0);
                self.all.push(BranchState { stream, follows, ..BranchState::default() });
                self.all.len() - 1
            }
        };
        self.all[branch].holder = Arc::downgrade(holder);
        Ok(branch)
    }

    /// Makes `branch` come after all that `other` has recorded or waited for.
    pub(super) fn wait(&mut self, branch: usize, other: usize) -> Result<()> {
        let latest = |third| self.follows(branch, third).max(self.follows(other, third));
        let follows = Vec::from_iter((0..self.all.len()).map(latest));
        if follows.iter().enumerate().any(|(third, &count)| count > self.follows(branch, third)) {
            self.raw.order(self.stream(other), self.stream(branch))?;
            self.all[branch].follows = follows;
        }
        Ok(())
    }

    /// Adds the waits that the next operation of `branch` needs.
    pub(super) fn prepare(&mut self, branch: usize, uses: &[Use<'_>]) -> Result<()> {
        for other in 0..self.all.len() {
            let (state, known) = (&self.all[other], self.follows(branch, other));
            let conflicts = |usage: &Use<'_>| {
                let earlier = match usage.target {
                    Target::Unordered(_) => return false,
                    Target::Read(_) | Target::ReadAnywhere(_) => &state.writes,
                    Target::Write(_) => &state.uses,
                };
                addresses(usage).is_some_and(|it| earlier.overlapping(it).any(|(_, &n)| n > known))
            };
            if known < self.count(other) && uses.iter().any(conflicts) {
                self.wait(branch, other)?;
            }
        }
        Ok(())
    }

    /// Counts an operation that has been recorded.
    pub(super) fn note(&mut self, branch: usize, uses: &[Use<'_>]) {
        let (has_forked, state) = (self.all.len() > 1, &mut self.all[branch]);
        state.follows[branch] += 1;
        // What was recorded before the first fork comes before every branch.
        for usage in uses.iter().filter(|_| has_forked) {
            let Some(addresses) = addresses(usage) else { continue };
            if matches!(usage.target, Target::Write(_)) {
                state.writes.insert(addresses.clone(), state.follows[branch]);
            }
            state.uses.insert(addresses, state.follows[branch]);
        }
    }
}
