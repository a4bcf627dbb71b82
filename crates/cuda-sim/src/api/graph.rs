//! The structure of graphs: making, cloning and printing them, and their edges.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::call::{Call, Via, enter};
use super::header::*;
use super::pointer::{In, Out};
use crate::code::{Code, Result, valid};
use crate::engine::{Graph, Node};
use crate::handle::Handle;

type Edge = (Handle, Handle);

impl CUgraphEdgeData {
    const PLAIN: Self = Self { from_port: 0, to_port: 0, type_: 0, reserved: [0; 5] };
}

impl Call<'_> {
    pub(super) fn graph(&mut self, handle: Handle) -> Result<&Graph> {
        if !self.graphs.contains_key(&handle) {
            return Err(self.stale("graph", handle));
        }
        Ok(&self.graphs[&handle])
    }

    pub(super) fn node(&mut self, handle: Handle) -> Result<&mut Node> {
        if !self.graph_of_node.contains_key(&handle) {
            let what = format_args!("{handle} is not a live node");
            return Err(self.violation(Code::INVALID_VALUE, what));
        }
        self.node_mut(handle).ok_or(Code::INVALID_VALUE)
    }

    /// Reads a list of distinct nodes of `graph`.
    pub(super) fn dependencies(
        &mut self,
        graph: Handle,
        nodes: In<Handle>,
        count: usize,
    ) -> Result<Vec<Handle>> {
        let (graph, nodes, mut seen) = (self.graph(graph)?, nodes.list(count)?, BTreeSet::new());
        valid(nodes.iter().all(|&node| graph.nodes.contains_key(&node) && seen.insert(node)))?;
        Ok(nodes)
    }

    pub(super) fn check_edges(&mut self, edges: In<CUgraphEdgeData>, count: usize) -> Result {
        if !edges.is_null() && edges.list(count)?.iter().any(|&it| it != CUgraphEdgeData::PLAIN) {
            return Err(self.lacks("programmatic edges in graphs"));
        }
        Ok(())
    }

    /// Refuses what a graph with memory nodes does not allow.
    pub(super) fn without_memory_nodes(&mut self, graph: Handle) -> Result {
        if self.graph(graph)?.has_memory_nodes {
            let what = format_args!("graph {graph} allocates or frees memory, which forbids this");
            return Err(self.violation(Code::NOT_SUPPORTED, what));
        }
        Ok(())
    }

    fn is_being_captured(&self, graph: Handle) -> bool {
        self.captures.values().any(|capture| capture.graph == graph)
    }

    /// Reads distinct edges within `graph`, which must all exist or all be new.
    fn edges(
        &mut self,
        graph: Handle,
        [from, to]: [In<Handle>; 2],
        count: usize,
        exist: bool,
    ) -> Result<Vec<Edge>> {
        let (nodes, mut seen) = (&self.graph(graph)?.nodes, BTreeSet::new());
        let edges = Vec::from_iter(from.list(count)?.into_iter().zip(to.list(count)?));
        valid(edges.iter().all(|&(from, to)| {
            let agrees = nodes.get(&to).is_some_and(|it| it.dependencies.contains(&from) == exist);
            agrees && nodes.contains_key(&from) && from != to && seen.insert((from, to))
        }))?;
        Ok(edges)
    }
}

fn edges_of(graph: &Graph) -> impl Iterator<Item = Edge> {
    graph.nodes.iter().flat_map(|(&to, node)| node.dependencies.iter().map(move |&from| (from, to)))
}

/// Gives the length of a list if there is nowhere to put it. Otherwise `count` says how much room
/// there is, which is padded with null, and comes back as the length used.
fn put_nodes(
    out: Out<Handle>,
    edges: Out<CUgraphEdgeData>,
    count: Out<usize>,
    nodes: &[Handle],
) -> Result {
    if out.is_null() {
        return valid(edges.is_null()).and_then(|()| count.put(nodes.len()));
    }
    let room = count.input().get()?;
    for at in 0..room {
        out.add(at).put(nodes.get(at).copied().unwrap_or(Handle::NULL))?;
        if !edges.is_null() {
            edges.add(at).put(CUgraphEdgeData::PLAIN)?;
        }
    }
    count.put(room.min(nodes.len()))
}

