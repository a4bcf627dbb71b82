//! Adding nodes to graphs.

use std::mem::offset_of;

use super::call::{Call, Via, enter};
use super::context::or_current;
use super::header::*;
use super::launch::Config;
use super::pointer::{In, Out};
use super::transfer::Site;
use crate::code::{Code, Result, valid};
use crate::engine::{Action, HostCall, Task, Work};
use crate::handle::Handle;
use crate::params::{CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS};

/// A node's parameters as the program gives them, to add the node or to change it.
#[derive(Clone, Copy)]
pub(super) enum Parameters {
    Empty,
    Kernel(In<CUDA_KERNEL_NODE_PARAMS>),
    OldKernel(In<CUDA_KERNEL_NODE_PARAMS_v1>),
    /// With a context, or null for the current one.
    Copy(In<CUDA_MEMCPY3D>, Handle),
    Fill(In<CUDA_MEMSET_NODE_PARAMS>, Handle),
    Host(In<CUDA_HOST_NODE_PARAMS>),
    Child(Handle),
    RecordEvent(Handle),
    WaitForEvent(Handle),
    Allocate(Out<CUDA_MEM_ALLOC_NODE_PARAMS>),
    Free(u64),
    Tagged(Out<CUgraphNodeParams>),
}

impl Call<'_> {
    /// Each member of the union begins like the struct that the older calls take.
    fn untag(&mut self, tagged: Out<CUgraphNodeParams>) -> Result<Parameters> {
        let sort = tagged.input().get()?.type_;
        let member = tagged.cast::<u8>().add(offset_of!(CUgraphNodeParams, reserved1));
        let handle = member.input().cast::<Handle>().get()?;
        Ok(match sort {
            CU_GRAPH_NODE_TYPE_EMPTY => Parameters::Empty,
            CU_GRAPH_NODE_TYPE_KERNEL => Parameters::Kernel(member.input().cast()),
            CU_GRAPH_NODE_TYPE_MEMCPY => {
                let context = member.input().cast::<CUDA_MEMCPY_NODE_PARAMS>().get()?.copyCtx;
                let copy = member.add(offset_of!(CUDA_MEMCPY_NODE_PARAMS, copyParams));
                Parameters::Copy(copy.input().cast(), context)
            }
            CU_GRAPH_NODE_TYPE_MEMSET => {
                let context =
                    member.add(size_of::<CUDA_MEMSET_NODE_PARAMS>()).input().cast().get()?;
                Parameters::Fill(member.input().cast(), context)
            }
            CU_GRAPH_NODE_TYPE_HOST => Parameters::Host(member.input().cast()),
            CU_GRAPH_NODE_TYPE_GRAPH => {
                if member.input().cast::<CUDA_CHILD_GRAPH_NODE_PARAMS>().get()?.ownership != 0 {
                    return Err(self.lacks("moving a graph into a child graph node"));
                }
                Parameters::Child(handle)
            }
            CU_GRAPH_NODE_TYPE_EVENT_RECORD => Parameters::RecordEvent(handle),
            CU_GRAPH_NODE_TYPE_WAIT_EVENT => Parameters::WaitForEvent(handle),
            CU_GRAPH_NODE_TYPE_MEM_ALLOC => Parameters::Allocate(member.cast()),
            CU_GRAPH_NODE_TYPE_MEM_FREE => Parameters::Free(handle.0),
            _ => return Err(self.lacks(format_args!("graph nodes of type {sort}"))),
        })
    }

    fn kernel_action(&mut self, it: CUDA_KERNEL_NODE_PARAMS_v1, context: Handle) -> Result<Action> {
        let function = self.function_in(it.func, or_current(context))?;
        let config = Config {
            grid: [it.gridDimX, it.gridDimY, it.gridDimZ],
            block: [it.blockDimX, it.blockDimY, it.blockDimZ],
            shared_bytes: it.sharedMemBytes,
            cooperative: false,
            pointers: it.kernelParams,
            extra: it.extra,
        };
        let task = Task::kernel(self.prepare(&function, &config)?, it.func);
        Ok(Action {
            name: function.signature.name.as_str().into(),
            context: Some(function.context),
            task,
        })
    }

    /// `graph` is the one that gains the node. It is `None` for a change, which memory nodes refuse.
    pub(super) fn action(
        &mut self,
        parameters: Parameters,
        graph: Option<Handle>,
    ) -> Result<Action> {
        let site = |call: &Self, context| {
            Ok(Site { device: call.bound(or_current(context))?.device, stream: None })
        };
        let (name, context, task) = match parameters {
            Parameters::Tagged(tagged) => {
                let parameters = self.untag(tagged)?;
                return self.action(parameters, graph);
            }
            Parameters::OldKernel(kernel) => {
                return self.kernel_action(kernel.get()?, Handle::NULL);
            }
            Parameters::Kernel(kernel) => {
                let (new, old) =
                    (kernel.get()?, kernel.cast::<CUDA_KERNEL_NODE_PARAMS_v1>().get()?);
                let func = if new.func == Handle::NULL { new.kern } else { new.func };
                return self.kernel_action(CUDA_KERNEL_NODE_PARAMS_v1 { func, ..old }, new.ctx);
            }
            Parameters::Empty => ("an empty node", None, Task::Empty),
            Parameters::Copy(copy, context) => {
                let task = self.copy_task(site(self, context)?, &copy.get()?)?;
                ("a memcpy node", Some(or_current(context)), task)
            }
            Parameters::Fill(fill, context) => {
                let work = self.fill_work(site(self, context)?, fill.get()?)?;
                let task = Task::Fill(work.ok_or(Code::INVALID_VALUE)?, fill.get()?);
                ("a memset node", Some(or_current(context)), task)
            }
            Parameters::Host(host) => {
                let CUDA_HOST_NODE_PARAMS { fn_, userData } = host.get()?;
                let call = HostCall::Function(fn_.ok_or(Code::INVALID_VALUE)?, userData as usize);
                ("a host node", None, Task::Work(Work::Host(call)))
            }
            Parameters::Child(child) => {
                self.without_memory_nodes(child)?;
                ("a child graph", None, Task::Child(self.clone_graph(child, None)))
            }
            Parameters::RecordEvent(event) => {
                self.event(event)?;
                ("an event record node", None, Task::RecordEvent(event))
            }
            Parameters::WaitForEvent(event) => {
                self.event(event)?;
                ("an event wait node", None, Task::WaitForEvent(event))
            }
            Parameters::Allocate(allocation) => {
                let (given, graph) = (allocation.input().get()?, graph.ok_or(Code::INVALID_VALUE)?);
                valid(given.poolProps.allocType == CU_MEM_ALLOCATION_TYPE_PINNED)?;
                valid(given.poolProps.handleTypes == CU_MEM_HANDLE_TYPE_NONE)?;
                let device = given.poolProps.location.device(self)?;
                let mut users = given.accessDescs.list(given.accessDescCount)?.into_iter();
                if users.any(|user| user.location.id != given.poolProps.location.id) {
                    return Err(self.lacks("peer access to a graph's memory"));
                }
                let (dptr, task) = self.allocation_task(graph, device, given.bytesize)?;
                allocation.put(CUDA_MEM_ALLOC_NODE_PARAMS { dptr, ..given })?;
                ("an allocation node", None, task)
            }
            Parameters::Free(address) => {
                ("a free node", None, self.free_task(graph.ok_or(Code::INVALID_VALUE)?, address)?)
            }
        };
        Ok(Action { name: name.into(), context, task })
    }

    fn add(&mut self, (node, graph, nodes, count): Place, parameters: Parameters) -> Result {
        node.check()?;
        let dependencies = self.dependencies(graph, nodes, count)?;
        let is_child = self.graphs[&graph].made_by.is_none();
        let action = self.action(parameters, Some(graph))?;
        valid(!(is_child && matches!(action.task, Task::Allocate(_) | Task::Free(_))))?;
        node.put(self.add_node(graph, action, dependencies))
    }
}

