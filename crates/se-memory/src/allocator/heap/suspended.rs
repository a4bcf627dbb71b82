//! Live blocks that keep their addresses while the memory under them is given back.
//!
//! Neighbouring blocks share mappings, so they are suspended and resumed as a run. A block that is
//! freed meanwhile stays in its run, since nobody else may be given addresses with no memory.

use std::collections::HashSet;
use std::ops::Range;

use super::chunk::IDLE;
use super::extents::Extent;
use super::{Block, Heap};
use crate::order::Fences;

pub(super) struct SuspendedRun {
    end: u64,
    /// The mappings that it has given back. Their bytes count as neither live nor reserved.
    unmapped: Vec<Range<u64>>,
    live_blocks: usize,
    freed: Vec<Block>,
}

impl Heap {
    /// Where the suspended run that holds a block starts.
    pub fn suspended_run_of(&self, block: &Block) -> Option<u64> {
        let (&start, run) = self.suspended.range(..=block.address).next_back()?;
        (block.address < run.end).then_some(start)
    }

    /// Forms idle blocks into runs, and gives the mappings that lie wholly under those.
    pub fn suspend(&mut self, mut blocks: Vec<Block>) -> Vec<Range<u64>> {
        blocks.retain(|it| self.paged.contains(&it.address) && self.suspended_run_of(it).is_none());
        let mut spans: Vec<_> = blocks.iter().map(|it| self.chunks[it.chunk].span()).collect();
        spans.sort_unstable_by_key(|span| span.start);
        let mut mappings = Vec::new();
        for run in spans.chunk_by(|lower, upper| lower.end == upper.start) {
            let (start, end, live_blocks) = (run[0].start, run[run.len() - 1].end, run.len());
            mappings.extend(self.extents_within(start..end));
            let run = SuspendedRun { end, unmapped: Vec::new(), live_blocks, freed: Vec::new() };
            self.suspended.insert(start, run);
        }
        mappings
    }

    /// Notes that one of the mappings that [`Self::suspend`] gave has gone back to the source.
    pub fn note_unmapped(&mut self, mapping: Range<u64>) {
        let bytes = (mapping.end - mapping.start) as usize;
        self.extents.remove(&mapping.start);
        self.counts.live_bytes -= bytes;
        self.counts.reserved_bytes -= bytes;
        self.counts.unmaps += bytes as u64 / self.page_size;
        self.recent_peak = self.live_bytes();
        let (_, run) = self.suspended.range_mut(..=mapping.start).next_back().expect("its run");
        run.unmapped.push(mapping);
    }

    /// What the run has given back, in the order in which [`Self::note_mapped`] expects it.
    pub fn unmapped_under(&self, run: u64) -> impl Iterator<Item = Range<u64>> {
        self.suspended.get(&run).into_iter().flat_map(|run| run.unmapped.iter().rev().cloned())
    }

    /// Notes that the first mapping of [`Self::unmapped_under`] has memory again.
    pub fn note_mapped(&mut self, run: u64) {
        let Some(mapping) = self.suspended.get_mut(&run).and_then(|run| run.unmapped.pop()) else {
            return;
        };
        let bytes = mapping.end - mapping.start;
        self.extents.insert(mapping.start, Extent::until(mapping.end));
        self.count_reserved(bytes);
        self.count_live(bytes);
        self.counts.maps += bytes / self.page_size;
    }

    /// Ends a run that has all of its memory again.
    pub fn resume(&mut self, run: u64) {
        let freed = self.suspended.remove(&run).into_iter().flat_map(|run| run.freed);
        freed.for_each(|block| self.free(block, Fences::new()));
    }

    /// Frees a block of a run. The last one takes the run with it.
    pub(super) fn free_suspended(&mut self, start: u64, block: Block) {
        let run = self.suspended.get_mut(&start).expect("the block's run");
        // As an idle stream's block it joins only idle chunks, where `take_extents` looks.
        run.freed.push(Block { list: IDLE, ..block });
        run.live_blocks -= 1;
        if run.live_blocks > 0 {
            return;
        }
        // The mappings enter the heap only to leave it again the usual way, all under one lock.
        let unmapped = std::mem::take(&mut run.unmapped);
        for mapping in &unmapped {
            let bytes = (mapping.end - mapping.start) as usize;
            self.extents.insert(mapping.start, Extent::until(mapping.end));
            self.counts.live_bytes += bytes;
            self.counts.reserved_bytes += bytes;
        }
        self.resume(start);
        let unmapped = HashSet::<_>::from_iter(unmapped);
        self.take_extents(0, u64::MAX, |_, extent, _| unmapped.contains(extent));
    }
}
