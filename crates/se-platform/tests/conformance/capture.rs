//! Recording work and launching it again.

use se_platform::{Code, Result};
use test_support::{Rig, on_cuda, on_every_platform};

use crate::support::*;

on_every_platform!(
    fn captured_work_runs_only_when_launched(rig: &Rig) -> Result<()> {
        let (device, kernels, stream) = (rig.executor(0), rig.kernels(0), new_stream(rig, 0)?);
        let sum = upload(&stream, &[0u32; 2])?;
        let capture = device.begin_capture()?;
        // Allocating in the middle of a capture is allowed.
        let (step, next, mut pinned) =
            (device.allocate(8)?, device.allocate(8)?, device.allocate_pinned(8)?);
        let host = pinned.address().as_ptr();
        unsafe {
            capture.stream().fill(step.address(), &[0], 8)?;
            capture.stream().copy_to_device(host, step.address(), 4)?;
            launch(capture.stream(), &kernels.add, &[&sum, &step, &next], &[2])?;
            capture.stream().copy_from_device(device, next.address(), sum.address(), 8)?;
            capture.stream().copy_to_host(sum.address(), host.add(4), 4)?;
        }
        let mut graph = std::thread::spawn(|| capture.finish()).join().unwrap()?;
        assert_eq!(download::<u32>(&stream, &sum)?, [0, 0]);

        for (added, total) in [(3, 3), (40, 43)] {
            pinned[0] = added;
            unsafe { stream.launch_graph(&mut graph) }?;
            stream.synchronize()?;
            assert_eq!(pinned[4], total);
        }
        Ok(())
    }

    fn what_cannot_be_captured_does_not_spoil_the_capture(rig: &Rig) -> Result<()> {
        let (device, stream) = (rig.executor(0), new_stream(rig, 0)?);
        let (memory, event) = (device.allocate(4)?, recorded(&stream)?);
        let (mut empty, capture) = (device.begin_capture()?.finish()?, device.begin_capture()?);
        let recording = capture.stream();
        for outcome in [
            recording.record(&event),
            recording.wait_event(&event),
            recording.synchronize(),
            recording.is_idle().map(drop),
            fail_with(recording, "never"),
            unsafe { recording.launch_graph(&mut empty) },
        ] {
            refused(outcome, Code::FailedPrecondition, &["cannot be captured"]);
        }
        launch(recording, &rig.kernels(0).iota, &[&memory], &[4, 1])?;
        let mut graph = capture.finish()?;
        unsafe { stream.launch_graph(&mut empty).and_then(|()| stream.launch_graph(&mut graph)) }?;
        assert_eq!(download::<u32>(&stream, &memory)?, [4]);
        Ok(())
    }

    fn branches_are_ordered_as_told_and_joined_at_the_end(rig: &Rig) -> Result<()> {
        let (device, kernels, stream) = (rig.executor(0), rig.kernels(0), new_stream(rig, 0)?);
        let (a, b, sum) = (device.allocate(4)?, device.allocate(4)?, device.allocate(4)?);
        let capture = device.begin_capture()?;
        let (origin, side) = (capture.stream(), unsafe { capture.fork(capture.stream()) }?);
        launch(origin, &kernels.iota, &[&a], &[4, 1])?;
        launch(&side, &kernels.iota, &[&b], &[30, 1])?;
        refused(capture.order(&stream, &side), Code::InvalidArgument, &["no part"]);
        capture.order(origin, &side)?;
        launch(&side, &kernels.add, &[&a, &b, &sum], &[1])?;
        let mut graph = capture.finish()?;
        unsafe { stream.launch_graph(&mut graph) }?;
        assert_eq!(download::<u32>(&stream, &sum)?, [34]);
        Ok(())
    }

    fn an_abandoned_capture_runs_nothing(rig: &Rig) -> Result<()> {
        let capture = rig.executor(0).begin_capture()?;
        let stream = new_stream(rig, 0)?;
        let memory = upload(&stream, &[1u32])?;
        launch(capture.stream(), &rig.kernels(0).iota, &[&memory], &[2, 1])?;
        drop(capture);
        rig.executor(0).synchronize()?;
        assert_eq!(download::<u32>(&stream, &memory)?, [1]);
        Ok(())
    }
);

// Only a driver spoils a capture when somebody waits for the whole device.
on_cuda!(
    fn a_graph_that_is_built_from_nodes_lets_anybody_wait_for_the_device(rig: &Rig) -> Result<()> {
        let (device, stream) = (rig.executor(0), new_stream(rig, 0)?);
        let (a, b, sum) = (device.allocate(8)?, device.allocate(8)?, device.allocate(8)?);
        let building = device.begin_building()?;
        unsafe {
            building.stream().fill(a.address(), &0x0102_0304u32.to_ne_bytes(), 2)?;
            building.stream().copy_from_device(device, a.address(), b.address(), 8)?;
            device.synchronize()?;
            let upload = building.stream().copy_to_device([0].as_ptr(), a.address(), 1);
            refused(upload, Code::FailedPrecondition, &["built from nodes"]);
            refused(building.fork(building.stream()), Code::FailedPrecondition, &["from nodes"]);
        }
        launch(building.stream(), &rig.kernels(0).add, &[&a, &b, &sum], &[2])?;
        let mut graph = building.finish()?;
        unsafe { stream.launch_graph(&mut graph) }?;
        assert_eq!(download::<u32>(&stream, &sum)?, [0x0204_0608; 2]);
        Ok(())
    }

    fn waiting_for_the_device_does_not_spoil_a_capture(rig: &Rig) -> Result<()> {
        let (device, stream) = (rig.executor(0), new_stream(rig, 0)?);
        let (memory, capture) = (device.allocate(4)?, device.begin_capture()?);
        refused(device.synchronize(), Code::FailedPrecondition, &["capturing"]);
        let mut graph = std::thread::scope(|scope| {
            let waiter = scope.spawn(|| device.synchronize());
            launch(capture.stream(), &rig.kernels(0).iota, &[&memory], &[4, 1])?;
            let graph = capture.finish();
            waiter.join().unwrap().and(graph)
        })?;
        unsafe { stream.launch_graph(&mut graph) }?;
        assert_eq!(download::<u32>(&stream, &memory)?, [4]);
        Ok(())
    }
);
