//! Checks our array files and DLPack tensors against the Python packages that define them.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::programs::Programs;
use crate::shell;

const PACKAGES: [&str; 4] = ["mypy==1.18.2", "numpy==2.4.6", "ruff==0.14.0", "safetensors==0.8.0"];

pub fn run() -> Result<()> {
    let (target, crates) = (shell::target_dir(), shell::workspace_root().join("crates"));
    let packages = install(&target)?;
    lint(&packages)?;
    let python = |script: &str, argument: &Path| {
        let mut python = Command::new("python3");
        shell::run(python.arg(crates.join(script)).arg(argument).env("PYTHONPATH", &packages))
    };

    // With the features of `cargo test --workspace --all-features`, whose build this reuses.
    let programs = Programs::build(&["--example=numpy_bridge", "--example=write_samples"])?;
    let library = target.join(format!("debug/examples/{DLL_PREFIX}numpy_bridge{DLL_SUFFIX}"));
    python("se-memory/scripts/check_dlpack.py", &library)?;

    let samples = tempfile::tempdir_in(&target)?;
    shell::run(programs.command("write_samples")?.arg(samples.path()))?;
    python("xla-literal/scripts/check_readback.py", samples.path())
}

/// Runs ruff and mypy on every Python script in the repository.
fn lint(packages: &Path) -> Result<()> {
    let root = shell::workspace_root();
    let scripts = shell::output(Command::new("git").args(["ls-files", "*.py"]).current_dir(root))?;
    let mut ruff = Command::new(packages.join("bin/ruff"));
    shell::run(ruff.args(["check", "--no-cache"]).args(scripts.lines()).current_dir(root))?;
    let mut mypy = Command::new("python3");
    mypy.args(["-m", "mypy", "--disallow-untyped-defs", "--ignore-missing-imports", "--cache-dir"]);
    mypy.arg(packages.join("mypy-cache")).args(scripts.lines());
    shell::run(mypy.current_dir(root).env("PYTHONPATH", packages))
}

/// Returns the folder for `PYTHONPATH`, which is kept until Python or a pin changes.
fn install(target: &Path) -> Result<PathBuf> {
    let folder = target.join("check-python");
    let stamp = folder.join("installed.txt");
    let wanted = shell::output(Command::new("python3").arg("--version"))? + &PACKAGES.join("\n");
    if fs::read_to_string(&stamp).ok().as_ref() != Some(&wanted) {
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet"]).args(PACKAGES).arg("--target");
        shell::run(pip.arg(&folder))?;
        fs::write(stamp, wanted)?;
    }
    Ok(folder)
}
