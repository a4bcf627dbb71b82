//! A place on a stream's timeline.

use std::sync::Arc;

use se_platform::Result;
use smallvec::SmallVec;

use super::{Settling, StreamTimeline};

/// An operation on a stream, and everything before it.
#[derive(Clone)]
pub(crate) struct Fence {
    pub(crate) timeline: Arc<StreamTimeline>,
    pub(crate) number: u64,
}

/// At most one fence for each stream, in order of their ids.
pub(crate) type Fences = SmallVec<[Fence; 1]>;

impl Fence {
    pub(crate) fn is_on(&self, timeline: &Arc<StreamTimeline>) -> bool {
        Arc::ptr_eq(&self.timeline, timeline)
    }

    /// Whether the work is already known to have stopped. This is one atomic load.
    pub(crate) fn is_settled(&self) -> bool {
        self.timeline.settled() >= self.number
    }

    /// How the work has fared, as far as is known.
    pub(crate) fn outcome(&self) -> Result<()> {
        self.timeline.outcome(self.number)
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        self.is_settled() && self.timeline.is_good_so_far(self.number)
    }

    /// Completes once the work has settled, whatever its outcome. Polling it never blocks.
    pub(crate) fn settle(&self) -> Settling {
        Settling::new(self.clone(), 0)
    }

    /// Waits for the work, and gives its outcome.
    pub(crate) fn wait(&self) -> Result<()> {
        if !self.is_settled() {
            let _span =
                tracing::trace_span!("wait", stream = %self.timeline.label.title()).entered();
            self.timeline.wait(self.number)?;
        }
        self.outcome()
    }
}

/// Adds a fence to a set, keeping the later of two on one stream.
pub(crate) fn add_fence(fences: &mut Fences, fence: Fence) {
    match place_of(fences, &fence.timeline) {
        Ok(known) => fences[known].number = fences[known].number.max(fence.number),
        Err(place) => fences.insert(place, fence),
    }
}

pub(super) fn place_of(fences: &[Fence], timeline: &StreamTimeline) -> Result<usize, usize> {
    fences.binary_search_by_key(&timeline.label.id, |fence| fence.timeline.label.id)
}
