//! Tells the device thread which stream goes next: the one whose turn it is, unless that is held up.
//!
//! A stream that is held up is put aside with the gate or the operation that holds it, and so costs
//! nothing until that is over.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::{Duration, Instant};

use super::Work;
use super::flag::POLL_INTERVAL;
use super::world::{Locked, State};
use crate::checker::Point;
use crate::code::Code;
use crate::handle::Handle;

/// A program may watch pinned memory for the result of late work, which a driver cannot see. So all
/// work runs once none was submitted for this long, and after that has happened, for the shorter time.
const SILENCES: [Duration; 2] = [Duration::from_secs(1), Duration::from_millis(50)];
/// How long later turns wait for a host function, which may itself be waiting for them.
const HOST_CALL_GRACE: Duration = Duration::from_millis(100);

pub struct Scheduler {
    pub last_submission: Instant,
    silence: Duration,
    /// The streams that have unfinished operations, by the tick of the first.
    pub(super) active: BTreeMap<u64, Handle>,
    /// Those that may be able to start it, with its turn.
    pub(super) candidates: BTreeSet<(u64, Handle)>,
    /// How many operations were submitted, and how many of them are unfinished.
    pub tick: u64,
    pub pending: usize,
    /// With the streams that each has held up.
    closed_gates: BTreeMap<u64, Vec<Handle>>,
    /// The closed gates that hold every stream.
    pauses: BTreeSet<u64>,
    gates_made: u64,
    /// The device thread has nothing to do until something changes.
    pub idle: bool,
    /// The operation that the device thread is running outside the lock.
    pub executing: Option<Point>,
    pub host_calls_running: usize,
    end_of_grace: Instant,
    /// The operation that a query gave up waiting for.
    pub slow: Option<Point>,
    /// The process is exiting, so the program's code and memory are out of reach.
    pub exiting: bool,
    pub closed: bool,
}

pub enum Next {
    Run(Handle),
    /// Nothing can run before this time, or before something changes.
    Sleep(Option<Instant>),
}

/// Why a stream cannot start its first operation.
enum Obstacle {
    /// It has started, or has no turn yet.
    NotDue,
    Gate(u64),
    Operation(Point),
    Flag,
    Exchange,
}

impl Scheduler {
    pub fn new() -> Self {
        Self {
            last_submission: Instant::now(),
            silence: SILENCES[0],
            active: BTreeMap::new(),
            candidates: BTreeSet::new(),
            tick: 0,
            pending: 0,
            closed_gates: BTreeMap::new(),
            pauses: BTreeSet::new(),
            gates_made: 0,
            idle: true,
            executing: None,
            host_calls_running: 0,
            end_of_grace: Instant::now(),
            slow: None,
            exiting: false,
            closed: false,
        }
    }

    pub(super) fn begin_host_call(&mut self) {
        if self.host_calls_running == 0 {
            self.end_of_grace = Instant::now() + HOST_CALL_GRACE;
        }
        self.host_calls_running += 1;
    }
}

impl State {
    /// Notes that a stream has another first operation.
    pub(super) fn activate(&mut self, handle: Handle) {
        if let Some(op) = self.streams[&handle].queue.front() {
            self.scheduler.active.insert(op.tick, handle);
            self.consider(handle);
        }
    }

    /// Makes a stream a candidate, if its first operation is wanted or is to be skipped.
    pub(super) fn consider(&mut self, handle: Handle) {
        let Some(stream) = self.streams.get(&handle) else { return };
        let is_failed = self.failure(stream).is_some();
        if let Some(op) = stream.queue.front().filter(|op| op.turn > 0 || is_failed) {
            self.scheduler.candidates.remove(&(0, handle));
            self.scheduler.candidates.insert((op.turn, handle));
        }
    }

    pub(super) fn consider_all(&mut self) {
        for handle in Vec::from_iter(self.scheduler.active.values().copied()) {
            self.consider(handle);
        }
    }

    /// The first fault stays.
    pub(super) fn fault(&mut self, device: usize, code: Code) {
        self.devices[device].fault.get_or_insert(code);
        self.consider_all();
    }

    /// What a stream's first operation has left to wait for, other than its delay.
    fn obstacle(&mut self, handle: Handle) -> Option<Obstacle> {
        let (stream, scheduler) = (&self.streams[&handle], &self.scheduler);
        let op = &stream.queue[0];
        if !stream.running && self.failure(stream).is_some() {
            return None;
        }
        if stream.running || op.turn == 0 {
            return Some(Obstacle::NotDue);
        }
        if let Work::Gate(gate) = op.work
            && scheduler.closed_gates.contains_key(&gate)
        {
            return Some(Obstacle::Gate(gate));
        }
        if let Some(&pause) = scheduler.pauses.first().filter(|_| stream.busy_until.is_none()) {
            return Some(Obstacle::Gate(pause));
        }
        if let Some(at) = (op.cleared..op.after.len()).find(|&at| !self.is_finished(op.after[at])) {
            let op = &mut self.stream_mut(handle).queue[0];
            op.cleared = at;
            return Some(Obstacle::Operation(op.after[at]));
        }
        let is_unready = op.exchange().is_some_and(|exchange| !exchange.is_ready());
        (self.waits_for_flag(stream).then_some(Obstacle::Flag))
            .or(is_unready.then_some(Obstacle::Exchange))
    }

