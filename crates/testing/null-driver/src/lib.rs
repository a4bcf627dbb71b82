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

/// Where the driver's libraries are.
pub const FOLDER: &str = env!("OUT_DIR");

/// The loaded driver.
#[derive(Debug)]
pub struct NullDriver {
    count: extern "C" fn(bool) -> u64,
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
        let folder = Path::new(FOLDER);
        // SAFETY: the build script made these libraries. They have no initialisers, and the symbol
        // has that signature.
        unsafe {
            let driver = Library::new(folder.join("libcuda.so.1"))?;
            let alias = Library::new(folder.join("libcuda.so"))?;
            // By bare name, as the runtime and cudarc will ask.
            let find =
                |name: &str| Library::new(name)?.get(b"null_driver_count").map(|found| *found);
            let count = find("libcuda.so.1").and(find("libcuda.so"))?;
            Ok(Self { count, _libraries: [driver, alias] })
        }
    }

    /// How many driver calls `work` makes, leaving out `cuCtxGetCurrent`.
    ///
    /// The count is the whole process's.
    pub fn count_calls(&self, work: impl FnOnce()) -> u64 {
        (self.count)(true);
        work();
        (self.count)(false)
    }
}
