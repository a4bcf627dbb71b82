//! Builds everything that runs on a GPU, and lays it out as a bundle for `gpu-probe` to run, here or
//! on another machine.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{shell, workspace};

const BUNDLE_LIMIT: u64 = 55 << 20;
pub const RUNNER: &str = "run";
const SIMULATOR: &str = "sim/libcuda-sim.so";
const DIGITS: [&str; 3] = ["images.npy", "logits.npy", "model.safetensors"];

#[derive(clap::Args)]
pub struct Options {
    /// Fail where there is no GPU, instead of running on the simulator.
    #[arg(long, conflicts_with = "bundle")]
    require_gpu: bool,
    /// Run nothing, and write stripped programs and their `run` for a machine with no Rust.
    #[arg(long, value_name = "DIR")]
    bundle: Option<PathBuf>,
    /// The tests of only these crates. The default is every crate with a `cuda` feature.
    #[arg(short, long)]
    package: Vec<String>,
    /// Only jobs whose part and name contain this.
    #[arg(conflicts_with = "bundle")]
    filter: Option<String>,
}

pub fn run(options: Options) -> Result<()> {
    if let Some(folder) = &options.bundle {
        let is_empty = fs::read_dir(folder).map_or(true, |mut entries| entries.next().is_none());
        let is_bundle = [RUNNER, "bin", "tests"].iter().all(|name| folder.join(name).exists());
        ensure!(
            is_empty || is_bundle,
            "{} is neither empty nor an earlier bundle",
            folder.display()
        );
    }
    let mut programs = build_tests(&options.package)?;
    programs.extend(build_examples()?);
    if let Some(folder) = &options.bundle {
        return bundle(folder, &programs);
    }
    let folder = link(&programs)?;
    let mut runner = runner(folder.path());
    runner.arg("--report").arg(shell::target_dir().join("gpu-report.json"));
    runner.args(options.require_gpu.then_some("--require-gpu"));
    runner.args((!options.package.is_empty()).then_some("--only=tests"));
    shell::run(runner.args(options.filter))
}

/// A built file, and its place in a bundle.
pub struct Program {
    built: PathBuf,
    place: String,
}

/// Runs cargo, and returns those of its products that belong in a bundle.
fn build(arguments: &[&str]) -> Result<Vec<Program>> {
    #[derive(Deserialize)]
    struct Artifact {
        manifest_path: PathBuf,
        target: Target,
        filenames: Vec<PathBuf>,
    }
    #[derive(Deserialize)]
    struct Target {
        name: String,
        kind: Vec<String>,
    }
    let mut cargo = shell::cargo();
    cargo.args(arguments).args(["--all-features", "--message-format=json-render-diagnostics"]);
    let messages = shell::output(&mut cargo)?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let program = |Artifact { manifest_path, target, filenames }| {
        let package = manifest_path.parent()?.file_name()?.to_str()?;
        let place = match (package, target.kind.first()?.as_str()) {
            (_, "test") => format!("tests/{package}-{}", target.name),
            ("classify" | "generate" | "se-platform" | "xla-gpu", "example") => {
                format!("bin/{}", target.name)
            }
            ("gpu-probe", "bin") => RUNNER.to_owned(),
            ("cuda-sim", "bin") => SIMULATOR.to_owned(),
            _ => return None,
        };
        let is_program =
            |file: &PathBuf| file.extension().is_none_or(|extension| extension == "so");
        Some(Program { built: filenames.into_iter().find(is_program)?, place })
    };
    Ok(artifacts.filter_map(program).collect())
}

/// The whole workspace is built, so that what `cargo test` has built already is used.
fn build_tests(chosen: &[String]) -> Result<Vec<Program>> {
    #[derive(Deserialize)]
    struct Package {
        name: String,
        features: std::collections::HashMap<String, IgnoredAny>,
    }
    let mut packages = workspace::packages::<Package>()?;
    packages.retain(|package| package.features.contains_key("cuda"));
    for name in chosen {
        let known = packages.iter().any(|package| &package.name == name);
        ensure!(known, "the workspace has no crate {name} with a `cuda` feature");
    }
    packages.retain(|package| chosen.is_empty() || chosen.contains(&package.name));
    let mut programs = build(&["test", "--no-run", "--workspace", "--test", "*"])?;
    programs.retain(|Program { place, .. }| {
        packages.iter().any(|package| place.starts_with(&format!("tests/{}-", package.name)))
    });
    Ok(programs)
}