    /// Takes a stream from the candidates until an obstacle that need not be polled has gone.
    fn put_aside(&mut self, (turn, handle): (u64, Handle), obstacle: Obstacle) {
        self.scheduler.candidates.remove(&(turn, handle));
        let held_up = match obstacle {
            Obstacle::Gate(gate) => self.scheduler.closed_gates.get_mut(&gate),
            Obstacle::Operation(point) => self.op_mut(point).map(|op| &mut op.holds_up),
            _ => None,
        };
        if let Some(held_up) = held_up {
            held_up.push(handle);
        }
    }
}

impl Locked<'_> {
    pub fn wake(&mut self) {
        self.scheduler.idle = false;
        self.world.work.notify_one();
    }

    pub(super) fn next(&mut self) -> Next {
        let (now, scheduler) = (Instant::now(), &self.scheduler);
        if !self.plan.is_timed() && scheduler.host_calls_running > 0 && now < scheduler.end_of_grace
        {
            return Next::Sleep(Some(scheduler.end_of_grace));
        }
        let (end, silence) = (scheduler.last_submission + scheduler.silence, scheduler.silence);
        match self.next_candidate(now) {
            Next::Sleep(alarm) if !self.plan.late.is_empty() => {
                if end <= now && self.memory.has_host_memory() {
                    self.want_everything();
                    (self.scheduler.silence, self.scheduler.idle) = (SILENCES[1], false);
                    return self.next_candidate(now);
                }
                let end = if end <= now { now + silence } else { end };
                Next::Sleep(Some(alarm.map_or(end, |alarm| alarm.min(end))))
            }
            next => next,
        }
    }

    fn next_candidate(&mut self, now: Instant) -> Next {
        let (mut ready, mut alarms, mut is_delayed) = (Vec::new(), Vec::new(), false);
        let (mut from, mut has_polled) = (Unbounded, false);
        while let Some(&(turn, handle)) = self.scheduler.candidates.range((from, Unbounded)).next()
        {
            from = Excluded((turn, handle));
            // One is polled for as long as it is first in its stream.
            let is_exchange = self.streams[&handle].queue[0].exchange().is_some();
            if is_exchange && !std::mem::replace(&mut has_polled, true) {
                alarms.extend(self.poll_exchanges());
            }
            match self.obstacle(handle) {
                None if !self.plan.is_timed() => return Next::Run(handle),
                None => match self.end_of_delay(handle, now).filter(|&end| end > now) {
                    Some(end) => {
                        alarms.push(end);
                        is_delayed = true;
                    }
                    None => ready.push(handle),
                },
                Some(Obstacle::Flag) => alarms.push(now + POLL_INTERVAL),
                Some(_) if is_exchange => {}
                Some(obstacle) => self.put_aside((turn, handle), obstacle),
            }
        }
        // Waits go first, so that the delays behind them begin on time.
        match ready.into_iter().min_by_key(|handle| self.streams[handle].busy_until.is_some()) {
            Some(handle) => Next::Run(handle),
            None => {
                self.scheduler.idle = !is_delayed;
                Next::Sleep(alarms.into_iter().min())
            }
        }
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
        scheduler.closed_gates.insert(scheduler.gates_made, Vec::new());
        scheduler.gates_made
    }

    pub fn pause(&mut self) -> u64 {
        let gate = self.close_gate();
        self.scheduler.pauses.insert(gate);
        gate
    }

    pub fn open_gate(&mut self, gate: u64) {
        for handle in self.scheduler.closed_gates.remove(&gate).unwrap_or_default() {
            self.consider(handle);
        }
        if self.scheduler.pauses.remove(&gate) {
            let now = Instant::now();
            self.streams
                .values_mut()
                .for_each(|stream| (stream.idle_since, stream.free_since) = (now, now));
        }
        self.wake();
    }

    pub fn open_all_gates(&mut self) {
        self.scheduler.closed_gates.clear();
        self.scheduler.pauses.clear();
        self.consider_all();
        self.wake();
    }

    pub fn fault_all(&mut self, code: Code) {
        (0..self.devices.len()).for_each(|device| self.fault(device, code));
        self.wake();
    }
}
