//! Puts a report's questions and instructions to the simulator, and lists where the answers differ.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::instructions::{self, Verdict};
use crate::machine::Setting;
use crate::parts::default_workers;
use crate::questions::{self, Latitude, UNSPECIFIED};
use crate::report::{Entry, Report, Status};
use crate::run::{Batch, Job, Runner};

#[derive(clap::Args)]
pub struct Options {
    report: PathBuf,
    /// The folder that holds the simulator as libcuda.so.1.
    #[arg(long, value_name = "DIR")]
    simulator: PathBuf,
}

#[derive(Default)]
struct Comparison {
    answers: usize,
    forms: usize,
    /// Jobs and forms for which the card lacks something.
    not_run: usize,
    modes: Vec<String>,
    unspecified: Vec<String>,
    /// Forms that are newer than the report, or that its job did not reach.
    unasked: Vec<String>,
    incomplete: Vec<String>,
    differences: Vec<String>,
}

pub fn run(options: Options) -> Result<()> {
    let report = Report::load(&options.report)?;
    let devices = report.machine.devices.len().clamp(1, 2).to_string();
    let mut setting = Setting::simulator(&options.simulator)?
        .with("CUDA_SIM_DEVICES", devices)
        .with("CUDA_SIM_FREE_WAITS", "0");
    for name in ["CUDA_SIM_MODES", "CUDA_SIM_QUEUE_DEPTH", "CUDA_SIM_MEMORY", "CUDA_SIM_LEAKS"] {
        setting = setting.with(name, "");
    }
    let mut comparison = Comparison::default();
    if !report.finished {
        comparison.incomplete.push("the run did not finish".into());
    }
    let mut probed = Vec::new();
    for card in &report.jobs {
        let is_probe = [questions::PART, instructions::PART].contains(&card.part.as_str());
        let what = format!("{} {}: {}", card.part, card.name, card.status);
        match card.status {
            Status::Passed => {}
            Status::NotRun => comparison.not_run += 1,
            // Every job passes on the simulator.
            Status::Failed | Status::Hung | Status::Flaky => {
                let last_lines =
                    card.log.lines().rev().take(4).collect::<Vec<_>>().into_iter().rev();
                comparison
                    .differences
                    .push(last_lines.fold(what, |all, line| all + "\n    " + line));
            }
            Status::OutOfTime | Status::Running | Status::Pending => {
                comparison.incomplete.push(what)
            }
        }
        if is_probe && (card.status == Status::Passed || !card.data.is_empty()) {
            probed.push(card);
        }
    }
    let of_part =
        |part| probed.iter().copied().filter(|card| card.part == part).collect::<Vec<_>>();
    comparison.compare_questions(&of_part(questions::PART), &setting);
    comparison.compare_instructions(&of_part(instructions::PART), &setting, report.seed);
    comparison.conclude(&report)
}

fn simulate(jobs: Vec<Job>) -> Vec<Entry> {
    let jobs = jobs.into_iter().map(|job| Job { alone: false, ..job }).collect();
    let (started, budget) = (Instant::now(), Duration::from_secs(3600));
    let runner = Runner {
        report: Report::default(),
        path: None,
        started,
        budget,
        workers: default_workers(),
    };
    runner.run(&[Batch { part: "", share: 1.0, jobs }]).jobs
}

/// The label of each answer that differs, with a line that says how.
fn mismatches<'a>(card: &'a Entry, simulator: &'a Entry) -> Vec<(&'a str, String)> {
    let labels: BTreeSet<_> = card.data.keys().chain(simulator.data.keys()).collect();
    let differs = |label: &&String| match card.data.get(*label) {
        // A job that ended early has been listed already.
        None => card.status == Status::Passed,
        found => found != simulator.data.get(*label),
    };
    let line = |label: &'a String| {
        let shown =
            |entry: &Entry| entry.data.get(label).map_or("nothing".into(), Value::to_string);
        let (name, found, wanted) = (&card.name, shown(card), shown(simulator));
        (label.as_str(), format!("{name}, {label}: {found} on the card, {wanted} simulated"))
    };
    labels.into_iter().filter(differs).map(line).collect()
}

