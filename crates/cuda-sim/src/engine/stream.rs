//! Streams, and putting work on them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Condvar;
use smallvec::SmallVec;

use super::blocks::Bounds;
use super::timing::Timing;
use super::world::{Locked, State};
use super::{Task, Work};
use crate::Mode;
use crate::checker::{Actor, Clock, Mark, Point};
use crate::code::{Code, Result};
use crate::handle::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, Handle};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Created,
    Legacy,
    PerThread,
    /// Runs a parallel branch of an executable graph.
    Branch,
}

pub struct Stream {
    pub handle: Handle,
    /// Its place in clocks.
    pub(super) slot: usize,
    pub context: Handle,
    pub device: usize,
    pub role: Role,
    /// Whether it and the legacy stream wait for each other.
    pub blocking: bool,
    pub priority: i32,
    pub destroyed: bool,
    /// Its context ended, so its work is skipped.
    pub abandoned: bool,
    /// The capture it takes part in, and its lane there.
    pub capture: Option<(Handle, usize)>,
    /// What its newest operation is ordered after, as in a [`Mark`].
    pub known: Clock,
    host: Clock,
    /// Unfinished operations. The first stays here while it runs.
    pub queue: VecDeque<Op>,
    pub finished: u64,
    /// Operations up to this number run as soon as they can. Later ones are being kept late.
    pub wanted: u64,
    pub running: bool,
    /// When the first operation's delay is over, once it has begun.
    pub busy_until: Option<Instant>,
    pub idle_since: Instant,
    /// When its last finished operation ended, as events tell it.
    pub free_since: Instant,
}

pub struct Op {
    pub actor: Actor,
    pub work: Work,
    pub mark: Mark,
    /// Operations of other streams that must finish first.
    pub after: SmallVec<[Point; 2]>,
    /// How many of those are known to have finished.
    pub cleared: usize,
    /// The streams that are held up until it finishes.
    pub holds_up: Vec<Handle>,
    /// Its place among all the lease's operations.
    pub tick: u64,
    pub submitted: Instant,
    pub timing: Timing,
    /// Whether a host thread that may give up waits for it.
    pub awaited: bool,
    /// Wakes the host threads that wait for nothing else.
    pub sleepers: Option<Arc<Condvar>>,
    /// Its place in the plan, or 0 until it is wanted.
    pub turn: u64,
    pub bounds: Bounds,
}

impl Stream {
    pub fn new(
        handle: Handle,
        slot: usize,
        context: Handle,
        device: usize,
        role: Role,
        blocking: bool,
    ) -> Self {
        Self {
            handle,
            slot,
            context,
            device,
            role,
            blocking,
            priority: 0,
            destroyed: false,
            abandoned: false,
            capture: None,
            known: Clock::default(),
            host: Clock::default(),
            queue: VecDeque::new(),
            finished: 0,
            wanted: 0,
            running: false,
            busy_until: None,
            idle_since: Instant::now(),
            free_since: Instant::now(),
        }
    }

    pub fn submitted(&self) -> u64 {
        self.finished + self.queue.len() as u64
    }

    pub fn point(&self, number: u64) -> Point {
        Point { stream: self.handle, number, slot: self.slot }
    }

    /// The newest operation.
    pub fn tail(&self) -> Mark {
        let point = self.point(self.submitted());
        Mark { point, known: self.known.clone(), host: self.host.clone() }
    }

    pub fn op_mut(&mut self, number: u64) -> Option<&mut Op> {
        self.queue.get_mut(number.checked_sub(self.finished + 1)? as usize)
    }

    /// The handle by which the program knows it.
    pub fn label(&self) -> Handle {
        match self.role {
            Role::Legacy => CU_STREAM_LEGACY,
            Role::PerThread => CU_STREAM_PER_THREAD,
            Role::Created | Role::Branch => self.handle,
        }
    }
}

impl State {
    pub fn stream_mut(&mut self, handle: Handle) -> &mut Stream {
        self.streams.get_mut(&handle).expect("a stream with work or a handle is never forgotten")
    }

    pub fn is_finished(&self, point: Point) -> bool {
        self.streams.get(&point.stream).is_none_or(|stream| stream.finished >= point.number)
    }

