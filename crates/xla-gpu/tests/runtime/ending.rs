//! A feed ends well only if every producer said that it finished.

use std::sync::Arc;
use std::thread;

use futures_lite::future::block_on;
use test_support::{Rig, on_every_platform};
use xla_gpu::{
    GpuTransferManager, InfeedManager, InfeedProducer, OutfeedManager, QueueOptions, Queues,
};
use xla_service::*;

use crate::support::*;

/// A queue of its own and a device's default one, which holds 2 items.
fn both_kinds(site: &Site) -> [(InfeedProducer, InfeedManager); 2] {
    let (manager, device) = (&site.manager, &site.device);
    manager.open(device, QueueOptions::new().max_items(2), QueueOptions::new());
    [infeed_of(device, 2), (manager.infeed_producer(device), manager.infeed_manager(device))]
}

/// Gives the number of items.
fn count() -> Arc<Script> {
    Script::new(Signature::new().with_infeed().returning(scalar()), true, |run, _| {
        let mut count = 0;
        while run.recv_infeed()?.is_some() {
            count += 1;
        }
        upload(run.stream(), &number(count))
    })
}

/// Sends one number to the outfeed.
fn emit(value: u32) -> Arc<Script> {
    Script::new(Signature::new().with_outfeed(), true, move |run, _| {
        run.send_outfeed(&upload(run.stream(), &number(value))?)?;
        Ok(DeviceValue::unit())
    })
}

