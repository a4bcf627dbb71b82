//! The CPU time and the heap memory of one operation, at a size and at a tenth of it.
//!
//! It takes the keys to measure, or parts of ids, and prints each figure as a line of JSON.

mod graphs;
mod memory;
mod programs;
mod queues;
mod simulated;

use std::env;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use null_driver::NullDriver;
use se_memory::{Device, Platform};
use serde_json::json;

/// Work that can be repeated, and that says how many operations it was.
type Round = Box<dyn FnMut() -> Result<usize>>;

#[derive(Clone, Copy)]
enum Work {
    Timed(fn(&Device, usize) -> Result<Round>),
    Simulated(fn(&simulated::Site, usize) -> Result<Round>),
    /// Gives the heap bytes that so many objects hold.
    Weighed(fn(&Device, usize) -> Result<usize>),
}

/// Each key and input, with its sizes. Each size is set beside the one before.
const CASES: &[(&str, &str, &[usize], Work)] = &[
    ("flat_parameters", "build", &[300, 3000, 30_000], Work::Timed(programs::build)),
    ("flat_parameters", "loops", &[30, 300, 3000], Work::Timed(programs::build_loops)),
    ("flat_parameters", "run", &[300, 3000], Work::Timed(programs::run)),
    ("flat_senders", "senders", &[50, 500, 5000], Work::Timed(queues::senders)),
    ("flat_senders", "turns", &[50, 500, 5000], Work::Timed(queues::turns)),
    ("flat_senders", "receivers", &[50, 500, 5000], Work::Timed(queues::receivers)),
    ("flat_queues", "send", &[10, 100, 1000], Work::Timed(queues::send)),
    ("flat_queues", "open", &[10, 100, 1000], Work::Timed(queues::open)),
    ("flat_graphs", "replay", &[10, 100, 1000], Work::Timed(graphs::replay)),
    ("flat_graphs", "capture", &[10, 100, 1000], Work::Timed(graphs::capture)),
    ("flat_sim_gather", "device", &[10, 100, 1000], Work::Simulated(simulated::gather)),
    (
        "flat_sim_gather",
        "stalled",
        &[10, 100, 1000],
        Work::Simulated(simulated::gather_past_stalled),
    ),
    ("flat_sim_gather", "host", &[10, 100, 1000], Work::Simulated(simulated::gather_on_host)),
    ("flat_sim_executions", "apart", &[10, 100, 1000], Work::Simulated(simulated::executions)),
    (
        "flat_sim_executions",
        "chained",
        &[10, 100, 1000],
        Work::Simulated(simulated::chained_executions),
    ),
    ("flat_memory", "streams", &[10, 100, 1000], Work::Weighed(memory::streams)),
    ("flat_memory", "buffers", &[300, 3000, 30_000], Work::Weighed(memory::buffers)),
    ("flat_memory", "graphs", &[10, 100, 1000], Work::Weighed(memory::graphs)),
    ("flat_memory", "queues", &[10, 100, 1000], Work::Weighed(memory::queues)),
    ("flat_memory", "executions", &[30, 300, 3000], Work::Weighed(memory::executions)),
];

/// The least CPU time over which a figure is taken.
const SAMPLE: Duration = Duration::from_millis(40);

/// Of all the threads of the process.
fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn nanoseconds_each(mut round: Round) -> Result<f64> {
    round()?;
    let (start, mut operations) = (cpu_time(), 0);
    loop {
        operations += round()?;
        let spent = cpu_time() - start;
        if spent >= SAMPLE {
            // Its clean-up would run on other threads, during the next measurement.
            std::mem::forget(round);
            return Ok(spent.as_nanos() as f64 / operations as f64);
        }
    }
}

/// Otherwise the C library keeps a small round's memory for the next, and has a large one's paged in anew.
fn keep_freed_memory() {
    // SAFETY: both are settings that it allows at any time.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
    }
}

fn null_device() -> Result<Device> {
    NullDriver::install();
    Ok(Device::new(Platform::cuda()?.executor(0)?))
}

impl Work {
    fn unit(self) -> &'static str {
        if matches!(self, Self::Weighed(_)) { "bytes" } else { "nanoseconds" }
    }

    fn measure(self, size: usize) -> Result<f64> {
        match self {
            Self::Timed(set_up) => nanoseconds_each(set_up(&null_device()?, size)?),
            Self::Simulated(set_up) => {
                simulated::mean_over_seeds(|site| nanoseconds_each(set_up(site, size)?))
            }
            Self::Weighed(weigh) => Ok(weigh(&null_device()?, size)? as f64 / size as f64),
        }
    }
}

fn main() -> Result<()> {
    let filters = Vec::from_iter(env::args().skip(1).filter(|it| !it.starts_with('-')));
    let is_chosen = |id: &str| {
        filters.is_empty() || filters.iter().any(|it| id.contains(it.trim_start_matches('^')))
    };
    let id = |key, input| format!("{key}/{input}/");
    let cases = Vec::from_iter(CASES.iter().filter(|(key, input, ..)| is_chosen(&id(key, input))));
    let [&(key, input, sizes, work)] = cases[..] else {
        // A process can load only one driver, and no case should meet another's leftovers.
        return cases.iter().try_for_each(|(key, input, ..)| {
            let status = Command::new(env::current_exe()?).arg(id(key, input)).status()?;
            ensure!(status.success(), "{key}/{input} ended with {status}");
            Ok(())
        });
    };
    keep_freed_memory();
    let mut baseline = work.measure(sizes[0])?;
    for &size in &sizes[1..] {
        let ours = work.measure(size)?;
        for (side, figure) in [("baseline", baseline), ("ours", ours)] {
            let id = format!("{key}/{side}/{input}_{size}");
            println!("{}", json!({"id": id, work.unit(): figure}));
        }
        baseline = ours;
    }
    Ok(())
}
