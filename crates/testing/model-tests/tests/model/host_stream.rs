//! The host stream's worker, its sleepers and its bounded queue.

use crate::explore::{explore, explore_deeply};
use crate::support::{Log, device, race, streams};

#[test]
fn the_worker_and_a_waiter_wake_each_other() {
    explore_deeply(|| {
        let ([stream], log) = (streams(&device()), Log::default());
        for entry in [1, 2] {
            log.queue(&stream, entry);
            stream.block_host_until_done().unwrap();
            assert!(log.has(entry));
        }
    });
}

#[test]
fn sleepers_on_different_positions_each_wake_after_their_own_work() {
    explore_deeply(|| {
        let ([stream], log) = (streams(&device()), Log::default());
        let [first, second] = [1, 2].map(|entry| {
            log.queue(&stream, entry);
            let (event, log) = (stream.record_event().unwrap(), &log);
            move || assert!(event.wait().is_ok() && log.has(entry))
        });
        race(first, second);
    });
}

#[test]
fn a_full_queue_keeps_each_submitters_order() {
    explore(|| {
        let ([stream], log) = (streams(&device()), Log::default());
        race(
            || (0..5).for_each(|entry| log.queue(&stream, entry)),
            || {
                // A timed event takes room too, and waits for it under another lock.
                (10..15).for_each(|entry| log.queue(&stream, entry));
                stream.record_timed_event().unwrap().wait().unwrap();
            },
        );
        stream.block_host_until_done().unwrap();
        let (low, high): (Vec<_>, Vec<_>) =
            log.entries().into_iter().partition(|&entry| entry < 10);
        assert_eq!((low, high), ((0..5).collect(), (10..15).collect()));
    });
}

#[test]
fn a_dropped_stream_finishes_its_work_and_ends_its_threads() {
    explore_deeply(|| {
        let (device, log) = (device(), Log::default());
        let [stream] = streams(&device);
        log.queue(&stream, 1);
        drop(stream);
        device.executor().synchronize().unwrap();
        assert_eq!(log.entries(), [1]);
    });
}