on_every_platform!(
    fn a_producer_that_leaves_early_fails_the_execution_that_it_fed(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        for (producer, infeed) in both_kinds(&site) {
            let options = ExecuteOptions::new().extension(0, infeed.clone());
            let execution = site.start_with(&count(), &[], options);
            let load = move || {
                for value in 0..100 {
                    producer.send(&if value < 80 {
                        Ok(number(value))
                    } else {
                        Err(disk_full())
                    }?)?;
                }
                producer.finish();
                Ok(())
            };
            assert_fails_with(load(), &disk_full());
            assert_refused(site.wait(execution), Code::Aborted, &["dropped", "call `finish`"]);
            assert_eq!(infeed.stats().received, 80);
        }
        Ok(())
    }

    fn the_error_follows_what_was_sent_and_names_the_refused_send(rig: &Rig) -> Result<()> {
        for (producer, infeed) in both_kinds(&Site::new(rig)) {
            assert!((1..=3).try_for_each(|value| producer.try_send(&number(value))).is_err());
            drop(producer);
            assert_eq!((taken(infeed.recv()), taken(infeed.recv())), (1, 2));
            assert_refused(infeed.recv(), Code::Aborted, &["was refused: no room in the infeed"]);
        }
        Ok(())
    }

    fn a_refusal_that_was_overcome_is_not_blamed(rig: &Rig) -> Result<()> {
        let (producer, infeed) = infeed_of(&device(rig), 1);
        producer.send(&number(1))?;
        assert_refused(producer.try_send(&number(2)), Code::Unavailable, &[]);
        infeed.recv()?;
        producer.send(&number(2))?;
        drop(producer);
        assert!(!drain(&infeed).unwrap_err().to_string().contains("refused"));
        Ok(())
    }

    fn every_clone_must_finish_even_one_that_sent_nothing(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        for finishes in [true, false] {
            for (producer, infeed) in both_kinds(&site) {
                let (idle, wakes) = (producer.clone(), Wakes::new());
                producer.finish();
                let consumer = wakes.waiting(infeed.recv_async());
                if finishes {
                    idle.finish();
                    assert!(block_on(consumer)?.is_none());
                } else {
                    drop(idle);
                    assert_refused(block_on(consumer), Code::Aborted, &["dropped"]);
                }
                assert_eq!(wakes.count(), 1);
            }
        }
        Ok(())
    }

    fn a_close_speaks_for_all_producers_but_hides_no_earlier_drop(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        for (producer, infeed) in both_kinds(&site) {
            let (other, turn) = (producer.clone(), producer.take_turn());
            other.send(&number(1))?;
            producer.close();
            drop((producer, other, turn));
            assert_eq!(drain(&infeed)?, [1]);
        }
        for (producer, infeed) in both_kinds(&site) {
            drop(producer.clone());
            producer.close();
            assert_refused(infeed.recv(), Code::Aborted, &["dropped"]);
        }
        Ok(())
    }

    fn finish_with_passes_the_producers_own_error_on(rig: &Rig) -> Result<()> {
        let [(good, whole), (bad, short)] = both_kinds(&Site::new(rig));
        good.finish_with(|producer| producer.send(&number(1)))?;
        assert_eq!(drain(&whole)?, [1]);
        assert_fails_with(bad.finish_with::<()>(|_| Err(disk_full())), &disk_full());
        assert_fails_with(short.recv(), &disk_full());
        Ok(())
    }

    fn an_outfeed_producer_must_finish_too_and_an_execution_does_so(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let open = || OutfeedManager::open(&site.device, QueueOptions::new());
        let (results, outfeed) = open();
        for value in [1, 2] {
            site.execute(emit(value), &[], ExecuteOptions::new().extension(0, results.clone()))?;
            assert_eq!(received(outfeed.recv()), value);
        }
        assert_refused(outfeed.try_recv(), Code::Unavailable, &[]);
        site.execute(emit(3), &[], ExecuteOptions::new().extension(0, results))?;
        assert_eq!(received(outfeed.recv()), 3);
        assert!(outfeed.recv()?.is_none());

        let (results, outfeed) = open();
        results.send(&upload(&site.device.create_stream()?, &number(4))?)?;
        // Options that are never launched with.
        drop(ExecuteOptions::new().extension(0, results));
        assert_eq!(received(outfeed.recv()), 4);
        assert_refused(outfeed.recv(), Code::Aborted, &["outfeed", "dropped"]);
        Ok(())
    }

    fn executions_and_transfers_leave_a_default_pair_open(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let relaying = site.start(&relay(rig, 1), &[]);
        site.execute(emit(1), &[], ExecuteOptions::new())?;
        // The relay keeps the outfeed open past its last other producer.
        site.manager.outfeed_producer(&site.device).finish();
        site.transfer_to_infeed(&number(2), 0)?;
        site.manager.infeed_producer(&site.device).finish_with(|it| it.send(&number(3)))?;
        site.wait(relaying)?;
        let outputs = std::iter::from_fn(|| site.transfer_from_outfeed(0).transpose());
        assert_eq!(outputs.collect::<Result<Vec<_>>>()?, [1, 102, 103].map(number));
        assert_refused(
            site.transfer_to_infeed(&number(4), 0),
            Code::FailedPrecondition,
            &["closed"],
        );
        Ok(())
    }

    fn a_default_infeed_that_loses_its_manager_needs_a_producer(rig: &Rig) -> Result<()> {
        let (device, manager) = (device(rig), GpuTransferManager::new());
        let (infeed, outfeed) = (manager.infeed_manager(&device), manager.outfeed_manager(&device));
        manager.transfer_literal_to_infeed(&device, &number(1))?;
        drop(manager);
        assert_eq!(taken(infeed.recv()), 1);
        assert_refused(infeed.recv(), Code::Aborted, &["transfer manager"]);
        assert!(outfeed.recv()?.is_none());

        let manager = GpuTransferManager::new();
        let (producer, infeed) =
            (manager.infeed_producer(&device), manager.infeed_manager(&device));
        drop(manager);
        thread::spawn(|| producer.finish_with(|producer| producer.send(&number(2))));
        assert_eq!(drain(&infeed)?, [2]);
        Ok(())
    }

    fn a_reset_leaves_the_queues_of_other_users_of_the_device(rig: &Rig) -> Result<()> {
        let (ours, theirs) = (Site::new(rig), Site::new(rig));
        let (producer, infeed) = infeed_of(&ours.device, 2);
        let counting = theirs.start(&count(), &[]);
        for site in [&ours, &theirs] {
            site.transfer_to_infeed(&number(1), 0)?;
        }
        producer.send(&number(1))?;

        ours.reset_device(0)?;
        assert_refused(
            ours.manager.infeed_manager(&ours.device).recv(),
            Code::Cancelled,
            &["reset"],
        );
        assert_refused(ours.transfer_from_outfeed(0), Code::Cancelled, &["reset"]);
        for producer in [producer, theirs.manager.infeed_producer(&theirs.device)] {
            producer.finish_with(|producer| producer.send(&number(2)))?;
        }
        assert_eq!((drain(&infeed)?, theirs.answer(counting)?), (vec![1, 2], 2));
        Ok(())
    }
);
