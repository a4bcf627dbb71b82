//! Model checking: see `crates/model-tests`.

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
    shell::run(cargo("clippy").args(["--", "-D", "warnings"]))?;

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
