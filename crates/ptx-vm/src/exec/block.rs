//! A block: its shared memory, its warps and the barriers between them.

use super::step::Runner;
use super::warp::{State, Warp};
use super::{Machine, Outcome, POISON, stop, volume};
use crate::ir::{Barrier, Control, Op, Program, Row, Tally, WARP_SIZE, lanes};
use crate::{Fault, FaultKind};

const BARRIERS: usize = 16;
/// How many rounds of its warps a block may spend spinning before the next block gets a turn.
const SPINNING_ROUNDS: u32 = 4;

pub enum Progress {
    Finished,
    Spinning,
}

/// The warps that have reached one barrier since it last opened.
#[derive(Clone, Copy, Default)]
struct Arrivals {
    warps: u32,
    /// One bit for each warp that is held here.
    held: u32,
    /// `None` stands for every warp that has not finished.
    expected_warps: Option<u32>,
    voters: u32,
    votes: u32,
}

pub struct Block {
    index: [u32; 3],
    shared: Vec<u8>,
    warps: Vec<Warp>,
    barriers: [Arrivals; BARRIERS],
}

fn barrier_at(program: &Program, pc: usize) -> Option<&Barrier> {
    match &program.code[pc].op {
        Op::Control(Control::Barrier(barrier)) => Some(barrier),
        _ => None,
    }
}

impl Block {
    pub fn new(machine: &Machine<'_>) -> Self {
        let threads = volume(machine.launch.block) as usize;
        let warp = |first| Warp::new(machine, first, (threads - first).min(WARP_SIZE));
        Self {
            index: [0; 3],
            shared: vec![
                0;
                machine.entry.dynamic_shared_start + machine.launch.dynamic_shared_bytes
            ],
            warps: (0..threads).step_by(WARP_SIZE).map(warp).collect(),
            barriers: Default::default(),
        }
    }

    pub fn start(&mut self, machine: &mut Machine<'_>, index: [u32; 3]) {
        self.index = index;
        self.shared.fill(POISON);
        machine.executed += (self.shared.len() / size_of::<Row>() / 4) as u64;
        self.barriers = Default::default();
        for warp in &mut self.warps {
            warp.start(machine);
        }
    }

    /// Roughly how many bytes it holds.
    pub fn footprint(&self) -> usize {
        self.shared.len() + self.warps.iter().map(Warp::footprint).sum::<usize>()
    }

    pub fn run(&mut self, machine: &mut Machine<'_>) -> Result<Progress, Fault> {
        let mut spinning_rounds = 0;
        while spinning_rounds < SPINNING_ROUNDS {
            let mut spun = false;
            for nth in 0..self.warps.len() {
                let (block, shared, warp) =
                    (self.index, &mut self.shared[..], &mut self.warps[nth]);
                spun |= Runner { machine, block, shared, warp }.run()?;
                if let Some(pc) = self.warps[nth].strands.first().map(|strand| strand.pc) {
                    let arrived = self.arrive(machine.program, nth);
                    arrived.map_err(|stop| machine.fault(*stop, pc, block, nth * WARP_SIZE))?;
                }
                self.open_barriers(machine.program);
            }
            spinning_rounds += u32::from(spun);
            if !self.warps.iter().any(Warp::can_run) {
                return self.deadlock(machine).map_or(Ok(Progress::Finished), Err);
            }
        }
        Ok(Progress::Spinning)
    }

    /// Counts a warp in at a barrier, once all of its remaining lanes are there.
    fn arrive(&mut self, program: &Program, nth: usize) -> Outcome {
        let warp = &mut self.warps[nth];
        let first = &warp.strands[0];
        let (State::AtBarrier { id, threads }, Some(barrier)) =
            (first.state, barrier_at(program, first.pc))
        else {
            return Ok(());
        };
        if warp.strands.iter().any(|strand| strand.state != first.state) {
            return Ok(());
        }
        let misuse = |message| stop(FaultKind::IllegalInstruction, first.first_lane(), message);
        let arrivals = self.barriers.get_mut(id as usize);
        let arrivals =
            arrivals.ok_or_else(|| misuse(format!("barrier {id} is not below {BARRIERS}")))?;
        if let Some(threads) =
            threads.filter(|&threads| threads == 0 || threads % WARP_SIZE as u32 != 0)
        {
            return Err(misuse(format!("a barrier for {threads} threads is not for whole warps")));
        }
        arrivals.expected_warps = threads.map(|threads| threads / WARP_SIZE as u32);
        arrivals.warps += 1;
        for strand in &warp.strands {
            if let Some((_, vote, _)) =
                barrier_at(program, strand.pc).and_then(|barrier| barrier.reduction)
            {
                let votes = warp.registers.row(program, strand.frame, vote);
                arrivals.voters += strand.mask.count_ones();
                arrivals.votes += lanes(strand.mask).map(|lane| votes[lane] as u32).sum::<u32>();
            }
        }
        if barrier.waits {
            arrivals.held |= 1 << nth;
            warp.strands.iter_mut().for_each(|strand| strand.state = State::Held { id });
        } else {
            warp.resume_all();
        }
        Ok(())
    }

    fn open_barriers(&mut self, program: &Program) {
        for arrivals in self.barriers.iter_mut().filter(|arrivals| arrivals.warps > 0) {
            let unfinished =
                || self.warps.iter().filter(|warp| !warp.strands.is_empty()).count() as u32;
            if arrivals.warps < arrivals.expected_warps.unwrap_or_else(unfinished) {
                continue;
            }
            let Arrivals { held, voters, votes, .. } = std::mem::take(arrivals);
            for nth in lanes(held) {
                let warp = &mut self.warps[nth];
                for strand in &warp.strands {
                    if let Some((tally, _, dst)) =
                        barrier_at(program, strand.pc).and_then(|barrier| barrier.reduction)
                    {
                        let result = match tally {
                            Tally::Count => votes.into(),
                            Tally::All => (votes == voters).into(),
                            Tally::Any => (votes > 0).into(),
                        };
                        warp.registers.set(strand.frame, dst, strand.mask, |_| result);
                    }
                }
                warp.resume_all();
            }
        }
    }

    /// With nothing able to run: the fault, if some threads have not finished.
    fn deadlock(&self, machine: &Machine<'_>) -> Option<Fault> {
        let mut waits: Vec<(String, u32)> = Vec::new();
        for strand in self.warps.iter().flat_map(|warp| &warp.strands) {
            let line = machine.program.code[strand.pc].line;
            let place = match strand.state {
                State::AtBarrier { id, .. } | State::Held { id } => {
                    format!("at barrier {id} on line {line}")
                }
                _ => format!("for other lanes on line {line}"),
            };
            match waits.iter_mut().find(|(known, _)| *known == place) {
                Some((_, threads)) => *threads += strand.mask.count_ones(),
                None => waits.push((place, strand.mask.count_ones())),
            }
        }
        let (warp, strand) =
            self.warps.iter().find_map(|warp| Some((warp, warp.strands.first()?)))?;
        let waits: Vec<_> =
            waits.iter().map(|(place, threads)| format!("{threads} {place}")).collect();
        let message = format!("every remaining thread is waiting: {}", waits.join(", "));
        let stop = stop(FaultKind::BarrierDeadlock, strand.first_lane(), message);
        Some(machine.fault(*stop, strand.pc, self.index, warp.first_thread))
    }
}
