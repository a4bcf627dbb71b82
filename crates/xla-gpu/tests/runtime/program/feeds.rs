//! Infeed and outfeed steps.

use std::sync::Arc;

use se_memory::{Device, HostKernel};
use test_support::{Rig, eventually, on_every_platform, on_host};
use xla_gpu::{
    Code, Error, InfeedManager, InfeedProducer, OutfeedManager, Program, ProgramBuilder,
    QueueOptions, Result,
};
use xla_literal::Literal;
use xla_service::ExecuteOptions;

use super::{Bench, assert_fails, built};

fn open_infeed(device: &Device) -> (InfeedProducer, InfeedManager) {
    InfeedManager::open(device, QueueOptions::new())
}

fn pair(first: u32) -> Literal {
    Literal::from(vec![first, first + 1])
}

/// Adds 100 to each `u32[2]` and sends it on, `count` times or until the feed ends.
fn relay(bench: &Bench, count: Option<u64>) -> Result<Arc<Program>> {
    let mut builder = ProgramBuilder::new("relay");
    let item = builder.temporary::<u32>([2]);
    let raise_and_send = |body: &mut ProgramBuilder| {
        bench.kernel(body, |k| &k.add_constant, (item.updated(), 100u32, 2u32));
        body.outfeed(item);
    };
    match count {
        None => builder.for_each_infeed(item, raise_and_send),
        Some(count) => builder.repeat(count, |body| {
            body.infeed(item);
            raise_and_send(body);
        }),
    };
    built(builder)
}

