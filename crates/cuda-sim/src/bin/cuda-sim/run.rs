//! `cuda-sim run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};
use std::{env, path};

use anyhow::{Context, Result};
use clap::value_parser;
use cuda_sim::__private::{COLLECT, FINDING_STATUS};
use cuda_sim::Mode;

use crate::child::{self, Supervisor};
use crate::collector::{Collector, say};
use crate::libraries;

#[derive(clap::Args)]
pub struct Options {
    /// Run the program under this many schedules. Any four in a row cover the four styles.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    seeds: u32,
    /// The seed of the first schedule, to replay a run. [default: CUDA_SIM_SEED, or 0]
    #[arg(long, value_name = "SEED")]
    seed: Option<u64>,
    /// The number of GPUs, up to 64. [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..=64))]
    devices: Option<u8>,
    /// Each GPU's memory, such as 512M or 80G. Only written pages take up RAM. [default: 4G]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
    /// Make calls block where a real driver may, to find deadlocks: `all`, or names with commas.
    #[arg(long, value_name = "MODES", value_delimiter = ',', value_parser = mode)]
    modes: Vec<String>,
    /// Report what a process has not released when it exits.
    #[arg(long)]
    leaks: bool,
    /// Find an early read of a pinned download even in a page that holds other data. A system call
    /// that is given that data meanwhile fails.
    #[arg(long)]
    shared_pages: bool,
    /// Also write the findings to this file, as one JSON object a line.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

/// Bytes, or a number with a unit. As on a GPU's label, `GB` is a power of two.
fn size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = ["", "k", "m", "g", "t"];
    let power = units.iter().position(|it| matches!(unit.strip_prefix(it), Some("" | "b" | "ib")));
    let bytes = power.zip(number.trim().parse::<f64>().ok());
    let bytes = bytes.map(|(power, number)| number * 1024_f64.powi(power as i32));
    let bytes = bytes.filter(|bytes| (1.0..=2_f64.powi(48)).contains(bytes));
    bytes
        .map(|bytes| bytes as u64)
        .ok_or("expected a size up to 256T, such as 4096, 512M or 1.5G".into())
}

fn mode(name: &str) -> Result<String, String> {
    let names: Vec<_> = Mode::ALL.iter().map(Mode::to_string).chain(["all".into()]).collect();
    let known = names.iter().find(|known| *known == name.trim()).cloned();
    known.ok_or_else(|| format!("expected one of {}", names.join(", ")))
}

impl Options {
    fn first_seed(&self) -> Result<u64> {
        match (self.seed, env::var("CUDA_SIM_SEED").ok().filter(|text| !text.is_empty())) {
            (None, Some(text)) => {
                text.parse().with_context(|| format!("CUDA_SIM_SEED={text} is not a whole number"))
            }
            (seed, _) => Ok(seed.unwrap_or(0)),
        }
    }

    /// What no option sets is left to the environment.
    fn command(&self, seed: u64) -> Command {
        let settings = [
            ("CUDA_SIM_SEED", Some(seed.to_string())),
            ("CUDA_SIM_DEVICES", self.devices.map(|count| count.to_string())),
            ("CUDA_SIM_MEMORY", self.memory.map(|bytes| bytes.to_string())),
            ("CUDA_SIM_MODES", (!self.modes.is_empty()).then(|| self.modes.join(","))),
            ("CUDA_SIM_LEAKS", self.leaks.then(|| "1".to_owned())),
            ("CUDA_SIM_SHARED_PAGES", self.shared_pages.then(|| "1".to_owned())),
        ];
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]);
        command.envs(settings.into_iter().filter_map(|(name, value)| Some((name, value?))));
        command
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    Ok(child::imitate(run_every_seed(options)?))
}

fn run_every_seed(options: &Options) -> Result<ExitStatus> {
    let exit = |code: i32| ExitStatus::from_raw(code << 8);
    let (first, mut supervisor) = (options.first_seed()?, Supervisor::new());
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let libraries = libraries::prepare(scratch.path())?;
    let records = path::absolute(scratch.path().join("records"))?;
    let mut collector = Collector::new(&records, options.json.as_deref())?;
    let name = options.program[0].display();

    let (mut failure, mut runs) = (None, 0);
    while runs < options.seeds && supervisor.interrupt.is_none() {
        let seed = first.wrapping_add(runs.into());
        let mut command = options.command(seed);
        libraries::impose(&libraries, command.env(COLLECT, &records));
        let status = match supervisor.start(command) {
            Ok(child) => supervisor.wait(child, || collector.catch_up())?,
            Err(error) => {
                say(format_args!("cannot run {name}: {error}"));
                return Ok(exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
            }
        };
        runs += 1;
        if !status.success() {
            say(format_args!("under seed {seed}, {name} ended with {status}"));
            failure.get_or_insert(status);
        }
    }

    let count = |count: usize, what| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    if collector.saw_driver() {
        let (findings, seeds) =
            (count(collector.findings(), "finding"), count(runs as usize, "seed"));
        let warnings = collector.warnings();
        let and = if warnings > 0 {
            format!(" and {}", count(warnings, "warning"))
        } else {
            String::new()
        };
        say(format_args!("{findings}{and} under {seeds}"));
    } else {
        say(format_args!("nothing was checked: {name} did not use the command's devices"));
    }
    Ok(match (supervisor.interrupt, failure) {
        (Some(_), Some(status)) => status,
        _ if collector.findings() > 0 => exit(FINDING_STATUS),
        // Seeds that never ran have not passed.
        (Some(signal), None) if runs < options.seeds => ExitStatus::from_raw(signal),
        _ => failure.unwrap_or_default(),
    })
}
