//! The workspace's automation, one module per task: `cargo xtask --help`.

#![forbid(unsafe_code)]

mod bench;
mod check_collectives;
mod check_examples;
mod check_fallback;
mod check_generate;
mod check_nvidia;
mod check_python;
mod clients;
mod compare_gpu;
mod draw_timeline;
mod fuzz;
#[cfg(test)]
mod imports;
mod install;
mod miri;
mod model_check;
mod programs;
mod ptx;
mod random_programs;
mod sanitize;
mod shell;
mod sim_driver;
mod soak;
mod test_gpu;
mod test_install;
mod test_nvrtc;
mod workspace;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the benchmarks, and compare each figure with its baseline and target.
    Bench(bench::Options),
    /// Run collectives and the train example between processes, under mpirun.
    CheckCollectives(check_collectives::Options),
    /// Run the examples on the simulated driver, and classify under mpirun and on a file of 128 MB.
    CheckExamples(check_examples::Options),
    /// Run a program built with panic = "abort" against drivers that do not start.
    CheckFallback,
    /// Hold the generate example to its reference tokens, on a real model that it fetches.
    CheckGenerate,
    /// Hold the backend, the simulator and our PTX to NVIDIA's driver, header, assembler and NCCL.
    CheckNvidia(check_nvidia::Options),
    /// Run other people's test suites on the simulator, and compare with the expected failures.
    Clients(clients::Options),
    /// List where a GPU's report and the simulator differ.
    CompareGpu(compare_gpu::Options),
    /// Record the generate example on the host platform, and draw docs/generate-timeline.svg.
    DrawTimeline,
    /// Fuzz the parsers, guided by coverage.
    Fuzz(fuzz::Options),
    /// Lint and type-check the scripts, and check files and tensors against NumPy and safetensors.
    CheckPython,
    /// Run the host platform's tests of buffers, ordering and the allocator under Miri.
    Miri(miri::Options),
    /// Run the runtime's threads under a model checker, in many schedules.
    ModelCheck(model_check::Options),
    /// Rebuild the committed PTX from its CUDA source and check it with ptxas.
    Ptx(ptx::Options),
    /// Compare random programs over streams and buffers with a sequential model.
    RandomPrograms(random_programs::Options),
    /// Run the tests under AddressSanitizer, with leak checking.
    Sanitize(sanitize::Options),
    /// Build the simulated driver as target/sim/libcuda.so.1.
    SimDriver,
    /// Push 1,000,000 executions and 10,000,000 infeed items through, with cancellations.
    Soak(soak::Options),
    /// Run the tests, examples, benchmarks and probes on a GPU, or simulated where there is none.
    TestGpu(test_gpu::Options),
    /// Build and run new projects outside the checkout, from the packages or from git.
    TestInstall(test_install::Options),
    /// Install NVIDIA's NVRTC, and run the tests that compile CUDA C++ with it.
    TestNvrtc(test_nvrtc::Options),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Bench(options) => bench::run(options),
        Task::CheckCollectives(options) => check_collectives::run(options),
        Task::CheckExamples(options) => check_examples::run(options),
        Task::CheckFallback => check_fallback::run(),
        Task::CheckGenerate => check_generate::run(),
        Task::CheckNvidia(options) => check_nvidia::run(options),
        Task::Clients(options) => clients::run(options),
        Task::CompareGpu(options) => compare_gpu::run(options),
        Task::DrawTimeline => draw_timeline::run(),
        Task::Fuzz(options) => fuzz::run(options),
        Task::CheckPython => check_python::run(),
        Task::Miri(options) => miri::run(options),
        Task::ModelCheck(options) => model_check::run(options),
        Task::Ptx(options) => ptx::run(options),
        Task::RandomPrograms(options) => random_programs::run(options),
        Task::Sanitize(options) => sanitize::run(options),
        Task::SimDriver => sim_driver::run(),
        Task::Soak(options) => soak::run(options),
        Task::TestGpu(options) => test_gpu::run(options),
        Task::TestInstall(options) => test_install::run(options),
        Task::TestNvrtc(options) => test_nvrtc::run(options),
    }
}
