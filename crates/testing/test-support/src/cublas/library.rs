//! A stand-in for `libcublas.so.13`, built by itself. It keeps cuBLAS's documented rules, and
//! multiplies with a kernel through whichever driver is loaded.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

type Pointer = *mut c_void;

const PTX: &str = concat!(include_str!("gemm.ptx"), "\0");
const NOT_INITIALIZED: u32 = 1;
const INVALID_VALUE: u32 = 7;
const EXECUTION_FAILED: u32 = 13;
const NOT_SUPPORTED: u32 = 15;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: i32) -> Pointer;
    fn dlsym(library: Pointer, name: *const c_char) -> Pointer;
}

/// Calls the driver, and says whether it succeeded.
macro_rules! driver {
    ($name:literal $(, $argument:expr => $type:ty)*) => {{
        let symbol = dlsym(dlopen(c"libcuda.so.1".as_ptr(), 2), $name.as_ptr());
        std::mem::transmute::<Pointer, extern "C" fn($($type),*) -> u32>(symbol)($($argument),*) == 0
    }};
}

struct Handle {
    module: Pointer,
    kernel: Pointer,
    stream: Pointer,
    workspace_end: Pointer,
}

#[repr(C)]
struct Matrix {
    start: Pointer,
    data_type: i64,
    strides: [i64; 3],
}

/// Nothing, if the leading dimension is too short for a matrix of this size.
fn matrix(start: Pointer, data_type: u32, operation: u32, size: [i32; 2], leading: i32, batch: i64) -> Option<Matrix> {
    let (stored_rows, strides) = match operation {
        0 => (size[0], [1, leading.into(), batch]),
        _ => (size[1], [leading.into(), 1, batch]),
    };
    (leading >= stored_rows.max(1) && !start.is_null()).then_some(Matrix { start, data_type: data_type.into(), strides })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasCreate_v2(handle: &mut *mut Handle) -> u32 {
    let (mut module, mut kernel) = (null_mut(), null_mut());
    // SAFETY: these are the driver's signatures.
    let is_loaded = unsafe {
        driver!(c"cuModuleLoadData", &mut module => &mut Pointer, PTX.as_ptr() => *const u8)
            && driver!(c"cuModuleGetFunction", &mut kernel => &mut Pointer, module => Pointer, c"gemm".as_ptr() => *const c_char)
    };
    if !is_loaded {
        return NOT_INITIALIZED;
    }
    *handle = Box::into_raw(Box::new(Handle { module, kernel, stream: null_mut(), workspace_end: null_mut() }));
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasDestroy_v2(handle: Box<Handle>) -> u32 {
    // SAFETY: these are the driver's signatures.
    unsafe { _ = (driver!(c"cuCtxSynchronize"), driver!(c"cuModuleUnload", handle.module => Pointer)) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStatusName(status: u32) -> *const c_char {
    let name: &CStr = match status {
        NOT_INITIALIZED => c"CUBLAS_STATUS_NOT_INITIALIZED",
        INVALID_VALUE => c"CUBLAS_STATUS_INVALID_VALUE",
        EXECUTION_FAILED => c"CUBLAS_STATUS_EXECUTION_FAILED",
        _ => c"CUBLAS_STATUS_NOT_SUPPORTED",
    };
    name.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetMathMode(_: &mut Handle, _mode: u32) -> u32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetStream_v2(handle: &mut Handle, stream: Pointer) -> u32 {
    (handle.stream, handle.workspace_end) = (stream, null_mut());
    0
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetWorkspace_v2(handle: &mut Handle, workspace: Pointer, bytes: usize) -> u32 {
    handle.workspace_end = workspace.wrapping_byte_add(bytes);
    if workspace.addr() % 256 == 0 { 0 } else { INVALID_VALUE }
}

#[unsafe(no_mangle)]
#[rustfmt::skip]
unsafe extern "C" fn cublasGemmEx(
    handle: &mut Handle, a_operation: u32, b_operation: u32, m: i32, n: i32, k: i32, alpha: Pointer,
    a: Pointer, a_type: u32, lda: i32, b: Pointer, b_type: u32, ldb: i32, beta: Pointer,
    c: Pointer, c_type: u32, ldc: i32, compute: u32, algorithm: i32,
) -> u32 {
    // SAFETY: the caller keeps cuBLAS's contract.
    unsafe {
        cublasGemmStridedBatchedEx(
            handle, a_operation, b_operation, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0,
            beta, c, c_type, ldc, 0, 1, compute, algorithm,
        )
    }
}

#[unsafe(no_mangle)]
#[rustfmt::skip]
unsafe extern "C" fn cublasGemmStridedBatchedEx(
    handle: &mut Handle, a_operation: u32, b_operation: u32, m: i32, n: i32, k: i32, alpha: Pointer,
    a: Pointer, a_type: u32, lda: i32, a_stride: i64, b: Pointer, b_type: u32, ldb: i32, b_stride: i64,
    beta: Pointer, c: Pointer, c_type: u32, ldc: i32, c_stride: i64, batch: i32, compute: u32, _algorithm: i32,
) -> u32 {
    let (Some(a), Some(b), Some(c)) = (
        matrix(a, a_type, a_operation, [m, k], lda, a_stride),
        matrix(b, b_type, b_operation, [k, n], ldb, b_stride),
        matrix(c, c_type, 0, [m, n], ldc, c_stride),
    ) else {
        return INVALID_VALUE;
    };
    // SAFETY: the caller keeps cuBLAS's contract, and these are the driver's and the kernel's signatures.
    unsafe {
        // The rows of cuBLAS's table of types that have sums in f32 (68) or f64 (70).
        let [alpha, beta] = match (compute, a_type, c_type) {
            _ if a_type != b_type || handle.workspace_end.is_null() => return NOT_SUPPORTED,
            (68, 0 | 2 | 14, 0) | (68, 2, 2) | (68, 14, 14) => [alpha, beta].map(|it| f64::from(*it.cast::<f32>())),
            (70, 1, 1) => [alpha, beta].map(|it| *it.cast::<f64>()),
            _ => return NOT_SUPPORTED,
        };
        let parameters: [*const c_void; 7] = [
            (&raw const a).cast(), (&raw const b).cast(), (&raw const c).cast(), (&raw const k).cast(),
            (&raw const alpha).cast(), (&raw const beta).cast(), (&raw const handle.workspace_end).cast(),
        ];
        let is_queued = driver!(
            c"cuLaunchKernel", handle.kernel => Pointer, n => i32, batch => i32, 1 => i32, m => i32, 1 => i32, 1 => i32,
            0 => u32, handle.stream => Pointer, parameters.as_ptr() => *const *const c_void, null_mut() => Pointer
        );
        if is_queued { 0 } else { EXECUTION_FAILED }
    }
}
