//! The same plan through PyTorch, in a process of its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::figures::{Figures, Side};
use crate::measure::Plan;

/// Built in, so that this program stays one file.
const SCRIPT: &str = include_str!("time_pytorch.py");

#[derive(Deserialize)]
struct Answer {
    version: String,
    seconds: BTreeMap<String, f64>,
}

/// Adds PyTorch's times and returns its version. The error says why it was not measured.
pub fn measure(
    python: &Path,
    ordinal: usize,
    plan: &Plan,
    figures: &mut Figures,
) -> Result<String> {
    // A loader's workers may import the script, so it must be a file. Its folder is searched for modules.
    let folder = tempfile::tempdir()?;
    let script = folder.path().join("time_pytorch.py");
    fs::write(&script, SCRIPT)?;
    let mut command = Command::new(python);
    command.arg(script).args([ordinal.to_string(), serde_json::to_string(plan)?]);
    let ended = command.output().with_context(|| format!("cannot start {}", python.display()))?;
    let [output, errors] = [&ended.stdout, &ended.stderr].map(|it| String::from_utf8_lossy(it));
    // An exception's own line is the last one that names an error. CUDA's have advice after it.
    let why = errors.lines().rfind(|line| line.contains("Error")).or(errors.lines().next());
    ensure!(ended.status.success(), "{}", why.map_or(ended.status.to_string(), String::from));
    let answer = output.lines().find_map(|line| serde_json::from_str(line).ok());
    let Answer { version, seconds } = answer.context("the script printed no times")?;
    seconds.iter().try_for_each(|(key, &seconds)| figures.add_time(key, Side::Pytorch, seconds))?;
    Ok(version)
}

#[test]
fn a_python_that_gives_no_times_is_explained() {
    for (python, why) in [
        ("/absent/python3", "cannot start /absent/python3"),
        ("false", "exit status: 1"),
        ("true", "the script printed no times"),
    ] {
        let outcome = measure(python.as_ref(), 0, &Plan::rehearsal(), &mut Figures::new(1));
        assert_eq!(outcome.unwrap_err().to_string(), why);
    }
}
