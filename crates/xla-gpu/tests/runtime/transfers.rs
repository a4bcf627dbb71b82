//! Values on their way through the queues.

use test_support::{Rig, on_every_platform};
use xla_gpu::{OutfeedManager, QueueOptions};
use xla_literal::Literal;
use xla_service::*;

use crate::support::*;

const ODD_SHAPES: [&str; 10] = [
    "f32[]",
    "c128[3]",
    "bf16[3,5]{0,1}",
    "token[]",
    "()",
    "((), (token[], ()))",
    "f32[0]",
    "(s8[0,7], f64[0])",
    "(s8[3], f32[0], (c64[2], token[], (u16[1])), u8[0])",
    "(u8[1], u8[65537], f64[3], u8[65536], (s32[20000], u8[0]))",
];

on_every_platform!(
    fn every_kind_of_value_survives_a_transfer_and_both_queues(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (producer, infeed) = infeed_of(&site.device, 2);
        let (results, outfeed) = OutfeedManager::open(&site.device, QueueOptions::new());
        for text in ODD_SHAPES {
            let literal = patterned(text)?;
            let handle = site.transfer_to_device(&literal, 0)?;
            assert_eq!(site.transfer_from_device(site.copy_to_device(handle, 0, 0)?, 0)?, literal);
            producer.send(&literal)?;
            let mut slot = producer.reserve(literal.shape())?;
            slot.fill_from(&literal)?;
            slot.commit()?;
            for _ in 0..2 {
                results.send(&infeed.recv()?.unwrap())?;
                assert_eq!(outfeed.recv()?.unwrap().to_literal()?, literal, "{text}");
            }
        }
        Ok(())
    }

    fn empty_values_take_no_memory_and_can_be_filled_fed_and_launched_on(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (empty, kernels) = (Literal::from(Vec::<u32>::new()), rig.kernels(0).clone());
        let signature = Signature::new().parameter(shape("u32[0]")).returning(shape("u32[0]"));
        let script = Script::new(signature, false, move |run, x| {
            let (stream, no_grid) = (run.stream(), se_memory::LaunchDims::linear(0));
            let mut result = plus(&kernels, stream, &x[0], 1)?;
            stream.fill(result.leaf_mut::<u32>(0)?, 7)?;
            // SAFETY: no thread runs.
            unsafe {
                stream.launch(&kernels.iota, no_grid, (result.leaf_mut::<u32>(0)?, 0u32, 0u32))
            }?;
            Ok(result)
        });
        let result = site.wait(site.start(&script, &[site.transfer_to_device(&empty, 0)?]))?.result;
        assert_eq!(site.transfer_from_device(result, 0)?, empty);

        let (producer, infeed) = infeed_of(&site.device, 2);
        let mut slot = producer.reserve(empty.shape())?;
        assert!(slot.leaf_mut::<u32>(0)?.is_empty());
        slot.commit()?;
        producer.send_bytes(&[])?;
        let infeed = infeed.expecting(empty.shape().clone());
        for _ in 0..2 {
            let download =
                Download::start(&site.device.create_stream()?, &infeed.recv()?.unwrap())?;
            assert!(download.leaf::<u32>(0)?.is_empty());
        }
        let device = &site.device;
        for pool in [device.allocator(), device.pinned_allocator(), device.download_allocator()] {
            assert_eq!(pool.stats().allocations, 0);
        }
        Ok(())
    }

    fn values_larger_than_the_pinned_pools_go_in_chunks(rig: &Rig) -> Result<()> {
        const CAP: usize = 64 << 10;
        let device = device_pinning(rig, CAP);
        let (producer, infeed) = infeed_of(&device, 8);
        for literal in [patterned("(u8[9], u8[500001])")?, Literal::tuple((0..300).map(number))?] {
            producer.send(&literal)?;
            assert_eq!(read(&infeed.recv()?.unwrap())?, literal);
        }
        for pool in [device.pinned_allocator(), device.download_allocator()] {
            assert!(pool.stats().peak_reserved_bytes <= CAP);
        }
        Ok(())
    }

    fn only_the_gpu_manager_has_queues(rig: &Rig) -> Result<()> {
        let service = Service::new(Backend::new([device(rig)])?);
        assert_refused(service.transfer_to_infeed(&number(1), 0), Code::Unimplemented, &[]);
        assert_refused(service.transfer_from_outfeed(0), Code::Unimplemented, &[]);
        let queueless = service.execute(relay(rig, 1), &[], ExecuteOptions::new());
        assert_refused(queueless, Code::FailedPrecondition, &["has no infeed"]);
        Ok(())
    }
);
