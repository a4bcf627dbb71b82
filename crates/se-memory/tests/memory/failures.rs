//! Who learns of a failure, when, and who is spared.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use se_memory::allocator::AllocatorOptions;
use se_memory::{Code, Device, DeviceOptions, Error, HostKernel, LaunchDims, Result, Stream};
use test_support::{Rig, eventually, on_every_platform, on_host};

use crate::support::*;

on_every_platform!(
    fn a_fault_gives_every_waiter_the_first_error_and_every_drop_is_quiet(rig: &Rig) -> Result<()> {
        let [stream, other] = streams(&device(rig));
        let (mut x, mut y) = (stream.upload(&[1u32; 4])?, other.allocate(4)?);
        let mut temporary = stream.temporaries().allocate_array::<u32>(4)?;
        let gate = stall(rig, &stream);
        fault(rig, &stream)?;
        add_constant(rig, &stream, &mut x, 1)?;
        stream.fill(&mut temporary, 0)?;
        other.copy(&x, &mut y)?;
        let (pinned, event) = (stream.download_pinned(&x)?, stream.record_event()?);
        let (tell, told) = mpsc::channel();
        stream.on_complete(move |status| tell.send(status).map_err(Error::other))?;

        let outcomes = thread::scope(|scope| {
            let waiters = [
                scope.spawn(|| stream.block_host_until_done()),
                scope.spawn(|| other.block_host_until_done()),
                scope.spawn(|| event.wait()),
                scope.spawn(|| run(event.clone())),
                scope.spawn(|| run(stream.done())),
                scope.spawn(|| run(y.ready())),
                scope.spawn(|| pinned.as_slice().map(drop)),
            ];
            gate.open();
            waiters.map(|waiter| waiter.join().unwrap())
        });
        let first = stream.health().unwrap_err();
        assert_eq!(first.code(), Code::Internal);
        assert!(first.to_string().contains(if rig.is_host() { "`fault`" } else { "has failed" }));
        outcomes.into_iter().for_each(|outcome| assert_fails_with(outcome, &first));
        assert_fails_with(told.recv().unwrap(), &first);
        assert_fails_with(event.is_complete(), &first);
        assert_fails_with(stream.record_event()?.wait(), &first);
        assert_fails_with(stream.download(&x), &first);
        Ok(())
    }

    fn a_failed_stream_stays_failed_and_tells_each_submitter(rig: &Rig) -> Result<()> {
        let [stream, other] = streams(&device(rig));
        let (mut x, mut y) = (stream.zeros::<u32>(2)?, stream.zeros::<u32>(2)?);
        let first = fail_by_callback(&stream);
        assert_fails_with(stream.fill(&mut x, 1), &first);
        assert_fails_with(stream.copy(&x, &mut y), &first);
        assert_fails_with(stream.write(&[1, 2], &mut x), &first);
        assert_fails_with(stream.download(&x), &first);
        assert_fails_with(launch_empty(rig, &stream), &first);
        assert_fails_with(stream.on_complete(|_| Ok(())), &first);
        assert_fails_with(stream.wait_for(&other), &first);
        assert_fails_with(stream.record_event()?.wait(), &first);
        assert_fails_with(run(stream.done()), &first);
        assert_fails_with(stream.block_host_until_done(), &first);
        assert_fails_with(stream.is_idle(), &first);
        assert_eq!(other.download(&x)?, [0, 0], "what it finished before is good");
        Ok(())
    }

    fn a_wait_gives_the_failure_only_once_the_stream_has_stopped(rig: &Rig) -> Result<()> {
        let [stream, failed] = streams(&device(rig));
        let first = fail_by_callback(&failed);
        let mut x = stream.allocate(2)?;
        let gate = stall(rig, &stream);
        iota(rig, &stream, &mut x, 3)?;
        assert_fails_with(stream.wait_for(&failed), &first);
        assert_fails_with(stream.health(), &first);
        assert!(!stream.is_idle()? && !stream.record_event()?.is_complete()?);
        let mut done = Box::pin(stream.done());
        assert!(poll(done.as_mut(), &waker(|| ())).is_pending());
        gate.open();
        assert_fails_with(run(done), &first);
        run(x.ready())
    }

    fn waiting_for_a_failed_streams_event_fails_the_waiter(rig: &Rig) -> Result<()> {
        let [failed, waiter] = streams(&device(rig));
        let first = fail_by_callback(&failed);
        assert_fails_with(waiter.wait_event(&failed.record_event()?), &first);
        assert_fails_with(waiter.block_host_until_done(), &first);
        Ok(())
    }

    fn waiting_for_a_stream_that_fails_later_fails_the_waiter(rig: &Rig) -> Result<()> {
        let [failing, waiter] = streams(&device(rig));
        let gate = stall(rig, &failing);
        fault(rig, &failing)?;
        waiter.wait_for(&failing)?;
        gate.open();
        assert_fails_with(
            waiter.block_host_until_done(),
            &failing.block_host_until_done().unwrap_err(),
        );
        Ok(())
    }

    fn a_host_functions_failure_reaches_only_readers_of_later_work(rig: &Rig) -> Result<()> {
        let [failing, spared, spoiled] = streams(&device(rig));
        let gate = stall(rig, &failing);
        let before = new_iota(rig, &failing, 1, 2)?;
        let error = Error::new(Code::Aborted, "disk full");
        let theirs = error.clone();
        // SAFETY: the function touches nothing, and calls no driver.
        unsafe { failing.foreign((), |raw, _| raw.call_host(|_| Err(theirs))) }?;
        let after = new_iota(rig, &failing, 3, 2)?;
        let (good, bad) = (spared.download_pinned(&before)?, spoiled.download_pinned(&after)?);
        gate.open();
        assert_fails_with(bad.as_slice(), &error);
        assert_eq!(good.as_slice()?, [1, 2]);
        Ok(())
    }

    #[with(devices(2))]
    fn a_refused_request_leaves_the_stream_and_its_buffers_as_they_were(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let [elsewhere] = streams(&Device::new(rig.executor(1).clone()));
        let (mut x, mut fresh) = (stream.upload(&[1u32, 2])?, stream.allocate::<u32>(2)?);
        let mut far = elsewhere.zeros::<u32>(2)?;
        let iota = &rig.kernels(0).iota;
        let huge = LaunchDims::new([1; 3], [2048, 1, 1]);
        // SAFETY: none of these is queued.
        let refusals = unsafe {
            [
                stream.launch(iota, ONE, (fresh.as_output(), 0u32)),
                stream.launch(iota, ONE, (x.as_output(), 0u64, 2u32)),
                stream.launch(iota, huge, (x.as_output(), 0u32, 2u32)),
                stream.launch(iota, ONE, (far.as_output(), 0u32, 2u32)),
                stream.fill(&mut far, 1),
                stream.copy(&x, &mut far),
                stream.download(&far).map(drop),
            ]
        };
        assert_eq!(refusals.map(code), [Code::InvalidArgument; 7]);
        assert_eq!(code(stream.download(&fresh)), Code::FailedPrecondition);
        assert_eq!((stream.download(&x)?, elsewhere.download(&far)?), (vec![1, 2], vec![0, 0]));
        Ok(())
    }
);

