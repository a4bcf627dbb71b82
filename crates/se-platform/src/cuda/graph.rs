//! Making a graph ready to launch, and ending a capture as a graph or as nothing.

use std::ptr::null_mut;
use std::sync::Arc;

use cust::sys::{CUgraph, CUgraphExec, CUstream, CUstreamCaptureStatus};

use super::context::{Context, Handle};
use super::driver::{self, status::SUCCESS};
use crate::Result;
use crate::backend::GraphBackend;

/// A graph as it is captured or built. What is instantiated from it does not need it.
pub(super) struct Template {
    context: Arc<Context>,
    handle: Handle<CUgraph>,
}

impl Template {
    /// # Safety
    /// If `make` succeeds, it has written the handle of a graph that nobody else has.
    pub(super) unsafe fn new(
        context: &Arc<Context>,
        name: &str,
        make: impl FnOnce(*mut CUgraph) -> u32,
    ) -> Result<Self> {
        let mut handle = null_mut();
        context.call(name, || make(&mut handle))?;
        Ok(Self { context: context.clone(), handle: Handle(handle) })
    }

    pub(super) fn handle(&self) -> CUgraph {
        self.handle.0
    }
}

impl Drop for Template {
    fn drop(&mut self) {
        // SAFETY: the graph is ours.
        unsafe { destroy_template(&self.context, self.handle.0) }
    }
}

pub(super) struct CudaGraph {
    context: Arc<Context>,
    pub(super) handle: Handle<CUgraphExec>,
}

impl CudaGraph {
    pub(super) fn instantiate(template: &Template) -> Result<Self> {
        let (context, mut handle) = (&template.context, null_mut());
        // SAFETY: the template is live, and the driver writes one handle.
        unsafe { call!(context, cuGraphInstantiateWithFlags(&mut handle, template.handle(), 0)) }?;
        Ok(Self { context: context.clone(), handle: Handle(handle) })
    }

    /// # Safety
    /// `stream` is a live, capturing stream of `context`.
    pub(super) unsafe fn finish(context: &Arc<Context>, stream: CUstream) -> Result<Self> {
        // SAFETY: the caller's contract, and the driver writes the handle of a new graph.
        Self::instantiate(&unsafe {
            Template::new(context, "cuStreamEndCapture", |it| {
                driver::cuStreamEndCapture(stream, it)
            })
        }?)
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
