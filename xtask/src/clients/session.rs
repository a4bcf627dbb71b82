//! One run of one client: where it is installed, which cases run, and on what.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, iter};

use anyhow::Result;
use serde::Serialize;

use super::Client;
use super::journal::Journal;
use crate::{shell, sim_driver};

#[derive(Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Selection {
    /// The cases whose names begin with one of these.
    Starting(Vec<String>),
    Only(BTreeSet<String>),
    Except(BTreeSet<String>),
}

impl Selection {
    pub fn has(&self, case: &str) -> bool {
        match self {
            Self::Starting(starts) => starts.iter().any(|start| case.starts_with(start)),
            Self::Only(cases) => cases.contains(case),
            Self::Except(cases) => !cases.contains(case),
        }
    }
}

pub struct Simulator {
    /// Holds `libcuda.so` and `libcuda.so.1`.
    pub folder: PathBuf,
}

impl Simulator {
    pub fn new(built: Option<&Path>) -> Result<Self> {
        Ok(Self { folder: built.map_or_else(sim_driver::build, |it| Ok(it.canonicalize()?))? })
    }
}

pub struct Session {
    /// The client's own folder, outside the repository.
    pub home: PathBuf,
    /// Folders with other libraries that the cases load, such as NVRTC.
    pub libraries: Vec<PathBuf>,
    pub simulator: Simulator,
    pub selection: Selection,
    pub journal: Journal,
    pub timeout: Duration,
    devices: u32,
    /// Takes all that the cases print.
    pub log: File,
}

impl Session {
    pub(super) fn new(
        client: &Client,
        simulator: Simulator,
        selection: Selection,
        journal: Journal,
    ) -> Result<Self> {
        let home = shell::cache_dir()?.join("cuda-sim-clients").join(client.name);
        fs::create_dir_all(&home)?;
        let log = File::create(journal.path.with_extension("log"))?;
        let Client { timeout, devices, .. } = *client;
        Ok(Self {
            home,
            libraries: Vec::new(),
            simulator,
            selection,
            journal,
            timeout,
            devices,
            log,
        })
    }

    /// A command that runs `program` on the simulator, with its findings going to the journal.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let libraries = iter::once(&self.simulator.folder).chain(&self.libraries);
        let mut command = Command::new(program);
        command
            .env("LD_LIBRARY_PATH", env::join_paths(libraries)?)
            .env("CUDA_SIM_DEVICES", self.devices.to_string())
            .env("CUDA_SIM_REPORT", &self.journal.path)
            .current_dir(&self.home)
            .stdin(Stdio::null())
            .stdout(self.log.try_clone()?)
            .stderr(self.log.try_clone()?);
        Ok(command)
    }
}
