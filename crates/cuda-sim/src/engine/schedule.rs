//! Tells the device thread which stream goes next: the one whose turn it is, unless that is held up.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::Work;
use super::flag::POLL_INTERVAL;
use super::stream::{Op, Stream};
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

impl Scheduler {
    pub fn new() -> Self {
        Self {
            last_submission: Instant::now(),
            silence: SILENCES[0],
            active: BTreeSet::new(),
            tick: 0,
            pending: 0,
            closed_gates: BTreeSet::new(),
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

    pub(super) fn next(&mut self) -> Next {
        let (now, is_timed) = (Instant::now(), self.plan.is_timed());
        if !is_timed {
            if self.scheduler.host_calls_running > 0 && now < self.scheduler.end_of_grace {
                return Next::Sleep(Some(self.scheduler.end_of_grace));
            }
            if let Some((_, &first)) = self.plan.turns.first_key_value()
                && self.streams[&first].queue[0].exchange().is_none()
                && self.can_start(&self.streams[&first])
            {
                return Next::Run(first);
            }
        }

        let (mut ready, mut alarms, mut is_delayed) = (Vec::new(), Vec::new(), false);
        let silence = self.scheduler.silence;
        if !self.plan.late.is_empty() {
            let end = self.scheduler.last_submission + silence;
            if end <= now && self.memory.has_host_memory() {
                self.want_everything();
                self.scheduler.silence = SILENCES[1];
            } else {
                alarms.push(if end <= now { now + silence } else { end });
            }
        }
        if self.plan.turns.is_empty() && self.devices.iter().all(|device| device.fault.is_none()) {
            self.scheduler.idle = true;
            return Next::Sleep(alarms.pop());
        }
        alarms.extend(self.poll_exchanges());
        for handle in self.scheduler.active.clone() {
            let stream = &self.streams[&handle];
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

        // Waits go first, so that the delays behind them begin on time.
        let rank = |handle: &Handle| {
            let stream = &self.streams[handle];
            (stream.busy_until.is_some(), stream.queue[0].turn)
        };
        Next::Run(ready.into_iter().min_by_key(rank).expect("it is not empty"))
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
            self.streams
                .values_mut()
                .for_each(|stream| (stream.idle_since, stream.free_since) = (now, now));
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
