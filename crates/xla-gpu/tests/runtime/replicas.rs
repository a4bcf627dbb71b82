//! Several devices at once.

use std::sync::{Arc, Barrier};

use test_support::{Rig, on_every_platform};
use xla_gpu::{OutfeedManager, QueueOptions, Queues};
use xla_service::*;

use crate::support::*;

fn on_both() -> ExecuteOptions {
    ExecuteOptions::new().devices([0, 1])
}

/// Replica 0 waits for an infeed that is never fed, while replica 1 runs `second`.
fn failure_of_second(
    rig: &Rig,
    second: impl Fn(&RunContext<'_>) -> Result<()> + Send + Sync + 'static,
) -> Error {
    let site = Site::with_devices(rig, 2);
    let script = Script::new(Signature::new().with_infeed().with_outfeed(), true, move |run, _| {
        if run.replica() == 0 { run.recv_infeed().map(drop) } else { second(run) }?;
        Ok(DeviceValue::unit())
    });
    let first = site.wait(site.start_with(&script, &[], on_both())).unwrap_err();
    assert_fails_with(site.transfer_from_outfeed(0), &first);
    assert_fails_with(site.transfer_to_infeed(&number(1), 0), &first);
    first
}

on_every_platform!(
    #[with(devices(2))]
    fn replicas_have_their_own_queues(rig: &Rig) -> Result<()> {
        let site = Site::with_devices(rig, 2);
        let (producer, infeed) = infeed_of(site.backend().device(1)?, 2);
        let execution = site.start_with(&relay(rig, 2), &[], on_both().extension(1, infeed));
        producer.send(&number(2))?;
        assert_eq!(site.transfer_from_outfeed(1)?, Some(number(102)));
        site.transfer_to_infeed(&number(1), 0)?;
        assert_eq!(site.transfer_from_outfeed(0)?, Some(number(101)));
        producer.finish();
        assert!(site.try_wait(execution)?.is_none(), "replica 0 still waits");
        site.manager.infeed_producer(&site.device).close();
        site.wait(execution)?;

        assert_refused(site.transfer_to_infeed(&number(1), 2), Code::FailedPrecondition, &["0..2"]);
        assert_refused(site.transfer_from_outfeed(2), Code::FailedPrecondition, &["0..2"]);
        let (_producer, misplaced) = infeed_of(site.backend().device(1)?, 2);
        let wrong = site.execute(relay(rig, 1), &[], ExecuteOptions::new().extension(0, misplaced));
        assert_refused(wrong, Code::InvalidArgument, &["its infeed is of"]);
        Ok(())
    }

    #[with(devices(2))]
    fn a_failure_on_the_host_ends_the_other_replicas_wait(rig: &Rig) {
        assert_fails_with::<()>(Err(failure_of_second(rig, |_| Err(disk_full()))), &disk_full());
        assert_eq!(failure_of_second(rig, |_| panic!("out of cheese")).code(), Code::Internal);
    }

    #[with(devices(2))]
    fn a_fault_after_its_replica_has_returned_ends_the_others_wait(rig: &Rig) {
        let kernels = rig.kernels(1).clone();
        let first = failure_of_second(rig, move |run| fault(&kernels, run.stream()));
        assert!(first.driver_code().is_some() || first.to_string().contains("asked for a fault"));
    }

    #[with(devices(2))]
    fn a_fault_under_a_waiting_replica_ends_both_waits(rig: &Rig) {
        let kernels = rig.kernels(1).clone();
        let first = failure_of_second(rig, move |run| {
            fault(&kernels, run.stream())?;
            Latch::default().pass(run)
        });
        assert!(first.driver_code().is_some() || first.to_string().contains("asked for a fault"));
    }

    #[with(devices(2))]
    fn a_later_failure_never_hides_the_first(rig: &Rig) -> Result<()> {
        let site = Site::with_devices(rig, 2);
        let later = || Error::new(Code::Aborted, "a later failure");
        for is_on_device in [false, true] {
            let started = Arc::new(Barrier::new(2));
            let script = Script::new(Signature::new(), true, move |run, _| {
                started.wait();
                if run.replica() == 1 {
                    return Err(disk_full());
                }
                assert!(Latch::default().pass(run).is_err());
                if !is_on_device {
                    return Err(later());
                }
                run.stream().on_complete(move |_| Err(later()))?;
                Ok(DeviceValue::unit())
            });
            let (results, outfeed) = OutfeedManager::open(&site.device, QueueOptions::new());
            let execution = site.start_with(&script, &[], on_both().extension(0, results));
            if !is_on_device {
                assert_fails_with(outfeed.recv(), &disk_full());
                assert_fails_with(site.get(site.result_of(execution)?), &disk_full());
            }
            assert_fails_with(site.wait(execution), &disk_full());
        }
        Ok(())
    }
);
