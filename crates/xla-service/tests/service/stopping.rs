//! What a cancellation, a reset or a failure leaves of a value that is updated in place.

use std::sync::Arc;

use test_support::{Rig, on_every_platform};
use xla_service::*;

use crate::support::*;

fn updating() -> Signature {
    Signature::new().parameter_passed(scalar(), Passing::InPlace)
}

/// Adds 1 to its argument, and then calls `next`.
fn add_then(
    rig: &Rig,
    waits: bool,
    next: impl Fn(&RunContext<'_>) -> Result<()> + Send + Sync + 'static,
) -> Arc<Script> {
    let kernels = rig.kernels(0).clone();
    Script::new(updating(), waits, move |run, x| {
        add_to(&kernels, run.stream(), &mut x[0], 1)?;
        next(run).map(|()| DeviceValue::unit())
    })
}

fn add(rig: &Rig) -> Arc<Script> {
    add_then(rig, false, |_| Ok(()))
}

/// Starts an execution that has added 1 to `x` and waits for the latch.
fn start_waiting(site: &Site, rig: &Rig, x: GlobalDataHandle, latch: &Latch) -> ExecutionHandle {
    let inner = latch.clone();
    let execution = site.start(&add_then(rig, true, move |run| inner.pass(run)), &[x]);
    latch.wait_until_reached();
    execution
}

on_every_platform!(
    fn a_cancellation_or_a_reset_keeps_the_updates_that_were_made(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let x = site.put(0);
        let cancelled = start_waiting(&site, rig, x, &Latch::default());
        site.cancel(cancelled)?;
        assert_eq!(site.get(x)?, 1);
        assert_refused(site.wait(cancelled), Code::Cancelled, &[]);

        let running = start_waiting(&site, rig, x, &Latch::default());
        let not_started = site.start(&add(rig), &[x]);
        site.reset_device(0)?;
        assert_eq!(site.get(x)?, 2);
        for execution in [running, not_started] {
            assert_refused(site.wait(execution), Code::Cancelled, &["reset"]);
        }
        site.wait(site.start(&add(rig), &[x]))?;
        assert_eq!((site.get(x)?, site.device.allocator().stats().allocations), (3, 1));
        Ok(())
    }

    fn a_reset_starts_none_of_the_updates_that_wait_for_a_cancelled_one(rig: &Rig) -> Result<()> {
        let (site, add) = (Site::new(rig), add(rig));
        let x = site.put(0);
        for round in 1..=4 {
            site.detach(start_waiting(&site, rig, x, &Latch::default()))?;
            // So many that the first can end while the reset is still cancelling.
            (0..2000).try_for_each(|_| site.detach(site.start(&add, &[x])))?;
            site.reset_device(0)?;
            assert_eq!(site.get(x)?, round);
        }
        Ok(())
    }

    fn an_update_that_is_cancelled_before_it_starts_passes_the_value_on(rig: &Rig) -> Result<()> {
        let (site, latch) = (Site::new(rig), Latch::default());
        let x = site.put(0);
        site.detach(start_waiting(&site, rig, x, &latch))?;
        let [cancelled, kept] = [(); 2].map(|()| site.start(&add(rig), &[x]));
        site.cancel(cancelled)?;
        assert_refused(site.wait(cancelled), Code::Cancelled, &[]);
        latch.open();
        site.wait(kept)?;
        assert_eq!((site.get(x)?, site.device.allocator().stats().allocations), (2, 1));
        Ok(())
    }

    fn a_failure_on_the_host_is_reported_and_loses_no_update(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        for waits in [false, true] {
            let (x, failing) = (site.put(0), add_then(rig, waits, |_| Err(disk_full())));
            let [first, second] = [failing.clone(), add(rig)].map(|it| site.start(&it, &[x]));
            assert_fails_with(site.wait(first), &disk_full());
            assert_fails_with(site.wait(second), &disk_full());
            assert_eq!(site.get(x)?, 1);

            // With nobody to wait, the first read hears of the updates that were missed.
            for script in [&failing, &add(rig)] {
                site.detach(site.start(script, &[x]))?;
            }
            assert_fails_with(site.get(x), &disk_full());
            assert_eq!(site.get(x)?, 2);
            site.wait(site.start(&add(rig), &[x]))?;
            assert_eq!(site.get(x)?, 3);
        }
        Ok(())
    }

    fn a_value_that_failed_work_wrote_is_refused(rig: &Rig) -> Result<()> {
        let (site, kernels) = (Site::new(rig), rig.kernels(0).clone());
        let faulting = Script::new(updating().parameter(scalar()), false, move |run, x| {
            x[1].copy_to(run.stream())?;
            fault(&kernels, run.stream())?;
            add_to(&kernels, run.stream(), &mut x[0], 1).map(|()| DeviceValue::unit())
        });
        let x = site.put(0);
        let (held_back, gate) = site.put_behind_gate(rig, 0);
        let execution = site.start(&faulting, &[x, held_back]);
        gate.open();
        let first = site.wait(execution).unwrap_err();
        for refusal in [site.get(x).unwrap_err(), site.get(x).unwrap_err()] {
            assert_eq!(
                (refusal.code(), refusal.driver_code()),
                (first.code(), first.driver_code())
            );
        }
        Ok(())
    }

    fn a_cancelled_execution_is_waited_for_until_its_work_stops(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (x, gate) = site.put_behind_gate(rig, 0);
        let execution = start_waiting(&site, rig, x, &Latch::default());
        site.cancel(execution)?;
        site.allocation_tracker().resolve(x, 0)?;
        assert!(site.try_wait(execution)?.is_none());
        gate.open();
        assert_refused(site.wait(execution), Code::Cancelled, &[]);
        Ok(())
    }

    fn an_execution_that_waits_for_a_stream_queues_nothing_once_cancelled(rig: &Rig) -> Result<()> {
        let (site, add) = (Site::new(rig), add(rig));
        let (x, gate) = site.put_behind_gate(rig, 0);
        (0..16).try_for_each(|_| site.detach(site.start(&add, &[x])))?;
        let last = site.start(&add, &[x]);
        site.cancel(last)?;
        assert_refused(site.wait(last), Code::Cancelled, &[]);
        gate.open();
        assert_eq!(site.get(x)?, 16);
        Ok(())
    }

    fn a_reset_leaves_another_services_executions_alone(rig: &Rig) -> Result<()> {
        let (site, latch) = (Site::new(rig), Latch::default());
        let x = site.put(0);
        let execution = start_waiting(&site, rig, x, &latch);
        Service::new(Backend::new([site.device.clone()])?).reset_device(0)?;
        latch.open();
        site.wait(execution)?;
        assert_eq!(site.get(x)?, 1);
        Ok(())
    }
);