pub extern "C" fn cuGraphCreate(graph: Out<Handle>, flags: u32) -> Code {
    enter("cuGraphCreate", Via::Anything, |call| {
        graph.check().and(valid(flags == 0))?;
        graph.put(call.add_graph(Some("cuGraphCreate")))
    })
}

pub extern "C" fn cuGraphClone(clone: Out<Handle>, graph: Handle) -> Code {
    enter("cuGraphClone", Via::Handle(graph), |call| {
        clone.check()?;
        call.without_memory_nodes(graph)?;
        clone.put(call.clone_graph(graph, Some("cuGraphClone")))
    })
}

pub extern "C" fn cuGraphDestroy(graph: Handle) -> Code {
    enter("cuGraphDestroy", Via::Handle(graph), |call| {
        if call.graph(graph)?.made_by.is_none() || call.is_being_captured(graph) {
            let what = format_args!("graph {graph} belongs to a node or to a capture");
            return Err(call.violation(Code::INVALID_VALUE, what));
        }
        call.destroy_graph(graph);
        Ok(())
    })
}

pub extern "C" fn cuGraphDestroyNode(node: Handle) -> Code {
    enter("cuGraphDestroyNode", Via::Handle(node), |call| {
        call.node(node)?;
        let graph = call.graph_of_node[&node];
        call.without_memory_nodes(graph)?;
        if call.is_being_captured(graph) {
            return Err(Code::STREAM_CAPTURE_UNSUPPORTED);
        }
        call.destroy_node(node);
        Ok(())
    })
}

pub extern "C" fn cuGraphNodeFindInClone(found: Out<Handle>, node: Handle, clone: Handle) -> Code {
    enter("cuGraphNodeFindInClone", Via::Handle(clone), |call| {
        call.node(node)?;
        let twin = call.graph(clone)?.nodes.iter().find(|(_, it)| it.original == node);
        found.put(*twin.ok_or(Code::INVALID_VALUE)?.0)
    })
}

pub extern "C" fn cuGraphGetNodes(graph: Handle, nodes: Out<Handle>, count: Out<usize>) -> Code {
    enter("cuGraphGetNodes", Via::Handle(graph), |call| {
        put_nodes(
            nodes,
            Out::NULL,
            count,
            &Vec::from_iter(call.graph(graph)?.nodes.keys().copied()),
        )
    })
}

pub extern "C" fn cuGraphGetRootNodes(
    graph: Handle,
    nodes: Out<Handle>,
    count: Out<usize>,
) -> Code {
    enter("cuGraphGetRootNodes", Via::Handle(graph), |call| {
        let roots = call.graph(graph)?.nodes.iter().filter(|(_, it)| it.dependencies.is_empty());
        put_nodes(nodes, Out::NULL, count, &Vec::from_iter(roots.map(|(&node, _)| node)))
    })
}

pub extern "C" fn cuGraphGetEdges(
    graph: Handle,
    from: Out<Handle>,
    to: Out<Handle>,
    count: Out<usize>,
) -> Code {
    cuGraphGetEdges_v2(graph, from, to, Out::NULL, count)
}

pub extern "C" fn cuGraphGetEdges_v2(
    graph: Handle,
    from: Out<Handle>,
    to: Out<Handle>,
    edges: Out<CUgraphEdgeData>,
    count: Out<usize>,
) -> Code {
    enter("cuGraphGetEdges", Via::Handle(graph), |call| {
        let (earlier, later): (Vec<_>, Vec<_>) = edges_of(call.graph(graph)?).unzip();
        valid(from.is_null() == to.is_null())?;
        let room = count.input().get()?;
        put_nodes(from, edges, count, &earlier)?;
        count.put(room)?;
        put_nodes(to, edges, count, &later)
    })
}

