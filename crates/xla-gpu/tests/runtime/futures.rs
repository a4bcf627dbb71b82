//! Waits as futures and streams.

use std::collections::HashSet;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures_lite::StreamExt;
use futures_lite::future::{block_on, try_zip};
use test_support::{Rig, eventually, on_every_platform};
use xla_gpu::{InfeedProducer, OutfeedManager, QueueOptions};
use xla_service::*;

use crate::support::*;

/// Uses every kind of future, all on one task.
fn round_trip(rig: &Rig) -> impl Future<Output = Result<(Vec<u32>, u32)>> + Send + 'static {
    let site = Site::new(rig);
    let (producer, infeed) = infeed_of(&site.device, 1);
    let (results, outfeed) = OutfeedManager::open(&site.device, QueueOptions::new().max_items(1));
    let (direct, items) = infeed_of(&site.device, 1);
    let options = ExecuteOptions::new().extension(0, infeed).extension(0, results);
    let relaying = site.start_with(&relay(rig, 1), &[], options);
    let incrementing = site.start(&increment(rig), &[site.put(41)]);
    let feed = async |producer: InfeedProducer| {
        for value in [0, 2, 4] {
            producer.send_async(&number(value)).await?;
            let mut slot = producer.reserve_async(&scalar()).await?;
            slot.leaf_mut::<u32>(0)?[0] = value + 1;
            slot.commit()?;
        }
        producer.finish();
        Ok(())
    };
    async move {
        let outputs = outfeed.into_stream().map(|item| Ok::<_, Error>(item?.leaf::<u32>(0)?[0]));
        let ((), outputs) = try_zip(feed(producer), outputs.try_collect()).await?;
        let ((), items): (_, Vec<_>) =
            try_zip(feed(direct), items.into_stream().try_collect()).await?;
        assert_eq!(items.len(), 6);
        site.wait_async(relaying).await?;
        let result = site.wait_async(incrementing).await?.result;
        Ok((outputs, site.download_async(result, 0).await?.leaf::<u32>(0)?[0]))
    }
}

/// A waker or an error that takes the queue's lock whenever it is woken, printed or dropped.
#[derive(Debug)]
struct Meddler(InfeedProducer);

impl std::fmt::Display for Meddler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

impl std::error::Error for Meddler {}

impl Wake for Meddler {
    fn wake(self: Arc<Self>) {
        self.0.close();
        panic!("a waker that panics");
    }
}

on_every_platform!(
    fn a_second_failure_is_dropped_outside_the_queues_lock(rig: &Rig) {
        let (producer, infeed) = infeed_of(&device(rig), 1);
        producer.fail(disk_full());
        producer.fail(Error::other(Meddler(producer.clone())));
        assert_fails_with(infeed.recv(), &disk_full());
    }

    fn futures_and_streams_work_on_two_executors(rig: &Rig) -> Result<()> {
        let expected = (Vec::from_iter(100..106), 42);
        assert_eq!(block_on(round_trip(rig))?, expected);
        let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
        assert_eq!(tokio.block_on(tokio.spawn(round_trip(rig))).unwrap()?, expected);
        Ok(())
    }

    #[with(may_leak, overtaking)]
    fn dropped_and_forgotten_futures_lose_no_item_and_no_wake(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let ((producer, infeed), stray, wakes) =
            (infeed_of(&site.device, 1), number(9), Wakes::new());
        std::mem::forget(waiting(infeed.recv_async()));
        let (dropped, kept) = (waiting(infeed.recv_async()), wakes.waiting(infeed.recv_async()));
        producer.send(&number(1))?;
        drop((dropped, waiting(producer.send_async(&stray))));
        std::mem::forget(waiting(producer.send_async(&stray)));
        assert_eq!((wakes.count(), taken(block_on(kept))), (1, 1));
        let mut stream = infeed.into_stream();
        drop(waiting(stream.next()));
        producer.send(&number(2))?;
        assert_eq!(taken(block_on(stream.try_next())), 2);

        let (results, outfeed) = OutfeedManager::open(&site.device, QueueOptions::new());
        let (x, gate) = site.put_behind_gate(rig, 3);
        let execution = site.start(&increment(rig), &[x]);
        results.send(&site.allocation_tracker().resolve(x, 0)?)?;
        drop((waiting(outfeed.recv_async()), waiting(site.download_async(x, 0))));
        std::mem::forget((waiting(outfeed.recv_async()), waiting(site.download_async(x, 0))));
        std::mem::forget(waiting(site.wait_async(execution)));
        site.unregister(x)?;
        site.put(9);
        gate.open();
        assert_eq!((received(outfeed.recv()), site.answer(execution)?), (3, 4));
        Ok(())
    }

    fn many_waits_share_a_thread_for_each_stream_and_sleep_while_idle(rig: &Rig) -> Result<()> {
        let (site, wakes) = (Site::new(rig), Wakes::new());
        let (results, outfeed) = OutfeedManager::open(&site.device, QueueOptions::new());
        let (x, gate) = site.put_behind_gate(rig, 1);
        let execution = site.start(&increment(rig), &[x]);
        results.send(&site.allocation_tracker().resolve(x, 0)?)?;
        let _waits = [(); 50].map(|()| wakes.waiting(site.wait_async(execution)));
        // Any more would wait in line, which has a thread of its own.
        let _reads = [(); 30].map(|()| wakes.waiting(outfeed.recv_async()));

        // A completion thread relaxes its capture mode once, whenever it gets to start.
        let calls = || {
            let calls = rig.simulator().map(|lease| lease.calls());
            calls
                .map_or(0, |calls| calls.total() - calls.count("cuThreadExchangeStreamCaptureMode"))
        };
        let before = calls();
        let (_producer, idle) = infeed_of(&site.device, 1);
        assert!(idle.recv_timeout(Duration::from_millis(30)).is_err());
        assert_eq!(wakes.count(), 0);
        assert!(calls() - before <= 8, "each of three threads only goes to sleep");
        gate.open();
        assert!(eventually(|| wakes.count() == 80));
        assert_eq!(wakes.0.lock().iter().collect::<HashSet<_>>().len(), 2);
        Ok(())
    }

    fn a_waker_may_use_the_queue_or_panic_and_the_others_are_still_woken(rig: &Rig) -> Result<()> {
        let ((producer, infeed), wakes) = (infeed_of(&device(rig), 1), Wakes::new());
        let waker = Waker::from(Arc::new(Meddler(producer.clone())));
        // Keeps the producer from being dropped by the waker's panic, which would fail the feed.
        let _kept = waker.clone();
        let mut first = Box::pin(infeed.recv_async());
        assert!(first.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        let second = wakes.waiting(infeed.recv_async());
        producer.send(&number(1))?;
        assert_eq!((wakes.count(), taken(block_on(second))), (1, 1));
        assert!(block_on(first)?.is_none());
        Ok(())
    }
);
