//! The loop that runs instructions.

use super::warp::{Frame, POLL_COST, State, Strand, Warp};
use super::{Machine, Outcome, stop};
use crate::bits::ones;
use crate::ir::{Control, Late, Mask, Op, Reg, Row, RowFn, Src, WARP_SIZE, lanes_where};
use crate::{Access, Fault, FaultKind};

/// How far the clock registers advance with each instruction.
const TICKS_PER_INSTRUCTION: u64 = 32;

/// One turn of one warp.
pub struct Runner<'r, 'm> {
    pub machine: &'r mut Machine<'m>,
    pub block: [u32; 3],
    pub shared: &'r mut [u8],
    pub warp: &'r mut Warp,
}

impl Runner<'_, '_> {
    /// Runs until every strand waits, has given way or has ended. Says whether any gave way.
    pub fn run(&mut self) -> Result<bool, Fault> {
        while let Some(mut strand) = self.warp.next_strand(self.machine.program) {
            if let Err(stop) = self.run_strand(&mut strand) {
                return Err(self.machine.fault(
                    *stop,
                    strand.pc,
                    self.block,
                    self.warp.first_thread,
                ));
            }
            self.warp.park(strand);
            self.complete_collectives();
        }
        Ok(self.warp.end_turn())
    }

    #[inline]
    pub fn row(&self, frame: Frame, src: Src) -> &Row {
        self.warp.registers.row(self.machine.program, frame, src)
    }

    /// Runs until the strand cannot go on, or another may be due. A fault leaves `pc` at its cause.
    fn run_strand(&mut self, strand: &mut Strand) -> Outcome {
        let code = &self.machine.program.code;
        loop {
            let (instruction, frame) = (&code[strand.pc], strand.frame);
            self.machine.executed += 1;
            if self.machine.executed > self.machine.launch.instruction_budget {
                let budget = self.machine.launch.instruction_budget;
                let message = format!("still running after its budget of {budget} instructions");
                return Err(stop(FaultKind::BudgetExhausted, strand.first_lane(), message));
            }
            let mut mask = strand.mask;
            if let Some(guard) = instruction.guard {
                let predicate = self.row(frame, guard.predicate.into());
                let set = lanes_where(|lane| predicate[lane] & 1 != 0);
                mask &= if guard.negated { !set } else { set };
            }
            match &instruction.op {
                _ if mask == 0 => {}
                Op::Compute { f, dst, inputs } => self.compute(frame, mask, f, *dst, inputs),
                Op::Fetch { dst, value } => self.fetch(frame, mask, *dst, *value),
                Op::Load { place, dsts, signed } => {
                    self.load(frame, mask, place, dsts, *signed)?;
                    if place.access == Access::Atomic {
                        strand.patience = strand.patience.saturating_sub(POLL_COST);
                    }
                }
                Op::Store { place, values } => self.store(frame, mask, place, values)?,
                Op::Atomic { place, f, dst, inputs } => {
                    self.atomic(frame, mask, place, f, *dst, *inputs)?;
                    strand.patience = strand.patience.saturating_sub(POLL_COST);
                }
                Op::Control(control) => {
                    if mask != strand.mask {
                        let skipping = strand.split_off(strand.mask & !mask);
                        self.warp.resume(skipping);
                    }
                    self.control(strand, control)?;
                    if strand.state != State::Ready
                        || strand.mask == 0
                        || !self.warp.strands.is_empty()
                    {
                        return Ok(());
                    }
                    continue;
                }
            }
            strand.pc += 1;
            let may_meet = code[strand.pc].is_join || matches!(instruction.op, Op::Control(_));
            if may_meet && !self.warp.strands.is_empty() {
                return Ok(());
            }
        }
    }

    #[inline]
    fn compute(&mut self, frame: Frame, mask: Mask, f: &RowFn, dst: Reg, inputs: &[Src; 4]) {
        let registers = &mut self.warp.registers.0[frame.first_register..];
        let (below, rest) = registers.split_at_mut(dst.index as usize);
        let Some((out, above)) = rest.split_first_mut() else { return };
        let old;
        let own: &Row =
            if inputs.iter().any(|src| matches!(src, Src::Reg(index) if *index == dst.index)) {
                old = *out;
                &old
            } else {
                &[0; WARP_SIZE]
            };
        let row = |src: Src| match src {
            Src::Const(index) => &self.machine.program.constants[index as usize],
            Src::Reg(index) if index < dst.index => &below[index as usize],
            Src::Reg(index) if index > dst.index => &above[(index - dst.index - 1) as usize],
            Src::Reg(_) => own,
        };
        f(
            out,
            [row(inputs[0]), row(inputs[1]), row(inputs[2]), row(inputs[3])],
            mask,
            ones(dst.bits),
        );
    }

