//! The loop that runs instructions.

use std::sync::atomic::{Ordering, fence};

use super::access::Regions;
use super::block::Block;
use super::check::Checker;
use super::offsets::Value;
use super::registers::Scope;
use super::strand::{Frame, POLL_COST, State, Strand};
use super::threads::{Active, Owns, Threads};
use super::workspace::Workspace;
use super::{Machine, Outcome, stop};
use crate::bits::ones;
use crate::ir::{Access, Control, Guard, Instruction, Late, Op, Reg, Src, window};
use crate::lanes::{WARP_SIZE, lanes_where};
use crate::{Fault, FaultKind, Launch};

/// How far the clock registers advance with each instruction.
const TICKS_PER_INSTRUCTION: u64 = 32;
/// How many rounds a block may spend spinning before the next block gets a turn.
const SPINNING_ROUNDS: u32 = 4;

pub enum Progress {
    Finished,
    Spinning,
}

/// What a host thread carries from block to block: see [`Runner`].
#[derive(Default)]
pub struct Counts {
    pub executed: u64,
    progressed: u64,
}

/// One turn of one block.
pub struct Runner<'r, 'm> {
    pub machine: &'r Machine<'m>,
    pub workspace: &'r mut Workspace,
    pub regions: &'r mut Regions<'m>,
    pub block: &'r mut Block,
    pub checker: Option<&'r mut Checker>,
    /// The instructions that this host thread has run, counted once for each warp.
    pub executed: u64,
    /// What that was when it last finished a block.
    progressed: u64,
    /// The registers that operands name.
    pub scope: Scope<'m>,
}

/// For which of the active threads a guard holds.
enum Guarded {
    All,
    None,
    Some(Threads),
}

impl<'r, 'm> Runner<'r, 'm> {
    pub fn run(
        machine: &'r Machine<'m>,
        workspace: &'r mut Workspace,
        regions: &'r mut Regions<'m>,
        block: &'r mut Block,
        checker: Option<&'r mut Checker>,
        Counts { executed, progressed }: &mut Counts,
    ) -> Result<Progress, Fault> {
        let scope = machine.scope(workspace.kernel_frame.0);
        let mut runner = Self {
            machine,
            workspace,
            regions,
            block,
            checker,
            executed: *executed,
            progressed: *progressed,
            scope,
        };
        let progress = runner.run_rounds();
        *executed = runner.executed;
        if let Ok(Progress::Finished) = progress {
            *progressed = runner.executed;
        }
        progress
    }

    fn run_rounds(&mut self) -> Result<Progress, Fault> {
        for _ in 0..SPINNING_ROUNDS {
            while let Some(mut strand) = self.block.strands.take_next(self.machine.program) {
                if let Err(stop) = self.run_strand(&mut strand) {
                    return Err(self.machine.fault(*stop, strand.pc, self.block.number));
                }
                self.block.strands.park(strand);
                self.complete_collectives();
                self.complete_barriers();
            }
            if !self.block.strands.end_round() {
                return self.deadlock().map_or(Ok(Progress::Finished), Err);
            }
        }
        Ok(Progress::Spinning)
    }

    #[inline(always)]
    pub fn value(&self, src: Src) -> Value {
        self.block.registers.value(&self.scope, src)
    }

    #[inline]
    pub fn operand(&self, src: Src, thread: usize) -> u64 {
        self.block.registers.at(&self.scope, src, &self.workspace.offsets, thread)
    }

    #[inline(always)]
    pub fn set(&mut self, dst: Reg, value: Value, active: &Active) {
        let Workspace { offsets, results, .. } = &mut *self.workspace;
        self.block.registers.set(&self.scope, dst, value, active, offsets, &mut results[0]);
    }

    /// Moves the workspace's `nth` results into a register.
    #[inline(always)]
    pub fn commit(&mut self, dst: Reg, nth: usize, active: &Active) {
        let Workspace { offsets, results, .. } = &mut *self.workspace;
        self.block.registers.commit(&self.scope, dst, &mut results[nth], active, offsets);
    }

    pub fn set_each(&mut self, dst: Reg, active: &Active, value: impl Fn(usize) -> u64) {
        for thread in active.threads.iter() {
            let value = value(thread) & ones(dst.bits);
            self.workspace.results[0].put(thread, value, self.workspace.warps);
        }
        self.commit(dst, 0, active);
    }

    /// Makes operands name the strand's registers, and gives its threads.
    pub fn enter(&mut self, strand: &Strand) -> Active {
        self.scope = self.machine.scope(strand.frame);
        let is_alone = self.block.strands.0.is_empty();
        Active::new(strand.threads, if is_alone { Owns::Everything } else { Owns::Temporaries })
    }

