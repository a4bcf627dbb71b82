//! candle's kernels: that the interpreter supports all of each module, and candle-core's tests of
//! its CUDA device, which expect what its CPU gives.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::session::Session;
use super::{Client, data, programs, rust_tests};
use crate::ptx::toolkit::Toolkit;
use crate::{install, shell};

pub(super) const CLIENT: Client =
    Client { name: "candle", run, sample: &[], devices: 2, timeout: Duration::from_secs(600) };

const VERSION: &str = "0.11.1";
/// The files of `tests` that have cases for a CUDA device.
const FILES: &[&str] =
    &["bilinear", "conv", "grad", "layout", "matmul", "pool", "quantized", "tensor"];

fn run(session: &mut Session) -> Result<()> {
    let candle = install::rust_crate(&session.home, "candle-core", VERSION)?;
    let package = session.home.join("tests");
    write_package(&package, &candle)?;
    let nvcc = Toolkit::find()?.command("nvcc", &package).get_program().to_owned();
    let libraries = stand_in_libraries(session)?;
    session.libraries.push(libraries.clone());

    let mut cargo = rust_tests::cargo_test(&package);
    // A copy, since the build runs it for minutes, during which the checkout may change.
    let wrapper = session.home.join("nvcc.sh");
    fs::copy(data("candle_nvcc.sh"), &wrapper)?;
    cargo.env("NVCC", wrapper).env("REAL_NVCC", nvcc);
    cargo.env("CUDA_COMPUTE_CAP", "90").env("CUDARC_CUDA_VERSION", "13000");
    cargo.env("LIBRARY_PATH", libraries);
    let is_on_cuda =
        |case: &str| ["_gpu", "_cuda", "::allocates_twice"].iter().any(|it| case.contains(it));
    rust_tests::run_some_unit_tests(session, &package, cargo, is_on_cuda)?;
    check_modules(session, &package)
}

/// A package with all of the tests in one program, and without the dependencies of the benchmarks.
fn write_package(package: &Path, candle: &Path) -> Result<()> {
    let manifest = format!(
        "[package]\nname = 'tests'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n[workspace]\n\
         [features]\ndefault = ['cuda']\ncuda = []\n\
         [dependencies]\ncandle-core = {{ version = '={VERSION}', features = ['cuda'] }}\n\
         cudarc = {{ version = '0.19', default-features = false }}\n\
         anyhow = '1'\nfloat8 = '0.7'\nhalf = '2'\nrand = '0.9'\n"
    );
    install::once(package, &(manifest.clone() + &FILES.join("\n")), || {
        let mut root = "#![cfg(test)]\nuse candle_core::quantized::{self, k_quants};\n".to_owned();
        for file in FILES {
            writeln!(root, "mod {file}_tests;")?;
            let name = format!("{file}_tests.rs");
            fs::copy(candle.join("tests").join(&name), package.join(name))?;
        }
        fs::copy(candle.join("Cargo.lock"), package.join("Cargo.lock"))?;
        fs::write(package.join("Cargo.toml"), &manifest)?;
        Ok(fs::write(package.join("lib.rs"), root)?)
    })
}

/// Adds what candle links to beside the simulator's own libraries, and gives their folder.
fn stand_in_libraries(session: &Session) -> Result<PathBuf> {
    let folder = session.simulator_libraries()?;
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-shared", "-fPIC", "-o", "libcublas.so"]).arg(data("candle_libraries.c"));
    shell::run(cc.args(["-L.", "-lcuda", "-lm"]).current_dir(&folder))?;
    for empty in ["libcublasLt.so", "libcurand.so", "libnvrtc.so"] {
        fs::write(folder.join(empty), "/* A linker script that adds nothing. */\n")?;
    }
    Ok(folder)
}

/// A case for each PTX file that the build script of candle-kernels wrote.
fn check_modules(session: &Session, package: &Path) -> Result<()> {
    let mut cargo = shell::cargo();
    cargo.args(["build", "--quiet", "--workspace", "--all-features", "--example=unsupported"]);
    shell::run(cargo.current_dir(shell::workspace_root()))?;
    let program = shell::target_dir().join("debug/examples/unsupported");

    let mut find = Command::new("find");
    find.arg(package.join("target/debug/build")).args(["-path", "*/candle-kernels-*/out/*.ptx"]);
    let modules = shell::output(&mut find)?;
    ensure!(!modules.is_empty(), "candle-kernels wrote no PTX");
    for module in modules.lines().map(Path::new) {
        let case = format!("modules::{}", module.file_stem().context("no name")?.display());
        programs::run(session, &case, Command::new(&program).arg(module))?;
    }
    Ok(())
}
