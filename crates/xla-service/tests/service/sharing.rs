//! Many executions on few threads and streams.

use std::sync::{Arc, Barrier};

use test_support::{Rig, eventually, on_every_platform};
use xla_service::*;

use crate::support::*;

const MANY: usize = 10_000;
/// The pool has 8, and those that are ending still count.
const FEW_THREADS: usize = 2 * 8;

/// Gives its argument, once the latch is open. It holds no thread until then.
struct Waiter(Signature, Latch, Census);

impl Executable for Waiter {
    fn signature(&self) -> &Signature {
        &self.0
    }

    fn run(&self, context: &RunContext<'_>, arguments: &mut [DeviceValue]) -> Result<DeviceValue> {
        context.block_on_run(self, arguments)
    }

    fn run_async<'a>(
        &'a self,
        context: &'a mut AsyncRunContext<'_>,
        arguments: &'a mut [DeviceValue],
    ) -> RunFuture<'a> {
        Box::pin(async move {
            // Which takes it off the launching thread.
            context.pace().await?;
            self.2.note();
            context.wait(self.1.opened()).await?;
            self.2.note();
            arguments[0].copy_to(context.stream().await?)
        })
    }
}

/// Waits only for what is ready, until it is cancelled.
struct Endless(Signature);

impl Executable for Endless {
    fn signature(&self) -> &Signature {
        &self.0
    }

    fn run(&self, context: &RunContext<'_>, arguments: &mut [DeviceValue]) -> Result<DeviceValue> {
        context.block_on_run(self, arguments)
    }

    fn run_async<'a>(
        &'a self,
        context: &'a mut AsyncRunContext<'_>,
        _: &'a mut [DeviceValue],
    ) -> RunFuture<'a> {
        Box::pin(async move {
            loop {
                context.cancellation().check()?;
                context.wait(async { Ok(()) }).await?;
            }
        })
    }
}

fn collect(site: &Site, executions: Vec<ExecutionHandle>) -> Result<()> {
    executions.into_iter().try_for_each(|execution| site.unregister(site.wait(execution)?.result))
}

