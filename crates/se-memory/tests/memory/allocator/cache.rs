//! Caches as good neighbours: how far they grow, and when they shrink.

use std::pin::pin;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

#[cfg(feature = "cuda")]
use cudarc::driver::sys;
use se_memory::Result;
use test_support::{on_every_platform, on_simulator};

use super::*;
use crate::support::*;

fn hasty() -> AllocatorOptions {
    AllocatorOptions::new().release_after(Some(Duration::from_millis(5)))
}

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(50);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came true");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Lets a simulated device finish its work, which does not count as the host waiting for it.
fn let_the_device_run(rig: &Rig) {
    rig.simulator().inspect(|lease| lease.assert_clean());
}

on_every_platform!(
    #[with(memory(512 << 20))]
    fn a_host_that_runs_ahead_waits_before_it_fills_the_device(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let [producer, consumer] = streams(&device);
        let mut last = consumer.allocate::<u32>(1)?;
        // Growing behind a closed gate may block, so the pool already has its 64 MiB of slack.
        device.allocator().warm_up(70 * MIB)?;
        let (reserved, gate) = (device.allocator().stats().reserved_bytes, stall(rig, &consumer));
        let mut step = |mut input: se_memory::DeviceBuffer<u32>, number| {
            iota(rig, &producer, input.view_mut(..1)?, number)?;
            consumer.copy(input.view(..1)?, &mut last)
        };
        let next = || producer.allocate_async::<u32>(PAGE / 4);
        while let Poll::Ready(input) = poll(pin!(next()), Waker::noop()) {
            step(input?, 0)?;
            assert_eq!(device.allocator().stats().reserved_bytes, reserved);
        }
        assert!(device.allocator().stats().pending_bytes > 64 * MIB);
        gate.open();
        step(run(next())?, 0)?;
        (1..=300).try_for_each(|number| step(producer.allocate(PAGE / 4)?, number))?;
        assert_eq!(device.allocator().stats().peak_reserved_bytes, reserved);
        assert_eq!(consumer.download(&last)?, [300]);
        Ok(())
    }

    fn the_pinned_pool_makes_the_host_wait_too(rig: &Rig) -> Result<()> {
        let options = DeviceOptions::new().pinned(limited(128 * MIB).release_after(None));
        let device = Device::with_options(rig.executor(0).clone(), options);
        let [stream] = streams(&device);
        let mut last = stream.allocate::<u8>(1)?;
        let gate = stall(rig, &stream);
        while let Poll::Ready(staged) =
            poll(pin!(device.allocate_pinned_async::<u8>(PAGE)), Waker::noop())
        {
            let mut staged = staged?;
            staged.view_mut(..1)?.into_slice()?[0] = 7;
            stream.copy(staged.view(..1)?, &mut last)?;
        }
        let reserved = device.pinned_allocator().stats().reserved_bytes;
        assert!((16 * MIB..=32 * MIB).contains(&reserved), "{reserved}");
        gate.open();
        assert_eq!(stream.download(&last)?, [7]);
        Ok(())
    }

    #[with(memory(512 << 20), seeds(1))]
    fn with_default_options_another_library_gets_what_a_burst_took(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut burst = stream.allocate::<u32>(500 * MIB / 4)?;
        iota(rig, &stream, burst.view_mut(..4)?, 0)?;
        assert!(rig.executor(0).allocate(16 * MIB).is_err());
        drop(burst);
        let_the_device_run(rig);
        eventually(|| rig.executor(0).allocate(500 * MIB).is_ok());
        Ok(())
    }

    fn each_burst_goes_back_and_what_was_warmed_up_stays(rig: &Rig) -> Result<()> {
        let options = DeviceOptions::new().memory(hasty()).pinned(hasty()).downloads(hasty());
        let device = Device::with_options(rig.executor(0).clone(), options);
        for pool in [device.allocator(), device.pinned_allocator(), device.download_allocator()] {
            pool.warm_up(18 * MIB)?;
            for _ in 0..2 {
                drop((pool.allocate(18 * MIB, 1)?, pool.allocate(20 * MIB, 1)?));
                eventually(|| pool.stats().reserved_bytes <= 18 * MIB);
                assert_eq!(pool.stats().largest_free_bytes, 18 * MIB);
            }
            assert_eq!(pool.trim(), 18 * MIB);
        }
        Ok(())
    }

    fn memory_that_an_unwatched_stream_has_finished_with_serves_another(rig: &Rig) -> Result<()> {
        let device = device_with(rig, AllocatorOptions::new().release_after(None));
        let [first, second] = streams(&device);
        let mut filled = first.allocate::<u32>(200 * MIB / 4)?;
        first.fill(filled.view_mut(..4)?, 1)?;
        drop(filled);
        // This goes round the runtime, which learns nothing from it.
        rig.executor(0).synchronize()?;
        assert_eq!(device.allocator().stats().pending_bytes, 200 * MIB);
        let _again = second.allocate::<u32>(200 * MIB / 4)?;
        assert_eq!(device.allocator().stats().peak_reserved_bytes, 200 * MIB);
        Ok(())
    }
);

