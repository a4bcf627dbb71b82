//! Ending a capture, as a graph or as nothing.

use std::ptr::null_mut;
use std::sync::Arc;

use cust::sys::{CUgraph, CUgraphExec, CUstream, CUstreamCaptureStatus};

use super::context::{Context, Handle};
use super::driver::{self, status::SUCCESS};
use crate::Result;
use crate::backend::GraphBackend;

pub(super) struct CudaGraph {
    context: Arc<Context>,
    pub(super) handle: Handle<CUgraphExec>,
}

impl CudaGraph {
    /// # Safety
    /// `stream` is a live, capturing stream of `context`.
    pub(super) unsafe fn finish(context: &Arc<Context>, stream: CUstream) -> Result<Self> {
        let (mut template, mut handle) = (null_mut(), null_mut());
        // SAFETY: each call writes one handle, and an instance does not need its template.
        unsafe {
            call!(context, cuStreamEndCapture(stream, &mut template))?;
            let made = call!(context, cuGraphInstantiateWithFlags(&mut handle, template, 0));
            destroy_template(context, template);
            made.map(|()| Self { context: context.clone(), handle: Handle(handle) })
        }
    }

    /// Ends the capture if it is still going on, as even a spoiled one must be.
    ///
    /// # Safety
    /// `stream` is a live stream of `context`.
    pub(super) unsafe fn abandon(context: &Context, stream: CUstream) {
        let mut template = null_mut();
        let mut state = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as u32;
        // SAFETY: each call writes one value, and any template is ours alone.
        unsafe {
            context.dispose(|| {
                match driver::cuStreamIsCapturing(stream, (&raw mut state).cast()) {
                    SUCCESS
                        if state != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as u32 =>
                    {
                        driver::cuStreamEndCapture(stream, &mut template)
                    }
                    status => status,
                }
            });
            destroy_template(context, template);
        }
    }
}

/// # Safety
/// The graph, unless null, is the caller's and is not used again.
unsafe fn destroy_template(context: &Context, template: CUgraph) {
    if !template.is_null() {
        // SAFETY: the caller's contract.
        context.dispose(|| unsafe { driver::cuGraphDestroy(template) });
    }
}

impl GraphBackend for CudaGraph {}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and the driver lets launches in flight finish.
        self.context.dispose(|| unsafe { driver::cuGraphExecDestroy(self.handle.0) });
    }
}
