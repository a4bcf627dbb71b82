//! An execution that would wait for itself.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use se_memory::HostKernel;
use test_support::{Rig, on_every_platform, on_host};
use xla_service::*;

use crate::support::*;

type Wait = fn(&Site, &RunContext<'_>, ExecutionHandle, GlobalDataHandle) -> Result<()>;

/// Runs an execution that updates a value in place, and calls `wait` with its own handles.
fn outcome_of(rig: &Rig, waits_on_host: bool, wait: Wait) -> Result<()> {
    let (site, own) = (Arc::new(Site::new(rig)), Arc::new(OnceLock::new()));
    let (latched, latch) = latched_increment(rig);
    let x = site.detach_keeping_result(site.start(&latched, &[site.put(1)]))?;
    let (inner, handle) = (site.clone(), own.clone());
    let signature = Signature::new().parameter_passed(scalar(), Passing::InPlace);
    let script = Script::new(signature, waits_on_host, move |run, _| {
        wait(&inner, run, *handle.get().unwrap(), x).map(|()| DeviceValue::unit())
    });
    own.set(site.start(&script, &[x])).unwrap();
    latch.open();
    site.wait(*own.get().unwrap()).map(drop)
}

on_every_platform!(
    fn an_execution_that_waits_for_itself_is_told_so(rig: &Rig) {
        let waits: [Wait; 8] = [
            |site, _, own, _| site.wait(own).map(drop),
            |site, _, own, _| site.wait_timeout(own, Duration::MAX).map(drop),
            |site, run, own, _| run.block_on(site.wait_async(own)).map(drop),
            |site, _, own, _| site.transfer_from_device(site.result_of(own)?, 0).map(drop),
            |site, _, _, updated| site.get(updated).map(drop),
            |site, run, _, updated| run.block_on(site.download_async(updated, 0)).map(drop),
            |site, _, _, updated| {
                let pass_on = Script::new(unary(), false, |_, x| Ok(x[0].clone()));
                let next = site.detach_keeping_result(site.start(&pass_on, &[updated]))?;
                site.execute(pass_on, &[next], ExecuteOptions::new()).map(drop)
            },
            |site, _, _, _| site.reset_device(0),
        ];
        for wait in waits {
            for waits_on_host in [false, true] {
                let outcome = outcome_of(rig, waits_on_host, wait);
                assert_refused(outcome, Code::FailedPrecondition, &["wait for itself"]);
            }
        }
    }

    fn an_execution_may_wait_for_one_that_does_not_need_it(rig: &Rig) -> Result<()> {
        outcome_of(rig, true, |site, _, own, _| {
            assert!(site.try_wait(own)?.is_none());
            let pass_on = Script::new(unary(), true, |_, x| Ok(x[0].clone()));
            site.answer(site.start(&pass_on, &[site.put(5)])).map(|five| assert_eq!(five, 5))
        })
    }

    #[with(devices(2))]
    fn an_execution_on_the_launching_thread_may_reset_only_another_device(rig: &Rig) -> Result<()> {
        let site = Arc::new(Site::with_devices(rig, 2));
        let reset = |number| {
            let inner = site.clone();
            let script = Script::new(Signature::new(), false, move |_, _| {
                inner.reset_device(number).map(|()| DeviceValue::unit())
            });
            site.execute(script, &[], ExecuteOptions::new())
        };
        assert_refused(reset(0), Code::FailedPrecondition, &["resets", &site.device.to_string()]);
        reset(1).map(drop)
    }
);

on_host!(
    /// Only the host platform has kernels that can call the service.
    fn a_kernel_cannot_reset_the_device_on_which_its_execution_waits_for_it(rig: &Rig) {
        let (site, refusal) = (Arc::new(Site::new(rig)), Arc::new(OnceLock::new()));
        let (inner, told) = (site.clone(), refusal.clone());
        let reset = HostKernel::new("reset", move || told.set(inner.reset_device(0)).unwrap());
        let script = Script::new(Signature::new(), true, move |run, _| {
            run.stream().launch_host(&reset, ONE, ())?;
            run.stream().block_host_until_done().map(|()| DeviceValue::unit())
        });
        site.execute(script, &[], ExecuteOptions::new()).unwrap();
        assert_refused(refusal.get().unwrap().clone(), Code::FailedPrecondition, &["own"]);
    }
);