on_every_platform!(
    fn a_loop_runs_until_the_infeed_ends_and_copies_no_item(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let (producer, infeed) = open_infeed(bench.device(0));
        let (results, outfeed) = OutfeedManager::open(bench.device(0), QueueOptions::new());
        let options = ExecuteOptions::new().extension(0, infeed).extension(0, results);
        let run = bench.service.execute_async(relay(&bench, None)?, &[], options)?;
        for first in 0..20 {
            producer.send(&pair(first))?;
            assert_eq!(outfeed.recv()?.unwrap().to_literal()?, pair(first + 100));
        }
        producer.finish();

        bench.service.wait(run)?;
        assert!(outfeed.recv()?.is_none());
        let memory = bench.device(0).allocator().stats();
        assert_eq!((memory.allocations, memory.live_bytes), (20, 0));
        Ok(())
    }

    fn a_counted_loop_leaves_the_rest_in_the_default_queues(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let program = relay(&bench, Some(2))?;
        (0..4).try_for_each(|first| bench.service.transfer_to_infeed(&pair(first), 0))?;
        for firsts in [[100, 101], [102, 103]] {
            bench.run(&program, &[])?;
            for first in firsts {
                assert_eq!(bench.service.transfer_from_outfeed(0)?, Some(pair(first)));
            }
        }
        Ok(())
    }

    fn a_feed_that_ends_inside_a_counted_loop_is_out_of_range(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let (producer, infeed) = open_infeed(bench.device(0));
        let options = ExecuteOptions::new().extension(0, infeed);
        let run = bench.service.execute_async(relay(&bench, Some(3))?, &[], options)?;
        producer.send(&pair(0))?;
        producer.finish();

        let message =
            "step 1 (repeat 3 times): iteration 2: step 1.1 (infeed): the infeed has ended";
        assert_fails(bench.service.wait(run), Code::OutOfRange, message);
        assert_eq!(bench.service.transfer_from_outfeed(0)?, Some(pair(100)));
        assert_fails(bench.service.transfer_from_outfeed(0), Code::OutOfRange, message);
        assert_eq!(bench.read(bench.upload(&[5])?)?, [5]);
        Ok(())
    }

    fn an_item_of_another_shape_is_named_and_stays_queued(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let (producer, infeed) = open_infeed(bench.device(0));
        producer.send(&Literal::from(vec![1u32, 2, 3]))?;
        let options = ExecuteOptions::new().extension(0, infeed.clone());
        let error = bench.service.execute(relay(&bench, None)?, &[], options).unwrap_err();

        assert_eq!(error.code(), Code::InvalidArgument);
        let says = |part| error.to_string().contains(part);
        assert!(says("step 1 (for each infeed)") && says("u32[3]") && says("u32[2]"), "{error}");
        let item = infeed.recv()?.expect("the item is still there");
        assert_eq!(bench.device(0).create_stream()?.download(item.leaf::<u32>(0)?)?, [1, 2, 3]);
        Ok(())
    }

    fn a_producers_failure_ends_the_loop(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let (producer, infeed) = open_infeed(bench.device(0));
        let options = ExecuteOptions::new().extension(0, infeed);
        let run = bench.service.execute_async(relay(&bench, None)?, &[], options)?;
        producer.fail(Error::new(Code::NotFound, "no shard 7"));
        assert_fails(bench.service.wait(run), Code::NotFound, "no shard 7");
        Ok(())
    }

    fn items_become_results_and_updated_parameters(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("latest");
        let (state, last) = (builder.in_place::<u32>([2]), builder.result::<u32>([2]));
        let both = builder.tuple([last.untyped(), state.untyped()]);
        builder.fill(last, 0);
        builder.for_each_infeed(both, |_| {});
        let program = built(builder)?;

        for (items, expected) in [(0, [0, 0, 7, 7]), (3, [2, 3, 12, 13])] {
            let (producer, infeed) = open_infeed(bench.device(0));
            for n in 0..items {
                producer.send(&Literal::tuple([pair(n), pair(n + 10)])?)?;
            }
            producer.finish();
            let (state, options) =
                (bench.upload(&[7, 7])?, ExecuteOptions::new().extension(0, infeed));
            let last = bench.service.execute(program.clone(), &[state], options)?.result;
            assert_eq!([bench.read(last)?, bench.read(state)?].concat(), expected);
        }
        Ok(())
    }

    fn the_outfeed_gets_what_a_buffer_held_at_the_step(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("counter");
        let count = builder.temporary::<u32>([2]);
        bench.kernel(&mut builder, |k| &k.iota, (count.output(), 0u32, 2u32));
        builder.repeat(6, |body| {
            body.outfeed(count);
            bench.kernel(body, |k| &k.add_constant, (count.updated(), 1u32, 2u32));
        });
        bench.evaluate(builder)?;
        for first in 0..6 {
            assert_eq!(bench.service.transfer_from_outfeed(0)?, Some(pair(first)));
        }
        Ok(())
    }

    fn a_wait_for_room_in_the_outfeed_can_be_cancelled(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("chatty");
        let word = builder.constant::<u32>(pair(0));
        builder.outfeed(word);
        builder.outfeed(word);
        let (results, outfeed) =
            OutfeedManager::open(bench.device(0), QueueOptions::new().max_items(1));
        let options = ExecuteOptions::new().extension(0, results);
        let run = bench.service.execute_async(built(builder)?, &[], options)?;
        assert!(eventually(|| outfeed.stats().sent == 1));
        bench.service.cancel(run)?;
        assert_fails(bench.service.wait(run), Code::Cancelled, "cancelled");
        Ok(())
    }

    #[with(devices(2))]
    fn one_replicas_failure_ends_the_others_wait(rig: &Rig) -> Result<()> {
        let bench = Bench::with_devices(rig, 2)?;
        let options = ExecuteOptions::new().devices([0, 1]);
        let run = bench.service.execute_async(relay(&bench, None)?, &[], options)?;
        for replica in 0..2 {
            bench.service.transfer_to_infeed(&pair(replica as u32), replica)?;
            assert_eq!(
                bench.service.transfer_from_outfeed(replica)?,
                Some(pair(100 + replica as u32))
            );
        }
        bench.service.transfer_to_infeed(&Literal::scalar(0.5f32), 1)?;
        assert_fails(bench.service.wait(run), Code::InvalidArgument, "f32[]");
        Ok(())
    }
);

on_host!(
    fn a_short_last_batch_is_padded_and_counted(rig: &Rig) -> Result<()> {
        let add = HostKernel::new("add", |rows: &[u32], count: &[u32], sum: &mut [u32]| {
            sum[0] += rows.iter().take(count[0] as usize).sum::<u32>();
        });
        let mut builder = ProgramBuilder::new("total");
        let (rows, count) = (builder.temporary::<u32>([4]), builder.temporary::<u32>([]));
        let batch = builder.tuple([rows.untyped(), count.untyped()]);
        let sum = builder.result::<u32>([]);
        builder.fill(sum, 0);
        builder.for_each_infeed(batch, |body| {
            body.host_kernel(&add, (rows, count, sum.updated()));
        });

        let bench = Bench::new(rig)?;
        let (producer, infeed) = open_infeed(bench.device(0));
        for chunk in (1..=10).collect::<Vec<u32>>().chunks(4) {
            let mut slot = producer.reserve(&"(u32[4], u32[])".parse()?)?;
            slot.leaf_mut(0)?.fill(999u32);
            slot.leaf_mut(0)?[..chunk.len()].copy_from_slice(chunk);
            slot.leaf_mut(1)?[0] = chunk.len() as u32;
            slot.commit()?;
        }
        producer.finish();
        let options = ExecuteOptions::new().extension(0, infeed);
        assert_eq!(bench.read(bench.service.execute(built(builder)?, &[], options)?.result)?, [55]);
        Ok(())
    }
);
