//! Makes the driver's names resolve to the simulator inside this process.
//!
//! The dynamic loader answers `dlopen(name)` with an already loaded library of that SONAME before
//! it searches any path. So two tiny libraries with the driver's names are loaded from memory, and
//! their exports jump into this crate, which defines no `cu*` symbol of its own.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::IntoRawFd;
use std::sync::OnceLock;

use crate::api::{ENTRIES, Entry, SYMBOLS};
use crate::memory_file::memory_file;
use crate::{Error, process};

const SHIMS: [(&CStr, &[u8]); 2] = [
    (c"libcuda.so.1", include_bytes!(concat!(env!("OUT_DIR"), "/libcuda.so.1.shim"))),
    (c"libcuda.so", include_bytes!(concat!(env!("OUT_DIR"), "/libcuda.so.shim"))),
];

static INSTALLED: OnceLock<Result<(), Error>> = OnceLock::new();

pub fn install() -> Result<(), Error> {
    let install = || {
        if let Some((name, _)) = SHIMS.iter().find(|(name, _)| is_loaded(name)) {
            return Err(Error::DriverAlreadyLoaded { name: name.to_str().unwrap_or_default() });
        }
        // Before a shim becomes visible to other threads.
        process::take_devices_from_leases();
        let loaded = SHIMS.iter().try_for_each(|(name, image)| load(name, image));
        loaded.map_err(|error| Error::Start { message: error.to_string() })
    };
    INSTALLED.get_or_init(install).clone()
}

fn is_loaded(name: &CStr) -> bool {
    // SAFETY: with RTLD_NOLOAD nothing is loaded, so no foreign code runs.
    !unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_null()
}

fn load(name: &CStr, image: &[u8]) -> io::Result<()> {
    // The file stays open: the loader knows a library by its path, which must not be used again.
    let path = CString::new(format!("/proc/self/fd/{}", memory_file(name, image)?.into_raw_fd()))?;
    // SAFETY: the library is the one our build script made. It has no initializers, and its
    // `cuda_sim_table` returns a table with a slot for each of `SYMBOLS`.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_NODELETE);
        let table = if library.is_null() {
            library
        } else {
            libc::dlsym(library, c"cuda_sim_table".as_ptr())
        };
        if table.is_null() {
            return Err(io::Error::other(CStr::from_ptr(libc::dlerror()).to_string_lossy()));
        }
        let table: extern "C" fn() -> *mut [Entry; SYMBOLS.len()] = std::mem::transmute(table);
        table().write(ENTRIES);
    }
    Ok(())
}

include!(concat!(env!("OUT_DIR"), "/jumps.rs"));

/// Exports every driver function from a `cdylib`, which can then be installed as `libcuda.so.1`.
///
/// Such a library takes its devices from the environment, as the [crate page](crate) describes.
/// Link it with `-Wl,-z,nodelete`, because its threads outlive a `dlclose`.
/// Tests that take a [`Lease`](crate::Lease) do not need this.
#[macro_export]
macro_rules! export_driver {
    () => {
        static TABLE: [$crate::__private::Entry; $crate::__private::ENTRIES.len()] =
            $crate::__private::ENTRIES;
        $crate::__export_jumps!();
    };
}
