//! A reference to a device's primary context, and calling the driver within it.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cust::sys::{CUcontext, CUdevice, CUstreamCaptureMode};

use super::captures::Captures;
use super::driver::status::{self, CONTEXT_IS_DESTROYED, DEINITIALIZED, NOT_READY, SUCCESS};
use super::{driver, release};
use crate::{Error, Result, Status};

/// A driver's opaque handle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Handle<T>(pub(super) T);

// SAFETY: the driver takes its handles from any thread, and we never follow them.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

thread_local! {
    /// The context that we bound because the thread had none, and left bound.
    static LEFT_BOUND: Cell<CUcontext> = const { Cell::new(null_mut()) };
}

/// The part of a context that host functions may hold, since dropping it calls no driver.
pub(super) struct ContextHealth {
    ordinal: usize,
    loss: OnceLock<Error>,
    pub(super) unfinished_host_functions: AtomicUsize,
}

impl ContextHealth {
    /// The context's first fault, if it has had one.
    pub(super) fn loss(&self) -> Option<&Error> {
        self.loss.get()
    }

    pub(super) fn check(&self) -> Result<()> {
        self.loss().cloned().map_or(Ok(()), Err)
    }

    /// Describes a failed call, and keeps the first status that ruins the context.
    #[cold]
    pub(super) fn error(&self, call: &str, status: u32) -> Error {
        let error = status::error(call, status);
        if !status::is_fatal_from(call, status) {
            return error;
        }
        let first = || error.context(format_args!("cuda:{} has failed", self.ordinal));
        self.loss.get_or_init(first).clone()
    }
}

/// Everything made in a context holds this, as the last release destroys the context.
pub(super) struct Context {
    pub(super) device: CUdevice,
    pub(super) handle: Handle<CUcontext>,
    pub(super) health: Arc<ContextHealth>,
    pub(super) captures: Captures,
}

