//! A kernel that faults, and a driver that fails.

use std::thread;

use futures_lite::future::block_on;
use test_support::{Rig, on_every_platform};
use xla_gpu::Queues;
use xla_service::*;

use crate::support::*;

on_every_platform!(
    fn every_waiter_gets_a_faulting_kernels_error(rig: &Rig) -> Result<()> {
        let (site, kernels) = (Site::new(rig), rig.kernels(0).clone());
        let faulting = Script::new(unary().with_outfeed(), false, move |run, x| {
            let mut result = x[0].copy_to(run.stream())?;
            fault(&kernels, run.stream())?;
            add_to(&kernels, run.stream(), &mut result, 1)?;
            run.outfeed()?.try_send(&result).map(|()| result)
        });
        let (x, gate) = site.put_behind_gate(rig, 1);
        let execution = site.start(&faulting, &[x]);
        let result = site.result_of(execution)?;
        let (chained, value) =
            (site.start(&increment(rig), &[result]), site.allocation_tracker().resolve(result, 0)?);
        let starved = Script::new(unary().with_infeed(), true, |run, x| {
            let copy = x[0].copy_to(run.stream())?;
            run.block_on(run.infeed()?.recv_async()).map(|_| copy)
        });
        let starved = site.start(&starved, &[result]);
        let record = site.execution_tracker().resolve(execution)?;
        let (awaited, download) =
            (waiting(site.wait_async(execution)), waiting(site.download_async(result, 0)));

        let (blocked, reader) = thread::scope(|scope| {
            let blocked = scope.spawn(|| record.block_until_done());
            let reader = scope.spawn(|| site.transfer_from_outfeed(0));
            gate.open();
            (blocked.join().unwrap(), reader.join().unwrap())
        });
        let first = blocked.unwrap_err();
        assert!(first.driver_code().is_some() || first.to_string().contains("asked for a fault"));
        assert_fails_with(reader, &first);
        assert_fails_with(block_on(awaited), &first);
        assert_fails_with(block_on(download), &first);
        assert_fails_with(site.wait(chained), &first);
        assert_fails_with(site.wait(starved), &first);
        assert_fails_with(site.transfer_to_infeed(&number(1), 0), &first);
        assert_fails_with(site.manager.outfeed_producer(&site.device).send(&value), &first);
        Ok(())
    }
);

#[cfg(feature = "cuda")]
mod driver {
    use test_support::cuda_sim::Call;
    use test_support::on_simulator;

    use super::*;

    on_simulator!(
        fn a_refused_copy_queues_nothing_and_the_feed_goes_on(rig: &Rig) -> Result<()> {
            let device = device(rig);
            let (producer, infeed) = infeed_of(&device, 1);
            for call in ["cuMemcpyHtoDAsync", "cuEventRecord"] {
                rig.lease().fail(Call::named(call), 1);
                assert_eq!(producer.send_bytes(&[1]).unwrap_err().driver_code(), Some(1));
                assert_eq!((infeed.stats().items, device.allocator().stats().live_bytes), (0, 0));
            }
            producer.try_send(&number(2))?;
            assert_eq!(taken(infeed.recv()), 2);
            Ok(())
        }

        fn a_producer_that_finds_the_device_dead_wakes_the_consumers(rig: &Rig) {
            let (producer, infeed) = infeed_of(&device(rig), 1);
            let consumer = waiting(infeed.recv_async());
            rig.lease().fault(700);
            let first = producer.send(&number(1)).unwrap_err();
            assert_eq!(first.driver_code(), Some(700));
            drop(producer);
            assert_fails_with(block_on(consumer), &first);
        }
    );
}
