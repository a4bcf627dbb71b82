//! Installs NVIDIA's drivers, header, assembler and NCCL in the user's cache folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

/// The driver libraries inside conda-forge's `cuda-compat` 13.2 and 12.9, newest first.
const DRIVERS: [&str; 2] = ["cuda-compat-impl=595.45.04", "cuda-compat-impl=575.57.08"];

/// From NVIDIA's wheels, which are newer than conda-forge's packages.
const HEADER: &str = "nvidia-cuda-runtime==13.5.76";
const ASSEMBLER: &str = "nvidia-cuda-nvcc==13.5.79.post1";

/// 133 MB, where the newest release takes 333 MB. The simulator says that it is this one.
const NCCL: &str = "nccl=2.27.3.1";

/// Only the headers.
const CUBLAS: &str = "libcublas-dev=13.3.0.5";
const CUBLAS_INCLUDE: &str = match cfg!(target_arch = "aarch64") {
    true => "targets/sbsa-linux/include",
    false => "targets/x86_64-linux/include",
};

const NO_MICROMAMBA: &str = "micromamba could not install NVIDIA's software. It must be on PATH: see \
    https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html";

pub struct Software {
    /// Each holds a `libcuda.so.1`. The newest is first.
    pub driver_folders: Vec<PathBuf>,
    /// Holds `cuda.h`.
    pub include_folder: PathBuf,
    pub ptxas: PathBuf,
    /// Holds `include/nccl.h` and `lib/libnccl.so.2`.
    pub nccl_folder: PathBuf,
    /// Holds `cublas_api.h`.
    pub cublas_include_folder: PathBuf,
}

impl Software {
    /// Downloads only what an earlier run has not.
    pub fn install() -> Result<Self> {
        let driver = |package| cached(package, "cuda-compat", from_conda_forge);
        Ok(Self {
            driver_folders: DRIVERS.into_iter().map(driver).collect::<Result<_>>()?,
            include_folder: cached(HEADER, "nvidia/cu13/include", from_pypi)?,
            ptxas: cached(ASSEMBLER, "nvidia/cu13/bin", from_pypi)?.join("ptxas"),
            cublas_include_folder: cached(CUBLAS, CUBLAS_INCLUDE, from_conda_forge)?,
            nccl_folder: cached(NCCL, "", from_conda_forge)?,
        })
    }
}

/// The folder `part` of a package.
fn cached(package: &str, part: &str, install: fn(&str, &Path) -> Result<()>) -> Result<PathBuf> {
    let cache = shell::cache_dir()?.join("check-nvidia");
    let folder = cache.join(package.replace("==", "-").replace('=', "-"));
    if !folder.exists() {
        println!("installing {package} in {}", folder.display());
        fs::create_dir_all(&cache)?;
        // Renamed into place, so that an interrupted download is not mistaken for a package.
        let scratch = tempfile::tempdir_in(&cache)?;
        let prefix = scratch.path().join("prefix");
        install(package, &prefix)?;
        fs::rename(prefix.join(part), &folder).with_context(|| format!("{part} of {package}"))?;
    }
    Ok(folder)
}

fn from_conda_forge(package: &str, prefix: &Path) -> Result<()> {
    let mut micromamba = Command::new("micromamba");
    micromamba.args(["create", "--yes", "--quiet", "--no-deps", "--override-channels"]);
    micromamba.args(["--channel=conda-forge", package, "--prefix"]).arg(prefix);
    shell::run(&mut micromamba).context(NO_MICROMAMBA)
}

fn from_pypi(package: &str, prefix: &Path) -> Result<()> {
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--quiet", "--no-deps", package, "--target"]);
    shell::run(pip.arg(prefix))
}
