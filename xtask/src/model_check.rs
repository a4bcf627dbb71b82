//! Model checking: see `crates/testing/model-tests`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::shell;

#[derive(clap::Args)]
pub struct Options {
    /// How many schedules each of the four random schedulers tries on each test.
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    schedules: u64,
    /// Chooses those schedules. The same seed finds the same failure again.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Run only the tests whose names contain this.
    filter: Option<String>,
}

pub fn run(options: Options) -> Result<()> {
    // Shuttle's locks are far larger than the real ones.
    let sizes = ["-Aclippy::large_enum_variant", "-Aclippy::result_large_err"];
    shell::run(cargo("clippy").args(["--", "-Dwarnings"]).args(sizes))?;

    let mut tests = cargo("test")
        .args(["--config", "profile.dev.opt-level=1", "--", "--test-threads=1", "--show-output"])
        .args(options.filter)
        .env("MODEL_SCHEDULES", options.schedules.to_string())
        .env("MODEL_SEED", options.seed.to_string())
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut models, mut schedules) = (0, 0);
    let mut is_among_successes = false;
    for line in BufReader::new(tests.stdout.take().context("cargo has no output")?).lines() {
        let line = line?;
        if let Some(count) = line.strip_prefix("schedules: ") {
            (models, schedules) = (models + 1, schedules + count.parse::<u64>()?);
        }
        is_among_successes |= line == "successes:";
        is_among_successes &= line != "failures:" && !line.starts_with("test result:");
        if !is_among_successes {
            println!("{line}");
        }
    }
    ensure!(tests.wait()?.success(), "a model test failed with --seed {}", options.seed);
    ensure!(models > 0, "no model test ran");
    println!("{models} models passed under {schedules} schedules");
    Ok(())
}

/// The flag changes every crate's build, so the model has a target folder of its own.
fn cargo(subcommand: &str) -> Command {
    let mut command = shell::cargo();
    command.args([subcommand, "--package", "model-tests", "--test", "model"]);
    command.env("CARGO_TARGET_DIR", shell::target_dir().join("model"));
    command.env("CARGO_ENCODED_RUSTFLAGS", "--cfg=shuttle");
    command
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use crate::shell;

    /// The `sync` module, and the backends whose libraries have threads of their own.
    const OUTSIDE: [&str; 4] = ["src/sync", "src/cuda", "communicator/mpi", "communicator/nccl"];

    fn goes_around_the_model(line: &str) -> bool {
        let names = |names: &[&str]| names.iter().any(|name| line.contains(name));
        let is_code = !line.trim_start().starts_with("//");
        is_code
            && (line.starts_with("thread_local!")
                || names(&["parking_lot", "std::thread::spawn", "std::thread::Builder"])
                || names(&["std::sync::"]) && names(&["Mutex", "RwLock", "Condvar", "mpsc"]))
    }

    fn check(path: &Path) {
        if OUTSIDE.iter().any(|outside| path.ends_with(outside)) {
            return;
        }
        if path.is_dir() {
            return path.read_dir().unwrap().for_each(|entry| check(&entry.unwrap().path()));
        }
        let text = fs::read_to_string(path).unwrap();
        let mut shipped = text.lines().take_while(|line| *line != "mod tests {");
        assert_eq!(shipped.find(|line| goes_around_the_model(line)), None, "{}", path.display());
    }

    #[test]
    fn the_runtime_takes_its_locks_and_threads_from_the_sync_module() {
        assert!(goes_around_the_model("use std::sync::{Arc, Mutex};"));
        for name in ["se-base", "se-platform", "se-memory", "xla-service", "xla-gpu"] {
            check(&shell::workspace_root().join("crates").join(name).join("src"));
        }
    }
}
