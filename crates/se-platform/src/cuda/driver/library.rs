//! Loading the driver, finding its symbols, and leaving it alone once the process exits.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use super::status;

static EXITING: AtomicBool = AtomicBool::new(false);

/// The driver's handle, which is never closed, or the loader's complaint. A failure is not kept.
pub(crate) fn load() -> Result<*mut c_void, String> {
    static HANDLE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    let mut handle = HANDLE.load(Ordering::Acquire);
    if handle.is_null() {
        // SAFETY: the name is a C string, and the driver is made to be loaded this way.
        handle = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW) };
        if handle.is_null() {
            // SAFETY: the text, if any, lasts until this thread's next call to the loader.
            let complaint = unsafe { libc::dlerror().as_ref().map(|text| CStr::from_ptr(text)) };
            return Err(complaint.unwrap_or(c"libcuda.so.1").to_string_lossy().into_owned());
        }
        HANDLE.store(handle, Ordering::Release);
    }
    Ok(handle)
}

/// Call this after `cuInit`. Exit handlers run newest first, so ours then precedes the driver's.
pub(crate) fn watch_for_exit() {
    extern "C" fn note_exit() {
        EXITING.store(true, Ordering::SeqCst);
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the handler only sets a flag.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(note_exit) });
}

/// Other threads live on while the driver is torn down, and must not enter it.
pub(super) fn unless_exiting(address: *mut c_void) -> Result<*mut c_void, u32> {
    if EXITING.load(Ordering::Relaxed) { Err(status::DEINITIALIZED) } else { Ok(address) }
}

pub(super) struct Symbol {
    /// Ends in a NUL.
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Symbol {
    pub(super) const fn new(name: &'static str) -> Self {
        assert!(CStr::from_bytes_with_nul(name.as_bytes()).is_ok());
        Self { name, address: AtomicPtr::new(null_mut()) }
    }

    /// The function, or the status to answer in its place.
    pub(super) fn address(&self) -> Result<*mut c_void, u32> {
        let address = unless_exiting(self.address.load(Ordering::Acquire))?;
        if address.is_null() { self.resolve() } else { Ok(address) }
    }

    #[cold]
    fn resolve(&self) -> Result<*mut c_void, u32> {
        let library = load().map_err(|_| status::NO_DEVICE)?;
        // SAFETY: the handle is open, and `new` checked that the name is a C string.
        let address = unsafe { libc::dlsym(library, self.name.as_ptr().cast()) };
        if address.is_null() {
            return Err(status::NOT_SUPPORTED);
        }
        self.address.store(address, Ordering::Release);
        Ok(address)
    }
}
