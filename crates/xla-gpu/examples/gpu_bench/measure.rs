//! The measurements.

use std::time::Instant;

use anyhow::Result;
use se_memory::{Device, Platform};
use serde::Serialize;
use xla_literal::Literal;

use crate::contenders::{Contender, Cudarc, Operation, Ours, Raw};
use crate::feed::{Feed, Source};
use crate::figures::{Figures, Side, Unit};
use crate::stages::Stages;

/// What is measured, and how often. The script for PyTorch is given the same.
#[derive(Serialize)]
pub struct Plan {
    pub copy_bytes: usize,
    pub allocation_bytes: usize,
    pub graph_kernels: usize,
    pub trials: Vec<Trial>,
    /// Enough items for a queue's start not to matter.
    pub items: usize,
    /// Enough of the overlap kernel's steps for its launch not to matter.
    kernel_steps: u32,
}

/// One operation, which every contender queues `count` times in each round.
#[derive(Serialize)]
pub struct Trial {
    pub key: &'static str,
    operation: Operation,
    count: usize,
    rounds: usize,
    /// Whether the time runs until the device is done, or only until the work is queued.
    includes_wait: bool,
    #[serde(skip)]
    unit: Unit,
}

impl Plan {
    pub fn full() -> Self {
        let call = |key, operation, count, includes_wait| Trial {
            key,
            operation,
            count,
            rounds: 200,
            includes_wait,
            unit: Unit::Nanoseconds,
        };
        let copy = |key, operation| Trial {
            rounds: 4,
            unit: Unit::GigabytesPerSecond,
            ..call(key, operation, 50, true)
        };
        Self {
            copy_bytes: 16 << 20,
            allocation_bytes: 1 << 20,
            graph_kernels: 100,
            trials: vec![
                // Too few to fill the driver's queue, or all would go at the device's pace.
                call("launch", Operation::Launch, 200, false),
                call("allocate_free", Operation::AllocateAndFree, 200, false),
                call("replay", Operation::Replay, 4, false),
                call("replay_and_wait", Operation::Replay, 1, true),
                copy("pinned_upload", Operation::PinnedUpload),
                copy("pinned_download", Operation::PinnedDownload),
                copy("pageable_upload", Operation::PageableUpload),
                copy("pageable_download", Operation::PageableDownload),
            ],
            items: 800,
            kernel_steps: 100_000,
        }
    }

    /// The same work, in sizes for the simulator.
    pub fn rehearsal() -> Self {
        let full = Self::full();
        let shorten = |trial| Trial { count: 3, rounds: 2, ..trial };
        let trials = full.trials.into_iter().map(shorten).collect();
        Self { copy_bytes: 4096, graph_kernels: 3, trials, items: 20, kernel_steps: 10, ..full }
    }
}

impl Trial {
    /// Seconds for each operation in one round.
    fn time(&self, contender: &mut dyn Contender) -> Result<f64> {
        let started = Instant::now();
        (0..self.count).try_for_each(|_| contender.queue(self.operation))?;
        let queued = started.elapsed();
        contender.wait()?;
        let time = if self.includes_wait { started.elapsed() } else { queued };
        Ok(time.as_secs_f64() / self.count as f64)
    }
}

/// Seconds for each of the `count` things that `run` does, in the best of three runs.
fn seconds_each(count: usize, mut run: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    (0..3).try_fold(f64::INFINITY, |best, _| {
        let started = Instant::now();
        run(count)?;
        Ok(best.min(started.elapsed().as_secs_f64() / count as f64))
    })
}

pub fn all(ordinal: usize, plan: &Plan) -> Result<Figures> {
    let device = Device::new(Platform::cuda()?.executor(ordinal)?);
    let mut figures = Figures::new(plan.copy_bytes);
    let mut contenders: [(Side, Box<dyn Contender>); 4] = [
        (Side::Ours, Box::new(Ours::new(&device, plan)?)),
        (Side::Driver, Box::new(Raw::new(ordinal, plan)?)),
        (Side::Cudarc, Box::new(Cudarc::tracked(ordinal, plan)?)),
        (Side::CudarcUntracked, Box::new(Cudarc::untracked(ordinal, plan)?)),
    ];
    for trial in &plan.trials {
        figures.add_row(trial.key, trial.unit);
        // They take turns, so that a change of clock speed favours none.
        for _ in 0..trial.rounds {
            for (side, contender) in &mut contenders {
                figures.add_time(trial.key, *side, trial.time(&mut **contender)?)?;
            }
        }
    }

    let (feed, item) = (Feed::new(&device)?, Literal::from(vec![1u32; plan.copy_bytes / 4]));
    for (key, source) in
        [("infeed", Source::InPlace(item.shape())), ("loader", Source::Pageable(&item))]
    {
        figures.add_row(key, Unit::GigabytesPerSecond);
        figures.add_time(
            key,
            Side::Ours,
            seconds_each(plan.items, |items| feed.upload(items, source))?,
        )?;
    }

    // The kernel is made as long as a copy, and the three then run together.
    let link = |key| figures.seconds(key, Side::Driver);
    let copy_seconds = link("pinned_upload")?.max(link("pinned_download")?);
    let mut stages = Stages::new(&device, feed, item.shape().clone(), plan.kernel_steps)?;
    let kernels = plan.items / 10;
    let trial = seconds_each(kernels, |items| stages.kernels(items))?;
    stages.steps = ((f64::from(stages.steps) * copy_seconds / trial) as u32).max(1);
    let slowest = seconds_each(kernels, |items| stages.kernels(items))?.max(copy_seconds);
    figures.overlap = seconds_each(plan.items, |items| stages.all(items))? / slowest;
    Ok(figures)
}
