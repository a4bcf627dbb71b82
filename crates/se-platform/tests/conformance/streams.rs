//! Order within a stream and between streams.

use std::sync::mpsc;

use se_platform::{DeviceMemory, Priority, Result};
use test_support::{Rig, on_every_platform};

use crate::support::*;

on_every_platform!(
    fn work_runs_in_order_after_submitting_has_returned(rig: &Rig) -> Result<()> {
        let (stream, kernels) = (new_stream(rig, 0)?, rig.kernels(0));
        let (a, b) = (rig.executor(0).allocate(12)?, rig.executor(0).allocate(12)?);
        assert!(stream.is_idle()?);
        let gate = rig.stall(&stream);
        launch(&stream, &kernels.iota, &[&a], &[1, 3])?;
        launch(&stream, &kernels.copy, &[&a, &b], &[3])?;
        launch(&stream, &kernels.add_constant, &[&a], &[10, 3])?;
        assert!(!stream.is_idle()?);
        gate.open();
        stream.synchronize()?;
        assert!(stream.is_idle()?);
        assert_eq!(download::<u32>(&stream, &a)?, [11, 12, 13]);
        assert_eq!(download::<u32>(&stream, &b)?, [1, 2, 3]);
        Ok(())
    }

    #[with(overtaking)]
    fn a_stalled_stream_holds_up_no_other_of_any_priority(rig: &Rig) -> Result<()> {
        let priorities = [Priority::Normal, Priority::High, Priority::Highest];
        let streams = priorities.map(|priority| rig.executor(0).create_stream(priority).unwrap());
        let memory = upload(&streams[0], &[0u32])?;
        for (index, stalled) in streams.iter().enumerate() {
            let gate = rig.stall(stalled);
            let free = &streams[(index + 1) % 3];
            launch(free, &rig.kernels(0).add_constant, &[&memory], &[1, 1])?;
            free.synchronize()?;
            assert!(!stalled.is_idle()?);
            gate.open();
        }
        assert_eq!(download::<u32>(&streams[0], &memory)?, [3]);
        Ok(())
    }

    fn a_dropped_stream_does_not_wait_and_its_work_still_runs(rig: &Rig) -> Result<()> {
        let (stream, memory) = (new_stream(rig, 0)?, rig.executor(0).allocate(8)?);
        let gate = rig.stall(&stream);
        launch(&stream, &rig.kernels(0).iota, &[&memory], &[5, 2])?;
        let (done, heard) = mpsc::channel();
        unsafe {
            stream.call_host(move |status| done.send(status).map_err(se_platform::Error::other))
        }?;
        drop(stream);
        assert!(heard.try_recv().is_err());
        gate.open();
        rig.executor(0).synchronize()?;
        heard.try_recv().expect("the device waited for the dropped stream")?;
        assert_eq!(download::<u32>(&new_stream(rig, 0)?, &memory)?, [5, 6]);
        Ok(())
    }

    fn many_threads_share_one_stream(rig: &Rig) -> Result<()> {
        let stream = new_stream(rig, 0)?;
        let memory = upload(&stream, &[0u32])?;
        let add = || {
            (0..50).try_for_each(|_| {
                launch(&stream, &rig.kernels(0).add_constant, &[&memory], &[1, 1])
            })?;
            stream.synchronize()
        };
        std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(add)).into_iter().try_for_each(|t| t.join().unwrap())
        })?;
        assert_eq!(download::<u32>(&stream, &memory)?, [200]);
        Ok(())
    }
);

test_support::on_host!(
    fn a_short_copy_is_made_at_once_unless_its_stream_is_busy_or_has_failed(
        rig: &Rig,
    ) -> Result<()> {
        let (stream, reader) = (new_stream(rig, 0)?, new_stream(rig, 0)?);
        let (one, two, to) =
            (upload(&stream, &[1u32])?, upload(&stream, &[2u32])?, upload(&stream, &[0u32])?);
        let copy = |from: &DeviceMemory| unsafe {
            stream.copy_from_device(rig.executor(0), from.address(), to.address(), 4)
        };
        copy(&one)?;
        assert!(stream.is_idle()?);
        assert_eq!(download::<u32>(&reader, &to)?, [1]);

        let gate = rig.stall(&stream);
        copy(&two)?;
        assert_eq!(download::<u32>(&reader, &to)?, [1]);
        fail_with(&stream, "spoilt")?;
        gate.open();
        assert!(stream.synchronize().is_err());
        assert!(copy(&one).is_err());
        assert_eq!(download::<u32>(&reader, &to)?, [2]);
        Ok(())
    }

    /// Twice as many operations as the queue holds at once.
    fn a_long_queue_loses_nothing(rig: &Rig) -> Result<()> {
        let stream = new_stream(rig, 0)?;
        let memory = upload(&stream, &[0u32])?;
        let mut gate = Some(rig.stall(&stream));
        for submitted in 0..140_000 {
            gate.take_if(|_| submitted == 65_000);
            launch(&stream, &rig.kernels(0).add_constant, &[&memory], &[1, 1])?;
        }
        assert_eq!(download::<u32>(&stream, &memory)?, [140_000]);
        Ok(())
    }
);
