//! Infeed and outfeed queues with several producers and consumers, and little room.

use std::time::Duration;

use se_memory::allocator::AllocatorOptions;
use se_memory::{Device, DeviceOptions};
use xla_gpu::{Code, InfeedBuffer, InfeedManager, InfeedProducer, OutfeedManager, QueueOptions};
use xla_literal::{Literal, Shape};

use crate::explore::explore;
use crate::support::{
    block_on, device, failure, number, poll_and_drop, race, scalar, streams, value,
};

fn infeed(max_items: usize) -> (InfeedProducer, InfeedManager) {
    InfeedManager::open(&device(), QueueOptions::new().max_items(max_items))
}

/// Sends until one is refused, and gives those that were not.
fn send(producer: &InfeedProducer, items: &[i32]) -> Vec<i32> {
    items
        .iter()
        .copied()
        .take_while(|&item| producer.send(&Literal::scalar(item)).is_ok())
        .collect()
}

fn send_and_finish(producer: InfeedProducer, items: &[i32]) -> Vec<i32> {
    let sent = send(&producer, items);
    producer.finish();
    sent
}

fn read(items: &[InfeedBuffer]) -> Vec<i32> {
    let Some(first) = items.first() else { return Vec::new() };
    let [stream] = streams(first.device().unwrap());
    items.iter().map(|item| stream.download(item.leaf::<i32>(0).unwrap()).unwrap()[0]).collect()
}

/// Every item, and the error that came after them.
fn drain(queue: &InfeedManager) -> (Vec<i32>, Option<Code>) {
    let mut items = Vec::new();
    loop {
        match queue.recv() {
            Ok(Some(item)) => items.push(item),
            end => return (read(&items), end.err().map(|error| error.code())),
        }
    }
}

/// `received` is what each consumer took, and `sent` what each producer was told had gone.
fn assert_delivered(sent: &[&[i32]], received: &[&[i32]]) {
    let sorted = |lists: &[&[i32]]| {
        let mut all = lists.concat();
        all.sort_unstable();
        all
    };
    assert_eq!(sorted(sent), sorted(received), "an item was lost or repeated");
    for (sent, received) in sent.iter().flat_map(|sent| received.iter().map(move |r| (sent, r))) {
        let places = received.iter().filter_map(|item| sent.iter().position(|sent| sent == item));
        assert!(places.is_sorted(), "{sent:?} arrived as {received:?}");
    }
}

#[test]
fn two_producers_and_two_consumers_share_one_place() {
    explore(|| {
        let (producer, queue) = infeed(1);
        let other = producer.clone();
        let (_, (first, second)) = race(
            || {
                race(
                    move || send_and_finish(producer, &[1, 2]),
                    move || send_and_finish(other, &[3, 4]),
                )
            },
            || race(|| drain(&queue), || drain(&queue)),
        );
        assert_delivered(&[&[1, 2], &[3, 4]], &[&first.0, &second.0]);
        assert_eq!((first.1, second.1, queue.stats().peak_items), (None, None, 1));
    });
}

fn end_while_sending(end: fn(&InfeedProducer), expected: Option<Code>) {
    let (producer, queue) = infeed(1);
    let ((sent, ()), (first, second)) = race(
        || race(|| send(&producer, &[1, 2]), || end(&producer)),
        || race(|| drain(&queue), || drain(&queue)),
    );
    assert_delivered(&[&sent], &[&first.0, &second.0]);
    assert_eq!([first.1, second.1], [expected; 2]);
}

#[test]
fn closing_delivers_exactly_what_was_accepted() {
    explore(|| end_while_sending(InfeedProducer::close, None));
}

#[test]
fn failing_delivers_exactly_what_was_accepted_and_then_the_error() {
    explore(|| end_while_sending(|producer| producer.fail(failure()), Some(Code::Internal)));
}

#[test]
fn a_dropped_producer_fails_the_feed_whenever_the_others_finish() {
    explore(|| {
        let (producer, queue) = infeed(1);
        let dropped = producer.clone();
        let ((sent, ()), (received, end)) = race(
            || race(|| send_and_finish(producer, &[1, 2]), || drop(dropped)),
            || drain(&queue),
        );
        assert_eq!((received, end), (sent, Some(Code::Aborted)));
    });
}

#[test]
fn producers_that_lack_memory_get_what_the_consumer_gives_back() {
    explore(|| {
        let one_item = DeviceOptions::new().memory(AllocatorOptions::new().limit(256));
        let device = Device::with_options(device().executor().clone(), one_item);
        let (producer, queue) = InfeedManager::open(&device, QueueOptions::new());
        let other = producer.clone();
        let (sent, received) = race(
            || race(|| send_and_finish(producer, &[1, 2]), || send_and_finish(other, &[3])),
            || std::iter::from_fn(|| queue.recv().unwrap()).count(),
        );
        assert_eq!((sent, received), ((vec![1, 2], vec![3]), 3));
    });
}

#[test]
fn losing_the_last_consumer_releases_a_waiting_producer() {
    explore(|| {
        let (producer, queue) = infeed(1);
        let other = queue.clone();
        let (_, sent) = race(|| race(|| drop(queue), || drop(other)), || send(&producer, &[1, 2]));
        assert!(sent.len() < 2);
        assert_eq!(producer.send(&Literal::scalar(3)).unwrap_err().code(), Code::Aborted);
        assert_eq!(producer.stats().items, 0);
    });
}

