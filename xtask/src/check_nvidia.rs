//! Holds the CUDA path to the parts of NVIDIA's software that run without a card.
//!
//! The backend and the simulator could share a mistake, so both are compared with two real drivers
//! and with `cuda.h`, and our PTX is given to `ptxas`. Each check then runs again on input with
//! faults planted in it, and must find them all.

mod assembler;
mod declarations;
mod drivers;
mod header;
mod install;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use self::declarations::Sources;
use self::install::Software;
use crate::shell;

#[derive(clap::Args)]
pub struct Options {}

pub fn run(_: Options) -> Result<()> {
    let (nvidia, programs, sources) = (Software::install()?, Programs::build()?, Sources::read()?);
    let disagreements = [
        drivers::check(&nvidia, &programs, &sources)?,
        header::check(&nvidia, &sources)?,
        assembler::check(&nvidia, &programs)?,
    ]
    .concat();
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

/// The debug programs that the checks run, by target name.
struct Programs(BTreeMap<String, PathBuf>);

impl Programs {
    /// With the features of `cargo test --workspace --all-features`, whose build this reuses.
    fn build() -> Result<Self> {
        #[derive(Deserialize)]
        struct Artifact {
            target: Target,
            executable: PathBuf,
        }
        #[derive(Deserialize)]
        struct Target {
            name: String,
        }
        let mut cargo = shell::cargo();
        cargo.args(["build", "--workspace", "--all-features", "--test=interpreter"]);
        cargo.args(["--example=classify", "--example=describe_driver", "--bin=gpu-probe"]);
        let messages = shell::output(cargo.arg("--message-format=json-render-diagnostics"))?;
        let built = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
        Ok(Self(built.map(|artifact| (artifact.target.name, artifact.executable)).collect()))
    }

    fn command(&self, name: &str) -> Result<Command> {
        let program: &Path = self.0.get(name).with_context(|| format!("cargo built no {name}"))?;
        Ok(Command::new(program))
    }
}
