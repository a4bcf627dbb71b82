//! cuBLAS's handles, and row-major products in its column-major terms.

use std::ffi::{CStr, c_void};
use std::ptr::{null_mut, without_provenance_mut};

use se_base::sync::Mutex;

use super::functions::*;
use super::gemm::{Gemm, RawGemm};
use crate::{Code, DeviceAddress, ElementType, Error, RawStream, Result, StreamExecutor};

pub(super) struct Cublas {
    functions: &'static Functions,
    executor: StreamExecutor,
    /// A handle holds the stream of a call, so each caller takes one. Under one lock, a call that
    /// blocks on a full stream would hold up all the others.
    idle: Mutex<Vec<Handle>>,
}

struct Handle(*mut c_void);

// SAFETY: cuBLAS takes a handle from any thread, and only one has it at a time.
unsafe impl Send for Handle {}

impl Cublas {
    pub(super) fn new(executor: &StreamExecutor) -> Result<Self> {
        start_newest(|functions| {
            let cublas = Self { functions, executor: executor.clone(), idle: Mutex::default() };
            cublas.with_handle(|_| Ok(())).map(|()| cublas)
        })
    }

    /// # Safety
    /// As [`super::RawBlas::gemm`], with the workspace's size.
    pub(super) unsafe fn gemm(
        &self,
        stream: &RawStream,
        product: RawGemm,
        (workspace, bytes): (DeviceAddress, usize),
    ) -> Result<()> {
        let (functions, stream) = (self.functions, stream.handle_for("cuBLAS")?);
        // SAFETY: the handle is this thread's alone, and the caller vouches for the rest.
        self.with_handle(|handle| unsafe {
            self.check("cublasSetStream", (functions.cublasSetStream_v2)(handle, stream))?;
            // Second, since setting the stream goes back to the handle's own workspace, which streams
            // and graphs would share.
            let status = (functions.cublasSetWorkspace_v2)(handle, pointer(workspace), bytes);
            self.check("cublasSetWorkspace", status)?;
            self.multiply(handle, product)
        })
    }

    /// To cuBLAS a row-major matrix is its own transpose, so it is asked for `c' = b' * a'`.
    ///
    /// # Safety
    /// As [`Self::gemm`], and the handle has its stream and workspace.
    unsafe fn multiply(&self, handle: *mut c_void, product: RawGemm) -> Result<()> {
        let RawGemm { gemm, input, output, addresses } = product;
        let Gemm { alpha, beta, .. } = gemm;
        let [m, n, k, batch] = [gemm.m, gemm.n, gemm.k, gemm.batch].map(|it| it as i32);
        let [a, b, c] = addresses.map(pointer);
        // With no elements they are not read, but must not be null.
        let (a, b) = if k == 0 { (c, c) } else { (a, b) };
        let stored = |is_transposed, rows: i32, columns: i32| match is_transposed {
            true => (CUBLAS_OP_T, rows.max(1)),
            false => (CUBLAS_OP_N, columns.max(1)),
        };
        let (a_operation, lda) = stored(gemm.is_a_transposed, m, k);
        let (b_operation, ldb) = stored(gemm.is_b_transposed, k, n);
        let narrow = [alpha as f32, beta as f32];
        let (compute, alpha, beta) = match input {
            ElementType::F64 => {
                (CUBLAS_COMPUTE_64F, (&raw const alpha).cast(), (&raw const beta).cast())
            }
            _ => (CUBLAS_COMPUTE_32F, (&raw const narrow[0]).cast(), (&raw const narrow[1]).cast()),
        };
        let (input, output) = (data_type(input), data_type(output));
        let size = |rows, columns| i64::from(rows) * i64::from(columns);
        #[rustfmt::skip]
        // SAFETY: the caller's contract. The two factors are read before the call returns.
        let (name, status) = unsafe {
            match batch {
                1 => ("cublasGemmEx", (self.functions.cublasGemmEx)(
                    handle, b_operation, a_operation, n, m, k,
                    alpha, b, input, ldb, a, input, lda,
                    beta, c, output, n,
                    compute, CUBLAS_GEMM_DEFAULT,
                )),
                _ => ("cublasGemmStridedBatchedEx", (self.functions.cublasGemmStridedBatchedEx)(
                    handle, b_operation, a_operation, n, m, k,
                    alpha, b, input, ldb, size(k, n), a, input, lda, size(m, k),
                    beta, c, output, n, size(m, n),
                    batch, compute, CUBLAS_GEMM_DEFAULT,
                )),
            }
        };
        self.check(name, status)
    }

