//! What `train` must give: its accuracy, its weights, and its end when a rank is killed.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::shell;

const LEAST_ACCURACY: f64 = 0.95;

/// Ranks add up a gradient in another order than one process does. The weights are of order 0.1 to 1.
const TOLERANCE: f32 = 1e-4;

/// How long processes may take to end after one of them is killed, or after their launcher has.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Trained {
    pub accuracy: f64,
    weights: Vec<f32>,
}

/// Runs `train` to its end, on this many ranks.
pub fn train(command: &mut Command, ranks: usize) -> Result<Trained> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.safetensors");
    let report = shell::output(command.arg("--output").arg(&path))?;
    for rank in 0..ranks {
        ensure!(report.contains(&format!("rank {rank} of {ranks}:")), "no rank {rank}:\n{report}");
    }
    let last = report.lines().rfind(|line| line.starts_with("epoch")).unwrap_or_default();
    let numbers: Vec<f64> = last.split(' ').flat_map(str::parse).collect();
    let accuracy = if let [correct, tried] = numbers[..] { correct / tried } else { 0.0 };
    ensure!(accuracy >= LEAST_ACCURACY, "{command:?} has not learnt enough:\n{report}");

    // The data of a safetensors file follows its header, whose length comes first.
    let bytes = fs::read(&path)?;
    let (length, rest) = bytes.split_first_chunk().context("the model has no header")?;
    let data = rest.get(u64::from_le_bytes(*length) as usize..).context("the model has no data")?;
    Ok(Trained {
        accuracy,
        weights: data.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect(),
    })
}

impl Trained {
    /// The largest difference of a weight, which must be within rounding.
    pub fn compare(&self, reference: &Self) -> Result<f32> {
        let (count, wanted) = (self.weights.len(), reference.weights.len());
        ensure!(count == wanted && count > 0, "there are {count} weights, not {wanted}");
        let differences = self.weights.iter().zip(&reference.weights).map(|(a, b)| (a - b).abs());
        let largest = differences.max_by(f32::total_cmp).unwrap_or_default();
        ensure!(largest <= TOLERANCE, "a weight differs from the one-process run's by {largest}");
        Ok(largest)
    }
}

/// Sends the last of three ranks a signal after the first epoch. The other two must end, and their
/// error output is returned.
pub fn interrupt(command: &mut Command, signal: &str) -> Result<String> {
    let mut complaints: File = tempfile::tempfile()?;
    command.args(["--epochs=1000", "--batch=1024", "--rate=0.01"]);
    let mut job = command.stdout(Stdio::piped()).stderr(complaints.try_clone()?).spawn()?;
    let mut lines =
        BufReader::new(job.stdout.take().context("no output")?).lines().map_while(Result::ok);

    let (mut processes, mut has_trained) = (Vec::new(), false);
    while processes.len() < 3 || !has_trained {
        let line =
            lines.next().with_context(|| format!("{command:?} ended before its first epoch"))?;
        has_trained |= line.starts_with("epoch");
        processes.extend(
            line.split_once(" in process ").map(|(rank, id)| (rank.to_owned(), id.to_owned())),
        );
    }
    processes.sort();
    let send =
        |signal: &str| shell::run(Command::new("kill").args(["-s", signal, &processes[2].1]));
    send(signal)?;
    let mut outcome = have_ended(&processes[..2]);
    if is_running(&processes[2].1) {
        // It may have ended by now.
        let _ = send("KILL");
    }
    let rest: Vec<_> = lines.collect();
    job.wait()?;
    outcome = outcome.and(have_ended(&processes));

    let mut text = rest.join("\n");
    complaints.rewind()?;
    complaints.read_to_string(&mut text)?;
    outcome.map_err(|error| error.context(format!("{command:?} said:\n{text}"))).map(|()| text)
}

fn is_running(process: &str) -> bool {
    let status = fs::read_to_string(Path::new("/proc").join(process).join("status"));
    status.is_ok_and(|status| !status.contains("(zombie)"))
}

fn have_ended(processes: &[(String, String)]) -> Result<()> {
    let start = Instant::now();
    while let Some((rank, process)) = processes.iter().find(|(_, process)| is_running(process)) {
        ensure!(start.elapsed() < PATIENCE, "process {process} is left behind, with {rank}");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
