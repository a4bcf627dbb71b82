//! Values on their way to and from a device.

use std::sync::Arc;

use se_memory::allocator::Exhaustion;
use se_memory::{DeviceAddress, Platform};
use test_support::{Rig, on_every_platform};
use xla_gpu::{GpuTransferManager, OutfeedManager, QueueOptions};
use xla_literal::Literal;
use xla_service::*;

use crate::support::*;

/// No two leaves, and no two nearby bytes, are alike.
fn patterned(text: &str) -> Result<Literal> {
    let mut literal = Literal::zeros(&shape(text))?;
    let bytes = literal.leaves_mut().flat_map(|(_, bytes)| bytes);
    bytes.enumerate().for_each(|(index, byte)| *byte = (index % 251) as u8);
    Ok(literal)
}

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

    fn an_allocation_that_cannot_fit_names_its_size_and_device(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let huge = shape("(u8[16], u8[9000000000000000000])");
        let refused = DeviceValue::allocate(&device.create_stream()?, &huge);
        let detail = refused.as_ref().unwrap_err().detail::<Exhaustion>();
        assert!(detail.is_some_and(Exhaustion::never_fits));
        assert_refused(
            refused,
            Code::ResourceExhausted,
            &["9000000000000000000", &device.to_string()],
        );
        assert_refused(Staging::new(&device, &huge), Code::ResourceExhausted, &[]);
        assert_eq!(device.allocator().stats().live_bytes, 0);
        Ok(())
    }

    fn tuple_tables_hold_each_childs_address(rig: &Rig) -> Result<()> {
        let stream = device(rig).create_stream()?;
        let value = upload(&stream, &patterned("(u8[1], (u8[2], token[]), (), u8[0], u8[3])")?)?;
        let (tables, null) = (TupleTables::write(&stream, &value)?, DeviceAddress::NULL);
        let leaf = |index: usize| value.leaves()[index].address();
        let nested = tables.buffer().address().offset(5 * 8);
        let expected = [leaf(0), nested, null, null, leaf(3), leaf(1), null];
        assert_eq!(stream.download(tables.buffer())?, expected);
        assert!(TupleTables::write(&stream, &DeviceValue::unit())?.buffer().is_empty());
        let array = TupleTables::write(&stream, &value.elements()?[0]);
        assert_refused(array, Code::InvalidArgument, &["not a tuple"]);
        Ok(())
    }

    fn layouts_change_in_transit_at_every_size(rig: &Rig) -> Result<()> {
        let (stream, manager) =
            (device_pinning(rig, 1 << 19).create_stream()?, GenericTransferManager::new());
        // Packed with others, reordered in pinned memory, and too large for that.
        for dims in ["2,3", "150,140", "300,130"] {
            let rows = patterned(&format!("(u8[5], u32[{dims}])"))?;
            let columns = rows.relayout(&shape(&format!("(u8[5], u32[{dims}]{{0,1}})")))?;
            let value = manager.transfer_literal_to_device(&stream, &rows, columns.shape())?;
            assert_eq!(stream.download(&*value.leaves()[1])?, columns.elements()?[1].as_bytes()?);
            for literal in [&columns, &rows] {
                let back =
                    manager.transfer_literal_from_device(&stream, &value, literal.shape())?;
                assert!(back.leaves().eq(literal.leaves()), "{}", literal.shape());
            }
        }
        Ok(())
    }

    #[with(devices(2))]
    fn a_wrong_shape_stream_or_leaf_is_the_callers_mistake(rig: &Rig) -> Result<()> {
        let (site, manager) = (Site::with_devices(rig, 2), GenericTransferManager::new());
        let (stream, other) = (site.backend().borrow_stream(0)?, site.backend().borrow_stream(1)?);
        let (mut value, wrong) = (upload(&stream, &number(1))?, shape("s32[]"));
        let (invalid, both) = (Code::InvalidArgument, ["u32[]", "s32[]"]);
        assert_refused(
            manager.transfer_literal_to_device(&stream, &number(1), &wrong),
            invalid,
            &both,
        );
        assert_refused(
            manager.transfer_literal_from_device(&stream, &value, &wrong),
            invalid,
            &both,
        );
        assert_refused(
            manager.transfer_literal_from_device(&other, &value, &scalar()),
            invalid,
            &["another device"],
        );
        assert_refused(value.leaf::<f32>(0), invalid, &["u32[]", "f32"]);
        assert_refused(value.leaf::<u32>(1), Code::OutOfRange, &["leaf 1"]);
        let scattered = [value.clone(), value.copy_to(&other)?];
        assert_refused(DeviceValue::tuple(&scattered), invalid, &["both"]);
        assert_refused(value.leaf_mut::<u32>(0), Code::FailedPrecondition, &["shared"]);
        Ok(())
    }

    fn a_raw_copy_may_be_smaller_than_the_memory_but_not_larger(rig: &Rig) -> Result<()> {
        let (stream, manager) = (device(rig).create_stream()?, GenericTransferManager::new());
        let (mut memory, mut back, sizes) = (stream.zeros::<u8>(4)?, [9; 3], ["5 bytes", "has 4"]);
        manager.transfer_buffer_to_device(&stream, &[1, 2], memory.as_view_mut())?;
        manager.transfer_buffer_from_device(&stream, memory.as_view(), &mut back)?;
        assert_eq!(back, [1, 2, 0]);
        let up = manager.transfer_buffer_to_device(&stream, &[0; 5], memory.as_view_mut());
        assert_refused(up, Code::FailedPrecondition, &sizes);
        let down = manager.transfer_buffer_from_device(&stream, memory.as_view(), &mut [0; 5]);
        assert_refused(down, Code::FailedPrecondition, &sizes);
        Ok(())
    }

    fn a_literal_is_free_on_return_and_a_download_ignores_later_work(rig: &Rig) -> Result<()> {
        let stream = device(rig).create_stream()?;
        let (original, gate) = (patterned("u32[20000]")?, stall(rig, &stream));
        let mut literal = original.clone();
        let mut value = upload(&stream, &literal)?;
        literal.as_bytes_mut()?.fill(0);
        let download = Download::start(&stream, &value)?;
        let _later = stall(rig, &stream);
        add_to(rig.kernels(0), &stream, &mut value, 1)?;
        gate.open();
        assert_eq!(download.to_literal()?, original);
        Ok(())
    }

    fn many_small_leaves_go_up_in_one_copy(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let literal = Literal::tuple((0..100).map(number))?;
        let value = upload(&device.create_stream()?, &literal)?;
        assert_eq!(device.allocator().stats().allocations, 1);
        rig.simulator().inspect(|lease| assert_eq!(lease.calls().count("cuMemcpyHtoDAsync"), 1));
        assert!(value.leaves().iter().all(|leaf| leaf.address().get() % 256 == 0));
        assert_eq!(read(&value)?, literal);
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

    fn staging_sends_zeros_for_a_leaf_that_was_never_asked_for(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let (stream, old) = (device.create_stream()?, patterned("(u32[], u32[])")?);
        assert_eq!(read(&upload(&stream, &old)?)?, old);
        let mut staging = Staging::new(&device, old.shape())?;
        for value in [1, 2] {
            staging.leaf_mut::<u32>(0)?[0] = value;
            assert_eq!(
                read(&staging.upload(&stream)?)?,
                Literal::tuple([number(value), number(0)])?
            );
        }
        Ok(())
    }

    fn only_the_gpu_manager_has_queues_and_a_platform_shares_one(rig: &Rig) -> Result<()> {
        let shared = GpuTransferManager::for_platform(rig.platform());
        assert!(Arc::ptr_eq(&shared, &GpuTransferManager::for_platform(rig.platform())));
        assert!(!Arc::ptr_eq(&shared, &GpuTransferManager::for_platform(&Platform::host())));
        let service = Service::new(Backend::new([device(rig)])?);
        assert_refused(service.transfer_to_infeed(&number(1), 0), Code::Unimplemented, &[]);
        assert_refused(service.transfer_from_outfeed(0), Code::Unimplemented, &[]);
        let queueless = service.execute(relay(rig, 1), &[], ExecuteOptions::new());
        assert_refused(queueless, Code::FailedPrecondition, &["has no infeed"]);
        Ok(())
    }
);
