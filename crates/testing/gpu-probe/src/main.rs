//! The `run` program of a bundle: it runs every check that needs a GPU and writes one report.
//!
//! Each check is a [job](run::Job) in a process of its own. Jobs that are the probe's own work start
//! this program again with a subcommand. To add checks, add a part to [`parts::PARTS`].

mod compare;
mod driver;
mod examples;
mod generate;
mod goals;
mod gpu;
mod idle;
mod instructions;
mod machine;
mod parts;
mod questions;
mod report;
mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Run the tests, examples, benchmarks and probes of a bundle, and write a report.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Flags {
    #[command(flatten)]
    run: parts::Options,
    #[command(subcommand)]
    task: Option<Task>,
}

#[derive(Subcommand)]
enum Task {
    /// List where a report and the simulator differ.
    Compare(compare::Options),
    /// Write the PTX that the probe loads into a folder.
    WritePtx { folder: PathBuf },
    /// Describe the driver and its devices.
    Describe,
    /// Put one of the probe's questions to the driver.
    Ask { question: String },
    /// Run one group of PTX instructions.
    Instructions(instructions::Options),
    /// Run one example, and check what it gives.
    Example(examples::Options),
    /// Time the generate example.
    Generate(generate::Options),
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    match perform(flags) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<run::NotRun>() => {
            eprintln!("{error}");
            ExitCode::from(run::NotRun::STATUS)
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn perform(flags: Flags) -> Result<()> {
    match flags.task {
        None => parts::run(flags.run),
        Some(Task::Compare(options)) => compare::run(options),
        Some(Task::WritePtx { folder }) => instructions::write_ptx(&folder),
        Some(Task::Describe) => machine::describe(),
        Some(Task::Ask { question }) => questions::ask(&question),
        Some(Task::Instructions(options)) => instructions::run(options),
        Some(Task::Example(options)) => examples::run(&options),
        Some(Task::Generate(options)) => generate::measure(&options),
    }
}
