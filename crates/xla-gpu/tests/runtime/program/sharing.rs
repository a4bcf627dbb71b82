//! Many executions that wait for their infeeds.

use std::sync::Arc;

use test_support::{Rig, on_every_platform};
use xla_gpu::{Code, InfeedProducer, OutfeedManager, ProgramBuilder, QueueOptions, Queues, Result};
use xla_service::{DeviceValue, Executable, ExecuteOptions, Signature};

use super::{Bench, assert_fails, built};
use crate::support::{Census, Script, infeed_of, number, received, scalar};

const MANY: u32 = 10_000;

/// Each gives the item of an infeed of its own. The last launched are fed, and end, first.
fn feed_in_reverse(bench: &Bench, executable: Arc<dyn Executable>) -> Result<()> {
    let launch = |_| {
        let (producer, infeed) = infeed_of(bench.device(0), 1);
        let options = ExecuteOptions::new().extension(0, infeed);
        Ok((producer, bench.service.execute_async(executable.clone(), &[], options)?))
    };
    let executions = (0..MANY).map(launch).collect::<Result<Vec<_>>>()?;
    let mut unfed = executions.into_iter().rev().zip(0..).peekable();
    while unfed.peek().is_some() {
        let feed = |((producer, execution), value): ((InfeedProducer, _), _)| {
            producer.finish_with(|producer| producer.send(&number(value)))?;
            Ok((execution, value))
        };
        for (execution, value) in unfed.by_ref().take(50).map(feed).collect::<Result<Vec<_>>>()? {
            let result = bench.service.wait(execution)?.result;
            assert_eq!(bench.read(result)?, [value]);
            bench.service.unregister(result)?;
        }
    }
    Ok(())
}

fn spare_streams(bench: &Bench) -> usize {
    bench.service.backend().stream_pool(0).unwrap().spare_count()
}

on_every_platform!(
    #[with(seeds(1), seconds(240))]
    fn ten_thousand_programs_are_fed_in_reverse(rig: &Rig) -> Result<()> {
        let (bench, census) = (Bench::new(rig)?, Census::default());
        let mut builder = ProgramBuilder::new("last item");
        let (item, inner) = (builder.result::<u32>([]), census.clone());
        // SAFETY: it touches nothing.
        unsafe {
            builder.library_call((), move |_, _| {
                inner.note();
                Ok(())
            })
        };
        builder.infeed(item);
        feed_in_reverse(&bench, built(builder)?)?;
        assert!(census.peak() <= 1 + 2 * 8, "ours, the pool's 8, and those that are ending");
        assert!(spare_streams(&bench) <= 16 + 1, "a download takes one too");
        Ok(())
    }

    #[with(seeds(1), seconds(240))]
    fn ten_thousand_blocking_executables_are_fed_in_reverse(rig: &Rig) -> Result<()> {
        let (bench, census) = (Bench::new(rig)?, Census::default());
        let inner = census.clone();
        let first_item = Script::new(Signature::new().returning(scalar()), true, move |run, _| {
            inner.note();
            Ok(run.recv_infeed()?.expect("an item").into_value())
        });
        feed_in_reverse(&bench, first_item)?;
        // A slow machine lets some in past the limit of 16.
        assert!(census.peak() <= 64 && spare_streams(&bench) <= 64);
        Ok(())
    }

    fn only_a_launch_that_must_upload_constants_needs_another_thread(rig: &Rig) -> Result<()> {
        let (bench, (ran_on, threads)) = (Bench::new(rig)?, std::sync::mpsc::channel());
        let mut builder = ProgramBuilder::new("weighted");
        let (_, item) = (builder.constant::<u32>(number(1)), builder.result::<u32>([]));
        // SAFETY: it touches nothing.
        unsafe {
            builder.library_call((), move |_, _| {
                ran_on.send(std::thread::current().id()).map_err(xla_gpu::Error::invalid)
            })
        };
        builder.infeed(item);
        let (program, (producer, infeed)) = (built(builder)?, infeed_of(bench.device(0), 1));
        for is_loaded in [false, true] {
            producer.send(&number(7))?;
            let options = ExecuteOptions::new().extension(0, infeed.clone());
            bench.service.execute(program.clone(), &[], options)?;
            assert_eq!(threads.recv().unwrap() == std::thread::current().id(), is_loaded);
        }
        Ok(())
    }

    #[with(seeds(1))]
    fn blocking_executables_that_speak_before_they_listen_all_start(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let actor = Script::new(Signature::new().parameter(scalar()), true, |run, x| {
            run.send_outfeed(&x[0])?;
            run.recv_infeed().map(|_| DeviceValue::unit())
        });
        let x = bench.service.transfer_to_device(&number(7), 0)?;
        let mut actors = Vec::new();
        for _ in 0..18 {
            let (producer, infeed) = infeed_of(bench.device(0), 1);
            let (results, outfeed) = OutfeedManager::open(bench.device(0), QueueOptions::new());
            let options = ExecuteOptions::new().extension(0, infeed).extension(0, results);
            actors.push((producer, bench.service.execute_async(actor.clone(), &[x], options)?));
            assert_eq!(received(outfeed.recv()), 7);
        }
        actors.into_iter().try_for_each(|(producer, execution)| {
            producer.finish();
            bench.service.wait(execution).map(drop)
        })
    }

    #[with(seeds(1))]
    fn endless_loops_take_turns_with_every_other_execution(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let counting = |times| {
            let mut builder = ProgramBuilder::new("count");
            let count = builder.result::<u32>([]);
            builder.fill(count, 0);
            builder.repeat(times, |body| {
                bench.kernel(body, |k| &k.add_constant, (count.updated(), 1u32, 1u32));
            });
            built(builder)
        };
        let endless = counting(u64::MAX)?;
        let launch = |_| bench.service.execute_async(endless.clone(), &[], ExecuteOptions::new());
        let loops = (0..40).map(launch).collect::<Result<Vec<_>>>()?;
        assert_eq!(bench.read(bench.run(&counting(20)?, &[])?)?, [20]);
        bench.service.reset_device(0)?;
        loops
            .into_iter()
            .for_each(|it| assert_fails(bench.service.wait(it), Code::Cancelled, "reset"));
        Ok(())
    }
);
