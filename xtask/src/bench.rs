//! Runs the benchmarks that have targets, and sets each figure beside its baseline.

mod cuda_core;
mod fastsafetensors;
mod figures;
mod first_build;
mod generate;
mod gpu;
mod keys;
mod pages;
mod report;
mod row;
mod space;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use self::figures::Figures;
use self::keys::{FIRST_BUILD, GENERATE, KEYS, Key, Measure, Suite};
use crate::{install, shell};

/// PoCL compiles OpenCL for the CPU with LLVM, as a peer for `ptx-vm`.
const POCL: [&str; 3] = ["pocl-cpu", "ocl-icd", "opencl-headers"];

/// A shared machine slows down for seconds at a time, so the sides take turns and each keeps its best.
const ROUNDS: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// Only the keys that start with one of these.
    #[arg(conflicts_with = "gpu")]
    keys: Vec<String>,
    /// End with one line of JSON, which maps each key to its ratio and target.
    #[arg(long)]
    json: bool,
    /// Also write the figures to docs/performance.md and the README.
    #[arg(long, conflicts_with = "gpu")]
    markdown: bool,
    /// Fail if a target is missed.
    #[arg(long, conflicts_with = "gpu")]
    check: bool,
    /// Measure a GPU instead, beside the bare driver, cudarc and PyTorch.
    #[arg(long)]
    gpu: bool,
}

pub fn run(options: Options) -> Result<()> {
    if options.gpu {
        return gpu::run(options.json);
    }
    let keys = keys::select(&options.keys)?;
    let figures = measure(&keys)?;
    let rows = keys.iter().map(|key| figures.row(key)).collect::<Result<Vec<_>>>()?;

    let machine = report::machine(figures.busy_share)?;
    println!("{machine}\n\n{}", report::plain(&rows));
    if options.markdown {
        pages::write(&machine, &rows, figures.traces.markdown())?;
    }
    if options.json {
        println!("{}", report::json(&rows));
    }
    let missed: Vec<_> = rows.iter().filter(|row| !row.is_met).map(|row| row.key.name).collect();
    ensure!(!options.check || missed.is_empty(), "missed: {}", missed.join(", "));
    Ok(())
}

fn measure(keys: &[&Key]) -> Result<Figures> {
    let mut suites: Vec<_> = keys.iter().map(|key| key.suite).collect();
    suites.sort();
    suites.dedup();
    let has_generate = suites.extract_if(.., |suite| *suite == GENERATE).count() > 0;
    let has_first_build = suites.extract_if(.., |suite| *suite == FIRST_BUILD).count() > 0;
    let programs = if suites.is_empty() { Vec::new() } else { build(&suites)? };

    let mut figures = Figures::default();
    for (suite, program) in suites.into_iter().zip(programs) {
        figures.busy_share = figures.busy_share.max(report::busy_share()?);
        let (space, timed): (Vec<&Key>, Vec<&Key>) = keys
            .iter()
            .filter(|key| key.suite == suite)
            .partition(|key| matches!(key.measure, Measure::Space(_)));
        let pocl = (suite == keys::VM).then(|| install::conda("pocl", &POCL)).transpose()?;
        for key in timed {
            eprintln!("measuring {}", key.name);
            let python = (key.name == "load_weights").then(fastsafetensors::install).transpose()?;
            for _ in 0..ROUNDS {
                // A folder of its own, so that no figure can be left over from an earlier run.
                let results = tempfile::tempdir()?;
                let mut benchmark = criterion(&program, key, results.path());
                benchmark.envs(pocl.iter().map(|prefix| ("POCL_PREFIX", prefix)));
                benchmark.envs(python.iter().map(|python| ("FASTSAFETENSORS_PYTHON", python)));
                figures.read_lines(&quietly(&mut benchmark)?);
                figures.read_criterion(results.path())?;
            }
        }
        if !space.is_empty() {
            eprintln!("measuring the allocator's use of space");
            figures.read_lines(&quietly(Command::new(&program).arg("space"))?);
        }
    }
    if keys.iter().any(|key| key.has_other_bindings()) {
        cuda_core::measure(&mut figures, ROUNDS)?;
    }
    if has_first_build {
        figures.busy_share = figures.busy_share.max(report::busy_share()?);
        first_build::measure(&mut figures)?;
    }
    if has_generate {
        figures.busy_share = figures.busy_share.max(report::busy_share()?);
        generate::measure(&mut figures, ROUNDS)?;
    }
    Ok(figures)
}

/// Returns standard output, and shows criterion's commentary only if the benchmark fails.
fn quietly(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let commentary = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} ended with {}:\n{commentary}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

fn criterion(program: &Path, key: &Key, results: &Path) -> Command {
    let mut command = Command::new(program);
    command.env("CRITERION_HOME", results).args(["--bench", &format!("^{}/", key.name)]);
    command.args(["--warm-up-time=0.2", "--measurement-time=0.6", "--sample-size=10"]);
    command.args(["--nresamples=2000", "--noplot", "--quiet"]);
    command
}

/// Builds everything before anything is timed. Every package is named whatever the selection, so that
/// features stay the same and nothing is built twice.
fn build(suites: &[Suite]) -> Result<Vec<PathBuf>> {
    let mut cargo = shell::cargo();
    cargo.args(["bench", "--no-run", "--all-features", "--message-format=json-render-diagnostics"]);
    let keys = KEYS.iter().filter(|key| ![GENERATE, FIRST_BUILD].contains(&key.suite));
    cargo.args(keys.flat_map(|key| ["--package", key.suite.package]));
    cargo.args(suites.iter().flat_map(|suite| ["--bench", suite.bench]));
    let messages = shell::output(&mut cargo)?;
    let messages: Vec<Value> = messages.lines().flat_map(serde_json::from_str).collect();
    let program = |suite: &Suite| {
        let mut named = messages.iter().filter(|built| built["target"]["name"] == suite.bench);
        let path = named.find_map(|built| built["executable"].as_str());
        path.map(PathBuf::from).with_context(|| format!("cargo built no {}", suite.bench))
    };
    suites.iter().map(program).collect()
}
