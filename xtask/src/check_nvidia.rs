//! Holds the CUDA path to the parts of NVIDIA's software that run without a card.
//!
//! The backend and the simulator could share a mistake, so both are compared with two real drivers,
//! with `cuda.h`, with NCCL and with cuBLAS's header, and our PTX is given to `ptxas`. Each check then
//! runs again on input with faults planted in it, and must find them all.

mod assembler;
mod cublas;
mod declarations;
mod drivers;
mod header;
mod install;
mod nccl;

use std::process::Command;

use anyhow::{Result, ensure};

use self::declarations::Sources;
use self::install::Software;
use crate::programs::Programs;
use crate::shell;

#[derive(clap::Args)]
pub struct Options {
    /// Compare with NCCL only.
    #[arg(long)]
    nccl: bool,
}

pub fn run(options: Options) -> Result<()> {
    let nvidia = Software::install()?;
    let mut disagreements = if options.nccl { Vec::new() } else { cublas::check(&nvidia)? };
    disagreements
        .extend(nccl::check(&nvidia, &Programs::build(&["--example=train", "--bin=cuda-sim"])?)?);
    if !options.nccl {
        let targets = [
            "--test=interpreter",
            "--example=classify",
            "--example=describe_driver",
            "--bin=gpu-probe",
        ];
        let (programs, sources) = (Programs::build(&targets)?, Sources::read()?);
        disagreements.extend(drivers::check(&nvidia, &programs, &sources)?);
        disagreements.extend(header::check(&nvidia, &sources)?);
        disagreements.extend(assembler::check(&nvidia, &programs)?);
    }
    ensure!(
        disagreements.is_empty(),
        "{} disagreements with NVIDIA's software:\n{}",
        disagreements.len(),
        disagreements.join("\n")
    );
    println!("NVIDIA's software agrees, and every planted fault was found");
    Ok(())
}

/// Fails unless each planted fault, given as a part of its message, is among those `found`.
fn expect_planted(found: &[String], planted: &[&str]) -> Result<()> {
    for fault in planted {
        ensure!(
            found.iter().any(|message| message.contains(fault)),
            "the check is broken: it missed the planted fault `{fault}`, and found only {found:#?}"
        );
    }
    Ok(())
}

/// The files of the checkout that match git's `patterns`, from the root.
fn files(patterns: &[&str]) -> Result<Vec<String>> {
    let mut git = Command::new("git");
    git.args(["ls-files", "--cached", "--others", "--exclude-standard"]).args(patterns);
    let listed = shell::output(git.current_dir(shell::workspace_root()))?;
    let exists = |path: &&str| shell::workspace_root().join(path).exists();
    let files: Vec<_> = listed.lines().filter(exists).map(str::to_owned).collect();
    ensure!(!files.is_empty(), "no file matches {patterns:?}");
    Ok(files)
}
