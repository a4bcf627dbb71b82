//! Finds NVIDIA's compiler, or installs it from NVIDIA's Python wheels.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::shell;

/// The release that wrote the committed files. Another one writes different, equally valid, PTX.
pub const NVCC_VERSION: &str = "13.0.88";

/// The folder that holds nvcc, ptxas and fatbinary.
pub struct Toolkit(PathBuf);

impl Toolkit {
    /// Looks at `NVCC`, then `PATH`, and otherwise installs the wheels under the target folder.
    pub fn find() -> Result<Self> {
        let on_path = || {
            env::split_paths(&env::var_os("PATH")?)
                .map(|folder| folder.join("nvcc"))
                .find(|nvcc| nvcc.is_file())
        };
        let nvcc = match env::var_os("NVCC").map(PathBuf::from).or_else(on_path) {
            Some(nvcc) => nvcc,
            None => install()?,
        };
        let mut path = nvcc.canonicalize().with_context(|| format!("no {}", nvcc.display()))?;
        ensure!(path.is_file() && path.pop(), "{} is not a program", nvcc.display());
        Ok(Self(path))
    }

    /// One of the toolkit's programs, set to run in `folder`.
    pub fn command(&self, program: &str, folder: &Path) -> Command {
        let mut command = Command::new(self.0.join(program));
        command.current_dir(folder);
        command
    }
}

fn install() -> Result<PathBuf> {
    let target = shell::target_dir();
    let home = target.join(format!("nvcc-{NVCC_VERSION}"));
    if !home.exists() {
        fs::create_dir_all(&target)?;
        // Renamed into place, so that an interrupted download is not mistaken for a toolkit.
        let partial = tempfile::tempdir_in(&target)?;
        let wheels = partial.path().join("wheels");
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet", "--target"]).arg(&wheels);
        for wheel in ["nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-crt"] {
            pip.arg(format!("{wheel}=={NVCC_VERSION}"));
        }
        pip.args(["nvidia-cuda-runtime==13.0.96", "nvidia-cuda-cccl==13.0.85"]);
        shell::run(&mut pip).context("no nvcc in NVCC or PATH, and pip could not install one")?;
        fs::rename(wheels, &home)?;
    }
    Ok(home.join("nvidia/cu13/bin/nvcc"))
}
