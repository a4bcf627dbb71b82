//! What a graph does with one of its buffers.

use crate::storage::{Target, Use};

/// The strongest thing that the graph does with a buffer.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    #[default]
    Unused,
    Unordered,
    Read,
    Write,
}

/// What a whole replay does with one buffer of the set, in bytes from its start.
#[derive(Clone, Copy, Default)]
pub(super) struct Effect {
    pub(super) identity: u64,
    pub(super) role: Role,
    /// How much must have been written before a replay.
    pub(super) needs: usize,
    /// How much has been written after one.
    pub(super) leaves: usize,
    pub(super) writable: bool,
}

impl Effect {
    /// The effect of a capture that has recorded nothing yet.
    #[inline]
    pub(super) fn none_on(target: Target<'_>) -> Self {
        let writable = matches!(target, Target::Write(_));
        Self { identity: target.storage().identity(), writable, ..Self::default() }
    }

    /// What a replay does with `target`, unless that is not the buffer that was captured.
    #[inline(always)]
    pub(super) fn use_of<'a>(&self, target: Target<'a>) -> Option<Use<'a>> {
        if !target.storage().has_identity(self.identity) {
            return None;
        }
        let (target, fills_to) = match (self.role, target) {
            (Role::Write, target @ Target::Write(_)) => (target, self.leaves),
            (Role::Write, _) => return None,
            (Role::Read, target) => (Target::Read(target.into_storage()), 0),
            (Role::Unordered | Role::Unused, target) => {
                (Target::Unordered(target.into_storage()), 0)
            }
        };
        Some(Use { target, start: 0, needs: self.needs, fills_to })
    }
}
