//! Callbacks on a stream's completion thread.

use std::sync::mpsc;
use std::time::Duration;

use se_memory::{Code, Error, Event, PinnedBuffer, Result};
use test_support::{Rig, on_every_platform, on_host};

use crate::support::*;

on_every_platform!(
    fn callbacks_follow_their_work_in_order_and_a_host_wait_covers_them(rig: &Rig) -> Result<()> {
        let ([stream], (tell, told)) = (streams(&device(rig)), mpsc::channel());
        let gate = stall(rig, &stream);
        for index in 0..10 {
            launch_empty(rig, &stream)?;
            let (tell, work) = (tell.clone(), stream.record_event()?);
            stream.on_complete(move |status| {
                tell.send((index, work.is_complete()?)).unwrap();
                status
            })?;
        }
        assert!(told.try_recv().is_err());
        gate.open();
        stream.block_host_until_done()?;
        assert!(told.try_iter().eq((0..10).map(|index| (index, true))));
        Ok(())
    }

    fn a_slow_callback_holds_back_waits_for_the_stream_but_not_its_work(rig: &Rig) -> Result<()> {
        let ([stream], (finish, told)) = (streams(&device(rig)), mpsc::channel());
        stream.on_complete(move |_| told.recv().map_err(Error::other))?;
        assert_eq!(stream.download(&new_iota(rig, &stream, 1, 2)?)?, [1, 2]);
        assert!(!stream.is_idle()?);
        let mut done = Box::pin(stream.done());
        assert!(poll(done.as_mut(), &waker(|| ())).is_pending());
        finish.send(()).unwrap();
        run(done)
    }

    fn a_callback_is_not_delayed_by_later_stalled_work(rig: &Rig) -> Result<()> {
        let ([stream], (tell, told)) = (streams(&device(rig)), mpsc::channel());
        let gate = stall(rig, &stream);
        for _ in 0..3 {
            launch_empty(rig, &stream)?;
            let tell = tell.clone();
            stream.on_complete(move |_| tell.send(()).map_err(Error::other))?;
        }
        let _later = stall(rig, &stream);
        for _ in 0..50 {
            launch_empty(rig, &stream)?;
            stream.record_event()?;
        }
        gate.open();
        assert_eq!(told.iter().take(3).count(), 3);
        Ok(())
    }

    fn the_first_failed_callback_gives_the_error_and_later_ones_are_told(rig: &Rig) -> Result<()> {
        let ([stream, other], (tell, told)) = (streams(&device(rig)), mpsc::channel());
        let mut x = stream.allocate(2)?;
        let (gate, first) = (stall(rig, &stream), Error::new(Code::OutOfRange, "row 7"));
        let error = first.clone();
        stream.on_complete(|_| Err(error))?;
        iota(rig, &stream, &mut x, 1)?;
        stream.on_complete(move |status| {
            tell.send(status).unwrap();
            Err(Error::new(Code::Unknown, "the second"))
        })?;
        gate.open();
        assert_fails_with(stream.block_host_until_done(), &first);
        assert_fails_with(told.try_recv().unwrap(), &first);
        assert_eq!(other.download(&x)?, [1, 2], "work queued behind it still ran");
        Ok(())
    }

    fn a_panicking_callback_fails_its_stream_and_not_its_thread(rig: &Rig) -> Result<()> {
        let ([stream], (tell, told)) = (streams(&device(rig)), mpsc::channel());
        let gate = stall(rig, &stream);
        stream.on_complete(|_| panic!("out of tea"))?;
        stream.on_complete(|_| std::panic::panic_any(OnDrop(|| panic!("so does the payload"))))?;
        stream.on_complete(move |status| tell.send(status).map_err(Error::other))?;
        gate.open();
        let error = stream.block_host_until_done().unwrap_err();
        assert_eq!(error.to_string(), "a stream callback panicked: out of tea");
        assert_fails_with(told.try_recv().unwrap(), &error);
        Ok(())
    }

    fn a_callback_may_use_and_wait_for_its_own_stream(rig: &Rig) -> Result<()> {
        let ([stream], (tell, told)) = (streams(&device(rig)), mpsc::channel());
        let ((give, given), own) = (mpsc::channel::<Event>(), stream.clone());
        let entered = tell.clone();
        stream.on_complete(move |_| {
            let later = given.recv().unwrap();
            assert!(!later.is_complete()?);
            entered.send(vec![]).unwrap();
            later.wait_timeout(Duration::MAX)?;
            let values = own.download(&own.upload(&[1u32, 2])?)?;
            own.block_host_until_done()?;
            run(own.done())?;
            own.on_complete(move |_| tell.send(values).map_err(Error::other))
        })?;
        let gate = stall(rig, &stream);
        give.send(stream.record_event()?).unwrap();
        told.recv().unwrap();
        gate.open();
        // The callback now holds the last handle.
        drop(stream);
        assert_eq!(told.recv().unwrap(), [1, 2]);
        Ok(())
    }

    fn what_a_callback_captures_is_dropped_under_no_lock(rig: &Rig) -> Result<()> {
        let ([stream], (tell, told)) = (streams(&device(rig)), mpsc::channel());
        let add_callback = || {
            let (own, tell) = (stream.clone(), tell.clone());
            let capture = OnDrop(move || {
                let used = own.zeros::<u8>(1).and_then(|_| own.on_complete(|status| status));
                tell.send(used.is_ok()).unwrap();
            });
            stream.on_complete(move |_| {
                let _ = &capture;
                Ok(())
            })
        };
        add_callback()?;
        assert!(told.recv().unwrap());
        fail_by_callback(&stream);
        add_callback().unwrap_err();
        assert_eq!(told.try_recv(), Ok(false));
        Ok(())
    }

    fn an_error_that_wraps_a_buffer_lets_go_of_it_with_the_stream(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let [stream] = streams(&device);
        let (pinned, (send, gone)) =
            (stream.download_pinned(&stream.zeros::<u8>(1)?)?, mpsc::channel());
        drop(gone);
        stream.on_complete(move |_| send.send(pinned).map_err(Error::other))?;
        let error = stream.block_host_until_done().unwrap_err();
        assert!(error.detail::<mpsc::SendError<PinnedBuffer<u8>>>().is_some());
        let (event, bare) = (stream.record_event()?, Error::new(error.code(), &error));
        drop((error, stream));
        assert_eq!(device.download_allocator().stats().live_bytes, 0);
        assert_fails_with(event.wait(), &bare);
        Ok(())
    }

    fn callbacks_outlive_their_stream(rig: &Rig) -> Result<()> {
        let ([stream], (tell, told)) = (streams(&device(rig)), mpsc::channel());
        let gate = stall(rig, &stream);
        stream.on_complete(move |status| tell.send(status).map_err(Error::other))?;
        drop(stream);
        assert!(told.try_recv().is_err());
        gate.open();
        told.recv().unwrap()
    }
);

on_host!(
    fn a_callback_is_not_told_of_a_failure_that_came_after_it(rig: &Rig) -> Result<()> {
        let ([stream], (tell, told)) = (streams(&device(rig)), mpsc::channel());
        let (finish, finished) = mpsc::channel::<()>();
        stream.on_complete(move |_| finished.recv().map_err(Error::other))?;
        launch_empty(rig, &stream)?;
        stream.on_complete(move |status| tell.send(status).map_err(Error::other))?;
        fault(rig, &stream)?;
        stream.record_event()?.wait().unwrap_err();
        finish.send(()).unwrap();
        told.recv().unwrap()
    }
);
