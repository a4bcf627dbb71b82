//! Trains the digits network data-parallel: each rank takes its share of every batch, and the ranks
//! add up their gradients.
//!
//! Start at `Replica::step` in `replica.rs`. This file is the command line and each rank's loop.

mod data;
mod kernels;
mod replica;

use std::io::{Write, stderr, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use se_memory::recording::Recording;
use se_memory::{
    Code, Communicator, CommunicatorOptions, Device, Error, HostOptions, Platform, PlatformKind,
    Rank,
};
use xla_gpu::{InfeedManager, QueueOptions};
use xla_literal::{Literal, safetensors};

use self::data::{Digits, Schedule};
use self::replica::Replica;

/// Train a two-layer network on the built-in handwritten digits, of which every fifth is held out.
///
/// Under mpirun, srun or torchrun, the devices of all the processes train together.
#[derive(Parser)]
struct Flags {
    /// host or cuda [default: cuda if there is a GPU]
    #[arg(long)]
    platform: Option<PlatformKind>,
    /// How many devices this process drives.
    #[arg(long, default_value = "1")]
    devices: NonZeroUsize,
    /// Passes over the training rows.
    #[arg(long, default_value = "5")]
    epochs: NonZeroUsize,
    /// Rows in a batch, over all the ranks.
    #[arg(long, default_value = "64")]
    batch: NonZeroUsize,
    /// The first learning rate, which falls evenly to 0.
    #[arg(long, default_value_t = 0.3)]
    rate: f32,
    /// Picks the first weights and the order of the rows.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How long a rank waits for the others before it fails.
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    timeout: u64,
    /// Where rank 0 writes the model, for `classify --model`.
    #[arg(long, value_name = "F.safetensors")]
    output: Option<PathBuf>,
    /// Where process 0 writes a timeline of its streams, for Perfetto.
    #[arg(long, value_name = "F.json")]
    trace: Option<PathBuf>,
}

fn main() -> ExitCode {
    match train(&Flags::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // One write, so that the lines of a launched job's processes do not mix.
            let _ = stderr().write_all(format!("error: {error:#}\n").as_bytes());
            ExitCode::FAILURE
        }
    }
}

fn train(flags: &Flags) -> Result<()> {
    ensure!(flags.rate.is_finite() && flags.rate > 0.0, "--rate is {}, not above 0", flags.rate);
    let (digits, process, batch) = (Digits::load()?, Rank::from_env()?, flags.batch.get());
    let (least, most) =
        (process.count().saturating_mul(flags.devices.get()), digits.training.len());
    ensure!(
        (least..=most).contains(&batch),
        "--batch is {batch}, but there are {least} ranks that need a row each, and {most} rows"
    );

    let platform =
        flags.platform.map_or_else(|| Ok(Platform::discover().platform), Platform::new)?;
    let platform = match platform.kind() {
        PlatformKind::Host => Platform::host_with(HostOptions::new().devices(flags.devices.get())),
        _ => platform,
    };
    let ordinals = process.device_ordinals(flags.devices.get(), platform.device_count())?;
    let devices = ordinals.into_iter().map(|ordinal| platform.executor(ordinal).map(Device::new));
    let devices = devices.collect::<Result<Vec<_>, _>>()?;
    let options = CommunicatorOptions::new().timeout(Duration::from_secs(flags.timeout));
    // SAFETY: a launcher gives every process the same flags, which alone decide its collectives.
    let ranks = unsafe { Communicator::from_launcher(&devices, &options) }?;

    let trace = flags.trace.as_ref().filter(|_| process.index() == 0);
    let recording = trace.map(|_| Recording::start(&devices)).transpose()?;
    let models = thread::scope(|scope| {
        let run = |rank: &Communicator| {
            // Otherwise the other ranks would wait out their timeout.
            let give_up =
                |error: &_| rank.abort(Error::new(Code::Aborted, format_args!("{error:#}")));
            run_rank(rank, &digits, flags).inspect_err(give_up)
        };
        let threads: Vec<_> = ranks.iter().map(|rank| scope.spawn(move || run(rank))).collect();
        let join = |thread: thread::ScopedJoinHandle<'_, _>| {
            thread.join().ok().context("a rank panicked")?
        };
        threads.into_iter().map(join).collect::<Result<Vec<_>>>()
    })?;

    if let Some((recording, path)) = recording.zip(trace) {
        recording.finish().save(path)?;
    }
    if let Some(path) = flags.output.as_ref().filter(|_| process.index() == 0) {
        let views = models[0].iter().map(|(name, array)| Ok((name, array.view()?)));
        safetensors::write(path, views.collect::<Result<Vec<_>>>()?)?;
    }
    Ok(())
}

/// Trains one rank's replica, and gives its weights.
fn run_rank(rank: &Communicator, digits: &Digits, flags: &Flags) -> Result<Vec<(String, Literal)>> {
    let (index, size, device) = (rank.rank(), rank.size(), rank.device());
    writeln!(stdout(), "rank {index} of {size}: {device} in process {}", std::process::id())?;
    let schedule =
        Schedule { epochs: flags.epochs.get(), batch_rows: flags.batch.get(), seed: flags.seed };
    let (steps, share) =
        (digits.steps_per_epoch(schedule), data::share_of(schedule.batch_rows, rank));
    let mut replica = Replica::new(rank, flags.seed)?;

    thread::scope(|scope| {
        // Dropping the consumer, as an error below does, ends the producer.
        let (producer, infeed) = InfeedManager::open(device, QueueOptions::new());
        scope
            .spawn(move || producer.finish_with(|producer| digits.feed(schedule, share, producer)));

        for epoch in 0..schedule.epochs {
            for step in 0..steps {
                let batch = infeed.recv()?.context("the infeed ended early")?;
                let progress = (epoch as f32 + step as f32 / steps as f32) / schedule.epochs as f32;
                let rate = flags.rate * (1.0 - progress);
                replica.step(batch.leaf(0)?, batch.leaf(1)?, schedule.batch_rows, rate)?;
            }
            let (correct, tried) =
                (replica.count_correct(&digits.held_out)?, digits.held_out.len());
            if index == 0 {
                let (epoch, percent) = (epoch + 1, 100.0 * f64::from(correct) / tried as f64);
                writeln!(
                    stdout(),
                    "epoch {epoch}: {correct} of {tried} held-out digits ({percent:.1}%)"
                )?;
            }
        }
        Ok(replica.download()?)
    })
}
