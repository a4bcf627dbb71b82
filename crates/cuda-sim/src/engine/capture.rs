//! Stream capture: adding nodes to a graph in place of queueing work.
//!
//! Each stream that takes part in a capture is a lane of it. The first is the one that began it.

use std::collections::BTreeSet;
use std::thread::{self, ThreadId};

use super::world::State;
use super::{Action, HostCall, Role, Task, Work};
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
    pub graph: Handle,
    /// Whether it made the graph, which then ends with it unless it succeeds.
    pub owns_graph: bool,
    /// For each lane, the nodes that its next one depends on.
    pub tails: Vec<Vec<Handle>>,
    /// Zeros, which the program is given as the data of the edges from a tail.
    pub edge_data: Vec<u64>,
}

impl State {
    /// Captures into a new graph, or into the given one after the given nodes.
    pub fn begin_capture(
        &mut self,
        stream: Handle,
        mode: CaptureMode,
        into: Option<(Handle, Vec<Handle>)>,
    ) {
        let (handle, owns_graph) = (self.new_handle(), into.is_none());
        let (graph, tail) =
            into.unwrap_or_else(|| (self.add_graph(Some("cuStreamEndCapture")), Vec::new()));
        let capture = Capture {
            context: self.streams[&stream].context,
            spoiled: false,
            mode,
            thread: thread::current().id(),
            graph,
            owns_graph,
            tails: vec![tail],
            edge_data: Vec::new(),
        };
        self.captures.insert(handle, capture);
        self.stream_mut(stream).capture = Some((handle, 0));
    }

    pub fn end_capture(&mut self, stream: Handle) -> Result<Handle> {
        let (handle, lane) = self.streams[&stream].capture.ok_or(Code::ILLEGAL_STATE)?;
        let capture = &self.captures[&handle];
        if lane != 0 {
            return Err(self.spoil(handle, Code::STREAM_CAPTURE_UNMATCHED));
        }
        if capture.mode != CaptureMode::Relaxed && capture.thread != thread::current().id() {
            return Err(self.spoil(handle, Code::STREAM_CAPTURE_WRONG_THREAD));
        }
        let graph = match capture {
            Capture { spoiled: true, .. } => Err(Code::STREAM_CAPTURE_INVALIDATED),
            _ if !self.is_joined(capture) => Err(Code::STREAM_CAPTURE_UNJOINED),
            _ => Ok(capture.graph),
        };
        self.captures.entry(handle).and_modify(|capture| capture.owns_graph &= graph.is_err());
        self.remove_capture(handle);
        graph
    }

    /// Whether every lane's work comes before the end of the first lane.
    fn is_joined(&self, capture: &Capture) -> bool {
        let nodes = &self.graphs[&capture.graph].nodes;
        let (mut reached, mut next) = (BTreeSet::new(), capture.tails[0].clone());
        while let Some(node) = next.pop() {
            if reached.insert(node) {
                next.extend(&nodes[&node].dependencies);
            }
        }
        capture.tails.iter().flatten().all(|node| reached.contains(node))
    }

    pub fn remove_capture(&mut self, handle: Handle) {
        for stream in self.streams.values_mut() {
            stream.capture.take_if(|(capture, _)| *capture == handle);
        }
        if let Some(capture) = self.captures.remove(&handle).filter(|capture| capture.owns_graph) {
            self.destroy_graph(capture.graph);
        }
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

    /// The graph that `stream` is captured into, and the nodes that its next one depends on.
    pub fn capture_tail(&mut self, stream: Handle) -> Result<(Handle, &mut Vec<Handle>)> {
        let (handle, lane) = self.streams[&stream].capture.ok_or(Code::ILLEGAL_STATE)?;
        let capture = self.captures.get_mut(&handle).ok_or(Code::ILLEGAL_STATE)?;
        if capture.spoiled {
            return Err(Code::STREAM_CAPTURE_INVALIDATED);
        }
        Ok((capture.graph, &mut capture.tails[lane]))
    }

    /// Adds a node to the capture that `stream` takes part in.
    pub fn capture(&mut self, stream: Handle, name: &str, task: Task) -> Result {
        let (graph, tail) = self.capture_tail(stream)?;
        if matches!(task, Task::Work(Work::Gate(_) | Work::Host(HostCall::Callback(..)))) {
            return self.outside_capture(stream);
        }
        let dependencies = tail.clone();
        let context = Some(self.streams[&stream].context);
        let node = self.add_node(graph, Action { name: name.into(), context, task }, dependencies);
        *self.capture_tail(stream)?.1 = vec![node];
        Ok(())
    }

    /// Makes `stream` wait for captured nodes, which draws it into that capture.
    pub fn wait_for_nodes(&mut self, stream: Handle, handle: Handle, nodes: &[Handle]) -> Result {
        let capture = self.captures.get_mut(&handle).ok_or(Code::CAPTURED_EVENT)?;
        match (self.streams[&stream].capture, self.streams[&stream].role) {
            (Some((own, _)), _) if own == handle => {}
            (Some((other, _)), _) => {
                self.spoil(other, Code::STREAM_CAPTURE_MERGE);
                return Err(self.spoil(handle, Code::STREAM_CAPTURE_MERGE));
            }
            (None, Role::Legacy) => return Err(self.spoil(handle, Code::STREAM_CAPTURE_IMPLICIT)),
            (None, _) => {
                let lane = capture.tails.len();
                capture.tails.push(Vec::new());
                self.stream_mut(stream).capture = Some((handle, lane));
            }
        }
        let (_, tail) = self.capture_tail(stream)?;
        for node in nodes {
            if !tail.contains(node) {
                tail.push(*node);
            }
        }
        Ok(())
    }
}
