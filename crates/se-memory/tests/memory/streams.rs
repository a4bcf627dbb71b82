//! Order within and between streams, events, and dropping a stream.

use std::thread;
use std::time::Duration;

use se_memory::{Code, Device, Priority, Result};
use test_support::{Rig, eventually, on_every_platform};

use crate::support::*;

on_every_platform!(
    fn work_runs_in_order_and_submitting_does_not_wait(rig: &Rig) -> Result<()> {
        let stream = device(rig).create_stream_with_priority(Priority::Highest)?;
        stream.health()?;
        let mut x = stream.upload(&[0u32; 4])?;
        let gate = stall(rig, &stream);
        add_constant(rig, &stream, &mut x, 100)?;
        iota(rig, &stream, &mut x, 1)?;
        stream.fill(x.view_mut(2..)?, 7)?;
        add_constant(rig, &stream, &mut x, 10)?;
        assert!(!stream.is_idle()?);
        gate.open();
        stream.block_host_until_done()?;
        assert!(stream.is_idle()?);
        assert_eq!(stream.download(&x)?, [11, 12, 17, 17]);
        Ok(())
    }

    #[with(overtaking)]
    fn a_stalled_stream_does_not_hold_up_another(rig: &Rig) -> Result<()> {
        let [stalled, free] = streams(&device(rig));
        let x = free.upload(&[1u32, 2])?;
        free.download(&x)?;
        let _gate = stall(rig, &stalled);
        assert_eq!(free.download(&x)?, [1, 2]);
        assert!(!stalled.is_idle()?);
        Ok(())
    }

    fn waiting_for_a_stream_covers_only_its_present_work(rig: &Rig) -> Result<()> {
        let [a, b] = streams(&device(rig));
        let present = stall(rig, &b);
        a.wait_for(&b)?;
        let _later = stall(rig, &b);
        assert!(!a.is_idle()?);
        present.open();
        a.block_host_until_done()?;
        assert!(!b.is_idle()?);
        Ok(())
    }

    fn streams_may_wait_for_themselves_and_for_each_other(rig: &Rig) -> Result<()> {
        let [a, b] = streams(&device(rig));
        let gate = stall(rig, &a);
        a.wait_for(&a)?;
        a.wait_event(&a.record_event()?)?;
        thread::scope(|scope| {
            for (one, other) in [(&a, &b), (&b, &a)] {
                scope.spawn(move || (0..50).try_for_each(|_| one.wait_for(other)).unwrap());
            }
        });
        assert!(!b.is_idle()?);
        gate.open();
        a.block_host_until_done().and(b.block_host_until_done())
    }

    #[with(overtaking)]
    fn an_event_marks_a_point_and_may_be_dropped_while_waited_for(rig: &Rig) -> Result<()> {
        let [a, b] = streams(&device(rig));
        assert!(a.record_event()?.is_complete()?);
        let gate = stall(rig, &a);
        let event = a.record_event()?;
        assert!(!event.is_complete()?);
        assert_eq!(code(event.wait_timeout(Duration::from_millis(1))), Code::DeadlineExceeded);
        b.wait_event(&event)?;
        drop(event);
        let _later = stall(rig, &a);
        // Enough of them for the dropped one to be recorded again.
        for _ in 0..50 {
            launch_empty(rig, &a)?;
            a.record_event()?;
        }
        assert!(!b.is_idle()?);
        gate.open();
        b.record_event()?.wait_timeout(Duration::MAX)
    }

    fn an_event_that_is_held_is_not_delayed_by_later_ones(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let gate = stall(rig, &stream);
        let event = stream.record_event()?;
        let _later = stall(rig, &stream);
        for _ in 0..50 {
            launch_empty(rig, &stream)?;
            stream.record_event()?;
        }
        gate.open();
        event.wait()?;
        assert!(event.is_complete()? && !stream.is_idle()?);
        Ok(())
    }

    fn timed_events_measure_the_work_between_them(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let untimed = stream.record_event()?;
        let start = stream.record_timed_event()?;
        let _x = new_iota(rig, &stream, 0, 2000)?;
        let end = stream.record_timed_event()?;
        assert!(end.elapsed_since(&start)? > Duration::ZERO);
        assert_eq!(code(end.elapsed_since(&untimed)), Code::InvalidArgument);
        Ok(())
    }

    fn dropping_a_stream_does_not_wait_and_its_work_still_runs(rig: &Rig) -> Result<()> {
        let [dropped, other] = streams(&device(rig));
        let mut x = dropped.allocate(3)?;
        let gate = stall(rig, &dropped);
        iota(rig, &dropped, &mut x, 5)?;
        let event = dropped.record_event()?;
        drop(dropped);
        add_constant(rig, &other, &mut x, 1)?;
        assert!(!event.is_complete()? && !other.is_idle()?);
        gate.open();
        assert_eq!(other.download(&x)?, [6, 7, 8]);
        event.wait()
    }

    fn everything_may_be_dropped_with_work_queued(rig: &Rig) -> Result<()> {
        let free = rig.executor(0).free_memory()?;
        let [stream] = streams(&device(rig));
        let mut x = stream.upload(&[1u32; 64])?;
        let gate = stall(rig, &stream);
        add_constant(rig, &stream, &mut x, 1)?;
        drop((stream, x));
        assert!(rig.executor(0).free_memory()? < free);
        gate.open();
        assert!(eventually(|| rig.executor(0).free_memory().unwrap() >= free));
        Ok(())
    }

    #[with(devices(2))]
    fn devices_interleave_on_one_thread_and_end_on_another(rig: &Rig) -> Result<()> {
        let [[a], [b]] = [0, 1].map(|index| streams(&Device::new(rig.executor(index).clone())));
        let (mut x, mut y) = (a.upload(&[1u32, 2])?, b.upload(&[3u32, 4])?);
        for _ in 0..3 {
            add_constant(rig, &a, &mut x, 1)?;
            add_constant(rig, &b, &mut y, 10)?;
        }
        let on_fresh_thread = move || {
            add_constant(rig, &a, &mut x, 1)?;
            assert_eq!((b.download(&y)?, a.download(&x)?), (vec![33, 34], vec![5, 6]));
            Ok(())
        };
        thread::scope(|scope| scope.spawn(on_fresh_thread).join().unwrap())
    }

    fn threads_share_a_stream_and_its_weights(rig: &Rig) -> Result<()> {
        let [loader, shared] = streams(&device(rig));
        let weights = loader.upload(&counting(0, 8))?;
        let work = |thread: u32| -> Result<()> {
            let mut total = shared.upload(&[thread; 8])?;
            for _ in 0..20 {
                let mut next = shared.allocate(8)?;
                add(rig, &shared, &weights, &total, &mut next)?;
                total = next;
            }
            let expected: Vec<_> = (0..8).map(|weight| thread + 20 * weight).collect();
            assert_eq!(shared.download(&total)?, expected);
            Ok(())
        };
        thread::scope(|scope| {
            (0..4).for_each(|thread| drop(scope.spawn(move || work(thread).unwrap())));
        });
        Ok(())
    }
);
