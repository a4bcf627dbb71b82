//! Compares the report of a run on a GPU with this checkout's simulator.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::test_gpu;

#[derive(clap::Args)]
pub struct Options {
    /// What a bundle's `run`, or `cargo xtask test-gpu`, wrote.
    report: PathBuf,
}

pub fn run(Options { report }: Options) -> Result<()> {
    ensure!(report.is_file(), "there is no report at {}", report.display());
    let folder = test_gpu::link(&test_gpu::build_unoptimised()?)?;
    let mut probe = Command::new(folder.path().join(test_gpu::RUNNER));
    probe.arg("compare").arg("--simulator").arg(folder.path().join("sim")).arg("--").arg(report);
    let status = probe.status().context("cannot start gpu-probe")?;
    ensure!(status.success(), "the report does not show that the card and the simulator agree");
    Ok(())
}
