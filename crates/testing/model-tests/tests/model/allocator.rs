//! The allocator's miss path, with so little memory that every request takes it.

use se_memory::allocator::{AllocatorOptions, Growth};
use se_memory::{Code, Device, Stream};

use crate::explore::explore;
use crate::support::{Log, device_with, filled, race, streams};

const BLOCK: usize = 256;
const PAGE: usize = 2 << 20;

fn limited(bytes: usize, growth: Growth) -> Device {
    device_with(AllocatorOptions::new().limit(bytes).growth(growth))
}

/// Each thread holds one block at a time, so two are enough whatever is still queued.
fn take_turns_with_two_blocks(block: usize, growth: Growth) {
    let device = limited(2 * block, growth);
    let churn = |stream: &Stream, other: &Stream, values: [i32; 2]| {
        let log = Log::default();
        for value in values {
            let mut whole = stream.allocate::<i32>(block / 4).unwrap();
            stream.fill(whole.view_mut(..1).unwrap(), value).unwrap();
            drop(whole.split_off(1).unwrap());
            log.queue_read(other, &whole);
        }
        other.block_host_until_done().unwrap();
        assert_eq!(log.entries(), values);
    };
    let [left, right] = streams(&device);
    race(|| churn(&left, &right, [1, 2]), || churn(&right, &left, [3, 4]));
    device.executor().synchronize().unwrap();
    assert!(device.trim() <= 2 * block);
    assert!(device.allocator().allocate(2 * block, 1).is_ok(), "memory was lost");
}

#[test]
fn two_streams_share_an_arena() {
    explore(|| take_turns_with_two_blocks(BLOCK, Growth::Arena));
}

#[test]
fn two_streams_share_regions() {
    explore(|| take_turns_with_two_blocks(BLOCK, Growth::Regions));
}

#[test]
fn two_streams_share_pages() {
    explore(|| take_turns_with_two_blocks(PAGE, Growth::Paged));
}

#[test]
fn of_two_requests_for_the_last_block_one_gets_it_once_it_is_idle() {
    explore(|| {
        let (device, log) = (limited(BLOCK, Growth::Regions), Log::default());
        let [stream] = streams(&device);
        log.queue_read(&stream, &filled(&stream, 1));
        let request = || device.allocator().allocate(BLOCK, 1).inspect(|_| assert!(log.has(1)));
        let (first, second) = race(request, request);
        assert_ne!(first.is_ok(), second.is_ok());
        assert_eq!(first.and(second).unwrap_err().code(), Code::ResourceExhausted);
    });
}

#[test]
fn trimming_spares_what_is_in_use_and_starves_no_request() {
    explore(|| {
        let (device, log) = (limited(PAGE, Growth::Paged), Log::default());
        let [writer, reader] = streams(&device);
        log.queue_read(&reader, &filled(&writer, 1));
        let (_, next) = race(|| device.trim(), || filled(&writer, 2));
        log.queue_read(&reader, &next);
        reader.block_host_until_done().unwrap();
        assert_eq!(log.entries(), [1, 2]);
    });
}

/// Here a stream opens its cache the first time that it finds the heap's lock taken.
#[test]
fn a_block_that_a_stream_keeps_is_still_free_for_another() {
    explore(|| {
        let (device, log) = (limited(2 * BLOCK, Growth::Arena), Log::default());
        let [left, right] = streams(&device);
        let keep = || (1..=2).for_each(|value| log.queue_read(&left, &filled(&left, value)));
        race(keep, || (3..=4).for_each(|value| drop(filled(&right, value))));
        right.zeros::<u8>(2 * BLOCK).expect("all the memory");
        right.block_host_until_done().unwrap();
        assert_eq!(log.entries(), [1, 2]);
        let stats = device.allocator().stats();
        assert_eq!((stats.allocations, stats.live_bytes), (5, 0));
    });
}
