//! Order for loans that cudarc uses on other streams than the shared one.
//!
//! Before each use, the shared stream waits for the other streams that have used a loan, and the next
//! stream waits for the shared one. So uses run in the order in which they were queued, and the shared
//! stream ends up after them all.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use cudarc::driver::sys::CUstream;
use cudarc::driver::{CudaEvent, CudaStream, DriverError, SyncOnDrop};
use se_platform::Result;

use super::{SharedStream, from_cudarc};

/// It belongs to the lender, so forgetting a loan loses nothing.
#[derive(Debug)]
pub struct OtherStreams {
    shared: Arc<CudaStream>,
    device: crate::Device,
    first: OnceCell<Box<OtherStream>>,
    failure: RefCell<Option<DriverError>>,
}

/// A list that grows while its events are borrowed.
#[derive(Debug)]
struct OtherStream {
    stream: CUstream,
    /// cudarc records it after each use.
    last_use: CudaEvent,
    next: OnceCell<Box<OtherStream>>,
}

impl OtherStreams {
    pub(super) fn new(shared: &SharedStream) -> Self {
        Self {
            shared: shared.theirs.clone(),
            device: shared.device().clone(),
            first: OnceCell::new(),
            failure: RefCell::new(None),
        }
    }

    pub(super) fn shared(&self) -> &Arc<CudaStream> {
        &self.shared
    }

    /// Runs `work`, and however it ends, makes the shared stream wait for the others.
    pub(super) fn around<R>(&self, work: impl FnOnce() -> R) -> Result<R> {
        let join = scopeguard::guard((), |()| {
            if let Err(error) = self.join_all() {
                self.failure.borrow_mut().get_or_insert(error);
                // Every stream that has an event here is on this device.
                let _ = self.device.executor().synchronize();
            }
        });
        let value = work();
        drop(join);
        self.failure.take().map_or(Ok(value), |error| Err(from_cudarc(error)))
    }

    /// Orders a use on `stream`, and gives the guard that marks its end. `None` if the driver refuses.
    pub(super) fn enter<'a>(&'a self, stream: &'a CudaStream) -> Option<SyncOnDrop<'a>> {
        self.try_enter(stream).map_err(|error| self.failure.replace(Some(error))).ok()
    }

    fn try_enter<'a>(&'a self, stream: &'a CudaStream) -> Result<SyncOnDrop<'a>, DriverError> {
        self.join_all()?;
        if *stream == *self.shared {
            return Ok(SyncOnDrop::Sync(None));
        }
        stream.wait(&self.shared.record_event(None)?)?;
        let context = stream.context();
        if !(Arc::ptr_eq(context, self.shared.context())
            && context.is_managing_stream_synchronization())
        {
            // cudarc's other guard would record nothing.
            return Ok(SyncOnDrop::sync_stream(stream));
        }
        let mut place = &self.first;
        while let Some(other) = place.get().filter(|other| other.stream != stream.cu_stream()) {
            place = &other.next;
        }
        let other = match place.get() {
            Some(known) => known,
            None => {
                let (last_use, next) = (stream.record_event(None)?, OnceCell::new());
                place.get_or_init(|| {
                    Box::new(OtherStream { stream: stream.cu_stream(), last_use, next })
                })
            }
        };
        Ok(SyncOnDrop::Record(Some((&other.last_use, stream))))
    }

    fn join_all(&self) -> Result<(), DriverError> {
        std::iter::successors(self.first.get(), |other| other.next.get())
            .try_for_each(|other| self.shared.wait(&other.last_use))
    }
}
