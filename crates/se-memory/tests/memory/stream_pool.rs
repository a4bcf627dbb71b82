//! Pools of streams, and sub-streams.

use std::sync::mpsc;

use se_memory::{Code, Device, Error, Result, Stream, StreamPool};
use test_support::{Rig, on_every_platform, on_simulator};

use crate::support::*;

/// A clone would keep a stream out of its pool, so streams are told apart by their generations.
fn stamp(stream: &Stream, times: u64) {
    (0..times).for_each(|_| drop(stream.temporaries().allocate_array::<u8>(0)));
}

/// Counts the stamps, and adds one.
fn stamps(stream: &Stream) -> u64 {
    stream.temporaries().allocate_array::<u8>(0).unwrap().key().generation() - 1
}

on_every_platform!(
    #[with(devices(2))]
    fn the_stream_returned_last_is_borrowed_first(rig: &Rig) -> Result<()> {
        let pool = StreamPool::new(Device::new(rig.executor(1).clone()));
        let borrowed: Vec<_> = (0..20).map(|_| pool.borrow()).collect::<Result<_>>()?;
        for (times, stream) in (1..).zip(&borrowed) {
            assert_eq!(stream.device().executor(), rig.executor(1));
            stamp(stream, times);
        }
        drop(borrowed);
        assert_eq!(pool.spare_count(), 20);
        let again = [pool.borrow()?, pool.borrow()?];
        assert_eq!(again.each_ref().map(|stream| stamps(stream)), [20, 19]);
        pool.clear();
        assert_eq!(stamps(&*pool.borrow()?), 0);
        Ok(())
    }

    fn a_stream_is_lent_again_only_once_its_work_is_over(rig: &Rig) -> Result<()> {
        let pool = StreamPool::new(device(rig));
        let busy = pool.borrow()?;
        stamp(&busy, 5);
        let gate = stall(rig, &busy);
        let end = busy.record_event()?;
        drop(busy);
        let fresh = pool.borrow()?;
        assert_eq!(stamps(&fresh), 0);
        gate.open();
        end.wait()?;
        assert_eq!(stamps(&*pool.borrow()?), 5);
        Ok(())
    }

    #[with(overtaking)]
    fn the_waits_of_a_refused_request_count_as_work(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let (pool, [writer]) = (StreamPool::new(device.clone()), streams(&device));
        let mut x = writer.allocate(2)?;
        let _gate = stall(rig, &writer);
        iota(rig, &writer, &mut x, 0)?;
        // SAFETY: it is refused.
        unsafe { pool.borrow()?.launch(&rig.kernels(0).empty, ONE, &x) }.unwrap_err();
        let next = pool.borrow()?;
        launch_empty(rig, &next)?;
        next.block_host_until_done()
    }

    fn a_failed_stream_is_never_lent_whenever_it_failed(rig: &Rig) -> Result<()> {
        let pool = StreamPool::new(device(rig));
        fail_by_callback(&*pool.borrow()?);
        assert_eq!(pool.spare_count(), 0);

        let (doomed, (fail_now, told)) = (pool.borrow()?, mpsc::channel::<()>());
        doomed.on_complete(move |_| told.recv().map_err(Error::other))?;
        drop(doomed);
        assert_eq!(pool.spare_count(), 1);
        let mut others = vec![pool.borrow()?];
        drop(fail_now);
        assert!(test_support::eventually(|| {
            others.push(pool.borrow().unwrap());
            pool.spare_count() == 0
        }));
        others.iter().try_for_each(|stream| stream.block_host_until_done())
    }

    fn a_stream_that_is_still_shared_is_not_taken_back(rig: &Rig) -> Result<()> {
        let pool = StreamPool::new(device(rig));
        let kept = Stream::clone(&*pool.borrow()?);
        assert_ne!(*pool.borrow()?, kept);
        Ok(())
    }

    fn sub_streams_are_distinct_and_go_back_to_their_own_parent(rig: &Rig) -> Result<()> {
        let [parent, other] = streams(&device(rig));
        let (first, second) = (parent.sub_stream()?, parent.sub_stream()?);
        assert!(*first != *second && *first != parent);
        stamp(&first, 5);
        drop(first);
        fail_by_callback(&second);
        drop(second);
        assert_eq!(stamps(&*other.sub_stream()?), 0);
        let reused = parent.sub_stream()?;
        assert_eq!(stamps(&reused), 5);
        parent.sub_stream()?.health()?;
        parent.block_host_until_done()?;

        drop(parent);
        assert_eq!(reused.download(&reused.upload(&[1u8])?)?, [1]);
        Ok(())
    }

    fn a_device_that_does_not_exist_is_refused(rig: &Rig) {
        let count = rig.platform().device_count();
        assert_eq!(code(rig.platform().executor(count)), Code::InvalidArgument);
    }
);

on_simulator!(
    fn a_pool_survives_a_stream_that_cannot_be_made(rig: &Rig) -> Result<()> {
        let pool = StreamPool::new(device(rig));
        rig.lease().fail(test_support::cuda_sim::Call::named("cuStreamCreateWithPriority"), 2);
        assert_eq!(code(pool.borrow()), Code::ResourceExhausted);
        pool.borrow()?.health()
    }
);
