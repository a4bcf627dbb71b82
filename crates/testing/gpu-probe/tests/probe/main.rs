//! The probe as its users start it, on the simulated driver and on make-believe bundles.

mod comparison;
mod runner;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

/// The folder of the simulator's libraries.
static SIMULATOR: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("probe-simulator");
    let command = Path::new(env!("CARGO_BIN_EXE_gpu-probe")).with_file_name("cuda-sim");
    let status = Command::new(command).arg("libraries").arg(&folder).status();
    assert!(status.expect("test the whole workspace, or build cuda-sim first").success());
    folder
});

/// A bundle that holds the simulator, and whatever a test adds.
struct Bundle(tempfile::TempDir);

impl Bundle {
    fn new() -> Self {
        let bundle = Self(tempfile::tempdir().unwrap());
        for folder in ["bin", "tests"] {
            fs::create_dir(bundle.path(folder)).unwrap();
        }
        symlink(&*SIMULATOR, bundle.path("sim")).unwrap();
        let digits = concat!(env!("CARGO_MANIFEST_DIR"), "/../../classify/digits");
        symlink(digits, bundle.path("data")).unwrap();
        bundle
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A shell writes it: a file that this process has open for writing cannot be started.
    fn add_script(&self, name: &str, body: &str) {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" > "$2" && chmod +x "$2""#, "sh", body]);
        assert!(shell.arg(self.path(name)).status().unwrap().success());
    }

    fn probe(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpu-probe"));
        command.current_dir(self.0.path()).env_remove("CUDA_SIM_MODES");
        command
    }

    fn run(&self, arguments: &[&str]) -> Command {
        let mut command = self.probe();
        command.args(["--folder", ".", "--simulate"]).args(arguments);
        command
    }

    fn report(&self) -> Value {
        serde_json::from_slice(&fs::read(self.path("gpu-report.json")).unwrap()).unwrap()
    }
}

/// Whether the command succeeded, and all that it printed.
fn outcome(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn job<'a>(report: &'a mut Value, name: &str) -> &'a mut Value {
    let jobs = report["jobs"].as_array_mut().unwrap();
    jobs.iter_mut().find(|job| job["name"] == name).unwrap_or_else(|| panic!("no job is `{name}`"))
}
