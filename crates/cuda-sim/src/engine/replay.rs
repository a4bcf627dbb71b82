//! Executable graphs, and launching them.
//!
//! A launch spreads the nodes over the launching stream and streams of the graph's own, so that
//! streams order nothing that edges do not. Parallel branches are then scheduled and checked like
//! any other work.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock};

use smallvec::{SmallVec, smallvec};

use super::world::{Locked, State};
use super::{Action, Record, Role, Task, Work};
use crate::checker::Mark;
use crate::code::{Code, Result};
use crate::handle::Handle;

/// How many branches a step tries before it gets a new one.
const MOST_TRIES: usize = 8;

/// A node of an executable graph.
#[derive(Clone)]
pub struct Step {
    /// The node that it was instantiated from.
    pub node: Handle,
    pub action: Action,
    /// The positions of its dependencies, which all come before it.
    pub after: Vec<usize>,
    pub is_enabled: bool,
    /// The steps of its child graph.
    pub child: Vec<Step>,
}

pub struct Executable {
    pub graph: Handle,
    pub flags: u64,
    pub steps: Vec<Step>,
    /// Where each node is among the steps.
    pub positions: BTreeMap<Handle, usize>,
    /// The streams for what cannot run on the launching one. They are tried in rotation.
    branches: VecDeque<Handle>,
    last_launch: Option<Mark>,
    /// How many threads are inside a call that launches it.
    pub launching: usize,
}

type Marks = SmallVec<[Mark; 2]>;

impl Executable {
    pub fn new(graph: Handle, steps: Vec<Step>, flags: u64) -> Self {
        let positions = steps.iter().enumerate().map(|(at, step)| (step.node, at)).collect();
        Self {
            graph,
            flags,
            steps,
            positions,
            branches: VecDeque::new(),
            last_launch: None,
            launching: 0,
        }
    }
}

/// The positions of the steps that no other depends on.
pub fn exits(steps: &[Step]) -> Vec<usize> {
    let followed: BTreeSet<_> = steps.iter().flat_map(|step| &step.after).collect();
    (0..steps.len()).filter(|at| !followed.contains(at)).collect()
}

impl State {
    /// A graph's nodes in the order of their making, as far as edges allow. `None` for a cycle.
    pub fn steps(&self, graph: Handle) -> Option<Vec<Step>> {
        let nodes = &self.graphs[&graph].nodes;
        let (mut dependents, mut ready) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        let mut waiting = BTreeMap::new();
        for (&handle, node) in nodes {
            node.dependencies.iter().for_each(|it| dependents.entry(it).or_default().push(handle));
            waiting.insert(handle, node.dependencies.len());
            ready.extend(node.dependencies.is_empty().then_some(handle));
        }
        let (mut steps, mut positions) = (Vec::new(), BTreeMap::new());
        while let Some(handle) = ready.pop_first() {
            for later in dependents.remove(&handle).unwrap_or_default() {
                let count = waiting.get_mut(&later)?;
                *count -= 1;
                ready.extend((*count == 0).then_some(later));
            }
            let node = &nodes[&handle];
            positions.insert(handle, steps.len());
            steps.push(Step {
                node: handle,
                action: node.action.clone(),
                after: node.dependencies.iter().map(|earlier| positions[earlier]).collect(),
                is_enabled: true,
                child: self.child_steps(&node.action)?,
            });
        }
        (steps.len() == nodes.len()).then_some(steps)
    }

    pub fn child_steps(&self, action: &Action) -> Option<Vec<Step>> {
        if let Task::Child(child) = action.task { self.steps(child) } else { Some(Vec::new()) }
    }

    pub fn destroy_executable(&mut self, executable: Executable) {
        for branch in &executable.branches {
            self.streams.entry(*branch).and_modify(|stream| stream.destroyed = true);
        }
        drop(executable);
        self.drop_unused_graph_allocations();
    }

    /// Refuses steps whose context or event is gone.
    pub fn check_steps(&self, steps: &[Step]) -> Result {
        steps.iter().try_for_each(|Step { action, child, .. }| match action.task {
            _ if action.context.is_some_and(|context| !self.contexts.contains_key(&context)) => {
                Err(Code::CONTEXT_IS_DESTROYED)
            }
            Task::RecordEvent(event) | Task::WaitForEvent(event) => {
                self.events.get(&event).map(drop).ok_or(Code::INVALID_HANDLE)
            }
            _ => self.check_steps(child),
        })
    }
}

