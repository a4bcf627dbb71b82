//! Installs fastsafetensors, as a peer for loading weights.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{install, shell};

const PACKAGE: &str = "fastsafetensors==0.5.0";

/// From conda-forge, since PyPI's PyTorch brings gigabytes of CUDA libraries.
const NEEDS: [&str; 4] = ["python=3.11", "pytorch=2.13.0=cpu_generic*", "numpy=2.4", "pip"];

/// A Python that has it, in the user's cache folder.
pub fn install() -> Result<PathBuf> {
    let prefix = install::conda("fastsafetensors", &NEEDS)?;
    let python = prefix.join("bin/python");
    // The stamp lies inside the environment, so that it goes when that is made anew.
    install::once(&prefix.join("pip-stamp"), PACKAGE, || {
        shell::run(Command::new(&python).args(["-m", "pip", "install", "--quiet", PACKAGE]))
    })?;
    Ok(python)
}
