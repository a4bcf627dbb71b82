//! Initialization, error names, and finding entry points by name.

use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::Once;

use super::call::{Via, guard};
use super::header::*;
use super::pointer::{In, Out};
use super::table::INTRODUCED;
use super::{ENTRIES, Entry, SYMBOLS};
use crate::calls::base_name;
use crate::code::{Code, Result, valid};
use crate::engine::refuse_inside_callback;
use crate::{log, process};

pub(super) const DRIVER_VERSION: i32 = 13_000;

/// Answers for the function at this index of `SYMBOLS`, which is not implemented.
pub(super) fn missing(index: usize) -> Code {
    static WARNED: [Once; SYMBOLS.len()] = [const { Once::new() }; SYMBOLS.len()];
    guard(|| {
        let name = SYMBOLS[index];
        refuse_inside_callback(name)?;
        let message = format!("the simulator does not support {name}");
        match process::status().and_then(|()| Via::Anything.world()) {
            Ok(world) => {
                let mut state = world.lock();
                state.calls.add(base_name(name));
                state.log.warn(message);
            }
            Err(_) => WARNED[index].call_once(|| log::print(format_args!("warning: {message}"))),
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

/// The way to the driver's private functions. The table's id is a constant in the caller's file.
pub extern "C" fn cuGetExportTable(_table: Out<u64>, id: In<CUuuid>) -> Code {
    guard(|| {
        refuse_inside_callback("cuGetExportTable")?;
        let caller = file_at(id.address()).unwrap_or("the program".into());
        // The compilers ask too, and do without.
        if !["libnvrtc", "libnvJitLink", "libnvvm"].iter().any(|name| caller.contains(name)) {
            process::warn(format!(
                "{caller} needs private parts of the driver (cuGetExportTable), as NVIDIA's runtime \
                 and libraries do. If the runtime is linked into it, link with `nvcc -cudart shared` \
                 (in CMake, CMAKE_CUDA_RUNTIME_LIBRARY=Shared) to get the simulator's"
            ));
        }
        Err(Code::NOT_SUPPORTED)
    })
}

/// The program or library that is loaded at an address.
fn file_at(address: u64) -> Option<String> {
    // SAFETY: `dladdr` does not read the address. It fills in the struct, for which zeros are valid,
    // and the name, if it gives one, is a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(ptr::without_provenance(address as usize), &raw mut info);
        Some(CStr::from_ptr(info.dli_fname.as_ref()?).to_string_lossy().into_owned())
    }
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
    guard(|| entry.put(find(symbol, version, flags)?.map_err(|_| Code::NOT_FOUND)?))
}

pub extern "C" fn cuGetProcAddress_v2(
    symbol: In<u8>,
    entry: Out<Entry>,
    version: i32,
    flags: u64,
    status: Out<u32>,
) -> Code {
    guard(|| {
        let found = find(symbol, version, flags)?;
        entry.put(found.unwrap_or(Entry(ptr::null())))?;
        status.put_if_wanted(found.err().unwrap_or(CU_GET_PROC_ADDRESS_SUCCESS));
        Ok(())
    })
}

/// The newest form of a function that `version` has, or a `CUdriverProcAddressQueryResult`.
fn find(symbol: In<u8>, version: i32, flags: u64) -> Result<std::result::Result<Entry, u32>> {
    let name = symbol.name()?;
    let known = CU_GET_PROC_ADDRESS_LEGACY_STREAM | CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    valid(version <= DRIVER_VERSION && flags & !known == 0)?;

    let is_per_thread = |&form: &usize| SYMBOLS[form].contains("_pt");
    let forms = (SYMBOLS.partition_point(|&symbol| symbol < name)..SYMBOLS.len())
        .take_while(|&form| SYMBOLS[form].starts_with(name))
        .filter(|&form| base_name(SYMBOLS[form]) == name);
    let (per_thread, legacy): (Vec<_>, Vec<_>) = forms.partition(is_per_thread);
    let wants_per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM != 0;
    let forms = if wants_per_thread && !per_thread.is_empty() { per_thread } else { legacy };
    // The symbols are sorted, so the newest form of a function is its last.
    Ok(match forms.iter().rfind(|&&form| INTRODUCED[form] <= version) {
        Some(&form) => Ok(ENTRIES[form]),
        None if forms.is_empty() => Err(CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND),
        None => Err(CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT),
    })
}
