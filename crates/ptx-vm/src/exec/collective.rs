//! Shuffles, votes and the other exchanges between the lanes of a warp.
//!
//! Each lane leaves its operands and waits. The exchange happens once every lane that it names has
//! exited or is waiting for the same exchange, though not necessarily at the same instruction.

use super::step::Runner;
use super::warp::{State, Strand};
use super::{Outcome, POISON, stop};
use crate::FaultKind;
use crate::ir::{
    Collective, Control, Exchange, Mask, Op, Reduction, Row, Shuffle, WARP_SIZE, lanes, lanes_where,
};

/// What the waiting lanes have left.
#[derive(Default)]
pub struct Meeting {
    waiting: Mask,
    wanted: [Option<(Exchange, Mask)>; WARP_SIZE],
    inputs: [Row; 3],
}

impl Runner<'_, '_> {
    pub fn join_collective(&mut self, strand: &mut Strand, collective: &Collective) -> Outcome {
        let (registers, meeting) = (&self.warp.registers, &mut self.warp.meeting);
        let row = |src| registers.row(self.machine.program, strand.frame, src);
        let (members, inputs) = (row(collective.members), collective.inputs.map(row));
        for lane in lanes(strand.mask) {
            let members = members[lane] as Mask;
            if members >> lane & 1 == 0 {
                let message = format!("lane {lane} is not in its own member mask {members:#010x}");
                return Err(stop(FaultKind::IllegalInstruction, lane, message));
            }
            meeting.wanted[lane] = Some((collective.exchange, members));
            for (left, input) in meeting.inputs.iter_mut().zip(inputs) {
                left[lane] = input[lane];
            }
        }
        meeting.waiting |= strand.mask;
        strand.state = State::AtCollective;
        Ok(())
    }

    /// Carries out the exchanges whose lanes are all present, and lets those lanes go on.
    pub fn complete_collectives(&mut self) {
        let warp = &mut *self.warp;
        if warp.meeting.waiting == 0 {
            return;
        }
        let mut outputs = [[0; WARP_SIZE]; 2];
        let (mut unseen, mut done) = (warp.meeting.waiting, 0);
        while let Some(wanted @ (exchange, members)) =
            lanes(unseen).next().and_then(|lane| warp.meeting.wanted[lane])
        {
            let present = unseen & lanes_where(|lane| warp.meeting.wanted[lane] == Some(wanted));
            if present == members & warp.alive {
                carry_out(exchange, present, &warp.meeting.inputs, &mut outputs);
                done |= present;
            }
            unseen &= !present;
        }
        warp.meeting.waiting &= !done;

        let finishing =
            |strand: &Strand| strand.state == State::AtCollective && strand.mask & done != 0;
        while let Some(position) = warp.strands.iter().position(finishing) {
            let mut strand = warp.strands.swap_remove(position);
            if strand.mask & !done != 0 {
                warp.park(strand.split_off(strand.mask & !done));
            }
            if let Op::Control(Control::Collective(collective)) =
                &self.machine.program.code[strand.pc].op
            {
                for (dst, output) in collective.outputs.iter().zip(&outputs) {
                    if let Some(dst) = *dst {
                        warp.registers.set(strand.frame, dst, strand.mask, |lane| output[lane]);
                    }
                }
            }
            warp.resume(strand);
        }
    }
}

fn carry_out(exchange: Exchange, group: Mask, inputs: &[Row; 3], outputs: &mut [Row; 2]) {
    let ([values, b, c], [results, predicates]) = (inputs, outputs);
    let holding = |value: u64| group & lanes_where(|lane| values[lane] == value);
    let unanimous = || lanes(group).next().is_some_and(|first| holding(values[first]) == group);
    let (result, predicate) = match exchange {
        Exchange::Sync => return,
        Exchange::Shuffle(shuffle) => {
            for lane in lanes(group) {
                let source = shuffle_source(shuffle, lane, b[lane], c[lane]);
                let from = source.unwrap_or(lane);
                let takes_part = group >> from & 1 != 0;
                results[lane] =
                    if takes_part { values[from] } else { u64::from_le_bytes([POISON; 8]) };
                predicates[lane] = source.is_some().into();
            }
            return;
        }
        Exchange::MatchAny => {
            return lanes(group).for_each(|lane| results[lane] = holding(values[lane]).into());
        }
        Exchange::MatchAll if unanimous() => (group, true),
        Exchange::MatchAll => (0, false),
        Exchange::Ballot => (holding(1), false),
        Exchange::Uniform => (unanimous().into(), false),
        Exchange::Reduce(reduction) => {
            let words = lanes(group).map(|lane| values[lane] as u32);
            (words.reduce(|a, b| combine(reduction, a, b)).unwrap_or(0), false)
        }
    };
    for lane in lanes(group) {
        (results[lane], predicates[lane]) = (result.into(), predicate.into());
    }
}

/// The lane that `lane` reads, unless that is outside its segment of the warp.
fn shuffle_source(shuffle: Shuffle, lane: usize, operand: u64, packed: u64) -> Option<usize> {
    let (operand, clamp, segment) =
        (operand as usize % 32, packed as usize % 32, (packed >> 8) as usize % 32);
    let first = lane & segment;
    let bound = first | clamp & !segment;
    match shuffle {
        Shuffle::Up => lane.checked_sub(operand).filter(|&source| source >= bound),
        Shuffle::Down => Some(lane + operand).filter(|&source| source <= bound),
        Shuffle::Butterfly => Some(lane ^ operand).filter(|&source| source <= bound),
        Shuffle::Index => Some(first | operand & !segment).filter(|&source| source <= bound),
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
