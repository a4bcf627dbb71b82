//! Runs a part of a test as a program of its own.

use std::process::{Command, ExitStatus};
use std::{env, fs, thread};

use cuda_sim::Finding;

pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub findings: Vec<Finding>,
}

impl Outcome {
    /// Runs a command that may write its findings to `report.jsonl`.
    pub fn of(command: &mut Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let output = command.current_dir(&folder).output().unwrap();
        let report = fs::read_to_string(folder.path().join("report.jsonl")).unwrap_or_default();
        Self {
            status: output.status,
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
            findings: report.lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
        }
    }

    #[track_caller]
    pub fn assert_status(&self, status: i32) {
        assert_eq!(self.status.code(), Some(status), "{}{}", self.stdout, self.stderr);
    }
}

pub fn cuda_sim() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cuda-sim"));
    command.env_clear().env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
    command.envs(env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// Has `launcher` run the calling test again, where this runs `program` and exits.
pub fn rerun(launcher: impl FnOnce() -> Command, program: fn()) -> Outcome {
    if env::var_os("IS_CHILD").is_some() {
        program();
        std::process::exit(0);
    }
    let mut command = launcher();
    command.arg(env::current_exe().unwrap()).env("IS_CHILD", "1");
    let outcome =
        Outcome::of(command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]));
    assert!(outcome.stdout.contains("running 1 test"), "{}", outcome.stderr);
    outcome
}

/// Runs `program` under `cuda-sim run` with these options.
pub fn under_command(options: &[&str], program: fn()) -> Outcome {
    let launcher = || {
        let mut command = cuda_sim();
        command.args(["run", "--json", "report.jsonl"]).args(options).arg("--");
        command
    };
    rerun(launcher, program)
}

/// Makes the first device current.
pub fn start() {
    ok!(cuInit(0));
    ok!(cuCtxSetCurrent(get!(cuDevicePrimaryCtxRetain(0))));
}
