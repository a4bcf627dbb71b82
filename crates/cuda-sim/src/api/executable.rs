//! Instantiating, launching and updating executable graphs.

use super::call::{Call, Via, enter};
use super::header::*;
use super::node::Parameters;
use super::pointer::{In, Out};
use super::update::{check_change, update};
use crate::code::{Code, Result, valid};
use crate::engine::{Executable, Step, Task};
use crate::handle::Handle;
use crate::params::{CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS};

impl Call<'_> {
    fn instantiate(&mut self, executable: Out<Handle>, graph: Handle, flags: u64) -> Result {
        const EXCLUSIVE: u64 = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH
            | CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH;
        const KNOWN: u64 = EXCLUSIVE
            | CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD
            | CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
        self.graph(graph)?;
        self.current()?;
        executable.check().and(valid(flags & !KNOWN == 0))?;
        valid(flags & EXCLUSIVE != EXCLUSIVE)?;
        if self.executables.values().any(|other| other.graph == graph) {
            self.without_memory_nodes(graph)?;
        }
        let steps = self.steps_of(graph)?;
        let handle = self.new_handle();
        let flags = flags & !CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
        self.executables.insert(handle, Executable::new(graph, steps, flags));
        executable.put(handle)
    }

    fn steps_of(&mut self, graph: Handle) -> Result<Vec<Step>> {
        self.graph(graph)?;
        let cycle = format_args!("the edges of graph {graph} form a cycle");
        self.steps(graph).ok_or_else(|| self.violation(Code::INVALID_VALUE, cycle))
    }

    /// Lends an executable graph to `body`, which must keep the lock.
    fn with_executable<T>(
        &mut self,
        handle: Handle,
        body: impl FnOnce(&mut Self, &mut Executable) -> Result<T>,
    ) -> Result<T> {
        let Some(mut executable) = self.executables.remove(&handle) else {
            return Err(self.stale("executable graph", handle));
        };
        if executable.launching > 0 {
            // This shows only while a full queue holds the other thread up.
            let what = format_args!("another thread is using {handle}, and graphs have no lock");
            let _ = self.violation(Code::SUCCESS, what);
        }
        let result = body(self, &mut executable);
        self.executables.insert(handle, executable);
        result
    }
}

