//! One check, as a process with a time limit.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, ensure};

use crate::report::{Data, Entry, Status};

/// How much of a job's output is read, from its end.
const OUTPUT_BYTES: u64 = 8 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A process that is stuck in the driver may outlive its kill. It is then left behind.
const TIME_TO_DIE: Duration = Duration::from_secs(2);

/// The error of a job that the machine cannot run, with the reason.
#[derive(Debug)]
pub struct NotRun(pub String);

impl NotRun {
    /// The exit status that test harnesses read as "skipped". The tests' rig uses it too.
    pub const STATUS: u8 = 77;
    const PREFIX: &str = "not run: ";
}

impl fmt::Display for NotRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", Self::PREFIX, self.0)
    }
}

impl std::error::Error for NotRun {}

#[derive(Clone, Default)]
pub struct Job {
    pub name: String,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Of two values for one variable, the later holds.
    pub environment: Vec<(&'static str, OsString)>,
    pub limit: Duration,
    /// Whether it must have the device to itself.
    pub alone: bool,
    /// Text without which a successful exit is no pass.
    pub proof: &'static str,
    /// Whether death by a signal is an answer, and no failure.
    pub may_crash: bool,
    /// How it ends and why, if that is known without starting it.
    pub foregone: Option<(Status, String)>,
}

impl Job {
    pub fn new(name: impl Into<String>, program: impl AsRef<OsStr>, seconds: u64) -> Self {
        let (command, limit) = (vec![program.as_ref().into()], Duration::from_secs(seconds));
        Self { name: name.into(), command, limit, ..Self::default() }
    }

    pub fn foregone(name: impl Into<String>, status: Status, why: impl Into<String>) -> Self {
        Self { name: name.into(), foregone: Some((status, why.into())), ..Self::default() }
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    pub fn env(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.environment.push((name, value.into()));
        self
    }

    /// Runs the job until its own limit or `deadline`. The entry has no part yet, and its whole log.
    pub fn run(&self, deadline: Instant) -> Entry {
        let (started, mut data) = (Instant::now(), Data::new());
        let (status, log) = match &self.foregone {
            Some(outcome) => outcome.clone(),
            None if started >= deadline => (Status::OutOfTime, String::new()),
            None => {
                self.execute(started + self.limit, deadline, &mut data).unwrap_or_else(|error| {
                    (Status::Failed, format!("cannot run {}: {error}", self.command[0].display()))
                })
            }
        };
        let seconds = started.elapsed().as_millis() as f64 / 1e3;
        Entry { part: String::new(), name: self.name.clone(), status, seconds, log, data }
    }

    fn execute(
        &self,
        limit: Instant,
        deadline: Instant,
        data: &mut Data,
    ) -> io::Result<(Status, String)> {
        // Files, since a pipe stays open for as long as any descendant lives.
        let (mut stdout, mut stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs(self.environment.iter().cloned()).process_group(0);
        command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let mut child = die_with_parent(&mut command).spawn()?;
        let exit = wait(&mut child, limit.min(deadline))?;
        if exit.is_none() {
            // SAFETY: `killpg` has no preconditions. The group is that of our own unreaped child.
            unsafe { libc::killpg(child.id() as i32, libc::SIGKILL) };
            wait(&mut child, Instant::now() + TIME_TO_DIE)?;
        }

        let mut log = String::new();
        for line in end_of(&mut stdout)?.lines() {
            match serde_json::from_str::<Data>(line) {
                Ok(members) => data.extend(members),
                Err(_) => log.extend([line, "\n"]),
            }
        }
        log += &end_of(&mut stderr)?;
        let skipped = log.rsplit_once(NotRun::PREFIX).map(|(_, why)| why.trim().to_owned());
        Ok(match (exit, skipped) {
            (None, _) if deadline < limit => (Status::OutOfTime, log),
            (None, _) => (Status::Hung, log),
            (Some(exit), _) if exit.success() && log.contains(self.proof) => (Status::Passed, log),
            (Some(exit), Some(why)) if exit.code() == Some(NotRun::STATUS.into()) => {
                (Status::NotRun, why)
            }
            (Some(exit), _) if self.may_crash && exit.signal().is_some() => {
                data.insert("killed by signal".into(), exit.signal().into());
                (Status::Passed, log)
            }
            (Some(exit), _) => (Status::Failed, format!("{log}it ended with {exit}")),
        })
    }
}

/// Keeps a killed run from leaving processes on the device.
pub fn die_with_parent(command: &mut Command) -> &mut Command {
    // SAFETY: `prctl` is a plain system call, which may be made between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        })
    }
}

fn wait(child: &mut Child, deadline: Instant) -> io::Result<Option<ExitStatus>> {
    loop {
        let exit = child.try_wait()?;
        if exit.is_some() || Instant::now() >= deadline {
            return Ok(exit);
        }
        thread::sleep(POLL_INTERVAL);
    }
}

fn end_of(file: &mut File) -> io::Result<String> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(OUTPUT_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Runs a job's own child, which must succeed, and returns its standard output.
pub fn output(command: &mut Command) -> anyhow::Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {command:?}"))?;
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(output.status.success(), "{text}{command:?} ended with {}", output.status);
    Ok(text)
}
