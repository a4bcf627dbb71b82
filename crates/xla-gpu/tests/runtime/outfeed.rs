//! What an outfeed delivers, and when.

use std::time::Duration;

use futures_lite::future::block_on;
use test_support::{Rig, on_every_platform};
use xla_gpu::{OutfeedManager, QueueOptions};
use xla_service::*;

use crate::support::*;

const BRIEFLY: Duration = Duration::from_millis(1);

on_every_platform!(
    fn neither_side_waits_for_the_work_and_the_value_is_free_at_once(rig: &Rig) -> Result<()> {
        let (device, options) = (device(rig), QueueOptions::new().max_items(2));
        let (results, outfeed) = OutfeedManager::open(&device, options);
        let ((mut value, gate), stream) = (behind_gate(rig, &device, 1), device.create_stream()?);
        for _ in 0..2 {
            results.try_send(&value)?;
            add_to(rig.kernels(0), &stream, &mut value, 1)?;
        }
        assert_refused(results.try_send(&value), Code::Unavailable, &["room in the outfeed"]);
        assert_refused(results.send_timeout(&value, BRIEFLY), Code::DeadlineExceeded, &[]);
        let third = waiting(results.send_async(&value));
        assert_refused(outfeed.try_recv(), Code::Unavailable, &[]);
        assert_refused(outfeed.recv_timeout(BRIEFLY), Code::DeadlineExceeded, &[]);
        drop(waiting(outfeed.recv_async()));

        gate.open();
        assert_eq!(received(outfeed.recv()), 1);
        block_on(third)?;
        results.close();
        assert_refused(results.send(&value), Code::FailedPrecondition, &["closed"]);
        assert_eq!(received(outfeed.recv_timeout(Duration::MAX)), 2);
        assert_eq!(received(block_on(outfeed.recv_async())), 3);
        assert!(outfeed.try_recv()?.is_none());
        Ok(())
    }

    fn an_item_arrives_while_later_work_is_stalled(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let (results, outfeed) = OutfeedManager::open(&device, QueueOptions::new());
        let stream = device.create_stream()?;
        results.send(&upload(&stream, &number(1))?)?;
        let _gate = stall(rig, &stream);
        results.send(&upload(&stream, &number(2))?)?;
        assert_eq!(received(outfeed.recv()), 1);
        Ok(())
    }

    #[with(devices(2))]
    fn a_view_is_sent_in_the_order_of_its_own_stream(rig: &Rig) -> Result<()> {
        let site = Site::with_devices(rig, 2);
        let (results, outfeed) = OutfeedManager::open(&site.device, QueueOptions::new());
        let (stream, elsewhere) = (site.device.create_stream()?, site.backend().borrow_stream(1)?);
        let mut buffer = stream.zeros::<u32>(3)?;
        for (stream, text, cause) in [
            (&stream, "u32[2]", "3 elements of u32 are no u32[2]"),
            (&stream, "f32[3]", "are no f32[3]"),
            (&stream, "(u32[3])", "are no (u32[3]"),
            (&*elsewhere, "u32[3]", "another device"),
        ] {
            let sent = results.send_on(stream, &buffer, &shape(text));
            assert_refused(sent, Code::InvalidArgument, &[cause]);
        }

        site.device.download_allocator().warm_up(1 << 16)?;
        let gate = stall(rig, &stream);
        for value in 1..=2 {
            stream.fill(&mut buffer, value)?;
            results.send_on(&stream, buffer.view(2..)?, &scalar())?;
        }
        assert_refused(outfeed.try_recv(), Code::Unavailable, &[]);
        gate.open();
        assert_eq!([received(outfeed.recv()), received(outfeed.recv())], [1, 2]);
        Ok(())
    }

    #[with(devices(2))]
    fn a_mismatch_is_told_to_the_side_that_made_it_and_loses_nothing(rig: &Rig) -> Result<()> {
        let site = Site::with_devices(rig, 2);
        let (results, outfeed) = OutfeedManager::open(&site.device, QueueOptions::new());
        let elsewhere = upload(&*site.backend().borrow_stream(1)?, &number(1))?;
        let stream = site.device.create_stream()?;
        let unwritten = DeviceValue::allocate(&stream, &scalar())?;
        for _ in 0..9 {
            assert_refused(
                results.try_send(&elsewhere),
                Code::InvalidArgument,
                &["another device"],
            );
            assert_refused(results.try_send(&unwritten), Code::FailedPrecondition, &[]);
        }
        results.send(&upload(&stream, &number(2))?)?;
        let refused = outfeed.clone().expecting(shape("(u32[])")).recv();
        assert_refused(refused, Code::InvalidArgument, &["holds u32[]", "(u32[])"]);
        assert_eq!(received(outfeed.recv()), 2);
        Ok(())
    }

    fn a_value_whose_writer_is_known_to_have_failed_fails_the_feed(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let (results, outfeed) = OutfeedManager::open(&device, QueueOptions::new());
        let stream = device.create_stream()?;
        let mut value = upload(&stream, &number(1))?;
        let gate = stall(rig, &stream);
        fault(rig.kernels(0), &stream)?;
        add_to(rig.kernels(0), &stream, &mut value, 1)?;
        gate.open();
        let first = stream.block_host_until_done().unwrap_err();
        assert_fails_with(results.send(&value), &first);
        assert_fails_with(outfeed.try_recv(), &first);
        Ok(())
    }
);
