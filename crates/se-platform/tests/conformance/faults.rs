//! Kernels that fail.

#[cfg(feature = "cuda")]
use std::sync::mpsc;

use se_platform::{Code, Error, HostKernel, Result, Status};
use test_support::{Rig, on_cuda, on_every_platform, on_host, on_simulator};

use crate::host_functions::{Bomb, listen};
use crate::support::*;

on_every_platform!(
    fn every_waiter_gets_the_first_fault_and_every_drop_is_quiet(rig: &Rig) -> Result<()> {
        let (device, kernels) = (rig.executor(0), rig.kernels(0));
        let stream = new_stream(rig, 0)?;
        let (memory, mut pinned) = (upload(&stream, &[1u32])?, device.allocate_pinned(4)?);
        let mut range = device.reserve_addresses(1)?;
        range.commit(0..1)?;
        let _graph = device.begin_capture()?.finish()?;

        let gate = rig.stall(&stream);
        launch(&stream, &kernels.fault, &[], &[])?;
        unsafe { stream.copy_to_host(memory.address(), pinned.as_mut_ptr(), 4) }?;
        let (told, event) = (listen(&stream)?, recorded(&stream)?);
        let waited = std::thread::scope(|scope| {
            let waiters =
                [scope.spawn(|| stream.synchronize()), scope.spawn(|| event.synchronize())];
            gate.open();
            waiters.map(|waiter| waiter.join().unwrap())
        });

        let first = refused(stream.synchronize(), Code::Internal, &[]);
        let later = [told.recv().unwrap(), launch(&stream, &kernels.empty, &[], &[])];
        for outcome in waited.into_iter().chain(later) {
            let error = outcome.unwrap_err();
            assert_eq!(error.to_string(), first.to_string());
        }
        assert_eq!(*pinned, [0; 4], "work behind the fault ran");
        Ok(())
    }

    #[with(devices(2))]
    fn a_wait_for_work_that_faults_on_another_device_only_orders(rig: &Rig) -> Result<()> {
        let (source, waiter) = (new_stream(rig, 0)?, new_stream(rig, 1)?);
        let gate = rig.stall(&source);
        launch(&source, &rig.kernels(0).fault, &[], &[])?;
        let event = recorded(&source)?;
        waiter.wait_event(&event)?;
        assert!(matches!((event.status()?, waiter.status()?), (Status::Pending, Status::Pending)));
        gate.open();
        waiter.synchronize()?;
        match event.status()? {
            Status::Failed(_) => assert!(rig.is_host()),
            status => assert!(matches!(status, Status::Lost(_)) && !rig.is_host()),
        }
        Ok(())
    }
);

on_simulator!(
    fn a_fault_is_reported_only_once_host_functions_have_returned(rig: &Rig) -> Result<()> {
        let stream = new_stream(rig, 0)?;
        let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let linger = move |_| {
            enter.send(()).unwrap();
            released.recv().map_err(Error::other)
        };
        unsafe { stream.call_host(linger) }?;
        let (told, event) = (listen(&stream)?, recorded(&stream)?);
        entered.recv().unwrap();
        rig.lease().fault(700);
        assert!(!stream.is_idle()? && !event.is_complete()?);
        release.send(()).unwrap();
        refused(stream.synchronize(), Code::Internal, &["ILLEGAL_ADDRESS"]);
        refused(told.try_recv().unwrap(), Code::Internal, &["ILLEGAL_ADDRESS"]);
        Ok(())
    }

    /// On hardware a fault may well ruin every device of the process.
    #[with(devices(2))]
    fn a_wait_that_first_hears_of_a_fault_blames_the_right_device(rig: &Rig) -> Result<()> {
        let source = new_stream(rig, 0)?;
        let gate = rig.stall(&source);
        launch(&source, &rig.kernels(0).fault, &[], &[])?;
        let event = recorded(&source)?;
        gate.open();
        // This runs the kernel without the runtime hearing of it.
        rig.lease().assert_clean();
        let waiter = new_stream(rig, 1)?;
        waiter.wait_event(&event)?;
        refused(event.synchronize(), Code::Internal, &[&rig.executor(0).to_string()]);
        waiter.synchronize()
    }
);

on_host!(
    fn a_panicking_kernel_fails_only_its_stream(rig: &Rig) -> Result<()> {
        let (stream, other) = (new_stream(rig, 0)?, new_stream(rig, 0)?);
        let before = stream.checkpoint();
        launch(&stream, &rig.kernels(0).fault, &[], &[])?;
        let error =
            refused(stream.synchronize(), Code::Internal, &["`fault`", "asked for a fault"]);
        assert_eq!(
            stream.health().outcome(stream.checkpoint()).unwrap_err().to_string(),
            error.to_string()
        );
        stream.health().outcome(before)?;
        assert_eq!(download::<u8>(&other, &upload(&other, &[9u8])?)?, [9]);
        rig.executor(0).synchronize()
    }

    fn panics_in_a_kernels_payload_and_captures_do_not_stop_the_worker(rig: &Rig) -> Result<()> {
        let (stream, captured) = (new_stream(rig, 0)?, Bomb);
        let gate = rig.stall(&stream);
        let nasty = HostKernel::new("nasty", move || -> () {
            let _held = &captured;
            std::panic::panic_any(Bomb)
        });
        launch(&stream, &nasty, &[], &[])?;
        drop((nasty, gate));
        refused(stream.synchronize(), Code::Internal, &["`nasty`"]);
        // Only the worker completes a timed event.
        let event = rig.executor(0).create_timed_event()?;
        stream.record(&event)?;
        refused(event.synchronize(), Code::Internal, &["`nasty`"]);
        Ok(())
    }

    fn a_kernels_error_keeps_its_code(rig: &Rig) -> Result<()> {
        let stream = new_stream(rig, 0)?;
        let picky = HostKernel::new("picky", || Err(Error::new(Code::OutOfRange, "index 9 of 4")));
        launch(&stream, &picky, &[], &[])?;
        refused(stream.synchronize(), Code::OutOfRange, &["`picky`", "index 9 of 4"]);
        Ok(())
    }
);

on_cuda!(
    fn a_fault_fails_the_whole_device_with_one_error(rig: &Rig) -> Result<()> {
        let (device, stream, other) = (rig.executor(0), new_stream(rig, 0)?, new_stream(rig, 0)?);
        launch(&stream, &rig.kernels(0).fault, &[], &[])?;
        let first = refused(stream.synchronize(), Code::Internal, &[&device.to_string()]);
        let reopened = rig.platform().executor(device.ordinal())?;
        for outcome in [other.synchronize(), device.synchronize(), reopened.allocate(1).map(drop)] {
            let error = refused(outcome, Code::Internal, &[&first.to_string()]);
            assert_eq!(error.driver_code(), first.driver_code());
        }
        assert!(first.driver_code().is_some() && reopened.loss().is_some());
        assert!(matches!(other.status()?, Status::Lost(_)));
        Ok(())
    }
);
