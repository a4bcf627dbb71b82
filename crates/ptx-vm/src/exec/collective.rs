//! Shuffles, votes and the other exchanges between the lanes of a warp.
//!
//! An exchange happens once every lane that it names has exited or is waiting for the same
//! exchange, though not necessarily at the same instruction. Usually they all come together.

use super::route::Route;
use super::step::Runner;
use super::strand::{State, Strand};
use super::threads::{Active, Threads};
use super::{Outcome, POISON, stop};
use crate::FaultKind;
use crate::ir::{Collective, Control, Exchange, Op, Reduction};
use crate::lanes::{Mask, Row, Rows, WARP_SIZE, lanes, lanes_where};
use crate::simd::Simd;

/// The rows that an exchange reads: the value's low and high words, and two more operands.
type Inputs<R> = [R; 4];

/// What the waiting lanes of a warp have left.
#[derive(Clone, Default)]
pub struct Meeting {
    waiting: Mask,
    wanted: [Option<(Exchange, Mask)>; WARP_SIZE],
    inputs: Inputs<Row>,
}

impl Runner<'_, '_> {
    /// Says whether the exchange is done, as all of its lanes were in the strand.
    pub fn collective(
        &mut self,
        strand: &mut Strand,
        op: &Collective,
        active: &Active,
    ) -> Outcome<bool> {
        let members = self.value(op.members);
        let is_whole = |warp: usize| {
            let present = active.threads.0[warp];
            present == 0 || present == members.base as Mask & self.block.alive.0[warp]
        };
        if !(members.is_uniform() && active.warps.clone().all(is_whole)) {
            self.wait_for_lanes(op, active)?;
            strand.state = State::AtCollective;
            return Ok(false);
        }

        let operands = op.inputs.map(|src| self.value(src));
        let workspace = &mut *self.workspace;
        let mut inputs = [[Rows::ZERO; 2]; 3];
        for ((input, src), spare) in inputs.iter_mut().zip(op.inputs).zip(&mut workspace.operands) {
            *input = self.block.registers.words(
                &self.scope,
                src,
                &workspace.offsets,
                &active.warps,
                spare,
            );
        }
        let [[low, high], [b, _], [c, _]] = inputs;
        let [results, predicates, ..] = &mut workspace.results;
        let (results, predicates) =
            (results.half(0, workspace.warps), predicates.half(0, workspace.warps));
        let route = match (op.exchange, operands) {
            (Exchange::Shuffle(shuffle), [_, b, c]) if b.is_uniform() && c.is_uniform() => {
                Some(workspace.routes.get(shuffle, [b.base, c.base]))
            }
            _ => None,
        };
        let mut rest = active.threads.warps();
        if let Some((simd, route)) = Simd::detect().zip(route) {
            let whole = lanes_where(|warp| active.threads.0[warp] == Mask::MAX);
            route.apply(simd, whole, low, results);
            if op.outputs[1].is_some_and(|it| self.scope.slots[it.index as usize].is_read) {
                lanes(whole).for_each(|warp| predicates[warp] = route.in_range);
            }
            rest &= !whole;
        }
        for warp in lanes(rest) {
            let (inputs, outputs) = (
                [low, high, b, c].map(|it| it.of(warp)),
                [&mut results[warp], &mut predicates[warp]],
            );
            carry_out(op.exchange, active.threads.0[warp], inputs, outputs);
        }
        self.deliver(op, active);
        strand.pc += 1;
        Ok(true)
    }

    /// Moves the workspace's first two results to the outputs.
    fn deliver(&mut self, op: &Collective, active: &Active) {
        for (nth, dst) in op.outputs.into_iter().enumerate() {
            if let Some(dst) = dst.filter(|it| self.scope.slots[it.index as usize].is_read) {
                self.commit(dst, nth, active);
            }
        }
        self.note_warp_sync(active);
    }

    fn wait_for_lanes(&mut self, op: &Collective, active: &Active) -> Outcome {
        self.block.meetings.resize_with(self.workspace.warps, Meeting::default);
        for thread in active.threads.iter() {
            let (members, lane) = (self.operand(op.members, thread) as Mask, thread % WARP_SIZE);
            if members >> lane & 1 == 0 {
                let message = format!("lane {lane} is not in its own member mask {members:#010x}");
                return Err(stop(FaultKind::IllegalInstruction, thread, message));
            }
            let [value, b, c] = op.inputs.map(|src| self.operand(src, thread));
            let meeting = &mut self.block.meetings[thread / WARP_SIZE];
            meeting.waiting |= 1 << lane;
            meeting.wanted[lane] = Some((op.exchange, members));
            for (left, input) in meeting.inputs.iter_mut().zip([value, value >> 32, b, c]) {
                left.0[lane] = input as u32;
            }
        }
        Ok(())
    }

