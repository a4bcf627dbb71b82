//! What a graph does with one of its buffers.

use crate::storage::{Target, Use, Written};

/// The strongest thing that the graph does with a buffer.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    #[default]
    Unused,
    Unordered,
    Read,
    Write,
}

/// What a whole replay does with one buffer of the set.
#[derive(Clone, Default)]
pub(crate) struct Effect {
    pub(super) identity: u64,
    pub(super) is_writable: bool,
    access: Access,
    /// What must have been written before a replay.
    needs: Written,
    /// What has been written after one.
    leaves: Written,
}

impl Effect {
    /// The effect of a capture that has recorded nothing yet.
    pub(crate) fn none_on(target: Target<'_>) -> Self {
        let is_writable = matches!(target, Target::Write(_));
        Self { identity: target.storage().identity(), is_writable, ..Self::default() }
    }

    pub(crate) fn is_none(&self) -> bool {
        self.access == Access::Unused
    }

    /// Adds an operation that may be recorded only in part.
    pub(super) fn add_access(&mut self, usage: &Use<'_>) {
        self.access = self.access.max(match usage.target {
            Target::Unordered(_) => Access::Unordered,
            Target::Read(_) | Target::ReadAnywhere(_) => Access::Read,
            Target::Write(_) => Access::Write,
        });
        for range in &usage.needs {
            self.leaves.gaps(range).into_iter().for_each(|gap| self.needs.insert(gap));
            self.leaves.insert(range.clone());
        }
    }

    /// Adds what an operation that was recorded whole has written.
    pub(super) fn add_contents(&mut self, usage: &Use<'_>) {
        usage.fills.iter().for_each(|range| self.leaves.insert(range.clone()));
    }

    /// What a replay does with `target`, unless that is not the buffer that was captured.
    pub(crate) fn use_of<'a>(&self, target: Target<'a>) -> Option<Use<'a>> {
        if !target.storage().has_identity(self.identity) {
            return None;
        }
        let target = match (self.access, target) {
            (Access::Write, target @ Target::Write(_)) => target,
            (Access::Write, _) => return None,
            (Access::Read, target) => Target::Read(target.into_storage()),
            (Access::Unordered | Access::Unused, target) => {
                Target::Unordered(target.into_storage())
            }
        };
        let (needs, fills) = (self.needs.ranges().collect(), self.leaves.ranges().collect());
        Some(Use { target, start: 0, needs, fills })
    }
}
