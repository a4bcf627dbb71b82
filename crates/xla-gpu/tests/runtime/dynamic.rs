//! Values of varying size, through queues, transfers and executions.

use se_memory::recording::Recording;
use test_support::{Rig, on_every_platform};
use xla_gpu::{InfeedManager, OutfeedManager, QueueOptions};
use xla_literal::Literal;
use xla_service::*;

use crate::support::{Site, *};

const PAST_THE_BOUND: &[&str] = &["size 5, above its bound of 4"];

fn counting(len: u32) -> Literal {
    Literal::from(Vec::from_iter(0..len))
}

/// Returns its argument.
fn identity(parameter: &str, result: &str) -> std::sync::Arc<Script> {
    let signature = Signature::new().parameter(shape(parameter)).returning(shape(result));
    Script::new(signature, false, |_, arguments| Ok(arguments[0].clone()))
}

on_every_platform!(
    fn queues_carry_any_size_within_their_bound_and_go_on_after_a_refusal(rig: &Rig) -> Result<()> {
        let (device, options) = (device(rig), QueueOptions::new().shape(shape("u32[<=4]")));
        let (producer, infeed) = InfeedManager::open(&device, options.clone());
        let (results, outfeed) = OutfeedManager::open(&device, options);
        let long = upload(&device.create_stream()?, &counting(5))?;
        for len in [3, 0, 4] {
            assert_refused(producer.send(&counting(5)), Code::InvalidArgument, PAST_THE_BOUND);
            assert_refused(producer.reserve(long.shape()), Code::InvalidArgument, PAST_THE_BOUND);
            assert_refused(producer.send_bytes(&[0; 20]), Code::InvalidArgument, PAST_THE_BOUND);
            assert_refused(producer.send_bytes(&[0; 7]), Code::InvalidArgument, &["7 bytes"]);
            assert_refused(results.send(&long), Code::InvalidArgument, PAST_THE_BOUND);

            producer.send(&counting(len))?;
            producer.send_bytes(counting(len).as_bytes()?)?;
            for _ in 0..2 {
                results.send(&infeed.recv()?.unwrap())?;
                assert_eq!(outfeed.recv()?.unwrap().to_literal()?, counting(len));
            }
        }
        Ok(())
    }

    fn a_consumer_with_a_bound_leaves_a_longer_item_queued(rig: &Rig) -> Result<()> {
        let (producer, infeed) = infeed_of(&device(rig), 4);
        let bounded = infeed.clone().expecting(shape("u32[<=4]"));
        producer.send_bytes(counting(2).as_bytes()?)?;
        producer.send(&counting(5))?;
        assert_eq!(read(&bounded.recv()?.unwrap())?, counting(2));
        assert_refused(bounded.recv(), Code::InvalidArgument, PAST_THE_BOUND);
        assert_eq!(read(&infeed.recv()?.unwrap())?, counting(5));
        Ok(())
    }

    fn a_slot_sends_only_the_rows_that_count(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let (producer, infeed) = infeed_of(&device, 4);
        let recording = Recording::start([&device])?;
        let mut slot = producer.reserve(&shape("(u32[<=4,3], u32[])"))?;
        slot.leaf_mut::<u32>(0)?.fill(7);
        assert_refused(slot.set_sizes(&[5]), Code::InvalidArgument, PAST_THE_BOUND);
        slot.set_sizes(&[3])?;
        assert_eq!(slot.leaf_mut::<u32>(0)?.len(), 9);
        slot.commit()?;
        let item = infeed.recv()?.unwrap();
        read(&item)?;
        let copied = recorded(recording)
            .into_iter()
            .filter_map(|it| it["args"]["bytes"].as_u64().filter(|_| it["name"] == "upload"));
        assert_eq!(Vec::from_iter(copied), [4, 36]);
        assert_eq!(item.shape(), &shape("(u32[3,3], u32[])"));
        assert_eq!(device.create_stream()?.download(item.leaf::<u32>(0)?)?, [7; 9]);

        for len in [0, 2] {
            producer.reserve(&shape("u32[<=4]"))?.commit_with(|it| it.fill_from(&counting(len)))?;
            assert_eq!(read(&infeed.recv()?.unwrap())?, counting(len));
        }
        let padded = producer.reserve(&shape("u32[<=4]"))?.commit();
        assert_refused(padded, Code::InvalidArgument, &["set_sizes"]);
        assert_refused(infeed.recv(), Code::InvalidArgument, &["set_sizes"]);
        Ok(())
    }

    fn a_transfer_takes_its_sizes_from_the_value(rig: &Rig) -> Result<()> {
        let (stream, manager) = (device(rig).create_stream()?, GenericTransferManager::new());
        let (rows, columns) = (patterned("u32[3,2]")?, shape("u32[<=4,2]{0,1}"));
        let value = manager.transfer_literal_to_device(&stream, &rows, &columns)?;
        assert_eq!((value.shape(), value.leaves()[0].len()), (&shape("u32[3,2]{0,1}"), 24));
        let back = manager.transfer_literal_from_device(&stream, &value, &shape("u32[<=9,<=9]"));
        assert_eq!(back?, rows);
        let long = manager.transfer_literal_to_device(&stream, &patterned("u32[5,2]")?, &columns);
        assert_refused(long, Code::InvalidArgument, PAST_THE_BOUND);
        let unsized_value = DeviceValue::allocate(&stream, &columns);
        assert_refused(unsized_value, Code::InvalidArgument, &["actual sizes"]);
        Ok(())
    }

    fn arguments_and_results_are_held_to_their_bounds(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let run = |script, len| {
            site.execute_and_transfer(script, &[&counting(len)], ExecuteOptions::new())
        };
        assert_eq!(run(identity("u32[<=4]", "u32[<=4]"), 2)?, counting(2));
        for (parameter, result) in [("u32[<=4]", "u32[<=9]"), ("u32[<=9]", "u32[<=4]")] {
            assert_refused(
                run(identity(parameter, result), 5),
                Code::InvalidArgument,
                PAST_THE_BOUND,
            );
        }
        assert_eq!(site.live_bytes(), 0);
        Ok(())
    }

    fn a_size_that_is_unknown_at_launch_is_checked_once_it_is_known(rig: &Rig) -> Result<()> {
        use xla_gpu::Queues;

        let site = Site::new(rig);
        let signature = Signature::new().with_infeed().returning(shape("u32[<=9]"));
        let take =
            Script::new(signature, true, |run, _| Ok(run.recv_infeed()?.unwrap().into_value()));
        let narrow = identity("u32[<=4]", "u32[<=4]");
        for len in [4, 5] {
            let first = site.start(&take, &[]);
            let item = site.result_of(first)?;
            let second = site.start(&narrow, &[item]);
            site.transfer_to_infeed(&counting(len), 0)?;
            site.wait(first)?;
            if len == 4 {
                assert_eq!(site.transfer_from_device(site.wait(second)?.result, 0)?, counting(4));
            } else {
                assert_refused(site.wait(second), Code::InvalidArgument, PAST_THE_BOUND);
                let late = site.execute_async(narrow.clone(), &[item], ExecuteOptions::new());
                assert_refused(late, Code::InvalidArgument, PAST_THE_BOUND);
            }
        }
        Ok(())
    }

    #[with(devices(2))]
    fn replicas_may_share_a_batch_unevenly(rig: &Rig) -> Result<()> {
        let (site, both) = (Site::with_devices(rig, 2), || ExecuteOptions::new().devices([0, 1]));
        let shares = site.transfer_to_replicas([(&counting(3), 0), (&counting(2), 1)])?;
        assert_eq!(site.allocation_tracker().shape(shares)?, shape("u32[<=3]"));
        let result = site.execute(identity("u32[<=4]", "u32[<=4]"), &[shares], both())?.result;
        assert_eq!(site.transfer_from_device(result, 0)?, counting(3));
        assert_eq!(site.transfer_from_device(result, 1)?, counting(2));
        let fixed = site.execute(identity("u32[3]", "u32[3]"), &[shares], both());
        assert_refused(
            fixed,
            Code::InvalidArgument,
            &["is u32[2]{0}, but the parameter is u32[3]"],
        );
        Ok(())
    }
);
