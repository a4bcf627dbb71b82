//! Live blocks that keep their addresses while the memory under them is given back.
//!
//! Neighbouring blocks share mappings, so they are suspended and resumed as a run. A block that is
//! freed meanwhile stays in its run, since nobody else may be given addresses with no memory.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use super::chunk::{IDLE, Status};
use super::extents::Extent;
use super::window::overlap;
use super::{Block, Heap, Request};
use crate::order::Fences;

pub(super) struct SuspendedRun {
    end: u64,
    /// The mappings that it has given back. Their bytes count as neither live nor reserved.
    unmapped: Vec<Range<u64>>,
    live_blocks: usize,
    /// Also the padding that rounds it out to whole mappings.
    freed: Vec<Block>,
}

impl Heap {
    /// Where the suspended run that holds a block starts.
    pub fn suspended_run_of(&self, block: &Block) -> Option<u64> {
        let (&start, run) = self.suspended.range(..=block.address).next_back()?;
        (block.address < run.end).then_some(start)
    }

    /// Forms idle blocks into runs, and gives the mappings that nothing else is on.
    pub fn suspend(&mut self, mut blocks: Vec<Block>) -> Vec<Range<u64>> {
        blocks.retain(|it| self.paged.contains(&it.address) && self.suspended_run_of(it).is_none());
        let padding = self.pad_to_whole_mappings(&blocks);
        let mut all = Vec::from_iter(blocks.into_iter().map(|block| (block, false)));
        all.extend(padding.into_iter().map(|block| (block, true)));
        all.sort_unstable_by_key(|(block, _)| block.address);
        let (mut mappings, end_of) = (Vec::new(), |block: &Block| self.chunks[block.chunk].end());
        for run in all.chunk_by(|(lower, _), (upper, _)| end_of(lower) == upper.address) {
            let (start, end) = (run[0].0.address, end_of(&run[run.len() - 1].0));
            mappings.extend(self.extents_within(start..end));
            let freed =
                Vec::from_iter(run.iter().filter(|(_, is_padding)| *is_padding).map(|it| it.0));
            let live_blocks = run.len() - freed.len();
            self.suspended
                .insert(start, SuspendedRun { end, unmapped: Vec::new(), live_blocks, freed });
        }
        mappings
    }

    /// Allocates the idle parts of each mapping that has nothing else on it but these blocks.
    fn pad_to_whole_mappings(&mut self, blocks: &[Block]) -> Vec<Block> {
        self.collect_settled(IDLE);
        let ours = HashSet::<_>::from_iter(blocks.iter().map(|block| block.chunk));
        let mut at_their_ends = BTreeMap::new();
        for &id in &ours {
            for address in [self.chunks[id].address, self.chunks[id].end() - 1] {
                let mapping = self.extent_at(address);
                at_their_ends.insert(mapping.start, (mapping, id));
            }
        }
        let mut padding = Vec::new();
        for (mapping, mut first) in at_their_ends.into_values() {
            while self.chunks[first].address > mapping.start {
                first = self.chunks[first].below;
            }
            let parts = self
                .chunks
                .upward(first)
                .map_while(|(id, it)| Some((id, overlap(&it.span(), &mapping)?)));
            let others = Vec::from_iter(parts.filter(|(id, _)| !ours.contains(id)));
            if others.iter().all(|&(id, _)| self.chunks[id].status == Status::Idle) {
                for (id, part) in others {
                    let request = Request::new((part.end - part.start) as usize, 1, None);
                    padding.push(self.allocate_at((id, part), request).0);
                }
            }
        }
        padding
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
