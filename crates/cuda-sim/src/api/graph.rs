//! Stream capture and executable graphs.

use std::sync::Arc;

use super::call::{CAPTURE_MODE, Call, Via, enter, enter_if_leased};
use super::header::*;
use super::pointer::Out;
use crate::code::{Code, Result};
use crate::engine::{CaptureMode, Executable, Role};
use crate::handle::Handle;

fn capture_mode(mode: u32) -> Result<CaptureMode> {
    match mode {
        CU_STREAM_CAPTURE_MODE_GLOBAL => Ok(CaptureMode::Global),
        CU_STREAM_CAPTURE_MODE_THREAD_LOCAL => Ok(CaptureMode::ThreadLocal),
        CU_STREAM_CAPTURE_MODE_RELAXED => Ok(CaptureMode::Relaxed),
        _ => Err(Code::INVALID_VALUE),
    }
}

pub extern "C" fn cuThreadExchangeStreamCaptureMode(mode: Out<u32>) -> Code {
    enter_if_leased("cuThreadExchangeStreamCaptureMode", Via::Context, |_| {
        mode.put(match CAPTURE_MODE.replace(capture_mode(mode.input().get()?)?) {
            CaptureMode::Global => CU_STREAM_CAPTURE_MODE_GLOBAL,
            CaptureMode::ThreadLocal => CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
            CaptureMode::Relaxed => CU_STREAM_CAPTURE_MODE_RELAXED,
        })
    })
}

pub extern "C" fn cuStreamBeginCapture(stream: Handle) -> Code {
    cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)
}

pub extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) -> Code {
    enter("cuStreamBeginCapture", Via::Handle(stream), |call| {
        let stream = call.stream(stream)?;
        if call.streams[&stream].role == Role::Legacy {
            return Err(Code::STREAM_CAPTURE_UNSUPPORTED);
        }
        if call.streams[&stream].capture.is_some() {
            return Err(Code::ILLEGAL_STATE);
        }
        call.begin_capture(stream, capture_mode(mode)?);
        Ok(())
    })
}

pub extern "C" fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) -> Code {
    enter("cuStreamEndCapture", Via::Handle(stream), |call| {
        graph.put_if_wanted(Handle::NULL);
        let stream = call.any_stream(stream)?;
        let captured = call.end_capture(stream);
        call.health(call.streams[&stream].device)?;
        let (captured, handle) = (captured?, call.new_handle());
        if graph.put(handle).is_ok() {
            call.graphs.insert(handle, Arc::new(captured));
        }
        Ok(())
    })
}

/// Writes a `CUstreamCaptureStatus`, and returns the capture if it is active.
fn put_status(call: &mut Call<'_>, stream: Handle, status: Out<u32>) -> Result<Option<Handle>> {
    let stream = call.any_stream(stream)?;
    let stream = &call.streams[&stream];
    if stream.role == Role::Legacy && call.blocking_capture(stream.context).is_some() {
        return Err(Code::STREAM_CAPTURE_IMPLICIT);
    }
    let (value, active) = match stream.capture {
        None => (CU_STREAM_CAPTURE_STATUS_NONE, None),
        Some((capture, _)) if call.captures[&capture].spoiled => {
            (CU_STREAM_CAPTURE_STATUS_INVALIDATED, None)
        }
        Some((capture, _)) => (CU_STREAM_CAPTURE_STATUS_ACTIVE, Some(capture)),
    };
    status.put(value).map(|()| active)
}

pub extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<u32>) -> Code {
    enter("cuStreamIsCapturing", Via::Handle(stream), |call| {
        put_status(call, stream, status).map(drop)
    })
}

/// `structure` are the outputs that describe the graph under construction.
fn capture_info(stream: Handle, status: Out<u32>, id: Out<Handle>, structure: &[Out<u64>]) -> Code {
    enter("cuStreamGetCaptureInfo", Via::Handle(stream), |call| {
        if let Some(capture) = put_status(call, stream, status)? {
            id.put_if_wanted(capture);
            if structure.iter().any(|out| !out.is_null()) {
                return Err(call.lacks("looking into a graph that is being captured"));
            }
        }
        Ok(())
    })
}

pub extern "C" fn cuStreamGetCaptureInfo(
    stream: Handle,
    status: Out<u32>,
    id: Out<Handle>,
) -> Code {
    capture_info(stream, status, id, &[])
}

pub extern "C" fn cuStreamGetCaptureInfo_v2(
    stream: Handle,
    status: Out<u32>,
    id: Out<Handle>,
    graph: Out<u64>,
    nodes: Out<u64>,
    count: Out<u64>,
) -> Code {
    capture_info(stream, status, id, &[graph, nodes, count])
}

pub extern "C" fn cuStreamGetCaptureInfo_v3(
    stream: Handle,
    status: Out<u32>,
    id: Out<Handle>,
    graph: Out<u64>,
    nodes: Out<u64>,
    edges: Out<u64>,
    count: Out<u64>,
) -> Code {
    capture_info(stream, status, id, &[graph, nodes, edges, count])
}

fn instantiate(name: &'static str, executable: Out<Handle>, graph: Handle) -> Code {
    enter(name, Via::Handle(graph), |call| {
        let Some(graph) = call.graphs.get(&graph).cloned() else {
            return Err(call.stale("graph", graph));
        };
        call.current()?;
        let handle = call.new_handle();
        executable.put(handle)?;
        call.executables.insert(handle, Executable::new(graph));
        Ok(())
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
    instantiate("cuGraphInstantiate", executable, graph)
}
pub use cuGraphInstantiate_v2 as cuGraphInstantiate;

/// The flags concern memory nodes, uploads, device-side launches and priorities: none changes a replay.
pub extern "C" fn cuGraphInstantiateWithFlags(
    executable: Out<Handle>,
    graph: Handle,
    _flags: u64,
) -> Code {
    instantiate("cuGraphInstantiateWithFlags", executable, graph)
}

pub extern "C" fn cuGraphUpload(executable: Handle, stream: Handle) -> Code {
    enter("cuGraphUpload", Via::Handle(executable), |call| {
        call.stream(stream)?;
        if call.executables.contains_key(&executable) {
            Ok(())
        } else {
            Err(call.stale("executable graph", executable))
        }
    })
}

pub extern "C" fn cuGraphLaunch(handle: Handle, stream: Handle) -> Code {
    enter("cuGraphLaunch", Via::Handle(handle), |call| {
        let stream = call.stream(stream)?;
        call.outside_capture(stream)?;
        let Some(mut executable) = call.executables.remove(&handle) else {
            return Err(call.stale("executable graph", handle));
        };
        executable.launching += 1;
        if executable.launching > 1 {
            // This shows only while a full queue holds the other thread up.
            let what = format_args!("another thread is using {handle}, and graphs have no lock");
            let _ = call.violation(Code::SUCCESS, what);
        }
        call.replay(&mut executable, stream);
        call.executables.insert(handle, executable);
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
        call.destroy_executable(&executable);
        Ok(())
    })
}

pub extern "C" fn cuGraphDestroy(graph: Handle) -> Code {
    enter("cuGraphDestroy", Via::Handle(graph), |call| {
        call.graphs.remove(&graph).map(drop).ok_or_else(|| call.stale("graph", graph))
    })
}
