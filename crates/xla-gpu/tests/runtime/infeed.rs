//! What an infeed delivers, and how it ends.

use std::thread;
use std::time::Duration;

use futures_lite::future::block_on;
use test_support::{Rig, on_every_platform};
use xla_gpu::{InfeedProducer, InfeedSlot, QueueOptions};
use xla_literal::Literal;
use xla_service::*;

use crate::support::*;

fn commit(mut slot: InfeedSlot, value: u32) -> Result<()> {
    slot.leaf_mut::<u32>(0)?[0] = value;
    slot.commit()
}

on_every_platform!(
    fn items_arrive_in_order_and_the_feed_ends_with_its_last_producer(rig: &Rig) -> Result<()> {
        let (producer, infeed) = infeed_of(&device(rig), 8);
        let (other, mut literal) = (producer.clone(), number(1));
        producer.send(&literal)?;
        literal.as_mut_slice::<u32>()?[0] = 2;
        other.send(&literal)?;
        producer.finish();
        assert_eq!((taken(infeed.recv()), taken(infeed.clone().recv())), (1, 2));
        assert_refused(infeed.try_recv(), Code::Unavailable, &[]);
        let (slot, wakes) = (other.reserve(&scalar())?, Wakes::new());
        other.finish();
        let consumer = wakes.waiting(infeed.recv_async());
        commit(slot, 3)?;
        assert_eq!((wakes.count(), taken(block_on(consumer))), (1, 3));
        assert!(infeed.recv()?.is_none() && infeed.try_recv()?.is_none());
        Ok(())
    }

    fn each_tuple_goes_whole_to_one_of_several_consumers(rig: &Rig) -> Result<()> {
        let (producer, infeed) = infeed_of(&device(rig), 3);
        let consume = || -> Result<Vec<(u32, u32)>> {
            let mut seen = Vec::new();
            while let Some(item) = infeed.recv()? {
                let pair = read(&item)?.into_elements()?;
                seen.push((pair[0].to_scalar()?, pair[1].to_scalar()?));
            }
            Ok(seen)
        };
        let shares = thread::scope(|scope| {
            for (name, producer) in (0..).zip(vec![producer; 3]) {
                let item = move |index| Literal::tuple([number(name), number(index)]).unwrap();
                let send_all =
                    move |it: &InfeedProducer| (0..20).try_for_each(|n| it.send(&item(n)));
                scope.spawn(move || producer.finish_with(send_all));
            }
            [scope.spawn(consume), scope.spawn(consume)].map(|share| share.join().unwrap().unwrap())
        });
        for (share, name) in shares.iter().flat_map(|share| (0..3).map(move |name| (share, name))) {
            assert!(share.iter().filter(|pair| pair.0 == name).is_sorted());
        }
        let mut all = shares.concat();
        all.sort();
        assert!(all.into_iter().eq((0..60).map(|index| (index / 20, index % 20))));
        Ok(())
    }

    fn a_wrong_shape_is_refused_with_both_named_and_the_item_stays(rig: &Rig) -> Result<()> {
        let (producer, infeed) = infeed_of(&device(rig), 8);
        let literal = Literal::from_vec(vec![1u32, 2, 3, 4], &[2, 2])?;
        producer.send(&literal)?;
        for wrong in ["u32[2,2]{0,1}", "u32[4]{0}", "(u32[2,2]{1,0}, u32[])", "()"] {
            let refused = infeed.clone().expecting(shape(wrong)).recv();
            assert_refused(refused, Code::InvalidArgument, &["u32[2,2]{1,0}", wrong]);
        }
        assert_eq!(read(&infeed.expecting(shape("u32[2,2]")).recv()?.unwrap())?, literal);
        Ok(())
    }

    #[with(devices(2))]
    fn each_device_has_a_default_queue_which_takes_raw_bytes(rig: &Rig) -> Result<()> {
        let site = Site::with_devices(rig, 2);
        let (manager, second) = (&site.manager, site.backend().device(1)?);
        (0..2).try_for_each(|_| manager.transfer_buffer_to_infeed(second, &7u32.to_ne_bytes()))?;
        assert_refused(manager.infeed_manager(&site.device).try_recv(), Code::Unavailable, &[]);
        let infeed = manager.infeed_manager(second);
        let item = infeed.recv()?.unwrap();
        assert_eq!((item.shape(), item.device()), (&shape("u8[4]"), Some(second)));
        item.done();
        assert_refused(infeed.clone().expecting(shape("u64[]")).recv(), Code::InvalidArgument, &[]);
        assert_eq!(taken(infeed.expecting(scalar()).recv()), 7);
        Ok(())
    }

    fn the_consumer_gets_the_uploaded_buffer_which_outlives_a_clear(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let (producer, infeed) = infeed_of(&device, 8);
        (1..=3).try_for_each(|value| producer.send(&number(value)))?;
        let held = infeed.recv()?.unwrap();
        assert_eq!(infeed.clear(), 2);
        let stats = device.allocator().stats();
        assert_eq!((stats.allocations, stats.live_allocations), (3, 1));
        producer.send(&number(4))?;
        assert_eq!((read(&held)?, taken(infeed.recv())), (number(1), 4));
        Ok(())
    }

    fn closing_delivers_what_was_sent_or_reserved_and_wakes_every_waiter(rig: &Rig) -> Result<()> {
        let (producer, infeed) = infeed_of(&device(rig), 2);
        let (item, wakes) = (number(1), Wakes::new());
        producer.send(&item)?;
        let slot = producer.reserve(&scalar())?;
        let blocked = wakes.waiting(producer.send_async(&item));
        producer.close();
        assert_eq!(wakes.count(), 1);
        assert_refused(block_on(blocked), Code::FailedPrecondition, &["closed"]);
        assert_eq!(taken(infeed.recv()), 1);
        let [first, second] = [(); 2].map(|()| wakes.waiting(infeed.recv_async()));
        commit(slot, 2)?;
        assert_eq!((wakes.count(), taken(block_on(first))), (3, 2));
        assert!(block_on(second)?.is_none());
        Ok(())
    }

    fn the_first_failure_follows_the_items_sent_before_it(rig: &Rig) -> Result<()> {
        let (producer, infeed) = infeed_of(&device(rig), 2);
        let item = number(1);
        producer.send(&item)?;
        let slot = producer.reserve(&scalar())?;
        let blocked = waiting(producer.send_async(&item));
        producer.fail(disk_full());
        producer.fail(Error::new(Code::Internal, "a later failure"));
        producer.close();
        assert_fails_with(block_on(blocked), &disk_full());
        assert_fails_with(slot.commit(), &disk_full());
        assert_eq!(taken(infeed.recv()), 1);
        (0..2).for_each(|_| assert_fails_with(infeed.recv(), &disk_full()));
        Ok(())
    }

    fn an_abandoned_slot_fails_the_feed_and_a_cancelled_one_does_not(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let (producer, infeed) = infeed_of(&device, 1);
        producer.reserve(&scalar())?.cancel();
        commit(producer.try_reserve(&scalar())?, 1)?;
        assert_eq!(taken(infeed.recv()), 1);
        drop(producer.reserve(&scalar())?);
        assert_refused(infeed.recv(), Code::Aborted, &["abandoned"]);

        let (producer, infeed) = infeed_of(&device, 1);
        producer.reserve(&scalar())?.fail(disk_full());
        assert_fails_with(infeed.recv(), &disk_full());
        Ok(())
    }

    fn producers_hear_when_the_last_consumer_has_gone(rig: &Rig) -> Result<()> {
        let (device, item) = (device(rig), number(1));
        let (producer, infeed) = infeed_of(&device, 1);
        drop(infeed.clone());
        producer.send(&item)?;
        let blocked = waiting(producer.send_async(&item));
        drop(infeed);
        assert_refused(block_on(blocked), Code::Aborted, &["no consumer"]);
        assert_eq!(device.allocator().stats().live_bytes, 0);
        Ok(())
    }

    fn a_default_pair_is_opened_again_and_old_handles_keep_the_old_one(rig: &Rig) -> Result<()> {
        let Site { manager, device, .. } = Site::new(rig);
        manager.transfer_literal_to_infeed(&device, &number(1))?;
        let (old, old_outfeed) =
            (manager.infeed_manager(&device), manager.outfeed_manager(&device));
        manager.open(&device, QueueOptions::new().max_items(1), QueueOptions::new());
        let producer = manager.infeed_producer(&device);
        producer.try_send(&number(2))?;
        assert_refused(producer.try_send(&number(3)), Code::Unavailable, &[]);
        assert_eq!((drain(&old)?, taken(manager.infeed_manager(&device).recv())), (vec![1], 2));
        assert!(old_outfeed.recv()?.is_none());
        Ok(())
    }

    fn slots_arrive_as_committed_unless_they_take_turns(rig: &Rig) -> Result<()> {
        let (producer, infeed) = infeed_of(&device(rig), 8);
        let (first, second) = (producer.reserve(&scalar())?, producer.reserve(&scalar())?);
        commit(second, 2)?;
        commit(first, 1)?;
        assert_eq!((taken(infeed.recv()), taken(infeed.recv())), (2, 1));

        let [mut first, skipped, mut cancelled, mut last] = [(); 4].map(|()| producer.take_turn());
        assert_refused(last.try_reserve(&scalar()), Code::Unavailable, &[]);
        let late = last.reserve_timeout(&scalar(), Duration::from_millis(1));
        assert_refused(late, Code::DeadlineExceeded, &[]);
        drop(waiting(last.reserve_async(&scalar())));
        skipped.skip();
        let (slot, unused) = (first.reserve(&scalar())?, cancelled.try_reserve(&scalar())?);
        assert_refused(first.reserve(&scalar()), Code::FailedPrecondition, &["turn 0"]);
        commit(last.reserve(&scalar())?, 3)?;
        assert_refused(infeed.try_recv(), Code::Unavailable, &[]);
        commit(slot, 0)?;
        unused.cancel();
        producer.finish();
        assert_eq!(drain(&infeed)?, [0, 3]);
        Ok(())
    }

    fn workers_that_take_turns_give_one_order_however_small_the_queue(rig: &Rig) -> Result<()> {
        for items in [1, 3] {
            let (producer, infeed) = infeed_of(&device(rig), items);
            let feed = thread::scope(|scope| {
                for producer in vec![producer; 4] {
                    scope.spawn(move || {
                        loop {
                            let mut turn = producer.take_turn();
                            let index @ ..30 = turn.index() as u32 else {
                                turn.skip();
                                return producer.finish();
                            };
                            commit(turn.reserve(&scalar()).unwrap(), index).unwrap();
                        }
                    });
                }
                drain(&infeed)
            });
            assert_eq!(feed?, Vec::from_iter(0..30));
        }
        Ok(())
    }

    fn nothing_is_delivered_past_an_abandoned_turn(rig: &Rig) -> Result<()> {
        for has_reserved in [false, true] {
            let (producer, infeed) = infeed_of(&device(rig), 8);
            let [mut first, mut second] = [(); 2].map(|()| producer.take_turn());
            if has_reserved {
                let slot = first.reserve(&scalar())?;
                commit(second.reserve(&scalar())?, 1)?;
                drop(slot);
            } else {
                let shape = scalar();
                let blocked = waiting(second.reserve_async(&shape));
                drop(first);
                assert_refused(block_on(blocked), Code::Aborted, &["turn 0"]);
            }
            assert_refused(infeed.recv(), Code::Aborted, &["abandoned"]);
        }
        Ok(())
    }
);
