//! Coverage-guided fuzzing of the parsers, with libFuzzer on stable Rust. It needs a C++ compiler.
//!
//! The targets are in xtask/fuzz. Each one's corpus, seeded from the test fixtures, grows from run
//! to run under target/fuzz, and failing inputs are left beside it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::shell;

const COVERAGE_FLAGS: &str = "-Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";
const LONGEST_INPUT: usize = 32 << 10;
const HANG_SECONDS: u32 = 20;

#[derive(clap::Args)]
pub struct Options {
    /// How long to run each target.
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Run nothing, and check the targets' code with rustfmt and clippy.
    #[arg(long, conflicts_with_all = ["seconds", "target"])]
    lint: bool,
    /// The default is every target in turn.
    target: Option<Target>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Target {
    /// Shape text.
    Shape,
    /// A .npy file, read whole and by rows.
    Npy,
    /// A .npz archive.
    Npz,
    /// A safetensors file.
    Safetensors,
    /// A serialized LiteralProto.
    Proto,
    /// PTX text, which also runs for a thousand instructions if it parses.
    Ptx,
    /// A cubin or fatbin, loaded by the simulated driver.
    Image,
    /// An allocation trace.
    Trace,
}

pub fn run(options: Options) -> Result<()> {
    // The targets use the workspace's versions of their dependencies.
    let root = shell::workspace_root();
    fs::copy(root.join("Cargo.lock"), root.join("xtask/fuzz/Cargo.lock"))?;
    if options.lint {
        shell::run(cargo().args(["fmt", "--check"]))?;
        return shell::run(cargo().args([
            "clippy",
            "--config=profile.dev.opt-level=0",
            "--",
            "-D",
            "warnings",
        ]));
    }
    let program = build()?;
    let mut failed = Vec::new();
    for target in options.target.map_or(Target::value_variants().to_vec(), |one| vec![one]) {
        if !target.fuzz(&program, options.seconds)? {
            failed.push(target.name());
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn folder() -> PathBuf {
    shell::target_dir().join("fuzz")
}

fn cargo() -> Command {
    let mut cargo = shell::cargo();
    cargo.current_dir(shell::workspace_root().join("xtask/fuzz"));
    cargo.env("CARGO_TARGET_DIR", folder().join("build"));
    cargo
}

fn build() -> Result<PathBuf> {
    // Naming the target keeps the flags away from build scripts, which do not link libFuzzer.
    let host = shell::output(Command::new("rustc").args(["--print", "host-tuple"]))?;
    shell::run(cargo().args(["build", "--target", host.trim()]).env("RUSTFLAGS", COVERAGE_FLAGS))?;
    Ok(folder().join("build").join(host.trim()).join("debug/fuzz-targets"))
}

impl Target {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Whether it found nothing.
    fn fuzz(self, program: &Path, seconds: u32) -> Result<bool> {
        let (name, seeds) = (self.name(), self.seeds()?);
        ensure!(!seeds.is_empty(), "no fixture seeds {name}");
        let home = folder().join(&name);
        fs::create_dir_all(home.join("corpus"))?;
        for (number, seed) in seeds.iter().enumerate() {
            fs::write(home.join(format!("corpus/seed-{number}")), seed)?;
        }
        let fuzzer = || {
            let mut fuzzer = Command::new(program);
            fuzzer.current_dir(&home).env("FUZZ_TARGET", &name);
            fuzzer.arg(format!("-timeout={HANG_SECONDS}"));
            fuzzer
        };
        // The target's own stderr is closed, as the simulator warns of each image that it refuses.
        let output = fuzzer()
            .args(["-close_fd_mask=2", "corpus"])
            .args([format!("-max_len={LONGEST_INPUT}"), format!("-max_total_time={seconds}")])
            .output()
            .with_context(|| format!("cannot start {}", program.display()))?;
        let log = String::from_utf8_lossy(&output.stderr);
        if output.status.success() {
            let summary = log.lines().rfind(|line| line.contains("DONE")).unwrap_or_default();
            println!("{name}: {summary}");
        } else if let Some((_, rest)) = log.rsplit_once("Test unit written to ./") {
            let input = home.join(rest.lines().next().unwrap_or_default());
            fuzzer().arg(&input).status()?;
            println!("{name}: FAILED on {}", input.display());
        } else {
            println!("{log}\n{name}: FAILED with {}", output.status);
        }
        Ok(output.status.success())
    }

    fn seeds(self) -> Result<Vec<Vec<u8>>> {
        let whole = |extension| fixtures(extension)?.iter().map(|at| Ok(fs::read(at)?)).collect();
        let pieces = |extension, split: fn(&Path) -> Result<Vec<String>>| {
            let files =
                fixtures(extension)?.iter().map(|at| split(at)).collect::<Result<Vec<_>>>()?;
            Ok(files.into_iter().flatten().map(String::into_bytes).collect())
        };
        match self {
            Self::Shape => pieces("jsonl", shape_texts),
            Self::Npy => whole("npy"),
            Self::Npz => whole("npz"),
            Self::Safetensors => whole("safetensors"),
            Self::Proto => whole("pb"),
            Self::Ptx => pieces("ptx", single_kernels),
            Self::Image => Ok([whole("cubin")?, whole("fatbin")?].concat()),
            Self::Trace => pieces("trace.gz", start_of_trace),
        }
    }
}

fn fixtures(extension: &str) -> Result<Vec<PathBuf>> {
    let (root, ending) = (shell::workspace_root(), format!(".{extension}"));
    let (mut folders, mut found) = (vec![root.join("crates")], Vec::new());
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            match entry?.path() {
                path if path.is_dir() => folders.push(path),
                path if path.to_string_lossy().ends_with(&ending) => found.push(path),
                _ => {}
            }
        }
    }
    found.sort();
    Ok(found)
}

fn shape_texts(cases: &Path) -> Result<Vec<String>> {
    let input = |line| {
        let case: serde_json::Value = serde_json::from_str(line).ok()?;
        Some(case["input"].as_str()?.to_owned())
    };
    Ok(fs::read_to_string(cases)?.lines().filter_map(input).collect())
}

/// Each kernel after the module's declarations, since small inputs are mutated to more effect.
fn single_kernels(module: &Path) -> Result<Vec<String>> {
    const ENTRY: &str = ".visible .entry";
    let text = fs::read_to_string(module)?;
    let mut parts = text.split(ENTRY);
    let declarations = parts.next().unwrap_or_default();
    let modules = parts.map(|kernel| [declarations, ENTRY, kernel].concat());
    Ok(modules.filter(|module| module.len() <= LONGEST_INPUT).collect())
}

fn start_of_trace(trace: &Path) -> Result<Vec<String>> {
    let text = shell::output(Command::new("gzip").arg("-dc").arg(trace))?;
    Ok(vec![text.split_inclusive('\n').take(40).collect()])
}
