//! Installs pinned packages from PyPI, conda-forge and crates.io, outside the repository.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::shell;
use crate::workspace::Package;

/// Fills `folder` anew with `install`, unless that was last done to its end for the same `pins`.
pub fn once(folder: &Path, pins: &str, install: impl FnOnce() -> Result<()>) -> Result<()> {
    let stamp = folder.join("installed.txt");
    if fs::read_to_string(&stamp).ok().as_deref() != Some(pins) {
        println!("installing {}", folder.display());
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir_all(folder)?;
        install()?;
        fs::write(stamp, pins)?;
    }
    Ok(())
}

/// A conda environment of this name in the user's cache folder.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    conda_in(&shell::cache_dir()?.join(name), packages)
}

pub fn conda_in(folder: &Path, packages: &[&str]) -> Result<PathBuf> {
    let prefix = folder.join("env");
    once(folder, &packages.join("\n"), || {
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--quiet", "--no-pyc", "--override-channels"]);
        micromamba.args(["--channel=conda-forge", "--prefix"]).arg(&prefix);
        shell::run(micromamba.args(packages)).context("micromamba must be on PATH")
    })?;
    Ok(prefix)
}

/// A virtual environment.
pub struct Python {
    pub interpreter: PathBuf,
    pub site_packages: PathBuf,
}

pub fn python(home: &Path, packages: &[&str]) -> Result<Python> {
    let folder = home.join("python");
    let interpreter = folder.join("bin/python");
    let version = shell::output(Command::new("python3").arg("--version"))?;
    once(&folder, &(version + &packages.join("\n")), || {
        shell::run(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(&folder))?;
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "--python"]).arg(&interpreter);
        shell::run(pip.args(["install", "--quiet", "--no-compile"]).args(packages))
    })?;
    let script = "import sysconfig; print(sysconfig.get_path('platlib'), end='')";
    let site_packages = shell::output(Command::new(&interpreter).args(["-c", script]))?.into();
    Ok(Python { interpreter, site_packages })
}

/// The folder with a copy of a crate as it was published.
pub fn rust_crate(home: &Path, name: &str, version: &str) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Metadata {
        packages: Vec<Package>,
    }
    let folder = home.join(name);
    once(&folder, version, || {
        // Cargo unpacks a crate for a package that depends on it.
        let dependent = tempfile::tempdir_in(home)?;
        let manifest = format!(
            "[package]\nname = 'dependent'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]\n\
             [dependencies]\n{name} = {{ version = '={version}', default-features = false }}"
        );
        fs::write(dependent.path().join("Cargo.toml"), manifest)?;
        let mut cargo = shell::cargo();
        cargo.args(["metadata", "--quiet", "--format-version=1", "--filter-platform=host-tuple"]);
        let Metadata { packages } =
            serde_json::from_str(&shell::output(cargo.current_dir(&dependent))?)?;
        let package = packages.iter().find(|package| package.name == name).context("no crate")?;
        let source = package.manifest_path.with_file_name(".");
        shell::run(Command::new("cp").arg("-R").arg(source).arg(&folder))
    })?;
    Ok(folder)
}
