//! Driver events.

use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use cust::sys::{CUevent, CUevent_flags};

use super::context::{Context, Handle};
use super::driver;
use crate::backend::{EventBackend, downcast};
use crate::{Code, Error, Result, Status};

pub(super) struct CudaEvent {
    pub(super) context: Arc<Context>,
    pub(super) handle: Handle<CUevent>,
}

impl CudaEvent {
    pub(super) fn new(context: &Arc<Context>, timed: bool) -> Result<Self> {
        let timing = if timed { 0 } else { CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        let flags = CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32 | timing;
        let mut handle = null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(context, cuEventCreate(&mut handle, flags)) }?;
        Ok(Self { context: context.clone(), handle: Handle(handle) })
    }
}

impl EventBackend for CudaEvent {
    fn query(&self) -> Result<Status> {
        // SAFETY: the handle is live.
        let query = || unsafe { driver::cuEventQuery(self.handle.0) };
        self.context.query("cuEventQuery", query)
    }

    fn synchronize(&self) -> Result<Status> {
        // SAFETY: the handle is live.
        let wait = || unsafe { driver::cuEventSynchronize(self.handle.0) };
        self.context.wait("cuEventSynchronize", wait)
    }

    fn elapsed_since(&self, start: &dyn EventBackend) -> Result<Duration> {
        let start = downcast::<Self>(start)?;
        let mut milliseconds = 0.0;
        // SAFETY: the handles are live, and the driver writes one number.
        let measure = || unsafe {
            driver::cuEventElapsedTime(&mut milliseconds, start.handle.0, self.handle.0)
        };
        if !self.context.poll("cuEventElapsedTime", measure)? {
            return Err(Error::new(Code::FailedPrecondition, "the event is still pending"));
        }
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and queued waits keep what they saw.
        self.context.dispose(|| unsafe { driver::cuEventDestroy_v2(self.handle.0) });
    }
}
