//! Driver events.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use cust::sys::{CUevent, CUevent_flags, CUstream};
use parking_lot::Mutex;

use super::context::{Context, Handle, despite_captures};
use super::driver;
use super::health::{Mark, after_poll, after_wait};
use crate::backend::{EventBackend, downcast};
use crate::{Code, Error, Result};

pub(super) struct CudaEvent {
    pub(super) context: Arc<Context>,
    pub(super) handle: Handle<CUevent>,
    /// One of the constants below. Most events have no mark, and then need no lock.
    state: AtomicU8,
    mark: Mutex<Option<Mark>>,
}

const UNRECORDED: u8 = 0;
const UNMARKED: u8 = 1;
const MARKED: u8 = 2;

pub(super) struct Recorded {
    /// Where it is in its stream, if something before it may fail unknown to the driver.
    pub(super) after: Option<Mark>,
}

impl CudaEvent {
    pub(super) fn new(context: &Arc<Context>, timed: bool) -> Result<Self> {
        let timing = if timed { 0 } else { CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        let flags = CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32 | timing;
        let mut handle = null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(context, cuEventCreate(&mut handle, flags)) }?;
        let (state, mark) = (AtomicU8::new(UNRECORDED), Mutex::new(None));
        Ok(Self { context: context.clone(), handle: Handle(handle), state, mark })
    }

    /// # Safety
    /// `stream` is a live stream of the event's context.
    #[inline]
    pub(super) unsafe fn record(&self, stream: CUstream, after: Option<Mark>) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call!(self.context, cuEventRecord(self.handle.0, stream)) }?;
        let state = if after.is_some() { MARKED } else { UNMARKED };
        if state == MARKED || self.state.load(Ordering::Acquire) == MARKED {
            *self.mark.lock() = after;
        }
        self.state.store(state, Ordering::Release);
        Ok(())
    }

    #[inline]
    pub(super) fn recorded(&self) -> Option<Recorded> {
        match self.state.load(Ordering::Acquire) {
            UNRECORDED => None,
            UNMARKED => Some(Recorded { after: None }),
            _ => Some(Recorded { after: self.mark.lock().clone() }),
        }
    }

    fn mark(&self) -> Option<Mark> {
        self.recorded()?.after
    }
}

impl EventBackend for CudaEvent {
    fn query(&self) -> Result<bool> {
        let mark = self.mark();
        // SAFETY: the handle is live.
        let query = || unsafe { driver::cuEventQuery(self.handle.0) };
        after_poll(mark, self.context.poll("cuEventQuery", query))
    }

    fn synchronize(&self) -> Result<()> {
        let mark = self.mark();
        // SAFETY: the handle is live.
        let wait = || despite_captures(|| unsafe { driver::cuEventSynchronize(self.handle.0) });
        after_wait(mark, self.context.call("cuEventSynchronize", wait))
    }

    fn elapsed_since(&self, start: &dyn EventBackend) -> Result<Duration> {
        let start = downcast::<Self>(start)?;
        let mut milliseconds = 0.0;
        // SAFETY: the handles are live, and the driver writes one number.
        let measure = || unsafe {
            driver::cuEventElapsedTime(&mut milliseconds, start.handle.0, self.handle.0)
        };
        let recorded = start.recorded().is_some() && self.recorded().is_some();
        if !(recorded && self.context.poll("cuEventElapsedTime", measure)?) {
            let message = "the event is unrecorded or still pending";
            return Err(Error::new(Code::FailedPrecondition, message));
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
