//! Runs many more of `se-memory`'s random programs than the test suite does.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::shell;

/// How many programs one process runs. Those that forget futures leak, so it must not be all.
const BATCH: u64 = 5_000;

#[derive(clap::Args)]
pub struct Options {
    /// How many programs to run, each on the host platform and on the simulated driver.
    #[arg(long, default_value_t = 100_000)]
    count: u64,
    /// The first program's seed. The others count up from it.
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

pub fn run(Options { count, seed }: Options) -> Result<()> {
    let tests = || {
        let mut cargo = shell::cargo();
        cargo.args(["test", "--release", "--quiet", "--package", "se-memory"]);
        cargo.args(["--features", "cuda", "--test", "memory", "--", "random::"]);
        // Either would leave the simulator only some of the programs.
        cargo.env_remove("CUDA_SIM_SEED").env_remove("SE_TEST_DRIVER");
        cargo
    };
    let listed = shell::output(tests().arg("--list"))?;
    ensure!(listed.contains("::cuda: test"), "se-memory has no simulated test under `random`");

    let started = Instant::now();
    for done in (0..count).step_by(BATCH as usize) {
        let batch = BATCH.min(count - done);
        let mut tests = tests();
        tests.env("SE_RANDOM_SEED", seed.wrapping_add(done).to_string());
        shell::run(tests.env("SE_RANDOM_PROGRAMS", batch.to_string()))?;
        println!("{} of {count} programs passed in {:.0?}", done + batch, started.elapsed());
    }
    Ok(())
}
