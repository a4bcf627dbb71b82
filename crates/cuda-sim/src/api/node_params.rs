//! Reading and changing the parameters of a graph's nodes.

use std::sync::Arc;

use super::call::{Call, Via, enter};
use super::header::*;
use super::launch::Config;
use super::node::Parameters;
use super::pointer::{In, Out};
use crate::code::{Code, Result, valid};
use crate::engine::{Action, HostCall, Launch, Task, Work};
use crate::handle::Handle;
use crate::params::{CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS};

impl Task {
    /// A `CUgraphNodeType`.
    pub(super) fn node_type(&self) -> u32 {
        match self {
            Self::Empty => CU_GRAPH_NODE_TYPE_EMPTY,
            Self::Copy(..) => CU_GRAPH_NODE_TYPE_MEMCPY,
            Self::Fill(..) => CU_GRAPH_NODE_TYPE_MEMSET,
            Self::Work(Work::Host(_)) => CU_GRAPH_NODE_TYPE_HOST,
            Self::Work(Work::Flag(_)) => CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
            // A library's work is a kernel too.
            Self::Kernel { .. } | Self::Work(_) => CU_GRAPH_NODE_TYPE_KERNEL,
            Self::Child(_) => CU_GRAPH_NODE_TYPE_GRAPH,
            Self::RecordEvent(_) => CU_GRAPH_NODE_TYPE_EVENT_RECORD,
            Self::WaitForEvent(_) => CU_GRAPH_NODE_TYPE_WAIT_EVENT,
            Self::Allocate(_) => CU_GRAPH_NODE_TYPE_MEM_ALLOC,
            Self::Free(_) => CU_GRAPH_NODE_TYPE_MEM_FREE,
        }
    }

    pub(super) fn is_cooperative(&self) -> bool {
        matches!(self, Self::Kernel { launch, .. } if launch.cooperative)
    }
}

impl Call<'_> {
    fn set_cooperative(&mut self, action: &mut Action, cooperative: bool) -> Result {
        let Task::Kernel { launch, function, .. } = &action.task else {
            return Err(Code::INVALID_VALUE);
        };
        let Launch { grid, block, shared_bytes, .. } = **launch;
        let config =
            Config { grid, block, shared_bytes, cooperative, pointers: In::NULL, extra: In::NULL };
        config.check(&self.function_in(*function, action.context.unwrap_or(Handle::NULL))?)?;
        action.task = Task::kernel(Launch { cooperative, ..Launch::clone(launch) }, *function);
        Ok(())
    }

    /// What a node that does `old` does with new parameters. Its type and attributes stay.
    pub(super) fn changed(&mut self, old: &Action, parameters: Parameters) -> Result<Action> {
        let mut new = self.action(parameters, None)?;
        if new.task.node_type() != old.task.node_type() {
            self.discard(new.task);
            return Err(Code::INVALID_VALUE);
        }
        if old.task.is_cooperative() {
            self.set_cooperative(&mut new, true)?;
        }
        Ok(new)
    }
}

fn set(name: &'static str, node: Handle, parameters: Parameters) -> Code {
    enter(name, Via::Handle(node), |call| {
        let old = call.node(node)?.action.clone();
        let new = call.changed(&old, parameters)?;
        call.node(node)?.action = new;
        call.discard(old.task);
        Ok(())
    })
}

/// `read` gives `None` for a node of another type.
fn get<T: Copy>(
    name: &'static str,
    node: Handle,
    out: Out<T>,
    read: impl FnOnce(&Task) -> Option<T>,
) -> Code {
    enter(name, Via::Handle(node), |call| {
        out.put(read(&call.node(node)?.action.task).ok_or(Code::INVALID_VALUE)?)
    })
}

pub extern "C" fn cuGraphNodeGetType(node: Handle, sort: Out<u32>) -> Code {
    get("cuGraphNodeGetType", node, sort, |task| Some(task.node_type()))
}

