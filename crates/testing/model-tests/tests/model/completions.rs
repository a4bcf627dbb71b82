//! Futures and callbacks against a stream's completion thread.

use std::pin::pin;
use std::time::Duration;

use se_memory::Code;

use crate::explore::{explore, explore_deeply};
use crate::support::{Log, block_on, device, failure, poll_and_drop, race, streams};

#[test]
fn an_awaited_event_is_woken_even_as_its_stream_is_dropped() {
    explore_deeply(|| {
        let ([stream], log) = (streams(&device()), Log::default());
        log.queue(&stream, 1);
        let event = stream.record_event().unwrap();
        race(|| drop(stream), || assert!(block_on(event.into_future()).is_ok() && log.has(1)));
    });
}

#[test]
fn an_early_event_does_not_wait_for_later_work() {
    explore(|| {
        let ([stream], log) = (streams(&device()), Log::default());
        log.queue(&stream, 1);
        let early = stream.record_event().unwrap();
        // The later work ends only once the early event has been awaited.
        let (open, gate) = shuttle::sync::mpsc::channel();
        let gate = shuttle::sync::Mutex::new(gate);
        let hold = se_memory::HostKernel::new("hold", move |_: i32| {
            let () = gate.lock().unwrap().recv().unwrap();
        });
        stream.launch_host(&hold, se_memory::LaunchDims::single(), 0).unwrap();
        race(
            || block_on(stream.done()).unwrap(),
            || {
                block_on(early.into_future()).unwrap();
                assert!(log.has(1));
                open.send(()).unwrap();
            },
        );
    });
}

#[test]
fn a_future_follows_its_latest_waker_whatever_others_give_up() {
    explore(|| {
        let ([stream], log) = (streams(&device()), Log::default());
        log.queue(&stream, 1);
        let event = stream.record_event().unwrap();
        let mut future = pin!(event.clone().into_future());
        let early = poll_and_drop(&mut future);
        race(
            || assert!(early.unwrap_or_else(|| block_on(future)).is_ok() && log.has(1)),
            || match event.wait_timeout(Duration::from_secs(1)) {
                Ok(()) => assert!(log.has(1)),
                Err(error) => assert_eq!(error.code(), Code::DeadlineExceeded),
            },
        );
    });
}

#[test]
fn each_kind_of_wait_covers_the_callbacks_before_it() {
    explore(|| {
        let ([stream], log) = (streams(&device()), Log::default());
        let work_then_callback = |entry| {
            log.queue(&stream, entry);
            let log = log.clone();
            let callback = move |status| {
                log.push(if log.has(entry) { -entry } else { 0 });
                status
            };
            stream.on_complete(callback).unwrap();
        };
        race(
            || {
                work_then_callback(1);
                assert!(stream.block_host_until_done().is_ok() && log.has(-1));
            },
            || {
                work_then_callback(2);
                assert!(block_on(stream.done()).is_ok() && log.has(-2));
            },
        );
        assert_eq!(log.entries().len(), 4);
    });
}

#[test]
fn a_callback_can_wait_for_its_own_stream_and_drop_it() {
    explore(|| {
        let ([stream], log) = (streams(&device()), Log::default());
        let (report, outcome) = shuttle::sync::mpsc::channel();
        let own = stream.clone();
        let callback = move |status| {
            log.queue(&own, 1);
            let waited = own.record_event()?.wait_timeout(Duration::MAX);
            report.send(waited.and(own.block_host_until_done()).is_ok() && log.has(1)).unwrap();
            status
        };
        stream.on_complete(callback).unwrap();
        drop(stream);
        assert!(outcome.recv().unwrap());
    });
}

#[test]
fn a_callbacks_failure_reaches_every_waiter_and_the_callbacks_behind_it() {
    explore(|| {
        let ([stream], log) = (streams(&device()), Log::default());
        log.queue(&stream, 1);
        stream.on_complete(|_| Err(failure())).unwrap();
        let told = log.clone();
        let behind = stream.on_complete(move |status| {
            told.push(if status.is_err() { 2 } else { 3 });
            Ok(())
        });
        let waits = race(|| stream.block_host_until_done(), || block_on(stream.done()));
        assert_eq!([waits.0, waits.1].map(|wait| wait.unwrap_err().code()), [Code::Internal; 2]);
        assert_eq!(log.entries(), if behind.is_ok() { vec![1, 2] } else { vec![1] });
    });
}
