//! The `cuda-sim` command.
//!
//! Its file is also the library that holds the simulator: the build script has it linked as a shared
//! object, and the programs that it runs load it as `libcuda-sim.so`. rustc compiles this crate as an
//! executable, so it must not define a thread-local of its own.

mod child;
mod collector;
mod libraries;
mod run;

use std::ffi::c_char;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use cuda_sim::__private::{Entry, resolve};

/// The exit status when the command itself fails, as for `env` and `timeout`.
const OWN_FAILURE: u8 = 125;

/// The path of the dynamic loader, without which a shared object cannot be run.
#[used]
#[unsafe(link_section = ".interp")]
static LOADER: [u8; include_bytes!(concat!(env!("OUT_DIR"), "/loader")).len()] =
    *include_bytes!(concat!(env!("OUT_DIR"), "/loader"));

/// The library's only export.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuda_sim_resolve(library: *const c_char, name: *const c_char) -> Entry {
    // SAFETY: the shims pass C strings.
    unsafe { resolve(library, name) }
}

/// Runs CUDA programs without a GPU, and finds their races and memory bugs.
#[derive(Parser)]
#[command(name = "cuda-sim", version)]
enum Task {
    /// Run a program, and all that it starts, on simulated GPUs.
    ///
    /// The exit status is 70 after a finding, and otherwise the program's.
    Run(run::Options),
    /// Write the simulator's libraries to a folder, for a linker's -L or for LD_LIBRARY_PATH.
    Libraries {
        /// It is made if it does not exist.
        folder: PathBuf,
    },
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Run(options) => run::run(&options),
        Task::Libraries { folder } => libraries::export(&folder).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        collector::say(format_args!("{error:#}"));
        ExitCode::from(OWN_FAILURE)
    })
}
