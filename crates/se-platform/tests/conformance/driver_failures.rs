//! Failing each driver call in turn.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use se_platform::{Code, LaunchDims, Platform, Priority, Result, StreamExecutor};
use test_support::cuda_sim::{Call, Lease, Trigger};
use test_support::{Rig, eventually, on_simulator};

use crate::support::*;

const UNKNOWN: u32 = 999;
const ILLEGAL_ADDRESS: u32 = 700;

/// Waits for the devices when dropped, so that an early return frees nothing in use.
struct Drained<'a>(&'a [StreamExecutor]);

impl Drop for Drained<'_> {
    fn drop(&mut self) {
        for device in self.0 {
            let _ = device.synchronize().or_else(|_| device.synchronize());
        }
    }
}

/// Uses every kind of object once, from opening the devices to closing them.
fn tour(lease: &Lease, callbacks_owed: &Arc<AtomicUsize>) -> Result<()> {
    let open = |index| Platform::cuda()?.executor(lease.ordinals()[index]);
    let devices = [open(0)?, open(1)?];
    let [near, far] = &devices;
    let (stream, far_stream) =
        (near.create_stream(Priority::High)?, far.create_stream(Priority::Normal)?);
    let module = near.load_ptx(include_str!("data/image.ptx"))?;
    let store = module.kernel("store")?;
    let (memory, far_memory, mut pinned) =
        (near.allocate(4)?, far.allocate(4)?, near.allocate_pinned(4)?);
    let (start, end) = (near.create_timed_event()?, near.create_timed_event()?);
    let mut range = near.reserve_addresses(8 << 20)?;
    range.commit(0..3)?;
    unsafe { range.decommit(2) }?;
    drop(near.begin_capture()?);
    let capture = near.begin_capture()?;
    let dims = LaunchDims::single().with_shared_bytes(60 << 10);
    unsafe { capture.stream().launch(&store, dims, &arguments(&[&memory], &[0x0101_0101])) }?;
    let mut graph = capture.finish()?;

    let _drained = Drained(&devices);
    let owed = callbacks_owed.clone();
    unsafe {
        stream.record(&start)?;
        stream.fill(memory.address(), &[0], 4)?;
        stream.launch_graph(&mut graph)?;
        stream.copy_from_device(near, memory.address(), range.address(), 4)?;
        stream.call_host(move |_| {
            owed.fetch_sub(1, Ordering::SeqCst);
            Ok(())
        })?;
        callbacks_owed.fetch_add(1, Ordering::SeqCst);
        stream.record(&end)?;
        far_stream.wait_event(&end)?;
        far_stream.copy_from_device(near, range.address(), far_memory.address(), 4)?;
        far_stream.copy_to_host(far_memory.address(), pinned.as_mut_ptr(), 4)?;
    }
    far_stream.synchronize()?;
    end.synchronize()?;
    end.elapsed_since(&start)?;
    assert!(stream.is_idle()? && end.is_complete()?);
    assert_eq!(*pinned, [1; 4]);
    Ok(())
}

const RARE_CALLS: [&str; 5] = [
    "cuMemMap",
    "cuMemFree",
    "cuStreamEndCapture",
    "cuStreamAddCallback",
    "cuDevicePrimaryCtxRelease",
];

/// Arms the first call of the tour, then the second, and so on. Returns the functions that failed.
fn sweep(
    arm: impl Fn(&Lease, Call) -> Trigger + Sync,
    check: impl Fn(&Lease, Result<()>) + Sync,
) -> BTreeSet<&'static str> {
    let attempt = |nth, call| {
        let (lease, owed) =
            (Lease::builder().devices(2).seed(nth).build().unwrap(), Arc::default());
        let trigger = arm(&lease, call);
        let outcome = tour(&lease, &owed);
        trigger.disarm();
        let call = trigger.fired_on()?;
        println!("call {nth}, {call}: {outcome:?}");
        check(&lease, outcome);
        assert!(eventually(|| owed.load(Ordering::SeqCst) == 0), "a host function never ran");
        assert!(eventually(|| lease.leaks().is_empty()), "{:?}", lease.leaks());
        lease.assert_clean();
        Some(call)
    };
    // A thread each, so that no attempt meets a context that another left bound.
    let alone = |nth, call| std::thread::scope(|s| s.spawn(|| attempt(nth, call)).join().unwrap());
    // Schedules differ in length by a few calls, so counting alone can step over one. The rare ones
    // are also armed by name.
    let by_name = RARE_CALLS.into_iter().filter_map(|name| alone(0, Call::named(name)));
    (1..).map_while(|nth| alone(nth, Call::any().nth(nth))).chain(by_name).collect()
}

