//! The driver itself: one device, on which all work is over as soon as it is queued.
//!
//! Handles and device addresses are made up, and only pinned memory is real. A function declares its
//! parameters up to the last that it looks at, since a C caller removes the arguments itself.

#![allow(non_snake_case)]

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

const MEMORY_BYTES: usize = 16 << 30;
const PAGE_BYTES: usize = 4096;
const CONTEXT: u64 = 0x100;

/// Off while work is timed, so that threads share nothing here.
static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static CALLS: AtomicU64 = AtomicU64::new(0);
static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(1 << 40);

unsafe extern "C" {
    fn aligned_alloc(alignment: usize, bytes: usize) -> *mut c_void;
    fn free(pointer: *mut c_void);
}

fn address(bytes: usize) -> u64 {
    // Not an atomic addition, which would cost more than the rest of the call. Threads that make
    // things at once may get the same address.
    let address = NEXT_ADDRESS.load(Relaxed);
    NEXT_ADDRESS.store(address + bytes.next_multiple_of(256) as u64, Relaxed);
    address
}

fn pinned(bytes: usize) -> *mut c_void {
    // SAFETY: the size is a multiple of the alignment.
    unsafe { aligned_alloc(PAGE_BYTES, bytes.next_multiple_of(PAGE_BYTES)) }
}

fn handle() -> u64 {
    address(1)
}

fn attribute(number: i32) -> i32 {
    match number {
        // Threads of a block, in all and along each axis.
        1..=4 => 1024,
        // Blocks of a grid.
        5..=7 => i32::MAX,
        // Shared memory.
        8 | 97 => 48 << 10,
        // Stream-ordered allocation, which is cudarc's fast path.
        115 => 1,
        _ => 0,
    }
}

/// Turns counting on or off, and gives the calls that were counted since the last time.
#[unsafe(no_mangle)]
extern "C" fn null_driver_count(is_on: bool) -> u64 {
    IS_COUNTING.store(is_on, Relaxed);
    CALLS.swap(0, Relaxed)
}

/// The one call that is not counted: a real driver answers it from a thread-local.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuCtxGetCurrent(context: *mut u64) -> u32 {
    // SAFETY: the caller gives a place for the answer.
    unsafe { *context = CONTEXT };
    0
}

macro_rules! succeed {
    ($($name:ident $(($($parameters:tt)*) => $answer:expr)?,)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($($parameters)*)?) -> u32 {
            if IS_COUNTING.load(Relaxed) {
                CALLS.fetch_add(1, Relaxed);
            }
            // SAFETY: the caller keeps the real function's contract.
            $(unsafe { $answer };)?
            0
        }
    )*};
}

succeed! {
    cuInit,
    cuDriverGetVersion(version: *mut i32) => *version = 13000,
    cuDeviceGet(device: *mut i32) => *device = 0,
    cuDeviceGetAttribute(value: *mut i32, number: i32) => *value = attribute(number),
    cuDeviceGetCount(count: *mut i32) => *count = 1,
    cuDeviceGetName(name: *mut [u8; 12]) => *name = *b"null-driver\0",
    cuDeviceTotalMem_v2(bytes: *mut usize) => *bytes = MEMORY_BYTES,
    cuDevicePrimaryCtxRelease_v2,
    cuDevicePrimaryCtxRetain(context: *mut u64) => *context = CONTEXT,
    cuCtxGetApiVersion(_context: u64, version: *mut u32) => *version = 3020,
    cuCtxSynchronize,

    cuMemAlloc_v2(start: *mut u64, bytes: usize) => *start = address(bytes),
    cuMemAllocAsync(start: *mut u64, bytes: usize) => *start = address(bytes),
    cuMemAllocHost_v2(start: *mut *mut c_void, bytes: usize) => *start = pinned(bytes),
    cuMemFree_v2,
    cuMemFreeAsync,
    cuMemFreeHost(start: *mut c_void) => free(start),
    cuMemHostAlloc(start: *mut *mut c_void, bytes: usize) => *start = pinned(bytes),
    cuMemcpyDtoDAsync_v2,
    cuMemcpyDtoHAsync_v2,
    cuMemcpyHtoDAsync_v2,
    cuMemsetD8Async,
    cuMemsetD16Async,
    cuMemsetD32Async,

    cuStreamCreate(stream: *mut u64) => *stream = handle(),
    cuStreamCreateWithPriority(stream: *mut u64) => *stream = handle(),
    cuStreamDestroy_v2,
    cuStreamQuery,
    cuStreamSynchronize,
    cuStreamWaitEvent,
    cuThreadExchangeStreamCaptureMode,
    cuEventCreate(event: *mut u64) => *event = handle(),
    cuEventDestroy_v2,
    cuEventElapsedTime(milliseconds: *mut f32) => *milliseconds = 0.0,
    cuEventQuery,
    cuEventRecord,
    cuEventSynchronize,

    cuFuncGetAttribute(value: *mut i32) => *value = 0,
    cuLaunchKernel,
    cuModuleGetFunction(function: *mut u64) => *function = handle(),
    cuModuleLoadData(module: *mut u64) => *module = handle(),
    cuModuleLoadDataEx(module: *mut u64) => *module = handle(),
    cuModuleUnload,

    cuGraphAddKernelNode(node: *mut u64) => *node = handle(),
    cuGraphAddMemcpyNode(node: *mut u64) => *node = handle(),
    cuGraphAddMemsetNode(node: *mut u64) => *node = handle(),
    cuGraphCreate(graph: *mut u64) => *graph = handle(),
    cuGraphDestroy,
    cuGraphExecDestroy,
    cuGraphInstantiateWithFlags(graph: *mut u64) => *graph = handle(),
    cuGraphLaunch,
    cuGraphUpload,
    cuStreamBeginCapture_v2,
    cuStreamEndCapture(_stream: u64, graph: *mut u64) => *graph = handle(),
    cuStreamIsCapturing(_stream: u64, status: *mut u32) => *status = 0,
}
