//! Barriers that only some threads of a block reach.
//!
//! A thread may leave the kernel early, as PTX does not wait for it then. It may not wait at another
//! `__syncthreads`, nor go past the barrier to the stores that follow it.

use std::collections::HashMap;

use crate::exec::barrier::barrier_at;
use crate::exec::step::Runner;
use crate::exec::strand::{State, Strand};
use crate::exec::threads::Threads;
use crate::ir::Program;
use crate::{HazardKind, Site};

/// Threads that stored while others waited at a barrier for the whole block.
pub struct Overtaker {
    /// As [`Strand::path`] gives it.
    path: Vec<usize>,
    threads: Threads,
}

/// Whether one instruction can follow another in the same function, by both their indices.
#[derive(Default)]
pub struct Reachability(HashMap<(usize, usize), bool>);

impl Reachability {
    fn leads(&mut self, program: &Program, from: usize, to: usize) -> bool {
        *self.0.entry((from, to)).or_insert_with(|| {
            let (mut seen, mut pending) = (std::collections::HashSet::from([from]), vec![from]);
            while let Some(pc) = pending.pop() {
                pending.extend(program.code[pc].successors(pc).filter(|&next| seen.insert(next)));
            }
            seen.contains(&to)
        })
    }
}

impl Runner<'_, '_> {
    fn is_at_aligned_barrier(&self, strand: &Strand) -> bool {
        let barrier = barrier_at(self.machine.program, strand.pc);
        barrier.is_some_and(|barrier| barrier.is_aligned && barrier.threads.is_none())
            && matches!(strand.state, State::AtBarrier { .. } | State::Held { .. })
    }

    pub(super) fn note_overtaking(&mut self, strand: &Strand, threads: &Threads) {
        if self.block.strands.0.iter().any(|other| self.is_at_aligned_barrier(other))
            && let Some(checker) = &mut self.block.checker
        {
            match checker.overtakers.iter_mut().find(|it| it.path.iter().copied().eq(strand.path()))
            {
                Some(known) => known.threads = known.threads.or(threads),
                None => checker
                    .overtakers
                    .push(Overtaker { path: strand.path().collect(), threads: *threads }),
            }
        }
    }

    /// Checks the threads that are held at barrier `id`, which is for the whole block.
    pub(super) fn check_convergence(&mut self, id: u32) {
        let overtakers = self.block.checker.as_mut().map(|it| std::mem::take(&mut it.overtakers));
        let strands = self.block.strands.0.iter();
        let held: Vec<_> = strands
            .filter(|it| it.state == State::Held { id } && self.is_at_aligned_barrier(it))
            .collect();
        let (Some(first), Some(checker)) = (held.first(), &mut self.checker) else { return };
        let (machine, block) = (self.machine, self.block.number);
        let site = |action, pc, threads: &Threads| -> Site {
            machine.site(action, pc, block, Some(threads.first()))
        };
        // Where two paths part, both are in one function.
        let parting =
            |other: &mut dyn Iterator<Item = usize>| first.path().zip(other).find(|(a, b)| a != b);
        for other in &held[1..] {
            if let Some((ours, theirs)) = parting(&mut other.path()) {
                checker.report(machine, HazardKind::DivergentBarrier, [ours, theirs], None, || {
                    vec![
                        site("waits", ours, &first.threads),
                        site("waits instead", theirs, &other.threads),
                    ]
                });
            }
        }
        for Overtaker { path, threads } in overtakers.into_iter().flatten() {
            let exited = threads.without(&self.block.alive);
            if !exited.is_empty()
                && let Some((ours, theirs)) = parting(&mut path.into_iter())
                && checker.reachability.leads(machine.program, ours, theirs)
            {
                checker.report(machine, HazardKind::DivergentBarrier, [ours; 2], None, || {
                    vec![
                        site("waits", ours, &first.threads),
                        site("goes past and writes", theirs, &exited),
                    ]
                });
            }
        }
    }
}
