//! Measures a GPU through this runtime, beside cudarc and the bare driver.
//!
//! With no GPU it runs the same code on the simulated driver, says so and prints no figure.

mod contenders;
mod measure;
mod stages;

use anyhow::{Result, ensure};
use clap::Parser;
use cuda_sim::Lease;
use se_memory::Platform;
use serde_json::json;

use self::measure::{Figures, Sizes};

const FULL: Sizes =
    Sizes { copy_bytes: 32 << 20, copies: 100, small_operations: 20_000, trial_rounds: 100_000 };
const REHEARSAL: Sizes =
    Sizes { copy_bytes: 4096, copies: 10, small_operations: 10, trial_rounds: 10 };

/// Measure launches, allocation, bandwidth, infeed and overlap on a GPU.
#[derive(Parser)]
struct Flags {
    /// Which GPU.
    #[arg(long, default_value_t = 0)]
    device: usize,
    /// Fail where there is no GPU, instead of rehearsing on the simulator.
    #[arg(long)]
    require_gpu: bool,
    /// End with the figures as one line of JSON.
    #[arg(long)]
    json: bool,
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let name = match Platform::cuda() {
        Ok(platform) => Ok(platform.executor(flags.device)?.description().name.clone()),
        Err(why) => Err(why),
    };
    let why_no_gpu = match &name {
        Ok(name) if name.contains("cuda-sim") => "libcuda.so.1 is the simulator".into(),
        Ok(name) => {
            report(name, &measure::all(flags.device, &FULL)?, flags.json);
            return Ok(());
        }
        Err(why) => why.to_string(),
    };

    ensure!(!flags.require_gpu, "a GPU is required, but {why_no_gpu}");
    println!("no GPU: {why_no_gpu}");
    let rehearsed = match name {
        Ok(_) => measure::all(flags.device, &REHEARSAL).map(|_| true)?,
        // A real driver that sees no GPU leaves no room for the simulator.
        Err(_) => Lease::new().map_or(Ok(false), |lease| rehearse(&lease).map(|()| true))?,
    };
    if rehearsed {
        println!("SIMULATED: every measurement ran, and a simulator's times mean nothing");
    }
    println!("no GPU figure was measured");
    if flags.json {
        println!("{}", json!({"gpu": null}));
    }
    Ok(())
}

fn rehearse(lease: &Lease) -> Result<()> {
    measure::all(lease.ordinal(), &REHEARSAL)?;
    lease.assert_clean();
    Ok(())
}

fn report(gpu: &str, figures: &Figures, as_json: bool) {
    let Figures { nanoseconds, gigabytes_per_second, infeed_share, overlap } = figures;
    let mut line = json!({"gpu": gpu, "infeed_share": infeed_share, "overlap": overlap});
    println!("measured on {gpu}\n{:24}{:>10}{:>10}{:>10}", "", "ours", "cudarc", "driver");
    for (unit, rows) in [("ns", nanoseconds), ("GB/s", gigabytes_per_second)] {
        for (key, [ours, cudarc, driver]) in rows {
            println!("{key:19}{unit:>5}{ours:10.1}{cudarc:10.1}{driver:10.1}");
            line[key] = json!({"unit": unit, "ours": ours, "cudarc": cudarc, "driver": driver});
        }
    }
    println!("infeed:  {:.1}% of the driver's pinned upload rate", 100.0 * infeed_share);
    println!("overlap: upload, kernel and download take {overlap:.2} x the slowest alone");
    if as_json {
        println!("{line}");
    }
}

#[test]
fn every_measurement_runs_without_a_race() -> Result<()> {
    (0..4).try_for_each(|seed| rehearse(&Lease::builder().seed(seed).build()?))
}