pub extern "C" fn cuGraphKernelNodeGetParams(
    node: Handle,
    params: Out<CUDA_KERNEL_NODE_PARAMS_v1>,
) -> Code {
    get("cuGraphKernelNodeGetParams", node, params, kernel_params)
}

fn kernel_params(task: &Task) -> Option<CUDA_KERNEL_NODE_PARAMS_v1> {
    let Task::Kernel { launch, function, pointers } = task else { return None };
    let ([gridDimX, gridDimY, gridDimZ], [blockDimX, blockDimY, blockDimZ]) =
        (launch.grid, launch.block);
    Some(CUDA_KERNEL_NODE_PARAMS_v1 {
        func: *function,
        gridDimX,
        gridDimY,
        gridDimZ,
        blockDimX,
        blockDimY,
        blockDimZ,
        sharedMemBytes: launch.shared_bytes,
        // SAFETY: the node keeps the pointers, and what they point at, until it is changed.
        kernelParams: unsafe { Out::at(Arc::as_ptr(pointers).expose_provenance() as u64) }.input(),
        extra: In::NULL,
    })
}

pub extern "C" fn cuGraphKernelNodeGetParams_v2(
    node: Handle,
    params: Out<CUDA_KERNEL_NODE_PARAMS>,
) -> Code {
    enter("cuGraphKernelNodeGetParams", Via::Handle(node), |call| {
        let Action { task, context, .. } = &call.node(node)?.action;
        let (old, ctx) =
            (kernel_params(task).ok_or(Code::INVALID_VALUE)?, context.unwrap_or(Handle::NULL));
        params.cast().put(old)?;
        let (func, kern) = match call.library_kernels.contains_key(&old.func) {
            true => (call.function_of_kernel(old.func, ctx)?, old.func),
            false => (old.func, Handle::NULL),
        };
        params.put(CUDA_KERNEL_NODE_PARAMS { func, kern, ctx, ..params.input().get()? })
    })
}

pub extern "C" fn cuGraphKernelNodeSetAttribute(
    node: Handle,
    id: u32,
    value: In<CUlaunchAttributeValue>,
) -> Code {
    enter("cuGraphKernelNodeSetAttribute", Via::Handle(node), |call| {
        let mut action = call.node(node)?.action.clone();
        valid(action.task.node_type() == CU_GRAPH_NODE_TYPE_KERNEL)?;
        if let Some(cooperative) = call.launch_attribute(id, value.get()?)? {
            call.set_cooperative(&mut action, cooperative)?;
            call.node(node)?.action = action;
        }
        Ok(())
    })
}

pub extern "C" fn cuGraphMemcpyNodeGetParams(node: Handle, params: Out<CUDA_MEMCPY3D>) -> Code {
    get("cuGraphMemcpyNodeGetParams", node, params, |task| match task {
        Task::Copy(_, copy) => Some(**copy),
        _ => None,
    })
}

pub extern "C" fn cuGraphMemsetNodeGetParams(
    node: Handle,
    params: Out<CUDA_MEMSET_NODE_PARAMS>,
) -> Code {
    get("cuGraphMemsetNodeGetParams", node, params, |task| match task {
        Task::Fill(_, fill) => Some(*fill),
        _ => None,
    })
}

pub extern "C" fn cuGraphHostNodeGetParams(
    node: Handle,
    params: Out<CUDA_HOST_NODE_PARAMS>,
) -> Code {
    get("cuGraphHostNodeGetParams", node, params, |task| match *task {
        Task::Work(Work::Host(HostCall::Function(function, data))) => {
            Some(CUDA_HOST_NODE_PARAMS { fn_: Some(function), userData: data as u64 })
        }
        _ => None,
    })
}

pub extern "C" fn cuGraphChildGraphNodeGetGraph(node: Handle, graph: Out<Handle>) -> Code {
    get("cuGraphChildGraphNodeGetGraph", node, graph, |task| match task {
        Task::Child(child) => Some(*child),
        _ => None,
    })
}

