//! Checks that programs written against an earlier commit's public API still compile.

use std::process::{Command, Stdio};

use anyhow::Result;

use crate::{shell, workspace};

#[derive(clap::Args)]
pub struct Options {
    /// The commit, tag or branch of the release to stay compatible with.
    baseline: String,
}

pub fn run(options: Options) -> Result<()> {
    let mut check = checker()?;
    // Whatever the version numbers say, only additions are allowed.
    check.args(["--release-type", "minor", "--all-features", "--baseline-rev", &options.baseline]);
    for package in workspace::published()? {
        check.args(["--package", &package.name]);
    }
    shell::run(check.current_dir(shell::workspace_root()))
}

/// cargo-semver-checks from the PATH, or else built under the target folder.
fn checker() -> Result<Command> {
    const PROGRAM: &str = "cargo-semver-checks";
    let is_on_path = Command::new(PROGRAM).arg("--version").stdout(Stdio::null()).status().is_ok();
    let mut command = if is_on_path {
        Command::new(PROGRAM)
    } else {
        let root = shell::target_dir().join("tools");
        shell::run(shell::cargo().args(["install", "--locked", PROGRAM, "--root"]).arg(&root))?;
        Command::new(root.join("bin").join(PROGRAM))
    };
    command.arg("semver-checks");
    Ok(command)
}
