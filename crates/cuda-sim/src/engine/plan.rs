//! Chooses, by the seed, the order in which work runs.
//!
//! Work is kept late until it is wanted: by a host thread that waits or polls, by wanted work that
//! follows it, or by the seed. So a program that reads a result too early sees poison. Wanted work is
//! given its turn at once, inside the driver call. Nothing here looks at a clock or at how far the
//! device has come, so the same calls under the same seed give the same order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Work;
use super::world::{Locked, State};
use crate::Builder;
use crate::checker::Point;
use crate::handle::Handle;

/// How many operations are kept late at most.
pub(super) const BACKLOG: usize = 2048;
/// In the mixed style, for how many more submissions an operation may be put off.
const LONGEST_LAG: u64 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// Only what is wanted runs, one stream at a time.
    Late,
    /// Kernels, fills and device copies start at once.
    Early,
    /// Work piles up until anything is wanted, and then all of it interleaves.
    Burst,
    /// Each operation draws its own lag.
    Mixed,
    /// Everything starts at once, because delays are being measured.
    Timed,
}

pub struct Plan {
    style: Style,
    random: fastrand::Rng,
    turns_given: u64,
    /// The streams with work that nobody wants yet, and how many operations that is.
    pub(super) late: BTreeSet<Handle>,
    late_operations: usize,
    /// The operations that become wanted at each tick.
    due: BTreeMap<u64, Vec<Point>>,
}

impl Plan {
    pub fn new(seed: u64, options: &Builder) -> Self {
        let delays = [options.upload_delay, options.kernel_delay, options.download_delay];
        let seeded = [Style::Late, Style::Early, Style::Burst, Style::Mixed][seed as usize % 4];
        Self {
            style: if delays.iter().all(Duration::is_zero) { seeded } else { Style::Timed },
            random: fastrand::Rng::with_seed(seed),
            turns_given: 0,
            late: BTreeSet::new(),
            late_operations: 0,
            due: BTreeMap::new(),
        }
    }

    pub(super) fn is_timed(&self) -> bool {
        self.style == Style::Timed
    }
}

impl State {
    pub(super) fn is_wanted(&self, point: Point) -> bool {
        self.streams.get(&point.stream).is_none_or(|stream| stream.wanted >= point.number)
    }

    /// Gives a turn to these operations and to all that they follow. Says if any had none.
    pub fn want(&mut self, mut points: Vec<Point>) -> bool {
        let mut goals = BTreeMap::new();
        while let Some(Point { stream: handle, number, .. }) = points.pop() {
            let Some(stream) = self.streams.get_mut(&handle) else { continue };
            let reached = goals.get(&handle).copied().unwrap_or(stream.wanted);
            if number > reached {
                goals.insert(handle, number);
                for number in reached + 1..=number {
                    points.extend(stream.op_mut(number).iter().flat_map(|op| &op.after));
                }
            }
        }

        let mut lanes: Vec<_> = goals.keys().copied().collect();
        while !lanes.is_empty() {
            let lane = self.plan.random.usize(..lanes.len());
            let stream = &self.streams[&lanes[lane]];
            let [goal, next] =
                [goals[&stream.handle], stream.wanted + 1].map(|it| stream.point(it));
            if next.number <= goal.number {
                self.give_turns(if self.plan.style == Style::Late { goal } else { next });
            }
            if self.is_wanted(goal) {
                lanes.swap_remove(lane);
            }
        }
        !goals.is_empty()
    }

    /// Gives the next turns to `goal` and, before it, to what it follows.
    fn give_turns(&mut self, goal: Point) {
        let mut goals = vec![goal];
        while let Some(&goal) = goals.last() {
            if self.is_wanted(goal) {
                goals.pop();
                continue;
            }
            let stream = &self.streams[&goal.stream];
            let number = stream.wanted + 1;
            // A failed stream skips its work without waiting for a turn.
            let op = number.checked_sub(stream.finished + 1).map(|at| &stream.queue[at as usize]);
            let before = goals.len();
            goals.extend(op.iter().flat_map(|op| &op.after).filter(|&&it| !self.is_wanted(it)));
            if goals.len() > before {
                continue;
            }

            let (plan, stream) = (&mut self.plan, self.streams.get_mut(&goal.stream));
            let stream = stream.expect("it was just found");
            (stream.wanted, plan.late_operations) = (number, plan.late_operations - 1);
            if number == stream.submitted() {
                plan.late.remove(&goal.stream);
            }
            if let Some(op) = stream.op_mut(number) {
                plan.turns_given += 1;
                op.turn = plan.turns_given;
            }
            if number == stream.finished + 1 {
                self.consider(goal.stream);
            }
        }
    }

    pub fn want_everything(&mut self) -> bool {
        self.want(self.plan.late.iter().map(|stream| self.streams[stream].tail().point).collect())
    }
}

impl Locked<'_> {
    /// Decides how long the operation that was just queued waits for somebody to want it.
    pub(super) fn admit(&mut self, point: Point) {
        let state = &mut **self;
        let (plan, tick) = (&mut state.plan, state.scheduler.tick);
        let work = &state.streams[&point.stream].queue.back().expect("it was just queued").work;
        let lag = match (plan.style, work) {
            // The host, or another process, may be waiting for it in a way that a driver cannot see.
            (_, Work::Host(_) | Work::Exchange(_)) => Some(0),
            (Style::Timed, _) => Some(0),
            (Style::Late | Style::Burst, _) => None,
            _ if !work.stays_on_device() => None,
            (Style::Early, _) => Some(0),
            (Style::Mixed, _) => {
                [Some(0), Some(plan.random.u64(1..=LONGEST_LAG)), None][plan.random.usize(..3)]
            }
        };
        if let Some(lag) = lag {
            plan.due.entry(tick + lag).or_default().push(point);
        }
        // The device thread then sets its alarm for a program that never waits.
        let is_first = plan.late.is_empty();
        plan.late.insert(point.stream);
        plan.late_operations += 1;

        let due = plan.due.remove(&tick).unwrap_or_default();
        let is_failed = state.failure(&state.streams[&point.stream]).is_some();
        let is_news =
            state.want(due) | (state.plan.late_operations > BACKLOG && state.want_everything());
        if is_news || is_first || is_failed {
            self.wake();
        }
    }

    /// A host thread waits for this operation, or polls it.
    pub fn demand(&mut self, point: Point) {
        if !self.is_wanted(point) {
            if self.plan.style == Style::Burst {
                self.want_everything();
            }
            self.want(vec![point]);
            self.wake();
        }
    }
}
