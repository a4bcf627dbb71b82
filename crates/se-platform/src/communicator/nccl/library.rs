//! Loading NCCL, and what we declare of `nccl.h`. `cargo xtask check-nvidia` compares the two.

#![allow(non_snake_case, non_upper_case_globals)]

use std::ffi::{CStr, c_char, c_void};
use std::mem::ManuallyDrop;
use std::sync::OnceLock;

use libloading::Library;

use crate::{Code, ElementType, Error, Reduction, Result};

const NAME: &str = "libnccl.so.2";

/// The first release whose communicators can be non-blocking, and so can be aborted safely.
const OLDEST_VERSION: i32 = 21400;

const ncclConfigMagic: u32 = 0xcafe_beef;

pub(super) const ncclSuccess: u32 = 0;
const ncclUnhandledCudaError: u32 = 1;
const ncclSystemError: u32 = 2;
const ncclInternalError: u32 = 3;
const ncclInvalidArgument: u32 = 4;
const ncclInvalidUsage: u32 = 5;
const ncclRemoteError: u32 = 6;
pub(super) const ncclInProgress: u32 = 7;

const ncclInt8: u32 = 0;
const ncclUint8: u32 = 1;
const ncclInt32: u32 = 2;
const ncclUint32: u32 = 3;
const ncclInt64: u32 = 4;
const ncclUint64: u32 = 5;
const ncclFloat16: u32 = 6;
const ncclFloat32: u32 = 7;
const ncclFloat64: u32 = 8;
const ncclBfloat16: u32 = 9;

const ncclSum: u32 = 0;
const ncclProd: u32 = 1;
const ncclMax: u32 = 2;
const ncclMin: u32 = 3;
const ncclAvg: u32 = 4;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct ncclUniqueId {
    pub(super) internal: [u8; 128],
}

/// The start of the structure, which NCCL reads only as far as `size` and `version` say.
#[repr(C)]
pub(super) struct ncclConfig_t {
    size: usize,
    magic: u32,
    version: u32,
    blocking: i32,
    cgaClusterSize: i32,
}

pub(super) const NON_BLOCKING: ncclConfig_t = ncclConfig_t {
    size: size_of::<ncclConfig_t>(),
    magic: ncclConfigMagic,
    version: OLDEST_VERSION as u32,
    blocking: 0,
    // This was padding in that version. The value means "not set" to later ones.
    cgaClusterSize: i32::MIN,
};

macro_rules! functions {
    ($($name:ident($($type:ty),*) -> $result:ty;)*) => {
        pub(super) struct Nccl {
            $(pub(super) $name: unsafe extern "C" fn($($type),*) -> $result,)*
        }

        impl Nccl {
            /// # Safety
            /// The library is NCCL, and is never closed.
            unsafe fn find_in(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the functions' signatures.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    ncclGetVersion(*mut i32) -> u32;
    ncclGetErrorString(u32) -> *const c_char;
    ncclGetLastError(*mut c_void) -> *const c_char;
    ncclGetUniqueId(*mut ncclUniqueId) -> u32;
    ncclCommInitRankConfig(*mut *mut c_void, i32, ncclUniqueId, i32, *mut ncclConfig_t) -> u32;
    ncclCommGetAsyncError(*mut c_void, *mut u32) -> u32;
    ncclCommFinalize(*mut c_void) -> u32;
    ncclCommDestroy(*mut c_void) -> u32;
    ncclCommAbort(*mut c_void) -> u32;
    ncclGroupStart() -> u32;
    ncclGroupEnd() -> u32;
    ncclAllReduce(*const c_void, *mut c_void, usize, u32, u32, *mut c_void, *mut c_void) -> u32;
    ncclReduceScatter(*const c_void, *mut c_void, usize, u32, u32, *mut c_void, *mut c_void) -> u32;
    ncclAllGather(*const c_void, *mut c_void, usize, u32, *mut c_void, *mut c_void) -> u32;
    ncclBroadcast(*const c_void, *mut c_void, usize, u32, i32, *mut c_void, *mut c_void) -> u32;
    ncclSend(*const c_void, usize, u32, i32, *mut c_void, *mut c_void) -> u32;
    ncclRecv(*mut c_void, usize, u32, i32, *mut c_void, *mut c_void) -> u32;
}

impl Nccl {
    /// Loads the library on first use. A failure is not kept.
    pub(super) fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<Nccl> = OnceLock::new();
        if let Some(nccl) = LOADED.get() {
            return Ok(nccl);
        }
        let unavailable = |cause: &dyn std::fmt::Display| {
            let message = format_args!(
                "collectives on CUDA need NCCL 2.14 or later ({NAME}, on LD_LIBRARY_PATH): {cause}"
            );
            Error::new(Code::Unavailable, message)
        };
        // SAFETY: NCCL is made to be loaded this way, and it is never closed.
        let nccl =
            unsafe { Library::new(NAME).and_then(|it| Self::find_in(&ManuallyDrop::new(it))) };
        let nccl = nccl.map_err(|error| {
            unavailable(std::error::Error::source(&error).map_or(&error, |source| source))
        })?;
        let mut version = 0;
        // SAFETY: NCCL writes one number.
        nccl.check("ncclGetVersion", unsafe { (nccl.ncclGetVersion)(&mut version) })?;
        if version < OLDEST_VERSION {
            return Err(unavailable(&format_args!("the one found has version code {version}")));
        }
        Ok(LOADED.get_or_init(|| nccl))
    }

    /// A call that is still in progress has not failed.
    pub(super) fn check(&self, call: &str, result: u32) -> Result<()> {
        let code = match result {
            ncclSuccess | ncclInProgress => return Ok(()),
            ncclInvalidArgument | ncclInvalidUsage => Code::InvalidArgument,
            ncclRemoteError => Code::Aborted,
            ncclSystemError => Code::Unavailable,
            ncclUnhandledCudaError | ncclInternalError => Code::Internal,
            _ => Code::Unknown,
        };
        // SAFETY: each gives a C string that lasts, and the second ignores its argument.
        let [meaning, last] = unsafe {
            [(self.ncclGetErrorString)(result), (self.ncclGetLastError)(std::ptr::null_mut())]
                .map(|text| if text.is_null() { c"" } else { CStr::from_ptr(text) })
        };
        let (meaning, last) =
            (meaning.to_string_lossy(), last.to_string_lossy().replace('\n', " "));
        let last = if last.is_empty() { last } else { format!("; its last complaint was: {last}") };
        Err(Error::new(code, format_args!("{call} reported NCCL error {result}, {meaning}{last}")))
    }
}

pub(super) fn data_type(element: ElementType) -> u32 {
    match element {
        ElementType::I8 => ncclInt8,
        ElementType::U8 => ncclUint8,
        ElementType::I32 => ncclInt32,
        ElementType::U32 => ncclUint32,
        ElementType::I64 => ncclInt64,
        ElementType::U64 => ncclUint64,
        ElementType::F16 => ncclFloat16,
        ElementType::Bf16 => ncclBfloat16,
        ElementType::F32 => ncclFloat32,
        ElementType::F64 => ncclFloat64,
    }
}

pub(super) fn operator(reduction: Reduction) -> u32 {
    match reduction {
        Reduction::Sum => ncclSum,
        Reduction::Product => ncclProd,
        Reduction::Min => ncclMin,
        Reduction::Max => ncclMax,
        Reduction::Mean => ncclAvg,
    }
}
