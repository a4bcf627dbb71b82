//! What the driver's result codes mean. Nothing here calls the driver, so callbacks may use it.

use std::cell::Cell;
use std::fmt::Display;

use cust::error::CudaError;
use cust::sys::CUresult;

use crate::{Code, Error};

pub(crate) const SUCCESS: u32 = 0;

/// Defines each `CUDA_ERROR_` without that prefix, after the [`Code`] that it is reported as.
macro_rules! errors {
    ($($code:ident: $($name:ident = $value:literal)*;)*) => {
        $($(pub(crate) const $name: u32 = $value;)*)*
        const ERRORS: &[(u32, &str, Code)] = &[$($(($name, stringify!($name), Code::$code),)*)*];
    };
}

errors! {
    ResourceExhausted: OUT_OF_MEMORY=2 MULTICAST_RESOURCE_FULL=47;
    InvalidArgument: INVALID_VALUE=1 INVALID_DEVICE=101 INVALID_IMAGE=200 NO_BINARY_FOR_GPU=209
        INVALID_PTX=218 UNSUPPORTED_PTX_VERSION=222 INVALID_SOURCE=300
        SHARED_OBJECT_SYMBOL_NOT_FOUND=302 INVALID_HANDLE=400 LAUNCH_OUT_OF_RESOURCES=701
        LAUNCH_INCOMPATIBLE_TEXTURING=703 COOPERATIVE_LAUNCH_TOO_LARGE=720 CDP_VERSION_MISMATCH=812
        INVALID_CLUSTER_SIZE=912 INVALID_RESOURCE_TYPE=914 INVALID_RESOURCE_CONFIGURATION=915;
    Unavailable: NOT_INITIALIZED=3 DEINITIALIZED=4 STUB_LIBRARY=34 DEVICE_UNAVAILABLE=46
        NO_DEVICE=100 DEVICE_NOT_LICENSED=102 SYSTEM_NOT_READY=802 SYSTEM_DRIVER_MISMATCH=803
        COMPAT_NOT_SUPPORTED_ON_DEVICE=804 MPS_CONNECTION_FAILED=805 MPS_RPC_FAILURE=806
        MPS_SERVER_NOT_READY=807 MPS_MAX_CLIENTS_REACHED=808 MPS_MAX_CONNECTIONS_REACHED=809
        FABRIC_NOT_READY=919;
    NotFound: FILE_NOT_FOUND=301 NOT_FOUND=500;
    Unimplemented: CALL_REQUIRES_NEWER_DRIVER=36 UNSUPPORTED_LIMIT=215 PEER_ACCESS_UNSUPPORTED=217
        JIT_COMPILER_NOT_FOUND=221 JIT_COMPILATION_DISABLED=223 UNSUPPORTED_EXEC_AFFINITY=224
        UNSUPPORTED_DEVSIDE_SYNC=225 INSUFFICIENT_LOADER_VERSION=227 NOT_SUPPORTED=801
        CDP_NOT_SUPPORTED=811;
    FailedPrecondition: ILLEGAL_STATE=401 NOT_PERMITTED=800 STREAM_CAPTURE_UNSUPPORTED=900
        STREAM_CAPTURE_INVALIDATED=901 STREAM_CAPTURE_MERGE=902 STREAM_CAPTURE_UNMATCHED=903
        STREAM_CAPTURE_UNJOINED=904 STREAM_CAPTURE_ISOLATION=905 STREAM_CAPTURE_IMPLICIT=906
        CAPTURED_EVENT=907 STREAM_CAPTURE_WRONG_THREAD=908 STREAM_DETACHED=917
        GRAPH_RECAPTURE_FAILURE=918;
    Internal: PROFILER_DISABLED=5 PROFILER_NOT_INITIALIZED=6 PROFILER_ALREADY_STARTED=7
        PROFILER_ALREADY_STOPPED=8 INVALID_CONTEXT=201 CONTEXT_ALREADY_CURRENT=202 MAP_FAILED=205
        UNMAP_FAILED=206 ARRAY_IS_MAPPED=207 ALREADY_MAPPED=208 ALREADY_ACQUIRED=210 NOT_MAPPED=211
        NOT_MAPPED_AS_ARRAY=212 NOT_MAPPED_AS_POINTER=213 ECC_UNCORRECTABLE=214
        CONTEXT_ALREADY_IN_USE=216 INVALID_GRAPHICS_CONTEXT=219 NVLINK_UNCORRECTABLE=220
        CONTAINED=226 SHARED_OBJECT_INIT_FAILED=303 OPERATING_SYSTEM=304 LOSSY_QUERY=402
        NOT_READY=600 ILLEGAL_ADDRESS=700 LAUNCH_TIMEOUT=702 PEER_ACCESS_ALREADY_ENABLED=704
        PEER_ACCESS_NOT_ENABLED=705 PRIMARY_CONTEXT_ACTIVE=708 CONTEXT_IS_DESTROYED=709 ASSERT=710
        TOO_MANY_PEERS=711 HOST_MEMORY_ALREADY_REGISTERED=712 HOST_MEMORY_NOT_REGISTERED=713
        HARDWARE_STACK_ERROR=714 ILLEGAL_INSTRUCTION=715 MISALIGNED_ADDRESS=716
        INVALID_ADDRESS_SPACE=717 INVALID_PC=718 LAUNCH_FAILED=719 TENSOR_MEMORY_LEAK=721
        MPS_CLIENT_TERMINATED=810 TIMEOUT=909 GRAPH_EXEC_UPDATE_FAILURE=910 EXTERNAL_DEVICE=911
        FUNCTION_NOT_LOADED=913 KEY_ROTATION=916 UNKNOWN=999;
}