#[test]
fn turns_arrive_in_order_around_a_skipped_and_a_cancelled_one() {
    explore(|| {
        let (producer, queue) = infeed(2);
        let [first, skipped, mut cancelled, last] = [(); 4].map(|()| producer.take_turn());
        producer.finish();
        let fill = |mut turn: xla_gpu::InfeedTurn| {
            let mut slot = turn.reserve(&scalar()).unwrap();
            slot.leaf_mut::<i32>(0).unwrap()[0] = turn.index() as i32;
            slot.commit().unwrap();
        };
        let give_up = move || {
            skipped.skip();
            cancelled.reserve(&scalar()).unwrap().cancel();
        };
        let (_, received) =
            race(|| race(|| fill(last), || race(give_up, || fill(first))), || drain(&queue));
        assert_eq!(received, (vec![0, 3], None));
    });
}

#[test]
fn a_turn_gets_its_room_while_the_one_before_it_is_still_being_filled() {
    explore(|| {
        let (producer, _queue) = infeed(2);
        let [mut first, mut second] = [(); 2].map(|()| producer.take_turn());
        let slots = race(|| first.reserve(&scalar()), || second.reserve(&scalar()));
        assert_eq!(producer.stats().items, 2);
        [slots.0, slots.1].into_iter().for_each(|slot| slot.unwrap().cancel());
    });
}

#[test]
fn a_large_item_that_gives_up_lets_a_small_one_pass() {
    explore(|| {
        let (producer, queue) = InfeedManager::open(&device(), QueueOptions::new().max_bytes(8));
        send(&producer, &[1]);
        let large = Literal::from(vec![9, 9]);
        race(
            || assert!(poll_and_drop(producer.send_async(&large)).is_none()),
            || send(&producer, &[2]),
        );
        producer.finish();
        assert_eq!(drain(&queue), (vec![1, 2], None));
    });
}

#[test]
fn nothing_behind_an_abandoned_item_is_delivered() {
    explore(|| {
        let (producer, queue) = infeed(2);
        let [abandoned, mut behind] =
            [(); 2].map(|()| producer.take_turn().reserve(&scalar()).unwrap());
        behind.fill_from(&Literal::scalar(1)).unwrap();
        let (_, received) = race(|| race(|| drop(abandoned), || behind.commit()), || drain(&queue));
        assert_eq!(received, (vec![], Some(Code::Aborted)));
    });
}

#[test]
fn waits_that_give_up_lose_no_item_and_no_wake() {
    explore(|| {
        let (producer, queue) = infeed(1);
        let (other, moment) = (producer.clone(), Duration::from_secs(1));
        let send_impatiently = move || {
            let polled = poll_and_drop(other.send_async(&Literal::scalar(3))).map(|_| 3);
            let timed = other.send_timeout(&Literal::scalar(4), moment).ok().map(|()| 4);
            other.finish();
            polled.into_iter().chain(timed).collect::<Vec<_>>()
        };
        let receive_impatiently = || {
            let tries = [poll_and_drop(queue.recv_async()), Some(queue.recv_timeout(moment))];
            read(&tries.into_iter().filter_map(|item| item?.ok()?).collect::<Vec<_>>())
        };
        let ((_, sent), (first, second)) = race(
            || race(move || send_and_finish(producer, &[1, 2]), send_impatiently),
            || race(receive_impatiently, || drain(&queue).0),
        );
        assert_delivered(&[&[1, 2], &sent], &[&first, &second]);
    });
}

#[test]
fn a_large_item_and_small_ones_all_pass_a_byte_limit() {
    explore(|| {
        let (producer, queue) = InfeedManager::open(&device(), QueueOptions::new().max_bytes(8));
        let (other, large) = (producer.clone(), Literal::from(vec![9, 9]));
        let send_large = move || {
            // The first attempt may win priority, which it must not keep.
            poll_and_drop(other.reserve_async(&Shape::array::<i32>(&[2]).unwrap()))
                .into_iter()
                .for_each(|slot| slot.unwrap().cancel());
            other.send(&large).unwrap();
            other.finish();
        };
        let (_, (received, _)) =
            race(|| race(move || send_and_finish(producer, &[1, 2]), send_large), || drain(&queue));
        assert_delivered(&[&[1, 2], &[9]], &[&received]);
        assert!(queue.stats().peak_bytes <= 8);
    });
}

#[test]
fn outfeed_readers_each_get_whole_items_once_they_are_copied() {
    explore(|| {
        let device = device();
        let (producer, queue) = OutfeedManager::open(&device, QueueOptions::new().max_items(2));
        let produce = move || {
            let [stream] = streams(&device);
            (1..=3).for_each(|item| producer.send(&value(&stream, item)).unwrap());
            producer.finish();
        };
        let collect = |receive: &dyn Fn() -> xla_gpu::Result<Option<xla_service::Download>>| {
            let items = std::iter::from_fn(|| receive().unwrap());
            items.map(|item| number(&item.to_literal().unwrap())).collect::<Vec<_>>()
        };
        let (_, (first, second)) = race(produce, || {
            race(|| collect(&|| queue.recv()), || collect(&|| block_on(queue.recv_async())))
        });
        assert_delivered(&[&[1, 2, 3]], &[&first, &second]);
    });
}