impl Comparison {
    /// Pairs each of the card's jobs with the simulator's run of it.
    fn simulate<'a>(&mut self, cards: &[&'a Entry], mut jobs: Vec<Job>) -> Vec<(&'a Entry, Entry)> {
        jobs.retain(|job| cards.iter().any(|card| card.name == job.name));
        let (mut simulated, mut pairs) = (simulate(jobs), Vec::new());
        for &card in cards {
            let what = format!("{} {}", card.part, card.name);
            match simulated.extract_if(.., |entry| entry.name == card.name).next() {
                Some(entry) if entry.status == Status::Passed => pairs.push((card, entry)),
                Some(Entry { status, log, .. }) => {
                    self.incomplete.push(format!("{what}: {status} on the simulator: {log}"));
                }
                None => self.incomplete.push(format!("{what}: the probe no longer has it")),
            }
        }
        pairs
    }

    fn compare_questions(&mut self, cards: &[&Entry], setting: &Setting) {
        let (mut undecided, mut in_modes) = (Vec::new(), Vec::new());
        for (card, simulator) in self.simulate(cards, questions::jobs(setting)) {
            let question = questions::named(&card.name).expect("the simulator was just asked it");
            self.answers += card.data.len();
            let mut binding = Vec::new();
            for (label, line) in mismatches(card, &simulator) {
                match question.latitude {
                    Latitude::Unspecified => self.unspecified.push(line),
                    _ if label.ends_with(UNSPECIFIED) => self.unspecified.push(line),
                    _ => binding.push(line),
                }
            }
            match question.latitude {
                Latitude::Mode(variable, value) if !binding.is_empty() => {
                    in_modes.push(question.job(setting).env(variable, value));
                    undecided.push((card, format!("{variable}={value}"), binding));
                }
                _ => self.differences.extend(binding),
            }
        }
        for ((card, mode, lines), simulator) in undecided.into_iter().zip(simulate(in_modes)) {
            if mismatches(card, &simulator).iter().all(|(label, _)| label.ends_with(UNSPECIFIED)) {
                self.modes.push(format!("{}: as under {mode}", card.name));
            } else {
                self.differences
                    .extend(lines.iter().map(|line| format!("{line}; nor does {mode} match")));
            }
        }
    }

    fn compare_instructions(&mut self, cards: &[&Entry], setting: &Setting, seed: u64) {
        for (card, simulator) in self.simulate(cards, instructions::jobs(setting, seed)) {
            for form in instructions::forms(&card.name) {
                let text = &form.text;
                let Some((found, wanted)) = card.data.get(text).zip(simulator.data.get(text))
                else {
                    self.unasked.push(format!("`{text}`"));
                    continue;
                };
                match instructions::compare(&form, seed, found, wanted) {
                    Ok(Verdict::Agree) => self.forms += 1,
                    Ok(Verdict::NotRun) => self.not_run += 1,
                    Ok(Verdict::Differ(how)) => {
                        self.forms += 1;
                        self.differences.push(format!("`{text}`: {how}"));
                    }
                    Err(error) => self.incomplete.push(format!("`{text}`: {error}")),
                }
            }
        }
    }

    fn conclude(&self, report: &Report) -> Result<()> {
        for (heading, lines) in [
            ("The driver may do this, and a mode of the simulator matches it", &self.modes),
            ("NVIDIA promises nothing here, and the simulator chose otherwise", &self.unspecified),
            ("Not in the report", &self.unasked),
            ("NOT COMPARED", &self.incomplete),
            ("DIFFERENCES", &self.differences),
        ] {
            if !lines.is_empty() {
                println!("{heading}:\n  {}\n", lines.join("\n  "));
            }
        }
        let Self { answers, forms, not_run, .. } = *self;
        let (differences, incomplete) = (self.differences.len(), self.incomplete.len());
        println!("the report was made {}\n{}", report.machine, report.summary().join("\n"));
        println!(
            "compared {answers} answers and {forms} instruction forms; {not_run} checks were not run"
        );
        ensure!(differences == 0, "differences: {differences}");
        ensure!(incomplete == 0, "not compared: {incomplete}");
        ensure!(answers + forms > 0, "the report has nothing to compare");
        println!("no difference");
        Ok(())
    }
}
