//! The harness for pytest suites. They run in one process, since starting one takes seconds, and in
//! a new one after a crash, a timeout or a device fault.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;

use super::session::{Selection, Session};

pub struct Pytest<'a> {
    /// The interpreter that has pytest and the client.
    pub python: PathBuf,
    /// The folder from which files and cases are named.
    pub root: PathBuf,
    /// Test files, and folders of `test_*.py` files.
    pub paths: &'a [&'a str],
    /// Further arguments for pytest. `-p MODULE` finds a plugin in `xtask/clients`.
    pub arguments: &'a [&'a str],
    pub environment: &'a [(&'a str, &'a str)],
}

impl Pytest<'_> {
    pub fn run(&self, session: &Session) -> Result<()> {
        let mut files = self.files()?;
        files.retain(|file| has_cases_in(&session.selection, file));
        let plan = session.journal.path.with_extension("plan.json");
        let mut done = BTreeSet::new();
        loop {
            let contents = json!({
                "files": files,
                "selection": session.selection,
                "done": done,
                "arguments": self.arguments,
                "journal": session.journal.path,
                "timeout": session.timeout.as_secs(),
            });
            fs::write(&plan, contents.to_string())?;
            let mut python = Command::new(&self.python);
            python.arg(super::data("run_pytest.py")).arg(&plan).current_dir(&self.root);
            // Keeps compiled plugins out of the repository.
            python.env("PYTHONPYCACHEPREFIX", session.home.join("bytecode"));
            let status = session.run(python.envs(self.environment.iter().copied()))?;
            if status == 0 {
                return Ok(());
            }
            let finished: BTreeSet<_> = session.journal.results()?.into_keys().collect();
            ensure!(
                finished.len() > done.len(),
                "pytest ended with status {status} outside any case: see {}",
                session.journal.path.with_extension("log").display()
            );
            done = finished;
            let has_begun = |file: &String| done.iter().any(|case| case.starts_with(file));
            files.drain(..files.iter().rposition(has_begun).unwrap_or(0));
        }
    }

    fn files(&self) -> Result<Vec<String>> {
        let mut files = Vec::new();
        for path in self.paths {
            if Path::new(path).extension().is_some() {
                files.push((*path).to_owned());
                continue;
            }
            for entry in fs::read_dir(self.root.join(path))? {
                let name = entry?.file_name().to_string_lossy().into_owned();
                if name.starts_with("test_") && name.ends_with(".py") {
                    files.push(format!("{path}/{name}"));
                }
            }
        }
        files.sort();
        Ok(files)
    }
}

/// Whether a file has to be imported. A case's name begins with its file's.
pub fn has_cases_in(selection: &Selection, file: &str) -> bool {
    match selection {
        Selection::Starting(starts) => {
            starts.iter().any(|start| start.starts_with(file) || file.starts_with(start))
        }
        Selection::Only(cases) => cases.iter().any(|case| case.starts_with(file)),
        Selection::Except(_) => true,
    }
}
