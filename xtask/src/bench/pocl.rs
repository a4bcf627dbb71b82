//! Installs PoCL, which compiles OpenCL for the CPU with LLVM, as a peer for `ptx-vm`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

/// The conda environment that holds it, in the user's cache folder.
pub fn install() -> Result<PathBuf> {
    let prefix = shell::cache_dir()?.join("pocl");
    if !prefix.join("etc/OpenCL/vendors/pocl.icd").exists() {
        let mut micromamba = Command::new("micromamba");
        micromamba.args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel=conda-forge",
        ]);
        micromamba.args(["pocl-cpu", "ocl-icd", "opencl-headers", "--prefix"]).arg(&prefix);
        shell::run(&mut micromamba).context("micromamba could not install PoCL")?;
    }
    Ok(prefix)
}
