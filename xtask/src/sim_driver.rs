//! Builds the `cuda-sim` command, and has it write its libraries.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::shell;

pub fn run() -> Result<()> {
    let folder = shell::target_dir().join("sim");
    shell::run(Command::new(command()?).arg("libraries").arg(&folder))?;
    println!("wrote libcuda.so.1; run a program with LD_LIBRARY_PATH={}", folder.display());
    Ok(())
}

/// Builds the command, optimised, and gives its path.
pub fn command() -> Result<PathBuf> {
    shell::run(shell::cargo().args([
        "build",
        "--release",
        "--package=cuda-sim",
        "--bin=cuda-sim",
    ]))?;
    Ok(shell::target_dir().join("release/cuda-sim"))
}
