//! Stream capture.

use super::call::{CAPTURE_MODE, Call, Via, enter, enter_if_leased};
use super::header::*;
use super::pointer::{In, Out};
use crate::code::{Code, Result, valid};
use crate::engine::{CaptureMode, Role};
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

impl Call<'_> {
    fn start_capture(
        &mut self,
        stream: Handle,
        mode: u32,
        into: Option<(Handle, Vec<Handle>)>,
    ) -> Result {
        let stream = self.stream(stream)?;
        if self.streams[&stream].role == Role::Legacy {
            return Err(Code::STREAM_CAPTURE_UNSUPPORTED);
        }
        if self.streams[&stream].capture.is_some() {
            return Err(Code::ILLEGAL_STATE);
        }
        self.begin_capture(stream, capture_mode(mode)?, into);
        Ok(())
    }
}

pub extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) -> Code {
    enter("cuStreamBeginCapture", Via::Handle(stream), |call| {
        call.start_capture(stream, mode, None)
    })
}

pub extern "C" fn cuStreamBeginCaptureToGraph(
    stream: Handle,
    graph: Handle,
    nodes: In<Handle>,
    edges: In<CUgraphEdgeData>,
    count: usize,
    mode: u32,
) -> Code {
    enter("cuStreamBeginCaptureToGraph", Via::Handle(stream), |call| {
        call.check_edges(edges, count)?;
        let tail = call.dependencies(graph, nodes, count)?;
        call.start_capture(stream, mode, Some((graph, tail)))
    })
}

pub extern "C" fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) -> Code {
    enter("cuStreamEndCapture", Via::Handle(stream), |call| {
        graph.put_if_wanted(Handle::NULL);
        let stream = call.any_stream(stream)?;
        let is_new =
            call.streams[&stream].capture.is_some_and(|(it, _)| call.captures[&it].owns_graph);
        let captured = call.end_capture(stream);
        let health = call.health(call.streams[&stream].device);
        match captured {
            Ok(captured) if health.is_ok() && !graph.is_null() => graph.put(captured),
            Ok(captured) => {
                if is_new {
                    call.destroy_graph(captured);
                }
                health
            }
            Err(code) => health.and(Err(code)),
        }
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

pub extern "C" fn cuStreamGetCaptureInfo(
    stream: Handle,
    status: Out<u32>,
    id: Out<Handle>,
) -> Code {
    cuStreamGetCaptureInfo_v2(stream, status, id, Out::NULL, Out::NULL, Out::NULL)
}

pub extern "C" fn cuStreamGetCaptureInfo_v2(
    stream: Handle,
    status: Out<u32>,
    id: Out<Handle>,
    graph: Out<Handle>,
    nodes: Out<*const Handle>,
    count: Out<usize>,
) -> Code {
    cuStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, Out::NULL, count)
}

pub extern "C" fn cuStreamGetCaptureInfo_v3(
    stream: Handle,
    status: Out<u32>,
    id: Out<Handle>,
    graph: Out<Handle>,
    nodes: Out<*const Handle>,
    edges: Out<*const CUgraphEdgeData>,
    count: Out<usize>,
) -> Code {
    enter("cuStreamGetCaptureInfo", Via::Handle(stream), |call| {
        let Some(capture) = put_status(call, stream, status)? else { return Ok(()) };
        let stream = call.any_stream(stream)?;
        let (captured, tail) = call.capture_tail(stream)?;
        let len = tail.len();
        id.put_if_wanted(capture);
        graph.put_if_wanted(captured);
        nodes.put_if_wanted(tail.as_ptr());
        count.put_if_wanted(len);
        call.captures.entry(capture).and_modify(|capture| {
            capture.edge_data.resize(len.max(capture.edge_data.len()), 0);
            edges.put_if_wanted(capture.edge_data.as_ptr().cast());
        });
        Ok(())
    })
}

pub extern "C" fn cuStreamUpdateCaptureDependencies(
    stream: Handle,
    nodes: In<Handle>,
    count: usize,
    flags: u32,
) -> Code {
    cuStreamUpdateCaptureDependencies_v2(stream, nodes, In::NULL, count, flags)
}

pub extern "C" fn cuStreamUpdateCaptureDependencies_v2(
    stream: Handle,
    nodes: In<Handle>,
    edges: In<CUgraphEdgeData>,
    count: usize,
    flags: u32,
) -> Code {
    enter("cuStreamUpdateCaptureDependencies", Via::Handle(stream), |call| {
        let stream = call.any_stream(stream)?;
        valid(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES)?;
        call.check_edges(edges, count)?;
        let (graph, _) = call.capture_tail(stream)?;
        let nodes = call.dependencies(graph, nodes, count)?;
        let (_, tail) = call.capture_tail(stream)?;
        tail.retain(|node| flags != CU_STREAM_SET_CAPTURE_DEPENDENCIES && !nodes.contains(node));
        tail.extend(nodes);
        Ok(())
    })
}
