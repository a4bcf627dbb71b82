//! Running one test body under many schedules.

use std::sync::{Mutex, PoisonError};

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, FailurePersistence, MaxSteps, Runner};

use crate::departures::Departures;
use crate::support::{device, race};

/// A device reset visits every queue of the process, so two models must not run at once.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// Runs `body` under random schedules, and under all that depart once from the usual one.
pub fn explore(body: fn()) {
    explore_within(1, body);
}

/// For a body so small that every pair of departures can be tried too.
pub fn explore_deeply(body: fn()) {
    explore_within(2, body);
}

fn explore_within(departures: usize, body: fn()) {
    let _alone = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let (seed, count) = (setting("MODEL_SEED"), setting("MODEL_SCHEDULES") as usize);
    let mut config = Config::new();
    config.silence_warnings = true;
    // The seed replays a failure.
    config.failure_persistence = FailurePersistence::None;
    // A livelock fails too.
    config.max_steps = MaxSteps::FailAfter(100_000);

    // The runtime measures the machine's memory only once, and the search needs every run alike.
    shuttle::check_random(|| _ = device().pinned_allocator().limit(), 1);

    let mut ran = Runner::new(Departures::at_most(departures), config.clone()).run(body);
    ran += Runner::new(RandomScheduler::new_from_seed(seed, count), config.clone()).run(body);
    for depth in [2, 3, 5] {
        let scheduler = PctScheduler::new_from_seed(seed, depth, count);
        ran += Runner::new(scheduler, config.clone()).run(body);
    }
    println!("schedules: {ran}");
}

fn setting(name: &str) -> u64 {
    let value = std::env::var(name).ok().and_then(|value| value.parse().ok());
    value.unwrap_or_else(|| panic!("{name} is not a number: use `cargo xtask model-check`"))
}

#[test]
#[should_panic(expected = "deadlock")]
fn the_runtimes_own_threads_are_under_the_model() {
    // The stream's worker then sleeps for ever.
    explore(|| std::mem::forget(device().create_stream()));
}

#[test]
#[should_panic(expected = "an update was lost")]
fn the_search_alone_finds_a_race() {
    use shuttle::sync::atomic::{AtomicU8, Ordering::SeqCst};

    Runner::new(Departures::at_most(1), Config::new()).run(|| {
        let count = AtomicU8::new(0);
        let add_one = || count.store(count.load(SeqCst) + 1, SeqCst);
        race(add_one, add_one);
        assert_eq!(count.into_inner(), 2, "an update was lost");
    });
}
