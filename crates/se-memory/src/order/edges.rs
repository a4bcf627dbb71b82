//! A timeline's unsettled waits for work on other devices.
//!
//! Within one device a wait needs no record, since both streams are lost together. Across devices two
//! things can happen that no backend reports. The waiter may be lost while the work that it waited for
//! runs on. And that work may be lost, which releases the wait as if it had succeeded.
//!
//! A stream that waits for another also takes over that one's edges, so none has to be followed further.

use std::collections::VecDeque;
use std::sync::Arc;

use super::recorded::Recorded;
use super::{Fence, Timeline};

#[derive(Clone)]
pub(super) struct Edge {
    /// The first number of the waiting timeline that comes after the wait.
    pub(super) from: u64,
    pub(super) source: Fence,
    /// The event that was waited for, which may cover more than `source`.
    pub(super) recorded: Recorded,
}

/// A queue for each source timeline, in order of `from`. None is empty.
#[derive(Default)]
pub(super) struct Edges(Vec<VecDeque<Edge>>);

impl Edges {
    /// Gives an older edge to the same source each time that many more have gathered.
    pub(super) fn push(&mut self, edge: Edge) -> Option<Fence> {
        const BATCH: usize = 64;
        let Some(queue) = self.0.iter_mut().find(|it| it[0].source.is_on(&edge.source.timeline))
        else {
            self.0.push([edge].into());
            return None;
        };
        // Edges that are taken over from another stream may be older than one of our own.
        if queue.back().is_some_and(|last| last.source.number >= edge.source.number) {
            return None;
        }
        queue.push_back(edge);
        queue.len().is_multiple_of(BATCH).then(|| queue[queue.len() / 2].source.clone())
    }

    /// For each source, one edge that stands for all that operation `number` comes after.
    pub(super) fn through(&self, number: u64) -> Vec<Edge> {
        let merge = |queue: &VecDeque<Edge>| {
            let last = queue.partition_point(|edge| edge.from <= number).checked_sub(1)?;
            Some(Edge { from: queue[0].from, ..queue[last].clone() })
        };
        self.0.iter().filter_map(merge).collect()
    }

    /// Takes out the oldest edges to each source, for as long as they are `obsolete`. The caller drops
    /// them outside its lock, as one may be the last to hold a timeline.
    #[must_use]
    pub(super) fn remove(&mut self, obsolete: impl Fn(&Edge) -> bool) -> Vec<Arc<Timeline>> {
        let mut removed = Vec::new();
        self.0.retain_mut(|queue| {
            let edges = std::iter::from_fn(|| queue.pop_front_if(|edge| obsolete(edge)));
            removed.extend(edges.last().map(|edge| edge.source.timeline));
            !queue.is_empty()
        });
        removed
    }
}
