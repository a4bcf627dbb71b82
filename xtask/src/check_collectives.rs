//! Runs collectives between processes under real launchers: the tests that need one, `train`, and
//! `train` with a rank that is killed.

mod launcher;
mod training;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use self::launcher::{Launcher, MPICH};
use crate::programs::Programs;
use crate::shell;

#[derive(clap::Args)]
pub struct Options {
    /// Also run under MPICH's launcher, which Debian installs as mpirun.mpich.
    #[arg(long)]
    mpich: bool,
    /// Also run under this torchrun, whose own store listens on every interface.
    #[arg(long, value_name = "PATH")]
    torchrun: Option<PathBuf>,
}

struct Jobs {
    programs: Programs,
    /// Holds the simulator's libraries.
    simulator: PathBuf,
}

pub fn run(options: Options) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let programs = Programs::build(&["--example=train", "--test=memory", "--bin=cuda-sim"])?;
    let jobs = Jobs { programs, simulator: scratch.path().join("libraries") };
    shell::run(jobs.programs.command("cuda-sim")?.arg("libraries").arg(&jobs.simulator))?;

    jobs.test(&Launcher::OpenMpi, 3)?;
    jobs.stall_a_transfer()?;
    let mut runs = vec![
        (Launcher::OpenMpi, 2, "host", 1),
        (Launcher::OpenMpi, 4, "host", 1),
        (Launcher::None, 1, "cuda", 2),
    ];
    if options.mpich {
        ensure!(Command::new(MPICH).arg("--version").output().is_ok(), "there is no {MPICH}");
        jobs.test(&Launcher::Mpich, 2)?;
        runs.push((Launcher::Mpich, 2, "host", 1));
    }
    runs.extend(options.torchrun.map(|path| (Launcher::Torchrun(path), 2, "cuda", 2)));

    let reference = training::train(&mut jobs.train(&Launcher::None, 1, "host", 1)?, 1)?;
    println!("train in one process: {:.1}% of the held-out digits", 100.0 * reference.accuracy);
    for (launcher, processes, platform, devices) in runs {
        let mut command = jobs.train(&launcher, processes, platform, devices)?;
        let trained = training::train(&mut command, processes * devices)?;
        let (accuracy, difference) = (100.0 * trained.accuracy, trained.compare(&reference)?);
        println!(
            "train on {processes} x {devices} {platform} devices, launcher {launcher:?}: \
             {accuracy:.1}%, weights within {difference:.1e}"
        );
    }
    jobs.lose_a_rank()
}

impl Jobs {
    /// Runs ignored tests that are one process's part. Gives whether they passed, and their output.
    fn run_ignored(
        &self,
        launcher: &Launcher,
        processes: usize,
        tests: &[&str],
    ) -> Result<(bool, String)> {
        let mut command = launcher.command(processes, self.programs.path("memory")?);
        let output =
            command.args(["--ignored", "--test-threads=1", "--quiet"]).args(tests).output()?;
        let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        Ok((output.status.success(), report))
    }

    fn stall_a_transfer(&self) -> Result<()> {
        let (has_passed, report) =
            self.run_ignored(&Launcher::OpenMpi, 2, &["launched::a_transfer_that_stalls"])?;
        let words = "send #2 (1048576 u8 to rank 1) on rank 0 of 2: MPI has not finished it";
        ensure!(!has_passed && report.contains(words), "a stalled transfer gave:\n{report}");
        println!("a transfer that stalls within MPI ends the job, and is named");
        Ok(())
    }

    fn test(&self, launcher: &Launcher, processes: usize) -> Result<()> {
        let (has_passed, report) =
            self.run_ignored(launcher, processes, &["launched::results", "launched::failures"])?;
        let passes = report.matches("4 passed").count();
        ensure!(
            has_passed && passes == processes,
            "the tests failed under {launcher:?}:\n{report}"
        );
        println!(
            "tests of {processes} processes on MPI and on the simulated NCCL, launcher {launcher:?}: passed"
        );
        Ok(())
    }

    /// A finding of the simulator ends the process with an error.
    fn train(
        &self,
        launcher: &Launcher,
        processes: usize,
        platform: &str,
        devices: usize,
    ) -> Result<Command> {
        let mut command = launcher.command(processes, self.programs.path("train")?);
        command.args(["--platform", platform, "--devices", &devices.to_string()]);
        command
            .env("LD_LIBRARY_PATH", &self.simulator)
            .env("CUDA_SIM_DEVICES", (processes * devices).to_string());
        command.envs([("CUDA_SIM_STRICT", "1"), ("CUDA_SIM_MODES", "all")]);
        Ok(command)
    }

    fn lose_a_rank(&self) -> Result<()> {
        // What each of the other two ranks must say, or else the launcher.
        for (launcher, platform, signal, words, count) in [
            (Launcher::OpenMpi, "host", "KILL", "exited on signal 9", 1),
            (Launcher::OpenMpiThatGoesOn, "host", "KILL", "all-reduce #", 2),
            (Launcher::OpenMpiThatGoesOn, "cuda", "KILL", "all-reduce #", 2),
            (Launcher::OpenMpiThatGoesOn, "cuda", "STOP", "all-reduce #", 2),
        ] {
            let mut command = self.train(&launcher, 3, platform, 1)?;
            let said = training::interrupt(command.arg("--timeout=6"), signal)?;
            let lines: Vec<_> = said.lines().filter(|line| line.contains(words)).collect();
            ensure!(lines.len() >= count, "after SIG{signal}, {command:?} said only:\n{said}");
            println!(
                "SIG{signal} on {platform}, launcher {launcher:?}: no process is left\n  {}",
                lines[0]
            );
        }
        Ok(())
    }
}
