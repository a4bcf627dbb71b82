//! Order for loans that cudarc uses on other streams than the shared one, which is their home.
//!
//! Before each use, home waits for every earlier visitor, and a visitor then waits for home. So uses
//! run in the order in which they were queued, and home ends up after them all.

use std::cell::{OnceCell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use cudarc::driver::sys::CUstream;
use cudarc::driver::{CudaEvent, CudaStream, DriverError, SyncOnDrop};
use se_platform::Result;

use super::{SharedStream, from_cudarc};

/// It belongs to the lender, so forgetting a loan loses nothing.
#[derive(Debug)]
pub struct Visits {
    home: Arc<CudaStream>,
    device: crate::Device,
    first: OnceCell<Box<Visitor>>,
    failure: RefCell<Option<DriverError>>,
}

/// A list that grows while its events are borrowed.
#[derive(Debug)]
struct Visitor {
    stream: CUstream,
    /// cudarc records it after each use.
    left: CudaEvent,
    next: OnceCell<Box<Visitor>>,
}

impl Visits {
    pub(super) fn new(shared: &SharedStream) -> Self {
        Self {
            home: shared.theirs.clone(),
            device: shared.device().clone(),
            first: OnceCell::new(),
            failure: RefCell::new(None),
        }
    }

    pub(super) fn home(&self) -> &Arc<CudaStream> {
        &self.home
    }

    /// Runs `work`, and however it ends, leaves home after its visitors.
    pub(super) fn around<R>(&self, work: impl FnOnce() -> R) -> Result<R> {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let gathered = self.gather().map_err(from_cudarc).inspect_err(|_| {
            // Every visitor with an event is on this device.
            let _ = self.device.executor().synchronize();
        });
        let value = outcome.unwrap_or_else(|payload| resume_unwind(payload));
        self.failure.take().map_or(gathered, |error| Err(from_cudarc(error))).map(|()| value)
    }

    /// Orders a use on `stream`, and gives the guard that marks its end. `None` if the driver refuses.
    pub(super) fn enter<'a>(&'a self, stream: &'a CudaStream) -> Option<SyncOnDrop<'a>> {
        self.try_enter(stream).map_err(|error| self.failure.replace(Some(error))).ok()
    }

    fn try_enter<'a>(&'a self, stream: &'a CudaStream) -> Result<SyncOnDrop<'a>, DriverError> {
        self.gather()?;
        if *stream == *self.home {
            return Ok(SyncOnDrop::Sync(None));
        }
        stream.wait(&self.home.record_event(None)?)?;
        let context = stream.context();
        if !(Arc::ptr_eq(context, self.home.context())
            && context.is_managing_stream_synchronization())
        {
            // cudarc's other guard would record nothing.
            return Ok(SyncOnDrop::sync_stream(stream));
        }
        let mut place = &self.first;
        while let Some(other) = place.get().filter(|other| other.stream != stream.cu_stream()) {
            place = &other.next;
        }
        let visitor = match place.get() {
            Some(known) => known,
            None => {
                let (left, next) = (stream.record_event(None)?, OnceCell::new());
                place.get_or_init(|| Box::new(Visitor { stream: stream.cu_stream(), left, next }))
            }
        };
        Ok(SyncOnDrop::Record(Some((&visitor.left, stream))))
    }

    fn gather(&self) -> Result<(), DriverError> {
        std::iter::successors(self.first.get(), |visitor| visitor.next.get())
            .try_for_each(|visitor| self.home.wait(&visitor.left))
    }
}
