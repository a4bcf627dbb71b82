//! Executions that read and write queues.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use test_support::{Rig, eventually, on_every_platform};
use xla_gpu::{InfeedProducer, OutfeedManager, QueueOptions, Queues};
use xla_service::*;

use crate::support::*;

/// Takes `count` numbers, and gives the last.
fn last_of(count: usize) -> Arc<Script> {
    Script::new(Signature::new().with_infeed().returning(scalar()), true, move |run, _| {
        let infeed = run.infeed()?.clone().expecting(scalar());
        let next = |_| {
            let ended = || Error::new(Code::OutOfRange, "the feed ended early");
            run.block_on(infeed.recv_async())?.ok_or_else(ended)
        };
        let mut items = (0..count).map(next).collect::<Result<Vec<_>>>()?;
        Ok(items.pop().unwrap().into_value())
    })
}

/// Starts a relay between queues of its own.
fn start_relay(rig: &Rig, site: &Site) -> (ExecutionHandle, InfeedProducer, OutfeedManager) {
    let (producer, infeed) = infeed_of(&site.device, 2);
    let (results, outfeed) = OutfeedManager::open(&site.device, QueueOptions::new().max_items(2));
    let options = ExecuteOptions::new().extension(0, infeed).extension(0, results);
    (site.start_with(&relay(rig, 1), &[], options), producer, outfeed)
}

on_every_platform!(
    fn what_one_execution_leaves_is_there_for_the_next(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let cancelled = site.start(&last_of(1), &[]);
        site.cancel(cancelled)?;
        assert_refused(site.wait(cancelled), Code::Cancelled, &[]);
        (1..=3).try_for_each(|value| site.transfer_to_infeed(&number(value), 0))?;
        assert_eq!(site.answer(site.start(&last_of(2), &[]))?, 2);
        let next = site.start(&last_of(2), &[]);
        site.transfer_to_infeed(&number(4), 0)?;
        assert_eq!(site.answer(next)?, 4);
        Ok(())
    }

    fn three_epochs_with_one_abandoned_run_beside_an_evaluation_feed(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let evaluation = site.start(&relay(rig, 1), &[]);
        for (epoch, wanted) in [(0, 12), (1, 3), (2, 12)] {
            let (training, producer, outfeed) = start_relay(rig, &site);
            let mut batches = (0..12).map(move |batch| number(epoch * 1000 + batch));
            let feeding = thread::spawn(move || {
                producer.finish_with(|it| batches.try_for_each(|x| it.send(&x)))
            });
            for batch in 0..wanted {
                assert_eq!(received(outfeed.recv()), epoch * 1000 + batch + 100);
                site.transfer_to_infeed(&number(batch), 0)?;
                assert_eq!(site.transfer_from_outfeed(0)?, Some(number(batch + 100)));
            }
            if wanted < 12 {
                site.cancel(training)?;
                assert_refused(site.wait(training), Code::Cancelled, &[]);
                assert_refused(feeding.join().unwrap(), Code::Aborted, &["no consumer"]);
            } else {
                assert!(outfeed.recv()?.is_none());
                site.wait(training).and(feeding.join().unwrap())?;
            }
        }
        site.manager.infeed_producer(&site.device).close();
        site.wait(evaluation)?;
        assert_eq!(site.live_bytes(), 0);
        assert_eq!(site.device.download_allocator().stats().live_bytes, 0);
        Ok(())
    }

    #[with(overtaking)]
    fn a_loop_runs_only_as_far_ahead_of_its_stream_as_it_may(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let given = |iterations| ExecuteOptions::new().run_ahead(iterations);
        for (options, limit) in [(ExecuteOptions::new(), 2), (given(0), 1), (given(5), 5)] {
            let ((producer, infeed), kernels) =
                (infeed_of(&site.device, 8), rig.kernels(0).clone());
            let (x, gate) = site.put_behind_gate(rig, 0);
            let count = Script::new(unary(), true, move |run, x| {
                let mut total = x[0].clone();
                while run.recv_infeed()?.is_some() {
                    total = plus(&kernels, run.stream(), &total, 1)?;
                }
                Ok(total)
            });
            (0..8).try_for_each(|value| producer.send(&number(value)))?;
            producer.close();
            let execution = site.start_with(&count, &[x], options.extension(0, infeed));
            assert!(eventually(|| producer.stats().received >= limit));
            assert!(site.wait_timeout(execution, Duration::from_millis(10)).is_err());
            assert_eq!(producer.stats().received, limit);
            gate.open();
            assert_eq!(site.answer(execution)?, 8);
        }
        Ok(())
    }

    fn a_producer_that_panics_leaves_or_errs_fails_the_execution_only(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        type Mischief = fn(InfeedProducer) -> Result<()>;
        let wrong_shape: Mischief = |producer| loop {
            producer.send(&vec![1.0f32].into())?;
        };
        let cases: [(Mischief, _, _); 3] = [
            (|_producer| panic!("out of cheese"), Code::Aborted, "panic"),
            (
                |producer| producer.finish_with(|it| it.send(&number(1))),
                Code::OutOfRange,
                "ended early",
            ),
            (wrong_shape, Code::InvalidArgument, "f32[1]"),
        ];
        for (mischief, code, fact) in cases {
            let (producer, infeed) = infeed_of(&site.device, 2);
            let execution =
                site.start_with(&last_of(2), &[], ExecuteOptions::new().extension(0, infeed));
            let told = thread::spawn(move || mischief(producer)).join();
            assert_refused(site.wait(execution), code, &[fact]);
            if code == Code::InvalidArgument {
                assert_refused(told.unwrap(), code, &[fact]);
            }
        }
        assert_eq!(site.answer(site.start(&increment(rig), &[site.put(1)]))?, 2);
        Ok(())
    }

    fn a_failure_at_either_end_of_a_pipeline_reaches_the_other(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (execution, producer, outfeed) = start_relay(rig, &site);
        producer.send(&number(1))?;
        producer.fail(disk_full());
        assert_eq!(received(outfeed.recv()), 101);
        assert_fails_with(outfeed.recv(), &disk_full());
        assert_fails_with(site.wait(execution), &disk_full());

        let (execution, producer, outfeed) = start_relay(rig, &site);
        drop(outfeed);
        let told = (0..).try_for_each(|value| producer.send(&number(value)));
        assert_refused(told.clone(), Code::Aborted, &["outfeed", "no consumer"]);
        assert_fails_with(site.wait(execution), &told.unwrap_err());
        Ok(())
    }
);