/// The arguments that all these calls begin with: the new node, its graph and its dependencies.
type Place = (Out<Handle>, Handle, In<Handle>, usize);

fn add(name: &'static str, place: Place, parameters: Parameters) -> Code {
    enter(name, Via::Handle(place.1), |call| call.add(place, parameters))
}

pub extern "C" fn cuGraphAddNode_v2(
    node: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    edges: In<CUgraphEdgeData>,
    count: usize,
    params: Out<CUgraphNodeParams>,
) -> Code {
    enter("cuGraphAddNode", Via::Handle(graph), |call| {
        call.check_edges(edges, count)?;
        call.add((node, graph, after, count), Parameters::Tagged(params))
    })
}

pub extern "C" fn cuGraphAddNode(
    node: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    count: usize,
    params: Out<CUgraphNodeParams>,
) -> Code {
    add("cuGraphAddNode", (node, graph, after, count), Parameters::Tagged(params))
}

pub extern "C" fn cuGraphAddEmptyNode(
    node: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    count: usize,
) -> Code {
    add("cuGraphAddEmptyNode", (node, graph, after, count), Parameters::Empty)
}

pub extern "C" fn cuGraphAddKernelNode(
    node: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    count: usize,
    params: In<CUDA_KERNEL_NODE_PARAMS_v1>,
) -> Code {
    add("cuGraphAddKernelNode", (node, graph, after, count), Parameters::OldKernel(params))
}

