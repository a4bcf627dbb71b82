//! Runs the tests that need NVIDIA's NVRTC, which it installs from PyPI.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::shell;

const VERSION: &str = "13.5.79";
const HEADERS: [&str; 3] =
    ["nvidia-cuda-runtime==13.5.76", "nvidia-cuda-crt==13.5.79", "nvidia-cuda-cccl==13.3.5.0.6"];

#[derive(clap::Args)]
pub struct Options {
    /// Test the NVRTC that is installed in this folder instead.
    folder: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    let folder = options.folder.map_or_else(install, |folder| Ok(folder.canonicalize()?))?;
    let mut tests = shell::cargo();
    // With the flags of the ordinary test run, so that nothing is built again.
    tests.args(["test", "--workspace", "--all-features", "--test=memory"]);
    tests.args(["--", "--ignored", "nvrtc::"]).env("SE_NVRTC", folder);
    let output = tests.stderr(Stdio::inherit()).output().context("cannot start cargo")?;
    let report = String::from_utf8_lossy(&output.stdout);
    print!("{report}");
    ensure!(output.status.success(), "the tests failed");
    ensure!(!report.contains("ok. 0 passed"), "no test ran");
    Ok(())
}

fn install() -> Result<PathBuf> {
    let cache = shell::cache_dir()?;
    let folder = cache.join(format!("test-nvrtc-{VERSION}"));
    if !folder.exists() {
        fs::create_dir_all(&cache)?;
        // Renamed into place, so that an interrupted download is not mistaken for a package.
        let scratch = tempfile::tempdir_in(&cache)?;
        let wheels = scratch.path().join("wheels");
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet", "--no-deps", "--target"]).arg(&wheels);
        shell::run(pip.arg(format!("nvidia-cuda-nvrtc=={VERSION}")).args(HEADERS))?;
        fs::rename(wheels, &folder)?;
    }
    Ok(folder)
}
