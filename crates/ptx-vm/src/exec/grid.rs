//! Deals the blocks of a grid out to the host threads that run it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::access::Regions;
use super::block::Block;
use super::check::Checker;
use super::step::{Counts, Progress, Runner};
use super::workspace::Workspace;
use super::{Machine, volume};
use crate::Fault;

/// While blocks spin, no further one starts beyond these bounds, unless the launch is cooperative.
const RESIDENT_BYTES: usize = 256 << 20;
const RESIDENT_BLOCKS: usize = 256;
/// A thread claims at most this share of what is left for it, so that all finish at the same time.
const CLAIMS_PER_THREAD: u64 = 4;

impl Machine<'_> {
    /// Takes the next few blocks. Neighbours touch neighbouring memory, which prefetching rewards.
    fn claim(&self) -> Range<u64> {
        let total = volume(self.launch.grid);
        let shares = (self.launch.threads as u64).saturating_mul(CLAIMS_PER_THREAD);
        let batch = self.layout.batch as u64;
        let end = |first: u64| {
            total.min(first + (total - first).div_ceil(shares).next_multiple_of(batch))
        };
        let (Ok(first) | Err(first)) =
            self.unclaimed.fetch_update(Relaxed, Relaxed, |first| Some(end(first)));
        first..end(first)
    }

    /// Of several faults the lowest block's is kept, whichever thread came to its own first.
    fn fail(&self, block: u64, fault: Fault) {
        let mut kept = self.fault.lock();
        if block < self.failed_block.fetch_min(block, Relaxed) {
            *kept = Some(fault);
        }
    }
}

/// Runs each block to its end, except that one that spins is set aside while the next one starts.
pub fn run_blocks(machine: &Machine<'_>, mut checker: Option<&mut Checker>) {
    let mut claimed = machine.claim();
    if claimed.is_empty() {
        return;
    }
    let (mut workspace, mut regions) = (Workspace::take(machine), Regions::new(machine));
    // Each block that spins waits here with its size.
    let (mut set_aside, mut held, mut counts) =
        (VecDeque::<(Box<Block>, usize)>::new(), 0, Counts::default());
    loop {
        let failed_block = machine.failed_block.load(Relaxed);
        if claimed.is_empty() {
            claimed = machine.claim();
        }
        let has_room = set_aside.len() < RESIDENT_BLOCKS && held < RESIDENT_BYTES;
        if (has_room || machine.launch.cooperative) && claimed.start < claimed.end.min(failed_block)
        {
            let row = u64::from(machine.launch.grid[0]);
            let count = (machine.layout.batch as u64).min(row - claimed.start % row);
            let blocks = claimed.start..claimed.end.min(claimed.start + count);
            claimed.start = blocks.end;
            if set_aside.is_empty() && workspace.offsets.is_full() {
                workspace = Workspace::take(machine);
            }
            let mut block = workspace.spare_block.take().unwrap_or_default();
            block.start(machine, &workspace, blocks);
            checker.iter_mut().for_each(|checker| checker.start(machine, &mut block));
            counts.executed += (block.shared.len() >> 10) as u64;
            set_aside.push_back((block, 0));
        }
        let Some((mut block, bytes)) = set_aside.pop_front() else { break };
        held -= bytes;
        let checker = checker.as_deref_mut();
        match Runner::run(machine, &mut workspace, &mut regions, &mut block, checker, &mut counts) {
            Ok(Progress::Finished) => workspace.spare_block = Some(block),
            // It may be waiting for the block that failed.
            Ok(Progress::Spinning) if failed_block != u64::MAX => break,
            Ok(Progress::Spinning) => {
                let bytes = block.footprint();
                held += bytes;
                set_aside.push_back((block, bytes));
            }
            Err(fault) => break machine.fail(block.number, fault),
        }
    }
    machine.executed.fetch_add(counts.executed, Relaxed);
    workspace.keep();
}