pub extern "C" fn cuGraphAddKernelNode_v2(
    node: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    count: usize,
    params: In<CUDA_KERNEL_NODE_PARAMS>,
) -> Code {
    add("cuGraphAddKernelNode", (node, graph, after, count), Parameters::Kernel(params))
}

pub extern "C" fn cuGraphAddMemcpyNode(
    node: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    count: usize,
    params: In<CUDA_MEMCPY3D>,
    context: Handle,
) -> Code {
    add("cuGraphAddMemcpyNode", (node, graph, after, count), Parameters::Copy(params, context))
}

pub extern "C" fn cuGraphAddMemsetNode(
    node: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    count: usize,
    params: In<CUDA_MEMSET_NODE_PARAMS>,
    context: Handle,
) -> Code {
    add("cuGraphAddMemsetNode", (node, graph, after, count), Parameters::Fill(params, context))
}

pub extern "C" fn cuGraphAddHostNode(
    node: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    count: usize,
    params: In<CUDA_HOST_NODE_PARAMS>,
) -> Code {
    add("cuGraphAddHostNode", (node, graph, after, count), Parameters::Host(params))
}

pub extern "C" fn cuGraphAddChildGraphNode(
    node: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    count: usize,
    child: Handle,
) -> Code {
    add("cuGraphAddChildGraphNode", (node, graph, after, count), Parameters::Child(child))
}

pub extern "C" fn cuGraphAddEventRecordNode(
    node: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    count: usize,
    event: Handle,
) -> Code {
    add("cuGraphAddEventRecordNode", (node, graph, after, count), Parameters::RecordEvent(event))
}

pub extern "C" fn cuGraphAddEventWaitNode(
    node: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    count: usize,
    event: Handle,
) -> Code {
    add("cuGraphAddEventWaitNode", (node, graph, after, count), Parameters::WaitForEvent(event))
}

pub extern "C" fn cuGraphAddMemAllocNode(
    node: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    count: usize,
    params: Out<CUDA_MEM_ALLOC_NODE_PARAMS>,
) -> Code {
    add("cuGraphAddMemAllocNode", (node, graph, after, count), Parameters::Allocate(params))
}

pub extern "C" fn cuGraphAddMemFreeNode(
    node: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    count: usize,
    address: u64,
) -> Code {
    add("cuGraphAddMemFreeNode", (node, graph, after, count), Parameters::Free(address))
}
