//! A driver that refuses one call, or dies at one.

use se_memory::{Code, Device, Result};
use test_support::cuda_sim::Call;
use test_support::{Rig, on_simulator};

use crate::support::*;

const INVALID_VALUE: u32 = 1;
const ILLEGAL_ADDRESS: u32 = 700;

/// Uses two streams, a temporary, a graph that forks, a callback and a future.
fn pipeline(rig: &Rig) -> Result<Vec<u32>> {
    let device = Device::new(rig.executor(0).clone());
    let (uploads, compute) = (device.create_stream()?, device.create_stream()?);
    let x = uploads.upload(&[1u32, 2])?;
    let mut doubled = compute.temporaries().allocate_array(2)?;
    add(rig, &compute, &x, &x, &mut doubled)?;
    drop(x);
    let mut graph = compute.capture(doubled, |stream, y| {
        let (side, mut paged) = (stream.sub_stream()?, stream.allocate(MIB)?);
        side.copy(&*y, paged.view_mut(..2)?)?;
        add_constant(rig, stream, paged.view_mut(..2)?, 10)?;
        stream.copy(paged.view(..2)?, y)
    })?;
    uploads.replay(&mut graph)?;
    let result = compute.download_pinned(graph.buffers())?;
    drop(graph);
    compute.on_complete(|status| status)?;
    run(result.ready())?;
    compute.block_host_until_done()?;
    Ok(result.as_slice()?.to_vec())
}

/// Fails each of the pipeline's driver calls in turn.
fn sweep(rig: &Rig, status: u32) {
    let fail_call = |nth| {
        rig.with_fresh(|rig| {
            let call = Call::any().nth(nth);
            let trigger = match status {
                ILLEGAL_ADDRESS => rig.lease().fault_at(call, status),
                _ => rig.lease().fail(call, status),
            };
            let outcome = pipeline(rig);
            trigger.disarm();
            match outcome {
                Ok(values) => assert_eq!(values, [12, 14]),
                Err(error) => assert_eq!(error.driver_code(), Some(status), "call {nth}: {error}"),
            }
            trigger.fired()
        })
    };
    let swept = (1..).take_while(|&nth| fail_call(nth)).count();
    assert!(swept > 20, "the pipeline made only {swept} calls");
}

on_simulator!(
    #[with(seeds(2))]
    fn any_one_refusal_ends_in_the_answer_or_that_error(rig: &Rig) {
        sweep(rig, INVALID_VALUE);
    }

    #[with(seeds(2))]
    fn a_fault_at_any_call_ends_in_the_answer_or_that_error(rig: &Rig) {
        sweep(rig, ILLEGAL_ADDRESS);
    }

    fn a_failed_record_or_wait_refuses_the_work_that_needed_it(rig: &Rig) -> Result<()> {
        for call in ["cuEventRecord", "cuStreamWaitEvent"] {
            let [writer, reader] = streams(&device(rig));
            let (mut x, mut y) = (writer.allocate(2)?, reader.allocate(2)?);
            let gate = stall(rig, &writer);
            iota(rig, &writer, &mut x, 1)?;
            rig.lease().fail(Call::named(call), INVALID_VALUE);
            assert_eq!(reader.copy(&x, &mut y).unwrap_err().driver_code(), Some(INVALID_VALUE));
            assert_eq!(code(reader.download(&y)), Code::FailedPrecondition);
            reader.copy(&x, &mut y)?;
            gate.open();
            assert_eq!(reader.download(&y)?, [1, 2]);
        }
        Ok(())
    }

    fn a_failed_query_proves_nothing(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let _gate = stall(rig, &stream);
        let event = stream.record_event()?;
        rig.lease().fail(Call::named("cuEventQuery"), INVALID_VALUE);
        assert!(!event.is_complete()?, "the stream is asked instead");
        rig.lease().fail(Call::named("cuEventQuery"), INVALID_VALUE);
        rig.lease().fail(Call::named("cuStreamQuery"), INVALID_VALUE);
        assert_eq!(event.is_complete().unwrap_err().driver_code(), Some(INVALID_VALUE));
        assert!(!event.is_complete()?);
        stream.health()
    }

    fn a_small_download_that_nobody_saw_end_does_not_spoil_the_next(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let (x, y) = (new_iota(rig, &stream, 1, 2)?, new_iota(rig, &stream, 7, 2)?);
        let refuse = |call, nth| rig.lease().fail(Call::named(call).nth(nth), INVALID_VALUE);
        let refusals = [refuse("cuStreamSynchronize", 1), refuse("cuStreamSynchronize", 2)];
        refuse("cuEventSynchronize", 1);
        assert_eq!(stream.download(&x).unwrap_err().driver_code(), Some(INVALID_VALUE));
        assert!(refusals.iter().all(|refusal| refusal.fired()));
        assert_eq!(stream.download(&y)?, [7, 8]);
        Ok(())
    }

    fn a_download_that_landed_outlives_its_device(rig: &Rig) -> Result<()> {
        let [stream] = streams(&Device::new(rig.executor(0).clone()));
        let x = stream.upload(&[1u32, 2])?;
        let landed = stream.download_pinned(&x)?;
        run(landed.ready())?;
        let _gate = stall(rig, &stream);
        let mut lost = stream.download_pinned(&x)?;
        rig.lease().fault(ILLEGAL_ADDRESS);
        assert_eq!(lost.as_slice().unwrap_err().driver_code(), Some(ILLEGAL_ADDRESS));
        assert_eq!(lost.as_mut_slice().unwrap_err().driver_code(), Some(ILLEGAL_ADDRESS));
        assert_eq!(landed.as_slice()?, [1, 2]);
        lost.overwrite()?.fill(3);
        assert_eq!(lost.as_slice()?, [3, 3]);
        Ok(())
    }
);
