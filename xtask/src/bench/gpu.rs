//! Runs the benchmarks of the GPU bundle on this machine.

use anyhow::Result;

use crate::{shell, test_gpu};

pub fn run(json: bool) -> Result<()> {
    let programs = test_gpu::build_optimised(&["--example=gpu_bench", "--example=generate"])?;
    let folder = test_gpu::link(&programs)?;
    let mut runner = test_gpu::runner(folder.path());
    runner.args(["--only=benchmarks", "--report"]).arg(shell::target_dir().join("gpu-bench.json"));
    shell::run(runner.args(json.then_some("--json")))
}
