//! Runs the examples in the ways that are too slow or too large for a test.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell;
use crate::test_gpu::{self, digits};

const DIGITS: usize = 1797;
/// As `f64`, these are more bytes than the limit.
const LONG_RUN_ROWS: usize = 250_000;
const MEMORY_LIMIT_BYTES: u64 = 100_000_000;
const TOLERANCE: f32 = 1e-4;

#[derive(clap::Args)]
pub struct Options {
    /// Run optimised builds, and not those that `cargo test` has made.
    #[arg(long)]
    release: bool,
}

pub fn run(options: Options) -> Result<()> {
    let build =
        if options.release { test_gpu::build_examples } else { test_gpu::build_unoptimised };
    let bundle = test_gpu::link(&build()?)?;
    let [classify, library, output] =
        ["bin/classify", "sim", "logits.npy"].map(|name| bundle.path().join(name));

    on_the_simulated_driver(&classify, &library, &output)?;
    every_example(bundle.path())?;
    under_open_mpi(&classify, &library, &output)?;
    on_a_long_input(&classify, &output)
}

fn on_the_simulated_driver(classify: &Path, library: &Path, output: &Path) -> Result<()> {
    let jobs = [("0", "1", "4096"), ("1", "1", "100"), ("2", "2", "64"), ("3", "3", "257")];
    for (modes, (seed, devices, batch)) in
        jobs.into_iter().flat_map(|job| [("", job), ("all", job)])
    {
        let mut command = Command::new(classify);
        command
            .args(["--platform", "cuda", "--devices", devices, "--batch", batch, "--output"])
            .arg(output);
        command.env("LD_LIBRARY_PATH", library);
        command.envs([
            ("CUDA_SIM_MODES", modes),
            ("CUDA_SIM_STRICT", "1"),
            ("CUDA_SIM_FREE_WAITS", "0"),
            ("CUDA_SIM_SEED", seed),
            ("CUDA_SIM_DEVICES", devices),
        ]);
        let report = shell::output(&mut command)?;
        ensure!(report.contains("accuracy: 1763 of 1797"), "under seed {seed}:\n{report}");
        check_logits(&array_bytes(output)?, DIGITS)?;
    }
    println!(
        "simulated: the reference logits and no finding, under 4 seeds, with no mode and with all"
    );
    Ok(())
}

/// The bundle's runner knows how to run each, and makes any finding a failure.
fn every_example(bundle: &Path) -> Result<()> {
    let mut runner = test_gpu::runner(bundle);
    runner
        .args(["--simulate", "--only=examples,benchmarks", "--report"])
        .arg(bundle.join("report"));
    shell::run(runner.env("CUDA_SIM_MODES", "all"))
}

fn under_open_mpi(classify: &Path, library: &Path, output: &Path) -> Result<()> {
    let mut command = Command::new("mpirun");
    command.args(["--oversubscribe", "--host", "localhost:3", "-n", "3"]).arg(classify);
    command.args(["--platform", "cuda", "--output"]).arg(output);
    command.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
    // Every process is local, so Open MPI need not look for ssh.
    command.env("OMPI_MCA_plm_rsh_agent", "");
    command.env("LD_LIBRARY_PATH", library);
    let report =
        shell::output(command.envs([("CUDA_SIM_STRICT", "1"), ("CUDA_SIM_DEVICES", "3")]))?;

    let mut logits = Vec::new();
    for rank in 0..3 {
        ensure!(
            report.contains(&format!("device:   cuda:{rank} ")),
            "no process took device {rank}:\n{report}"
        );
        logits.extend(array_bytes(&output.with_extension(format!("rank{rank}.npy")))?);
    }
    check_logits(&logits, DIGITS)?;
    println!(
        "under mpirun: 3 processes on 3 simulated devices gave the reference logits between them"
    );
    Ok(())
}

fn on_a_long_input(classify: &Path, output: &Path) -> Result<()> {
    let (input, usage) = (output.with_file_name("long.npy"), output.with_file_name("usage"));
    let mut file = BufWriter::new(File::create(&input)?);
    let header =
        format!("{{'descr': '<f8', 'fortran_order': False, 'shape': ({LONG_RUN_ROWS}, 64), }}");
    file.write_all(b"\x93NUMPY\x01\x00\x76\x00")?;
    writeln!(file, "{header:117}")?;
    let images = array_bytes(&digits("images.npy"))?;
    let images =
        Vec::from_iter(images.into_iter().flat_map(|pixel| f64::from(pixel).to_le_bytes()));
    images
        .chunks(64 * size_of::<f64>())
        .cycle()
        .take(LONG_RUN_ROWS)
        .try_for_each(|row| file.write_all(row))?;
    file.flush()?;

    let mut command = Command::new("/usr/bin/time");
    command.args(["--format=%M", "--output"]).arg(&usage).arg(classify);
    shell::output(
        command.args(["--platform", "host", "--input"]).arg(&input).arg("--output").arg(output),
    )?;
    check_logits(&array_bytes(output)?, LONG_RUN_ROWS)?;
    let peak = 1024 * fs::read_to_string(&usage)?.trim().parse::<u64>()?;
    ensure!(peak < MEMORY_LIMIT_BYTES, "{LONG_RUN_ROWS} rows took {peak} bytes of memory");
    println!("on the host: {LONG_RUN_ROWS} rows in {:.1} MB of memory", peak as f64 / 1e6);
    Ok(())
}

/// What follows the header of a version 1 .npy file, read without the code under test.
fn array_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let header = bytes.get(8..10).context("the file has no header")?;
    Ok(bytes.split_off(10 + usize::from(u16::from_le_bytes([header[0], header[1]]))))
}

/// The rows must be those of the reference, repeated.
fn check_logits(logits: &[u8], rows: usize) -> Result<()> {
    let reference = array_bytes(&digits("logits.npy"))?;
    ensure!(
        logits.len() == rows * reference.len() / DIGITS,
        "{} bytes are not {rows} rows",
        logits.len()
    );
    let floats = |bytes: &[u8]| {
        bytes.as_chunks().0.iter().map(|&float| f32::from_le_bytes(float)).collect::<Vec<_>>()
    };
    for (index, (actual, expected)) in
        floats(logits).iter().zip(floats(&reference).iter().cycle()).enumerate()
    {
        ensure!(
            (actual - expected).abs() <= TOLERANCE,
            "logit {index} is {actual}, not {expected}"
        );
    }
    Ok(())
}
