//! What becomes of an execution's queues.

use futures_lite::future::block_on;
use test_support::{Rig, on_every_platform};
use xla_gpu::{OutfeedManager, QueueOptions};
use xla_service::*;

use crate::support::*;

on_every_platform!(
    fn a_refused_launch_fails_the_queues_that_it_was_given(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (producer, infeed) = infeed_of(&site.device, 1);
        let (results, outfeed) = OutfeedManager::open(&site.device, QueueOptions::new());
        let options = ExecuteOptions::new().extension(0, infeed).extension(0, results);
        let refusal = site.execute_async(increment(rig), &[], options).unwrap_err();
        assert_fails_with(producer.send(&number(1)), &refusal);
        assert_fails_with(outfeed.recv(), &refusal);
        Ok(())
    }

    fn dropping_the_service_cancels_what_waits_on_the_host(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let outfeed = site.manager.outfeed_manager(&site.device);
        site.detach(site.start(&relay(rig, 1), &[]))?;
        drop(site.service);
        assert_refused(outfeed.recv(), Code::Cancelled, &["service was dropped"]);
        Ok(())
    }

    #[with(devices(2))]
    fn a_reset_clears_one_device_which_then_works_again(rig: &Rig) -> Result<()> {
        let site = Site::with_devices(rig, 2);
        let (kept, relay) = (site.put(7), relay(rig, 1));
        let (item, execution) = (number(3), site.start(&relay, &[]));
        let outfeed = site.manager.outfeed_manager(&site.device);
        let blocked = waiting(outfeed.recv_async());
        site.transfer_to_infeed(&number(2), 1)?;
        let (producer, unrelated) = infeed_of(&site.device, 1);

        site.reset_device(0)?;
        assert_refused(site.wait(execution), Code::Cancelled, &["reset"]);
        assert_refused(block_on(blocked), Code::Cancelled, &["reset"]);
        assert_refused(site.transfer_to_infeed(&item, 0), Code::Cancelled, &["reset"]);
        assert_eq!(site.device.pinned_allocator().stats().reserved_bytes, 0);
        let neighbour = site.manager.infeed_manager(site.backend().device(1)?);
        assert_eq!((site.get(kept)?, taken(neighbour.recv())), (7, 2));
        producer.send(&item)?;
        assert_eq!(taken(unrelated.recv()), 3, "a queue that is not the service's goes on");
        site.unregister(kept)?;
        site.reset_device(0)?;
        assert_eq!(site.device.allocator().stats().reserved_bytes, 0);
        assert_eq!(site.backend().stream_pool(0)?.spare_count(), 0);

        site.manager.open(&site.device, QueueOptions::new(), QueueOptions::new());
        let execution = site.start(&relay, &[]);
        site.transfer_to_infeed(&item, 0)?;
        assert_eq!(site.transfer_from_outfeed(0)?, Some(number(103)));
        site.manager.infeed_producer(&site.device).close();
        site.wait(execution).map(drop)
    }
);
