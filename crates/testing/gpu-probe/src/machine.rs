//! Which driver the jobs meet, and what it says of its devices.

use std::ffi::{CStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context, Result, ensure};

use crate::driver::{self, OUT, cu};
use crate::gpu::{self, attribute};
use crate::report::{Entry, Machine, Status, answer};
use crate::run::{Job, NotRun};

const MACHINE: &str = "machine";

/// The environment that puts a driver in front of a job.
#[derive(Clone)]
pub struct Setting {
    this_program: PathBuf,
    environment: Vec<(&'static str, OsString)>,
}

impl Setting {
    pub fn system() -> Result<Self> {
        Ok(Self { this_program: env::current_exe()?, environment: Vec::new() })
    }

    /// `folder` holds the simulator as libcuda.so.1.
    pub fn simulator(folder: &Path) -> Result<Self> {
        let library = folder.join("libcuda.so.1");
        ensure!(library.exists(), "there is no simulator at {}", library.display());
        Ok(Self::system()?.with("LD_LIBRARY_PATH", folder.canonicalize()?))
    }

    pub fn with(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.environment.push((name, value.into()));
        self
    }

    /// Sets a variable unless the user has.
    pub fn with_default(self, name: &'static str, value: &str) -> Self {
        self.with(name, env::var_os(name).unwrap_or_else(|| value.into()))
    }

    pub fn job(&self, name: impl Into<String>, program: &Path, seconds: u64) -> Job {
        Job { environment: self.environment.clone(), ..Job::new(name, program, seconds) }
    }

    /// A job that is a subcommand of this program.
    pub fn own_job(&self, name: impl Into<String>, subcommand: &str, seconds: u64) -> Job {
        self.job(name, &self.this_program, seconds).args([subcommand])
    }

    /// The error is the entry of the job that asked.
    pub fn machine(&self, deadline: Instant) -> Result<Machine, Entry> {
        let mut entry = self.own_job("starting the driver", "describe", 60).run(deadline);
        let machine = entry.data.remove(MACHINE).filter(|_| entry.status == Status::Passed);
        let machine = machine.and_then(|machine| serde_json::from_value(machine).ok());
        machine.ok_or(Entry { part: MACHINE.into(), ..entry })
    }
}

pub fn describe() -> Result<()> {
    const COMPUTE_MODE: u32 = 20;
    driver::library()
        .and_then(|_| cu!(cuInit(0)).ok())
        .map_err(|why| NotRun(format!("{why:#}")))?;
    let name = |device| -> Result<String> {
        let mut name = [0u8; 256];
        cu!(cuDeviceGetName(&mut name, 256, device)).ok()?;
        Ok(CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned())
    };
    let devices = (0..cu!(cuDeviceGetCount(OUT)).ok()?).map(name).collect::<Result<Vec<_>>>()?;
    let machine = Machine {
        simulated: devices.first().context("the driver lists no device")?.contains("cuda-sim"),
        devices,
        cuda_version: cu!(cuDriverGetVersion(OUT)).ok()?,
        architecture: gpu::architecture()?,
        exclusive: attribute(COMPUTE_MODE)? != 0,
    };
    answer(MACHINE, machine);
    Ok(())
}

/// Without persistence mode, the driver restarts a GPU for every process that finds it unused,
/// which takes seconds. This makes no context, so it uses neither memory nor an exclusive device.
pub fn keep_driver_loaded() {
    thread::spawn(|| cu!(cuInit(0)));
}
