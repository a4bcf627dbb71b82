//! The ways in which a host thread waits for the device. Each releases the lock meanwhile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::plan::BACKLOG;
use super::world::{Locked, State};
use super::{Stream, Work};
use crate::Mode;
use crate::checker::{Mark, Point};
use crate::code::{Code, Result};
use crate::handle::Handle;

/// How long the program's own code may block before settling gives up on it.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a query waits for a stand-in, which may be waiting for the caller.
const STAND_IN_PATIENCE: Duration = Duration::from_millis(100);

impl State {
    /// The last operation of each chosen stream, unless the host has waited for it.
    pub fn tails(&self, filter: impl Fn(&Stream) -> bool) -> Vec<Mark> {
        let streams = self.unobserved.iter().map(|handle| &self.streams[handle]);
        streams.filter(|stream| filter(stream)).map(Stream::tail).collect()
    }

    fn operations_finished(&self) -> u64 {
        self.scheduler.tick - self.scheduler.pending as u64
    }

    fn runs_program_code(&self) -> bool {
        let executing =
            self.scheduler.executing.and_then(|point| self.streams[&point.stream].queue.front());
        self.scheduler.host_calls_running > 0
            || executing
                .is_some_and(|op| matches!(&op.work, Work::Kernel(launch) if launch.is_stand_in()))
    }
}

impl Locked<'_> {
    /// Asks to be woken when an operation finishes, and says whether it still has to.
    fn subscribe(&mut self, point: Point) -> bool {
        self.demand(point);
        self.op_mut(point).map(|op| op.awaited = true).is_some()
    }

    /// Blocks until an operation has finished. The checker learns nothing from it.
    pub fn block_on(&mut self, point: Point) {
        self.demand(point);
        while let Some(op) = self.op_mut(point) {
            Arc::clone(op.sleepers.get_or_insert_default()).wait(&mut self.state);
        }
    }

    /// A host wait: what `marks` follow is ordered before all that the host does next.
    pub fn synchronize(&mut self, device: usize, marks: &[Mark]) -> Result {
        marks.iter().for_each(|mark| self.demand(mark.point));
        for mark in marks {
            self.block_on(mark.point);
            self.observe(mark);
        }
        self.trim_pools(|_, pool| (pool.device == device).then_some(pool.release_threshold));
        self.health(device)
    }

    /// [`Self::poll`] as a driver's answer. The device may fault meanwhile, and skip the work.
    pub fn query(&mut self, device: usize, marks: &[Mark]) -> Result {
        let finished = self.poll(marks);
        self.health(device)?;
        if finished { Ok(()) } else { Err(Code::NOT_READY) }
    }

    /// Says whether all of `marks` have finished, in which case this was a host wait.
    ///
    /// So that the answer does not depend on the machine's speed, it is no for work that nobody had
    /// asked for yet, and otherwise comes once the work is done or held up.
    pub fn poll(&mut self, marks: &[Mark]) -> bool {
        let is_late =
            marks.iter().any(|it| !self.is_wanted(it.point) && !self.is_finished(it.point));
        marks.iter().for_each(|mark| self.demand(mark.point));
        if !is_late && !self.plan.is_timed() {
            marks.iter().for_each(|mark| self.give_time_to(mark.point));
        }
        let finished = marks.iter().all(|mark| self.is_finished(mark.point));
        if finished {
            marks.iter().for_each(|mark| self.observe(mark));
        }
        finished
    }

    /// Blocks until an operation has finished, or the device is held up or on one that takes long.
    fn give_time_to(&mut self, point: Point) {
        if !self.is_finished(point) {
            // The host may have set a flag since the device thread last looked.
            self.wake();
        }
        let mut since = (self.operations_finished(), Instant::now());
        while self.subscribe(point) && !self.scheduler.idle {
            if self.operations_finished() != since.0 {
                since = (self.operations_finished(), Instant::now());
            }
            let patience = if self.runs_program_code() { STAND_IN_PATIENCE } else { PATIENCE };
            let executing = self.scheduler.executing;
            if executing.is_some()
                && (executing == self.scheduler.slow || since.1.elapsed() >= patience)
            {
                self.scheduler.slow = executing;
                return;
            }
            self.world.progress.wait_for(&mut self.state, STAND_IN_PATIENCE);
        }
    }

    /// Blocks until a device has finished its work, if `mode` is on.
    pub fn block_in_mode(&mut self, mode: Mode, device: usize) {
        if self.world.options.has(mode) {
            for tail in self.tails(|stream| stream.device == device) {
                self.block_on(tail.point);
            }
        }
    }

    /// Blocks until the device thread is out of the operation it is running now.
    pub fn block_on_executing(&mut self) {
        if let Some(point) = self.scheduler.executing {
            self.block_on(point);
        }
    }

    /// Waits for the work on the chosen streams, except what a gate or the program holds back.
    pub fn settle(&mut self, filter: impl Fn(&Stream) -> bool) {
        let mut tails = self.tails(filter);
        // The host may have set a flag since the device thread last looked.
        if self.heads().any(|op| matches!(op.work, Work::Flag(_) | Work::Exchange(_))) {
            self.wake();
        }
        tails.iter().for_each(|tail| self.demand(tail.point));
        loop {
            while tails.pop_if(|tail| !self.subscribe(tail.point)).is_some() {}
            if tails.is_empty() || self.scheduler.idle && self.scheduler.host_calls_running == 0 {
                return;
            }
            let before = self.operations_finished();
            let timed_out = self.world.progress.wait_for(&mut self.state, PATIENCE).timed_out();
            if timed_out && self.operations_finished() == before && self.runs_program_code() {
                return;
            }
        }
    }

    /// Runs what is left for the sake of its findings.
    pub fn finish_at_exit(&mut self) {
        self.end_all_watches();
        self.scheduler.exiting = true;
        self.settle(|_| true);
    }

    /// Holds a submitter back while its stream's queue is full or the device is far behind.
    pub fn throttle(&mut self, handle: Handle) {
        if let (Some(depth), Some(stream)) =
            (self.world.options.queue_depth, self.streams.get(&handle))
            && stream.submitted() > depth as u64
        {
            let point = stream.point(stream.submitted() - depth as u64);
            self.block_on(point);
        }
        while self.scheduler.pending > BACKLOG && !self.scheduler.idle {
            if self.world.progress.wait_for(&mut self.state, PATIENCE).timed_out() {
                return;
            }
        }
    }
}

impl State {
    /// The host has seen this operation complete.
    pub fn observe(&mut self, mark: &Mark) {
        let before = self.checker.host.clone();
        self.checker.host.join(mark, None);
        self.end_watches_seen_since(&before);
        let is_last = |it: &Stream| it.queue.is_empty() && it.finished == mark.point.number;
        if self.streams.get(&mark.point.stream).is_some_and(is_last) {
            self.unobserved.remove(&mark.point.stream);
        }
    }

    /// The host has been told of a fault. The work of the devices that have it is over, but not what
    /// that waited for on other devices.
    pub fn observe_fault(&mut self, code: Code) {
        if self.devices.iter().any(|device| device.fault == Some(code)) {
            let before = self.checker.host.clone();
            for tail in self.tails(|stream| self.devices[stream.device].fault == Some(code)) {
                self.checker.host.add_alone(tail.point);
            }
            self.end_watches_seen_since(&before);
        }
    }
}
