//! Calls that must not wait, on a driver that blocks where it may.

use std::thread;

use se_memory::allocator::{AllocatorOptions, Growth};
use se_memory::{Device, DeviceOptions, Result};
use test_support::cuda_sim::Mode;
use test_support::{Kernels, Rig, eventually, on_simulator};

use crate::support::*;

const QUEUE_DEPTH: usize = 4;

// The host's calls block only on a queue of 65,536 operations, and never on another stream's work.
on_simulator!(
    /// Recording an event on the full stream would block until the gate opens, which comes last.
    #[with(simulator(|options| options.queue_depth(QUEUE_DEPTH)), overtaking)]
    fn a_full_launch_queue_blocks_no_poll_and_no_drop(rig: &Rig) -> Result<()> {
        let [full, other] = streams(&device(rig));
        let mut x = full.zeros::<u32>(1)?;
        full.block_host_until_done()?;
        let gate = stall(rig, &full);
        thread::scope(|scope| {
            let fill = || (1..QUEUE_DEPTH).try_for_each(|_| add_constant(rig, &full, &mut x, 1));
            scope.spawn(fill).join().unwrap()
        })?;

        let waker = waker(|| ());
        assert!(!full.is_idle()? && !x.last_writes().next().unwrap().is_complete()?);
        assert!(poll(Box::pin(x.ready()).as_mut(), &waker).is_pending());
        let mut download = Box::pin(other.download_pinned_async(&x));
        assert!(poll(download.as_mut(), &waker).is_pending());
        assert!(poll(Box::pin(full.done()).as_mut(), &waker).is_pending());
        drop(full);

        gate.open();
        assert_eq!(run(download)?.as_slice()?, [QUEUE_DEPTH as u32 - 1]);
        Ok(())
    }

    #[with(simulator(|options| options.mode(Mode::BlockingFree).mode(Mode::BlockingMapping)), overtaking)]
    fn dropping_a_devices_last_buffer_does_not_wait_for_another_user(rig: &Rig) -> Result<()> {
        let [theirs] = streams(&device(rig));
        let free = rig.executor(0).free_memory()?;
        let [ours] = streams(&Device::new(rig.executor(0).clone()));
        let (x, kernels) = (ours.upload(&[1u32; 4])?, Kernels::load(rig.executor(0))?);
        // SAFETY: the kernel touches nothing.
        unsafe { ours.launch(&kernels.empty, ONE, ()) }?;
        ours.record_event()?.wait()?;

        let gate = stall(rig, &theirs);
        launch_empty(rig, &theirs)?;
        drop((kernels, ours, x));
        gate.open();
        assert!(eventually(|| rig.executor(0).free_memory().unwrap() == free));
        Ok(())
    }

    #[with(simulator(|options| options.mode(Mode::BlockingFree)), overtaking)]
    fn regions_are_traded_only_while_the_device_is_idle(rig: &Rig) -> Result<()> {
        let options = DeviceOptions::new()
            .memory(AllocatorOptions::new().growth(Growth::Regions).release_after(None));
        let device = Device::with_options(rig.executor(0).clone(), options);
        let ([stream], pool) = (streams(&device), device.allocator());
        drop(pool.allocate(64 << 20, 1)?);

        let gate = stall(rig, &stream);
        launch_empty(rig, &stream)?;
        drop(pool.allocate(65 << 20, 1)?);
        assert_eq!(pool.stats().unmaps, 0);

        gate.open();
        stream.block_host_until_done()?;
        drop(pool.allocate(200 << 20, 1)?);
        assert!(pool.stats().unmaps > 0);
        Ok(())
    }

    #[with(memory(64 << 20))]
    fn a_new_user_gets_the_memory_that_is_still_on_its_way_back(rig: &Rig) -> Result<()> {
        for _ in 0..20 {
            Device::new(rig.executor(0).clone()).allocator().warm_up(48 << 20)?;
        }
        assert!(rig.executor(0).allocate(48 << 20).is_ok());
        Ok(())
    }
);
