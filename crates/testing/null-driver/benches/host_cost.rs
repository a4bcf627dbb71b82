//! The host's cost for each operation: beside cudarc's, on two threads, and at ten times the scale.
//!
//! The driver calls of each step are printed as lines of JSON.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use criterion::Criterion;
use null_driver::NullDriver;
use null_driver::ours::{self, Step};
use null_driver::peer::{self, Tracking};
use serde_json::json;

/// Enough for every pool to have filled, and every stream and buffer to have had its turn.
const WARM_STEPS: usize = 20_000;

const TURN: Duration = Duration::from_millis(20);
const TURNS: usize = 100;

fn time(criterion: &mut Criterion, id: &str, step: Result<impl Step>) {
    time_after(WARM_STEPS, criterion, id, step);
}

fn time_after(warm_steps: usize, criterion: &mut Criterion, id: &str, step: Result<impl Step>) {
    let mut step = step.expect("the work can be set up");
    let mut step = || step().expect("the null driver refuses nothing");
    let (key, side) = id.split_once('/').expect("an id has a key and a side");
    let mut calls = None;
    criterion.benchmark_group(key).bench_function(side, |bencher| {
        calls.get_or_insert_with(|| {
            let mut run = || (0..warm_steps).for_each(|_| step());
            run();
            NullDriver::install().count_calls(run) as f64 / warm_steps as f64
        });
        bencher.iter(&mut step);
    });
    if let Some(calls) = calls {
        println!("{}", json!({"id": id, "calls": calls}));
    }
}

/// How many steps the threads make together in a short turn, and how long that took.
fn take_turn(threads: &mut [impl Step + Send]) -> (u32, Duration) {
    let (started, steps) = (Instant::now(), AtomicU32::new(0));
    std::thread::scope(|scope| {
        for step in threads {
            scope.spawn(|| {
                let mut count = 0;
                while started.elapsed() < TURN {
                    (0..100).try_for_each(|_| step()).expect("no refusal");
                    count += 100;
                }
                steps.fetch_add(count, Ordering::Relaxed);
            });
        }
    });
    (steps.into_inner(), started.elapsed())
}

/// A shared core changes speed from moment to moment, so the sides take many short turns and meet the
/// same moments. One thread goes second, so that it too has whatever the runtime set up for two.
fn two_threads() {
    let pair = || ours::two_threads().expect("the work can be set up");
    let (mut shared, [first, _], [second, _]) = (pair(), pair(), pair());
    let (mut apart, mut totals) = ([first, second], [(0, Duration::ZERO); 3]);
    for _ in 0..TURNS {
        let turns = [take_turn(&mut shared), take_turn(&mut shared[..1]), take_turn(&mut apart)];
        for (total, (steps, time)) in totals.iter_mut().zip(turns) {
            *total = (total.0 + steps, total.1 + time);
        }
    }
    for (side, (steps, time)) in ["ours", "baseline", "sharing nothing"].iter().zip(totals) {
        let nanoseconds = time.as_nanos() as f64 / f64::from(steps);
        println!("{}", json!({"id": format!("two_threads/{side}"), "nanoseconds": nanoseconds}));
    }
}

fn main() {
    NullDriver::install();
    println!("{}", json!({"null_driver": null_driver::FOLDER}));
    let criterion = &mut Criterion::default().configure_from_args();

    time(criterion, "launch/ours/untyped", ours::launch());
    time(criterion, "launch/ours/typed", ours::typed_launch());
    time(criterion, "alloc_launch_drop/ours/buffer", ours::fresh_buffer());
    time(criterion, "alloc_launch_drop/ours/temporary", ours::fresh_temporary());
    time(criterion, "pipeline_step/ours", ours::pipeline_step());
    time(criterion, "pipeline_fresh/ours", ours::pipeline_fresh());
    time(criterion, "decode_step/ours", ours::decode_step());
    for (side, tracking) in [("baseline", Tracking::On), ("cudarc untracked", Tracking::Off)] {
        let id = |key| format!("{key}/{side}");
        time(criterion, &id("launch"), peer::launch(tracking));
        time(criterion, &id("alloc_launch_drop"), peer::fresh_buffer(tracking));
        time(criterion, &id("pipeline_step"), peer::pipeline_step(tracking));
        time(criterion, &id("pipeline_fresh"), peer::pipeline_fresh(tracking));
        time(criterion, &id("decode_step"), peer::decode_step(tracking));
    }
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    if filter.is_none_or(|filter| filter.contains("two_threads")) {
        two_threads();
    }

    for (side, scale) in [("ours", 10), ("baseline", 1)] {
        let id = |key| format!("{key}/{side}");
        time(criterion, &id("flat_streams"), ours::among_streams(8 * scale));
        time(criterion, &id("flat_buffers"), ours::among_buffers(1000 * scale));
        time(criterion, &id("flat_executions"), ours::among_executions(32 * scale));
        time_after(10, criterion, &id("flat_capture"), ours::captures(10 / scale, 300 * scale));
        time(criterion, &id("shared_replay"), ours::shared_replay(30 * scale));
    }
    criterion.final_summary();
}
