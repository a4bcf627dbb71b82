//! The checker: a mode of the executor in which it is told of each access and each synchronization.
//!
//! It goes by the order that the kernel establishes, not by the order in which threads happened to run.

mod accesses;
mod divergence;
mod global;
mod records;
mod shared;
mod touch;

use std::ops::Range;

use divergence::{Overtaker, Reachability};
use global::{Clock, GlobalShadow};
use shared::{SharedShadow, Stamp};
use touch::Touch;

use super::Machine;
use super::block::Block;
use super::offsets::Value;
use super::step::Runner;
use super::strand::State;
use super::threads::{Active, Threads};
use crate::ir::Program;
use crate::{Fault, Hazard, HazardKind, Report, Site, Stats};

const MOST_HAZARDS: usize = 16;

/// The checker's state for a launch.
#[derive(Default)]
pub struct Checker {
    global: GlobalShadow,
    reachability: Reachability,
    /// Each with the source lines, or else the PTX lines, that tell it from others.
    hazards: Vec<([u32; 2], Hazard)>,
}

/// The checker's state for a block.
pub struct BlockChecker {
    shared: SharedShadow,
    /// For each block of the batch.
    clocks: Vec<Clock>,
    /// Reads of shared memory matter only to a write before the next barrier, and most have none. So
    /// they wait here, until such a write makes this `None`.
    postponed: Option<Vec<PostponedRead>>,
    overtakers: Vec<Overtaker>,
}

struct PostponedRead {
    stamp: Stamp,
    /// Into shared memory.
    offsets: Value,
    size: usize,
    threads: Threads,
}

impl BlockChecker {
    pub(super) fn footprint(&self) -> usize {
        self.shared.footprint()
    }

    fn sync_block(&mut self) {
        self.shared.sync_block();
        self.postponed.get_or_insert_default().clear();
    }
}

impl Checker {
    pub(super) fn start(&mut self, machine: &Machine<'_>, block: &mut Block) {
        let checker = block.checker.get_or_insert_with(|| {
            let (shared, clocks) = (SharedShadow::new(block.shared.len()), Vec::new());
            Box::new(BlockChecker { shared, clocks, postponed: None, overtakers: Vec::new() })
        });
        checker.shared.start_block();
        checker.sync_block();
        checker.clocks.clear();
        checker.clocks.resize_with(machine.layout.batch, Clock::default);
        checker.overtakers.clear();
    }

    pub fn finish(self, program: &Program, outcome: Result<Stats, Fault>) -> Report {
        let hazards = self.hazards.into_iter().map(|(_, hazard)| hazard).collect();
        Report { outcome, hazards, footprint: self.global.footprint(program) }
    }

    fn is_news(&self, machine: &Machine<'_>, kind: HazardKind, pcs: [usize; 2]) -> bool {
        let lines = machine.lines(pcs);
        self.hazards.len() < MOST_HAZARDS
            && !self.hazards.iter().any(|(known, hazard)| (*known, hazard.kind) == (lines, kind))
    }

    #[cold]
    fn report(
        &mut self,
        machine: &Machine<'_>,
        kind: HazardKind,
        pcs: [usize; 2],
        address: Option<u64>,
        sites: impl FnOnce() -> Vec<Site>,
    ) {
        if self.is_news(machine, kind, pcs) {
            self.hazards.push((machine.lines(pcs), Hazard { kind, sites: sites(), address }));
        }
    }
}

impl Machine<'_> {
    /// The blocks of a batch that have active threads, each with its warps.
    fn blocks_of(&self, active: &Active) -> impl Iterator<Item = (usize, Range<usize>)> {
        let size = self.layout.warps_per_block;
        let blocks = (0..self.layout.batch).map(move |nth| (nth, nth * size..(nth + 1) * size));
        blocks.filter(|(_, warps)| active.threads.0[warps.clone()].iter().any(|&mask| mask != 0))
    }

    fn lines(&self, pcs: [usize; 2]) -> [u32; 2] {
        let [a, b] = pcs
            .map(|pc| &self.program.code[pc])
            .map(|it| it.source.map_or(it.line, |it| it.line.get()));
        [a.min(b), a.max(b)]
    }

    fn site(&self, action: &'static str, pc: usize, block: u64, thread: Option<usize>) -> Site {
        Site {
            action,
            block: self.block_index(block),
            thread: thread.map(|thread| self.thread_index(thread)),
            line: self.program.code[pc].line,
            source: self.program.source(pc),
        }
    }
}

impl Runner<'_, '_> {
    pub fn note_fence(&mut self, beyond_block: bool, active: &Active) {
        if let (Some(checker), Some(own)) = (&mut self.checker, &mut self.block.checker) {
            own.shared.fence(active.threads.warps());
            for (nth, _) in self.machine.blocks_of(active).filter(|_| beyond_block) {
                checker.global.fence(&mut own.clocks[nth]);
            }
        }
    }

    /// The threads have read a value that another may have written to signal them.
    pub fn note_poll(&mut self, active: &Active) {
        if let (Some(checker), Some(own)) = (&self.checker, &mut self.block.checker) {
            own.shared.poll(active.threads.warps());
            self.machine
                .blocks_of(active)
                .for_each(|(nth, _)| checker.global.poll(&mut own.clocks[nth]));
        }
    }

    pub fn note_warp_sync(&mut self, active: &Active) {
        if let Some(own) = &mut self.block.checker {
            own.shared.sync_warps(active.threads.warps());
        }
    }

    /// Every thread that has not exited passes one barrier together.
    #[inline]
    pub fn note_whole_barrier(&mut self) {
        if let Some(own) = &mut self.block.checker {
            own.sync_block();
        }
    }

    pub fn note_arrival(&mut self, id: u32, warps: u32) {
        if let Some(own) = &mut self.block.checker {
            own.shared.arrive(id, warps);
        }
    }

    /// Called before the threads that are held at barrier `id` go on.
    pub fn note_opening(&mut self, id: u32, is_for_whole_block: bool) {
        let Some(own) = &mut self.block.checker else { return };
        let held = self.block.strands.0.iter().filter(|strand| strand.state == State::Held { id });
        own.shared.open(id, held.fold(0, |warps, strand| warps | strand.threads.warps()));
        if is_for_whole_block {
            own.sync_block();
            self.check_convergence(id);
        }
    }
}