    fn fetch(&mut self, frame: Frame, mask: Mask, dst: Reg, value: Late) {
        let (machine, registers) = (&*self.machine, &mut self.warp.registers);
        let uniform = match value {
            Late::ThreadIndex(axis) => {
                return registers
                    .set(frame, dst, mask, |lane| self.warp.thread_indices[axis][lane]);
            }
            Late::Lane => return registers.set(frame, dst, mask, |lane| lane as u64),
            Late::LaneMask(wanted) => {
                let related = |lane: usize| {
                    lanes_where(|other| wanted[(other.cmp(&lane) as i8 + 1) as usize])
                };
                return registers.set(frame, dst, mask, |lane| related(lane).into());
            }
            Late::BlockSize(axis) => machine.launch.block[axis].into(),
            Late::BlockIndex(axis) => self.block[axis].into(),
            Late::GridSize(axis) => machine.launch.grid[axis].into(),
            Late::Warp => (self.warp.first_thread / WARP_SIZE) as u64,
            Late::ActiveMask => mask.into(),
            Late::Clock => machine.executed.wrapping_mul(TICKS_PER_INSTRUCTION),
            Late::DynamicSharedBytes => machine.launch.dynamic_shared_bytes as u64,
            Late::TotalSharedBytes => self.shared.len() as u64,
            Late::VariableAddress(index) => machine.launch.variable_addresses[index],
            Late::SharedAddress(index) => machine.shared_addresses[index],
            Late::FrameAddress(offset) => (frame.local_start + offset) as u64,
        };
        registers.set(frame, dst, mask, |_| uniform);
    }

    fn control(&mut self, strand: &mut Strand, control: &Control) -> Outcome {
        let lane = strand.first_lane();
        match control {
            Control::Branch(target) => self.jump(strand, *target),
            Control::Switch { index, targets } => {
                let case = self.agree_on(strand, *index);
                let Some(&target) = targets.get(case as usize) else {
                    let message =
                        format!("case {case} is beyond a jump table of {}", targets.len());
                    return Err(stop(FaultKind::IllegalInstruction, lane, message));
                };
                self.jump(strand, target);
            }
            Control::Call(call) => self.call(strand, call)?,
            Control::Return if !strand.callers.is_empty() => self.return_to_caller(strand),
            Control::Return | Control::Exit => self.warp.alive &= !std::mem::take(&mut strand.mask),
            Control::Trap => return Err(stop(FaultKind::Trap, lane, "trap")),
            Control::Sleep => {
                strand.patience = strand.patience.saturating_sub(POLL_COST);
                strand.pc += 1;
            }
            Control::Collective(collective) => self.join_collective(strand, collective)?,
            Control::Barrier(barrier) => {
                let id = self.agree_on(strand, barrier.id) as u32;
                let threads =
                    barrier.threads.map(|threads| self.row(strand.frame, threads)[lane] as u32);
                strand.state = State::AtBarrier { id, threads };
            }
        }
        Ok(())
    }

    fn jump(&self, strand: &mut Strand, target: usize) {
        let code = &self.machine.program.code;
        if code[target].rank <= code[strand.pc].rank {
            strand.patience = strand.patience.saturating_sub(1);
            if strand.patience == 0 {
                strand.state = State::Yielded;
            }
        }
        strand.pc = target;
    }

    /// The value of `src` in the first lane. Lanes that hold another are left to run later.
    pub fn agree_on(&mut self, strand: &mut Strand, src: Src) -> u64 {
        let row = self.row(strand.frame, src);
        let value = row[strand.first_lane()];
        let differing = strand.mask & lanes_where(|lane| row[lane] != value);
        if differing != 0 {
            self.warp.park(strand.split_off(differing));
        }
        value
    }
}
