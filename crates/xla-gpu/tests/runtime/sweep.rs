//! A pipeline through every layer, with each of its driver calls failed in turn.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;

use futures_lite::future::block_on;
use se_memory::{Device, Platform};
use test_support::cuda_sim::{Builder, Call, Calls, Lease, Mode};
use test_support::{Kernels, Rig, eventually, on_simulator};
use xla_gpu::{GpuTransferManager, OutfeedManager, QueueOptions, Queues};
use xla_service::*;

use crate::support::*;

const INVALID_VALUE: u32 = 1;
const OUT_OF_MEMORY: u32 = 2;
const ILLEGAL_ADDRESS: u32 = 700;

/// Sends each item plus its argument to the outfeed, and gives ten times the count, by a graph.
fn model(kernels: Kernels) -> Arc<Script> {
    Script::new(unary(), true, move |run, bias| {
        let (stream, bias) = (run.stream(), bias[0].leaf::<u32>(0)?);
        let mut graph = stream.capture(stream.zeros::<u32>(1)?, |stream, total| {
            // SAFETY: the kernel touches one element.
            unsafe { stream.launch(&kernels.add_constant, ONE, (total, 10u32, 1u32)) }
        })?;
        while let Some(mut item) = run.recv_infeed()? {
            let mut sum = stream.temporaries().allocate_array::<u32>(1)?;
            let arguments = (item.leaf::<u32>(0)?, bias.clone(), sum.as_output(), 1u32);
            // SAFETY: the kernel touches one element of each, and writes the last.
            unsafe { stream.launch(&kernels.add, ONE, arguments) }?;
            stream.copy(&sum, item.leaf_mut::<u32>(0)?)?;
            stream.replay(&mut graph)?;
            run.send_outfeed(&item)?;
        }
        Ok(DeviceValue::from_buffer(graph.into_buffers(), &[])?)
    })
}

/// How each party fared. Whoever succeeds has checked its answer.
fn pipeline(ordinal: usize) -> Result<[Result<()>; 3]> {
    let device = Device::new(Platform::cuda()?.executor(ordinal)?);
    let model = model(Kernels::load(device.executor())?);
    let manager = Arc::new(GpuTransferManager::new());
    let service = Service::new(Backend::new([device.clone()])?.with_transfer_manager(manager));
    let bias = service.transfer_to_device(&number(100), 0)?;
    let (producer, infeed) = infeed_of(&device, 1);
    let (results, outfeed) = OutfeedManager::open(&device, QueueOptions::new().max_items(1));
    let options = ExecuteOptions::new().extension(0, infeed).extension(0, results);
    let execution = service.execute_async(model, &[bias], options)?;

    let feeding = thread::spawn(move || {
        producer.finish_with(|producer| {
            producer.send(&number(1))?;
            let mut slot = producer.reserve(&scalar())?;
            slot.leaf_mut::<u32>(0)?[0] = 2;
            slot.commit()
        })
    });
    let outputs = std::iter::from_fn(|| outfeed.recv().transpose());
    let outputs: Result<Vec<_>> = outputs.map(|item| Ok(item?.leaf::<u32>(0)?[0])).collect();
    let total = block_on(async {
        let result = service.wait_async(execution).await?.result;
        Ok::<_, Error>(service.download_async(result, 0).await?.leaf::<u32>(0)?[0])
    });
    Ok([
        feeding.join().unwrap(),
        outputs.map(|outputs| assert_eq!(outputs, [101, 102])),
        total.map(|total| assert_eq!(total, 20)),
    ])
}

/// Runs the pipeline and its clean-up with one call failed. Says whether that call was made, and
/// which were.
fn fail_call(call: Call, status: u32, seed: u64) -> (bool, Calls) {
    let mut options = Lease::builder().seed(seed);
    if seed.is_multiple_of(3) {
        let modes = [Mode::BlockingFree, Mode::BlockingMapping, Mode::SharedQueue];
        options = modes.into_iter().fold(options.queue_depth(2), Builder::mode);
    }
    let (lease, run) =
        (options.build().unwrap(), format!("{call:?} answering {status}, seed {seed}"));
    let trigger = match status {
        ILLEGAL_ADDRESS => lease.fault_at(call, status),
        _ => lease.fail(call, status),
    };
    // A new thread has no context bound.
    let ordinal = lease.ordinal();
    let outcomes = thread::spawn(move || pipeline(ordinal)).join().expect(&run);
    let is_released = eventually(|| !lease.findings().is_empty() || lease.leaks().is_empty());

    let errors = match outcomes {
        Ok(parties) => parties.into_iter().filter_map(Result::err).collect(),
        Err(error) => vec![error],
    };
    for error in errors {
        let is_exhaustion = status == OUT_OF_MEMORY && error.code() == Code::ResourceExhausted;
        let is_that_error = error.driver_code() == Some(status) || is_exhaustion;
        assert!(trigger.fired() && is_that_error, "{run}: {error}");
    }
    assert!(lease.findings().is_empty(), "{run}: {:?}", lease.findings());
    assert!(is_released, "{run} leaks {:?}", lease.leaks());
    (trigger.fired(), lease.calls())
}

/// Calls are counted by function, since threads interleave them differently on every run.
fn sweep(rig: &Rig, status: u32) {
    let mut seeds = rig.lease().seed()..;
    let mut run = |call| fail_call(call, status, seeds.next().unwrap());
    let (_, unharmed) = run(Call::any().nth(0));
    let mut failed = BTreeSet::new();
    for (function, count) in unharmed.iter() {
        for nth in 1.. {
            if run(Call::named(function).nth(nth)).0 {
                failed.insert(function);
            } else if nth >= count {
                break;
            }
        }
    }
    for stage in [
        "cuDevicePrimaryCtxRetain",
        "cuModuleLoadDataEx",
        "cuMemcpyHtoDAsync",
        "cuLaunchKernel",
        "cuGraphLaunch",
        "cuMemcpyDtoHAsync",
        "cuEventElapsedTime",
        "cuStreamDestroy",
        "cuDevicePrimaryCtxRelease",
    ] {
        assert!(failed.contains(stage), "{stage} is not among {failed:?}");
    }
}

on_simulator!(
    #[with(seeds(1))]
    fn any_one_refusal_ends_in_the_answer_or_that_error(rig: &Rig) {
        sweep(rig, INVALID_VALUE);
    }

    #[with(seeds(1))]
    fn any_one_shortage_ends_in_the_answer_or_that_error(rig: &Rig) {
        sweep(rig, OUT_OF_MEMORY);
    }

    #[with(seeds(1))]
    fn a_fault_at_any_call_ends_in_the_answer_or_that_error(rig: &Rig) {
        sweep(rig, ILLEGAL_ADDRESS);
    }
);