    /// Carries out the exchanges whose lanes are all present by now, and lets those lanes go on.
    pub fn complete_collectives(&mut self) {
        if self.block.meetings.iter().all(|meeting| meeting.waiting == 0) {
            return;
        }
        let (mut outputs, mut done) = (vec![[Row::ZERO; 2]; self.workspace.warps], Threads::NONE);
        for (warp, meeting) in self.block.meetings.iter_mut().enumerate() {
            let mut unseen = meeting.waiting;
            while let Some(wanted @ (exchange, members)) =
                lanes(unseen).next().and_then(|lane| meeting.wanted[lane])
            {
                let present = unseen & lanes_where(|lane| meeting.wanted[lane] == Some(wanted));
                if present == members & self.block.alive.0[warp] {
                    carry_out(
                        exchange,
                        present,
                        meeting.inputs.each_ref(),
                        outputs[warp].each_mut(),
                    );
                    done.0[warp] |= present;
                }
                unseen &= !present;
            }
            meeting.waiting &= !done.0[warp];
        }
        while let Some(strand) = self.block.strands.take(&done, |it| it == State::AtCollective) {
            if let Op::Control(Control::Collective(op)) = &self.machine.program.code[strand.pc].op {
                for (nth, results) in self.workspace.results[..2].iter_mut().enumerate() {
                    let rows = results.half(0, outputs.len()).iter_mut();
                    rows.zip(&outputs).for_each(|(row, outputs)| *row = outputs[nth]);
                }
                let active = self.enter(&strand);
                self.deliver(op, &active);
            }
            self.block.strands.resume(strand);
        }
    }
}

fn carry_out(exchange: Exchange, group: Mask, inputs: Inputs<&Row>, outputs: [&mut Row; 2]) {
    let ([low, high, b, c], [results, predicates]) = (inputs.map(|row| &row.0), outputs);
    let (results, predicates) = (&mut results.0, &mut predicates.0);
    let like =
        |first: usize| group & lanes_where(|it| (low[it], high[it]) == (low[first], high[first]));
    let unanimous = || lanes(group).next().is_some_and(|first| like(first) == group);
    let (result, predicate) = match exchange {
        Exchange::Sync => return,
        Exchange::Shuffle(shuffle) => {
            let route = Route::new(shuffle, |lane| [b[lane].into(), c[lane].into()]);
            for lane in lanes(group) {
                let from = route.sources.0[lane] as usize;
                let takes_part = group >> from & 1 != 0;
                results[lane] =
                    if takes_part { low[from] } else { u32::from_le_bytes([POISON; 4]) };
                predicates[lane] = route.in_range.0[lane];
            }
            return;
        }
        Exchange::MatchAny => return lanes(group).for_each(|lane| results[lane] = like(lane)),
        Exchange::MatchAll if unanimous() => (group, true),
        Exchange::MatchAll => (0, false),
        Exchange::Ballot => (group & inputs[0].odd_lanes(), false),
        Exchange::Uniform => (unanimous().into(), false),
        Exchange::Reduce(reduction) => {
            let words = lanes(group).map(|lane| low[lane]);
            (words.reduce(|a, b| combine(reduction, a, b)).unwrap_or(0), false)
        }
    };
    for lane in lanes(group) {
        (results[lane], predicates[lane]) = (result, predicate.into());
    }
}

fn combine(reduction: Reduction, a: u32, b: u32) -> u32 {
    let key = |signed: bool| move |value: &u32| value ^ u32::from(signed) << 31;
    match reduction {
        Reduction::Add => a.wrapping_add(b),
        Reduction::And => a & b,
        Reduction::Or => a | b,
        Reduction::Xor => a ^ b,
        Reduction::Min { signed } => std::cmp::min_by_key(a, b, key(signed)),
        Reduction::Max { signed } => std::cmp::max_by_key(a, b, key(signed)),
    }
}