/// The errors that ruin a context. `cuda.h` says so of all but the first two, after which the
/// device's memory cannot be trusted.
const FATAL: [u32; 16] = [
    ECC_UNCORRECTABLE,
    NVLINK_UNCORRECTABLE,
    CONTAINED,
    ILLEGAL_ADDRESS,
    LAUNCH_TIMEOUT,
    CONTEXT_IS_DESTROYED,
    ASSERT,
    HARDWARE_STACK_ERROR,
    ILLEGAL_INSTRUCTION,
    MISALIGNED_ADDRESS,
    INVALID_ADDRESS_SPACE,
    INVALID_PC,
    LAUNCH_FAILED,
    TENSOR_MEMORY_LEAK,
    MPS_CLIENT_TERMINATED,
    EXTERNAL_DEVICE,
];

thread_local! {
    /// The last failure that a trampoline gave cust, which forgets the numbers it does not know.
    static LAST_FAILURE: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Whether the context is ruined, so that its work has stopped for good.
pub(crate) fn is_fatal(status: u32) -> bool {
    FATAL.contains(&status)
}

/// As [`is_fatal`], for the answer of `call`. A few calls give `EXTERNAL_DEVICE` as a plain refusal.
/// If the context is ruined after all, the next wait says so.
pub(crate) fn is_fatal_from(call: &str, status: u32) -> bool {
    const MAY_REFUSE: [&str; 3] = ["cuMemAlloc", "cuMemHostAlloc", "cuStreamCreate"];
    let may_refuse = || MAY_REFUSE.iter().any(|name| call.starts_with(name));
    is_fatal(status) && !(status == EXTERNAL_DEVICE && may_refuse())
}

fn known(status: u32) -> Option<CUresult> {
    let is_variant = matches!(
        status,
        0..=8 | 34 | 100..=102 | 200..=202 | 205..=224 | 300..=304 | 400 | 401 | 500 | 600
            | 700..=705 | 708..=720 | 800..=809 | 900..=911 | 999
    );
    // SAFETY: those are the discriminants of the one cust_raw release that the manifest allows.
    is_variant.then(|| unsafe { std::mem::transmute::<u32, CUresult>(status) })
}

#[cfg_attr(link_driver, allow(dead_code))]
pub(super) fn for_cust(status: u32) -> CUresult {
    if status != SUCCESS {
        LAST_FAILURE.set(Some(status));
    }
    known(status).unwrap_or(CUresult::CUDA_ERROR_UNKNOWN)
}

/// Describes the failure that cust's safe API has just reported on this thread.
pub(crate) fn from_cust(call: &str, failure: CudaError) -> Error {
    error(call, LAST_FAILURE.take().unwrap_or(failure as u32))
}

#[cold]
pub(crate) fn error(call: impl Display, status: u32) -> Error {
    let (code, message) = match ERRORS.iter().find(|error| error.0 == status) {
        Some(&(_, name, code)) => (code, format!("{call} reported CUDA_ERROR_{name} ({status})")),
        None => (Code::Internal, format!("{call} reported CUDA error {status}")),
    };
    Error::new(code, message).with_driver_code(status)
}

/// For an allocation whose other arguments are fixed. A size that the operating system will not pin
/// or map comes back as one of these two codes too, and a smaller one may succeed.
pub(crate) fn blame_the_size(error: Error) -> Error {
    match error.driver_code() {
        Some(status @ (INVALID_VALUE | OPERATING_SYSTEM)) => {
            Error::new(Code::ResourceExhausted, error).with_driver_code(status)
        }
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_newer_than_cust_keeps_its_number() {
        assert_eq!(for_cust(226), CUresult::CUDA_ERROR_UNKNOWN);
        let error = from_cust("cuInit", CudaError::UnknownError);
        assert_eq!(error.driver_code(), Some(226));
        assert_eq!(error.to_string(), "cuInit reported CUDA_ERROR_CONTAINED (226)");
    }

    // Debug builds check each transmuted discriminant.
    #[test]
    fn every_known_code_has_a_name_of_its_own() {
        let codes: Vec<_> = (0..2000).filter_map(known).collect();
        let names: std::collections::HashSet<_> = codes.iter().map(|c| format!("{c:?}")).collect();
        assert_eq!((codes.len(), names.len()), (87, 87));
    }
}
