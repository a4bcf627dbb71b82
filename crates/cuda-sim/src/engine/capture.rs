//! Stream capture, and replaying what it recorded.
//!
//! Each stream that takes part in a capture is a lane of the graph. A replay puts the first lane on
//! the launching stream and each other on a stream of its own, so parallel branches are scheduled
//! and checked like any other work.

use std::sync::Arc;
use std::thread::{self, ThreadId};

use super::world::{Locked, State};
use super::{HostCall, Role, Work};
use crate::checker::Mark;
use crate::code::{Code, Result};
use crate::handle::Handle;

/// A `CUstreamCaptureMode`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CaptureMode {
    Global = 0,
    ThreadLocal = 1,
    Relaxed = 2,
}

pub struct Capture {
    pub context: Handle,
    pub spoiled: bool,
    mode: CaptureMode,
    thread: ThreadId,
    graph: Graph,
    /// The newest node of each lane.
    tails: Vec<Option<usize>>,
}

#[derive(Default)]
pub struct Graph {
    /// Each follows the one before it in its lane.
    nodes: Vec<Node>,
    lanes: usize,
}

struct Node {
    lane: usize,
    name: Arc<str>,
    work: Work,
    waits_for: Option<usize>,
}

pub struct Executable {
    graph: Arc<Graph>,
    /// The streams of the lanes after the first.
    branches: Vec<Handle>,
    last_launch: Option<Mark>,
    /// How many threads are inside a call that launches it.
    pub launching: usize,
}

impl Capture {
    /// Whether every lane's work comes before the end of the first lane.
    fn is_joined(&self) -> bool {
        // For each lane, its newest node that the end follows. Edges only point backwards.
        let mut reached = vec![None; self.graph.lanes];
        reached[0] = self.tails[0];
        let nodes = &self.graph.nodes;
        nodes.iter().enumerate().rev().all(|(index, node)| {
            let is_reached = reached[node.lane] >= Some(index);
            if let Some(earlier) = node.waits_for.filter(|_| is_reached) {
                reached[nodes[earlier].lane] = reached[nodes[earlier].lane].max(Some(earlier));
            }
            is_reached || matches!(node.work, Work::Nothing)
        })
    }
}

impl Executable {
    pub fn new(graph: Arc<Graph>) -> Self {
        Self { graph, branches: Vec::new(), last_launch: None, launching: 0 }
    }
}

impl State {
    pub fn begin_capture(&mut self, stream: Handle, mode: CaptureMode) {
        let handle = self.new_handle();
        let capture = Capture {
            context: self.streams[&stream].context,
            spoiled: false,
            mode,
            thread: thread::current().id(),
            graph: Graph { nodes: Vec::new(), lanes: 1 },
            tails: vec![None],
        };
        self.captures.insert(handle, capture);
        self.stream_mut(stream).capture = Some((handle, 0));
    }

    pub fn end_capture(&mut self, stream: Handle) -> Result<Graph> {
        let (handle, lane) = self.streams[&stream].capture.ok_or(Code::ILLEGAL_STATE)?;
        let capture = &self.captures[&handle];
        if lane != 0 {
            return Err(self.spoil(handle, Code::STREAM_CAPTURE_UNMATCHED));
        }
        if capture.mode != CaptureMode::Relaxed && capture.thread != thread::current().id() {
            return Err(self.spoil(handle, Code::STREAM_CAPTURE_WRONG_THREAD));
        }
        let capture = self.remove_capture(handle).ok_or(Code::ILLEGAL_STATE)?;
        match capture {
            Capture { spoiled: true, .. } => Err(Code::STREAM_CAPTURE_INVALIDATED),
            _ if !capture.is_joined() => Err(Code::STREAM_CAPTURE_UNJOINED),
            _ => Ok(capture.graph),
        }
    }

    pub fn remove_capture(&mut self, handle: Handle) -> Option<Capture> {
        for stream in self.streams.values_mut() {
            stream.capture.take_if(|(capture, _)| *capture == handle);
        }
        self.captures.remove(&handle)
    }

    /// Invalidates a capture because of a violation, and returns that violation's code.
    pub fn spoil(&mut self, capture: Handle, code: Code) -> Code {
        self.captures.entry(capture).and_modify(|capture| capture.spoiled = true);
        code
    }

    /// Refuses something that cannot be captured.
    pub fn outside_capture(&mut self, stream: Handle) -> Result {
        match self.streams[&stream].capture {
            Some((capture, _)) => Err(self.spoil(capture, Code::STREAM_CAPTURE_UNSUPPORTED)),
            None => Ok(()),
        }
    }