on_simulator!(
    #[with(seeds(1), seconds(180))]
    fn a_passing_failure_of_any_call_leaks_and_wedges_nothing(_: &Rig) {
        let failed = sweep(
            |lease, call| lease.fail(call, UNKNOWN),
            |lease, outcome| {
                if let Err(error) = outcome {
                    assert_eq!(error.driver_code(), Some(UNKNOWN));
                }
                tour(lease, &Arc::default()).unwrap();
            },
        );
        for call in RARE_CALLS {
            assert!(failed.contains(call), "{call} is missing from {failed:?}");
        }
    }

    #[with(seeds(1), seconds(180))]
    fn a_fault_at_any_call_is_reported_and_closes_cleanly(_: &Rig) {
        let failed = sweep(
            |lease, call| lease.fault_at(call, ILLEGAL_ADDRESS),
            |_, outcome| {
                if let Err(error) = outcome {
                    assert_eq!(error.driver_code(), Some(ILLEGAL_ADDRESS));
                }
            },
        );
        assert!(failed.contains("cuStreamAddCallback"), "{failed:?}");
    }

    fn a_failed_wait_proves_nothing_and_fails_nothing(rig: &Rig) -> Result<()> {
        let stream = new_stream(rig, 0)?;
        let gate = rig.stall(&stream);
        let event = recorded(&stream)?;
        let waits: [&dyn Fn() -> Result<()>; 4] = [
            &|| stream.synchronize(),
            &|| stream.is_idle().map(drop),
            &|| event.synchronize(),
            &|| event.is_complete().map(drop),
        ];
        let calls = ["cuStreamSynchronize", "cuStreamQuery", "cuEventSynchronize", "cuEventQuery"];
        for (wait, call) in waits.iter().zip(calls) {
            rig.lease().fail(Call::named(call), UNKNOWN);
            refused(wait(), Code::Internal, &["999"]);
            assert!(rig.executor(0).loss().is_none());
        }
        gate.open();
        waits.iter().try_for_each(|wait| wait())
    }

    fn a_size_that_the_system_refuses_is_exhaustion(rig: &Rig) {
        let device = rig.executor(0);
        let requests: [(&str, &dyn Fn() -> Result<()>); 3] = [
            ("cuMemAlloc", &|| device.allocate(1).map(drop)),
            ("cuMemHostAlloc", &|| device.allocate_pinned(1).map(drop)),
            ("cuMemAddressReserve", &|| device.reserve_addresses(1).map(drop)),
        ];
        for (call, request) in requests {
            for code in [1, 304] {
                rig.lease().fail(Call::named(call), code);
                let error = refused(request(), Code::ResourceExhausted, &[call]);
                assert_eq!(error.driver_code(), Some(code));
            }
        }
    }

    #[with(seeds(1))]
    fn a_device_that_has_no_page_size_after_all_still_opens(_: &Rig) -> Result<()> {
        let lease = Lease::new().unwrap();
        lease.fail(Call::named("cuMemGetAllocationGranularity"), 801);
        assert_eq!(Platform::cuda()?.executor(lease.ordinal())?.description().page_size, None);
        Ok(())
    }

    #[with(devices(2))]
    fn a_copy_past_the_limit_on_peers_is_staged_and_maps_nothing(rig: &Rig) -> Result<()> {
        let (near, far) = (new_stream(rig, 0)?, new_stream(rig, 1)?);
        let (mut here, there) =
            (rig.executor(0).reserve_addresses(1)?, rig.executor(1).allocate(1)?);
        here.commit(0..1)?;
        write(&near, here.address(), &[9u8])?;
        rig.lease().reset_calls();
        let too_many = rig.lease().fail(Call::named("cuCtxEnablePeerAccess"), 711);
        unsafe { far.copy_from_device(rig.executor(0), here.address(), there.address(), 1) }?;
        assert_eq!(download::<u8>(&far, &there)?, [9]);
        assert!(too_many.fired() && rig.lease().calls().count("cuMemSetAccess") == 0);
        Ok(())
    }

    fn codes_newer_than_cust_keep_their_number_and_meaning(rig: &Rig) -> Result<()> {
        let (device, stream) = (rig.executor(0), new_stream(rig, 0)?);
        rig.lease().fail(Call::named("cuMemAlloc"), 12345);
        let passing = refused(device.allocate(1), Code::Internal, &["cuMemAlloc", "12345"]);
        assert_eq!((passing.driver_code(), rig.executor(0).loss().is_some()), (Some(12345), false));
        stream.synchronize()?;
        rig.lease().fault(226);
        let sticky = refused(stream.synchronize(), Code::Internal, &["226"]);
        assert_eq!((sticky.driver_code(), rig.executor(0).loss().is_some()), (Some(226), true));
        Ok(())
    }
);
