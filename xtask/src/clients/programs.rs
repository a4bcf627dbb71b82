//! The harness for cases that are each a process, which passes if it exits with 0.

use std::io::Write;
use std::process::Command;

use anyhow::Result;

use super::journal::{Entry, Outcome};
use super::session::Session;

/// What coreutils' `timeout` exits with when the time is up.
const TIMED_OUT: i32 = 124;

/// Runs `program` as the case of this name, if that is selected.
pub fn run(session: &Session, case: &str, program: &Command) -> Result<()> {
    if !session.selection.has(case) {
        return Ok(());
    }
    let mut command = Command::new("timeout");
    command.args(["--kill-after=5", &session.timeout.as_secs().to_string()]);
    command.arg(program.get_program()).args(program.get_args());
    command.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if let Some(folder) = program.get_current_dir() {
        command.current_dir(folder);
    }

    writeln!(&session.log, "==== {case}")?;
    session.journal.append(&Entry::Start { case: case.to_owned() })?;
    let (outcome, detail) = match session.run(&command)? {
        0 => (Outcome::Passed, String::new()),
        TIMED_OUT => (Outcome::Failed, format!("it ran for over {:?}", session.timeout)),
        status => (Outcome::Failed, format!("exit status {status}")),
    };
    session.journal.append(&Entry::End { outcome, detail })
}
