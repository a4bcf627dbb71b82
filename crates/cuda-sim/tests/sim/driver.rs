//! Terse access to the C API, with results as plain numbers.

use std::ffi::{CStr, CString, c_void};
use std::ops::Deref;
use std::sync::mpsc;
use std::time::Duration;
use std::{panic, ptr, thread};

use cuda_sim::{Builder, Gate, Kind, Lease};

pub const PTX: &str = concat!(include_str!("../kernels/kernels.ptx"), "\0");
pub const NON_BLOCKING: u64 = 1;
pub const POISON: u32 = u32::MAX;

/// Calls a driver function and gives its `CUresult`. Every argument of the API fits a register.
macro_rules! cu {
    ($name:ident($($argument:expr),*)) => {
        $crate::driver::call(stringify!($name), &[$($crate::driver::Word::word($argument)),*])
    };
}

/// Calls a driver function that must succeed.
macro_rules! ok {
    ($($call:tt)*) => { assert_eq!(cu!($($call)*), 0, "{}", stringify!($($call)*)) };
}

/// Calls a driver function that must succeed, and gives what it wrote through its first argument.
macro_rules! get {
    ($name:ident($($argument:expr),*)) => {{
        let mut result = 0_u64;
        ok!($name(&raw mut result $(, $argument)*));
        result
    }};
}

pub trait Word {
    fn word(self) -> u64;
}

macro_rules! words {
    ($($number:ty),*) => {$(
        impl Word for $number {
            fn word(self) -> u64 {
                self as u64
            }
        }
    )*};
}
words!(i32, u32, u64, usize);

impl<T> Word for *const T {
    fn word(self) -> u64 {
        self as u64
    }
}

impl<T> Word for *mut T {
    fn word(self) -> u64 {
        self as u64
    }
}

pub fn call(name: &str, arguments: &[u64]) -> u32 {
    let name = CString::new(name).unwrap();
    // SAFETY: the tests pass what the C API asks for, and the C calling convention ignores
    // arguments beyond a function's own.
    unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "no driver");
        let symbol = libc::dlsym(library, name.as_ptr());
        assert!(!symbol.is_null(), "no {name:?}");
        type Entry = extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u32;
        let entry: Entry = std::mem::transmute(symbol);
        let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
        entry(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), at(9), at(10))
    }
}

/// Runs a test on a lease whose first device's context is current, and fails it if it hangs or
/// leaves findings that it did not take.
pub fn on<R: Send + 'static>(options: Builder, test: impl FnOnce(&Gpu) -> R + Send + 'static) -> R {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _running = running;
        let lease = options.build().unwrap();
        ok!(cuInit(0));
        let context = get!(cuDevicePrimaryCtxRetain(lease.ordinal()));
        ok!(cuCtxSetCurrent(context));
        let gpu = Gpu { lease, context };
        let result = test(&gpu);
        gpu.assert_clean();
        result
    });
    let outcome = ended.recv_timeout(Duration::from_secs(120));
    assert_eq!(outcome, Err(mpsc::RecvTimeoutError::Disconnected), "the test hangs");
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

pub fn once(test: impl FnOnce(&Gpu) + Send + 'static) {
    on(Lease::builder().seed(0), test);
}

pub fn every_seed(test: fn(&Gpu)) {
    (0..8).for_each(|seed| on(Lease::builder().seed(seed), test));
}

pub struct Gpu {
    lease: Lease,
    pub context: u64,
}

impl Deref for Gpu {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        &self.lease
    }
}

impl Gpu {
    pub fn gate(&self, stream: u64) -> Gate {
        self.stall(raw(stream)).unwrap()
    }

    /// Takes the findings, and gives their kinds.
    pub fn kinds(&self) -> Vec<Kind> {
        self.take_findings().iter().map(|finding| finding.kind).collect()
    }
}

pub fn raw(stream: u64) -> *mut c_void {
    ptr::without_provenance_mut(stream as usize)
}

pub fn stream() -> u64 {
    get!(cuStreamCreate(NON_BLOCKING))
}

pub fn recorded(stream: u64) -> u64 {
    let event = get!(cuEventCreate(0));
    ok!(cuEventRecord(event, stream));
    event
}

/// Makes `later` wait for what is queued on `earlier`.
pub fn order(earlier: u64, later: u64) {
    let event = recorded(earlier);
    ok!(cuStreamWaitEvent(later, event, 0));
    ok!(cuEventDestroy_v2(event));
}

/// Device memory for `count` words, not yet written.
pub fn fresh(count: usize) -> u64 {
    get!(cuMemAlloc_v2(count * 4))
}

/// Device memory that every stream can rely on to hold `values`.
pub fn holding(values: &[u32]) -> u64 {
    let address = fresh(values.len());
    ok!(cuMemcpyHtoD_v2(address, values.as_ptr(), size_of_val(values)));
    ok!(cuStreamSynchronize(0));
    address
}

pub fn fill(address: u64, value: u32, count: usize, stream: u64) {
    ok!(cuMemsetD32Async(address, value, count, stream));
}

pub fn download(address: u64, count: usize, stream: u64) -> Vec<u32> {
    let mut values = vec![0_u32; count];
    ok!(cuMemcpyDtoHAsync_v2(values.as_mut_ptr(), address, count * 4, stream));
    values
}

pub fn pinned(count: usize) -> u64 {
    get!(cuMemHostAlloc(count * 4, 0))
}

pub fn peek(pinned: u64) -> u32 {
    // SAFETY: the tests pass pinned memory.
    unsafe { (pinned as *const u32).read_volatile() }
}

pub fn poke(pinned: u64, value: u32) {
    // SAFETY: the tests pass pinned memory.
    unsafe { (pinned as *mut u32).write_volatile(value) }
}

pub fn kernel(name: &CStr) -> u64 {
    get!(cuModuleGetFunction(get!(cuModuleLoadData(PTX.as_ptr())), name.as_ptr()))
}

/// Launches one block. A 32-bit parameter takes the low half of its argument.
pub fn launch(kernel: u64, threads: u32, stream: u64, arguments: &[u64]) -> u32 {
    let pointers: Vec<_> = arguments.iter().map(ptr::from_ref).collect();
    cu!(cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, stream, pointers.as_ptr(), 0))
}

pub fn host_function(stream: u64, body: impl FnOnce() + Send + 'static) {
    type Body = Box<dyn FnOnce() + Send>;
    extern "C" fn run(body: *mut Body) {
        // SAFETY: it is the box made below, and the function runs at most once.
        (unsafe { Box::from_raw(body) })();
    }
    let body = Box::into_raw(Box::new(Box::new(body) as Body));
    ok!(cuLaunchHostFunc(stream, run as *const (), body));
}
