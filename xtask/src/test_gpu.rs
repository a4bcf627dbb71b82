//! Runs the `*::cuda` integration tests of every crate, here or on another machine.
//!
//! Both ways lay the binaries out in a folder with the same script, which picks the driver and
//! counts the outcomes.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{shell, workspace};

const SCRIPT: &str = include_str!("test_gpu/run.sh");
const BUNDLED_EXAMPLES: [&str; 2] = ["classify", "gpu_bench"];
const BUNDLE_LIMIT: u64 = 50_000_000;

#[derive(clap::Args)]
pub struct Options {
    /// Fail where there is no GPU, instead of running the tests simulated.
    #[arg(long, conflicts_with = "bundle")]
    require_gpu: bool,
    /// Run nothing, and write stripped binaries and a `run` script for a machine with no Rust.
    #[arg(long, value_name = "DIR")]
    bundle: Option<PathBuf>,
    /// Only these crates. The default is every crate with a `cuda` feature.
    #[arg(short, long)]
    package: Vec<String>,
    /// Only tests whose name contains this.
    #[arg(conflicts_with = "bundle")]
    filter: Option<String>,
}

pub fn run(options: Options) -> Result<()> {
    if let Some(folder) = &options.bundle {
        let is_bundle = |script: String| script.contains("SE_TEST_DRIVER");
        let reusable = fs::read_dir(folder).map_or(true, |mut entries| entries.next().is_none())
            || fs::read_to_string(folder.join("run")).is_ok_and(is_bundle);
        ensure!(reusable, "{} is neither empty nor an earlier bundle", folder.display());
    }
    let packages = cuda_packages(&options.package)?;
    let mut programs = build_tests(&packages)?;
    programs.push(Program { built: build_probe()?, place: "bin/devices".into() });
    if let Some(folder) = &options.bundle {
        // The rig is no layer of the runtime, and its own tests would take the bundle past its limit.
        programs.retain(|program| !program.place.starts_with("tests/test-support-"));
        programs.extend(build_examples(&packages)?);
        return bundle(folder, &programs);
    }
    let folder = tempfile::tempdir()?;
    lay_out(folder.path(), &programs, |built, place| Ok(symlink(built, place)?))?;
    let mut script = Command::new("bash");
    script.arg(folder.path().join("run")).args(options.require_gpu.then_some("--require-gpu"));
    let status = script.args(options.filter).status().context("cannot start bash")?;
    ensure!(status.success(), "the CUDA tests did not pass");
    Ok(())
}

#[derive(Deserialize)]
struct Package {
    name: String,
    features: std::collections::HashMap<String, IgnoredAny>,
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    kind: Vec<String>,
}

impl Target {
    fn is(&self, kind: &str) -> bool {
        self.kind == [kind]
    }
}

/// A binary, and its place in the folder.
struct Program {
    built: PathBuf,
    place: String,
}

fn cuda_packages(chosen: &[String]) -> Result<Vec<Package>> {
    let mut packages = workspace::packages::<Package>()?;
    packages.retain(|package| package.features.contains_key("cuda"));
    for name in chosen {
        let known = packages.iter().any(|package| &package.name == name);
        ensure!(known, "the workspace has no crate {name} with a `cuda` feature");
    }
    packages.retain(|package| chosen.is_empty() || chosen.contains(&package.name));
    Ok(packages)
}

/// Runs cargo, and returns the executables of one kind that it built.
fn build(arguments: &[&str], rustc_flags: &[&str], kind: &str) -> Result<Vec<Program>> {
    #[derive(Deserialize)]
    struct Artifact {
        manifest_path: PathBuf,
        target: Target,
        executable: PathBuf,
    }
    let mut cargo = shell::cargo();
    cargo.args(arguments).args(["--all-features", "--message-format=json-render-diagnostics"]);
    let messages = shell::output(cargo.arg("--").args(rustc_flags))?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let program = |Artifact { manifest_path, target, executable }| {
        let package = manifest_path.parent().and_then(Path::file_name).unwrap_or_default();
        let place = match kind {
            "test" => format!("tests/{}-{}", package.display(), target.name),
            _ => format!("bin/{}", target.name),
        };
        Program { built: executable, place }
    };
    Ok(artifacts.filter(|artifact| artifact.target.is(kind)).map(program).collect())
}

fn build_tests(packages: &[Package]) -> Result<Vec<Program>> {
    let mut arguments = vec!["test", "--no-run", "--test", "*"];
    arguments.extend(packages.iter().flat_map(|package| ["--package", &package.name]));
    build(&arguments, &[], "test")
}

