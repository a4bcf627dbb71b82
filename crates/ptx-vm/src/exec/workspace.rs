//! What one host thread keeps from block to block, and from launch to launch of a kernel.

use std::cell::RefCell;
use std::collections::HashMap;

use super::Machine;
use super::block::Block;
use super::compute::Memo;
use super::layout::Layout;
use super::offsets::{OffsetTable, Value};
use super::registers::{Expanded, Storage};
use super::route::Routes;
use super::strand::Frame;
use super::threads::Threads;
use crate::ir::{Body, Program};

/// A thread keeps the workspaces of the kernels that it ran last, up to these bounds.
const KEPT: usize = 32;
const KEPT_BYTES: usize = 8 << 20;
const MOST_MEMOS: usize = 2048;
/// The most registers that one load or store moves.
pub const MOST_OPERANDS: usize = 8;

thread_local! {
    /// The latest comes last.
    #[expect(clippy::vec_box, reason = "a workspace is kilobytes, and moves at each launch")]
    static IDLE: RefCell<Vec<Box<Workspace>>> = const { RefCell::new(Vec::new()) };
}

pub struct Workspace {
    /// The module, the kernel and the layout that it serves.
    key: (u64, usize, Layout),
    pub warps: usize,
    pub all_threads: Threads,
    pub offsets: OffsetTable,
    /// A power of two of them.
    pub memos: Vec<Memo>,
    /// `threadIdx` by axis, then the lane, the warp and the block in its batch, once an instruction has asked.
    pub positions: [Option<Value>; 6],
    pub routes: Routes,
    pub operands: [Expanded; MOST_OPERANDS],
    pub results: [Storage; MOST_OPERANDS],
    /// The first value and storage of each function, by how many calls of it are in progress.
    frames: HashMap<(usize, usize), (usize, usize)>,
    /// How many of each those take in all.
    pub values: usize,
    pub storage: usize,
    /// With its first instruction.
    pub kernel_frame: (Frame, usize),
    /// One that has finished, for its memory.
    pub spare_block: Option<Box<Block>>,
    /// What it held when it was last put aside.
    idle_bytes: usize,
}

impl Workspace {
    pub fn take(machine: &Machine<'_>) -> Box<Self> {
        let key = (machine.program.id, machine.entry.function, machine.layout);
        let kept = IDLE.try_with(|idle| {
            let mut idle = idle.borrow_mut();
            idle.iter().rposition(|workspace| workspace.key == key).map(|at| idle.remove(at))
        });
        kept.ok().flatten().unwrap_or_else(|| Self::new(machine.program, key))
    }

    fn new(program: &Program, key @ (_, kernel, layout): (u64, usize, Layout)) -> Box<Self> {
        let all_threads = layout.threads(layout.batch);
        let mut workspace = Box::new(Self {
            key,
            warps: layout.warps(),
            all_threads,
            offsets: OffsetTable::new(all_threads),
            routes: Routes::default(),
            memos: Vec::new(),
            positions: [None; _],
            operands: Default::default(),
            results: Default::default(),
            frames: HashMap::new(),
            values: 0,
            storage: 0,
            kernel_frame: Default::default(),
            spare_block: None,
            idle_bytes: 0,
        });
        if let Body::Code { start, .. } = program.functions[kernel].body {
            workspace.kernel_frame = (workspace.frame(program, kernel, 0, Frame::default()), start);
        }
        workspace
    }

    pub fn keep(mut self: Box<Self>) {
        self.spare_block.iter_mut().for_each(|block| block.clear());
        self.idle_bytes = self.bytes();
        // This fails only while the thread ends.
        let _ = IDLE.try_with(|idle| {
            let mut idle = idle.borrow_mut();
            idle.push(self);
            while idle.len() > KEPT
                || idle.iter().map(|it| it.idle_bytes).sum::<usize>() > KEPT_BYTES
            {
                idle.remove(0);
            }
        });
    }

    fn bytes(&self) -> usize {
        let block = self.spare_block.as_ref().map_or(0, |block| block.footprint());
        block + self.offsets.bytes() + size_of_val(&*self.memos)
    }

    /// The frame for a call of `index` from `caller`, with `depth` calls of it in progress already.
    ///
    /// Strands in different functions share no registers, since a write may overwrite every lane.
    pub fn frame(&mut self, program: &Program, index: usize, depth: usize, caller: Frame) -> Frame {
        let function = &program.functions[index];
        let (first_value, first_storage) =
            *self.frames.entry((index, depth)).or_insert_with(|| {
                let first = (self.values, self.storage);
                self.values += function.registers;
                self.storage += program.slots(index).count;
                let memos = (2 * self.values).next_power_of_two().min(MOST_MEMOS);
                self.memos.resize(memos, Memo::default());
                first
            });
        let local_start = caller.local_end.next_multiple_of(function.frame_align);
        Frame {
            function: index,
            first_value,
            first_storage,
            stacked_registers: caller.stacked_registers + function.registers,
            local_start,
            local_end: local_start + function.frame_bytes,
        }
    }
}