/// The runner, the simulator and the examples, with the features that `cargo test` built them with.
pub fn build_unoptimised() -> Result<Vec<Program>> {
    build(&["build", "--workspace", "--bins", "--examples"])
}

/// The same, optimised.
pub fn build_examples() -> Result<Vec<Program>> {
    build_optimised(&["--examples"])
}

/// The runner, the simulator and the examples that cargo's options name.
pub fn build_optimised(examples: &[&str]) -> Result<Vec<Program>> {
    let packages = [
        "-p=gpu-probe",
        "-p=cuda-sim",
        "-p=se-platform",
        "-p=xla-gpu",
        "-p=classify",
        "-p=generate",
    ];
    build(&[&["build", "--release", "--bins"][..], examples, &packages].concat())
}

pub fn digits(name: &str) -> PathBuf {
    shell::workspace_root().join("crates/classify/digits").join(name)
}

fn lay_out(
    folder: &Path,
    programs: &[Program],
    put: impl Fn(&Path, &Path) -> Result<()>,
) -> Result<()> {
    for part in ["tests", "bin", "sim", "data"].map(|part| folder.join(part)) {
        if part.exists() {
            fs::remove_dir_all(&part)?;
        }
        fs::create_dir_all(&part).with_context(|| format!("cannot make {}", part.display()))?;
    }
    for name in DIGITS {
        fs::copy(digits(name), folder.join("data").join(name))?;
    }
    if let Some(simulator) = programs.iter().find(|program| program.place == SIMULATOR) {
        shell::run(Command::new(&simulator.built).arg("libraries").arg(folder.join("sim")))?;
        // It is put there like the other programs.
        fs::remove_file(folder.join(SIMULATOR))?;
    }
    let mut git = Command::new("git");
    git.args(["describe", "--always", "--dirty"]).current_dir(shell::workspace_root());
    fs::write(folder.join("commit"), shell::output(&mut git).unwrap_or_default())?;
    programs.iter().try_for_each(|program| put(&program.built, &folder.join(&program.place)))
}

/// A bundle of links to the programs, for use on this machine.
pub fn link(programs: &[Program]) -> Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    lay_out(folder.path(), programs, |built, place| Ok(symlink(built, place)?))?;
    Ok(folder)
}

/// Runs a bundle of links.
pub fn runner(folder: &Path) -> Command {
    let mut command = Command::new(folder.join(RUNNER));
    command.arg("--folder").arg(folder);
    command
}

fn bundle(folder: &Path, programs: &[Program]) -> Result<()> {
    lay_out(folder, programs, |built, place| {
        shell::run(Command::new("strip").arg(built).arg("-o").arg(place))
    })?;
    // Either would take most of the limit otherwise. The runner unpacks them.
    for part in ["tests", "bin"] {
        let files = fs::read_dir(folder.join(part))?.map(|entry| Ok(entry?.path()));
        shell::run(Command::new("xz").arg("-3").args(files.collect::<Result<Vec<_>>>()?))?;
    }
    let mut total = 0;
    for name in [RUNNER, "bin", "tests", "sim", "data"] {
        let bytes = size(&folder.join(name))?;
        println!("{:6.1} MiB  {name}", mebibytes(bytes));
        total += bytes;
    }
    ensure!(total < BUNDLE_LIMIT, "the bundle has {total} bytes, and the limit is {BUNDLE_LIMIT}");
    let (size, folder) = (mebibytes(total), folder.display());
    println!(
        "{size:6.1} MiB  in all: copy {folder} to the GPU machine and start `run --require-gpu`"
    );
    Ok(())
}

fn size(path: &Path) -> Result<u64> {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| size(&entry?.path())).sum(),
        Err(_) => Ok(path.symlink_metadata()?.len()),
    }
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
