//! A timeline's unsettled waits for work on other devices.
//!
//! Within one device a wait needs no record, since both streams are lost together. Across devices two
//! things can happen that no backend reports. The waiter may be lost while the work that it waited for
//! runs on. And that work may be lost, which releases the wait as if it had succeeded. So does
//! aborting a collective, also within one device.
//!
//! A stream that waits for another also takes over that one's edges, so none has to be followed further.

use std::collections::VecDeque;
use std::sync::Arc;

use super::recorded::Recorded;
use super::{Fence, StreamTimeline};

#[derive(Clone)]
pub(super) struct Edge {
    /// The first number of the waiting timeline that comes after the wait.
    pub(super) first_dependent: u64,
    pub(super) source: Fence,
    /// The event that was waited for, which may cover more than `source`.
    pub(super) recorded: Recorded,
}

/// A queue for each source timeline, oldest first. None is empty.
#[derive(Default)]
pub(super) struct Edges(Vec<VecDeque<Edge>>);

impl Edges {
    /// Each time another batch of edges has gathered, gives an old one for the caller to ask about.
    pub(super) fn push(&mut self, edge: Edge) -> Option<Fence> {
        const BATCH: usize = 64;
        let Some(queue) = self.0.iter_mut().find(|it| it[0].source.is_on(&edge.source.timeline))
        else {
            self.0.push([edge].into());
            return self.0.len().is_multiple_of(BATCH).then(|| self.0[0][0].source.clone());
        };
        // Edges that are taken over from another stream may be older than one of our own.
        if queue.back().is_some_and(|last| last.source.number >= edge.source.number) {
            return None;
        }
        queue.push_back(edge);
        queue.len().is_multiple_of(BATCH).then(|| queue[queue.len() / 2].source.clone())
    }

    /// For each source, the latest edge that operation `number` comes after. It covers the earlier ones.
    pub(super) fn through(&self, number: u64) -> Vec<Edge> {
        let latest = |queue: &VecDeque<Edge>| {
            let last =
                queue.partition_point(|edge| edge.first_dependent <= number).checked_sub(1)?;
            Some(queue[last].clone())
        };
        self.0.iter().filter_map(latest).collect()
    }

    /// The first number that depends on failed work of the same source as `failed`.
    pub(super) fn first_spoiled(&self, failed: &Edge) -> u64 {
        let source = &failed.source.timeline;
        let is_spoiled =
            |it: &&Edge| it.source.is_on(source) && !source.is_good_so_far(it.source.number);
        self.0.iter().flatten().find(is_spoiled).unwrap_or(failed).first_dependent
    }

    /// Takes out the oldest edges to each source, for as long as they are `obsolete`. The caller drops
    /// them outside its lock, as one may be the last to hold a timeline.
    #[must_use]
    pub(super) fn remove(&mut self, obsolete: impl Fn(&Edge) -> bool) -> Vec<Arc<StreamTimeline>> {
        let mut removed = Vec::new();
        self.0.retain_mut(|queue| {
            let edges = std::iter::from_fn(|| queue.pop_front_if(|edge| obsolete(edge)));
            removed.extend(edges.last().map(|edge| edge.source.timeline));
            !queue.is_empty()
        });
        removed
    }
}
