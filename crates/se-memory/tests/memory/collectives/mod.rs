//! Collectives between the devices of one process: host replicas, and NCCL.

mod checks;
mod failures;
mod joining;
mod launched;
mod ordering;
mod results;

use std::time::Duration;

use se_memory::{
    Code, Collective, Communicator, CommunicatorId, CommunicatorOptions, DeviceBuffer, Reduction,
    Result, Stream,
};
use test_support::Rig;

use crate::support::warm_device;

struct Rank {
    communicator: Communicator,
    stream: Stream,
}

impl Rank {
    fn submit(&self, collective: Collective<'_>) -> Result<()> {
        self.communicator.submit(&self.stream, collective)
    }

    fn part<'a>(&'a self, it: Collective<'a>) -> (&'a Communicator, &'a Stream, Collective<'a>) {
        (&self.communicator, &self.stream, it)
    }
}

/// A machine with a GPU may have no NCCL.
fn require_nccl(rig: &Rig) {
    let is_there = rig.simulator().is_some() || CommunicatorId::new(rig.platform()).is_ok();
    rig.require(is_there, "NCCL");
}

fn ranks<const N: usize>(rig: &Rig) -> [Rank; N] {
    ranks_with(rig, &CommunicatorOptions::new()).expect("a communicator")
}

fn ranks_with<const N: usize>(rig: &Rig, options: &CommunicatorOptions) -> Result<[Rank; N]> {
    let devices: [_; N] = std::array::from_fn(|index| warm_device(rig, index));
    require_nccl(rig);
    let mut ranks = Communicator::local(&devices, options)?.into_iter();
    Ok(devices.map(|device| Rank {
        communicator: ranks.next().expect("a rank for each device"),
        stream: device.create_stream().expect("a stream"),
    }))
}

/// For a test that waits out a timeout. It runs again with a longer one for as long as it returns
/// `DeadlineExceeded`, as it does when a busy machine holds up the steps that should be in time.
fn with_a_short_timeout(test: impl Fn(&CommunicatorOptions, &str) -> Result<()>) -> Result<()> {
    let mut timeout = Duration::from_millis(200);
    loop {
        match test(&CommunicatorOptions::new().timeout(timeout), &format!("within {timeout:?}")) {
            Err(error) if error.code() == Code::DeadlineExceeded && timeout.as_secs() < 10 => {
                timeout *= 4
            }
            outcome => return outcome,
        }
    }
}

/// Gives each rank a thread of its own.
fn on_threads(ranks: &[Rank], body: impl Fn(usize, &Rank) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let body = &body;
        let spawn = |(index, rank)| scope.spawn(move || body(index, rank));
        let threads: Vec<_> = ranks.iter().enumerate().map(spawn).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a rank's thread"))
    })
}

fn sum(values: &mut DeviceBuffer<u32>) -> Collective<'_> {
    Collective::all_reduce_in_place(values, Reduction::Sum)
}

/// Makes collective #1, after which NCCL has its connections and one thread can submit rank by rank.
fn connect(ranks: &[Rank]) -> Result<()> {
    on_threads(ranks, |_, rank| {
        rank.submit(sum(&mut rank.stream.zeros(1)?))?;
        rank.stream.block_host_until_done()
    })
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T>, code: Code, parts: &[&str]) {
    let error = result.expect_err("it should have failed");
    assert_eq!(error.code(), code, "{error}");
    for part in parts {
        assert!(error.to_string().contains(part), "`{part}` is not in: {error}");
    }
}
