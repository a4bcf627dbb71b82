//! The state of a block, or of a [batch](super::layout) that runs as one.

use std::ops::Range;

use super::barrier::Arrivals;
use super::check::BlockChecker;
use super::collective::Meeting;
use super::registers::Registers;
use super::strand::{Frame, PATIENCE, State, Strand, Strands};
use super::threads::Threads;
use super::workspace::Workspace;
use super::{Machine, POISON};
use crate::lanes::WARP_SIZE;

#[derive(Default)]
pub struct Block {
    /// The position of its first block in the grid, with x counting fastest.
    pub number: u64,
    pub index: [u32; 3],
    pub shared: Vec<u8>,
    pub registers: Registers,
    /// Each thread's local memory. Empty until one needs some.
    pub stacks: Vec<Vec<u8>>,
    stack_bytes: usize,
    /// The threads that have not exited.
    pub alive: Threads,
    pub strands: Strands,
    /// The barriers that some warp has reached, by id.
    pub barriers: Vec<(u32, Arrivals)>,
    /// For each warp. Empty until some lanes have to wait for others.
    pub meetings: Vec<Meeting>,
    pub checker: Option<Box<BlockChecker>>,
}

impl Block {
    /// Removes what an earlier launch left, and keeps the memory.
    pub fn clear(&mut self) {
        self.registers.clear();
        self.stacks.iter_mut().for_each(Vec::clear);
        self.strands.0.clear();
        self.meetings.clear();
        self.checker = None;
    }

    pub fn start(&mut self, machine: &Machine<'_>, workspace: &Workspace, blocks: Range<u64>) {
        (self.number, self.index) = (blocks.start, machine.block_index(blocks.start));
        self.shared.clear();
        self.shared.resize(machine.shared_bytes, POISON);
        self.barriers.clear();
        self.alive = match (blocks.end - blocks.start) as usize {
            count if count == machine.layout.batch => workspace.all_threads,
            count => machine.layout.threads(count),
        };
        let (frame, pc) = workspace.kernel_frame;
        self.reserve(workspace, frame, &workspace.all_threads);
        let (callers, state) = (Vec::new(), State::Ready);
        self.strands.0.push(Strand {
            threads: self.alive,
            pc,
            frame,
            callers,
            state,
            patience: PATIENCE,
        });
    }

    /// Makes room for `threads` to run in `frame`.
    pub fn reserve(&mut self, workspace: &Workspace, frame: Frame, threads: &Threads) {
        self.registers.reserve(workspace.values, workspace.storage);
        if frame.local_end == 0 {
            return;
        }
        self.stacks.resize_with(workspace.warps * WARP_SIZE, Vec::new);
        for thread in threads.iter() {
            let stack = &mut self.stacks[thread];
            if stack.len() < frame.local_end {
                stack.resize(frame.local_end, POISON);
            }
        }
        self.stack_bytes = self.stack_bytes.max(frame.local_end);
    }

    /// Roughly how many bytes it holds.
    pub fn footprint(&self) -> usize {
        let checker = self.checker.as_ref().map_or(0, |checker| checker.footprint());
        self.shared.capacity()
            + self.registers.footprint()
            + self.stacks.len() * self.stack_bytes
            + checker
    }
}
