//! Marking points in streams, waiting for them and timing them.

use std::time::{Duration, Instant};

use se_platform::{Code, Result};
use test_support::{Rig, on_every_platform};

use crate::support::*;

on_every_platform!(
    fn an_event_is_pending_until_the_work_before_it_is_done(rig: &Rig) -> Result<()> {
        let stream = new_stream(rig, 0)?;
        let before = recorded(&stream)?;
        let gate = rig.stall(&stream);
        let after = recorded(&stream)?;
        before.synchronize()?;
        assert!(before.is_complete()? && !after.is_complete()?);
        gate.open();
        after.synchronize()?;
        assert!(after.is_complete()?);
        Ok(())
    }

    fn an_unrecorded_event_is_complete_and_orders_nothing(rig: &Rig) -> Result<()> {
        let (stream, event) = (new_stream(rig, 0)?, rig.executor(0).create_event()?);
        assert!(event.is_complete()?);
        event.synchronize()?;
        stream.wait_event(&event)?;
        stream.synchronize()
    }

    #[with(overtaking)]
    fn a_wait_keeps_its_point_when_the_event_is_reused_or_dropped(rig: &Rig) -> Result<()> {
        let (writer, reader, idle) =
            (new_stream(rig, 0)?, new_stream(rig, 0)?, new_stream(rig, 0)?);
        let memory = upload(&writer, &[0u32; 2])?;
        let gate = rig.stall(&writer);
        launch(&writer, &rig.kernels(0).iota, &[&memory], &[8, 2])?;
        let event = recorded(&writer)?;
        reader.wait_event(&event)?;
        idle.record(&event)?;
        event.synchronize()?;
        drop(event);
        launch(&reader, &rig.kernels(0).add_constant, &[&memory], &[100, 2])?;
        assert!(!reader.is_idle()?);
        gate.open();
        assert_eq!(download::<u32>(&reader, &memory)?, [108, 109]);
        Ok(())
    }

    #[with(overtaking)]
    fn a_wait_ignores_work_queued_after_the_event(rig: &Rig) -> Result<()> {
        let (first, second) = (new_stream(rig, 0)?, new_stream(rig, 0)?);
        launch(&first, &rig.kernels(0).empty, &[], &[])?;
        let event = recorded(&first)?;
        let _gate = rig.stall(&first);
        second.wait_event(&event)?;
        second.synchronize()
    }

    fn a_stream_may_wait_for_itself(rig: &Rig) -> Result<()> {
        let stream = new_stream(rig, 0)?;
        let gate = rig.stall(&stream);
        stream.wait_event(&recorded(&stream)?)?;
        gate.open();
        stream.synchronize()
    }

    fn timed_events_measure_the_work_between_them(rig: &Rig) -> Result<()> {
        const WORK: Duration = Duration::from_millis(20);
        let (device, stream) = (rig.executor(0), new_stream(rig, 0)?);
        let (start, end) = (device.create_timed_event()?, device.create_timed_event()?);
        refused(end.elapsed_since(&start), Code::FailedPrecondition, &["unrecorded"]);
        let began = Instant::now();
        stream.record(&start)?;
        start.synchronize()?;
        let gate = rig.stall(&stream);
        stream.record(&end)?;
        refused(end.elapsed_since(&start), Code::FailedPrecondition, &["pending"]);
        std::thread::sleep(WORK);
        gate.open();
        end.synchronize()?;
        let elapsed = end.elapsed_since(&start)?;
        assert!(WORK / 2 <= elapsed && elapsed <= began.elapsed() * 2, "{elapsed:?}");
        assert_eq!(start.elapsed_since(&end)?, Duration::ZERO);
        refused(recorded(&stream)?.elapsed_since(&start), Code::InvalidArgument, &["timed"]);
        Ok(())
    }
);
