//! Forms that must not wait, waits for oneself, and what a wait is blamed on.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures_lite::future::block_on;
use se_memory::Device;
use test_support::{Gate, Rig, eventually, on_every_platform, on_simulator};
use xla_gpu::{Bottleneck, InfeedProducer, OutfeedManager, QueueOptions, Queues};
use xla_literal::Literal;
use xla_service::*;

use crate::support::*;

const BRIEFLY: Duration = Duration::from_millis(2);
const POOL_BYTES: usize = 1 << 16;

/// A device whose pinned pools are both held, whole, by unrelated copies behind the gate. Also a value
/// that is ready.
fn pools_held_by_other_work(rig: &Rig) -> Result<(Device, DeviceValue, Gate)> {
    let device = device_pinning(rig, POOL_BYTES);
    let stream = device.create_stream()?;
    let (value, mut memory) = (upload(&stream, &number(7))?, stream.zeros::<u8>(POOL_BYTES)?);
    stream.download_pinned(&memory)?.as_slice()?;
    let pinned = device.pinned_from_slice(&[0; POOL_BYTES])?;
    stream.block_host_until_done()?;
    let gate = stall(rig, &stream);
    stream.copy(&pinned, &mut memory)?;
    stream.download_pinned(&memory)?;
    Ok((device, value, gate))
}

/// Sends three items to its own infeed, which holds two.
fn overfilling(producer: InfeedProducer, lends_infeed: bool) -> Arc<Script> {
    Script::new(Signature::new().with_infeed(), true, move |run, _| {
        let infeed = lends_infeed.then(|| run.infeed()).transpose()?;
        thread::scope(|scope| {
            if let Some(infeed) = infeed {
                scope.spawn(|| {
                    assert!(eventually(|| !infeed.stats().producer_wait.is_zero()));
                    infeed.recv().unwrap();
                });
            }
            (0..3).try_for_each(|value| producer.send(&number(value)))
        })?;
        Ok(DeviceValue::unit())
    })
}