    /// Calls `work` with a handle of its own, and the device's context current.
    fn with_handle(&self, work: impl FnOnce(*mut c_void) -> Result<()>) -> Result<()> {
        self.executor.with_context(|| {
            let idle = self.idle.lock().pop();
            let handle = idle.map_or_else(|| self.create_handle(), Ok)?;
            // Sums stay in f32 even where cuBLAS splits them and the result is narrower.
            let mode = CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
            // SAFETY: the handle is live, and this thread's alone.
            let status = unsafe { (self.functions.cublasSetMathMode)(handle.0, mode) };
            let outcome = self.check("cublasSetMathMode", status).and_then(|()| work(handle.0));
            self.idle.lock().push(handle);
            outcome
        })?
    }

    fn create_handle(&self) -> Result<Handle> {
        let mut handle = null_mut();
        // SAFETY: it writes one handle.
        let status = unsafe { (self.functions.cublasCreate_v2)(&mut handle) };
        self.check("cublasCreate", status).map(|()| Handle(handle))
    }

    fn check(&self, call: &str, status: u32) -> Result<()> {
        let (code, hint) = match status {
            CUBLAS_STATUS_SUCCESS => return Ok(()),
            CUBLAS_STATUS_NOT_INITIALIZED => (
                Code::Unavailable,
                ": the driver may be older than this cuBLAS, or the device full",
            ),
            CUBLAS_STATUS_ALLOC_FAILED => (Code::ResourceExhausted, ""),
            CUBLAS_STATUS_INVALID_VALUE => (Code::InvalidArgument, ""),
            CUBLAS_STATUS_ARCH_MISMATCH | CUBLAS_STATUS_NOT_SUPPORTED => (Code::Unimplemented, ""),
            _ => (Code::Internal, ""),
        };
        // SAFETY: it gives a static C string for any status.
        let name = unsafe { CStr::from_ptr((self.functions.cublasGetStatusName)(status)) };
        let (name, device) = (name.to_string_lossy(), &self.executor);
        Err(Error::new(code, format!("{call} on {device} gave {name} ({status}){hint}")))
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        let handles = std::mem::take(self.idle.get_mut());
        if !handles.is_empty() && self.executor.check_process().is_ok() {
            let (functions, executor) = (self.functions, self.executor.clone());
            self.executor.drop_in_background(Retired { functions, executor, handles });
        }
    }
}

/// Handles that work may still be using.
struct Retired {
    functions: &'static Functions,
    executor: StreamExecutor,
    handles: Vec<Handle>,
}

impl Drop for Retired {
    fn drop(&mut self) {
        // Destroying one waits for the device too, but would spoil a capture, which this waits out.
        if self.executor.synchronize().is_err() && self.executor.loss().is_none() {
            return;
        }
        let _ = self.executor.with_context(|| {
            for Handle(handle) in &self.handles {
                // SAFETY: nobody else has the handle, and its work has stopped.
                unsafe { (self.functions.cublasDestroy_v2)(*handle) };
            }
        });
    }
}

fn pointer(address: DeviceAddress) -> *mut c_void {
    without_provenance_mut(address.get() as usize)
}

fn data_type(element: ElementType) -> u32 {
    match element {
        ElementType::F16 => CUDA_R_16F,
        ElementType::Bf16 => CUDA_R_16BF,
        ElementType::F64 => CUDA_R_64F,
        _ => CUDA_R_32F,
    }
}
