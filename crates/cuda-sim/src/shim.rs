//! Makes the names of NVIDIA's libraries resolve to the simulator.
//!
//! A shim is a tiny library with such a name, whose functions ask [`resolve`] for their counterparts
//! in this crate, which so defines no `cu*` symbol of its own. The command writes the shims to a
//! folder. A lease loads them from memory: the dynamic loader answers `dlopen(name)` with an already
//! loaded library of that SONAME before it searches any path.

use std::ffi::{CStr, CString, c_char, c_void};
use std::io;
use std::os::fd::IntoRawFd;
use std::ptr::NonNull;
use std::sync::OnceLock;

use crate::api::{ENTRIES, Entry, SYMBOLS, cudaSimBlockAllocated, cudaSimBlocksForgotten, runtime};
use crate::code::Code;
use crate::memory_file::memory_file;
use crate::{Error, process};

/// A library that stands in for one of NVIDIA's.
#[derive(Debug)]
pub struct Shim {
    /// The name that programs are linked against.
    pub soname: &'static CStr,
    /// The name without a version.
    pub link_name: &'static str,
    /// The file's contents.
    pub image: &'static [u8],
}

include!(concat!(env!("OUT_DIR"), "/shims.rs"));

type Resolver = unsafe extern "C" fn(*const c_char, *const c_char) -> Entry;

/// The simulator's counterpart of a library's function.
fn entry(library: &str, name: &str) -> Option<Entry> {
    match library {
        _ if name == "cudaSimBlockAllocated" => Some(Entry(cudaSimBlockAllocated as *const ())),
        _ if name == "cudaSimBlocksForgotten" => Some(Entry(cudaSimBlocksForgotten as *const ())),
        "libcuda.so.1" | "libcuda.so" => SYMBOLS.binary_search(&name).ok().map(|at| ENTRIES[at]),
        "libnccl.so.2" | "libnccl.so" => crate::nccl::entry(name),
        "libcudart.so.12" => Some(runtime::entry(12, name)),
        "libcudart.so.13" => Some(runtime::entry(13, name)),
        _ => None,
    }
}

/// What a shim calls when one of its functions is first called.
///
/// # Safety
///
/// Both arguments must be C strings.
pub unsafe extern "C" fn resolve(library: *const c_char, name: *const c_char) -> Entry {
    extern "C" fn unsupported() -> Code {
        Code::NOT_SUPPORTED
    }
    // SAFETY: the caller's promise.
    let [library, name] = [library, name].map(|it| unsafe { CStr::from_ptr(it) }.to_string_lossy());
    entry(&library, &name).unwrap_or_else(|| {
        process::warn(format!("the simulator does not support {name}"));
        Entry(unsupported as *const ())
    })
}

/// Puts the simulator behind the shims of this process, and loads those that are missing.
pub fn install() -> Result<(), Error> {
    static INSTALLED: OnceLock<Result<(), Error>> = OnceLock::new();
    let install = || {
        let driver = [(SHIMS[0].soname, SHIMS[0].image), (c"libcuda.so", DRIVER_ALIAS)];
        // Under the command a shim is there already, and is ours to take until it is first called.
        for (name, _) in driver {
            if open(name, libc::RTLD_NOLOAD).is_some_and(|library| !bind(library)) {
                return Err(Error::DriverAlreadyLoaded { name: name.to_str().unwrap_or_default() });
            }
        }
        // Before a shim becomes visible to other threads.
        process::take_devices_from_leases();
        // The runtime's state is the whole process's, so leases cannot share one.
        let others = SHIMS[1..].iter().filter(|shim| shim.link_name != "libcudart.so");
        let others = others.map(|shim| (shim.soname, shim.image));
        for (name, image) in driver.into_iter().chain(others).chain([(c"libnccl.so", NCCL_ALIAS)]) {
            let library = open(name, libc::RTLD_NOLOAD).map_or_else(|| load(name, image), Ok);
            bind(library.map_err(|error| Error::Start { message: error.to_string() })?);
        }
        Ok(())
    };
    INSTALLED.get_or_init(install).clone()
}

fn open(name: &CStr, flags: i32) -> Option<NonNull<c_void>> {
    // SAFETY: the callers either load nothing or load a shim, which has no initializers.
    NonNull::new(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags) })
}

fn load(name: &CStr, image: &[u8]) -> io::Result<NonNull<c_void>> {
    // The file stays open: the loader knows a library by its path, which must not be used again.
    let path = CString::new(format!("/proc/self/fd/{}", memory_file(name, image)?.into_raw_fd()))?;
    // SAFETY: after a failure, `dlerror` gives a C string.
    let reason = || unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
    open(&path, 0).ok_or_else(|| io::Error::other(reason()))
}

/// False unless the library is a shim that no other simulator serves.
fn bind(library: NonNull<c_void>) -> bool {
    type Bind = Option<extern "C" fn(Resolver) -> bool>;
    // SAFETY: only shims have a function of this name, and that is its type.
    let bind: Bind =
        unsafe { std::mem::transmute(libc::dlsym(library.as_ptr(), c"cuda_sim_bind".as_ptr())) };
    bind.is_some_and(|bind| bind(resolve))
}
