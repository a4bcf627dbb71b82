//! What a test can do with its lease.

use cuda_sim::{Call, Error, Finding, Kind, Lease};

use crate::driver::*;

#[test]
fn leases_share_nothing() {
    once(|outer| {
        let (queue, ordinal) = (stream(), outer.ordinal());
        outer.reset_calls();
        once(move |inner| {
            assert_ne!(inner.ordinal(), ordinal);
            assert!(matches!(inner.stall(raw(queue)), Err(Error::Stream { code: 400, .. })));
            assert_eq!(cu!(cuMemFree_v2(8)), 1);
            assert_eq!(inner.kinds().len(), 1);
            inner.fault(700);
        });
        assert_eq!(outer.calls().total(), 0);
        ok!(cuStreamSynchronize(queue));
    });
}

#[test]
fn the_end_of_a_lease_finishes_its_work_and_retires_its_handles() {
    let lease = Lease::new().unwrap();
    ok!(cuInit(0));
    get!(cuCtxCreate_v2(0, lease.ordinal()));
    let (queue, host) = (stream(), pinned(1));
    let gate = lease.stall(raw(queue)).unwrap();
    fill(host, 4, 1, queue);
    drop(lease);
    assert_eq!((peek(host), cu!(cuStreamQuery(queue)), cu!(cuCtxSynchronize())), (4, 709, 709));
    gate.open();
}

#[test]
fn a_late_free_cannot_reach_the_next_lease_of_its_device() {
    const BYTES: u64 = 2 << 20;
    // Devices are leased in rotation, so one of these soon has had the device before.
    let mut ended = std::collections::HashMap::new();
    loop {
        let lease = Lease::new().unwrap();
        ok!(cuInit(0));
        let context = get!(cuCtxCreate_v2(0, lease.ordinal()));
        let address = get!(cuMemAddressReserve(BYTES, 0, 0, 0));
        let earlier = ended.insert(lease.ordinal(), address);
        if let Some(earlier) = earlier {
            assert_eq!(cu!(cuMemAddressFree(earlier, BYTES)), 1);
        }
        ok!(cuMemAddressFree(address, BYTES));
        ok!(cuCtxDestroy_v2(context));
        lease.assert_clean();
        if earlier.is_some() {
            break;
        }
    }
}

#[test]
fn devices_come_back_clean() {
    for _ in 0..100 {
        on(Lease::builder().memory(1024), |gpu| {
            fresh(256);
            gpu.fault(700);
        });
    }
}

#[test]
fn unusable_options_are_refused() {
    let options = Lease::builder;
    for bad in [options().devices(0), options().devices(65), options().queue_depth(0)] {
        assert!(matches!(bad.build(), Err(Error::InvalidSetting { .. })));
    }
}

#[test]
fn success_is_not_injected_as_a_failure() {
    once(|gpu| {
        let triggers = [gpu.fail(Call::any(), 0), gpu.fault_at(Call::any(), 0)];
        gpu.fault(0);
        assert_ne!(stream(), 0);
        assert!(triggers.iter().all(|trigger| !trigger.fired()));
        assert!(gpu.warnings()[0].contains("no failure was injected"));
    });
}

#[test]
fn a_stored_report_opens_and_so_does_a_later_releases() {
    let line = r#"{"kind":"use-after-free","message":"m","operations":[{"name":"add","stream":16},{"name":"cuMemFree","stream":null}],"range":{"start":256,"end":260},"seed":3}"#;
    let finding: Finding = serde_json::from_str(line).unwrap();
    assert_eq!((finding.kind, finding.range.clone()), (Kind::UseAfterFree, Some(256..260)));
    assert_eq!(serde_json::to_string(&finding).unwrap(), line);
    let later = line.replace(r#""use-after-free""#, r#""livelock","threads":2"#);
    assert_eq!(serde_json::from_str::<Finding>(&later).unwrap().kind, Kind::Unknown);
}

#[test]
fn the_chosen_call_fails_once_and_does_nothing() {
    once(|gpu| {
        let buffer = holding(&[0]);
        gpu.reset_calls();
        let named = gpu.fail(Call::named("cuMemsetD32_v2").nth(2), 12345);
        let any = gpu.fail(Call::any().nth(4), 2);
        let disarmed = gpu.fail(Call::any(), 1);
        disarmed.disarm();
        ok!(cuMemsetD32_v2(buffer, 1, 1));
        assert!(!named.fired());
        assert_eq!(cu!(cuMemsetD32_v2(buffer, 2, 1)), 12345);
        assert_eq!(download(buffer, 1, 0), [1]);
        assert_eq!([cu!(cuCtxSynchronize()), cu!(cuMemsetD32_v2(buffer, 3, 1))], [2, 0]);
        let fired = [named, any, disarmed].map(|trigger| trigger.fired_on());
        assert_eq!(fired, [Some("cuMemsetD32"), Some("cuCtxSynchronize"), None]);
        let counts: Vec<_> = gpu.calls().iter().collect();
        assert_eq!(counts, [("cuCtxSynchronize", 1), ("cuMemcpyDtoHAsync", 1), ("cuMemsetD32", 3)]);
    });
}

#[test]
fn a_fault_sticks_and_only_the_context_can_leak_after_it() {
    once(|gpu| {
        let (buffer, queue) = (fresh(1), stream());
        gpu.fault_at(Call::any().nth(2), 714);
        fill(buffer, 1, 1, queue);
        let codes = [cu!(cuStreamQuery(queue)), cu!(cuCtxSynchronize()), cu!(cuMemFree_v2(buffer))];
        assert_eq!(codes, [714; 3]);
        assert_eq!(gpu.leaks().len(), 1);
        ok!(cuDevicePrimaryCtxRelease_v2(gpu.ordinal()));
        assert_eq!(gpu.leaks(), []);
    });
}

#[test]
fn leaks_include_what_the_end_of_a_context_freed() {
    once(|gpu| {
        let (buffer, freed) = (fresh(3), fresh(1));
        recorded(stream());
        ok!(cuMemFree_v2(freed));
        ok!(cuDevicePrimaryCtxRelease_v2(gpu.ordinal()));
        let leaks = gpu.leaks();
        let makers: Vec<_> = leaks.iter().map(|leak| leak.made_by).collect();
        assert_eq!(makers, ["cuStreamCreate", "cuEventCreate", "cuMemAlloc"]);
        assert_eq!((leaks[2].handle, leaks[2].bytes), (buffer, 12));
    });
}

#[test]
#[should_panic(expected = "is not an allocation")]
fn assert_clean_fails_with_the_findings() {
    once(|_| assert_eq!(cu!(cuMemFree_v2(8)), 1));
}

#[test]
fn a_stored_finding_still_reads_and_a_new_one_keeps_its_shape() {
    let stored = r#"{"kind":"use-after-free","message":"m","operations":[{"name":"cuMemFree","stream":null}],"range":{"start":1,"end":5},"seed":3}"#;
    let finding: cuda_sim::Finding = serde_json::from_str(stored).unwrap();
    assert_eq!(serde_json::to_string(&finding).unwrap(), stored);
}