on_simulator!(
    /// Only CUDA has captures that a call on another thread can spoil.
    fn giving_memory_back_spoils_no_global_capture(rig: &Rig) -> Result<()> {
        let device = Device::with_options(
            rig.executor(0).clone(),
            DeviceOptions::new().memory(hasty()).pinned(hasty()),
        );
        let [stream] = streams(&device);
        let mut burst = (stream.allocate::<u32>(8 * MIB)?, device.allocate_pinned::<u8>(20 * MIB)?);
        iota(rig, &stream, burst.0.view_mut(..4)?, 0)?;
        let_the_device_run(rig);
        let theirs = rig.executor(0).create_stream(se_memory::Priority::Normal)?;
        let (handle, mut graph) = (theirs.native_handle().unwrap().cast(), std::ptr::null_mut());
        let global = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        // SAFETY: the stream is live, and nothing else uses it.
        unsafe { sys::cuStreamBeginCapture_v2(handle, global) }.result().unwrap();
        drop(burst);
        let pools = [device.allocator(), device.pinned_allocator()];
        eventually(|| pools.iter().all(|pool| pool.stats().unmaps > 0));
        // SAFETY: as above, and the graph is ours.
        unsafe {
            sys::cuStreamEndCapture(handle, &mut graph).result().unwrap();
            sys::cuGraphDestroy(graph).result().unwrap();
        }
        Ok(())
    }
);

#[test]
fn the_reclaiming_thread_keeps_nothing_alive() -> Result<()> {
    let source = FakeSource::new(PAGE);
    let patient = AllocatorOptions::new().release_after(Some(Duration::MAX));
    let allocator = BfcAllocator::new(source.clone(), patient);
    drop(allocator.allocate(100 * MIB, 1)?);
    drop(allocator);
    assert_eq!(source.state().held_bytes(), 0);
    Ok(())
}

#[test]
fn next_free_misses_no_free_after_the_call_and_sees_none_before() -> Result<()> {
    let (allocator, _) = over_fake_source(AllocatorOptions::new());
    let [first, second] = [(); 2].map(|()| allocator.allocate(1, 1).unwrap());
    let never_polled = allocator.next_free();
    drop(first);
    run(never_polled);

    let (mut later, (wake, woken)) = (pin!(allocator.next_free()), std::sync::mpsc::channel());
    assert!(poll(later.as_mut(), &waker(move || wake.send(()).unwrap())).is_pending());
    drop(second);
    assert!(woken.try_recv().is_ok() && poll(later, Waker::noop()).is_ready());

    let orphan = allocator.next_free();
    drop(allocator);
    run(orphan);
    Ok(())
}

#[test]
#[cfg_attr(miri, ignore = "Miri cannot fork")]
fn a_forked_child_neither_grows_nor_waits_for_its_parents_thread() -> Result<()> {
    let patient = AllocatorOptions::new().release_after(Some(Duration::MAX));
    let (source, mut status) = (FakeSource::new(PAGE), -1);
    let allocator = BfcAllocator::new(source.clone(), patient);
    drop(allocator.allocate(100 * MIB, 1)?);
    // SAFETY: the child leaves by `_exit`, and the parent waits for that one child.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let refused =
                allocator.warm_up(200 * MIB).is_err_and(|it| it.to_string().contains("fork"));
            let untouched = allocator.trim() == 0;
            drop(allocator);
            libc::_exit(i32::from(!refused || !untouched || source.state().held_bytes() == 0));
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!((status, allocator.trim()), (0, 100 * MIB));
    Ok(())
}
