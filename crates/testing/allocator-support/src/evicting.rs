//! A cache that fills its pool, and evicts a random block whenever it is refused another.

use std::ops::Range;

use crate::workloads::mix;

/// The sizes of its blocks, by name. The last are as large as pages, which then move.
pub const SIZES: [(&str, Range<usize>); 3] =
    [("equal", 4096..4097), ("mixed", 256..16 << 10), ("pages", 1 << 20..6 << 20)];

pub struct EvictingCache<T> {
    blocks: Vec<T>,
    sizes: Range<usize>,
    draws: u64,
}

impl<T> EvictingCache<T> {
    pub fn new(sizes: Range<usize>) -> Self {
        Self { blocks: Vec::new(), sizes, draws: 0 }
    }

    /// A limit under which about this many blocks fit.
    pub fn limit_for(&self, blocks: usize) -> usize {
        blocks * (self.sizes.start + self.sizes.len() / 2)
    }

    fn draw(&mut self, below: usize) -> usize {
        self.draws += 1;
        mix(self.draws) as usize % below
    }

    /// Adds a block, and gives how often it was refused first.
    pub fn insert(
        &mut self,
        allocate: impl Fn(usize) -> Option<T>,
        mut evict: impl FnMut(T),
    ) -> u64 {
        let (bytes, mut refusals) = (self.sizes.start + self.draw(self.sizes.len()), 0);
        loop {
            if let Some(block) = allocate(bytes) {
                self.blocks.push(block);
                return refusals;
            }
            refusals += 1;
            let victim = self.draw(self.blocks.len());
            evict(self.blocks.swap_remove(victim));
        }
    }
}
