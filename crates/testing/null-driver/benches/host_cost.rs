//! The host's cost for each operation: beside cudarc's, and at ten times the scale.
//!
//! The driver calls of each step are printed as lines of JSON.

use anyhow::Result;
use criterion::Criterion;
use null_driver::ours::{self, Step};
use null_driver::{NullDriver, peer};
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
            (0..warm_steps).for_each(|_| step());
            NullDriver::install().count_calls(&mut step)
        });
        bencher.iter(&mut step);
    });
    if let Some(calls) = calls {
        println!("{}", json!({"id": id, "calls": calls}));
    }
}

fn main() {
    NullDriver::install();
    let criterion = &mut Criterion::default().configure_from_args();

    time(criterion, "launch/ours/untyped", ours::launch());
    time(criterion, "launch/ours/typed", ours::typed_launch());
    time(criterion, "launch/baseline", peer::launch());
    time(criterion, "alloc_launch_drop/ours/buffer", ours::fresh_buffer());
    time(criterion, "alloc_launch_drop/ours/temporary", ours::fresh_temporary());
    time(criterion, "alloc_launch_drop/baseline", peer::fresh_buffer());
    time(criterion, "pipeline_step/ours", ours::pipeline_step());
    time(criterion, "pipeline_step/baseline", peer::pipeline_step());
    time(criterion, "decode_step/ours", ours::decode_step());
    time(criterion, "decode_step/baseline", peer::decode_step());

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
