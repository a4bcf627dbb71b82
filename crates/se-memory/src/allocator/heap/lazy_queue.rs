//! A priority queue of facts about chunks, which nobody removes when they stop being true.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Gives its least entry first. Each method is told which entries still hold, and drops the others
/// as it meets them. It keeps its capacity, so a steady pipeline allocates nothing.
pub(super) struct LazyQueue<T> {
    entries: BinaryHeap<Reverse<T>>,
    /// How many entries held when all were last checked.
    checked_len: usize,
}

impl<T: Ord> Default for LazyQueue<T> {
    fn default() -> Self {
        Self { entries: BinaryHeap::new(), checked_len: 0 }
    }
}

impl<T: Ord + Copy> LazyQueue<T> {
    pub(super) fn push(&mut self, entry: T, holds: impl Fn(T) -> bool) {
        if self.entries.len() > 2 * self.checked_len + 64 {
            let mut entries = std::mem::take(&mut self.entries).into_vec();
            entries.retain(|entry| holds(entry.0));
            entries.sort_unstable();
            entries.dedup();
            (self.checked_len, self.entries) = (entries.len(), entries.into());
        }
        self.entries.push(Reverse(entry));
    }

    pub(super) fn first(&mut self, holds: impl Fn(T) -> bool) -> Option<T> {
        while !holds(self.entries.peek()?.0) {
            self.entries.pop();
        }
        self.entries.peek().map(|first| first.0)
    }

    /// Removes the first entry, and any copies of it, if it is `wanted`.
    pub(super) fn pop_if(
        &mut self,
        holds: impl Fn(T) -> bool,
        wanted: impl FnOnce(T) -> bool,
    ) -> Option<T> {
        let first = self.first(holds).filter(|&first| wanted(first))?;
        while self.entries.peek() == Some(&Reverse(first)) {
            self.entries.pop();
        }
        Some(first)
    }

    /// Shows the entries in order, for as long as they are `wanted`, and gives those that were.
    pub(super) fn first_while(
        &mut self,
        holds: impl Fn(T) -> bool,
        mut wanted: impl FnMut(T) -> bool,
    ) -> Vec<T> {
        let first = Vec::from_iter(std::iter::from_fn(|| self.pop_if(&holds, &mut wanted)));
        self.entries.extend(first.iter().copied().map(Reverse));
        first
    }
}
