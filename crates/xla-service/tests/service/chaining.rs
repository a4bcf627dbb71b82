//! Results as arguments, donation and updates in place.

use std::sync::Arc;

use se_memory::DeviceAddress;
use test_support::{Rig, on_every_platform};
use xla_service::*;

use crate::support::*;

/// Adds 1 to its argument itself, and gives it as the result if it was donated.
fn bump(rig: &Rig, passing: Passing) -> Arc<Script> {
    let (kernels, is_donated) = (rig.kernels(0).clone(), passing == Passing::Donated);
    let signature = Signature::new().parameter_passed(scalar(), passing);
    let signature = if is_donated { signature.returning(scalar()) } else { signature };
    Script::new(signature, false, move |run, x| {
        add_to(&kernels, run.stream(), &mut x[0], 1)?;
        Ok(if is_donated { x[0].clone() } else { DeviceValue::unit() })
    })
}

fn address(site: &Site, handle: GlobalDataHandle) -> Result<DeviceAddress> {
    Ok(site.allocation_tracker().resolve(handle, 0)?.leaves()[0].address())
}

fn then(site: &Site, script: &Arc<Script>, x: GlobalDataHandle) -> Result<GlobalDataHandle> {
    site.detach_keeping_result(site.start(script, &[x]))
}

on_every_platform!(
    fn a_chain_is_launched_before_its_first_result_is_issued(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let ((latched, latch), increment) = (latched_increment(rig), increment(rig));
        let mut last = then(&site, &latched, site.put(0))?;
        for _ in 0..10 {
            let next = then(&site, &increment, last)?;
            site.unregister(std::mem::replace(&mut last, next))?;
        }
        assert_eq!(site.allocation_tracker().shape(last)?, scalar());
        latch.open();
        assert_eq!(site.get(last)?, 11);
        Ok(())
    }

    fn a_chain_inherits_the_first_failure(rig: &Rig) -> Result<()> {
        let (site, latch) = (Site::new(rig), Latch::default());
        let inner = latch.clone();
        let pair = Signature::new().returning(shape("(u32[], u32[])"));
        let failing = Script::new(pair, true, move |run, _| inner.pass(run).and(Err(disk_full())));
        let first = site.start(&failing, &[]);
        let elements = site.deconstruct_tuple(site.result_of(first)?)?;
        let second = site.start(&increment(rig), &[elements[0]]);
        let third = site.start(&increment(rig), &[site.result_of(second)?]);
        latch.open();
        for execution in [third, first, second] {
            assert_fails_with(site.wait(execution), &disk_full());
        }
        assert_fails_with(site.get(elements[1]), &disk_full());
        assert_fails_with(site.wait(site.start(&increment(rig), &[elements[1]])), &disk_full());
        Ok(())
    }

    fn an_unissued_tuple_comes_apart_and_outlives_a_cancelled_reader(rig: &Rig) -> Result<()> {
        let (site, latch) = (Site::new(rig), Latch::default());
        let inner = latch.clone();
        let wrap = Script::new(unary().returning(shape("((u32[]), ())")), true, move |run, x| {
            inner.pass(run)?;
            DeviceValue::tuple(&[DeviceValue::tuple(x)?, DeviceValue::unit()])
        });
        let tuple = then(&site, &wrap, site.put(5))?;
        let element = site.deconstruct_tuple(site.deconstruct_tuple(tuple)?[0])?[0];
        site.unregister(tuple)?;
        let [cancelled, kept] = [(); 2].map(|()| site.start(&increment(rig), &[element]));
        site.cancel(cancelled)?;
        assert_refused(site.wait(cancelled), Code::Cancelled, &[]);
        latch.open();
        assert_eq!(site.answer(kept)?, 6);
        Ok(())
    }

    fn donations_and_updates_copy_nothing_even_before_they_are_issued(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (latched, latch) = latched_increment(rig);
        let (donate, update) = (bump(rig, Passing::Donated), bump(rig, Passing::InPlace));
        let mut x = then(&site, &latched, site.put(0))?;
        for round in 0..10 {
            let donated = x;
            x = then(&site, &donate, donated)?;
            assert_refused(site.get(donated), Code::InvalidArgument, &["freed"]);
            site.detach(site.start(&update, &[x]))?;
            if round == 4 {
                latch.open();
                assert_eq!(site.get(x)?, 11);
            }
        }
        assert_eq!(site.get(x)?, 21);
        assert_eq!(site.device.allocator().stats().allocations, 2);
        Ok(())
    }

    fn whoever_shares_a_written_argument_sees_no_change(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let x = site.put(1);
        let alias =
            site.allocation_tracker().register(&[site.allocation_tracker().resolve(x, 0)?])?;
        let (latched, latch) = latched_increment(rig);
        let earlier = site.start(&latched, &[x]);
        site.wait(site.start(&bump(rig, Passing::InPlace), &[x]))?;
        assert_ne!(address(&site, x)?, address(&site, alias)?);
        latch.open();
        assert_eq!((site.get(x)?, site.get(alias)?, site.answer(earlier)?), (2, 1, 2));
        Ok(())
    }

    fn concurrent_updates_of_two_handles_in_either_order_all_count(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (x, y, kernels) = (site.put(0), site.put(0), rig.kernels(0).clone());
        let in_place =
            |signature: Signature| signature.parameter_passed(scalar(), Passing::InPlace);
        let both = Script::new(in_place(in_place(Signature::new())), false, move |run, pair| {
            pair.iter_mut().try_for_each(|value| add_to(&kernels, run.stream(), value, 1))?;
            Ok(DeviceValue::unit())
        });
        let twice = site.execute_async(both.clone(), &[x, x], ExecuteOptions::new());
        assert_refused(twice, Code::InvalidArgument, &["twice"]);
        std::thread::scope(|scope| {
            for pair in [[x, y], [y, x]] {
                let (site, both) = (&site, &both);
                scope.spawn(move || {
                    (0..15).for_each(|_| site.detach(site.start(both, &pair)).unwrap())
                });
            }
        });
        assert_eq!((site.get(x)?, site.get(y)?), (30, 30));
        Ok(())
    }
);
