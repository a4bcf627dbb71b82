//! Initialization, error names, and finding entry points by name.

use std::ffi::{CStr, c_char};
use std::ptr;

use super::call::{Via, guard};
use super::pointer::{In, Out};
use super::{ENTRIES, Entry, SYMBOLS};
use crate::calls::base_name;
use crate::code::{Code, Result, valid};
use crate::engine::refuse_inside_callback;
use crate::{log, process};

pub(super) const DRIVER_VERSION: i32 = 13_000;

/// The CUDA version from which `cuGetProcAddress` means a later form of a function. The forms that
/// are not listed are older than `cuGetProcAddress` itself.
const INTRODUCED: &[(&str, i32)] = &[
    ("cuCtxCreate_v3", 11_040),
    ("cuCtxCreate_v4", 12_050),
    ("cuCtxGetDevice_v2", 13_000),
    ("cuCtxSynchronize_v2", 13_000),
    ("cuDeviceGetUuid_v2", 11_040),
    ("cuEventElapsedTime_v2", 12_080),
    ("cuGetProcAddress_v2", 12_000),
    ("cuStreamBeginCapture_v2", 10_010),
    ("cuStreamGetCaptureInfo_v2", 11_030),
    ("cuStreamGetCaptureInfo_v3", 12_030),
    ("cuStreamGetCtx_v2", 12_050),
];

/// Answers for the function at this index of `SYMBOLS`, which is not implemented.
pub(super) fn missing(index: usize) -> Code {
    guard(|| {
        let name = SYMBOLS[index];
        refuse_inside_callback(name)?;
        let message = format!("the simulator does not support {name}");
        match process::status().and_then(|()| Via::Context.world()) {
            Ok(world) => {
                let mut state = world.lock();
                state.calls.add(base_name(name));
                state.log.warn(message);
            }
            Err(_) => log::print(format_args!("warning: {message}")),
        }
        Err(Code::NOT_SUPPORTED)
    })
}

pub extern "C" fn cuInit(flags: u32) -> Code {
    guard(|| {
        refuse_inside_callback("cuInit")?;
        valid(flags == 0)?;
        process::initialize()
    })
}

pub extern "C" fn cuDriverGetVersion(version: Out<i32>) -> Code {
    guard(|| version.put(DRIVER_VERSION))
}

fn put_text(out: Out<*const c_char>, text: Option<&'static CStr>) -> Result {
    out.put(text.map_or(ptr::null(), CStr::as_ptr))?;
    valid(text.is_some())
}

pub extern "C" fn cuGetErrorName(code: Code, name: Out<*const c_char>) -> Code {
    guard(|| put_text(name, code.text().map(|(name, _)| name)))
}

pub extern "C" fn cuGetErrorString(code: Code, text: Out<*const c_char>) -> Code {
    guard(|| put_text(text, code.text().map(|(_, description)| description)))
}

/// Before CUDA 12, not finding a symbol was an error.
pub extern "C" fn cuGetProcAddress(
    symbol: In<u8>,
    entry: Out<Entry>,
    version: i32,
    flags: u64,
) -> Code {
    guard(|| find(symbol, entry, version, flags)?.then_some(()).ok_or(Code::NOT_FOUND))
}

pub extern "C" fn cuGetProcAddress_v2(
    symbol: In<u8>,
    entry: Out<Entry>,
    version: i32,
    flags: u64,
    status: Out<u32>,
) -> Code {
    const FOUND: u32 = 0;
    const SYMBOL_NOT_FOUND: u32 = 1;
    guard(|| {
        let found = find(symbol, entry, version, flags)?;
        status.put_if_wanted(if found { FOUND } else { SYMBOL_NOT_FOUND });
        Ok(())
    })
}

fn find(symbol: In<u8>, entry: Out<Entry>, version: i32, flags: u64) -> Result<bool> {
    const PER_THREAD_DEFAULT_STREAM: u64 = 2;
    let name = symbol.name()?;
    entry.put(Entry(ptr::null()))?;
    valid(version <= DRIVER_VERSION && flags <= PER_THREAD_DEFAULT_STREAM)?;
    if flags == PER_THREAD_DEFAULT_STREAM {
        log::print(format_args!("warning: the simulator has no per-thread-stream form of {name}"));
        return Err(Code::NOT_SUPPORTED);
    }
    let is_too_new = |form| INTRODUCED.iter().any(|&(new, since)| new == form && version < since);
    // The symbols are sorted, so the newest form of a function is its last.
    let index = SYMBOLS.iter().rposition(|&form| base_name(form) == name && !is_too_new(form));
    index.map_or(Ok(false), |index| entry.put(ENTRIES[index]).map(|()| true))
}
