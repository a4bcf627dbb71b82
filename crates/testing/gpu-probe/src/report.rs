//! The report of a run, and how a job adds data to it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::goals::Goal;

pub const FORMAT: u32 = 1;

/// The part whose output is shown and kept even if it passes.
pub const BENCHMARKS: &str = "benchmarks";

/// The members of every JSON object that a job printed on a line of its own.
pub type Data = BTreeMap<String, Value>;

#[derive(Default, Deserialize, Serialize)]
pub struct Report {
    pub format: u32,
    /// What the bundle was built from.
    pub commit: String,
    /// Of the instructions' random operands.
    pub seed: u64,
    pub machine: Machine,
    /// False if the run was killed.
    pub finished: bool,
    pub seconds: f64,
    pub jobs: Vec<Entry>,
    /// Empty unless the benchmarks were among the jobs.
    #[serde(default)]
    pub goals: Vec<Goal>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Machine {
    pub devices: Vec<String>,
    pub simulated: bool,
    pub cuda_version: u64,
    /// 90 for `sm_90`.
    pub architecture: u64,
    /// Whether the first device admits only one process at a time.
    pub exclusive: bool,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Entry {
    pub part: String,
    pub name: String,
    pub status: Status,
    pub seconds: f64,
    /// The end of the output.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub log: String,
    #[serde(default, skip_serializing_if = "Data::is_empty")]
    pub data: Data,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Passed,
    Failed,
    /// Killed at its own time limit.
    Hung,
    /// It failed or hung beside other jobs, and then passed alone.
    Flaky,
    /// The machine lacks something that it needs.
    NotRun,
    /// The run's time was spent before it started, or before it reached its own limit.
    OutOfTime,
    Running,
    #[default]
    Pending,
}

impl Status {
    pub fn is_acceptable(self) -> bool {
        matches!(self, Self::Passed | Self::NotRun)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::Failed => "FAILED",
            Self::Hung => "HUNG",
            Self::Flaky => "FLAKY",
            Self::NotRun => "not run",
            Self::OutOfTime => "OUT OF TIME",
            Self::Running => "STILL RUNNING",
            Self::Pending => "NOT STARTED",
        })
    }
}

impl Report {
    pub fn load(path: &Path) -> Result<Self> {
        let context = || format!("cannot read a report from {}", path.display());
        let report: Self =
            serde_json::from_slice(&fs::read(path).with_context(context)?).with_context(context)?;
        let format = report.format;
        ensure!(
            format == FORMAT,
            "the report has format {format}, and this program reads {FORMAT}"
        );
        Ok(report)
    }

    /// Replaces the file in one step, so that a killed run leaves a whole one.
    pub fn save(&self, path: &Path) -> Result<()> {
        let partial = path.with_added_extension("partial");
        fs::write(&partial, serde_json::to_vec_pretty(self)?)
            .and_then(|()| fs::rename(&partial, path))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn benchmarks(&self) -> impl Iterator<Item = &Entry> {
        self.jobs.iter().filter(|entry| entry.part == BENCHMARKS)
    }

    /// A line for each part, such as `tests: 12 passed, 1 not run`.
    pub fn summary(&self) -> Vec<String> {
        let line = |entries: &[Entry]| {
            let mut counts = BTreeMap::<Status, usize>::new();
            entries.iter().for_each(|entry| *counts.entry(entry.status).or_default() += 1);
            let counts: Vec<_> = counts.iter().map(|(status, n)| format!("{n} {status}")).collect();
            format!("{}: {}", entries[0].part, counts.join(", "))
        };
        self.jobs.chunk_by(|a, b| a.part == b.part).map(line).collect()
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.devices.first() {
            _ if self.simulated => f.write_str("SIMULATED"),
            Some(name) => write!(f, "on a GPU ({name})"),
            None => f.write_str("on no device"),
        }
    }
}

/// Adds to the data of the job that this process is. It is printed at once, so it outlives a crash.
pub fn answer(label: &str, value: impl Serialize) {
    static USED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    assert!(USED.lock().unwrap().insert(label.to_owned()), "`{label}` is answered twice");
    println!("{}", json!({ label: value }));
}
