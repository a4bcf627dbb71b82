//! The steps that set up a question. Nothing is released: the process ends instead.

use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::driver::{OUT, Reply, address_of, cu};
use crate::run::NotRun;

pub const KERNELS: &str = include_str!("kernels.ptx");
pub const NON_BLOCKING: u32 = 1;

/// A call that has not returned after this long is taken to wait for the stalled stream.
const BLOCKED_AFTER: Duration = Duration::from_secs(2);

/// The first device, with its primary context current.
pub struct Gpu {
    pub context: u64,
    /// Not ordered against the legacy stream.
    pub stream: u64,
    pub module: u64,
    /// 256 zeroed bytes of device memory.
    pub memory: u64,
    /// Adds its second argument to the word that its first points at, once for each thread.
    pub add: u64,
}

impl Gpu {
    /// Also uses each kind of operation once, so that the driver has nothing left to load.
    pub fn open() -> Result<Self> {
        let context = bind(0)?;
        let (module, memory) = (load(KERNELS).ok()?, allocate(256)?);
        let add = cu!(cuModuleGetFunction(OUT, module, c"add")).ok()?;
        let gpu = Self { context, stream: stream()?, module, memory, add };
        cu!(cuMemsetD8Async(memory, 0, 256, gpu.stream)).ok()?;
        cu!(cuMemsetD32Async(memory, 0, 1, gpu.stream)).ok()?;
        cu!(cuMemcpyDtoDAsync_v2(memory + 128, memory, 4, gpu.stream)).ok()?;
        gpu.add(gpu.stream, 0).ok()?;
        gpu.sum()?;
        Ok(gpu)
    }

    pub fn kernel(&self, name: &CStr) -> Result<u64> {
        cu!(cuModuleGetFunction(OUT, self.module, name)).ok()
    }

    /// Queues an addition to the first word of `memory`.
    pub fn add(&self, stream: u64, value: u32) -> Reply {
        launch(self.add, stream, self.memory, value)
    }

    /// The first word of `memory`, once all work is done.
    pub fn sum(&self) -> Result<u32> {
        read(self.memory)
    }
}

/// Makes a device's primary context current.
pub fn bind(device: u32) -> Result<u64> {
    cu!(cuInit(0)).ok()?;
    let context = cu!(cuDevicePrimaryCtxRetain(OUT, device)).ok()?;
    cu!(cuCtxSetCurrent(context)).ok()?;
    Ok(context)
}

/// Of the first device.
pub fn attribute(attribute: u32) -> Result<u64> {
    cu!(cuDeviceGetAttribute(OUT, attribute, 0)).ok()
}

pub fn architecture() -> Result<u64> {
    Ok(10 * attribute(75)? + attribute(76)?)
}

pub fn require(present: bool, needs: &str) -> Result<()> {
    if present { Ok(()) } else { Err(NotRun(format!("it needs {needs}")).into()) }
}

/// The primary context of the second device. The first device's stays current.
pub fn second_context() -> Result<u64> {
    require(cu!(cuDeviceGetCount(OUT)).ok()? > 1, "2 GPUs")?;
    cu!(cuDevicePrimaryCtxRetain(OUT, 1)).ok()
}

/// Runs `body` with another context current.
pub fn within<T>(context: u64, body: impl FnOnce() -> Result<T>) -> Result<T> {
    cu!(cuCtxPushCurrent_v2(context)).ok()?;
    let result = body();
    cu!(cuCtxPopCurrent_v2(OUT)).ok()?;
    result
}

/// Runs `body` on a thread that has `context` current, or none if it is 0.
pub fn on_another_thread<T: Send>(context: u64, body: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let thread = scope.spawn(|| {
            cu!(cuCtxSetCurrent(context));
            body()
        });
        thread.join().expect("the thread does not panic")
    })
}

pub fn load(ptx: &str) -> Reply {
    cu!(cuModuleLoadData(OUT, CString::new(ptx).expect("PTX has no NUL").as_c_str()))
}