impl Context {
    pub(super) fn retain(ordinal: usize, device: CUdevice) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the driver writes one handle.
        match unsafe { driver::cuDevicePrimaryCtxRetain(&mut handle, device) } {
            SUCCESS => {}
            failure => return Err(status::error("cuDevicePrimaryCtxRetain", failure)),
        }
        let health =
            ContextHealth { ordinal, loss: OnceLock::new(), unfinished_host_functions: 0.into() };
        Ok(Self {
            device,
            handle: Handle(handle),
            health: Arc::new(health),
            captures: Captures::default(),
        })
    }

    /// False once other code has destroyed the context under us.
    pub(super) fn exists(&self) -> bool {
        // SAFETY: a primary context's handle stays valid, and the driver writes one number.
        let status = unsafe { driver::cuCtxGetApiVersion(self.handle.0, &mut 0) };
        // The header lists the first for this call, and the second for any use of such a context.
        ![status::INVALID_CONTEXT, CONTEXT_IS_DESTROYED].contains(&status)
    }

    /// Runs `call` with this context current, and gives its status or that of a failed binding.
    pub(super) fn status_of(&self, call: impl FnOnce() -> u32) -> u32 {
        let mut current = null_mut();
        // SAFETY: the driver writes one handle.
        match unsafe { driver::cuCtxGetCurrent(&mut current) } {
            SUCCESS if current == self.handle.0 => call(),
            SUCCESS => match self.bind() {
                SUCCESS => {
                    let _restore = Restore { ours: self.handle.0, callers: current };
                    call()
                }
                failure => failure,
            },
            failure => failure,
        }
    }

    #[cold]
    fn bind(&self) -> u32 {
        // A new thread has no context, so this comes before any other call that it makes. Our own threads
        // must not spoil a capture that other code has begun in global mode. A caller's keeps its mode.
        if se_base::runtime_thread::is_current() {
            let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
            // SAFETY: the driver swaps one number.
            retry_once(|| unsafe {
                driver::cuThreadExchangeStreamCaptureMode((&raw mut mode).cast())
            });
        }
        // SAFETY: we hold a reference to our context.
        unsafe { driver::cuCtxSetCurrent(self.handle.0) }
    }

    pub(super) fn call(&self, name: &str, call: impl FnOnce() -> u32) -> Result<()> {
        self.health.check()?;
        self.check(name, self.status_of(call))
    }

    /// For a call that names another context too, and so may report a fault that is not this one's.
    pub(super) fn call_across(
        &self,
        other: &Self,
        name: &str,
        call: impl FnOnce() -> u32,
    ) -> Result<()> {
        self.health.check()?;
        other.health.check()?;
        let status = self.status_of(call);
        if status::is_fatal(status) {
            self.look_for_fault(name)?;
            return other.check(name, status);
        }
        self.check(name, status)
    }

    /// Asks the driver whether a fault has ruined the context, and reports one as met by `name`.
    pub(super) fn look_for_fault(&self, name: &str) -> Result<()> {
        self.health.check()?;
        // SAFETY: the driver writes two numbers.
        match self.status_of(|| unsafe { driver::cuMemGetInfo_v2(&mut 0, &mut 0) }) {
            status if status::is_fatal(status) => self.check(name, status),
            _ => Ok(()),
        }
    }

    pub(super) fn check(&self, name: &str, status: u32) -> Result<()> {
        if status == SUCCESS { Ok(()) } else { Err(self.health.error(name, status)) }
    }

    /// For calls that answer "not ready" while work is running.
    pub(super) fn poll(&self, name: &str, call: impl FnOnce() -> u32) -> Result<bool> {
        self.health.check()?;
        match self.status_of(call) {
            SUCCESS => Ok(true),
            NOT_READY => Ok(false),
            failure => Err(self.health.error(name, failure)),
        }
    }

    /// Makes a query of queued work.
    pub(super) fn query(&self, name: &str, call: impl FnOnce() -> u32) -> Result<Status> {
        match self.poll(name, call) {
            Ok(is_done) => Ok(if is_done { Status::Done } else { Status::Pending }),
            Err(error) => self.status_if_lost().ok_or(error),
        }
    }

    /// Makes a call that waits for queued work.
    pub(super) fn wait(&self, name: &str, call: impl FnOnce() -> u32) -> Result<Status> {
        let Err(error) = self.call(name, call) else { return Ok(Status::Done) };
        loop {
            match self.status_if_lost() {
                Some(Status::Pending) => std::thread::sleep(Duration::from_micros(200)),
                status => return status.ok_or(error),
            }
        }
    }

    /// A fault stops the device at once, but host functions still run, and may touch memory.
    fn status_if_lost(&self) -> Option<Status> {
        let loss = self.health.loss()?;
        let will_run = loss.driver_code() != Some(CONTEXT_IS_DESTROYED)
            && self.health.unfinished_host_functions.load(Ordering::Acquire) > 0;
        Some(if will_run { Status::Pending } else { Status::Lost(loss.clone()) })
    }

    /// For giving things back, where there is nobody to report to.
    pub(super) fn dispose(&self, mut call: impl FnMut() -> u32) {
        retry_once(|| self.status_of(&mut call));
    }

    fn release(&self) {
        if LEFT_BOUND.get() == self.handle.0 {
            LEFT_BOUND.set(null_mut());
            let mut current = null_mut();
            // SAFETY: the driver writes one handle, and null unbinds.
            retry_once(|| unsafe {
                match driver::cuCtxGetCurrent(&mut current) {
                    SUCCESS if current == self.handle.0 => driver::cuCtxSetCurrent(null_mut()),
                    status => status,
                }
            });
        }
        // Otherwise the device may have a new primary context, which is not ours to release.
        if self.exists() {
            // SAFETY: this matches our retain, and nothing of ours is left in the context.
            retry_once(|| unsafe { driver::cuDevicePrimaryCtxRelease_v2(self.device) });
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.health.unfinished_host_functions.load(Ordering::Acquire) == 0 {
            return self.release();
        }
        // Releasing now could cancel host functions, which are promised to run, or wait for them.
        let copy = Self {
            device: self.device,
            handle: self.handle,
            health: self.health.clone(),
            captures: Captures::default(),
        };
        let copy = std::mem::ManuallyDrop::new(copy);
        release::spawn(self.device, move || {
            // Not `cuCtxSynchronize`, which would spoil any capture in the context.
            while copy.health.unfinished_host_functions.load(Ordering::Acquire) > 0 && copy.exists()
            {
                std::thread::sleep(Duration::from_millis(1));
            }
            copy.health.unfinished_host_functions.store(0, Ordering::Release);
            drop(std::mem::ManuallyDrop::into_inner(copy));
        });
    }
}

/// Gives a thread its own context back, also when foreign code panics.
struct Restore {
    ours: CUcontext,
    callers: CUcontext,
}

impl Drop for Restore {
    fn drop(&mut self) {
        if self.callers.is_null() {
            // Unbinding would double the driver calls of every thread that only uses this runtime.
            LEFT_BOUND.set(self.ours);
        } else {
            // SAFETY: the driver gave us that handle before the call.
            retry_once(|| unsafe { driver::cuCtxSetCurrent(self.callers) });
        }
    }
}

/// Gives a call that cannot report its failure a second try, unless that is sure to fail too.
fn retry_once(mut call: impl FnMut() -> u32) -> u32 {
    match call() {
        status @ (SUCCESS | DEINITIALIZED) => status,
        status if status::is_fatal(status) => status,
        _ => call(),
    }
}
