//! The driver calls and heap allocations of the very steps that the benchmark times.

use anyhow::Result;
use null_driver::NullDriver;
use null_driver::ours::Step;
use null_driver::peer::Tracking::{Off, On};
use null_driver::{ours, peer};
use se_memory::{Device, Platform};
use xla_literal::Literal;
use xla_service::{GenericTransferManager, TransferManager};

use crate::alone;
use crate::heap::count_allocations;

const STEPS: u64 = 400;

#[derive(Debug, PartialEq)]
struct Cost {
    calls: f64,
    allocations: f64,
}

/// The mean over many steps, so that a cost that comes only now and then shows too.
fn steady_cost(step: Result<impl Step>) -> Cost {
    let mut step = step.unwrap();
    let mut run = || (0..STEPS).for_each(|_| step().unwrap());
    run();
    let mut allocations = 0;
    let calls = NullDriver::install().count_calls(|| allocations = count_allocations(run));
    drop(step);
    crate::outwait_clean_up();
    Cost { calls: calls as f64 / STEPS as f64, allocations: allocations as f64 / STEPS as f64 }
}

fn only_calls(calls: u32) -> Cost {
    Cost { calls: calls.into(), allocations: 0.0 }
}

#[test]
fn a_launch_is_one_call() {
    let _alone = alone();
    assert_eq!(steady_cost(ours::launch()), only_calls(1));
    assert_eq!(steady_cost(ours::typed_launch()), only_calls(1));
    assert_eq!(steady_cost(peer::launch(Off)).calls, 1.0);
    let cudarc = steady_cost(peer::launch(On));
    assert!(cudarc.calls == 8.0 && cudarc.allocations > 0.0, "{cudarc:?}");
}

#[test]
fn a_fresh_buffer_or_temporary_adds_nothing() {
    let _alone = alone();
    assert_eq!(steady_cost(ours::fresh_buffer()), only_calls(1));
    assert_eq!(steady_cost(ours::fresh_temporary()), only_calls(1));
    assert_eq!([On, Off].map(|it| steady_cost(peer::fresh_buffer(it)).calls), [16.0, 3.0]);
}

#[test]
fn a_pipeline_step_is_seven_calls_or_six_with_a_fresh_input() {
    let _alone = alone();
    assert_eq!(steady_cost(ours::pipeline_step()), only_calls(7));
    assert_eq!(steady_cost(peer::pipeline_step(On)).calls, 19.0);
    let fresh = steady_cost(ours::pipeline_fresh());
    assert!((6.0..6.01).contains(&fresh.calls), "{fresh:?}");
}

#[test]
fn a_decode_step_is_three_calls() {
    let _alone = alone();
    assert_eq!(steady_cost(ours::decode_step()), only_calls(3));
    assert_eq!(steady_cost(peer::decode_step(On)).calls, 5.0);
}

#[test]
fn ten_times_the_streams_buffers_or_executions_cost_the_same() {
    let _alone = alone();
    for count in [8, 80] {
        assert_eq!(steady_cost(ours::among_streams(count)), only_calls(1));
        assert_eq!(steady_cost(ours::among_buffers(count)), only_calls(1));
    }
    let [few, many] = [8, 80].map(|count| steady_cost(ours::among_executions(count)));
    assert_eq!(few.calls, many.calls);
    // A handle table may still rehash one of its shards.
    assert!((few.allocations - many.allocations).abs() < 0.5, "{few:?} and {many:?}");
}

#[test]
fn a_tuple_of_many_small_leaves_goes_up_in_as_many_calls_as_one() -> Result<()> {
    let _alone = alone();
    let calls = |leaves: i32| -> Result<f64> {
        let stream = Device::new(Platform::cuda()?.executor(0)?).create_stream()?;
        let tuple = Literal::tuple((0..leaves).map(Literal::scalar))?;
        let upload = || {
            GenericTransferManager::new().transfer_literal_to_device(
                &stream,
                &tuple,
                tuple.shape(),
            )?;
            Ok(stream.block_host_until_done()?)
        };
        Ok(steady_cost(Ok(upload)).calls)
    };
    assert_eq!([calls(1)?, calls(100)?], [2.0; 2], "a copy and the wait");
    Ok(())
}

#[test]
fn a_large_pageable_copy_is_staged_in_pieces() -> Result<()> {
    let _alone = alone();
    let device = Device::new(Platform::cuda()?.executor(0)?);
    let (stream, mut values) = (device.create_stream()?, vec![0u8; 64 << 20]);
    let buffer = stream.upload(&values)?;
    stream.read(&buffer, &mut values)?;
    for pool in [device.pinned_allocator(), device.download_allocator()] {
        let stats = pool.stats();
        assert_eq!((stats.allocations, stats.largest_allocation), (16, 4 << 20));
    }
    Ok(())
}
