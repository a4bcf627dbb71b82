//! A CUDA driver that does nothing and counts calls.
//!
//! What is left of a program over it is the host's own cost. The `host_cost` benchmark times this
//! runtime and cudarc that way, and the tests hold the same work to exact numbers of driver calls and
//! heap allocations.

#![allow(
    missing_docs,
    clippy::missing_errors_doc,
    reason = "the benchmark's page describes each step"
)]

pub mod ours;
pub mod peer;

use std::path::Path;
use std::sync::LazyLock;

use libloading::Library;

/// The loaded driver.
#[derive(Debug)]
pub struct NullDriver {
    calls: extern "C" fn() -> u64,
    _libraries: [Library; 2],
}

impl NullDriver {
    /// Makes `libcuda.so.1` and `libcuda.so` mean this driver, for the rest of the process.
    ///
    /// # Panics
    /// If the process has loaded another driver, or the build's output has been moved.
    pub fn install() -> &'static Self {
        static DRIVER: LazyLock<NullDriver> =
            LazyLock::new(|| NullDriver::load().expect("the null driver is the first to load"));
        &DRIVER
    }

    fn load() -> Result<Self, libloading::Error> {
        let folder = Path::new(env!("OUT_DIR"));
        // SAFETY: the build script made these libraries. They have no initialisers, and the symbol
        // has that signature.
        unsafe {
            let driver = Library::new(folder.join("libcuda.so.1"))?;
            let alias = Library::new(folder.join("libcuda.so"))?;
            // By bare name, as the runtime and cudarc will ask.
            let find =
                |name: &str| Library::new(name)?.get(b"null_driver_calls").map(|found| *found);
            let calls = find("libcuda.so.1").and(find("libcuda.so"))?;
            Ok(Self { calls, _libraries: [driver, alias] })
        }
    }

    /// How many driver calls `work` makes, leaving out `cuCtxGetCurrent`.
    ///
    /// The count is the whole process's, and is exact only while one thread calls the driver.
    pub fn count_calls(&self, work: impl FnOnce()) -> u64 {
        let before = (self.calls)();
        work();
        (self.calls)() - before
    }
}
