//! The host's cost for each operation: beside cudarc's, on two threads, and at ten times the scale.
//!
//! The driver calls of each step are printed as lines of JSON.

use std::time::{Duration, Instant};

use anyhow::Result;
use criterion::Criterion;
use null_driver::NullDriver;
use null_driver::ours::{self, Step};
use null_driver::peer::{self, Tracking};
use serde_json::json;

/// Enough for every pool to have filled, and every stream and buffer to have had its turn.
const WARM_STEPS: usize = 20_000;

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

/// The time for `count` steps, which the threads share out.
fn share_out(threads: &mut [impl Step + Send], count: u64) -> Duration {
    let (each, started) = (count.div_ceil(threads.len() as u64), Instant::now());
    std::thread::scope(|scope| {
        for step in threads {
            scope.spawn(move || (0..each).try_for_each(|_| step()).expect("no refusal"));
        }
    });
    started.elapsed()
}

/// One thread goes second, so that it too has whatever the runtime set up for two.
fn two_threads(criterion: &mut Criterion) {
    let pair = || ours::two_threads().expect("the work can be set up");
    let (mut shared, [first, _], [second, _]) = (pair(), pair(), pair());
    let mut group = criterion.benchmark_group("two_threads");
    let mut time = |side, threads: &mut [_]| {
        group.bench_function(side, |it| it.iter_custom(|count| share_out(threads, count)));
    };
    time("ours", &mut shared);
    time("baseline", &mut shared[..1]);
    time("sharing nothing", &mut [first, second]);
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
    two_threads(criterion);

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
