//! The record of a client's runs: a file of JSON lines that is only appended to.
//!
//! A harness notes the start and the end of each case, and the simulator appends its findings in
//! between. So a crash loses nothing, and a finding belongs to the case that started last.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Passed,
    Failed,
    Skipped,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: String,
    pub message: String,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Entry {
    Start { case: String },
    End { outcome: Outcome, detail: String },
    Finding(Finding),
}

#[derive(Debug)]
pub struct CaseResult {
    pub outcome: Outcome,
    /// Why it failed or was skipped.
    pub detail: String,
    pub findings: Vec<Finding>,
}

/// The latest result of each case.
pub type Results = BTreeMap<String, CaseResult>;

pub struct Journal {
    pub path: PathBuf,
    /// Where the part that is read begins.
    start: usize,
}

impl Journal {
    pub fn whole(path: &Path) -> Result<Self> {
        File::options().create(true).append(true).open(path)?;
        Ok(Self { path: path.to_owned(), start: 0 })
    }

    pub fn empty(path: &Path) -> Result<Self> {
        File::create(path)?;
        Self::whole(path)
    }

    /// Keeps the earlier entries in the file, but does not read them.
    pub fn continued(path: &Path) -> Result<Self> {
        let whole = Self::whole(path)?;
        Ok(Self { start: fs::metadata(path)?.len() as usize, ..whole })
    }

    pub fn append(&self, entry: &Entry) -> Result<()> {
        let line = serde_json::to_string(entry)? + "\n";
        Ok(File::options().append(true).open(&self.path)?.write_all(line.as_bytes())?)
    }

    pub fn results(&self) -> Result<Results> {
        let bytes = fs::read(&self.path)?;
        read(&bytes[self.start..]).with_context(|| format!("cannot read {}", self.path.display()))
    }
}

fn read(lines: &[u8]) -> Result<Results> {
    let mut cases: Vec<(String, CaseResult)> = Vec::new();
    for entry in serde_json::Deserializer::from_slice(lines).into_iter() {
        match (entry?, cases.last_mut()) {
            (Entry::Start { case }, _) => {
                let detail = "the process crashed, or ran out of time".to_owned();
                let result = CaseResult { outcome: Outcome::Failed, detail, findings: Vec::new() };
                cases.push((case, result));
            }
            (Entry::End { outcome, detail }, Some((_, result))) => {
                (result.outcome, result.detail) = (outcome, detail);
            }
            (Entry::Finding(finding), Some((_, result))) => result.findings.push(finding),
            (_, None) => anyhow::bail!("a finding or an outcome comes before the first case"),
        }
    }
    Ok(cases.into_iter().collect())
}

#[test]
fn a_case_without_an_end_failed_and_a_rerun_replaces_a_result() {
    let results = read(
        br#"{"case": "a"} {"kind": "race", "message": "m"} {"outcome": "failed", "detail": ""}
        {"case": "crashes"}
        {"case": "b"} {"outcome": "passed", "detail": ""} {"kind": "race", "message": "m", "seed": 0}
        {"case": "a"} {"outcome": "passed", "detail": ""}"#,
    );
    let summary = |(case, it): (String, CaseResult)| (case, it.outcome, it.findings.len());
    assert_eq!(
        Vec::from_iter(results.unwrap().into_iter().map(summary)),
        [("a", Outcome::Passed, 0), ("b", Outcome::Passed, 1), ("crashes", Outcome::Failed, 0)]
            .map(|(case, outcome, findings)| (case.to_owned(), outcome, findings))
    );
}