pub fn stream() -> Result<u64> {
    cu!(cuStreamCreate(OUT, NON_BLOCKING)).ok()
}

pub fn event() -> Result<u64> {
    cu!(cuEventCreate(OUT, 0)).ok()
}

/// A new event, recorded on `stream`.
pub fn record(stream: u64) -> Result<u64> {
    let event = event()?;
    cu!(cuEventRecord(event, stream)).ok().map(|_| event)
}

pub fn allocate(bytes: u64) -> Result<u64> {
    cu!(cuMemAlloc_v2(OUT, bytes)).ok()
}

/// A zeroed word of pinned memory.
pub fn pinned_word() -> Result<&'static AtomicU32> {
    const PORTABLE_AND_MAPPED: u32 = 3;
    let address = cu!(cuMemHostAlloc(OUT, 4, PORTABLE_AND_MAPPED)).ok()?;
    // SAFETY: the word is aligned and never freed.
    let word =
        unsafe { AtomicU32::from_ptr(std::ptr::with_exposed_provenance_mut(address as usize)) };
    word.store(0, Ordering::SeqCst);
    Ok(word)
}

/// Pageable memory that has its pages to itself.
pub fn pageable(bytes: usize) -> u64 {
    const PAGE: usize = 1 << 16;
    let address = vec![0u8; bytes + 2 * PAGE].leak().as_mut_ptr().expose_provenance();
    address.next_multiple_of(PAGE) as u64
}

/// A word of device memory, once all of the context's work is done.
pub fn read(address: u64) -> Result<u32> {
    cu!(cuCtxSynchronize()).ok()?;
    Ok(cu!(cuMemcpyDtoH_v2(OUT, address, 4)).ok()? as u32)
}

/// Launches one thread of a kernel of [`KERNELS`], which all take an address and a value.
pub fn launch(kernel: u64, stream: u64, address: u64, value: u32) -> Reply {
    let arguments = [address_of(&address), address_of(&value)];
    cu!(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, &arguments, 0))
}

/// Queues a host function. It is leaked, since a graph may run it again and a fault never.
pub fn host_function<F: Fn() + Send + 'static>(stream: u64, function: F) -> Reply {
    extern "C" fn call<F: Fn()>(function: &F) {
        function();
    }
    cu!(cuLaunchHostFunc(stream, call::<F> as *const () as usize, Box::leak(Box::new(function))))
}

/// Queues a stream callback, which is given the stream's status.
pub fn callback<F: Fn(u32) + Send + 'static>(stream: u64, function: F) -> Reply {
    extern "C" fn call<F: Fn(u32)>(_stream: u64, status: u32, function: &F) {
        function(status);
    }
    let function = Box::leak(Box::new(function));
    cu!(cuStreamAddCallback(stream, call::<F> as *const () as usize, function, 0))
}

/// Holds a stream back until it is opened or dropped.
pub struct Gate(&'static AtomicU32);

impl Gate {
    pub fn close(stream: u64) -> Result<Self> {
        const EQUAL: u32 = 1;
        let word = pinned_word()?;
        cu!(cuStreamWaitValue32_v2(stream, word, 1, EQUAL)).ok()?;
        Ok(Self(word))
    }

    pub fn open(&self) {
        self.0.store(1, Ordering::SeqCst);
    }

    /// Whether `call` waits for the stalled stream, in which case the gate is opened to let it end.
    pub fn blocks<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<bool> {
        let (running, returned) = mpsc::channel::<()>();
        let was_opened = &AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(move || {
                if returned.recv_timeout(BLOCKED_AFTER) == Err(RecvTimeoutError::Timeout) {
                    was_opened.store(true, Ordering::SeqCst);
                    self.open();
                }
            });
            let _running = running;
            call().map(|_| was_opened.load(Ordering::SeqCst))
        })
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
    }
}
