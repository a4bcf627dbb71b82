//! Where findings and warnings go.

use std::fmt::Arguments;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Finding, Kind, Operation};

/// How many findings, and how many warnings, a lease remembers.
const KEPT: usize = 1000;

/// Whether a finding ends the process.
pub static STRICT: AtomicBool = AtomicBool::new(false);

/// The exit status of a process that `CUDA_SIM_STRICT` ends.
const STRICT_STATUS: i32 = 70;

pub struct Log {
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
    seed: u64,
}

impl Log {
    pub fn new(seed: u64) -> Self {
        Self { findings: Vec::new(), warnings: Vec::new(), seed }
    }

    pub fn report(
        &mut self,
        kind: Kind,
        message: String,
        operations: Vec<Operation>,
        range: Option<Range<u64>>,
    ) {
        let finding = Finding { kind, message, operations, range, seed: self.seed };
        print(format_args!("{finding}"));
        if let Some(path) = std::env::var_os("CUDA_SIM_REPORT").filter(|path| !path.is_empty())
            && let Err(error) = append(path.as_ref(), &finding)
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
            print(format_args!("warning: {message}"));
            self.warnings.push(message);
        }
    }
}

fn fail_if_strict() {
    if STRICT.load(Ordering::Relaxed) {
        print(format_args!("CUDA_SIM_STRICT is set: exiting with status {STRICT_STATUS}"));
        // SAFETY: `_exit` has no preconditions. `exit` would run handlers that call the driver.
        unsafe { libc::_exit(STRICT_STATUS) }
    }
}

pub fn by_host(call: &str) -> Operation {
    Operation { name: call.to_owned(), stream: None }
}

pub fn describe(range: &Range<u64>) -> String {
    format!("{} bytes at {:#x}", range.end - range.start, range.start)
}

pub fn print(message: Arguments<'_>) {
    // The test harness captures only the macro, which panics when stderr is closed.
    let line = format!("cuda-sim: {message}\n");
    let _ = std::panic::catch_unwind(|| eprint!("{line}"));
}

/// Appends with one write, so that lines of parallel leases and processes do not mix.
fn append(path: &Path, finding: &Finding) -> io::Result<()> {
    let mut line = serde_json::to_vec(finding)?;
    line.push(b'\n');
    OpenOptions::new().create(true).append(true).open(path)?.write_all(&line)
}
