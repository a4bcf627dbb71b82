//! The past accesses to some bytes that a later one could still race with.

use std::cmp::Reverse;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Access, Actor, Mark, Point};

/// How many unordered accesses of one sort are looked through at each further one.
const MOST_RECENT: usize = 8;

#[derive(Clone)]
pub(super) struct Stamp {
    pub point: Point,
    pub access: Access,
    pub actor: Actor,
}

impl PartialEq for Stamp {
    fn eq(&self, other: &Self) -> bool {
        (self.point, self.access) == (other.point, other.access)
    }
}

#[derive(Clone)]
pub(super) struct Stamps {
    recent: SmallVec<[Stamp; 1]>,
    /// Batches of one sort of access, each under half as long as the one before of its sort. So a read
    /// of what many streams read neither visits nor copies their stamps.
    older: Vec<Arc<[Stamp]>>,
}

impl PartialEq for Stamps {
    fn eq(&self, other: &Self) -> bool {
        self.recent == other.recent
            && self.older.iter().map(|it| it.as_ptr()).eq(other.older.iter().map(|it| it.as_ptr()))
    }
}

impl Eq for Stamps {}

impl Stamps {
    pub fn new(stamp: Stamp) -> Self {
        Self { recent: smallvec![stamp], older: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.recent.len() + self.older.iter().map(|batch| batch.len()).sum::<usize>()
    }

    pub fn conflicting_with(&self, access: Access) -> impl Iterator<Item = &Stamp> {
        let conflicts = move |stamp: &Stamp| access.conflicts_with(stamp.access);
        let older = self.older.iter().filter(move |batch| conflicts(&batch[0]));
        older.flat_map(|batch| &**batch).chain(self.recent.iter().filter(move |it| conflicts(it)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stamp> {
        self.older.iter().flat_map(|batch| &**batch).chain(&self.recent)
    }

    /// With the access of `mark` in place of those it stands for: whatever would race with an earlier
    /// access of the same sort that is ordered before it races with it as well.
    pub fn with(&self, stamp: &Stamp, mark: &Mark) -> Self {
        let is_alike = |old: &Stamp| old.access == stamp.access;
        let remains = |old: &&Stamp| !is_alike(old) || !mark.follows(old.point);
        let mut recent: SmallVec<_> = self.recent.iter().filter(remains).cloned().collect();
        let mut older = self.older.clone();
        if recent.iter().filter(|old| is_alike(old)).count() >= MOST_RECENT {
            let mut batch = Vec::from_iter(recent.iter().filter(|old| is_alike(old)).cloned());
            recent.retain(|old| !is_alike(old));
            while let Some(last) = older.iter().rposition(|it| is_alike(&it[0]))
                && older[last].len() <= 2 * batch.len()
            {
                batch.extend(older.remove(last).iter().filter(remains).cloned());
            }
            batch.sort_by_key(|old| Reverse(old.point));
            batch.dedup_by_key(|old| old.point.stream);
            older.push(batch.into());
        }
        recent.push(stamp.clone());
        Self { recent, older }
    }

    /// Those of the operations that `matters`, if there are any.
    pub fn filtered(mut self, matters: impl Fn(Point) -> bool) -> Option<Self> {
        self.recent.retain(|stamp| matters(stamp.point));
        self.older.retain_mut(|batch| {
            if !batch.iter().all(|stamp| matters(stamp.point)) {
                *batch = batch.iter().filter(|stamp| matters(stamp.point)).cloned().collect();
            }
            !batch.is_empty()
        });
        (self.len() > 0).then_some(self)
    }
}
