//! How much a queue holds, and who waits for whom.

use std::time::Duration;

use futures_lite::future::block_on;
use se_memory::allocator::{AllocatorOptions, Exhaustion};
use se_memory::{Device, DeviceOptions};
use test_support::{Rig, on_every_platform, on_simulator};
use xla_gpu::{Bottleneck, InfeedManager, InfeedProducer, OutfeedManager, QueueOptions};
use xla_literal::Literal;
use xla_service::*;

use crate::support::*;

const BRIEFLY: Duration = Duration::from_millis(2);

fn bytes(count: usize) -> Literal {
    vec![1u8; count].into()
}

on_every_platform!(
    fn a_ninth_producer_waits_before_it_takes_any_memory(rig: &Rig) -> Result<()> {
        let (device, item) = (device(rig), number(1));
        let (producer, infeed) = InfeedManager::open(&device, QueueOptions::new());
        (0..8).try_for_each(|_| producer.try_send(&item))?;
        assert_refused(producer.try_send(&item), Code::Unavailable, &["room in the infeed"]);
        assert_refused(producer.try_reserve(&scalar()), Code::Unavailable, &[]);
        assert_refused(producer.send_timeout(&item, BRIEFLY), Code::DeadlineExceeded, &["2ms"]);
        assert_refused(producer.reserve_timeout(&scalar(), BRIEFLY), Code::DeadlineExceeded, &[]);
        let ninth = waiting(producer.send_async(&item));
        assert_eq!(device.allocator().stats().allocations, 8);
        assert_eq!(device.pinned_allocator().stats().allocations, 8);
        infeed.recv_timeout(Duration::MAX)?;
        block_on(ninth)?;
        std::thread::scope(|scope| {
            let tenth = scope.spawn(|| producer.send_timeout(&item, Duration::from_secs(1 << 60)));
            infeed.recv()?;
            tenth.join().unwrap()
        })?;
        let stats = infeed.stats();
        assert_eq!((stats.sent, stats.received, stats.items, stats.peak_items), (10, 2, 8, 8));
        Ok(())
    }

    fn bytes_are_bounded_and_a_larger_item_is_admitted_alone(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let (producer, infeed) = InfeedManager::open(&device, QueueOptions::new().max_bytes(3000));
        assert_eq!((0..8).filter(|_| producer.try_send(&bytes(1024)).is_ok()).count(), 2);
        assert_eq!(
            (infeed.stats().peak_bytes, device.allocator().stats().peak_live_bytes),
            (2048, 2048)
        );
        assert_refused(producer.try_send(&bytes(5000)), Code::Unavailable, &[]);
        infeed.clear();
        producer.try_send(&bytes(5000))?;
        assert_refused(producer.try_send(&bytes(1)), Code::Unavailable, &[]);
        Ok(())
    }

    fn small_items_do_not_overtake_a_large_one_for_ever(rig: &Rig) -> Result<()> {
        let (producer, infeed) =
            InfeedManager::open(&device(rig), QueueOptions::new().max_bytes(100));
        let (small, large) = (bytes(10), bytes(200));
        producer.send(&small)?;
        drop(waiting(producer.send_async(&large)));
        producer.try_send(&small)?;
        let blocked = waiting(producer.send_async(&large));
        assert_refused(producer.try_send(&small), Code::Unavailable, &[]);
        (0..2).try_for_each(|_| infeed.recv().map(drop))?;
        block_on(blocked)?;
        assert_eq!(infeed.recv()?.unwrap().shape(), large.shape());

        // One that is never polled again holds the others up only until the queue has drained.
        producer.send(&small)?;
        let _neglected = waiting(producer.send_async(&large));
        infeed.recv()?;
        producer.send(&small)?;
        producer.try_send(&small)
    }

    fn mixed_sizes_and_impatient_producers_lose_and_reorder_nothing(rig: &Rig) -> Result<()> {
        const EACH: usize = 40;
        let options = QueueOptions::new().max_items(4).max_bytes(600);
        let (producer, infeed) = InfeedManager::open(&device(rig), options);
        // The length says who sent an item and which it is. Some are above the limit.
        let length = |name: usize, index: usize| (index * 7 % EACH * 4 + name) * 5;
        let send = |producer: &InfeedProducer, name, item: &Literal| match name {
            0 => producer.send(item),
            1 => producer.send_timeout(item, Duration::from_micros(50)),
            2 => producer.try_send(item).inspect_err(|_| std::thread::yield_now()),
            _ => {
                producer.reserve(item.shape())?.cancel();
                producer.take_turn().reserve(item.shape())?.commit()
            }
        };
        let lengths = std::thread::scope(|scope| {
            for (name, producer) in vec![producer; 4].into_iter().enumerate() {
                scope.spawn(move || {
                    for item in (0..EACH).map(|index| bytes(length(name, index))) {
                        while let Err(error) = send(&producer, name, &item) {
                            assert!(matches!(
                                error.code(),
                                Code::Unavailable | Code::DeadlineExceeded
                            ));
                        }
                    }
                    producer.finish();
                });
            }
            let items = std::iter::from_fn(|| infeed.recv().unwrap());
            items.map(|item| item.shape().leaf_bytes()).collect::<Vec<_>>()
        });
        for name in 0..4 {
            let own = lengths.iter().copied().filter(|length| length / 5 % 4 == name);
            assert!(own.eq((0..EACH).map(|index| length(name, index))), "producer {name}");
        }
        assert_eq!(infeed.stats().peak_bytes, lengths.into_iter().max().unwrap());
        Ok(())
    }

    fn refused_values_hold_no_room_and_no_memory(rig: &Rig) -> Result<()> {
        let options = DeviceOptions::new().memory(AllocatorOptions::new().limit(1 << 18));
        let device = Device::with_options(rig.executor(0).clone(), options);
        let (producer, infeed) = InfeedManager::open(&device, QueueOptions::new());
        let ballast = device.create_stream()?.allocate::<u8>(1 << 17)?;
        let second_leaf_does_not_fit = Literal::tuple([number(1), bytes(200_000)])?;
        for _ in 0..9 {
            assert_refused(producer.send(&second_leaf_does_not_fit), Code::ResourceExhausted, &[]);
        }
        drop(ballast);
        assert_eq!((device.allocator().stats().live_bytes, infeed.stats().items), (0, 0));
        (0..8).try_for_each(|value| producer.try_send(&number(value)))?;
        assert_eq!(taken(infeed.recv()), 0);
        Ok(())
    }

    fn an_item_that_can_never_fit_is_refused_without_waiting_for_room(rig: &Rig) -> Result<()> {
        let device = device_pinning(rig, 1 << 16);
        let (producer, _infeed) = infeed_of(&device, 1);
        let (results, _outfeed) = OutfeedManager::open(&device, QueueOptions::new().max_items(1));
        let (stream, huge) = (device.create_stream()?, shape("u8[9223372036854775807]"));
        producer.send(&number(1))?;
        results.send(&upload(&stream, &number(1))?)?;
        let mut turn = producer.take_turn();
        for refusal in [
            producer.reserve(&huge).unwrap_err(),
            turn.reserve(&huge).unwrap_err(),
            results.send(&upload(&stream, &bytes(1 << 17))?).unwrap_err(),
        ] {
            assert!(
                refusal.detail::<Exhaustion>().is_some_and(Exhaustion::never_fits),
                "{refusal}"
            );
        }
        Ok(())
    }

    fn an_infeed_that_holds_its_whole_pool_does_not_starve_the_outfeed(rig: &Rig) -> Result<()> {
        let device = device_pinning(rig, 1 << 16);
        let value = upload(&device.create_stream()?, &bytes(1 << 14))?;
        let (producer, _infeed) =
            InfeedManager::open(&device, QueueOptions::new().max_bytes(usize::MAX));
        let slots: Vec<_> = std::iter::from_fn(|| producer.reserve(value.shape()).ok()).collect();
        assert_refused(producer.reserve(value.shape()), Code::ResourceExhausted, &[]);
        let (results, outfeed) = OutfeedManager::open(&device, QueueOptions::new());
        for _ in 0..10 {
            results.send(&value)?;
            assert_eq!(outfeed.recv()?.unwrap().to_literal()?, bytes(1 << 14));
        }
        slots.into_iter().try_for_each(|slot| slot.commit())
    }

    fn statistics_name_the_side_that_was_waited_for(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let (producer, infeed) = infeed_of(&device, 1);
        assert_eq!(infeed.stats().bottleneck(), Bottleneck::Neither);
        assert_refused(infeed.recv_timeout(BRIEFLY), Code::DeadlineExceeded, &["item"]);
        producer.send(&number(1))?;
        assert_eq!(producer.stats().bottleneck(), Bottleneck::Producer);

        let (producer, infeed) = infeed_of(&device, 1);
        producer.send(&number(1))?;
        assert!(producer.send_timeout(&number(2), BRIEFLY).is_err());
        infeed.recv()?;
        assert_eq!(infeed.stats().bottleneck(), Bottleneck::Consumer);
        Ok(())
    }
);

on_simulator!(
    fn a_taken_item_holds_its_room_until_its_copy_is_over(rig: &Rig) -> Result<()> {
        let (producer, infeed) =
            InfeedManager::open(&device(rig), QueueOptions::new().max_bytes(8));
        let gate = rig.lease().stall_all();
        (1..=2).try_for_each(|value| producer.send(&number(value)))?;
        let held = [infeed.recv(), infeed.recv()];
        assert_refused(producer.try_send(&number(3)), Code::Unavailable, &[]);
        gate.open();
        producer.send(&number(3))?;
        assert_eq!((held.map(taken), taken(infeed.recv())), ([1, 2], 3));
        Ok(())
    }

    #[with(seeds(1))]
    fn a_queue_without_limits_does_not_collect_events(rig: &Rig) -> Result<()> {
        let options = QueueOptions::new().max_items(usize::MAX).max_bytes(usize::MAX);
        let (producer, infeed) = InfeedManager::open(&device(rig), options);
        for value in 0..1000 {
            producer.send(&number(value))?;
            infeed.recv()?;
        }
        assert!(rig.lease().calls().count("cuEventCreate") < 200);
        Ok(())
    }
);