fn with_step(
    name: &'static str,
    [executable, node]: [Handle; 2],
    body: impl FnOnce(&mut Call<'_>, &mut Step) -> Result,
) -> Code {
    enter(name, Via::Handle(executable), |call| {
        call.with_executable(executable, |call, executable| {
            call.node(node)?;
            let position = *executable.positions.get(&node).ok_or(Code::INVALID_VALUE)?;
            body(call, &mut executable.steps[position])
        })
    })
}

pub extern "C" fn cuGraphInstantiate_v2(
    executable: Out<Handle>,
    graph: Handle,
    culprit: Out<Handle>,
    log: Out<u8>,
    log_bytes: usize,
) -> Code {
    culprit.put_if_wanted(Handle::NULL);
    let _ = log.put_text("", log_bytes);
    enter("cuGraphInstantiate", Via::Handle(graph), |call| call.instantiate(executable, graph, 0))
}
pub use cuGraphInstantiate_v2 as cuGraphInstantiate;

pub extern "C" fn cuGraphInstantiateWithFlags(
    executable: Out<Handle>,
    graph: Handle,
    flags: u64,
) -> Code {
    enter("cuGraphInstantiateWithFlags", Via::Handle(graph), |call| {
        call.instantiate(executable, graph, flags)
    })
}

pub extern "C" fn cuGraphInstantiateWithParams(
    executable: Out<Handle>,
    graph: Handle,
    params: Out<CUDA_GRAPH_INSTANTIATE_PARAMS>,
) -> Code {
    enter("cuGraphInstantiateWithParams", Via::Handle(graph), |call| {
        let given = params.input().get()?;
        let result = call.instantiate(executable, graph, given.flags);
        let result_out = match result {
            Ok(()) => CUDA_GRAPH_INSTANTIATE_SUCCESS,
            Err(_) => CUDA_GRAPH_INSTANTIATE_ERROR,
        };
        params.put(CUDA_GRAPH_INSTANTIATE_PARAMS {
            hErrNode_out: Handle::NULL,
            result_out,
            ..given
        })?;
        result
    })
}

pub extern "C" fn cuGraphExecGetFlags(executable: Handle, flags: Out<u64>) -> Code {
    enter("cuGraphExecGetFlags", Via::Handle(executable), |call| {
        call.with_executable(executable, |_, executable| flags.put(executable.flags))
    })
}

pub extern "C" fn cuGraphUpload(executable: Handle, stream: Handle) -> Code {
    enter("cuGraphUpload", Via::Handle(executable), |call| {
        call.stream(stream)?;
        call.with_executable(executable, |_, _| Ok(()))
    })
}

pub extern "C" fn cuGraphLaunch(handle: Handle, stream: Handle) -> Code {
    enter("cuGraphLaunch", Via::Handle(handle), |call| {
        let stream = call.stream(stream)?;
        call.outside_capture(stream)?;
        call.with_executable(handle, |call, executable| {
            let frees_first =
                executable.flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH != 0;
            call.check_steps(&executable.steps)?;
            call.check_graph_allocations(&executable.steps, frees_first)?;
            call.replay(executable, stream);
            executable.launching += 1;
            Ok(())
        })?;
        call.throttle(stream);
        call.executables.entry(handle).and_modify(|executable| executable.launching -= 1);
        Ok(())
    })
}

pub extern "C" fn cuGraphExecDestroy(handle: Handle) -> Code {
    enter("cuGraphExecDestroy", Via::Handle(handle), |call| {
        let executable = call
            .executables
            .remove(&handle)
            .ok_or_else(|| call.stale("executable graph", handle))?;
        call.destroy_executable(executable);
        Ok(())
    })
}

/// `report` is told the outcome, whatever it is.
fn update_from(
    executable: Handle,
    graph: Handle,
    report: impl FnOnce(CUgraphExecUpdateResultInfo),
) -> Code {
    let outcome = |result| CUgraphExecUpdateResultInfo {
        result,
        errorNode: Handle::NULL,
        errorFromNode: Handle::NULL,
    };
    let mut info = outcome(CU_GRAPH_EXEC_UPDATE_ERROR);
    let code = enter("cuGraphExecUpdate", Via::Handle(executable), |call| {
        call.with_executable(executable, |call, executable| {
            let result = update(&mut executable.steps, call.steps_of(graph)?);
            info = result.err().unwrap_or(outcome(CU_GRAPH_EXEC_UPDATE_SUCCESS));
            call.drop_unused_graph_allocations();
            result.map_err(|_| Code::GRAPH_EXEC_UPDATE_FAILURE)
        })
    });
    report(info);
    code
}

pub extern "C" fn cuGraphExecUpdate(
    executable: Handle,
    graph: Handle,
    culprit: Out<Handle>,
    result: Out<u32>,
) -> Code {
    update_from(executable, graph, |info| {
        culprit.put_if_wanted(info.errorNode);
        result.put_if_wanted(info.result);
    })
}

pub extern "C" fn cuGraphExecUpdate_v2(
    executable: Handle,
    graph: Handle,
    info: Out<CUgraphExecUpdateResultInfo>,
) -> Code {
    update_from(executable, graph, |outcome| info.put_if_wanted(outcome))
}

pub extern "C" fn cuGraphNodeSetEnabled(executable: Handle, node: Handle, enabled: u32) -> Code {
    with_step("cuGraphNodeSetEnabled", [executable, node], |_, step| {
        valid(step.action.task.node_type() <= CU_GRAPH_NODE_TYPE_MEMSET)?;
        step.is_enabled = enabled != 0;
        Ok(())
    })
}

pub extern "C" fn cuGraphNodeGetEnabled(
    executable: Handle,
    node: Handle,
    enabled: Out<u32>,
) -> Code {
    with_step("cuGraphNodeGetEnabled", [executable, node], |_, step| {
        valid(step.action.task.node_type() <= CU_GRAPH_NODE_TYPE_MEMSET)?;
        enabled.put(step.is_enabled.into())
    })
}

fn set(name: &'static str, executable: Handle, node: Handle, parameters: Parameters) -> Code {
    with_step(name, [executable, node], |call, step| {
        let new = call.changed(&step.action, parameters)?;
        let child = call.child_steps(&new);
        // The steps are a copy, so the graph that was cloned for the node has served.
        call.discard(new.task.clone());
        let is_flat =
            |task: &Task| !matches!(task, Task::Copy(_, it) if it.extent()[1..] != [1, 1]);
        valid(is_flat(&step.action.task) && is_flat(&new.task))?;
        valid(check_change(&step.action, &new).is_ok())?;
        valid(update(&mut step.child, child.ok_or(Code::INVALID_VALUE)?).is_ok())?;
        step.action = new;
        Ok(())
    })
}

pub extern "C" fn cuGraphExecNodeSetParams(
    executable: Handle,
    node: Handle,
    params: Out<CUgraphNodeParams>,
) -> Code {
    set("cuGraphExecNodeSetParams", executable, node, Parameters::Tagged(params))
}

pub extern "C" fn cuGraphExecKernelNodeSetParams(
    executable: Handle,
    node: Handle,
    params: In<CUDA_KERNEL_NODE_PARAMS_v1>,
) -> Code {
    set("cuGraphExecKernelNodeSetParams", executable, node, Parameters::OldKernel(params))
}

pub extern "C" fn cuGraphExecKernelNodeSetParams_v2(
    executable: Handle,
    node: Handle,
    params: In<CUDA_KERNEL_NODE_PARAMS>,
) -> Code {
    set("cuGraphExecKernelNodeSetParams", executable, node, Parameters::Kernel(params))
}

pub extern "C" fn cuGraphExecMemcpyNodeSetParams(
    executable: Handle,
    node: Handle,
    params: In<CUDA_MEMCPY3D>,
    context: Handle,
) -> Code {
    set("cuGraphExecMemcpyNodeSetParams", executable, node, Parameters::Copy(params, context))
}

pub extern "C" fn cuGraphExecMemsetNodeSetParams(
    executable: Handle,
    node: Handle,
    params: In<CUDA_MEMSET_NODE_PARAMS>,
    context: Handle,
) -> Code {
    set("cuGraphExecMemsetNodeSetParams", executable, node, Parameters::Fill(params, context))
}

pub extern "C" fn cuGraphExecHostNodeSetParams(
    executable: Handle,
    node: Handle,
    params: In<CUDA_HOST_NODE_PARAMS>,
) -> Code {
    set("cuGraphExecHostNodeSetParams", executable, node, Parameters::Host(params))
}

pub extern "C" fn cuGraphExecChildGraphNodeSetParams(
    executable: Handle,
    node: Handle,
    child: Handle,
) -> Code {
    set("cuGraphExecChildGraphNodeSetParams", executable, node, Parameters::Child(child))
}

pub extern "C" fn cuGraphExecEventRecordNodeSetEvent(
    executable: Handle,
    node: Handle,
    event: Handle,
) -> Code {
    set("cuGraphExecEventRecordNodeSetEvent", executable, node, Parameters::RecordEvent(event))
}

pub extern "C" fn cuGraphExecEventWaitNodeSetEvent(
    executable: Handle,
    node: Handle,
    event: Handle,
) -> Code {
    set("cuGraphExecEventWaitNodeSetEvent", executable, node, Parameters::WaitForEvent(event))
}