    /// Runs until the strand cannot go on, or another may be due. A fault leaves `pc` at its cause.
    fn run_strand(&mut self, strand: &mut Strand) -> Outcome {
        let code = &self.machine.program.code[..];
        let active = &self.enter(strand);
        let has_rivals = self.block.strands.any_ready();
        loop {
            let instruction = &code[strand.pc];
            self.executed += active.weight;
            let guarded = instruction.guard.map_or(Guarded::All, |guard| self.test(guard, active));
            match (&instruction.op, guarded) {
                (Op::Compute(op), Guarded::All) => self.compute(strand.pc, op, active),
                (Op::Control(_), Guarded::None) if has_rivals => break strand.pc += 1,
                (_, Guarded::None) => {}
                (Op::Control(control), Guarded::All) => {
                    self.check_budget(strand)?;
                    let goes_on = self.control(strand, control, active)?;
                    if has_rivals || !goes_on || strand.state != State::Ready {
                        break;
                    }
                    continue;
                }
                (Op::Control(control), Guarded::Some(threads)) => {
                    let skipping = strand.split_off(strand.threads.without(&threads));
                    self.block.strands.resume(skipping);
                    self.check_budget(strand)?;
                    self.control(strand, control, &Active::new(threads, Owns::Temporaries))?;
                    break;
                }
                (_, Guarded::All) => self.execute(strand, instruction, active)?,
                (_, Guarded::Some(threads)) => {
                    self.execute(strand, instruction, &Active::new(threads, Owns::Nothing))?;
                }
            }
            strand.pc += 1;
            if has_rivals && code[strand.pc].is_join {
                break;
            }
        }
        Ok(())
    }

    #[inline]
    fn test(&self, guard: Guard, active: &Active) -> Guarded {
        let value = self.value(guard.predicate.into());
        if value.is_uniform() {
            return if (value.base & 1 != 0) != guard.negated {
                Guarded::All
            } else {
                Guarded::None
            };
        }
        let (registers, offsets) = (&self.block.registers, &self.workspace.offsets);
        let set =
            registers.holding(&self.scope, guard.predicate.into(), offsets, active.warps.clone());
        match if guard.negated { active.threads.without(&set) } else { active.threads.and(&set) } {
            threads if threads.is_empty() => Guarded::None,
            threads if threads == active.threads => Guarded::All,
            threads => Guarded::Some(threads),
        }
    }

    #[inline]
    fn check_budget(&self, strand: &Strand) -> Outcome {
        let Launch { instruction_budget, stall_budget, .. } = self.machine.launch;
        let message = if self.executed > instruction_budget {
            format!("still running after its budget of {instruction_budget} instructions")
        } else if self.executed - self.progressed > stall_budget {
            format!("no block has finished in {stall_budget} instructions")
        } else {
            return Ok(());
        };
        Err(stop(FaultKind::BudgetExhausted, strand.threads.first(), message))
    }

    /// Runs an op that is not a [`Control`].
    fn execute(
        &mut self,
        strand: &mut Strand,
        instruction: &Instruction,
        active: &Active,
    ) -> Outcome {
        let mut polls = false;
        match &instruction.op {
            Op::Compute(op) => self.compute(strand.pc, op, active),
            Op::WarpWide(op) => self.warp_wide(op, active)?,
            Op::Fetch { dst, value } => self.fetch(strand.frame, *dst, *value, active),
            Op::Load { place, dsts } => {
                self.load(strand, place, dsts, active)?;
                polls = place.access != Access::Plain;
            }
            Op::Store { place, values } => self.store(strand, place, values, active)?,
            Op::Atomic { place, f, dst, inputs } => {
                self.atomic(strand, place, f, *dst, *inputs, active)?;
                polls = self.scope.slots[dst.index as usize].is_read;
            }
            Op::Fence { beyond_block } => {
                fence(Ordering::SeqCst);
                self.note_fence(*beyond_block, active);
            }
            Op::Control(_) => {}
        }
        if polls {
            strand.patience = strand.patience.saturating_sub(POLL_COST);
            self.note_poll(active);
        }
        Ok(())
    }