pub extern "C" fn cuGraphNodeGetDependencies(
    node: Handle,
    nodes: Out<Handle>,
    count: Out<usize>,
) -> Code {
    cuGraphNodeGetDependencies_v2(node, nodes, Out::NULL, count)
}

pub extern "C" fn cuGraphNodeGetDependencies_v2(
    node: Handle,
    nodes: Out<Handle>,
    edges: Out<CUgraphEdgeData>,
    count: Out<usize>,
) -> Code {
    enter("cuGraphNodeGetDependencies", Via::Handle(node), |call| {
        put_nodes(nodes, edges, count, &call.node(node)?.dependencies)
    })
}

pub extern "C" fn cuGraphNodeGetDependentNodes(
    node: Handle,
    nodes: Out<Handle>,
    count: Out<usize>,
) -> Code {
    cuGraphNodeGetDependentNodes_v2(node, nodes, Out::NULL, count)
}

pub extern "C" fn cuGraphNodeGetDependentNodes_v2(
    node: Handle,
    nodes: Out<Handle>,
    edges: Out<CUgraphEdgeData>,
    count: Out<usize>,
) -> Code {
    enter("cuGraphNodeGetDependentNodes", Via::Handle(node), |call| {
        call.node(node)?;
        let all = edges_of(&call.graphs[&call.graph_of_node[&node]]);
        let later = all.filter_map(|(from, to)| (from == node).then_some(to));
        put_nodes(nodes, edges, count, &Vec::from_iter(later))
    })
}

pub extern "C" fn cuGraphAddDependencies(
    graph: Handle,
    from: In<Handle>,
    to: In<Handle>,
    count: usize,
) -> Code {
    cuGraphAddDependencies_v2(graph, from, to, In::NULL, count)
}

pub extern "C" fn cuGraphAddDependencies_v2(
    graph: Handle,
    from: In<Handle>,
    to: In<Handle>,
    edges: In<CUgraphEdgeData>,
    count: usize,
) -> Code {
    enter("cuGraphAddDependencies", Via::Handle(graph), |call| {
        call.check_edges(edges, count)?;
        for (from, to) in call.edges(graph, [from, to], count, false)? {
            call.node(to)?.dependencies.push(from);
        }
        Ok(())
    })
}

pub extern "C" fn cuGraphRemoveDependencies(
    graph: Handle,
    from: In<Handle>,
    to: In<Handle>,
    count: usize,
) -> Code {
    cuGraphRemoveDependencies_v2(graph, from, to, In::NULL, count)
}

pub extern "C" fn cuGraphRemoveDependencies_v2(
    graph: Handle,
    from: In<Handle>,
    to: In<Handle>,
    edges: In<CUgraphEdgeData>,
    count: usize,
) -> Code {
    enter("cuGraphRemoveDependencies", Via::Handle(graph), |call| {
        call.check_edges(edges, count)?;
        call.without_memory_nodes(graph)?;
        for (from, to) in call.edges(graph, [from, to], count, true)? {
            call.node(to)?.dependencies.retain(|&other| other != from);
        }
        Ok(())
    })
}

/// The flags ask for more detail, which is left out.
pub extern "C" fn cuGraphDebugDotPrint(graph: Handle, path: In<u8>, _flags: u32) -> Code {
    enter("cuGraphDebugDotPrint", Via::Handle(graph), |call| {
        let graph = call.graph(graph)?;
        let nodes =
            graph.nodes.iter().map(|(at, it)| format!("\"{at}\" [label={:?}];\n", it.action.name));
        let edges = edges_of(graph).map(|(from, to)| format!("\"{from}\" -> \"{to}\";\n"));
        let text = format!("digraph dot {{\n{}}}\n", String::from_iter(nodes.chain(edges)));
        std::fs::write(OsStr::from_bytes(path.text()?), text).map_err(|_| Code::OPERATING_SYSTEM)
    })
}
