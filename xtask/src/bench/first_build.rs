//! The README's first command from a cold target folder, here and in the release.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};

use super::figures::Figures;
use crate::shell;

const RELEASE: &str = "3719ddc";

pub fn measure(figures: &mut Figures) -> Result<()> {
    eprintln!("measuring first_build, which takes minutes");
    let folder = tempfile::tempdir()?;
    let mut archive = Command::new("git");
    archive.current_dir(shell::workspace_root()).args(["archive", RELEASE, "--output"]);
    shell::run(archive.arg(folder.path().join("release.tar"))).context("the history is needed")?;
    shell::run(Command::new("tar").args(["-xf", "release.tar"]).current_dir(&folder))?;

    figures.add_time("first_build/ours", nanoseconds(shell::workspace_root())?);
    figures.add_time("first_build/baseline", nanoseconds(folder.path())?);
    Ok(())
}

fn nanoseconds(checkout: &Path) -> Result<f64> {
    let readme = std::fs::read_to_string(checkout.join("README.md"))?;
    let command = readme.lines().find_map(|line| line.strip_prefix("cargo "));
    let words = command.context("the README has no command")?.split_whitespace();
    super::quietly(shell::cargo().current_dir(checkout).args(["fetch", "--locked"]))?;

    let (target, mut cargo) = (tempfile::tempdir()?, shell::cargo());
    cargo.current_dir(checkout).args(words.take_while(|word| *word != "#"));
    // An empty wrapper turns off a compiler cache.
    cargo.env("CARGO_TARGET_DIR", target.path()).env("RUSTC_WRAPPER", "");
    let started = Instant::now();
    super::quietly(&mut cargo)?;
    Ok(started.elapsed().as_nanos() as f64)
}
