//! The host's cost through NVIDIA's `cuda-core` and `cuda-async`, over the null driver.

use std::process::Command;

use anyhow::{Context, Result};

use super::figures::Figures;
use crate::{install, shell};

/// Their bindings are generated from these headers, by this compiler.
const PACKAGES: [&str; 6] = [
    "clang=19",
    "libclang=19",
    "cuda-version=13.2",
    "cuda-cudart-dev",
    "cuda-crt-dev_linux-64",
    "libcurand-dev",
];

pub fn measure(figures: &mut Figures, rounds: usize) -> Result<()> {
    let (prefix, target) =
        (install::conda("cuda-core", &PACKAGES)?, shell::target_dir().join("cuda-core"));
    let mut cargo = shell::cargo();
    cargo.current_dir(shell::workspace_root().join("xtask/cuda-core-steps"));
    cargo.env("CUDA_TOOLKIT_PATH", &prefix).env("LIBCLANG_PATH", prefix.join("lib"));
    cargo.env("CLANG_PATH", prefix.join("bin/clang"));
    shell::run(cargo.args(["build", "--release", "--target-dir"]).arg(&target))?;

    eprintln!("measuring cuda-core");
    let mut steps = Command::new(target.join("release/cuda-core-steps"));
    steps.env("LD_LIBRARY_PATH", figures.null_driver.as_ref().context("no null driver was named")?);
    (0..rounds).try_for_each(|_| super::quietly(&mut steps).map(|it| figures.read_lines(&it)))
}