    fn fetch(&mut self, frame: Frame, dst: Reg, value: Late, active: &Active) {
        let machine = self.machine;
        let uniform = match value {
            Late::ThreadIndex(axis) => {
                let coordinate = |thread| machine.thread_index(thread)[axis].into();
                return self.fetch_position(axis, 0, coordinate, dst, active);
            }
            Late::Lane => {
                return self.fetch_position(3, 0, |it| (it % WARP_SIZE) as u64, dst, active);
            }
            Late::Warp => {
                let warp = |thread| (machine.layout.split(thread).1 / WARP_SIZE) as u64;
                return self.fetch_position(4, 0, warp, dst, active);
            }
            Late::BlockIndex(0) if machine.layout.batch > 1 => {
                let block = |thread| machine.layout.split(thread).0 as u64;
                return self.fetch_position(5, self.block.index[0].into(), block, dst, active);
            }
            Late::LaneMask(wanted) => {
                let related = |lane: usize| {
                    lanes_where(|other| wanted[(other.cmp(&lane) as i8 + 1) as usize])
                };
                return self.set_each(dst, active, |thread| related(thread % WARP_SIZE).into());
            }
            Late::ActiveMask => {
                let masks = &active.threads.0;
                return self.set_each(dst, active, |thread| masks[thread / WARP_SIZE].into());
            }
            Late::BlockSize(axis) => machine.launch.block[axis].into(),
            Late::BlockIndex(axis) => self.block.index[axis].into(),
            Late::GridSize(axis) => machine.launch.grid[axis].into(),
            Late::Clock => self.executed.wrapping_mul(TICKS_PER_INSTRUCTION),
            Late::GridBarrier(_) if !machine.launch.cooperative => 0,
            Late::GridBarrier(at) => window::GRID_BARRIER >> at & ones(32),
            Late::DynamicSharedBytes => machine.launch.dynamic_shared_bytes as u64,
            Late::TotalSharedBytes => machine.shared_bytes as u64,
            Late::VariableAddress(index) => machine.launch.variable_addresses[index],
            Late::SharedAddress(index) => machine.entry.shared_address(index),
            Late::FrameAddress(offset) => (frame.local_start + offset) as u64,
            Late::StackPointer => frame.local_end as u64,
        };
        self.set(dst, Value::uniform(uniform & ones(dst.bits)), active);
    }

    /// Fetches `base` plus a number below 1024 that is the same in every batch.
    #[inline]
    fn fetch_position(
        &mut self,
        nth: usize,
        base: u64,
        of: impl Fn(usize) -> u64,
        dst: Reg,
        active: &Active,
    ) {
        let workspace = &mut *self.workspace;
        if workspace.positions[nth].is_none() {
            for thread in workspace.all_threads.iter() {
                workspace.results[0].put(thread, of(thread), workspace.warps);
            }
            let words = workspace.results[0].words(false);
            workspace.positions[nth] = workspace.offsets.compress(words, 32, 0);
        }
        match workspace.positions[nth] {
            Some(value) => self.set(
                dst,
                Value { base: base & ones(dst.bits), bits: dst.bits, ..value },
                active,
            ),
            None => self.set_each(dst, active, |thread| base + of(thread)),
        }
    }

    /// Says whether the same threads are still together, in the same function.
    #[inline]
    fn control(
        &mut self,
        strand: &mut Strand,
        control: &Control,
        active: &Active,
    ) -> Outcome<bool> {
        match control {
            Control::Branch(target) => return Ok(self.jump(strand, *target)),
            Control::Switch { index, targets } => {
                let case = self.agree_on(strand, *index);
                let Some(&target) = targets.get(case as usize) else {
                    let message =
                        format!("case {case} is beyond a jump table of {}", targets.len());
                    return Err(stop(
                        FaultKind::IllegalInstruction,
                        strand.threads.first(),
                        message,
                    ));
                };
                self.jump(strand, target);
            }
            Control::Call(call) => self.call(strand, call)?,
            Control::Return if !strand.callers.is_empty() => self.return_to_caller(strand),
            Control::Return | Control::Exit => self.exit(strand),
            Control::Trap => return Err(stop(FaultKind::Trap, strand.threads.first(), "trap")),
            Control::Sleep => {
                strand.patience = strand.patience.saturating_sub(POLL_COST);
                strand.pc += 1;
            }
            &Control::GrowStack { dst, bytes, align } => {
                self.grow_stack(strand, dst, bytes, align, active)?;
            }
            Control::RestoreStack(pointer) => self.restore_stack(strand, *pointer)?,
            Control::Collective(collective) => return self.collective(strand, collective, active),
            Control::Barrier(barrier) => return self.reach_barrier(strand, barrier),
        }
        Ok(false)
    }

    fn exit(&mut self, strand: &mut Strand) {
        self.block.alive = self.block.alive.without(&std::mem::take(&mut strand.threads));
    }

    /// Says whether the threads go on.
    #[inline]
    fn jump(&mut self, strand: &mut Strand, target: usize) -> bool {
        let code = &self.machine.program.code;
        let Instruction { op, guard, rank, .. } = &code[target];
        // Threads that fail a bounds check leave at once, so that the rest own every register.
        if matches!((op, guard), (Op::Control(Control::Return), None)) && strand.callers.is_empty()
        {
            self.exit(strand);
            return false;
        }
        if *rank <= code[strand.pc].rank {
            strand.patience = strand.patience.saturating_sub(1);
            if strand.patience == 0 {
                strand.state = State::Yielded;
            }
        }
        strand.pc = target;
        true
    }

    /// The value of `src` in the first thread. Threads that hold another are left to run later.
    pub fn agree_on(&mut self, strand: &mut Strand, src: Src) -> u64 {
        if self.value(src).is_uniform() {
            return self.value(src).base;
        }
        let value = self.operand(src, strand.threads.first());
        let differing = strand.threads.filter(|thread| self.operand(src, thread) != value);
        self.block.strands.park(strand.split_off(differing));
        value
    }
}
