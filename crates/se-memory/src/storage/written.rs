//! Which bytes of a buffer have been written, and so may be read.

use std::ops::Range;

use rangemap::RangeSet;

/// Most buffers are written from the front, which needs no heap.
#[derive(Clone, Default)]
pub(crate) struct Written {
    prefix: usize,
    /// Ranges that do not touch the prefix.
    rest: RangeSet<usize>,
}

impl Written {
    pub(crate) fn is_empty(&self) -> bool {
        self.prefix == 0 && self.rest.is_empty()
    }

    /// In order, and none touches another.
    pub(crate) fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        (self.prefix > 0).then_some(0..self.prefix).into_iter().chain(self.rest.iter().cloned())
    }

    /// The parts of `range` that have not been written.
    pub(crate) fn gaps(&self, range: &Range<usize>) -> Vec<Range<usize>> {
        let beyond = range.start.max(self.prefix)..range.end;
        if beyond.is_empty() { Vec::new() } else { self.rest.gaps(&beyond).collect() }
    }

    pub(crate) fn insert(&mut self, range: Range<usize>) {
        if range.is_empty() || range.end <= self.prefix {
            return;
        }
        if range.start > self.prefix {
            // Inserting what is there already would still rebuild nodes of the tree.
            if self.rest.get(&range.start).is_none_or(|known| known.end < range.end) {
                self.rest.insert(range);
            }
            return;
        }
        self.prefix = range.end;
        while let Some(next) = self.rest.first().filter(|next| next.start <= self.prefix).cloned() {
            self.prefix = self.prefix.max(next.end);
            self.rest.remove(next);
        }
    }

    pub(crate) fn remove(&mut self, range: &Range<usize>) {
        let outside = |old: Range<usize>| {
            [old.start..old.end.min(range.start), old.start.max(range.end)..old.end]
        };
        *self = self.ranges().flat_map(outside).collect();
    }

    /// Keeps what lies before `at`, and returns the rest as counted from there.
    pub(super) fn split_off(&mut self, at: usize) -> Self {
        let rest = self
            .ranges()
            .map(|old| old.start.saturating_sub(at)..old.end.saturating_sub(at))
            .collect();
        self.remove(&(at..usize::MAX));
        rest
    }
}

impl FromIterator<Range<usize>> for Written {
    fn from_iter<I: IntoIterator<Item = Range<usize>>>(ranges: I) -> Self {
        let mut written = Self::default();
        ranges.into_iter().for_each(|range| written.insert(range));
        written
    }
}
