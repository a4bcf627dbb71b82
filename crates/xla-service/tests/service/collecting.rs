//! What is kept for executions that nobody has waited for.

use std::sync::Arc;

use futures_lite::future::block_on;
use se_memory::allocator::AllocatorOptions;
use se_memory::{Device, DeviceOptions};
use test_support::{Rig, eventually, on_every_platform};
use xla_service::*;

use crate::support::*;

const RESULT_BYTES: usize = 16 << 10;
const CAPACITY: usize = 128 * RESULT_BYTES;

fn small_site(rig: &Rig) -> Result<Site> {
    let options = DeviceOptions::new().memory(AllocatorOptions::new().limit(CAPACITY));
    let device = Device::with_options(rig.executor(0).clone(), options);
    Ok(Site {
        service: Service::new(Backend::new([device.clone()])?),
        manager: Arc::default(),
        device,
    })
}

fn giving_zeros() -> Arc<Script> {
    let signature = Signature::new().returning(shape(&format!("u8[{RESULT_BYTES}]")));
    Script::new(signature, false, |run, _| {
        Ok(DeviceValue::from_buffer(run.stream().zeros::<u8>(RESULT_BYTES)?, &[RESULT_BYTES])?)
    })
}

on_every_platform!(
    fn dropping_the_future_that_owns_an_execution_frees_it(rig: &Rig) -> Result<()> {
        let (site, zeros) = (small_site(rig)?, giving_zeros());
        let x = site.put(1);
        let finished = block_on(site.execute_future(increment(rig), &[x], ExecuteOptions::new()))?;
        assert_eq!(site.get(finished.result)?, 2);
        site.unregister(finished.result)?;

        let (latched, _never_opened) = latched_increment(rig);
        drop(waiting(site.execute_future(latched.clone(), &[x], ExecuteOptions::new())));
        (0..300).for_each(|_| drop(site.execute_future(zeros.clone(), &[], ExecuteOptions::new())));
        site.unregister(x)?;
        assert!(site.allocation_tracker().is_empty() && site.execution_tracker().is_empty());
        assert!(eventually(|| site.live_bytes() == 0 && Arc::strong_count(&latched) == 1));
        Ok(())
    }

    fn executions_whose_waits_were_dropped_are_freed_but_for_the_newest(rig: &Rig) -> Result<()> {
        let (site, zeros) = (small_site(rig)?, giving_zeros());
        let abandon = |execution| {
            drop(site.wait_async(execution));
            execution
        };
        let [named, awaited, polled] = [(); 3].map(|()| site.start(&zeros, &[]));
        let (result, other_waiter) = (site.result_of(named)?, site.wait_async(awaited));
        let _ = [named, awaited, polled].map(abandon);
        site.result_of(polled)?;

        let executions = Vec::from_iter((0..700).map(|_| abandon(site.start(&zeros, &[]))));
        assert_eq!(site.execution_tracker().len(), 2 + 128 / 16 + 1);
        assert!(eventually(|| site.live_bytes() <= (3 + 128 / 16 + 1) * RESULT_BYTES));
        assert_refused(site.wait(executions[0]), Code::NotFound, &["future", "dropped"]);
        site.wait(executions[699])?;
        site.wait(polled)?;
        block_on(other_waiter)?;
        site.transfer_from_device(result, 0).map(drop)
    }

    fn past_half_the_device_a_launch_is_refused_and_no_result_is_lost(rig: &Rig) -> Result<()> {
        let (site, zeros) = (small_site(rig)?, giving_zeros());
        let executions = Vec::from_iter((0..=64).map(|_| site.start(&zeros, &[])));
        let told = Told::default();
        let refused = site.execute_async(
            zeros.clone(),
            &[],
            ExecuteOptions::new().extension(0, told.clone()),
        );
        let facts =
            ["65 executions", &(65 * RESULT_BYTES).to_string(), &(CAPACITY / 2).to_string()];
        assert_refused(refused, Code::ResourceExhausted, &facts);
        assert_refused(told.outcome().unwrap(), Code::ResourceExhausted, &facts);
        site.execute(zeros.clone(), &[], ExecuteOptions::new())?;

        drop(site.wait_async(executions[0]));
        site.detach(site.start(&zeros, &[]))?;
        for &execution in &executions[1..] {
            let result = site.transfer_from_device(site.wait(execution)?.result, 0)?;
            assert_eq!(result.as_bytes()?, [0; RESULT_BYTES]);
        }
        Ok(())
    }

    #[with(seeds(1), seconds(240))]
    fn so_many_executions_are_kept_and_no_more(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        // It fails before it queues anything, which keeps this quick.
        let x = site.result_of(
            site.start(&Script::new(unary(), false, |_, _| Err(disk_full())), &[site.put(1)]),
        )?;
        let increment = increment(rig);
        let last = (1..65_536).map(|_| site.start(&increment, &[x])).max().unwrap();
        let refused = site.execute_async(increment.clone(), &[x], ExecuteOptions::new());
        assert_refused(refused, Code::ResourceExhausted, &["65536 executions"]);
        site.execution_tracker().unregister(last)?;
        site.detach(site.start(&increment, &[x]))
    }
);
