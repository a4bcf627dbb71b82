//! The same work as plain C at `-O2`, and in OpenCL on PoCL. Both are compiled when the benchmark runs.

use std::ffi::{CString, c_char, c_int};
use std::path::{Path, PathBuf};
use std::process::Command;

use libloading::Library;

use crate::Case;

fn compile(name: &str, flags: &[String]) -> Library {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/kernels").join(name);
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name).with_extension("so");
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-shared", "-fPIC", "-o"]).args([&library, &source]).args(flags);
    assert!(cc.status().is_ok_and(|status| status.success()), "{cc:?} failed");
    // SAFETY: loading it runs no code of its own.
    unsafe { Library::new(library) }.unwrap()
}

pub(crate) struct Loops(Library);

impl Loops {
    pub(crate) fn new() -> Self {
        Self(compile("loops.c", &[]))
    }

    pub(crate) fn run(&self, case: &Case, [a, b, out]: &mut [Vec<u8>; 3]) {
        type Loop = unsafe extern "C" fn(c_int, *const u8, *const u8, *mut u8);
        // SAFETY: every loop has this signature, and the buffers are the case's.
        unsafe {
            let function = self.0.get::<Loop>(case.c_loop).unwrap();
            function(case.n as c_int, a.as_ptr(), b.as_ptr(), out.as_mut_ptr());
        }
    }
}

pub(crate) struct Pocl(Library);

impl Pocl {
    /// `POCL_PREFIX` names a conda environment that has PoCL and the OpenCL headers.
    pub(crate) fn find() -> Option<Self> {
        let prefix = PathBuf::from(std::env::var_os("POCL_PREFIX")?);
        let flags = [("-I", "include"), ("-L", "lib"), ("-Wl,-rpath,", "lib")];
        let mut flags =
            flags.map(|(flag, folder)| format!("{flag}{}", prefix.join(folder).display())).to_vec();
        flags.push("-lOpenCL".into());
        let (library, source) =
            (compile("opencl.c", &flags), CString::new(include_str!("kernels.cl")));
        // SAFETY: this is its signature.
        unsafe {
            library.get::<unsafe extern "C" fn(*const c_char)>("opencl_build").unwrap()(
                source.unwrap().as_ptr(),
            )
        };
        Some(Self(library))
    }

    /// Copies the case's buffers, for the calls below.
    pub(crate) fn bind(&self, case: &Case, buffers: &[Vec<u8>; 3]) {
        type Bind = unsafe extern "C" fn(*const c_char, c_int, &[*const u8; 3], &[usize; 3]);
        let (name, buffers) = (CString::new(case.kernel).unwrap(), buffers.each_ref());
        let (pointers, bytes) = (buffers.map(|it| it.as_ptr()), buffers.map(Vec::len));
        // SAFETY: this is its signature, and it only reads the buffers.
        unsafe {
            self.0.get::<Bind>("opencl_bind").unwrap()(
                name.as_ptr(),
                case.n as c_int,
                &pointers,
                &bytes,
            )
        };
    }

    pub(crate) fn run(&self, case: &Case) {
        let local = case.block.map(|size| size as usize);
        let global = [0, 1].map(|axis| local[axis] * case.grid[axis] as usize);
        // SAFETY: this is its signature.
        unsafe {
            self.0.get::<unsafe extern "C" fn(&[usize; 2], &[usize; 2])>("opencl_run").unwrap()(
                &global, &local,
            )
        };
    }

    pub(crate) fn output(&self, bytes: usize) -> Vec<u8> {
        let mut output = vec![0; bytes];
        // SAFETY: this is its signature, and it writes `bytes` bytes.
        unsafe {
            self.0.get::<unsafe extern "C" fn(*mut u8, usize)>("opencl_read_output").unwrap()(
                output.as_mut_ptr(),
                bytes,
            );
        }
        output
    }
}
