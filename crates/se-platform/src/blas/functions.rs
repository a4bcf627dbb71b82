//! Our declarations of cuBLAS, and loading it. `cargo xtask check-nvidia` holds them to its header.

use std::ffi::{c_char, c_void};
use std::sync::OnceLock;

use libloading::Library;

use crate::{Code, Error, Result};

/// A library's name, and its functions once it is loaded.
type Release = (&'static str, OnceLock<Functions>);

pub(super) const CUBLAS_STATUS_SUCCESS: u32 = 0;
pub(super) const CUBLAS_STATUS_NOT_INITIALIZED: u32 = 1;
pub(super) const CUBLAS_STATUS_ALLOC_FAILED: u32 = 3;
pub(super) const CUBLAS_STATUS_INVALID_VALUE: u32 = 7;
pub(super) const CUBLAS_STATUS_ARCH_MISMATCH: u32 = 8;
pub(super) const CUBLAS_STATUS_NOT_SUPPORTED: u32 = 15;
pub(super) const CUBLAS_OP_N: u32 = 0;
pub(super) const CUBLAS_OP_T: u32 = 1;
pub(super) const CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION: u32 = 16;
pub(super) const CUBLAS_COMPUTE_32F: u32 = 68;
pub(super) const CUBLAS_COMPUTE_64F: u32 = 70;
pub(super) const CUBLAS_GEMM_DEFAULT: i32 = -1;
pub(super) const CUDA_R_32F: u32 = 0;
pub(super) const CUDA_R_64F: u32 = 1;
pub(super) const CUDA_R_16F: u32 = 2;
pub(super) const CUDA_R_16BF: u32 = 14;

type Pointer = *mut c_void;
type Input = *const c_void;

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Functions {
            $(pub(super) $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
            _library: Library,
        }

        impl Functions {
            fn find_in(library: Library) -> Result<Self, libloading::Error> {
                // SAFETY: each field has the signature of its symbol, and the library stays loaded.
                Ok(Self { $($name: *unsafe { library.get(stringify!($name)) }?,)* _library: library })
            }
        }
    };
}

functions! {
    cublasCreate_v2(*mut Pointer) -> u32;
    cublasDestroy_v2(Pointer) -> u32;
    cublasGetStatusName(u32) -> *const c_char;
    cublasSetMathMode(Pointer, u32) -> u32;
    cublasSetStream_v2(Pointer, Pointer) -> u32;
    cublasSetWorkspace_v2(Pointer, Pointer, usize) -> u32;
    cublasGemmEx(
        Pointer, u32, u32, i32, i32, i32, // The handle, two operations, m, n and k.
        Input, Input, u32, i32, Input, u32, i32, // Alpha, and two of: matrix, type, leading dimension.
        Input, Pointer, u32, i32, // Beta, and the product likewise.
        u32, i32 // The type of the sums, and the algorithm.
    ) -> u32;
    cublasGemmStridedBatchedEx(
        Pointer, u32, u32, i32, i32, i32,
        Input, Input, u32, i32, i64, Input, u32, i32, i64, // Each matrix also has a stride.
        Input, Pointer, u32, i32, i64,
        i32, u32, i32 // The batch's size comes first.
    ) -> u32;
}

/// Gives what `start` makes of the newest release that loads and starts. One may be too new for the driver.
pub(super) fn start_newest<T>(start: impl Fn(&'static Functions) -> Result<T>) -> Result<T> {
    static RELEASES: [Release; 2] =
        [("libcublas.so.13", OnceLock::new()), ("libcublas.so.12", OnceLock::new())];
    start_first(&RELEASES, start)
}

/// A library that has been loaded stays so. A failure is not kept.
fn start_first<T>(
    releases: &'static [Release],
    start: impl Fn(&'static Functions) -> Result<T>,
) -> Result<T> {
    let mut complaints = Vec::new();
    for (name, loaded) in releases {
        let functions = loaded.get().map(Ok).unwrap_or_else(|| {
            // SAFETY: cuBLAS is made to be loaded this way.
            let found = unsafe { Library::new(*name) }.and_then(Functions::find_in);
            found.map(|functions| loaded.get_or_init(|| functions))
        });
        complaints.push(match functions.map(&start) {
            Ok(Err(error)) if error.code() == Code::Unavailable => format!("{name}: {error}"),
            Ok(outcome) => return outcome,
            Err(error) => match std::error::Error::source(&error) {
                Some(cause) => cause.to_string(),
                None => format!("{name}: {error}"),
            },
        });
    }
    let message = format_args!(
        "cuBLAS cannot be used ({}). It comes with the CUDA toolkit, `pip install nvidia-cublas` \
         or conda-forge's `libcublas`, and its folder must be on LD_LIBRARY_PATH",
        complaints.join("; ")
    );
    Err(Error::new(Code::Unavailable, message))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_missing_or_wrong_library_is_named_with_how_to_install_it() {
        static RELEASES: [super::Release; 2] =
            [("libcublas.so.0", super::OnceLock::new()), ("libm.so.6", super::OnceLock::new())];
        let error = super::start_first(&RELEASES, |_| Ok(())).unwrap_err();
        assert_eq!(error.code(), crate::Code::Unavailable);
        for fact in ["libcublas.so.0", "cublasCreate_v2", "pip install nvidia-cublas"] {
            assert!(error.to_string().contains(fact), "{error}");
        }
    }
}