impl Locked<'_> {
    /// Queues the steps, which were checked. What they allocate again is freed first.
    pub fn replay(&mut self, executable: &mut Executable, stream: Handle) {
        let Executable { steps, branches, last_launch, .. } = executable;
        branches.retain(|branch| self.streams.get(branch).is_some_and(|it| !it.destroyed));
        let name: Arc<str> = "cuGraphLaunch".into();
        let mut start = self.enqueue(stream, Arc::clone(&name), Work::Nothing, last_launch.take());
        for step in &*steps {
            if let Task::Allocate(allocation) = &step.action.task
                && allocation.is_held()
            {
                self.hold(allocation, false);
                let free = Work::Free(Arc::clone(&allocation.region));
                start = self.enqueue(stream, Arc::clone(&name), free, None);
            }
        }
        self.queue_steps(steps, smallvec![start], stream, branches);
        let ends = Vec::from_iter(branches.iter().map(|branch| self.streams[branch].tail()));
        if !ends.is_empty() {
            self.enqueue(stream, name, Work::Nothing, ends);
        }
        *last_launch = Some(self.streams[&stream].tail());
    }

    /// Returns the marks that stand for each step.
    fn queue_steps(
        &mut self,
        steps: &[Step],
        start: Marks,
        stream: Handle,
        branches: &mut VecDeque<Handle>,
    ) -> Vec<Mark> {
        let mut marks: Vec<Mark> = Vec::with_capacity(steps.len());
        for step in steps {
            let mut after: Marks = step.after.iter().map(|&at| marks[at].clone()).collect();
            if after.is_empty() {
                after.clone_from(&start);
            }
            if !step.child.is_empty() {
                after = self.queue_steps(&step.child, after, stream, branches).into();
            }
            let lane = self.lane(step.action.context, &after, stream, branches);
            marks.push(self.queue_step(step, lane, after));
        }
        marks
    }

    /// A stream of `context` all of whose work is ordered before `after` anyway.
    fn lane(
        &mut self,
        context: Option<Handle>,
        after: &[Mark],
        stream: Handle,
        branches: &mut VecDeque<Handle>,
    ) -> Handle {
        let context = context.unwrap_or(self.streams[&stream].context);
        let is_free = |lane: &Handle| {
            let lane = &self.streams[lane];
            let newest = lane.tail().point;
            lane.context == context && after.iter().any(|mark| mark.follows(newest))
        };
        let is_last = |mark: &&Mark| {
            let lane = &self.streams[&mark.point.stream];
            lane.context == context && lane.submitted() == mark.point.number
        };
        let continued = || Some(after.iter().find(is_last)?.point.stream);
        if let Some(lane) = Some(stream).filter(is_free).or_else(continued) {
            return lane;
        }
        let of_context = |(_, lane): &(usize, &Handle)| self.streams[lane].context == context;
        let mut tried = branches.iter().enumerate().filter(of_context).take(MOST_TRIES);
        if let Some((at, &lane)) = tried.find(|(_, lane)| is_free(lane)) {
            branches.rotate_left(at + 1);
            return lane;
        }
        branches.rotate_left(MOST_TRIES.min(branches.len()));
        let device = self.contexts[&context].device;
        *branches.push_back_mut(self.add_stream(context, device, Role::Branch, false))
    }

    fn queue_step(&mut self, step: &Step, lane: Handle, mut after: Marks) -> Mark {
        let name = Arc::clone(&step.action.name);
        let work = match &step.action.task {
            _ if !step.is_enabled => Work::Nothing,
            Task::Empty | Task::Child(_) => Work::Nothing,
            Task::Kernel { launch, .. } => Work::Kernel(Arc::clone(launch)),
            // A node holds addresses, so it follows memory that is unmapped and mapped again.
            Task::Copy(work, _) | Task::Fill(work, _) | Task::Work(work) => match work {
                Work::Copy(copy) => {
                    Work::copy(self.memory.remapped(&copy.from), self.memory.remapped(&copy.to))
                }
                Work::Fill(span, pattern) => Work::Fill(self.memory.remapped(span), *pattern),
                _ => work.clone(),
            },
            Task::RecordEvent(event) => {
                let time = Arc::new(OnceLock::new());
                let mark = self.enqueue(lane, name, Work::Timestamp(Arc::clone(&time)), after);
                let record = Record::Queued(mark.clone(), time);
                self.events.entry(*event).and_modify(|event| event.record = record);
                return mark;
            }
            Task::WaitForEvent(event) => {
                if let Record::Queued(mark, _) = &self.events[event].record {
                    after.push(mark.clone());
                }
                Work::Nothing
            }
            Task::Allocate(allocation) => {
                self.hold(allocation, true);
                Work::Allocate(Arc::clone(&allocation.region))
            }
            Task::Free(allocation) => {
                self.hold(allocation, false);
                Work::Free(Arc::clone(&allocation.region))
            }
        };
        self.enqueue(lane, name, work, after)
    }
}