    /// The operation, unless it has finished.
    pub(super) fn op_mut(&mut self, point: Point) -> Option<&mut Op> {
        self.streams.get_mut(&point.stream)?.op_mut(point.number)
    }

    /// The first unfinished operation of every stream, oldest first.
    pub fn heads(&self) -> impl Iterator<Item = &Op> {
        self.scheduler.active.values().map(|handle| &self.streams[handle].queue[0])
    }

    pub fn oldest_pending_tick(&self) -> u64 {
        self.heads().next().map_or(u64::MAX, |op| op.tick)
    }

    /// The error that makes a stream skip its work.
    pub fn failure(&self, stream: &Stream) -> Option<Code> {
        self.devices[stream.device].fault.or(stream.abandoned.then_some(Code::CONTEXT_IS_DESTROYED))
    }

    /// What the next operation of a stream follows because of the legacy stream's rules.
    pub fn implicit_order(&self, handle: Handle) -> SmallVec<[Mark; 2]> {
        let stream = &self.streams[&handle];
        let Some(context) = self.contexts.get(&stream.context).filter(|_| stream.blocking) else {
            return SmallVec::new();
        };
        if stream.role != Role::Legacy {
            return [self.streams[&context.legacy_stream].tail()].into_iter().collect();
        }
        let ahead = context.ahead_of_legacy.iter().map(|other| self.streams[other].tail());
        ahead.chain([Mark::after(&context.departed_blocking)]).collect()
    }
}

impl Locked<'_> {
    /// Queues work, or records it if the stream is being captured.
    pub fn submit(&mut self, stream: Handle, name: impl Into<Arc<str>>, work: Work) -> Result {
        if self.streams[&stream].capture.is_some() {
            return self.capture(stream, &name.into(), Task::Work(work));
        }
        self.enqueue(stream, name.into(), work, None);
        Ok(())
    }

    /// Queues work, which also follows `waits_for`. This never releases the lock.
    pub fn enqueue(
        &mut self,
        handle: Handle,
        name: Arc<str>,
        work: Work,
        waits_for: impl IntoIterator<Item = Mark>,
    ) -> Mark {
        let point = self.streams[&handle].point(self.streams[&handle].submitted() + 1);
        let mut predecessors = self.implicit_order(handle);
        predecessors.extend(waits_for);
        let mut after: SmallVec<[Point; 2]> = predecessors.iter().map(|mark| mark.point).collect();
        if self.world.options.has(Mode::SharedQueue) {
            after.extend(self.devices[self.streams[&handle].device].newest);
        }
        if let Work::Exchange(exchange) = &work {
            after.extend(exchange.queued(point));
        }
        after.retain(|point| point.stream != handle && !self.is_finished(*point));
        let timing = self.timing(&work, &after);

        let state = &mut **self;
        state.scheduler.tick += 1;
        state.scheduler.pending += 1;
        state.unobserved.insert(handle);
        let stream = state.streams.get_mut(&handle).expect("the caller checked the handle");
        if let Some(context) = state.contexts.get_mut(&stream.context).filter(|_| stream.blocking) {
            match stream.role {
                Role::Legacy => context.ahead_of_legacy.clear(),
                _ => _ = context.ahead_of_legacy.insert(handle),
            }
        }
        predecessors.iter().for_each(|earlier| stream.known.join(earlier, Some(point)));
        stream.host = state.checker.host.clone();
        let mark = Mark { point, ..stream.tail() };
        state.devices[stream.device].newest = Some(point);

        let submitted = Instant::now();
        state.scheduler.last_submission = submitted;
        stream.queue.push_back(Op {
            actor: Actor { name, stream: stream.label().0, lines: None },
            turn: 0,
            bounds: state.blocks.bounds_of(&work, &state.memory),
            work,
            mark: mark.clone(),
            after,
            cleared: 0,
            holds_up: Vec::new(),
            tick: state.scheduler.tick,
            submitted,
            timing,
            awaited: false,
            sleepers: None,
        });
        if stream.queue.len() == 1 {
            state.activate(handle);
        }
        self.watch(handle);
        self.admit(point);
        mark
    }
}
