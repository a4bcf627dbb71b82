//! A reference to a device's primary context, and calling the driver within it.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use cust::sys::{CUcontext, CUdevice, CUstreamCaptureMode};

use super::driver;
use super::driver::status::{self, CONTEXT_IS_DESTROYED, DEINITIALIZED, NOT_READY, SUCCESS};
use crate::{Error, Result};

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

/// The part of a context that callbacks may hold, since dropping it calls no driver.
pub(super) struct Ledger {
    ordinal: usize,
    fault: OnceLock<Error>,
    pub(super) pending_callbacks: AtomicUsize,
}

impl Ledger {
    /// The context's first fault, if it has had one.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    #[cold]
    pub(super) fn error(&self, call: &str, status: u32) -> Error {
        let error = status::error(call, status);
        if !status::is_fatal(status) {
            return error;
        }
        let first = || error.context(format_args!("cuda:{} has failed", self.ordinal)).at_step(0);
        self.fault.get_or_init(first).clone()
    }
}

/// Everything made in a context holds this, as the last release destroys the context.
pub(super) struct Context {
    pub(super) device: CUdevice,
    pub(super) handle: Handle<CUcontext>,
    pub(super) ledger: Arc<Ledger>,
}

impl Context {
    pub(super) fn retain(ordinal: usize, device: CUdevice) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the driver writes one handle.
        match unsafe { driver::cuDevicePrimaryCtxRetain(&mut handle, device) } {
            SUCCESS => {}
            failure => return Err(status::error("cuDevicePrimaryCtxRetain", failure)),
        }
        let ledger = Ledger { ordinal, fault: OnceLock::new(), pending_callbacks: 0.into() };
        Ok(Self { device, handle: Handle(handle), ledger: Arc::new(ledger) })
    }

    /// False once other code has destroyed the context under us.
    pub(super) fn exists(&self) -> bool {
        // SAFETY: a primary context's handle stays valid, and the driver writes one number.
        unsafe { driver::cuCtxGetApiVersion(self.handle.0, &mut 0) != CONTEXT_IS_DESTROYED }
    }

    /// Runs `call` with this context current, and gives its status or that of a failed binding.
    #[inline(always)]
    pub(super) fn status_of(&self, call: impl FnOnce() -> u32) -> u32 {
        let mut current = null_mut();
        // SAFETY: the driver writes one handle.
        match unsafe { driver::cuCtxGetCurrent(&mut current) } {
            SUCCESS if current == self.handle.0 => call(),
            SUCCESS => match self.bind() {
                SUCCESS => {
                    let status = call();
                    self.restore(current);
                    status
                }
                failure => failure,
            },
            failure => failure,
        }
    }

    #[cold]
    fn bind(&self) -> u32 {
        // SAFETY: we hold a reference to our context.
        unsafe { driver::cuCtxSetCurrent(self.handle.0) }
    }

    #[cold]
    fn restore(&self, callers: CUcontext) {
        if callers.is_null() {
            // Unbinding would double the driver calls of every thread that only uses this runtime.
            LEFT_BOUND.set(self.handle.0);
        } else {
            // SAFETY: the driver gave us that handle a moment ago.
            insist(|| unsafe { driver::cuCtxSetCurrent(callers) });
        }
    }

    #[inline(always)]
    pub(super) fn call(&self, name: &str, call: impl FnOnce() -> u32) -> Result<()> {
        self.ledger.check()?;
        self.check(name, self.status_of(call))
    }

    #[inline]
    pub(super) fn check(&self, name: &str, status: u32) -> Result<()> {
        if status == SUCCESS { Ok(()) } else { Err(self.ledger.error(name, status)) }
    }

    /// For calls that answer "not ready" while work is running.
    pub(super) fn poll(&self, name: &str, call: impl FnOnce() -> u32) -> Result<bool> {
        self.ledger.check()?;
        match self.status_of(call) {
            SUCCESS => Ok(true),
            NOT_READY => Ok(false),
            failure => Err(self.ledger.error(name, failure)),
        }
    }

    /// Asks the driver whether the context has faulted, without waiting.
    pub(super) fn probe(&self) -> Result<()> {
        // SAFETY: every context has a default stream.
        self.poll("cuStreamQuery", || unsafe { driver::cuStreamQuery(null_mut()) }).map(drop)
    }

    /// For giving things back, where there is nobody to report to.
    pub(super) fn dispose(&self, mut call: impl FnMut() -> u32) {
        let status = insist(|| self.status_of(&mut call));
        if status::is_fatal(status) {
            self.ledger.error("releasing a resource", status);
        }
    }

    fn release(&self) {
        if LEFT_BOUND.get() == self.handle.0 {
            LEFT_BOUND.set(null_mut());
            let mut current = null_mut();
            // SAFETY: the driver writes one handle, and null unbinds.
            insist(|| unsafe {
                match driver::cuCtxGetCurrent(&mut current) {
                    SUCCESS if current == self.handle.0 => driver::cuCtxSetCurrent(null_mut()),
                    status => status,
                }
            });
        }
        // Otherwise the device may have a new primary context, which is not ours to release.
        if self.exists() {
            // SAFETY: this matches our retain, and nothing of ours is left in the context.
            insist(|| unsafe { driver::cuDevicePrimaryCtxRelease_v2(self.device) });
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.ledger.pending_callbacks.load(Ordering::Acquire) == 0 {
            return self.release();
        }
        // Releasing now could cancel host functions, which are promised to run, or wait for them.
        let heir = Self { device: self.device, handle: self.handle, ledger: self.ledger.clone() };
        let heir = std::mem::ManuallyDrop::new(heir);
        // Without a thread the reference stays, which is harmless.
        let _ = std::thread::Builder::new().name("se-cuda-release".into()).spawn(move || {
            // SAFETY: the call takes no arguments.
            heir.dispose(|| unsafe { driver::cuCtxSynchronize() });
            heir.ledger.pending_callbacks.store(0, Ordering::Release);
            drop(std::mem::ManuallyDrop::into_inner(heir));
        });
    }
}

thread_local! {
    static IS_RELAXED: Cell<bool> = const { Cell::new(false) };
}

/// Runs a call that would otherwise spoil any capture that other code has begun in global mode.
///
/// Only our own threads are exempted, once and for good. A caller's thread keeps its mode.
pub(super) fn despite_captures(call: impl FnOnce() -> u32) -> u32 {
    if se_base::completion_thread::is_current() && !IS_RELAXED.get() {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        // SAFETY: the driver swaps one number.
        let status = unsafe { driver::cuThreadExchangeStreamCaptureMode((&raw mut mode).cast()) };
        IS_RELAXED.set(status == SUCCESS);
    }
    call()
}

/// Gives a call that cannot report its failure a second try, unless that is sure to fail too.
fn insist(mut call: impl FnMut() -> u32) -> u32 {
    match call() {
        status @ (SUCCESS | DEINITIALIZED) => status,
        status if status::is_fatal(status) => status,
        _ => call(),
    }
}
