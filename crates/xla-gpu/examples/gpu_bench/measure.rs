//! The measurements.

use std::time::Instant;

use anyhow::{Context, Result};
use se_memory::{Device, Platform};
use xla_gpu::{InfeedManager, QueueOptions};
use xla_literal::Shape;

use crate::contenders::{Contender, Cudarc, Operation, Ours, Raw};
use crate::stages::Stages;

pub struct Sizes {
    pub copy_bytes: usize,
    pub copies: usize,
    pub small_operations: usize,
    /// Enough of the kernel's steps for its launch not to matter.
    pub trial_rounds: u32,
}

/// Ours, cudarc's and the bare driver's.
type Three = [f64; 3];

pub struct Figures {
    pub nanoseconds: Vec<(&'static str, Three)>,
    pub gigabytes_per_second: Vec<(&'static str, Three)>,
    /// The infeed's rate over the bare driver's for pinned uploads.
    pub infeed_share: f64,
    /// An item's time through all three stages, over the slowest stage's alone.
    pub overlap: f64,
}

/// Seconds for each of the `count` things that `run` does, at best. The first run only warms up.
fn seconds_each(count: usize, mut run: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    run(count)?;
    (0..3).try_fold(f64::INFINITY, |best, _| {
        let started = Instant::now();
        run(count)?;
        Ok(best.min(started.elapsed().as_secs_f64() / count as f64))
    })
}

fn time(contender: &mut impl Contender, operation: Operation, count: usize) -> Result<f64> {
    seconds_each(count, |count| {
        (0..count).try_for_each(|_| contender.queue(operation))?;
        contender.wait()
    })
}

pub fn all(ordinal: usize, sizes: &Sizes) -> Result<Figures> {
    let Sizes { copy_bytes: bytes, copies, small_operations, .. } = *sizes;
    let device = Device::new(Platform::cuda()?.executor(ordinal)?);
    let (mut ours, mut cudarc, mut raw) =
        (Ours::new(&device, bytes)?, Cudarc::new(ordinal, bytes)?, Raw::new(ordinal, bytes)?);
    let mut race = |operation, count| -> Result<Three> {
        Ok([
            time(&mut ours, operation, count)?,
            time(&mut cudarc, operation, count)?,
            time(&mut raw, operation, count)?,
        ])
    };

    let mut small = |operation| race(operation, small_operations).map(|all| all.map(|s| s * 1e9));
    let nanoseconds = vec![
        ("launch", small(Operation::Launch)?),
        ("allocate_free", small(Operation::AllocateAndFree)?),
    ];
    let (up, down) =
        (race(Operation::PinnedUpload, copies)?, race(Operation::PinnedDownload, copies)?);
    let rate = |seconds: Three| seconds.map(|seconds| bytes as f64 / seconds / 1e9);
    let gigabytes_per_second = vec![
        ("pinned_upload", rate(up)),
        ("pinned_download", rate(down)),
        ("pageable_upload", rate(race(Operation::PageableUpload, copies)?)),
        ("pageable_download", rate(race(Operation::PageableDownload, copies)?)),
    ];
    let ([.., link_up], [.., link_down]) = (up, down);
    Ok(Figures {
        nanoseconds,
        gigabytes_per_second,
        infeed_share: link_up / infeed(&device, sizes)?,
        overlap: overlap(&device, sizes, link_up.max(link_down))?,
    })
}

/// Seconds for each item. They are not filled, as the link is what is being measured.
fn infeed(device: &Device, sizes: &Sizes) -> Result<f64> {
    let (producer, infeed) = InfeedManager::open(device, QueueOptions::new());
    let (stream, shape) = (device.create_stream()?, Shape::array::<u8>(&[sizes.copy_bytes])?);
    let pass_one = || {
        producer.reserve(&shape)?.commit_with(|slot| slot.leaf_bytes_mut(0).map(drop))?;
        infeed.recv()?.context("the feed ended early")
    };
    seconds_each(sizes.copies, |items| {
        (1..items).try_for_each(|_| pass_one().map(drop))?;
        stream.download(pass_one()?.leaf::<u8>(0)?.slice(0..1)?)?;
        Ok(())
    })
}

/// Makes the kernel as long as a copy, and runs the three together.
fn overlap(device: &Device, sizes: &Sizes, copy_seconds: f64) -> Result<f64> {
    let mut stages = Stages::new(device, sizes.copy_bytes)?;
    stages.rounds = sizes.trial_rounds;
    let trial = seconds_each(sizes.copies, |items| stages.kernels(items))?;
    stages.rounds = ((f64::from(stages.rounds) * copy_seconds / trial) as u32).max(1);
    let kernel_seconds = seconds_each(sizes.copies, |items| stages.kernels(items))?;
    Ok(seconds_each(sizes.copies, |items| stages.all(items))? / kernel_seconds.max(copy_seconds))
}
