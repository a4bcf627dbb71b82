//! Stalling a stream until the test says so.

use std::ffi::c_void;
use std::fmt;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use se_platform::{DeviceAddress, PinnedMemory, RawStream, Result, StreamExecutor};

use crate::run::not_run;

/// Holds a stream back until it is opened or dropped, on any thread.
#[must_use = "a gate opens when it is dropped"]
pub struct Gate {
    _opens_on_drop: Box<dyn Send + Sync>,
}

impl Gate {
    pub(crate) fn new(opens_on_drop: impl Send + Sync + 'static) -> Self {
        Self { _opens_on_drop: Box::new(opens_on_drop) }
    }

    pub(crate) fn in_host_function(stream: &RawStream) -> Result<Self> {
        let (closed, opened) = mpsc::channel::<()>();
        let wait = move |_| {
            let _ = opened.recv();
            Ok(())
        };
        // SAFETY: the function calls no driver, and waits only for the test.
        unsafe { stream.call_host(wait) }.map(|()| Self::new(closed))
    }

    /// Lets the work run.
    pub fn open(self) {}
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").finish_non_exhaustive()
    }
}

const FLAG_COUNT: usize = 1 << 16;

/// Words of pinned memory that streams of the machine's driver wait on. A driver may run host
/// functions one at a time, so gates made of those could not be opened in any order.
#[derive(Debug)]
pub(crate) struct Flags {
    memory: Arc<PinnedMemory>,
    used: AtomicUsize,
    /// One further reference for each closed gate that had to be a host function.
    host_functions: Arc<()>,
}

impl Flags {
    pub(crate) fn new(executor: &StreamExecutor) -> Self {
        let memory = executor.allocate_pinned(FLAG_COUNT * 4).expect("pinned memory for gates");
        Self { memory: Arc::new(memory), used: AtomicUsize::new(0), host_functions: Arc::new(()) }
    }

    #[track_caller]
    pub(crate) fn stall(&self, stream: &RawStream, handle: *mut c_void) -> Gate {
        let index = self.used.fetch_add(1, Ordering::Relaxed);
        assert!(index < FLAG_COUNT, "a test has at most {FLAG_COUNT} gates");
        let address = self.memory.address().offset(index * 4);
        // This also gives the thread a current context.
        stream.is_idle().expect("a healthy stream");
        if wait_until_set(handle, address) {
            return Gate::new(Flag { address, _memory: self.memory.clone() });
        }
        if Arc::strong_count(&self.host_functions) > 1 {
            not_run("it closes two gates at once, and the driver has no cuStreamWaitValue32");
        }
        Gate::new((
            self.host_functions.clone(),
            Gate::in_host_function(stream).expect("a healthy stream"),
        ))
    }
}

/// Whether the driver queued the wait.
fn wait_until_set(stream: *mut c_void, flag: DeviceAddress) -> bool {
    type WaitValue = unsafe extern "C" fn(*mut c_void, u64, u32, u32) -> u32;
    const EQUAL: u32 = 1;
    // SAFETY: the driver is loaded already, and that is the signature of its function.
    unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
        let symbol = libc::dlsym(driver, c"cuStreamWaitValue32_v2".as_ptr());
        std::mem::transmute::<*mut c_void, Option<WaitValue>>(symbol)
            .is_some_and(|wait| wait(stream, flag.get(), 1, EQUAL) == 0)
    }
}

struct Flag {
    address: DeviceAddress,
    _memory: Arc<PinnedMemory>,
}

impl Drop for Flag {
    fn drop(&mut self) {
        // SAFETY: the word is aligned, kept alive by `_memory`, and no other gate's.
        unsafe { AtomicU32::from_ptr(self.address.as_ptr().cast()) }.store(1, Ordering::SeqCst);
    }
}

#[cfg(all(test, feature = "cuda"))]
mod tests {
    use se_platform::{Platform, Priority};

    use super::*;

    #[test]
    fn the_gates_of_a_gpu_open_in_any_order_and_need_no_host_function() {
        crate::watchdog(|| {
            let lease = cuda_sim::Lease::builder()
                .without_mode(cuda_sim::Mode::SharedQueue)
                .build()
                .unwrap();
            let device = Platform::cuda().unwrap().executor(lease.ordinal()).unwrap();
            let flags = Flags::new(&device);
            let [(first, first_gate), (second, second_gate)] = [(); 2].map(|()| {
                let stream = device.create_stream(Priority::Normal).unwrap();
                let gate = flags.stall(&stream, stream.native_handle().unwrap());
                assert_eq!(lease.calls().count("cuStreamAddCallback"), 0);
                (stream, gate)
            });
            second_gate.open();
            second.synchronize().unwrap();
            assert!(!first.is_idle().unwrap());
            first_gate.open();
            first.synchronize().unwrap();
            lease.assert_clean();
        });
    }
}
