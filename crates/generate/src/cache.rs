//! Which blocks of the KV cache each slot holds. The blocks themselves are on the devices.

use std::collections::BTreeSet;

use xla_gpu::Result;

/// Hands out the lowest free block, so that the cache grows only when all of it is in use.
pub struct BlockTable {
    /// Block `n` of a slot is at `n * slots + slot`.
    entries: Vec<u32>,
    /// How many blocks each slot holds.
    held: Vec<usize>,
    free: BTreeSet<u32>,
    /// The length of the cache, in blocks.
    len: usize,
    has_changed: bool,
}

impl BlockTable {
    pub fn new(slots: usize, blocks_per_slot: usize) -> Self {
        let (entries, held) = (vec![0; slots * blocks_per_slot], vec![0; slots]);
        Self { entries, held, free: BTreeSet::new(), len: 0, has_changed: false }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn held(&self, slot: usize) -> usize {
        self.held[slot]
    }

    /// Makes at least `blocks` free. If `grow` cannot make the cache as long as it is asked to, nothing
    /// changes.
    pub fn reserve(&mut self, blocks: usize, grow: impl FnOnce(usize) -> Result<()>) -> Result<()> {
        let lacking = blocks.saturating_sub(self.free.len());
        if lacking > 0 {
            grow(self.len + lacking)?;
            self.free.extend((self.len..self.len + lacking).map(|block| block as u32));
            self.len += lacking;
        }
        Ok(())
    }

    /// Makes a slot hold at least `blocks`, or fails as [`Self::reserve`] does.
    pub fn extend(
        &mut self,
        slot: usize,
        blocks: usize,
        grow: impl FnOnce(usize) -> Result<()>,
    ) -> Result<()> {
        self.reserve(blocks.saturating_sub(self.held[slot]), grow)?;
        while self.held[slot] < blocks
            && let Some(block) = self.free.pop_first()
        {
            self.entries[self.held[slot] * self.held.len() + slot] = block;
            self.held[slot] += 1;
            self.has_changed = true;
        }
        Ok(())
    }

    /// Frees a slot's blocks, and cuts the free ones off the end of the cache.
    pub fn release(&mut self, slot: usize) {
        let (slots, held) = (self.held.len(), std::mem::take(&mut self.held[slot]));
        self.free.extend((0..held).map(|n| self.entries[n * slots + slot]));
        while self.len > 0 && self.free.remove(&(self.len as u32 - 1)) {
            self.len -= 1;
        }
    }

    /// The entries in use, if the devices do not have them yet.
    pub fn take_update(&mut self) -> Option<&[u32]> {
        let used = self.held.iter().max()? * self.held.len();
        std::mem::take(&mut self.has_changed).then(|| &self.entries[..used])
    }
}