/// Built to abort on a panic, so that each run shows that discovery needs no unwinding.
pub fn build_probe() -> Result<PathBuf> {
    let arguments = ["rustc", "--package", "se-platform", "--example", "devices"];
    let mut built = build(&arguments, &["-C", "panic=abort"], "example")?;
    Ok(built.pop().context("cargo built no example")?.built)
}

fn build_examples(packages: &[Package]) -> Result<Vec<Program>> {
    let mut arguments = Vec::new();
    for package in packages {
        for target in &package.targets {
            if target.is("example") && BUNDLED_EXAMPLES.contains(&target.name.as_str()) {
                arguments.extend(["--package", &package.name, "--example", &target.name]);
            }
        }
    }
    if arguments.is_empty() {
        return Ok(Vec::new());
    }
    build(&[&["build", "--release"], &arguments[..]].concat(), &[], "example")
}

fn lay_out(
    folder: &Path,
    programs: &[Program],
    put: impl Fn(&Path, &Path) -> Result<()>,
) -> Result<()> {
    for part in ["tests", "bin"].map(|part| folder.join(part)) {
        if part.exists() {
            fs::remove_dir_all(&part)?;
        }
        fs::create_dir_all(&part).with_context(|| format!("cannot make {}", part.display()))?;
    }
    fs::write(folder.join("run"), SCRIPT)?;
    fs::set_permissions(folder.join("run"), fs::Permissions::from_mode(0o755))?;
    programs.iter().try_for_each(|program| put(&program.built, &folder.join(&program.place)))
}

fn bundle(folder: &Path, programs: &[Program]) -> Result<()> {
    lay_out(folder, programs, |built, place| {
        shell::run(Command::new("strip").arg(built).arg("-o").arg(place))
    })?;
    let mut total = SCRIPT.len() as u64;
    for Program { place, .. } in programs {
        let bytes = fs::metadata(folder.join(place))?.len();
        println!("{:6.1} MB  {place}", bytes as f64 / 1e6);
        total += bytes;
    }
    ensure!(total < BUNDLE_LIMIT, "the bundle has {total} bytes, and the limit is {BUNDLE_LIMIT}");
    let (size, folder) = (total as f64 / 1e6, folder.display());
    println!(
        "{size:6.1} MB  in all: copy {folder} to the GPU machine and start `run --require-gpu`"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HARNESS: &str = r#"case "$1 $2" in
        --list*) printf '%s: test\n' good::cuda good::host bad::cuda absent::cuda idle::cuda ;;
        *good::cuda) echo "test result: ok. 1 passed"; [ "${SE_TEST_DRIVER-}" = "$EXPECTED" ] ;;
        *absent::cuda) echo "not run: it needs 2 GPUs"; exit 77 ;;
        *idle::cuda) echo "test result: ok. 0 passed" ;;
        *) echo "the sums differ"; exit 101 ;;
    esac"#;

    /// Runs the script over a make-believe device list and test binary.
    fn script(devices: &str, driver: &str, arguments: &[&str]) -> (bool, String) {
        let folder = tempfile::tempdir().unwrap();
        lay_out(folder.path(), &[], |_, _| Ok(())).unwrap();
        // The shell writes them: a file that this process has open for writing cannot be started.
        let setup = r#"echo "$1" > bin/devices; echo "$2" > tests/fake; chmod +x bin/* tests/*
            shift 2; exec bash run "$@" 2>&1"#;
        let mut bash = Command::new("bash");
        bash.args(["-c", setup, "setup", &format!("echo '{devices}'"), HARNESS]).args(arguments);
        let output = bash.current_dir(folder.path()).env("EXPECTED", driver).output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    }

    #[test]
    fn a_test_that_did_not_run_is_never_counted_as_passed() {
        let (passed, text) = script("cuda:0 Some GPU", "system", &["--require-gpu"]);
        assert!(!passed && text.ends_with("on a GPU: 1 passed, 2 failed, 1 not run\n"), "{text}");
        assert!(text.contains("it needs 2 GPUs") && text.contains("the sums differ"), "{text}");
        assert!(!script("cuda:0 Some GPU", "system", &["absent"]).0);
    }

    #[test]
    fn a_simulated_run_is_labelled_and_is_no_gpu() {
        for (devices, driver) in [("no GPU: why", ""), ("cuda:0 Simulated (cuda-sim)", "system")] {
            let (passed, text) = script(devices, driver, &["good"]);
            assert!(passed && text.lines().last().unwrap().starts_with("SIMULATED"), "{text}");
            assert!(!script(devices, driver, &["--require-gpu", "good"]).0);
        }
    }
}
