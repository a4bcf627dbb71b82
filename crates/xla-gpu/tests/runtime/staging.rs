//! What pinned memory shows, and how much of it a large value takes.

use std::io::Write;

use se_memory::Device;
use test_support::{Rig, on_every_platform};
use xla_gpu::{OutfeedManager, QueueOptions};
use xla_literal::{Literal, Shape};
use xla_service::*;

use crate::support::*;

const POOL_BYTES: usize = 1 << 20;
const SECRET: u8 = 0xA5;

/// A device whose pools hold nothing but an earlier owner's bytes.
fn used_device(rig: &Rig) -> Result<Device> {
    let device = device_pinning(rig, POOL_BYTES);
    let stream = device.create_stream()?;
    let secret = device.pinned_from_slice(&vec![SECRET; POOL_BYTES])?;
    let mut on_device = stream.allocate(POOL_BYTES)?;
    stream.copy(&secret, &mut on_device)?;
    stream.download_pinned(&on_device)?.as_slice()?;
    stream.block_host_until_done()?;
    Ok(device)
}

fn bytes_of(value: &DeviceValue) -> Result<Vec<Vec<u8>>> {
    Ok(read(value)?.leaves().map(|(_, bytes)| bytes.to_vec()).collect())
}

fn padded(front: &[u8], len: usize) -> Vec<u8> {
    front.iter().copied().chain(std::iter::repeat(0)).take(len).collect()
}

on_every_platform!(
    fn a_slot_shows_and_sends_zeros_wherever_nothing_was_written(rig: &Rig) -> Result<()> {
        for len in [8192, 100_000] {
            let (producer, infeed) = infeed_of(&used_device(rig)?, 1);
            let mut slot =
                producer.reserve(&Shape::tuple(vec![Shape::array::<u8>(&[len])?; 4])?)?;
            assert_eq!(slot.leaf_mut::<u8>(0)?, vec![0; len]);
            slot.leaf_mut::<u8>(0)?[0] = 1;
            slot.leaf_writer::<u8>(1)?.write_all(&[2, 3])?;
            slot.leaf_writer(2)?.push(4u8)?;
            assert_eq!(slot.leaf_bytes_mut(2)?, padded(&[4], len));
            slot.commit()?;
            let fronts: [&[u8]; 4] = [&[1], &[2, 3], &[4], &[]];
            assert_eq!(bytes_of(&infeed.recv()?.unwrap())?, fronts.map(|it| padded(it, len)));
        }
        Ok(())
    }

    fn the_padding_between_leaves_is_zeros_too(rig: &Rig) -> Result<()> {
        let literal = Literal::tuple([Literal::scalar(1u8), Literal::scalar(2u8)])?;
        for in_place in [false, true] {
            let device = used_device(rig)?;
            let (producer, infeed) = infeed_of(&device, 1);
            if in_place {
                producer.reserve(literal.shape())?.commit_with(|slot| slot.fill_from(&literal))?;
            } else {
                producer.send(&literal)?;
            }
            let (item, stream) = (infeed.recv()?.unwrap(), device.create_stream()?);
            assert_eq!(read(&item)?, literal);
            let [first, second] = [0, 1].map(|leaf| item.leaves()[leaf].address());
            assert_eq!(first.offset(256), second);
            // SAFETY: the leaves' block covers these bytes, its upload is over, and it is only read.
            let block = unsafe { device.adopt::<u8>(first, 257, || ()) }?;
            assert_eq!(stream.download(&block)?, [padded(&[1], 256), vec![2]].concat());
        }
        Ok(())
    }

    fn a_writer_keeps_to_its_leaf_and_its_type(rig: &Rig) -> Result<()> {
        let (producer, infeed) = infeed_of(&device(rig), 1);
        let mut slot = producer.reserve(&shape("(u32[2], f64[0], u32[])"))?;
        assert_refused(slot.leaf_writer::<f32>(0), Code::InvalidArgument, &["u32[2]"]);
        assert_refused(slot.leaf_writer::<u32>(3), Code::OutOfRange, &["leaf 3"]);
        assert_refused(slot.leaf_writer(0)?.extend([1u32, 2, 3]), Code::OutOfRange, &["3", "2"]);
        assert_eq!(slot.leaf_writer::<f64>(1)?.remaining(), 0);
        slot.leaf_writer(0)?.extend([1u32, 2])?;
        slot.commit()?;
        let leaves = [vec![1u32, 2].into(), Vec::<f64>::new().into(), number(0)];
        assert_eq!(read(&infeed.recv()?.unwrap())?, Literal::tuple(leaves)?);
        Ok(())
    }

    fn a_download_shows_its_own_bytes_or_an_error(rig: &Rig) -> Result<()> {
        let device = used_device(rig)?;
        let (results, outfeed) = OutfeedManager::open(&device, QueueOptions::new());
        let stream = device.create_stream()?;
        let mut value = DeviceValue::allocate(&stream, &shape("u32[100]"))?;
        stream.fill(value.leaf_mut::<u32>(0)?.slice(..1)?, 0)?;
        assert_refused(results.send(&value), Code::FailedPrecondition, &[]);
        stream.fill(value.leaf_mut::<u32>(0)?, 0)?;
        results.send(&value)?;
        assert_eq!(outfeed.recv()?.unwrap().leaf::<u32>(0)?, [0; 100]);

        // A copy that never ran leaves the pool's old bytes in its target.
        let gate = stall(rig, &stream);
        fault(rig.kernels(0), &stream)?;
        add_to(rig.kernels(0), &stream, &mut value, 1)?;
        let download = Download::start(&stream, &value)?;
        results.send(&value)?;
        gate.open();
        let first = stream.block_host_until_done().unwrap_err();
        assert_fails_with(download.leaf_bytes(0), &first);
        assert_fails_with(download.to_literal(), &first);
        assert_fails_with(outfeed.recv(), &first);
        Ok(())
    }

    #[with(seeds(1), simulator(|it| it.upload_delay(std::time::Duration::from_millis(20))))]
    fn a_huge_value_goes_both_ways_through_little_pinned_memory(rig: &Rig) -> Result<()> {
        const MIB: usize = 1 << 20;
        let (one, many) = (Literal::from(vec![7u8; 96 * MIB]), vec![vec![7u8; 6 * MIB].into(); 16]);
        let wide = Literal::zeros(&shape("c128[2,1500000]"))?;
        let cases = [
            (one.shape().clone(), one),
            (Shape::tuple(vec![Shape::array::<u8>(&[6 * MIB])?; 16])?, Literal::tuple(many)?),
            (shape("c128[2,1500000]{0,1}"), wide),
        ];
        for (on_device, literal) in cases {
            let (device, manager) = (device(rig), GenericTransferManager::new());
            let ((producer, infeed), stream) = (infeed_of(&device, 1), device.create_stream()?);
            producer.send(&literal)?;
            drop(infeed);
            device.executor().synchronize()?;
            let value = manager.transfer_literal_to_device(&stream, &literal, &on_device)?;
            let back = manager.transfer_literal_from_device(&stream, &value, literal.shape())?;
            assert!(back.leaves().eq(literal.leaves()));
            for pool in [device.pinned_allocator(), device.download_allocator()] {
                let pinned = pool.stats().peak_reserved_bytes;
                assert!(pinned <= 36 * MIB, "{pinned} bytes for {on_device}");
            }
        }
        Ok(())
    }
);