on_every_platform!(
    fn only_a_blocking_form_waits_for_pinned_memory_that_other_work_holds(rig: &Rig) -> Result<()> {
        let (device, value, gate) = pools_held_by_other_work(rig)?;
        let (producer, infeed) = infeed_of(&device, 8);
        let (results, outfeed) = OutfeedManager::open(&device, QueueOptions::new());
        let (mut turn, item, shape) = (producer.take_turn(), number(1), scalar());
        for refused in [
            producer.try_send(&item),
            producer.try_reserve(&shape).map(drop),
            turn.try_reserve(&shape).map(drop),
            results.try_send(&value),
        ] {
            assert_refused(refused, Code::Unavailable, &["memory"]);
        }
        for late in [
            producer.send_timeout(&item, BRIEFLY),
            producer.reserve_timeout(&shape, BRIEFLY).map(drop),
            turn.reserve_timeout(&shape, BRIEFLY).map(drop),
            results.send_timeout(&value, BRIEFLY),
        ] {
            assert_refused(late, Code::DeadlineExceeded, &[]);
        }
        drop((waiting(producer.reserve_async(&shape)), waiting(turn.reserve_async(&shape))));
        for stats in [infeed.stats(), outfeed.stats()] {
            assert_eq!((stats.items, stats.bottleneck()), (0, Bottleneck::Memory));
        }

        thread::scope(|scope| {
            let blocked = scope.spawn(|| producer.send(&item));
            gate.open();
            blocked.join().unwrap()
        })?;
        turn.reserve(&shape)?.commit()?;
        assert_eq!((taken(infeed.recv()), taken(infeed.recv())), (1, 0));
        Ok(())
    }

    fn sends_that_wait_leave_a_one_thread_runtime_running(rig: &Rig) -> Result<()> {
        let (device, value, gate) = pools_held_by_other_work(rig)?;
        let (producer, infeed) = infeed_of(&device, 8);
        let (results, outfeed) = OutfeedManager::open(&device, QueueOptions::new());
        let item = Literal::from(vec![1u8; 3 * POOL_BYTES]);
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        runtime.block_on(async {
            // Only another task on the same thread can open the gate.
            tokio::spawn(async { gate.open() });
            tokio::try_join!(producer.send_async(&item), results.send_async(&value))
        })?;
        assert_eq!((read(&infeed.recv()?.unwrap())?, received(outfeed.recv())), (item, 7));
        Ok(())
    }

    /// On the simulator, recording an event on that stream would block.
    #[with(simulator(|it| it.queue_depth(4)))]
    fn only_a_blocking_send_records_an_event_on_another_threads_stream(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let (results, outfeed) = OutfeedManager::open(&device, QueueOptions::new());
        let stream = device.create_stream()?;
        let mut value = upload(&stream, &number(0))?;
        results.send(&value)?;
        outfeed.recv()?;
        // Each form has the stream's completion thread record the event, so each needs a new stream.
        for form in 1..=3 {
            let stream = device.create_stream()?;
            let gate = stall(rig, &stream);
            let add = |_| add_to(rig.kernels(0), &stream, &mut value, 1);
            thread::scope(|scope| scope.spawn(|| (0..3).try_for_each(add)).join().unwrap())?;
            match form {
                1 => assert_refused(results.try_send(&value), Code::Unavailable, &[]),
                2 => assert_refused(
                    results.send_timeout(&value, Duration::ZERO),
                    Code::DeadlineExceeded,
                    &[],
                ),
                _ => drop(waiting(results.send_async(&value))),
            }
            gate.open();
            block_on(results.send_async(&value))?;
            assert_eq!(received(outfeed.recv()), 3 * form);
        }
        Ok(())
    }

    fn a_blocking_send_does_not_wait_for_another_threads_work(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let (results, outfeed) = OutfeedManager::open(&device, QueueOptions::new());
        results.send(&upload(&device.create_stream()?, &number(0))?)?;
        outfeed.recv()?;
        let stream = device.create_stream()?;
        let gate = stall(rig, &stream);
        let value = thread::scope(|scope| scope.spawn(|| upload(&stream, &number(1))).join());
        results.send(&value.unwrap()?)?;
        gate.open();
        assert_eq!(received(outfeed.recv()), 1);
        Ok(())
    }

    #[with(seeds(1), simulator(|it| it.queue_depth(1024)))]
    fn wide_limits_do_not_let_a_send_fill_its_own_streams_queue(rig: &Rig) -> Result<()> {
        let (device, options) = (device(rig), QueueOptions::new().max_items(usize::MAX));
        let ((results, outfeed), stream) =
            (OutfeedManager::open(&device, options), device.create_stream()?);
        let mut value = upload(&stream, &number(0))?;
        results.send(&value)?;
        outfeed.recv()?;
        let gate = stall(rig, &stream);
        add_to(rig.kernels(0), &stream, &mut value, 1)?;
        let sent = (0..2000).take_while(|_| results.try_send(&value).is_ok()).count();
        assert!((100..400).contains(&sent), "{sent}");
        gate.open();
        (0..sent).for_each(|_| results.send(&value).unwrap());
        (0..2 * sent).for_each(|_| assert_eq!(received(outfeed.recv()), 1));
        Ok(())
    }

    fn a_reader_that_waits_for_a_kernel_blames_the_producer(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let (results, outfeed) = OutfeedManager::open(&device, QueueOptions::new().max_items(1));
        results.send(&upload(&device.create_stream()?, &number(0))?)?;
        outfeed.recv()?;
        let (before, (value, _gate)) = (outfeed.stats(), behind_gate(rig, &device, 1));
        results.send(&value)?;
        let _reading = waiting(outfeed.recv_async());
        assert_refused(results.send_timeout(&value, BRIEFLY), Code::DeadlineExceeded, &[]);
        let after = outfeed.stats();
        assert!(after.consumer_wait > before.consumer_wait);
        assert_eq!(
            (after.copy_wait, after.producer_wait),
            (before.copy_wait, before.producer_wait)
        );
        Ok(())
    }

    fn an_execution_that_fills_the_infeed_that_only_it_reads_is_told(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (producer, infeed) = infeed_of(&site.device, 2);
        let options = ExecuteOptions::new().extension(0, infeed);
        let refused = site.execute(overfilling(producer, false), &[], options);
        assert_refused(refused, Code::FailedPrecondition, &["full", "only the execution"]);
        Ok(())
    }

    fn one_whose_infeed_anyone_else_can_read_waits(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (producer, infeed) = infeed_of(&site.device, 2);
        site.execute(overfilling(producer, true), &[], ExecuteOptions::new().extension(0, infeed))?;

        let (producer, infeed) = infeed_of(&site.device, 2);
        let options = ExecuteOptions::new().extension(0, infeed.clone());
        let script = overfilling(producer, false);
        let execution = site.start_with(&script, &[], options);
        assert!(eventually(|| !infeed.stats().producer_wait.is_zero()));
        infeed.recv()?;
        site.wait(execution).map(drop)
    }

    fn a_thread_may_read_a_queue_then_fill_it_for_a_reader_that_is_late(rig: &Rig) -> Result<()> {
        let (producer, infeed) = infeed_of(&device(rig), 1);
        producer.send(&number(0))?;
        infeed.recv()?;
        let reading = thread::spawn(move || {
            assert!(eventually(|| !infeed.stats().producer_wait.is_zero()));
            drain(&infeed)
        });
        producer.finish_with(|it| (1..=2).try_for_each(|value| it.send(&number(value))))?;
        assert_eq!(reading.join().unwrap()?, [1, 2]);
        Ok(())
    }
);

// Only the simulator can stall a queue's own stream.
on_simulator!(
    fn a_slow_link_is_blamed_on_neither_side_of_an_infeed(rig: &Rig) -> Result<()> {
        let (device, item) = (device(rig), number(1));
        upload(&device.create_stream()?, &item)?;
        let ((producer, infeed), _gate) = (infeed_of(&device, 1), rig.lease().stall_all());
        producer.send(&item)?;
        infeed.recv()?;
        let sending = waiting(producer.send_async(&item));
        assert_refused(infeed.recv_timeout(BRIEFLY), Code::DeadlineExceeded, &[]);
        let stats = infeed.stats();
        assert_eq!((stats.bottleneck(), stats.consumer_wait), (Bottleneck::Link, Duration::ZERO));
        producer.close();
        assert_refused(block_on(sending), Code::FailedPrecondition, &["closed"]);
        Ok(())
    }

    fn nor_of_an_outfeed(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let (results, outfeed) = OutfeedManager::open(&device, QueueOptions::new().max_items(1));
        let value = upload(&device.create_stream()?, &number(1))?;
        read(&value)?;
        block_on(value.leaves()[0].ready())?;
        let _gate = rig.lease().stall_all();
        results.send(&value)?;
        let _reading = waiting(outfeed.recv_async());
        assert_refused(results.send_timeout(&value, BRIEFLY), Code::DeadlineExceeded, &[]);
        let stats = outfeed.stats();
        assert_eq!((stats.bottleneck(), stats.producer_wait), (Bottleneck::Link, Duration::ZERO));
        Ok(())
    }
);
