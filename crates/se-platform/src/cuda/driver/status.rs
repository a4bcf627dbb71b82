//! What the driver's result codes mean. Nothing here calls the driver, so callbacks may use it.

use std::cell::Cell;
use std::fmt::Display;

use cust::error::CudaError;
use cust::sys::CUresult;

use crate::{Code, Error};

pub(crate) const SUCCESS: u32 = 0;
pub(crate) const INVALID_VALUE: u32 = 1;
pub(crate) const DEINITIALIZED: u32 = 4;
pub(crate) const STUB_LIBRARY: u32 = 34;
pub(crate) const NO_DEVICE: u32 = 100;
pub(crate) const PEER_ACCESS_UNSUPPORTED: u32 = 217;
const OPERATING_SYSTEM: u32 = 304;
pub(crate) const NOT_READY: u32 = 600;
pub(crate) const PEER_ACCESS_ALREADY_ENABLED: u32 = 704;
pub(crate) const CONTEXT_IS_DESTROYED: u32 = 709;
pub(crate) const TOO_MANY_PEERS: u32 = 711;
pub(crate) const NOT_SUPPORTED: u32 = 801;

thread_local! {
    /// The last failure that a trampoline gave cust, which forgets the numbers it does not know.
    static LAST_FAILURE: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Whether the context is ruined, so that its work has stopped for good.
pub(crate) fn is_fatal(status: u32) -> bool {
    matches!(status, 214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 | 810 | 911)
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
    let code = match status {
        2 => Code::ResourceExhausted,
        1 | 101 | 200 | 209 | 218 | 222 | 300 | 400 | 701 => Code::InvalidArgument,
        3 | 4 | 34 | 46 | 100 | 102 | 802..=809 => Code::Unavailable,
        500 => Code::NotFound,
        221 | 223 | 801 => Code::Unimplemented,
        900..=908 => Code::FailedPrecondition,
        _ => Code::Internal,
    };
    let message = match known(status) {
        Some(name) => format!("{call} reported {name:?} ({status})"),
        None => format!("{call} reported CUDA error {status}"),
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
        assert_eq!(error.to_string(), "cuInit reported CUDA error 226");
    }

    // Debug builds check each transmuted discriminant.
    #[test]
    fn every_known_code_has_a_name_of_its_own() {
        let codes: Vec<_> = (0..2000).filter_map(known).collect();
        let names: std::collections::HashSet<_> = codes.iter().map(|c| format!("{c:?}")).collect();
        assert_eq!((codes.len(), names.len()), (87, 87));
    }
}
