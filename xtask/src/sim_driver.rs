//! Builds the simulated driver as a library that any program can load in place of NVIDIA's.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

const CUDA_BINDINGS: &str = "cuda-bindings==13.0.3";

#[derive(clap::Args)]
pub struct Options {
    /// Then run a kernel on it from Python, through NVIDIA's cuda-bindings, which pip installs.
    #[arg(long)]
    python: bool,
}

pub fn run(options: Options) -> Result<()> {
    let folder = build()?;
    println!("wrote libcuda.so.1; run a program with LD_LIBRARY_PATH={}", folder.display());
    if options.python {
        run_python_client(&folder)?;
    }
    Ok(())
}

/// Returns the folder that holds libcuda.so.1 and libcuda.so.
pub fn build() -> Result<PathBuf> {
    shell::run(shell::cargo().args(["build", "--release", "--package", "cuda-sim-driver"]))?;
    let target = shell::target_dir();
    let folder = target.join("sim");
    fs::create_dir_all(&folder)?;

    // Renamed into place, since writing over the file would crash a program that has it loaded.
    let scratch = tempfile::tempdir_in(&folder)?;
    let built = target.join("release/libcuda_sim_driver.so");
    fs::copy(&built, scratch.path().join("libcuda.so.1"))
        .with_context(|| format!("cannot copy {}", built.display()))?;
    symlink("libcuda.so.1", scratch.path().join("libcuda.so"))?;
    for name in ["libcuda.so.1", "libcuda.so"] {
        fs::rename(scratch.path().join(name), folder.join(name))?;
    }
    Ok(folder)
}

fn run_python_client(library: &Path) -> Result<()> {
    let packages = shell::target_dir().join("sim-python");
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--quiet", "--upgrade", CUDA_BINDINGS, "--target"]);
    shell::run(pip.arg(&packages))?;

    let crates = shell::workspace_root().join("crates");
    for seed in 0..4 {
        let mut python = Command::new("python3");
        python
            .arg(crates.join("testing/cuda-sim-driver/examples/add.py"))
            .arg(crates.join("cuda-sim/tests/kernels/kernels.ptx"))
            .env("PYTHONPATH", &packages)
            .env("LD_LIBRARY_PATH", library)
            .env("CUDA_SIM_SEED", seed.to_string())
            .envs([("CUDA_SIM_STRICT", "1"), ("CUDA_SIM_LEAKS", "1")]);
        shell::run(&mut python)?;
    }
    Ok(())
}
