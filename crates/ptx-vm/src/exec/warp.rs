//! The state of a warp, and the order in which its strands run.

use std::array;

use super::collective::Meeting;
use super::{Machine, POISON};
use crate::bits::ones;
use crate::ir::{Body, Function, Mask, Program, Reg, Row, Src, WARP_SIZE, lanes};

/// How many times a strand may go round loops before it gives way.
const PATIENCE: u32 = 1 << 16;
/// What an atomic or volatile read takes from that, since it may be polling. A loop in which all 32
/// lanes retry a compare-and-swap still ends within it, and so reconverges.
pub const POLL_COST: u32 = PATIENCE / 80;

/// Where a function's registers and local memory lie. Each lane has its own column of every row and
/// its own stack, so strands in different functions never collide.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub function: usize,
    pub first_register: usize,
    pub local_start: usize,
    pub local_end: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    /// It has spun for long, and runs again in the warp's next turn.
    Yielded,
    /// Waiting for other lanes, at a shuffle or the like.
    AtCollective,
    /// Waiting for the rest of its warp to reach a barrier.
    AtBarrier {
        id: u32,
        threads: Option<u32>,
    },
    /// Waiting for other warps to reach a barrier.
    Held {
        id: u32,
    },
}

/// Lanes that are at the same instruction, by way of the same calls.
#[derive(Clone, Debug)]
pub struct Strand {
    pub mask: Mask,
    pub pc: usize,
    pub frame: Frame,
    /// The instruction and frame of each call in progress, outermost first.
    pub callers: Vec<(usize, Frame)>,
    pub state: State,
    pub patience: u32,
}

impl Strand {
    pub fn first_lane(&self) -> usize {
        self.mask.trailing_zeros() as usize % WARP_SIZE
    }

    /// Moves some lanes into a strand of their own.
    pub fn split_off(&mut self, mask: Mask) -> Self {
        self.mask &= !mask;
        Self { mask, ..self.clone() }
    }

    fn can_run(&self) -> bool {
        matches!(self.state, State::Ready | State::Yielded)
    }

    fn ranks(&self, program: &Program) -> impl Iterator<Item = u32> {
        self.callers.iter().map(|&(call, _)| call).chain([self.pc]).map(|pc| program.code[pc].rank)
    }
}

#[derive(Default)]
pub struct Registers(pub Vec<Row>);

impl Registers {
    #[inline]
    pub fn row<'a>(&'a self, program: &'a Program, frame: Frame, src: Src) -> &'a Row {
        match src {
            Src::Reg(index) => &self.0[frame.first_register + index as usize],
            Src::Const(index) => &program.constants[index as usize],
        }
    }

    #[inline]
    pub fn set(&mut self, frame: Frame, dst: Reg, mask: Mask, value: impl Fn(usize) -> u64) {
        let (row, keep) = (&mut self.0[frame.first_register + dst.index as usize], ones(dst.bits));
        if mask == Mask::MAX {
            *row = array::from_fn(|lane| value(lane) & keep);
        } else {
            lanes(mask).for_each(|lane| row[lane] = value(lane) & keep);
        }
    }
}

pub struct Warp {
    /// The position of lane 0 among the block's threads.
    pub first_thread: usize,
    threads: usize,
    /// Each lane's `threadIdx`, by axis.
    pub thread_indices: [Row; 3],
    /// The lanes that have not exited.
    pub alive: Mask,
    /// All of those lanes but the ones running at the moment.
    pub strands: Vec<Strand>,
    pub registers: Registers,
    pub stacks: [Vec<u8>; WARP_SIZE],
    pub meeting: Meeting,
}

impl Warp {
    pub fn new(machine: &Machine<'_>, first_thread: usize, threads: usize) -> Self {
        let indices: [_; WARP_SIZE] =
            array::from_fn(|lane| machine.thread_index(first_thread + lane));
        Self {
            first_thread,
            threads,
            thread_indices: array::from_fn(|axis| indices.map(|index| index[axis].into())),
            alive: 0,
            strands: Vec::new(),
            registers: Registers::default(),
            stacks: Default::default(),
            meeting: Meeting::default(),
        }
    }

    pub fn start(&mut self, machine: &Machine<'_>) {
        let function = &machine.program.functions[machine.entry.function];
        let Body::Code { start } = function.body else { return };
        let frame = Frame {
            function: machine.entry.function,
            local_end: function.frame_bytes,
            ..Frame::default()
        };
        self.alive = ones(self.threads as u32) as Mask;
        self.reserve(frame, function, self.alive);
        let (mask, callers, state) = (self.alive, Vec::new(), State::Ready);
        self.strands.push(Strand { mask, pc: start, frame, callers, state, patience: PATIENCE });
    }

    /// Makes room for the lanes in `mask` to run `function` in `frame`.
    pub fn reserve(&mut self, frame: Frame, function: &Function, mask: Mask) {
        let rows = frame.first_register + function.registers;
        if self.registers.0.len() < rows {
            self.registers.0.resize(rows, [0; WARP_SIZE]);
        }
        for lane in lanes(if frame.local_end == 0 { 0 } else { mask }) {
            if self.stacks[lane].len() < frame.local_end {
                self.stacks[lane].resize(frame.local_end, POISON);
            }
        }
    }

    pub fn footprint(&self) -> usize {
        size_of_val(&*self.registers.0) + self.stacks[0].len() * self.threads
    }

    pub fn can_run(&self) -> bool {
        self.strands.iter().any(Strand::can_run)
    }

    /// Takes out the ready strand that is furthest behind.
    pub fn next_strand(&mut self, program: &Program) -> Option<Strand> {
        let ready =
            self.strands.iter().enumerate().filter(|(_, strand)| strand.state == State::Ready);
        let (position, _) =
            ready.min_by(|(_, a), (_, b)| a.ranks(program).cmp(b.ranks(program)))?;
        Some(self.strands.swap_remove(position))
    }

    /// Puts a strand back, joining it to any that is at the same place.
    pub fn park(&mut self, strand: Strand) {
        let joins = |other: &&mut Strand| {
            other.pc == strand.pc
                && other.can_run()
                && strand.can_run()
                && other.callers == strand.callers
        };
        if strand.mask == 0 {
            return;
        }
        let Some(other) = self.strands.iter_mut().find(joins) else {
            return self.strands.push(strand);
        };
        other.mask |= strand.mask;
        other.patience = other.patience.min(strand.patience);
        if strand.state == State::Yielded {
            other.state = State::Yielded;
        }
    }

    /// Lets a strand go on from the instruction that it waited at.
    pub fn resume(&mut self, strand: Strand) {
        self.park(Strand { pc: strand.pc + 1, state: State::Ready, ..strand });
    }

    pub fn resume_all(&mut self) {
        for strand in std::mem::take(&mut self.strands) {
            self.resume(strand);
        }
    }

    /// Readies the strands that gave way, and says whether there were any.
    pub fn end_turn(&mut self) -> bool {
        let yielded = self.strands.iter_mut().filter(|strand| strand.state == State::Yielded);
        yielded.fold(false, |_, strand| {
            (strand.state, strand.patience) = (State::Ready, PATIENCE);
            true
        })
    }
}
