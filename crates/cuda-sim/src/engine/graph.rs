//! Graphs, as a capture or the program builds them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::world::State;
use super::{GraphAllocation, Launch, Work};
use crate::handle::Handle;
use crate::params::{CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS};

pub struct Graph {
    /// The call that gave it to the program, or `None` if it belongs to a node of another graph.
    pub made_by: Option<&'static str>,
    /// Handles grow, so these are in the order in which they were added.
    pub nodes: BTreeMap<Handle, Node>,
    pub has_memory_nodes: bool,
}

#[derive(Clone)]
pub struct Node {
    pub action: Action,
    pub dependencies: Vec<Handle>,
    /// The node that it is a clone of, or null.
    pub original: Handle,
}

#[derive(Clone)]
pub struct Action {
    /// What findings call it.
    pub name: Arc<str>,
    /// Where it runs, if not in the context of the stream that launches the graph.
    pub context: Option<Handle>,
    pub task: Task,
}

/// A node's work, with the parameters that the program can ask back.
#[derive(Clone)]
pub enum Task {
    Empty,
    /// `pointers` has the address of each argument in `launch`.
    Kernel {
        launch: Arc<Launch>,
        function: Handle,
        pointers: Arc<[u64]>,
    },
    Copy(Work, Arc<CUDA_MEMCPY3D>),
    Fill(Work, CUDA_MEMSET_NODE_PARAMS),
    /// Any other work, such as a host function.
    Work(Work),
    Child(Handle),
    RecordEvent(Handle),
    WaitForEvent(Handle),
    Allocate(Arc<GraphAllocation>),
    Free(Arc<GraphAllocation>),
}

impl Task {
    pub fn kernel(launch: Launch, function: Handle) -> Self {
        let address = |offset| launch.arguments[offset..].as_ptr().expose_provenance() as u64;
        let pointers = launch.layout.iter().map(|place| address(place.start)).collect();
        Self::Kernel { launch: Arc::new(launch), function, pointers }
    }
}

impl State {
    pub fn add_graph(&mut self, made_by: Option<&'static str>) -> Handle {
        let handle = self.new_handle();
        let graph = Graph { made_by, nodes: BTreeMap::new(), has_memory_nodes: false };
        self.graphs.insert(handle, graph);
        handle
    }

    fn graph_mut(&mut self, handle: Handle) -> &mut Graph {
        self.graphs.get_mut(&handle).expect("the caller checked the handle")
    }

    pub fn node_mut(&mut self, node: Handle) -> Option<&mut Node> {
        self.graphs.get_mut(self.graph_of_node.get(&node)?)?.nodes.get_mut(&node)
    }

    pub fn add_node(&mut self, graph: Handle, action: Action, dependencies: Vec<Handle>) -> Handle {
        let handle = self.new_handle();
        self.graph_of_node.insert(handle, graph);
        let graph = self.graph_mut(graph);
        graph.has_memory_nodes |= matches!(action.task, Task::Allocate(_) | Task::Free(_));
        graph.nodes.insert(handle, Node { action, dependencies, original: Handle::NULL });
        handle
    }

    pub fn clone_graph(&mut self, original: Handle, made_by: Option<&'static str>) -> Handle {
        let (graph, mut nodes) = (self.add_graph(made_by), self.graphs[&original].nodes.clone());
        let clones: BTreeMap<_, _> = nodes.keys().map(|&node| (node, self.new_handle())).collect();
        for (&handle, node) in &mut nodes {
            node.original = handle;
            node.dependencies.iter_mut().for_each(|earlier| *earlier = clones[earlier]);
            if let Task::Child(child) = &mut node.action.task {
                *child = self.clone_graph(*child, None);
            }
            self.graph_of_node.insert(clones[&handle], graph);
        }
        self.graph_mut(graph).nodes = clones.into_values().zip(nodes.into_values()).collect();
        graph
    }

    pub fn destroy_graph(&mut self, handle: Handle) {
        for (handle, node) in self.graphs.remove(&handle).into_iter().flat_map(|graph| graph.nodes)
        {
            self.graph_of_node.remove(&handle);
            self.discard(node.action.task);
        }
        self.drop_unused_graph_allocations();
    }

    pub fn destroy_node(&mut self, handle: Handle) {
        let Some(graph) = self.graph_of_node.remove(&handle) else { return };
        let nodes = &mut self.graph_mut(graph).nodes;
        nodes.values_mut().for_each(|node| node.dependencies.retain(|&other| other != handle));
        if let Some(node) = nodes.remove(&handle) {
            self.discard(node.action.task);
        }
    }

    /// Ends a task that no node has any more, and so its child graph.
    pub fn discard(&mut self, task: Task) {
        if let Task::Child(child) = task {
            self.destroy_graph(child);
        }
    }
}
