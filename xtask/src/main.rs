//! The workspace's automation, one module per task: `cargo xtask --help`.

#![forbid(unsafe_code)]

mod ptx;
mod random_programs;
mod shell;
mod sim_driver;
mod test_gpu;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the committed PTX from its CUDA source and check it with ptxas.
    Ptx(ptx::Options),
    /// Compare random programs over streams and buffers with a sequential model.
    RandomPrograms(random_programs::Options),
    /// Build the simulated driver as target/sim/libcuda.so.1.
    SimDriver(sim_driver::Options),
    /// Run the CUDA tests of every layer on a GPU, or simulated where there is none.
    TestGpu(test_gpu::Options),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Ptx(options) => ptx::run(options),
        Task::RandomPrograms(options) => random_programs::run(options),
        Task::SimDriver(options) => sim_driver::run(options),
        Task::TestGpu(options) => test_gpu::run(options),
    }
}
