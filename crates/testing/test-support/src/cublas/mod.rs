//! The cuBLAS that a test runs on: NVIDIA's on a GPU, and a stand-in on the simulator.

use std::env;
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStringExt;
use std::process::Command;
use std::sync::Once;

use crate::Rig;

impl Rig {
    /// Gets cuBLAS ready to be loaded. On a GPU, a test is counted as not run without NVIDIA's.
    ///
    /// # Panics
    /// If the stand-in cannot be built.
    pub fn require_cublas(&self) {
        static STAND_IN: Once = Once::new();
        if self.simulator().is_some() {
            STAND_IN.call_once(load_stand_in);
        } else if !self.is_host() {
            self.require(load(c"libcublas.so.13") || load(c"libcublas.so.12"), "cuBLAS");
        }
    }
}

fn load(name: &CStr) -> bool {
    // SAFETY: the name is a C string, and the library is made to be loaded this way.
    !unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) }.is_null()
}

/// Once it is loaded, the loader answers with it whoever asks for its soname.
fn load_stand_in() {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let library = folder.path().join("stand-in.so");
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.args(["--edition=2024", "--crate-type=cdylib", "-Clink-arg=-Wl,-soname,libcublas.so.13"]);
    rustc
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/cublas/library.rs"))
        .arg("-o")
        .arg(&library);
    assert!(rustc.status().expect("rustc").success(), "the stand-in for cuBLAS does not compile");
    assert!(load(&CString::new(library.into_os_string().into_vec()).expect("a path has no NUL")));
}
