//! A long run that checks that nothing is lost and nothing grows. `cargo xtask soak` starts it.

mod executions;
mod feed;
mod mishaps;

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use se_memory::{Device, Platform, PlatformKind};
use xla_service::{Backend, Service};

const ROUNDS: u64 = 20;
/// Pools fill and streams are made during the first rounds, so growth counts from here.
const WARM_ROUNDS: usize = 5;
/// Over the full run this is under 1 byte an item and 9 an execution, less than any allocation.
const SPARE_BYTES: u64 = 6 << 20;
/// A pool may meet a busier moment late in the run, and add a few streams for it.
const SPARE_THREADS: u64 = 16;
/// A round abandons one execution, and drops one producer, for this many of its other executions.
const EXECUTIONS_PER_MISHAP: u64 = 50;
/// Each burst waits some seconds for its memory to go back, so there are few.
const BURST_ROUNDS: [u64; 3] = [2, 10, 18];
const BURST_BYTES: usize = 128 << 20;

#[derive(Parser)]
struct Flags {
    #[arg(long, default_value_t = 1_000_000)]
    executions: u64,
    #[arg(long, default_value_t = 10_000_000)]
    items: u64,
    #[arg(long, default_value = "host")]
    platform: PlatformKind,
    /// Up to 3.
    #[arg(long, default_value_t = BURST_ROUNDS.len())]
    bursts: usize,
}

#[derive(Clone, Copy, Debug)]
struct Usage {
    resident_bytes: u64,
    threads: u64,
    files: usize,
    handles: usize,
    live_device_bytes: usize,
}

impl Usage {
    fn of(service: &Service) -> Result<Self> {
        let status = fs::read_to_string("/proc/self/status")?;
        let field = |name: &str| -> Result<u64> {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            Ok(line
                .and_then(|line| line.split_whitespace().next())
                .context("no such field")?
                .parse()?)
        };
        Ok(Self {
            resident_bytes: 1024 * field("VmRSS:")?,
            threads: field("Threads:")?,
            files: fs::read_dir("/proc/self/fd")?.count(),
            handles: service.allocation_tracker().len() + service.execution_tracker().len(),
            live_device_bytes: service.backend().device(0)?.allocator().stats().live_bytes,
        })
    }
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let device = Device::new(Platform::new(flags.platform)?.executor(0)?);
    let service = Service::new(Backend::new([device.clone()])?);
    let mut feed = feed::Feed::open(&device);
    let (started, mut history) = (Instant::now(), Vec::new());
    let (mut executions, mut items, mut cancellations, mut abandoned) = (0, 0, 0, 0);
    let burst_rounds = BURST_ROUNDS.get(..flags.bursts).context("there are at most 3 bursts")?;

    for round in 1..=ROUNDS {
        let pairs = flags.executions.div_ceil(ROUNDS * EXECUTIONS_PER_MISHAP);
        let (executed, fed) = std::thread::scope(|scope| {
            let executing =
                scope.spawn(|| executions::run(&service, flags.executions.div_ceil(ROUNDS)));
            let fed = mishaps::abandon(&service, &device, pairs)
                .and_then(|()| feed.run(&service, flags.items.div_ceil(ROUNDS)));
            (executing.join().unwrap_or_else(|_| Err(anyhow!("a thread panicked"))), fed)
        });
        let (executed, fed) = (executed?, fed?);
        (executions, items) = (executions + executed.done, items + fed.done);
        cancellations += executed.cancelled + fed.cancelled;
        abandoned += pairs;
        if burst_rounds.contains(&round) {
            mishaps::burst(&device, BURST_BYTES)?;
        }

        // Abandoned executions end in the background. What they leave is reported below.
        mishaps::eventually(|| device.allocator().stats().live_bytes == 0);
        let usage = Usage::of(&service)?;
        println!("round {round:2}: {executions} executions, {items} items, {usage:?}");
        ensure!(usage.handles == 0, "{} handles were left", usage.handles);
        ensure!(usage.live_device_bytes == 0, "{} device bytes were left", usage.live_device_bytes);
        history.push(usage);
    }

    let (warm, last) = (&history[..WARM_ROUNDS], history[history.len() - 1]);
    let most = |field: fn(&Usage) -> u64| warm.iter().map(field).max().unwrap_or(0);
    ensure!(last.resident_bytes <= most(|usage| usage.resident_bytes) + SPARE_BYTES, "memory grew");
    ensure!(last.threads <= most(|usage| usage.threads) + SPARE_THREADS, "threads grew");
    ensure!(last.files as u64 <= most(|usage| usage.files as u64), "open files grew");
    println!(
        "{executions} executions, {items} items and {cancellations} cancellations, with {abandoned} \
         abandoned executions, as many dropped producers and {} bursts, in {:.1?}: nothing lost, \
         repeated or reordered, and nothing grew",
        flags.bursts,
        started.elapsed()
    );
    Ok(())
}

/// What one half of a round got through.
#[derive(Default)]
struct Tally {
    done: u64,
    cancelled: u64,
}
