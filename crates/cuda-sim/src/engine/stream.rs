//! Streams, and putting work on them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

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
    pub known: Arc<Clock>,
    host: Arc<Clock>,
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
    /// Its place among all the lease's operations.
    pub tick: u64,
    pub submitted: Instant,
    pub timing: Timing,
    /// Whether a host thread sleeps until it finishes.
    pub awaited: bool,
    /// Its place in the plan, or 0 until it is wanted.
    pub turn: u64,
    pub bounds: Bounds,
}

impl Stream {
    pub fn new(handle: Handle, context: Handle, device: usize, role: Role, blocking: bool) -> Self {
        Self {
            handle,
            context,
            device,
            role,
            blocking,
            priority: 0,
            destroyed: false,
            abandoned: false,
            capture: None,
            known: Arc::default(),
            host: Arc::default(),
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

    /// The newest operation.
    pub fn tail(&self) -> Mark {
        let point = Point { stream: self.handle, number: self.submitted() };
        Mark { point, known: Arc::clone(&self.known), host: Arc::clone(&self.host) }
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

    /// The first unfinished operation of every stream.
    pub fn heads(&self) -> impl Iterator<Item = &Op> {
        self.scheduler.active.iter().filter_map(|handle| self.streams[handle].queue.front())
    }

    pub fn oldest_pending_tick(&self) -> u64 {
        self.heads().map(|op| op.tick).min().unwrap_or(u64::MAX)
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
        let blocking =
            self.streams.values().filter(|other| other.blocking && other.context == stream.context);
        let departed = Mark { known: Arc::new(context.departed_blocking.clone()), ..stream.tail() };
        blocking.map(Stream::tail).chain([departed]).collect()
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
        let mut predecessors = self.implicit_order(handle);
        predecessors.extend(waits_for);
        let mut after: SmallVec<[Point; 2]> = predecessors.iter().map(|mark| mark.point).collect();
        if self.world.options.has(Mode::SharedQueue) {
            after.extend(self.devices[self.streams[&handle].device].newest);
        }
        if let Work::Exchange(exchange) = &work {
            let number = self.streams[&handle].submitted() + 1;
            after.extend(exchange.queued(Point { stream: handle, number }));
        }
        after.retain(|point| point.stream != handle && !self.is_finished(*point));
        let timing = self.timing(&work, &after);
        let earlier = predecessors.iter().flat_map(Mark::points);
        let earlier = earlier.filter(|&it| it.stream != handle && !self.checker.host.covers(it));
        let news = self.news(&self.streams[&handle].known, earlier);

        let state = &mut **self;
        state.scheduler.tick += 1;
        state.scheduler.pending += 1;
        state.scheduler.active.insert(handle);
        let stream = state.streams.get_mut(&handle).expect("the caller checked the handle");
        if !news.is_empty() {
            Arc::make_mut(&mut stream.known).add(news);
        }
        stream.host = Arc::clone(&state.checker.host);
        let mut mark = stream.tail();
        mark.point.number += 1;
        state.devices[stream.device].newest = Some(mark.point);

        let submitted = Instant::now();
        state.scheduler.last_submission = submitted;
        stream.queue.push_back(Op {
            actor: Actor { name, stream: stream.label().0, lines: None },
            turn: 0,
            bounds: state.blocks.bounds_of(&work, &state.memory),
            work,
            mark: mark.clone(),
            after,
            tick: state.scheduler.tick,
            submitted,
            timing,
            awaited: false,
        });
        self.watch(handle);
        self.admit(mark.point);
        mark
    }
}
