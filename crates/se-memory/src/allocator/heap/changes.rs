//! Which chunks have changed, so that a miss looks at those and not at all of them.
//!
//! Allocating and freeing keep no index up to date. They only list a chunk here, and once it is
//! listed that costs them one comparison.

use super::chunk::ChunkId;

/// What is kept up to date from the changes. Each has its own list, since they are needed at
/// different times.
#[derive(Clone, Copy)]
pub(super) enum Reader {
    /// What free memory waits for, at every miss.
    Streams,
    /// Where pages can be mapped and unmapped, when the heap grows or shrinks.
    Growth,
    /// The largest blocks and free runs, at the limit and for statistics.
    Sizes,
}

const READERS: usize = 3;
const ALL: u8 = (1 << READERS) - 1;

#[derive(Default)]
pub(super) struct Changes {
    /// By chunk, a bit for each list that has it.
    listed: Vec<u8>,
    lists: [Vec<ChunkId>; READERS],
}

impl Changes {
    #[inline]
    pub(super) fn note(&mut self, id: ChunkId) {
        if self.listed.get(id as usize) != Some(&ALL) {
            self.list(id);
        }
    }

    #[cold]
    fn list(&mut self, id: ChunkId) {
        self.listed.resize(self.listed.len().max(id as usize + 1), 0);
        let listed = std::mem::replace(&mut self.listed[id as usize], ALL);
        for (bit, list) in self.lists.iter_mut().enumerate() {
            list.extend((listed & (1 << bit) == 0).then_some(id));
        }
    }

    /// A chunk that has changed since the reader last had it. It may no longer exist.
    pub(super) fn next(&mut self, reader: Reader) -> Option<ChunkId> {
        let id = self.lists[reader as usize].pop()?;
        self.listed[id as usize] &= !(1 << reader as u8);
        Some(id)
    }
}
