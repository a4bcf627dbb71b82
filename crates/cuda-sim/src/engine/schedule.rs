//! Chooses, by the seed, when work runs and which stream goes next.
//!
//! Work is kept late until it is wanted: by a host thread that waits or polls, by wanted work that
//! follows it, or because its lag is over. So a program that reads a result too early sees poison,
//! and one that never waits still gets its work done.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::Work;
use super::flag::POLL_INTERVAL;
use super::stream::{Op, Stream};
use super::world::{Locked, State};
use crate::Builder;
use crate::checker::Point;
use crate::code::Code;
use crate::handle::Handle;

const LONG_LAG: Duration = Duration::from_millis(50);
const SHORT_LAG: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// Only what is wanted runs, one stream at a time.
    Late,
    /// Kernels, fills and device copies start at once, and streams interleave.
    Early,
    /// Work piles up until anything is wanted, and then all of it interleaves.
    Burst,
    /// Each operation draws its own lag.
    Mixed,
    /// Everything starts at once, because delays are being measured.
    Timed,
}

pub struct Scheduler {
    style: Style,
    random: fastrand::Rng,
    previous: Handle,
    /// The streams that have unfinished operations.
    pub active: BTreeSet<Handle>,
    /// How many operations were submitted, and how many of them are unfinished.
    pub tick: u64,
    pub pending: usize,
    closed_gates: BTreeSet<u64>,
    /// The closed gates that hold every stream.
    pauses: BTreeSet<u64>,
    gates_made: u64,
    /// The device thread has nothing to do until something changes.
    pub idle: bool,
    /// The operation that the device thread is running outside the lock.
    pub executing: Option<Point>,
    pub host_calls_running: usize,
    /// The tick at which a host function last returned.
    pub last_host_call: u64,
    /// The process is exiting, so the program's code and memory are out of reach.
    pub exiting: bool,
    pub closed: bool,
}

pub enum Next {
    Run(Handle),
    /// Nothing can run before this time, or before something changes.
    Sleep(Option<Instant>),
}

impl Scheduler {
    pub fn new(seed: u64, options: &Builder) -> Self {
        let delays = [options.upload_delay, options.kernel_delay, options.download_delay];
        let seeded = [Style::Late, Style::Early, Style::Burst, Style::Mixed][seed as usize % 4];
        Self {
            style: if delays.iter().all(Duration::is_zero) { seeded } else { Style::Timed },
            random: fastrand::Rng::with_seed(seed),
            previous: Handle::NULL,
            active: BTreeSet::new(),
            tick: 0,
            pending: 0,
            closed_gates: BTreeSet::new(),
            pauses: BTreeSet::new(),
            gates_made: 0,
            idle: true,
            executing: None,
            host_calls_running: 0,
            last_host_call: 0,
            exiting: false,
            closed: false,
        }
    }

    /// How long work waits for somebody to want it.
    pub fn lag(&mut self, work: &Work) -> Duration {
        match (self.style, work) {
            (Style::Timed, _) | (Style::Early, Work::Host(_)) => Duration::ZERO,
            // The host may be waiting for it in a way that a driver cannot see.
            (_, Work::Host(_)) => SHORT_LAG,
            (Style::Late | Style::Burst, _) => LONG_LAG,
            _ if !work.stays_on_device() => LONG_LAG,
            (Style::Early, _) => Duration::ZERO,
            (Style::Mixed, _) => [Duration::ZERO, SHORT_LAG, LONG_LAG][self.random.usize(..3)],
        }
    }
}

impl State {
    /// Lets an operation, and all that it follows, run as soon as it can. Says if that is news.
    pub fn want(&mut self, point: Point) -> bool {
        let mut points = vec![point];
        let mut changed = false;
        while let Some(point) = points.pop() {
            let Some(stream) = self.streams.get_mut(&point.stream) else { continue };
            for number in stream.wanted.max(stream.finished) + 1..=point.number {
                points.extend(stream.op_mut(number).iter().flat_map(|op| &op.after));
                stream.wanted = number;
                changed = true;
            }
            if stream.wanted == stream.submitted() {
                stream.due = None;
            }
        }
        changed
    }

    pub fn want_everything(&mut self) -> bool {
        let tails: Vec<_> =
            self.scheduler.active.iter().map(|stream| self.streams[stream].tail()).collect();
        tails.iter().fold(false, |changed, tail| self.want(tail.point) | changed)
    }

