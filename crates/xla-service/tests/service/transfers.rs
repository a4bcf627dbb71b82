//! Values on their way to and from a device.

use std::sync::Arc;

use se_memory::DeviceAddress;
use se_memory::allocator::Exhaustion;
use test_support::{Rig, on_every_platform};
use xla_literal::Literal;
use xla_service::*;

use crate::support::*;

on_every_platform!(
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
        assert_eq!(device.allocator().stats().live_bytes, 0);
        Ok(())
    }

    fn a_value_is_refused_memory_that_is_not_aligned_to_its_elements(rig: &Rig) -> Result<()> {
        let stream = device(rig).create_stream()?;
        let at_offset = |offset| stream.zeros::<u8>(offset + 16)?.split_off(offset);
        let shaped =
            |text, offset| DeviceValue::from_leaves(shape(text), [Arc::new(at_offset(offset)?)]);
        let invalid = Code::InvalidArgument;
        assert_refused(shaped("u32[4]", 1), invalid, &["leaf 0", "u32[4]", "aligned to 4"]);
        // A kernel loads a complex number whole, although Rust aligns it as one of its parts.
        assert_refused(shaped("(token[], c128[1])", 8), invalid, &["aligned to 16"]);
        let pairs = at_offset(4)?.cast::<xla_literal::Complex32>()?;
        let rejected = DeviceValue::from_buffer(pairs, &[2]).unwrap_err();
        assert!(rejected.to_string().contains("aligned to 8"), "{rejected}");

        let mut words = shaped("u32[4]", 4)?;
        add_to(rig.kernels(0), &stream, &mut words, 1)?;
        assert_eq!(read(&words)?, Literal::from(vec![1u32; 4]));
        let nothing = Arc::new(stream.zeros::<u8>(1)?.split_off(1)?);
        DeviceValue::from_leaves(shape("f64[0]"), [nothing])?;
        shaped("u8[16]", 1).map(drop)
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
        warm_up(stream.device());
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

    #[with(devices(2))]
    fn a_copy_between_devices_follows_the_work_that_writes_it(rig: &Rig) -> Result<()> {
        let site = Site::with_devices(rig, 2);
        // The first copy gives one device access to the other, which may wait for it.
        site.backend().devices().iter().for_each(warm_up);
        site.get(site.copy_to_device(site.put(0), 0, 1)?)?;
        let (x, gate) = site.put_behind_gate(rig, 9);
        let copy = site.copy_to_device(x, 0, 1)?;
        site.unregister(x)?;
        gate.open();
        let value = site.allocation_tracker().resolve(copy, 0)?;
        assert_eq!(value.device(), Some(site.backend().device(1)?));
        assert_eq!(site.get(site.copy_to_device(copy, 0, 0)?)?, 9);
        Ok(())
    }
);
