//! The threads of a block that are at the same instruction, and the order in which such sets run.

use super::threads::Threads;
use crate::ir::Program;

/// How many times a strand may go round loops before it gives way.
pub const PATIENCE: u32 = 1 << 16;
/// What an atomic or volatile read takes from that, since it may be polling. A loop in which a whole
/// warp retries a compare-and-swap still ends within it, and so reconverges.
pub const POLL_COST: u32 = PATIENCE / 80;

/// Where one call of a function keeps its registers and its local memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub function: usize,
    pub first_value: usize,
    pub first_storage: usize,
    /// Of this call and of those that led to it.
    pub stacked_registers: usize,
    pub local_start: usize,
    pub local_end: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    /// It has spun for long, and runs again in the block's next round.
    Yielded,
    /// Waiting for other lanes, at a shuffle or the like.
    AtCollective,
    /// Waiting for the rest of its warps to reach a barrier.
    AtBarrier {
        id: u32,
        threads: Option<u32>,
    },
    /// Waiting for other warps to reach a barrier.
    Held {
        id: u32,
    },
}

/// Threads that are at the same instruction, by way of the same calls.
#[derive(Clone, Debug)]
pub struct Strand {
    pub threads: Threads,
    pub pc: usize,
    pub frame: Frame,
    /// The instruction and frame of each call in progress, outermost first.
    pub callers: Vec<(usize, Frame)>,
    pub state: State,
    pub patience: u32,
}

impl Strand {
    /// Moves some threads into a strand of their own.
    pub fn split_off(&mut self, threads: Threads) -> Self {
        self.threads = self.threads.without(&threads);
        Self { threads, ..self.clone() }
    }

    pub fn can_run(&self) -> bool {
        matches!(self.state, State::Ready | State::Yielded)
    }

    /// The calls in progress, and then its instruction.
    pub fn path(&self) -> impl Iterator<Item = usize> + Clone {
        self.callers.iter().map(|&(call, _)| call).chain([self.pc])
    }

    fn ranks(&self, program: &Program) -> impl Iterator<Item = u32> {
        self.path().map(|pc| program.code[pc].rank)
    }
}

/// All of a block's threads that have not exited, but for those that are running.
#[derive(Default)]
pub struct Strands(pub Vec<Strand>);

impl Strands {
    #[inline]
    pub fn any_ready(&self) -> bool {
        self.0.iter().any(|strand| strand.state == State::Ready)
    }

    /// Takes out the ready strand that is furthest behind.
    pub fn take_next(&mut self, program: &Program) -> Option<Strand> {
        let ready = self.0.iter().enumerate().filter(|(_, strand)| strand.state == State::Ready);
        let (position, _) =
            ready.min_by(|(_, a), (_, b)| a.ranks(program).cmp(b.ranks(program)))?;
        Some(self.0.swap_remove(position))
    }

    /// Takes out those of `threads` that are in one strand whose state passes `test`.
    pub fn take(&mut self, threads: &Threads, test: impl Fn(State) -> bool) -> Option<Strand> {
        let has_some = |it: &Strand| test(it.state) && !it.threads.and(threads).is_empty();
        let position = self.0.iter().position(has_some)?;
        let strand = &mut self.0[position];
        let taken = strand.threads.and(threads);
        Some(if taken == strand.threads {
            self.0.swap_remove(position)
        } else {
            strand.split_off(taken)
        })
    }

    /// Puts a strand back, joining it to any that is at the same place.
    pub fn park(&mut self, strand: Strand) {
        let joins = |other: &&mut Strand| {
            other.pc == strand.pc
                && (other.state == strand.state || other.can_run() && strand.can_run())
                && other.callers == strand.callers
        };
        if strand.threads.is_empty() {
            return;
        }
        let Some(other) = self.0.iter_mut().find(joins) else { return self.0.push(strand) };
        other.threads = other.threads.or(&strand.threads);
        other.frame.local_end = other.frame.local_end.max(strand.frame.local_end);
        other.patience = other.patience.min(strand.patience);
        if strand.state == State::Yielded {
            other.state = State::Yielded;
        }
    }

    /// Lets a strand go on from the instruction that it waited at.
    pub fn resume(&mut self, strand: Strand) {
        self.park(Strand { pc: strand.pc + 1, state: State::Ready, ..strand });
    }

    /// Readies the strands that gave way, and says whether there were any.
    pub fn end_round(&mut self) -> bool {
        let yielded = self.0.iter_mut().filter(|strand| strand.state == State::Yielded);
        yielded.fold(false, |_, strand| {
            (strand.state, strand.patience) = (State::Ready, PATIENCE);
            true
        })
    }
}
