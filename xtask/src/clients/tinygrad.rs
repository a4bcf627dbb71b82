//! tinygrad on its CUDA device, with the PTX that it writes itself: its smallest suite, and its
//! operator tests, which compare each result and gradient with PyTorch's.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Client;
use super::pytest::{Pytest, has_cases_in};
use super::session::Session;
use crate::{install, shell};

pub(super) const CLIENT: Client = Client {
    name: "tinygrad",
    run,
    sample: &[SMALLEST],
    devices: 1,
    timeout: Duration::from_secs(1200),
};

/// The last whose source package has the tests.
const VERSION: &str = "0.12.0";
const SMALLEST: &str = "test/test_tiny.py";
const OPERATORS: &str = "test/test_ops.py";

/// From conda-forge, since PyPI's PyTorch brings gigabytes of CUDA libraries.
const WITH_TORCH: &[&str] =
    &["python=3.11", "pytorch=2.13.0=cpu_generic*", "numpy=2.4", "pytest", "pip"];

fn run(session: &mut Session) -> Result<()> {
    let python = install::python(&session.home, &["pytest==8.4.2", "setuptools==80.9.0"])?;
    let sources = session.home.join("sources");
    install::once(&sources, VERSION, || unpack_sources(&python.interpreter, &sources))?;
    let driver = session.simulator_libraries()?.join("libcuda.so");
    let run = |python, file| {
        let suite = Pytest {
            python,
            root: sources.join(format!("tinygrad-{VERSION}")),
            paths: &[file],
            arguments: &["-o", "pythonpath=."],
            environment: &[
                ("CUDA", "1"),
                ("CUDA_PTX", "1"),
                // It does not look for the driver in LD_LIBRARY_PATH.
                ("CUDA_PATH", driver.to_str().context("the path is not UTF-8")?),
                ("CACHELEVEL", "0"),
                ("OMP_NUM_THREADS", "1"),
            ],
        };
        suite.run(session)
    };
    run(python.interpreter, SMALLEST)?;
    if has_cases_in(&session.selection, OPERATORS) {
        run(python_with_torch(&session.home)?, OPERATORS)?;
    }
    Ok(())
}

fn unpack_sources(python: &Path, folder: &Path) -> Result<()> {
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "--python"]).arg(python).current_dir(folder);
    pip.args(["download", "--quiet", "--no-deps", "--no-build-isolation", "--no-binary=:all:"]);
    shell::run(pip.arg(format!("tinygrad=={VERSION}")))?;
    let archive = format!("tinygrad-{VERSION}.tar.gz");
    shell::run(Command::new("tar").args(["-xzf", &archive]).current_dir(folder))
}

fn python_with_torch(home: &Path) -> Result<PathBuf> {
    Ok(install::conda_in(&home.join("conda"), WITH_TORCH)?.join("bin/python"))
}
