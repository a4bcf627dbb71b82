//! An `ncclComm_t`, which one thread at a time may use, and the two ways to end it.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::library::{Nccl, ncclInProgress, ncclSuccess};
use crate::communicator::pause::Pause;
use crate::{Code, Error, Result, StreamExecutor};

/// The longest wait for NCCL to shut a communicator down. Finalizing may wait for ranks that are
/// not yet done, and aborting waits for the graphs that captured it to be destroyed.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Handle {
    pub(super) nccl: &'static Nccl,
    pub(super) executor: StreamExecutor,
    /// Null before NCCL has made it, and once it has ended. NCCL is given this very address to write.
    pub(super) pointer: AtomicPtr<c_void>,
    /// Held during every call with the pointer, so that none meets an abort.
    in_use: Mutex<()>,
    is_aborted: Mutex<bool>,
    aborted: Condvar,
}

/// The pointer of a communicator that has not ended, and that nobody else is using.
pub(super) struct InUse<'a> {
    pub(super) pointer: *mut c_void,
    _guard: MutexGuard<'a, ()>,
}

impl Handle {
    pub(super) fn new(nccl: &'static Nccl, executor: &StreamExecutor) -> Arc<Self> {
        Arc::new(Self {
            nccl,
            executor: executor.clone(),
            pointer: AtomicPtr::new(null_mut()),
            in_use: Mutex::new(()),
            is_aborted: Mutex::new(false),
            aborted: Condvar::new(),
        })
    }

    fn with_guard<'a>(&self, guard: MutexGuard<'a, ()>) -> Result<InUse<'a>> {
        let pointer = self.pointer.load(Ordering::Relaxed);
        if pointer.is_null() {
            return Err(Error::new(Code::Aborted, "the communicator has been aborted"));
        }
        Ok(InUse { pointer, _guard: guard })
    }

    pub(super) fn lock(&self) -> Result<InUse<'_>> {
        self.with_guard(self.in_use.lock())
    }

    /// Whether NCCL has finished with every call made so far.
    fn is_ready(&self, in_use: &InUse<'_>) -> Result<bool> {
        let mut state = ncclSuccess;
        // SAFETY: the communicator is live and ours, and NCCL writes one number.
        let result = unsafe { (self.nccl.ncclCommGetAsyncError)(in_use.pointer, &mut state) };
        self.nccl
            .check("ncclCommGetAsyncError", if result == ncclSuccess { state } else { result })?;
        Ok(state != ncclInProgress)
    }

    /// This does not wait for a thread that is using it, which will hear of any error itself.
    pub(super) fn check_async_error(&self) -> Result<()> {
        let Some(guard) = self.in_use.try_lock() else { return Ok(()) };
        self.is_ready(&self.with_guard(guard)?).map(drop)
    }

    /// Polls until NCCL has finished with the last call on each, and says whether that was in time.
    pub(super) fn wait_until_ready<'a>(
        handles: impl Iterator<Item = &'a Self> + Clone,
        timeout: Duration,
    ) -> Result<bool> {
        let pause = Pause::until(Instant::now() + timeout);
        loop {
            // Each is asked every time, as the first to fail may be the reason that others are waiting.
            let ask = |all, handle: &Self| Ok::<_, Error>(handle.is_ready(&handle.lock()?)? && all);
            if handles.clone().try_fold(true, ask)? {
                return Ok(true);
            } else if !pause.again() {
                return Ok(false);
            }
        }
    }

    /// Lets NCCL send what it still holds, and then frees it. The rank's own work has finished.
    pub(super) fn finalize(&self) {
        let finalized = self.executor.with_context(|| {
            let in_use = self.lock()?;
            // SAFETY: the communicator is live and ours.
            let result = unsafe { (self.nccl.ncclCommFinalize)(in_use.pointer) };
            drop(in_use);
            self.nccl.check("ncclCommFinalize", result)?;
            Self::wait_until_ready([self].into_iter(), SHUTDOWN_WAIT)
        });
        let is_clean = matches!(finalized, Ok(Ok(true)));
        self.end(if is_clean { self.nccl.ncclCommDestroy } else { self.nccl.ncclCommAbort });
    }

    /// Aborts on another thread, as NCCL may wait for the whole device before it returns.
    pub(super) fn abort(self: &Arc<Self>) {
        let abort = |handle: &Self| {
            handle.end(handle.nccl.ncclCommAbort);
            *handle.is_aborted.lock() = true;
            handle.aborted.notify_all();
        };
        let (handle, thread) = (self.clone(), std::thread::Builder::new());
        let spawned = thread.name("se-nccl-abort".into()).spawn(move || {
            se_base::runtime_thread::enter();
            abort(&handle);
        });
        if spawned.is_err() {
            abort(self);
        }
    }

    /// NCCL stops its launching thread as the first step of an abort, so a slow one is not waited out.
    pub(super) fn wait_until_aborted(&self) {
        self.aborted.wait_while_for(&mut self.is_aborted.lock(), |it| !*it, SHUTDOWN_WAIT);
    }

    fn end(&self, function: unsafe extern "C" fn(*mut c_void) -> u32) {
        let pointer = {
            let _in_use = self.in_use.lock();
            self.pointer.swap(null_mut(), Ordering::Relaxed)
        };
        // SAFETY: nobody else has the pointer any longer.
        let end = || _ = (!pointer.is_null()).then(|| unsafe { function(pointer) });
        // A lost device has no context to bind, but NCCL's threads and connections must still end.
        if self.executor.with_context(end).is_err() && self.executor.loss().is_some() {
            end();
        }
    }
}
