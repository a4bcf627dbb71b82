//! tinygrad's operator tests, on its CUDA device with the PTX that tinygrad writes itself. They
//! compare each result and gradient with PyTorch's.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::pytest::Pytest;
use super::session::Session;
use super::{Client, install};
use crate::shell;

pub(super) const CLIENT: Client =
    Client { name: "tinygrad", run, sample: &[], devices: 1, timeout: Duration::from_secs(1200) };

/// The last whose source package has the tests.
const VERSION: &str = "0.12.0";
/// From conda-forge, since PyPI's PyTorch brings gigabytes of CUDA libraries.
const PACKAGES: &[&str] =
    &["python=3.11", "pytorch=2.13.0=cpu_generic*", "numpy=2.4", "pytest", "pip"];

fn run(session: &mut Session) -> Result<()> {
    let (prefix, sources) = (session.home.join("conda"), session.home.join("sources"));
    install::once(&prefix, &PACKAGES.join("\n"), || install_packages(&prefix.join("env")))?;
    let python = prefix.join("env/bin/python");
    install::once(&sources, VERSION, || unpack_sources(&python, &sources))?;
    let driver = session.simulator_libraries()?.join("libcuda.so");
    let suite = Pytest {
        python,
        root: sources.join(format!("tinygrad-{VERSION}")),
        paths: &["test/test_ops.py"],
        arguments: &["-o", "pythonpath=."],
        environment: &[
            ("CUDA", "1"),
            ("CUDA_PTX", "1"),
            ("CUDA_PATH", driver.to_str().context("the path is not UTF-8")?),
            ("CACHELEVEL", "0"),
            ("OMP_NUM_THREADS", "1"),
        ],
    };
    suite.run(session)
}

fn install_packages(prefix: &Path) -> Result<()> {
    let mut micromamba = Command::new("micromamba");
    micromamba.args(["create", "--yes", "--quiet", "--no-pyc", "--override-channels"]);
    micromamba.args(["--channel=conda-forge", "--prefix"]).arg(prefix).args(PACKAGES);
    shell::run(&mut micromamba).context("micromamba, which must be on PATH, could not install")
}

fn unpack_sources(python: &Path, folder: &Path) -> Result<()> {
    let mut pip = Command::new(python);
    pip.args(["-m", "pip", "download", "--quiet", "--no-deps", "--no-build-isolation"]);
    shell::run(
        pip.args(["--no-binary=:all:", &format!("tinygrad=={VERSION}")]).current_dir(folder),
    )?;
    let archive = format!("tinygrad-{VERSION}.tar.gz");
    shell::run(Command::new("tar").args(["-xzf", &archive]).current_dir(folder))
}
