//! Memory that is freed while streams still use it.

#[cfg(feature = "cuda")]
use std::collections::VecDeque;
use std::thread;

use se_memory::Result;
use test_support::cuda_sim::Mode;
use test_support::{on_every_platform, on_simulator};

use super::*;
use crate::support::*;

on_every_platform!(
    /// With room, one stream must pass the other's gate.
    #[with(simulator(|options| options.without_mode(Mode::SharedQueue)))]
    fn a_stalled_copy_of_a_dropped_buffer_delivers_the_old_bytes(rig: &Rig) -> Result<()> {
        // With room the new buffer goes elsewhere. Without, it follows the copy.
        for (limit, has_room) in [(MIB, true), (2048, false)] {
            let [a, b] = streams(&device_with(rig, limited(limit)));
            let (x, mut copy) = (new_iota(rig, &a, 7, 256)?, b.allocate(256)?);
            let (address, gate) = (x.address(), stall(rig, &b));
            b.copy(&x, &mut copy)?;
            drop(x);
            let overwritten = new_iota(rig, &a, 1000, 256)?;
            assert_eq!(overwritten.address() != address, has_room);
            if has_room {
                a.block_host_until_done()?;
            }
            gate.open();
            assert_eq!(b.download(&copy)?, counting(7, 256));
            assert_eq!(a.download(&overwritten)?, counting(1000, 256));
        }
        Ok(())
    }

    #[with(seeds(1), seconds(240))]
    fn allocating_launching_and_dropping_for_ever_costs_only_the_launches(rig: &Rig) -> Result<()> {
        const ROUNDS: u64 = 100_000;
        let device = device(rig);
        let [stream] = streams(&device);
        (0..4).try_for_each(|_| new_iota(rig, &stream, 0, 1).map(drop))?;
        rig.simulator().inspect(|lease| lease.reset_calls());
        (0..ROUNDS).try_for_each(|_| new_iota(rig, &stream, 0, 1).map(drop))?;
        assert_eq!(device.allocator().stats().maps, 1);
        if let Some(calls) = rig.simulator().map(|lease| lease.calls()) {
            let work: Vec<_> =
                calls.iter().filter(|(name, _)| *name != "cuCtxGetCurrent").collect();
            assert_eq!(work, [("cuLaunchKernel", ROUNDS)]);
        }
        stream.block_host_until_done()
    }

    #[with(seeds(2))]
    fn a_host_far_ahead_under_a_tight_limit_never_runs_out(rig: &Rig) -> Result<()> {
        const STEPS: u32 = 1000;
        let device = device_with(rig, limited(8 * MIB));
        let [producer, consumer] = streams(&device);
        let mut total = consumer.zeros::<u32>(4)?;
        for step in 0..STEPS {
            let len = (1 + step as usize * 7 % 11) * MIB / 16;
            let mut input = producer.allocate::<u32>(len)?;
            iota(rig, &producer, input.view_mut(..4)?, step)?;
            let mut sum = consumer.allocate(4)?;
            add(rig, &consumer, input.view(..4)?, &total, &mut sum)?;
            total = sum;
        }
        let expected = [0, 1, 2, 3].map(|offset| (0..STEPS).sum::<u32>() + offset * STEPS);
        assert_eq!(consumer.download(&total)?, expected);
        Ok(())
    }

    fn pages_are_not_moved_or_trimmed_from_under_queued_work(rig: &Rig) -> Result<()> {
        let device = device_with(rig, limited(3 * PAGE));
        let [stream] = streams(&device);
        let [mut early, mut kept] = [(); 2].map(|()| stream.allocate::<u32>(PAGE / 4).unwrap());
        let gate = stall(rig, &stream);
        iota(rig, &stream, early.view_mut(..4)?, 9)?;
        stream.copy(early.view(..4)?, kept.view_mut(..4)?)?;
        drop(early);
        assert_eq!(device.allocator().trim(), 0);
        thread::scope(|scope| {
            let large = scope.spawn(|| stream.allocate::<u8>(2 * PAGE));
            gate.open();
            large.join().expect("no panic")
        })?;
        assert_eq!(device.allocator().stats().unmaps, 1);
        assert_eq!(stream.download(kept.view(..4)?)?, counting(9, 4));
        Ok(())
    }

    #[with(seeds(1))]
    fn many_finished_streams_are_asked_although_no_request_needs_it(rig: &Rig) -> Result<()> {
        let device = device_with(rig, limited(PAGE));
        let many: [_; 70] = streams(&device);
        let mut buffers =
            many.iter().map(|it| it.allocate::<u32>(64)).collect::<Result<Vec<_>>>()?;
        many.iter().zip(&mut buffers).try_for_each(|(stream, buffer)| stream.fill(buffer, 1))?;
        let _kept = device.allocator().allocate(PAGE / 2, 1)?;
        drop(buffers);
        // This goes round the runtime, which learns nothing from it.
        rig.executor(0).synchronize()?;
        let pending_after = |refusals| {
            (0..refusals).for_each(|_| assert!(device.allocator().allocate(PAGE, 1).is_err()));
            device.allocator().stats().pending_bytes
        };
        assert_eq!([pending_after(1), pending_after(16)], [70 * 256, 0]);
        Ok(())
    }

    fn nothing_is_stranded_on_a_stream_that_nobody_waits_for(rig: &Rig) -> Result<()> {
        let device = device_with(rig, limited(PAGE));
        let [forgotten] = streams(&device);
        iota(rig, &forgotten, forgotten.allocate::<u32>(PAGE / 4)?.view_mut(..4)?, 0)?;
        drop(device.allocator().allocate(PAGE, 256)?);
        assert_eq!(device.trim(), PAGE);
        Ok(())
    }
);

on_simulator!(
    fn a_pipeline_of_small_buffers_stays_small_and_seldom_polls(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let [producer, consumer] = streams(&device);
        let (mut sum, mut in_flight) = (consumer.allocate(4)?, VecDeque::new());
        for step in 0..500 {
            let mut input = producer.allocate::<u32>(16 << 10)?;
            iota(rig, &producer, input.view_mut(..4)?, step)?;
            add(rig, &consumer, input.view(..4)?, input.view(..4)?, &mut sum)?;
            in_flight.push_back(consumer.record_event()?);
            in_flight
                .drain(..in_flight.len().saturating_sub(4))
                .try_for_each(|event| event.wait())?;
        }
        assert_eq!(device.allocator().stats().peak_reserved_bytes, PAGE);
        assert!(rig.lease().calls().count("cuEventQuery") < 50);
        Ok(())
    }

    #[with(simulator(|options| options.virtual_memory(false)))]
    fn a_device_without_pages_grows_by_regions(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let [stream] = streams(&device);
        assert_eq!(stream.download(&new_iota(rig, &stream, 1, 8)?)?, counting(1, 8));
        assert_eq!(device.allocator().snapshot().segments[0].page_size, None);
        Ok(())
    }
);