on_every_platform!(
    #[with(seeds(1), seconds(240))]
    fn ten_thousand_behind_a_busy_device_share_sixteen_streams(rig: &Rig) -> Result<()> {
        let (site, census) = (Site::new(rig), Census::default());
        let (kernels, inner) = (rig.kernels(0).clone(), census.clone());
        let increment = Script::new(unary(), false, move |run, x| {
            inner.note();
            plus(&kernels, run.stream(), &x[0], 1)
        });
        let (x, gate) = site.put_behind_gate(rig, 1);
        let mut executions = Vec::from_iter((0..MANY).map(|_| site.start(&increment, &[x])));
        gate.open();
        assert_eq!(site.answer(executions.remove(MANY - 1))?, 2);
        collect(&site, executions)?;
        assert!(site.spare_streams() <= 16 + 1, "{}", site.spare_streams());
        assert!(census.peak() <= FEW_THREADS, "{}", census.peak());
        Ok(())
    }

    #[with(seeds(1), seconds(240))]
    fn ten_thousand_that_wait_cannot_starve_the_one_that_releases_them(rig: &Rig) -> Result<()> {
        let (site, latch, census) = (Site::new(rig), Latch::default(), Census::default());
        let (x, waiter) = (site.put(1), Arc::new(Waiter(unary(), latch.clone(), census.clone())));
        let launch = |_| site.execute_async(waiter.clone(), &[x], ExecuteOptions::new());
        let executions = (0..MANY).map(launch).collect::<Result<_>>()?;
        let releaser = Script::new(Signature::new(), true, move |_, _| {
            latch.open();
            Ok(DeviceValue::unit())
        });
        site.detach(site.start(&releaser, &[]))?;
        collect(&site, executions)?;
        assert!(site.spare_streams() <= 16 + 1, "{}", site.spare_streams());
        assert!(census.peak() <= FEW_THREADS, "{}", census.peak());
        Ok(())
    }

    #[with(seeds(1))]
    fn a_long_chain_holds_no_thread_for_its_arguments(rig: &Rig) -> Result<()> {
        let (site, census) = (Site::new(rig), Census::default());
        let (kernels, inner) = (rig.kernels(0).clone(), census.clone());
        let blocking = Script::new(unary(), true, move |run, x| {
            inner.note();
            plus(&kernels, run.stream(), &x[0], 1)
        });
        let (latched, latch) = latched_increment(rig);
        let mut last = site.detach_keeping_result(site.start(&latched, &[site.put(0)]))?;
        for _ in 1..1000 {
            let next = site.detach_keeping_result(site.start(&blocking, &[last]))?;
            site.unregister(std::mem::replace(&mut last, next))?;
        }
        assert_eq!(census.peak(), 0);
        latch.open();
        assert_eq!(site.get(last)?, 1000);
        assert!(census.peak() <= FEW_THREADS, "{}", census.peak());
        Ok(())
    }

    #[with(seeds(1))]
    fn blocking_executables_cannot_starve_a_later_one_that_releases_them(rig: &Rig) -> Result<()> {
        let (site, (latched, latch)) = (Site::new(rig), latched_increment(rig));
        let x = site.put(1);
        let executions = Vec::from_iter((0..500).map(|_| site.start(&latched, &[x])));
        assert_eq!(site.answer(site.start(&increment(rig), &[x]))?, 2, "it needs no thread");
        let releaser = Script::new(Signature::new(), true, move |_, _| {
            latch.open();
            Ok(DeviceValue::unit())
        });
        site.detach(site.start(&releaser, &[]))?;
        collect(&site, executions)
    }

    #[with(seeds(1))]
    fn more_blocking_executables_than_the_limit_can_meet(rig: &Rig) -> Result<()> {
        let (site, barrier) = (Site::new(rig), Barrier::new(19));
        let meet = Script::new(Signature::new(), true, move |_, _| {
            barrier.wait();
            Ok(DeviceValue::unit())
        });
        collect(&site, (0..19).map(|_| site.start(&meet, &[])).collect())
    }

    fn a_failed_stream_is_no_other_executions_failure(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let failing = Script::new(unary(), false, |run, x| {
            let copy = x[0].copy_to(run.stream())?;
            run.stream().on_complete(|_| Err(disk_full())).map(|()| copy)
        });
        let ((x, gate), increment) = (site.put_behind_gate(rig, 1), increment(rig));
        let pairs =
            Vec::from_iter((0..20).map(|_| [&failing, &increment].map(|it| site.start(it, &[x]))));
        gate.open();
        for [failed, good] in pairs.into_iter().rev() {
            assert_eq!(site.answer(good)?, 2);
            assert_fails_with(site.wait(failed), &disk_full());
        }
        Ok(())
    }

    fn a_launch_returns_although_its_run_never_has_to_wait(rig: &Rig) -> Result<()> {
        let (site, endless) = (Site::new(rig), Arc::new(Endless(Signature::new())));
        let execution = site.execute_async(endless, &[], ExecuteOptions::new())?;
        site.cancel(execution)?;
        assert_eq!(site.wait(execution).unwrap_err().code(), Code::Cancelled);
        Ok(())
    }

    fn futures_that_nobody_polls_keep_no_stream_from_other_executions(rig: &Rig) -> Result<()> {
        let (site, increment) = (Site::new(rig), increment(rig));
        let (x, gate) = site.put_behind_gate(rig, 1);
        let _neglected =
            Vec::from_iter((0..20).map(|_| waiting(site.wait_async(site.start(&increment, &[x])))));
        let last = site.start(&increment, &[x]);
        gate.open();
        assert_eq!(site.answer(last)?, 2);
        Ok(())
    }

    #[with(seeds(1))]
    fn threads_end_when_idle_and_with_their_service(rig: &Rig) -> Result<()> {
        let (site, census) = (Site::new(rig), Census::default());
        let inner = census.clone();
        let counted = Script::new(Signature::new(), true, move |_, _| {
            inner.note();
            Ok(DeviceValue::unit())
        });
        site.wait(site.start(&counted, &[]))?;
        assert!(census.peak() == 1 && eventually(|| census.alive() == 0));

        let waiter = Arc::new(Waiter(unary(), Latch::default(), census.clone()));
        site.detach(site.execute_async(waiter.clone(), &[site.put(1)], ExecuteOptions::new())?)?;
        site.wait(site.start(&counted, &[]))?;
        drop(site);
        assert!(eventually(|| census.alive() == 0 && Arc::strong_count(&waiter) == 1));
        Ok(())
    }
);
