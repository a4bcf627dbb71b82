//! Runs jobs within one budget of time, and keeps the report current.

mod job;

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

pub use self::job::{Job, NotRun, die_with_parent, output};
use crate::report::{BENCHMARKS, Entry, Report, Status};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
const LOG_BYTES: usize = 4000;
/// Once the logs have this many bytes, further ones are cut short, which bounds the report's size.
const ALL_LOG_BYTES: usize = 2 << 20;
const SHORT_LOG_BYTES: usize = 200;

/// The jobs of one part of the report.
pub struct Batch {
    pub part: &'static str,
    /// The fraction of the budget that earlier batches must leave for it.
    pub share: f64,
    pub jobs: Vec<Job>,
}

pub struct Runner<'a> {
    pub report: Report,
    /// Where the report is kept. With none, the run is silent too.
    pub path: Option<&'a Path>,
    pub started: Instant,
    pub budget: Duration,
    /// How many jobs run at once.
    pub workers: usize,
}

impl Runner<'_> {
    /// A job that fails, hangs or runs out of time gets a second try with the time that is left.
    pub fn run(mut self, batches: &[Batch]) -> Report {
        let jobs: Vec<_> = batches.iter().flat_map(|batch| &batch.jobs).enumerate().collect();
        for Batch { part, jobs, .. } in batches {
            self.report.jobs.extend(jobs.iter().map(|job| Entry {
                part: (*part).to_owned(),
                name: job.name.clone(),
                ..Entry::default()
            }));
        }
        self.save();

        let mut later = &jobs[..];
        for (index, batch) in batches.iter().enumerate() {
            let reserved: f64 = batches[index + 1..].iter().map(|batch| batch.share).sum();
            let own;
            (own, later) = later.split_at(batch.jobs.len());
            self.run_batch(own, self.started + self.budget.mul_f64(1.0 - reserved));
        }
        let end = self.started + self.budget;
        let with_status = |report: &Report, status| -> Vec<_> {
            jobs.iter().copied().filter(|&(index, _)| report.jobs[index].status == status).collect()
        };
        self.run_batch(&with_status(&self.report, Status::OutOfTime), end);
        for status in [Status::Failed, Status::Hung] {
            let mut again = with_status(&self.report, status);
            again.retain(|(_, job)| !job.alone && job.foregone.is_none() && self.workers > 1);
            self.run_together(&again, 1, end);
        }
        self.report.finished = true;
        self.report.seconds = self.started.elapsed().as_secs_f64();
        self.report
    }

    fn run_batch(&mut self, jobs: &[(usize, &Job)], deadline: Instant) {
        let (alone, together): (Vec<_>, Vec<_>) = jobs.iter().partition(|(_, job)| job.alone);
        self.run_together(&together, self.workers, deadline);
        self.run_together(&alone, 1, deadline);
    }

    fn run_together(&mut self, jobs: &[(usize, &Job)], workers: usize, deadline: Instant) {
        let (next, (sender, updates)) = (&AtomicUsize::new(0), mpsc::channel());
        thread::scope(|scope| {
            for sender in std::iter::repeat_n(sender, workers) {
                scope.spawn(move || {
                    while let Some(&(index, job)) = jobs.get(next.fetch_add(1, Ordering::Relaxed)) {
                        let _ = sender.send((index, None));
                        let _ = sender.send((index, Some(job.run(deadline))));
                    }
                });
            }
            let (mut saved, mut is_stale) = (Instant::now(), false);
            loop {
                let update = updates.recv_timeout(SAVE_INTERVAL);
                is_stale |= update.is_ok();
                let is_over = matches!(update, Err(RecvTimeoutError::Disconnected));
                if let Ok((index, outcome)) = update {
                    self.record(index, outcome);
                }
                if is_stale && (is_over || saved.elapsed() >= SAVE_INTERVAL) {
                    self.save();
                    (saved, is_stale) = (Instant::now(), false);
                }
                if is_over {
                    return;
                }
            }
        });
    }

    /// Notes that a job has started, or how it ended.
    fn record(&mut self, index: usize, outcome: Option<Entry>) {
        let logged: usize = self.report.jobs.iter().map(|entry| entry.log.len()).sum();
        let entry = &mut self.report.jobs[index];
        let is_second_try = matches!(entry.status, Status::Failed | Status::Hung);
        match outcome {
            None if is_second_try => return,
            None => return entry.status = Status::Running,
            Some(again) if is_second_try && again.status == Status::Passed => {
                (entry.status, entry.data) = (Status::Flaky, again.data);
            }
            Some(_) if is_second_try => return,
            // With no time left to start again, what an earlier try showed is kept.
            Some(outcome) if outcome.status == Status::OutOfTime && outcome.seconds == 0.0 => {
                return entry.status = Status::OutOfTime;
            }
            Some(outcome) => {
                let has_news = outcome.status != Status::Passed || entry.part == BENCHMARKS;
                let is_brief = !has_news || logged > ALL_LOG_BYTES;
                let kept = if is_brief { SHORT_LOG_BYTES } else { LOG_BYTES };
                let log = outcome.log.trim();
                let log = &log[log.ceil_char_boundary(log.len().saturating_sub(kept))..];
                // JSON spells a control character with six bytes.
                let log = log.replace(|c: char| c.is_control() && c != '\n', " ");
                *entry = Entry { part: std::mem::take(&mut entry.part), log, ..outcome };
            }
        }
        if self.path.is_some() && !entry.status.is_acceptable() {
            println!("{:11} {} {}", entry.status, entry.part, entry.name);
        }
    }

    /// A failure to save must not end the run: the last save may still succeed.
    fn save(&mut self) {
        self.report.seconds = self.started.elapsed().as_secs_f64();
        if let Some(Err(error)) = self.path.map(|path| self.report.save(path)) {
            eprintln!("warning: {error:#}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Job {
        Job::new(script, "sh", 600).args(["-c", script])
    }

    fn run(seconds: u64, batches: Vec<(f64, Vec<Job>)>) -> Vec<Entry> {
        let batches = Vec::from_iter(batches.into_iter().map(|(share, jobs)| Batch {
            part: "",
            share,
            jobs,
        }));
        let (started, budget) = (Instant::now(), Duration::from_secs(seconds));
        Runner { report: Report::default(), path: None, started, budget, workers: 1 }
            .run(&batches)
            .jobs
    }

    #[test]
    fn the_run_goes_on_past_a_hang_a_crash_and_a_missing_program() {
        let hangs = Job { limit: Duration::from_millis(50), ..shell("sleep 600") };
        let crashes = shell(r#"echo '{"before": 1}'; kill -KILL $$"#);
        let may_crash = Job { may_crash: true, ..crashes.clone() };
        let jobs = vec![hangs, crashes, Job::new("", "/no/program", 1), may_crash, shell("true")];
        let entries = run(600, vec![(1.0, jobs)]);
        let statuses = Vec::from_iter(entries.iter().map(|entry| entry.status));
        assert_eq!(
            statuses,
            [Status::Hung, Status::Failed, Status::Failed, Status::Passed, Status::Passed]
        );
        assert_eq!(entries[1].data["before"], 1);
    }

    #[test]
    fn hangs_cannot_take_the_time_of_a_later_part() {
        let hangs = vec![shell("sleep 600"); 3];
        let entries = run(5, vec![(0.1, hangs), (0.9, vec![shell("true")])]);
        let statuses = Vec::from_iter(entries.iter().map(|entry| entry.status));
        assert_eq!(
            statuses,
            [Status::OutOfTime, Status::OutOfTime, Status::OutOfTime, Status::Passed]
        );
    }

    #[test]
    fn logs_stay_bounded() {
        let loud = Job::foregone("", Status::Failed, "é".repeat(LOG_BYTES));
        let entries = run(600, vec![(1.0, vec![loud; 2000])]);
        assert_eq!(entries[0].log.len(), LOG_BYTES);
        assert!(entries.iter().map(|entry| entry.log.len()).sum::<usize>() < 3 << 20);
    }
}
