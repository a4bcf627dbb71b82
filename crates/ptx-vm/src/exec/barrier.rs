//! Barriers between the warps of a block.
//!
//! A warp arrives once all of its remaining threads are there. Threads that have exited are not
//! waited for.

use super::offsets::Value;
use super::step::Runner;
use super::strand::{State, Strand};
use super::threads::{Threads, WARPS};
use super::{Outcome, stop};
use crate::ir::{Barrier, Control, Op, Program, Tally};
use crate::lanes::{WARP_SIZE, lanes_where};
use crate::{Fault, FaultKind};

const BARRIERS: u32 = 16;

/// The warps that have reached one barrier since it last opened.
#[derive(Clone, Copy, Default)]
pub struct Arrivals {
    count: u32,
    /// `None` stands for every warp that has not finished.
    expected: Option<u32>,
    voters: u32,
    votes: u32,
}

pub fn barrier_at(program: &Program, pc: usize) -> Option<&Barrier> {
    match &program.code[pc].op {
        Op::Control(Control::Barrier(barrier)) => Some(barrier),
        _ => None,
    }
}

impl Runner<'_, '_> {
    /// Says whether the strand has passed it already.
    pub fn reach_barrier(&mut self, strand: &mut Strand, barrier: &Barrier) -> Outcome<bool> {
        let id = self.agree_on(strand, barrier.id) as u32;
        let threads = barrier.threads.map(|threads| self.agree_on(strand, threads) as u32);
        let misuse =
            |message| Err(stop(FaultKind::IllegalInstruction, strand.threads.first(), message));
        if id >= BARRIERS {
            return misuse(format!("barrier {id} is not below {BARRIERS}"));
        }
        if let Some(threads) = threads.filter(|&it| it == 0 || it % WARP_SIZE as u32 != 0) {
            return misuse(format!("a barrier for {threads} threads is not for whole warps"));
        }
        let is_whole_block = self.block.strands.0.is_empty() && self.block.barriers.is_empty();
        if is_whole_block && threads.is_none() && barrier.reduction.is_none() {
            self.note_whole_barrier();
            strand.pc += 1;
            return Ok(true);
        }
        strand.state = State::AtBarrier { id, threads };
        Ok(false)
    }

    /// Counts in the warps that are whole at a barrier, and opens those that have enough.
    pub fn complete_barriers(&mut self) {
        while let Some((state, warps)) = self.arriving() {
            self.arrive(state, warps);
            self.open_barriers();
        }
        self.open_barriers();
    }

    /// A state of waiting at a barrier, and the warps whose threads are all in it.
    fn arriving(&self) -> Option<(State, u32)> {
        let (strands, alive) = (&self.block.strands.0, &self.block.alive);
        let mut waiting = strands.iter().filter(|it| matches!(it.state, State::AtBarrier { .. }));
        waiting.find_map(|&Strand { state, .. }| {
            let alike = strands.iter().filter(|strand| strand.state == state);
            let there = alike.fold(Threads::NONE, |all, strand| all.or(&strand.threads));
            let warps = there.warps() & lanes_where(|warp| there.0[warp] == alive.0[warp]);
            (warps != 0).then_some((state, warps))
        })
    }

    fn arrive(&mut self, state: State, mut warps: u32) {
        let State::AtBarrier { id, threads } = state else { return };
        let barriers = &mut self.block.barriers;
        let position = barriers.iter().position(|&(known, _)| known == id).unwrap_or_else(|| {
            barriers.push((id, Arrivals::default()));
            barriers.len() - 1
        });
        let mut arrivals = barriers[position].1;
        arrivals.expected = threads.map(|threads| threads / WARP_SIZE as u32);
        // Warps beyond the barrier's count belong to its next use.
        let room = arrivals.expected.map_or(WARPS as u32, |it| it.saturating_sub(arrivals.count));
        while warps.count_ones() > room.max(1) {
            warps &= !(1 << warps.ilog2());
        }
        arrivals.count += warps.count_ones();
        self.note_arrival(id, warps);

        let arriving = self.block.alive.in_warps(warps);
        while let Some(mut strand) = self.block.strands.take(&arriving, |it| it == state) {
            let barrier = barrier_at(self.machine.program, strand.pc);
            if let Some((_, vote, _)) = barrier.and_then(|barrier| barrier.reduction) {
                self.scope = self.machine.scope(strand.frame);
                arrivals.voters += strand.threads.count();
                arrivals.votes +=
                    strand.threads.filter(|it| self.operand(vote, it) & 1 != 0).count();
            }
            if barrier.is_some_and(|barrier| barrier.waits) {
                strand.state = State::Held { id };
                self.block.strands.park(strand);
            } else {
                self.block.strands.resume(strand);
            }
        }
        self.block.barriers[position].1 = arrivals;
    }

    fn open_barriers(&mut self) {
        let alive = &self.block.alive;
        let is_full = |(_, arrivals): &(u32, Arrivals)| {
            arrivals.count >= arrivals.expected.unwrap_or_else(|| alive.warps().count_ones())
        };
        let Some(position) = self.block.barriers.iter().position(is_full) else { return };
        let (id, Arrivals { expected, voters, votes, .. }) = self.block.barriers.remove(position);
        self.note_opening(id, expected.is_none());
        let everyone = self.block.alive;
        while let Some(strand) = self.block.strands.take(&everyone, |it| it == State::Held { id }) {
            let barrier = barrier_at(self.machine.program, strand.pc);
            if let Some((tally, _, dst)) = barrier.and_then(|barrier| barrier.reduction) {
                let result = match tally {
                    Tally::Count => votes.into(),
                    Tally::All => (votes == voters).into(),
                    Tally::Any => (votes > 0).into(),
                };
                let active = self.enter(&strand);
                self.set(dst, Value::uniform(result), &active);
            }
            self.block.strands.resume(strand);
        }
        self.open_barriers();
    }

    /// With nothing able to run: the fault, if some threads have not finished.
    pub fn deadlock(&self) -> Option<Fault> {
        let mut strands: Vec<_> = self.block.strands.0.iter().collect();
        strands.sort_by_key(|strand| strand.threads.first());
        let first = strands.first()?;
        let mut waits: Vec<(String, u32)> = Vec::new();
        for strand in &strands {
            let line = self.machine.program.code[strand.pc].line;
            let place = match strand.state {
                State::AtBarrier { id, .. } | State::Held { id } => {
                    format!("at barrier {id} on line {line}")
                }
                _ => format!("for other lanes on line {line}"),
            };
            match waits.iter_mut().find(|(known, _)| *known == place) {
                Some((_, threads)) => *threads += strand.threads.count(),
                None => waits.push((place, strand.threads.count())),
            }
        }
        let waits: Vec<_> =
            waits.iter().map(|(place, threads)| format!("{threads} {place}")).collect();
        let message = format!("every remaining thread is waiting: {}", waits.join(", "));
        let stop = stop(FaultKind::BarrierDeadlock, first.threads.first(), message);
        Some(self.machine.fault(*stop, first.pc, self.block.number))
    }
}
