//! One run of one client: where it is installed, which cases run, and on what.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use super::Client;
use super::journal::Journal;
use crate::shell;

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

pub struct Session {
    /// The client's own folder, outside the repository.
    pub home: PathBuf,
    /// Folders with other libraries that the cases load, such as NVRTC.
    pub libraries: Vec<PathBuf>,
    /// The `cuda-sim` command.
    simulator: PathBuf,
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
        simulator: PathBuf,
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

    /// A folder with the simulator's libraries, for linking against them.
    pub fn simulator_libraries(&self) -> Result<PathBuf> {
        let folder = self.home.join("toolkit/lib64");
        shell::output(Command::new(&self.simulator).arg("libraries").arg(&folder))?;
        Ok(folder)
    }

    /// Runs a program on the simulator, with its findings going to the journal, and returns its own
    /// exit status, which the command's would hide after a finding.
    pub fn run(&self, program: &Command) -> Result<i32> {
        let status = tempfile::NamedTempFile::new()?;
        let mut command = Command::new(&self.simulator);
        command.args(["run", "--devices", &self.devices.to_string(), "--"]);
        command.args(["sh", "-c", r#""$@"; echo $? >"$0""#]).arg(status.path());
        command.arg(program.get_program()).args(program.get_args());
        command
            .env("LD_LIBRARY_PATH", env::join_paths(&self.libraries)?)
            .env("CUDA_SIM_REPORT", &self.journal.path)
            .envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .current_dir(program.get_current_dir().unwrap_or(&self.home))
            .stdin(Stdio::null())
            .stdout(self.log.try_clone()?)
            .stderr(self.log.try_clone()?);
        let ended = command.status().with_context(|| format!("cannot start {command:?}"))?;
        let status = fs::read_to_string(status)?.trim().parse();
        status.with_context(|| format!("{command:?} ended with {ended} before its program did"))
    }
}
