//! Measures a GPU through this runtime, beside the bare driver, cudarc and PyTorch.
//!
//! With no GPU it runs the same code on the simulated driver, says so and prints no figure.

mod contenders;
mod feed;
mod figures;
mod measure;
mod pytorch;
mod stages;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use cuda_sim::Lease;
use se_memory::Platform;
use serde_json::json;

use self::measure::Plan;

/// Measure launches, allocation, graphs, bandwidth, infeed and overlap on a GPU.
#[derive(Parser)]
struct Flags {
    /// Which GPU.
    #[arg(long, default_value_t = 0)]
    device: usize,
    /// PyTorch is measured if this Python has it, with CUDA.
    #[arg(long, value_name = "FILE", default_value = "python3")]
    python: PathBuf,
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
        Ok(name) => return measure_gpu(name, &flags),
        Err(why) => why.to_string(),
    };

    ensure!(!flags.require_gpu, "a GPU is required, but {why_no_gpu}");
    println!("no GPU: {why_no_gpu}");
    let rehearsed = match name {
        Ok(_) => measure::all(flags.device, &Plan::rehearsal()).map(|_| true)?,
        // A real driver that sees no GPU leaves no room for the simulator.
        Err(_) => Lease::new().map_or(Ok(false), |lease| rehearse(&lease).map(|()| true))?,
    };
    if rehearsed {
        println!(
            "SIMULATED: every measurement but PyTorch's ran, and a simulator's times mean nothing"
        );
    }
    println!("no GPU figure was measured");
    if flags.json {
        println!("{}", json!({"gpu": null}));
    }
    Ok(())
}

fn rehearse(lease: &Lease) -> Result<()> {
    measure::all(lease.ordinal(), &Plan::rehearsal())?.to_json()?;
    lease.assert_clean();
    Ok(())
}

fn measure_gpu(name: &str, flags: &Flags) -> Result<()> {
    let plan = Plan::full();
    let mut figures = measure::all(flags.device, &plan)?;
    let pytorch = pytorch::measure(&flags.python, flags.device, &plan, &mut figures);
    let pytorch = pytorch.unwrap_or_else(|why| format!("not measured: {why:#}"));
    println!("measured on {name}\n{figures}\nPyTorch: {pytorch}");
    if flags.json {
        let mut line = figures.to_json()?;
        (line["gpu"], line["pytorch"]) = (name.into(), pytorch.into());
        println!("{line}");
    }
    Ok(())
}

#[test]
fn every_measurement_runs_without_a_race() -> Result<()> {
    (0..4).try_for_each(|seed| rehearse(&Lease::builder().seed(seed).build()?))
}