pub extern "C" fn cuGraphEventRecordNodeGetEvent(node: Handle, event: Out<Handle>) -> Code {
    get("cuGraphEventRecordNodeGetEvent", node, event, |task| match task {
        Task::RecordEvent(event) => Some(*event),
        _ => None,
    })
}

pub extern "C" fn cuGraphEventWaitNodeGetEvent(node: Handle, event: Out<Handle>) -> Code {
    get("cuGraphEventWaitNodeGetEvent", node, event, |task| match task {
        Task::WaitForEvent(event) => Some(*event),
        _ => None,
    })
}

pub extern "C" fn cuGraphMemFreeNodeGetParams(node: Handle, address: Out<u64>) -> Code {
    get("cuGraphMemFreeNodeGetParams", node, address, |task| match task {
        Task::Free(allocation) => Some(allocation.region.start),
        _ => None,
    })
}

pub extern "C" fn cuGraphMemAllocNodeGetParams(
    node: Handle,
    params: Out<CUDA_MEM_ALLOC_NODE_PARAMS>,
) -> Code {
    enter("cuGraphMemAllocNodeGetParams", Via::Handle(node), |call| {
        let Task::Allocate(allocation) = call.node(node)?.action.task.clone() else {
            return Err(Code::INVALID_VALUE);
        };
        let id = call.ordinal_of(allocation.region.device);
        params.put(CUDA_MEM_ALLOC_NODE_PARAMS {
            poolProps: CUmemPoolProps {
                allocType: CU_MEM_ALLOCATION_TYPE_PINNED,
                handleTypes: CU_MEM_HANDLE_TYPE_NONE,
                location: CUmemLocation { type_: CU_MEM_LOCATION_TYPE_DEVICE, id },
                win32SecurityAttributes: In::NULL,
                maxSize: 0,
                usage: 0,
                reserved: [0; _],
            },
            accessDescs: In::NULL,
            accessDescCount: 0,
            bytesize: allocation.region.len,
            dptr: allocation.region.start,
        })
    })
}

pub extern "C" fn cuGraphNodeSetParams(node: Handle, params: Out<CUgraphNodeParams>) -> Code {
    set("cuGraphNodeSetParams", node, Parameters::Tagged(params))
}

pub extern "C" fn cuGraphKernelNodeSetParams(
    node: Handle,
    params: In<CUDA_KERNEL_NODE_PARAMS_v1>,
) -> Code {
    set("cuGraphKernelNodeSetParams", node, Parameters::OldKernel(params))
}

pub extern "C" fn cuGraphKernelNodeSetParams_v2(
    node: Handle,
    params: In<CUDA_KERNEL_NODE_PARAMS>,
) -> Code {
    set("cuGraphKernelNodeSetParams", node, Parameters::Kernel(params))
}

pub extern "C" fn cuGraphMemcpyNodeSetParams(node: Handle, params: In<CUDA_MEMCPY3D>) -> Code {
    set("cuGraphMemcpyNodeSetParams", node, Parameters::Copy(params, Handle::NULL))
}

pub extern "C" fn cuGraphMemsetNodeSetParams(
    node: Handle,
    params: In<CUDA_MEMSET_NODE_PARAMS>,
) -> Code {
    set("cuGraphMemsetNodeSetParams", node, Parameters::Fill(params, Handle::NULL))
}

pub extern "C" fn cuGraphHostNodeSetParams(
    node: Handle,
    params: In<CUDA_HOST_NODE_PARAMS>,
) -> Code {
    set("cuGraphHostNodeSetParams", node, Parameters::Host(params))
}

pub extern "C" fn cuGraphEventRecordNodeSetEvent(node: Handle, event: Handle) -> Code {
    set("cuGraphEventRecordNodeSetEvent", node, Parameters::RecordEvent(event))
}

pub extern "C" fn cuGraphEventWaitNodeSetEvent(node: Handle, event: Handle) -> Code {
    set("cuGraphEventWaitNodeSetEvent", node, Parameters::WaitForEvent(event))
}