    /// Refuses a call, and spoils the captures, if any of them `forbids` it.
    pub fn unless_captures(&mut self, forbids: impl Fn(&Capture) -> bool) -> Result {
        let mut result = Ok(());
        for capture in self.captures.values_mut().filter(|capture| forbids(capture)) {
            capture.spoiled = true;
            result = Err(Code::STREAM_CAPTURE_UNSUPPORTED);
        }
        result
    }

    /// Refuses a call, such as an allocation or a host wait, that a replay would not repeat.
    pub fn allow_unsafe_call(&mut self, thread_mode: CaptureMode) -> Result {
        self.unless_captures(|capture| match (thread_mode, capture.mode) {
            (CaptureMode::Relaxed, _) | (_, CaptureMode::Relaxed) => false,
            (CaptureMode::Global, CaptureMode::Global) => true,
            _ => capture.thread == thread::current().id(),
        })
    }

    /// A capture that the legacy stream of `context` would have to wait for.
    pub fn blocking_capture(&self, context: Handle) -> Option<Handle> {
        if self.captures.is_empty() {
            return None;
        }
        let mut blocking =
            self.streams.values().filter(|stream| stream.blocking && stream.context == context);
        Some(blocking.find_map(|stream| stream.capture)?.0)
    }

    /// Adds a node to the capture that `stream` takes part in, and returns its index.
    pub fn capture(
        &mut self,
        stream: Handle,
        name: Arc<str>,
        work: Work,
        waits_for: Option<usize>,
    ) -> Result<usize> {
        let (handle, lane) = self.streams[&stream].capture.ok_or(Code::ILLEGAL_STATE)?;
        let capture = self.captures.get_mut(&handle).ok_or(Code::ILLEGAL_STATE)?;
        if capture.spoiled {
            return Err(Code::STREAM_CAPTURE_INVALIDATED);
        }
        if matches!(work, Work::Gate(_) | Work::Host(HostCall::Callback(..))) {
            return Err(self.spoil(handle, Code::STREAM_CAPTURE_UNSUPPORTED));
        }
        let index = capture.graph.nodes.len();
        capture.graph.nodes.push(Node { lane, name, work, waits_for });
        capture.tails[lane] = Some(index);
        Ok(index)
    }

    /// Makes `stream` wait for a captured node, which draws it into that capture.
    pub fn wait_for_node(&mut self, stream: Handle, handle: Handle, node: usize) -> Result {
        let capture = self.captures.get_mut(&handle).ok_or(Code::CAPTURED_EVENT)?;
        match (self.streams[&stream].capture, self.streams[&stream].role) {
            (Some((own, _)), _) if own == handle => {}
            (Some((other, _)), _) => {
                self.spoil(other, Code::STREAM_CAPTURE_MERGE);
                return Err(self.spoil(handle, Code::STREAM_CAPTURE_MERGE));
            }
            (None, Role::Legacy) => return Err(self.spoil(handle, Code::STREAM_CAPTURE_IMPLICIT)),
            (None, _) => {
                let lane = capture.graph.lanes;
                capture.graph.lanes += 1;
                capture.tails.push(None);
                self.stream_mut(stream).capture = Some((handle, lane));
            }
        }
        self.capture(stream, "cuStreamWaitEvent".into(), Work::Nothing, Some(node)).map(drop)
    }

    pub fn destroy_executable(&mut self, executable: &Executable) {
        for branch in &executable.branches {
            self.streams.entry(*branch).and_modify(|stream| stream.destroyed = true);
        }
    }
}

impl Locked<'_> {
    pub fn replay(&mut self, executable: &mut Executable, stream: Handle) {
        let (context, device) = (self.streams[&stream].context, self.streams[&stream].device);
        let is_usable =
            |branch| self.streams.get(branch).is_some_and(|s| !s.destroyed && s.context == context);
        if executable.branches.is_empty() || !executable.branches.iter().all(is_usable) {
            self.destroy_executable(executable);
            let branch = |_| self.add_stream(context, device, Role::Branch, false);
            executable.branches = (1..executable.graph.lanes).map(branch).collect();
        }

        let name: Arc<str> = "cuGraphLaunch".into();
        let start = self.enqueue(stream, name, Work::Nothing, executable.last_launch.take());
        let mut marks: Vec<Mark> = Vec::with_capacity(executable.graph.nodes.len());
        for node in &executable.graph.nodes {
            let lane =
                node.lane.checked_sub(1).map_or(stream, |branch| executable.branches[branch]);
            let waits_for = node.waits_for.map(|earlier| marks[earlier].clone());
            marks.push(self.enqueue(lane, Arc::clone(&node.name), node.work.clone(), waits_for));
        }
        let end = marks.into_iter().rfind(|mark| mark.point.stream == stream);
        executable.last_launch = Some(end.unwrap_or(start));
    }
}