// A kernel's fault on CUDA loses the device, and leaves nothing on it to spare: see `device_loss`.
// Nor can a GPU kernel wait for a stream.
on_host!(
    fn a_kernel_that_waits_for_itself_is_told_so(rig: &Rig) -> Result<()> {
        let waits: [fn(&Stream, &Stream) -> Result<()>; 5] = [
            |own, _| own.block_host_until_done(),
            |own, _| own.record_event()?.wait(),
            |own, _| own.download(&own.zeros::<u32>(1)?).map(drop),
            |own, _| own.device().executor().synchronize(),
            |own, other| other.download(&own.zeros::<u32>(1)?).map(drop),
        ];
        for wait in waits {
            let [stream, other] = streams(&device(rig));
            let (own, gate) = (stream.clone(), stall(rig, &stream));
            stream.launch_host(&HostKernel::new("waiter", move || wait(&own, &other)), ONE, ())?;
            gate.open();
            let error = stream.block_host_until_done().unwrap_err();
            assert_eq!(error.code(), Code::FailedPrecondition);
            assert!(error.to_string().contains("waiting for its own stream"), "{error}");
        }
        Ok(())
    }

    #[with(seconds(300))]
    fn a_kernel_can_queue_on_its_own_stream_while_another_thread_waits_for_room(
        rig: &Rig,
    ) -> Result<()> {
        let [stream] = streams(&device(rig));
        let (own, queued) = (stream.clone(), Arc::new(AtomicUsize::new(0)));
        let seen = queued.clone();
        let kernel = HostKernel::new("queues", move || {
            assert!(eventually(|| seen.load(Ordering::Relaxed) > 65_000));
            (0..2000).try_for_each(|_| own.zeros::<u32>(1).map(drop))
        });
        stream.launch_host(&kernel, ONE, ())?;
        for _ in 0..70_000 {
            launch_empty(rig, &stream)?;
            queued.fetch_add(1, Ordering::Relaxed);
        }
        stream.block_host_until_done()
    }

    fn a_kernels_error_that_holds_a_buffer_does_not_keep_it_for_ever(rig: &Rig) -> Result<()> {
        #[derive(Debug, thiserror::Error)]
        #[error("with a buffer")]
        struct Holder(se_memory::DeviceBuffer<u32>);

        let device = device(rig);
        let [stream] = streams(&device);
        let held = std::sync::Mutex::new(Some(stream.zeros::<u32>(1)?));
        let kernel = move || Err(Error::other(Holder(held.lock().unwrap().take().unwrap())));
        stream.launch_host(&HostKernel::new("fails", kernel), ONE, ())?;
        assert!(stream.block_host_until_done().unwrap_err().detail::<Holder>().is_some());
        drop(stream);
        assert!(eventually(|| device.allocator().stats().live_bytes == 0));
        Ok(())
    }

    fn a_refused_request_does_not_inherit_its_inputs_failure(rig: &Rig) -> Result<()> {
        let [failing, failed, reader] = streams(&device(rig));
        let [(gate, doomed), (opens, spoiled)] = [&failing, &failed].map(|stream| {
            let gate = stall(rig, stream);
            fault(rig, stream).unwrap();
            (gate, stream.zeros::<u32>(1).unwrap())
        });
        opens.open();
        failed.block_host_until_done().unwrap_err();
        let takes_nothing = HostKernel::new("takes nothing", || ());
        assert_eq!(code(reader.launch_host(&takes_nothing, ONE, &doomed)), Code::InvalidArgument);
        assert_eq!(
            code(add(rig, &reader, &doomed, &spoiled, &mut reader.allocate(1)?)),
            Code::Internal
        );
        gate.open();
        reader.block_host_until_done()
    }

    #[with(devices(2))]
    fn another_devices_failure_spares_what_was_read_before_it(rig: &Rig) -> Result<()> {
        let ([failing], [reader]) = (streams(&device(rig)), streams(&warm_device(rig, 1)));
        let (mut early, mut late) = (reader.allocate(2)?, reader.allocate(2)?);
        let gate = stall(rig, &failing);
        reader.copy(&new_iota(rig, &failing, 1, 2)?, &mut early)?;
        fault(rig, &failing)?;
        reader.copy(&new_iota(rig, &failing, 3, 2)?, &mut late)?;
        gate.open();
        // The failure becomes known, and nothing of that stream settles.
        assert!(eventually(|| launch_empty(rig, &failing).is_err()));
        assert_eq!(code(reader.block_host_until_done()), Code::Internal);
        assert_eq!(code(run(late.ready())), Code::Internal);
        run(early.ready())
    }

    fn a_kernel_may_wait_for_a_stream_that_does_not_need_it(rig: &Rig) -> Result<()> {
        let [stream, other] = streams(&device(rig));
        let (gate, (entered, has_entered)) = (stall(rig, &other), mpsc::channel());
        let waiter = HostKernel::new("waiter", move || {
            entered.send(()).map_err(Error::other)?;
            other.block_host_until_done()
        });
        stream.launch_host(&waiter, ONE, ())?;
        has_entered.recv().unwrap();
        gate.open();
        stream.block_host_until_done()
    }

    fn a_kernel_never_sees_what_a_failed_writer_left(rig: &Rig) -> Result<()> {
        let [failing, reader] = streams(&device(rig));
        let (gate, (saw, seen)) = (stall(rig, &failing), mpsc::channel());
        fault(rig, &failing)?;
        let x = failing.zeros::<u32>(1)?;
        reader.launch_host(
            &HostKernel::new("spy", move |x: &[u32]| saw.send(x[0]).unwrap()),
            ONE,
            &x,
        )?;
        gate.open();
        assert_eq!(code(reader.block_host_until_done()), Code::Internal);
        assert!(seen.try_recv().is_err());
        Ok(())
    }

    fn a_failed_write_reaches_readers_of_readers(rig: &Rig) -> Result<()> {
        let [failing, first, second, late] = streams(&device(rig));
        let [mut x, mut y, mut z] = [(); 3].map(|()| failing.allocate::<u32>(2).unwrap());
        let broken = HostKernel::new("broken", |_: &mut [u32]| -> Result<()> {
            Err(Error::new(Code::OutOfRange, "row 7"))
        });
        let gate = stall(rig, &failing);
        failing.launch_host(&broken, ONE, x.as_output())?;
        first.copy(&x, &mut y)?;
        second.copy(&y, &mut z)?;
        gate.open();
        let error = run(z.ready()).unwrap_err();
        assert_eq!(
            (error.code(), &*error.to_string()),
            (Code::OutOfRange, "kernel `broken`: row 7")
        );

        let rest = z.split_off(1)?;
        assert_fails_with(late.download(&rest), &error);
        assert_fails_with(add_constant(rig, &late, &mut z, 1), &error);
        assert_fails_with(run(x.ready()), &error);
        assert_fails_with(late.fill(x.view_mut(..1)?, 0), &error);
        late.block_host_until_done()
    }

    fn a_failure_spares_earlier_results_inputs_and_overwriters(rig: &Rig) -> Result<()> {
        let [failing, other] = streams(&device(rig));
        let mut input = other.upload(&[1u32, 2])?;
        let gate = stall(rig, &failing);
        let (earlier, before) = (new_iota(rig, &failing, 5, 2)?, failing.record_event()?);
        fault(rig, &failing)?;
        let mut spoiled = failing.allocate(2)?;
        failing.copy(&input, &mut spoiled)?;
        add_constant(rig, &other, &mut input, 1)?;
        let copy = other.download_pinned(&earlier)?;
        other.fill(&mut spoiled, 9)?;
        gate.open();

        failing.block_host_until_done().unwrap_err();
        before.wait()?;
        assert_eq!((copy.as_slice()?, &other.download(&earlier)?[..]), (&[5, 6][..], &[5, 6][..]));
        assert_eq!((other.download(&input)?, other.download(&spoiled)?), (vec![2, 3], vec![9, 9]));
        Ok(())
    }

    fn a_wait_for_order_alone_does_not_hide_a_failed_write(rig: &Rig) -> Result<()> {
        let [failing, other] = streams(&device(rig));
        let mut input = other.upload(&[1u32, 2])?;
        let mut spoiled = other.zeros(2)?;
        let gate = stall(rig, &failing);
        fault(rig, &failing)?;
        failing.copy(&input, &mut spoiled)?;
        other.fill(&mut input, 0)?;
        let copy = other.download_pinned(&spoiled)?;
        gate.open();
        assert_eq!(code(copy.as_slice()), Code::Internal);
        Ok(())
    }

    fn a_write_in_pieces_mends_what_a_failed_write_spoiled(rig: &Rig) -> Result<()> {
        let options = DeviceOptions::new().pinned(AllocatorOptions::new().limit(4 << 10));
        let [failing, other] = streams(&Device::with_options(rig.executor(0).clone(), options));
        let gate = stall(rig, &failing);
        fault(rig, &failing)?;
        let mut x = failing.zeros::<u32>(2000)?;
        gate.open();
        run(x.ready()).unwrap_err();
        other.write(&counting(0, 2000), &mut x)?;
        assert_eq!(other.download(&x)?, counting(0, 2000));
        Ok(())
    }

    fn a_rejoined_buffer_fails_only_if_a_readable_part_did(rig: &Rig) -> Result<()> {
        let [failing, other] = streams(&device(rig));
        let (mut x, mut y) = (other.allocate::<u32>(4)?, other.zeros::<u32>(4)?);
        let mut y_rest = y.split_off(2)?;
        let gate = stall(rig, &failing);
        fault(rig, &failing)?;
        failing.fill(x.view_mut(..2)?, 1)?;
        failing.fill(&mut y_rest, 1)?;
        gate.open();
        let error = failing.block_host_until_done().unwrap_err();

        let never_written = x.split_off(2)?;
        other.fill(&mut x, 5)?;
        x.unsplit(never_written)?;
        assert_eq!(other.download(x.view(..2)?)?, [5, 5]);
        y.unsplit(y_rest)?;
        assert_fails_with(other.download(&y), &error);
        Ok(())
    }

    fn memory_of_a_failed_stream_serves_the_next_user(rig: &Rig) -> Result<()> {
        let options = DeviceOptions::new().memory(AllocatorOptions::new().limit(4 << 10));
        let [failing, other] = streams(&Device::with_options(rig.executor(0).clone(), options));
        let gate = stall(rig, &failing);
        fault(rig, &failing)?;
        drop(failing.zeros::<u32>(1024)?);
        gate.open();
        assert_eq!(other.download(&new_iota(rig, &other, 0, 1024)?)?, counting(0, 1024));
        Ok(())
    }
);
