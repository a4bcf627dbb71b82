//! Sending when there is room in the queue but no memory.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures_lite::future::block_on;
use se_memory::allocator::AllocatorOptions;
use se_memory::{Device, DeviceOptions};
use test_support::{Rig, eventually, on_every_platform};
use xla_gpu::{
    Bottleneck, InfeedManager, InfeedProducer, OutfeedManager, ProgramBuilder, QueueOptions,
};
use xla_literal::Literal;
use xla_service::*;

use crate::support::*;

const BYTES: usize = 96 << 10;
const BRIEFLY: Duration = Duration::from_millis(2);

fn item(value: u8) -> Literal {
    vec![value; BYTES].into()
}

/// A device with memory for this many items.
fn device_for(rig: &Rig, items: usize) -> Device {
    let memory = AllocatorOptions::new().limit(items * BYTES + BYTES / 2);
    Device::with_options(rig.executor(0).clone(), DeviceOptions::new().memory(memory))
}

fn unlimited() -> QueueOptions {
    QueueOptions::new().max_bytes(usize::MAX)
}

fn waits_for_memory(producer: &InfeedProducer) -> bool {
    let before = producer.stats().memory_wait;
    eventually(|| producer.stats().memory_wait > before + BRIEFLY)
}

on_every_platform!(
    fn a_blocking_send_waits_for_what_its_consumer_gives_back(rig: &Rig) -> Result<()> {
        type Send = fn(&InfeedProducer, &Literal) -> Result<()>;
        let ways: [Send; 4] = [
            InfeedProducer::send,
            |producer, item| producer.send_bytes(item.as_bytes()?),
            |producer, item| producer.reserve(item.shape())?.commit_with(|it| it.fill_from(item)),
            |producer, item| {
                producer.take_turn().reserve(item.shape())?.commit_with(|it| it.fill_from(item))
            },
        ];
        for (room, send) in [1, 2].into_iter().flat_map(|room| ways.map(|send| (room, send))) {
            let (producer, infeed) = InfeedManager::open(&device_for(rig, room), unlimited());
            let feeding = thread::spawn(move || {
                producer.finish_with(|it| (0..5).try_for_each(|value| send(it, &item(value))))
            });
            assert!(eventually(|| !infeed.stats().memory_wait.is_zero()));
            for value in 0..5 {
                assert_eq!(read(&infeed.recv()?.unwrap())?, item(value));
            }
            feeding.join().unwrap()?;
        }
        Ok(())
    }

    fn it_waits_for_a_program_too_which_keeps_its_item_as_a_plain_value(rig: &Rig) -> Result<()> {
        let device = device_for(rig, 1);
        let (producer, infeed) = InfeedManager::open(&device, unlimited());
        let (results, outfeed) = OutfeedManager::open(&device, QueueOptions::new().max_items(1));
        let mut builder = ProgramBuilder::new("echo");
        let batch = builder.temporary::<u8>([BYTES]);
        builder.for_each_infeed(batch, |body| _ = body.outfeed(batch));
        let service = Service::new(Backend::new([device])?);
        let options = ExecuteOptions::new().extension(0, infeed.clone()).extension(0, results);
        let execution = service.execute_async(Arc::new(builder.build()?), &[], options)?;
        thread::scope(|scope| {
            let send_all = |it: &InfeedProducer| (0..5).try_for_each(|value| it.send(&item(value)));
            let sender = producer.clone();
            scope.spawn(move || sender.finish_with(send_all));
            // The program now holds the second item, for which the outfeed has no room.
            assert!(eventually(|| infeed.stats().received == 2) && waits_for_memory(&producer));
            for value in 0..5 {
                assert_eq!(outfeed.recv()?.unwrap().to_literal()?, item(value));
            }
            Ok::<_, Error>(())
        })?;
        producer.finish();
        service.wait(execution).map(drop)
    }

    fn the_other_forms_give_up_and_the_wait_is_blamed_on_memory(rig: &Rig) -> Result<()> {
        let (producer, infeed) = InfeedManager::open(&device_for(rig, 1), unlimited());
        let (second, mut turn) = (item(2), producer.take_turn());
        producer.send(&item(1))?;
        assert_refused(producer.try_send(&second), Code::Unavailable, &["memory"]);
        assert_refused(producer.send_timeout(&second, BRIEFLY), Code::DeadlineExceeded, &[]);
        assert_refused(turn.try_reserve(second.shape()), Code::Unavailable, &[]);
        drop(waiting(turn.reserve_async(second.shape())));
        assert_eq!((infeed.stats().items, infeed.stats().bottleneck()), (1, Bottleneck::Memory));

        let (held, wakes) = (infeed.recv()?, Wakes::new());
        let reserving = wakes.waiting(turn.reserve_async(second.shape()));
        drop(held);
        assert!(wakes.count() > 0);
        block_on(reserving)?.commit_with(|slot| slot.fill_from(&second))?;
        assert_eq!(read(&infeed.recv()?.unwrap())?, second);
        Ok(())
    }

    fn it_is_refused_when_nothing_can_come_back(rig: &Rig) -> Result<()> {
        let (producer, infeed) = InfeedManager::open(&device_for(rig, 1), unlimited());
        let refused = || assert_refused(producer.send(&item(2)), Code::ResourceExhausted, &[]);
        // This thread has the memory itself, in a slot and then in an item.
        let slot = producer.reserve(item(1).shape())?;
        refused();
        slot.commit()?;
        let held = infeed.recv()?.unwrap();
        refused();

        // Another thread's send waits for it, until its holder asks for more or keeps it for good.
        thread::scope(|scope| {
            let sending = scope.spawn(refused);
            assert!(waits_for_memory(&producer));
            let starving = waiting(infeed.recv_async());
            sending.join().unwrap();
            drop(starving);

            let sending = scope.spawn(refused);
            assert!(waits_for_memory(&producer));
            let _kept = held.into_value();
            sending.join().unwrap();
        });
        producer.send(&item(3))
    }

    fn two_producers_that_each_hold_a_slot_do_not_wait_for_each_other(rig: &Rig) {
        let (producer, _infeed) = InfeedManager::open(&device_for(rig, 2), unlimited());
        let both_hold_one = std::sync::Barrier::new(2);
        let reserve_two = || {
            let first = producer.reserve(item(0).shape()).unwrap();
            both_hold_one.wait();
            let second = producer.reserve(item(0).shape()).map(|slot| slot.cancel());
            first.cancel();
            second.err().map(|error| error.code())
        };
        let codes = thread::scope(|scope| {
            [scope.spawn(reserve_two), scope.spawn(reserve_two)].map(|it| it.join().unwrap())
        });
        assert!(codes.contains(&Some(Code::ResourceExhausted)), "{codes:?}");
    }

    fn a_wait_for_memory_ends_with_anyones_free_or_with_the_feed(rig: &Rig) -> Result<()> {
        let device = device_for(rig, 2);
        let (producer, _infeed) = InfeedManager::open(&device, unlimited());
        let (ballast, next) = (device.create_stream()?.allocate::<u8>(BYTES)?, item(2));
        producer.send(&item(1))?;
        let sending = waiting(producer.send_async(&next));
        drop(ballast);
        block_on(sending)?;
        let sending = waiting(producer.send_async(&next));
        producer.close();
        assert_refused(block_on(sending), Code::FailedPrecondition, &["closed"]);
        Ok(())
    }

    fn an_outfeed_waits_for_the_download_that_its_reader_holds(rig: &Rig) -> Result<()> {
        let device = device_pinning(rig, BYTES + BYTES / 2);
        let (results, outfeed) = OutfeedManager::open(&device, unlimited());
        let value = upload(&device.create_stream()?, &item(1))?;
        results.send(&value)?;
        let held = outfeed.recv()?;
        assert_refused(results.send(&value), Code::ResourceExhausted, &[]);
        thread::scope(|scope| {
            let (before, sending) =
                (results.stats().memory_wait, scope.spawn(|| results.send(&value)));
            assert!(eventually(|| results.stats().memory_wait > before + BRIEFLY));
            drop(held);
            sending.join().unwrap()
        })?;
        assert_eq!(outfeed.recv()?.unwrap().to_literal()?, item(1));
        Ok(())
    }
);
