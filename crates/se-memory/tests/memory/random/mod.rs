//! Seeded programs over streams, devices and threads, compared with a sequential model.
//!
//! Two programs in three run a second time, read as steps among which one device faults.
//!
//! `SE_RANDOM_PROGRAMS` sets how many run on each platform, and `SE_RANDOM_SEED` the first seed.

mod loss;
mod model;
mod program;
mod worker;

use std::io::Write;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{env, process, thread};

use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};
use se_memory::allocator::AllocatorOptions;
use se_memory::{Device, DeviceOptions, Result};
use test_support::{Rig, eventually, on_every_platform};

use self::model::Tracked;
use self::program::{DEVICES, Program, programs};
use self::worker::Worker;
use crate::support::streams;

/// The simulator's styles of schedule, among which the programs are shared out.
const SCHEDULES: u64 = 4;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect("a whole number"))
}

fn count() -> u64 {
    setting("SE_RANDOM_PROGRAMS", 300)
}

fn execute(rig: &Rig, program: &Program) -> Result<()> {
    let devices: [_; DEVICES] = std::array::from_fn(|index| {
        let memory = AllocatorOptions::new().limit(program.limit()).growth(program.growth);
        let pinned = || AllocatorOptions::new().limit(256 << 10);
        let options = DeviceOptions::new().memory(memory).pinned(pinned()).downloads(pinned());
        Device::with_options(rig.executor(index).clone(), options)
    });
    let mut streams = devices.each_ref().map(streams);
    let (mut buffers, mut downloads) = (Vec::<Tracked>::new(), Vec::new());
    let callbacks_due = Arc::new(AtomicIsize::new(0));

    for round in &program.rounds {
        let dealt = buffers.split_off(round.shared.min(buffers.len()));
        let threads = round.threads.len();
        let new_worker = |_| Worker {
            rig,
            streams: streams.clone(),
            shared: &buffers,
            owned: Vec::new(),
            downloads: Vec::new(),
            callbacks_due: callbacks_due.clone(),
            alone: threads == 1,
        };
        let mut workers: Vec<_> = (0..threads).map(new_worker).collect();
        for (index, buffer) in dealt.into_iter().enumerate() {
            workers[index % threads].owned.push(buffer);
        }
        thread::scope(|scope| {
            for (worker, steps) in workers.iter_mut().zip(&round.threads) {
                scope.spawn(move || steps.iter().try_for_each(|&step| worker.run(step)).unwrap());
            }
        });
        let mut left = Vec::new();
        for worker in workers {
            left.extend(worker.owned);
            downloads.extend(worker.downloads);
            streams = worker.streams;
        }
        buffers.splice(0..0, left);
    }

    for Tracked { device, holder, model } in buffers {
        for (start, values) in model.runs() {
            let run = holder.buffer().view(start..start + values.len())?;
            downloads.push((streams[device][0].download_pinned(run)?, values));
        }
    }
    drop(streams);
    for (download, expected) in downloads {
        assert_eq!(download.as_slice()?, expected);
    }
    assert!(
        eventually(|| callbacks_due.load(Ordering::Relaxed) == 0),
        "a callback did not run well"
    );
    for device in &devices {
        let pools = [device.allocator(), device.pinned_allocator(), device.download_allocator()];
        assert_eq!(pools.map(|pool| pool.stats().live_bytes), [0; 3]);
    }
    Ok(())
}

/// Ends the process if `body` hangs, since its threads borrow the rig and cannot be left behind.
fn or_report_a_hang<R>(describe: impl FnOnce() -> String + Send, body: impl FnOnce() -> R) -> R {
    thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            if ended.recv_timeout(Duration::from_secs(50)) == Err(mpsc::RecvTimeoutError::Timeout) {
                // Straight to the stream: what the harness captures is lost on exit.
                let _ = writeln!(std::io::stderr(), "\n{}", describe());
                process::exit(101);
            }
        });
        body()
    })
}

/// Every third seed gives a program that forgets futures, whose leaks the rig must overlook.
fn check_programs(rig: &Rig, forget: bool) {
    let first = setting("SE_RANDOM_SEED", 0);
    let is_ours = |seed: &u64| {
        let schedule = rig.simulator().map(|lease| lease.seed() % SCHEDULES);
        seed.is_multiple_of(3) == forget && schedule.is_none_or(|ours| ours == seed % SCHEDULES)
    };
    for seed in (0..count()).map(|index| first.wrapping_add(index)).filter(is_ours) {
        let rng_seed = RngSeed::Fixed(seed);
        let config = Config {
            cases: 1,
            rng_seed,
            max_shrink_iters: 4000,
            failure_persistence: None,
            ..Config::default()
        };
        let repeat = format!("cargo xtask random-programs --seed {seed} --count 1");
        let outcome = TestRunner::new(config).run(&programs(forget), |program| {
            let describe =
                || format!("program {seed} hung: {program:?}\nrepeat it with `{repeat}`");
            or_report_a_hang(describe, || {
                rig.with_fresh(|rig| execute(rig, &program).unwrap());
                // On hardware a fault outlasts its rig.
                if !forget && (rig.is_host() || rig.simulator().is_some()) {
                    rig.with_fresh(|rig| loss::execute(rig, &program).unwrap());
                }
            });
            Ok(())
        });
        match outcome {
            Ok(()) => {}
            Err(TestError::Fail(why, smallest)) => panic!(
                "program {seed} failed: {why}\nshrunk to {smallest:?}\nrepeat it with `{repeat}`"
            ),
            Err(other) => panic!("program {seed}: {other}"),
        }
    }
}

on_every_platform!(
    #[with(devices(DEVICES), seeds(SCHEDULES), seconds(300 + count()))]
    fn programs_agree_with_the_model_and_leak_nothing(rig: &Rig) {
        check_programs(rig, false);
    }

    #[with(devices(DEVICES), seeds(SCHEDULES), seconds(300 + count()), may_leak)]
    fn programs_that_forget_futures_agree_with_the_model(rig: &Rig) {
        check_programs(rig, true);
    }
);
