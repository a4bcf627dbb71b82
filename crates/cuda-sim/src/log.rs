//! Where findings and warnings go.

use std::collections::HashSet;
use std::fmt::Arguments;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};

use crate::{Finding, Kind, Operation};

/// How many findings, and how many warnings, a lease remembers.
const KEPT: usize = 1000;

/// Whether a finding ends the process.
pub static STRICT: AtomicBool = AtomicBool::new(false);

/// The exit status of the command after a finding, and of a process that `CUDA_SIM_STRICT` ends.
pub const FINDING_STATUS: i32 = 70;

/// Names the file through which the command collects the records of all its processes.
pub const COLLECT: &str = "CUDA_SIM_COLLECT";

/// A line of that file.
#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    /// A process initialized the driver.
    Started,
    /// A finding, after a text that is the same for all that show its bug.
    Finding(String, Box<Finding>),
    /// What was suspect, or beyond the simulator.
    Warning(String),
}

pub struct Log {
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
    seed: u64,
    /// The command's file, which takes the place of stderr, and the findings already sent there.
    collector: Option<(PathBuf, HashSet<String>)>,
}

impl Log {
    pub fn new(seed: u64) -> Self {
        Self { findings: Vec::new(), warnings: Vec::new(), seed, collector: None }
    }

    /// Leaves the printing to the command, if that started this process.
    pub fn join_command(&mut self) {
        self.collector = path_from(COLLECT).map(|path| (path, HashSet::new()));
        self.collect(&Record::Started);
    }

    /// False if there is no command, or it has ended.
    fn collect(&self, record: &Record) -> bool {
        self.collector.as_ref().is_some_and(|(path, _)| append(path, record, false).is_ok())
    }

    pub fn report(
        &mut self,
        kind: Kind,
        message: String,
        operations: Vec<Operation>,
        range: Option<Range<u64>>,
    ) {
        let finding = Finding::new(kind, message, operations, range, self.seed);
        let identity = finding.identity();
        let is_new = self.collector.as_mut().is_none_or(|(_, sent)| sent.insert(identity.clone()));
        if is_new && !self.collect(&Record::Finding(identity, Box::new(finding.clone()))) {
            print(format_args!("{finding:#}"));
        }
        if let Some(path) = path_from("CUDA_SIM_REPORT")
            && let Err(error) = append(&path, &finding, true)
        {
            print(format_args!("cannot write to {}: {error}", path.display()));
        }
        if self.findings.len() < KEPT {
            self.findings.push(finding);
        }
        fail_if_strict();
    }

    /// Reports a rule that a call from the host broke.
    pub fn contract(&mut self, call: &str, message: String) {
        self.report(Kind::Contract, message, vec![by_host(call)], None);
    }

    pub fn warn(&mut self, message: String) {
        if self.warnings.len() < KEPT && !self.warnings.contains(&message) {
            if !self.collect(&Record::Warning(message.clone())) {
                print(format_args!("warning: {message}"));
            }
            self.warnings.push(message);
        }
    }
}

fn fail_if_strict() {
    if STRICT.load(Ordering::Relaxed) {
        print(format_args!("CUDA_SIM_STRICT is set: exiting with status {FINDING_STATUS}"));
        // SAFETY: `_exit` has no preconditions. `exit` would run handlers that call the driver.
        unsafe { libc::_exit(FINDING_STATUS) }
    }
}

pub fn by_host(call: &str) -> Operation {
    Operation::new(call, None)
}

pub fn describe(range: &Range<u64>) -> String {
    format!("{} bytes at {:#x}", range.end - range.start, range.start)
}

pub fn print(message: Arguments<'_>) {
    // The test harness captures only the macro, which panics when stderr is closed.
    let line = format!("cuda-sim: {message}\n");
    let _ = std::panic::catch_unwind(|| eprint!("{line}"));
}

fn path_from(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Appends with one write, so that lines of parallel leases and processes do not mix.
fn append(path: &Path, value: &impl Serialize, create: bool) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    OpenOptions::new().create(create).append(true).open(path)?.write_all(&line)
}