    /// Whether a stream's first operation has nothing left to wait for but its delay.
    fn can_start(&self, stream: &Stream) -> bool {
        let Some(op) = stream.queue.front().filter(|_| !stream.running) else { return false };
        let scheduler = &self.scheduler;
        let is_gated =
            matches!(op.work, Work::Gate(gate) if scheduler.closed_gates.contains(&gate));
        let is_paused = !scheduler.pauses.is_empty() && stream.busy_until.is_none();
        self.failure(stream).is_some()
            || stream.wanted > stream.finished
                && !(is_gated || is_paused)
                && op.after.iter().all(|&point| self.is_finished(point))
                && !self.waits_for_flag(stream)
                && op.exchange().is_none_or(|exchange| exchange.is_ready())
    }
}

impl Locked<'_> {
    pub fn wake(&mut self) {
        self.scheduler.idle = false;
        self.world.work.notify_one();
    }

    /// A host thread waits for this operation, or polls it.
    pub fn demand(&mut self, point: Point) {
        if self.want(point) {
            if self.scheduler.style == Style::Burst {
                self.want_everything();
            }
            self.wake();
        }
    }

    pub(super) fn next(&mut self) -> Next {
        let now = Instant::now();
        let active: Vec<_> = self.scheduler.active.iter().copied().collect();
        for handle in &active {
            let stream = &self.streams[handle];
            if stream.due.is_some_and(|due| due <= now) {
                let tail = stream.tail().point;
                self.want(tail);
            }
        }

        let (mut ready, mut alarms, mut is_delayed) = (Vec::new(), Vec::new(), false);
        alarms.extend(self.poll_exchanges());
        for handle in active {
            let stream = &self.streams[&handle];
            alarms.extend(stream.due);
            if self.can_start(stream) {
                match self.end_of_delay(handle, now).filter(|&end| end > now) {
                    Some(end) => {
                        alarms.push(end);
                        is_delayed = true;
                    }
                    None => ready.push(handle),
                }
            } else if matches!(stream.queue.front(), Some(Op { work: Work::Flag(_), .. })) {
                alarms.push(now + POLL_INTERVAL);
            }
        }
        if ready.is_empty() {
            self.scheduler.idle = !is_delayed;
            return Next::Sleep(alarms.into_iter().min());
        }

        let preferred = match self.scheduler.style {
            Style::Late => ready.iter().find(|&&stream| stream == self.scheduler.previous),
            // Waits go first, so that the delays behind them begin on time.
            Style::Timed => ready.iter().find(|stream| self.streams[stream].busy_until.is_none()),
            _ => None,
        };
        let stream =
            preferred.copied().unwrap_or_else(|| ready[self.scheduler.random.usize(..ready.len())]);
        self.scheduler.previous = stream;
        Next::Run(stream)
    }

    /// Begins the delay of a stream's first operation if it has one, and says when that ends.
    fn end_of_delay(&mut self, handle: Handle, now: Instant) -> Option<Instant> {
        let stream = &self.streams[&handle];
        let op = stream.queue.front()?;
        let delay = op.work.delay(&self.world.options);
        if delay.is_zero() || self.failure(stream).is_some() {
            return None;
        }
        // The device thread may have been busy with another stream when this one became ready.
        let start = if op.after.is_empty() { op.submitted.max(stream.idle_since) } else { now };
        Some(*self.stream_mut(handle).busy_until.get_or_insert(start + delay))
    }

    pub fn close_gate(&mut self) -> u64 {
        let scheduler = &mut self.scheduler;
        scheduler.gates_made += 1;
        scheduler.closed_gates.insert(scheduler.gates_made);
        scheduler.gates_made
    }

    pub fn pause(&mut self) -> u64 {
        let gate = self.close_gate();
        self.scheduler.pauses.insert(gate);
        gate
    }

    pub fn open_gate(&mut self, gate: u64) {
        self.scheduler.closed_gates.remove(&gate);
        if self.scheduler.pauses.remove(&gate) {
            let now = Instant::now();
            self.streams.values_mut().for_each(|stream| stream.idle_since = now);
        }
        self.wake();
    }

    pub fn open_all_gates(&mut self) {
        self.scheduler.closed_gates.clear();
        self.scheduler.pauses.clear();
        self.wake();
    }

    pub fn fault_all(&mut self, code: Code) {
        for device in &mut self.devices {
            device.fault.get_or_insert(code);
        }
        self.wake();
    }
}
