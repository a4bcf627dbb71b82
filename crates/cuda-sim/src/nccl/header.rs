//! What the simulator declares of `nccl.h`. `cargo xtask check-nvidia` compares the two.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

use std::ffi::CStr;
use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// The release whose behaviour is simulated.
pub const VERSION: i32 = 22703;
pub const ncclConfigMagic: u32 = 0xcafe_beef;

pub const ncclSuccess: u32 = 0;
pub const ncclUnhandledCudaError: u32 = 1;
pub const ncclSystemError: u32 = 2;
pub const ncclInternalError: u32 = 3;
pub const ncclInvalidArgument: u32 = 4;
pub const ncclInvalidUsage: u32 = 5;
pub const ncclRemoteError: u32 = 6;
pub const ncclInProgress: u32 = 7;

pub const ncclInt8: u32 = 0;
pub const ncclUint8: u32 = 1;
pub const ncclInt32: u32 = 2;
pub const ncclUint32: u32 = 3;
pub const ncclInt64: u32 = 4;
pub const ncclUint64: u32 = 5;
pub const ncclFloat16: u32 = 6;
pub const ncclFloat32: u32 = 7;
pub const ncclFloat64: u32 = 8;
pub const ncclBfloat16: u32 = 9;
pub const ncclFloat8e4m3: u32 = 10;
pub const ncclFloat8e5m2: u32 = 11;

pub const ncclSum: u32 = 0;
pub const ncclProd: u32 = 1;
pub const ncclMax: u32 = 2;
pub const ncclMin: u32 = 3;
pub const ncclAvg: u32 = 4;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ncclUniqueId {
    pub internal: [u8; 128],
}

/// The part that every release has.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ncclConfig_t {
    pub size: usize,
    pub magic: u32,
    pub version: u32,
    pub blocking: i32,
}

/// An `ncclResult_t` other than success, and what `ncclGetLastError` then says.
#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    pub result: u32,
    pub message: String,
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(result: u32, message: impl Display) -> Self {
        Self { result, message: message.to_string() }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(ncclSystemError, error)
    }
}

impl From<crate::code::Code> for Failure {
    fn from(code: crate::code::Code) -> Self {
        let name = code.text().map_or(c"an unknown error", |(name, _)| name);
        Self::new(ncclUnhandledCudaError, format_args!("CUDA answered {}", name.to_string_lossy()))
    }
}

pub fn meaning(result: u32) -> &'static CStr {
    match result {
        ncclSuccess => c"no error",
        ncclUnhandledCudaError => c"a CUDA call failed",
        ncclSystemError => c"a system call failed",
        ncclInternalError => c"internal error",
        ncclInvalidArgument => c"invalid argument",
        ncclInvalidUsage => c"invalid usage",
        ncclRemoteError => c"another rank has gone",
        ncclInProgress => c"still in progress",
        _ => c"unknown result",
    }
}

/// The name and the size of a data type.
pub fn data_type(data_type: u32) -> Option<(&'static str, usize)> {
    Some(match data_type {
        ncclInt8 => ("int8", 1),
        ncclUint8 => ("uint8", 1),
        ncclInt32 => ("int32", 4),
        ncclUint32 => ("uint32", 4),
        ncclInt64 => ("int64", 8),
        ncclUint64 => ("uint64", 8),
        ncclFloat16 => ("float16", 2),
        ncclFloat32 => ("float32", 4),
        ncclFloat64 => ("float64", 8),
        ncclBfloat16 => ("bfloat16", 2),
        ncclFloat8e4m3 => ("float8e4m3", 1),
        ncclFloat8e5m2 => ("float8e5m2", 1),
        _ => return None,
    })
}

pub fn operator(operator: u32) -> Option<&'static str> {
    Some(match operator {
        ncclSum => "sum",
        ncclProd => "product",
        ncclMax => "maximum",
        ncclMin => "minimum",
        ncclAvg => "average",
        _ => return None,
    })
}
