//! Work, memory and streams that belong to other code.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use se_memory::{Code, DeviceBuffer, Error, Result, Stream};
use test_support::{Rig, on_cuda, on_every_platform, on_host};

use crate::support::*;

/// Stands for a library call that queues a copy and then ends as `end` says.
pub fn library_copy<R>(
    stream: &Stream,
    from: &DeviceBuffer<u32>,
    to: &mut DeviceBuffer<u32>,
    end: impl FnOnce() -> Result<R>,
) -> Result<R> {
    let bytes = 4 * to.len();
    assert_eq!(from.len(), to.len());
    // SAFETY: the copy is queued on the stream lent, reads the input and writes the output whole.
    unsafe {
        stream.foreign((from, to.as_output()), |raw, addresses| {
            raw.copy_from_device(raw.executor(), addresses[0], addresses[1], bytes)?;
            end()
        })
    }
}

on_every_platform!(
    fn foreign_work_is_ordered_like_a_launch_and_may_use_the_stream(rig: &Rig) -> Result<()> {
        let [writer, library, reader] = streams(&device(rig));
        let (mut x, mut y) = (writer.allocate(3)?, library.allocate(3)?);
        let gate = stall(rig, &writer);
        iota(rig, &writer, &mut x, 1)?;
        let made_inside = library_copy(&library, &x, &mut y, || new_iota(rig, &library, 7, 1))?;
        writer.fill(&mut x, 0)?;
        let copy = reader.download_pinned(&y)?;
        gate.open();
        assert_eq!((copy.as_slice()?, reader.download(&made_inside)?), (&[1, 2, 3][..], vec![7]));
        Ok(())
    }

    fn foreign_work_that_breaks_off_is_still_waited_for(rig: &Rig) -> Result<()> {
        for panics in [false, true] {
            let [library, other] = streams(&device(rig));
            let (mut x, mut y) = (other.upload(&[1u32, 2])?, other.zeros(2)?);
            let gate = stall(rig, &library);
            let end = || -> Result<()> {
                assert!(!panics, "the library panics");
                Err(Error::new(Code::Unknown, "status 13"))
            };
            match catch_unwind(AssertUnwindSafe(|| library_copy(&library, &x, &mut y, end))) {
                Ok(outcome) => assert_eq!(outcome.unwrap_err().to_string(), "status 13"),
                Err(payload) => assert_eq!(payload.downcast_ref(), Some(&"the library panics")),
            }
            assert_eq!(code(other.download(&y)), Code::FailedPrecondition);
            other.fill(&mut x, 3)?;
            other.fill(&mut y, 4)?;
            assert!(!other.is_idle()?);
            gate.open();
            assert_eq!((library.download(&x)?, library.download(&y)?), (vec![3, 3], vec![4, 4]));
        }
        Ok(())
    }

    fn foreign_work_is_not_called_with_unwritten_input(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let (x, mut y) = (stream.allocate(2)?, stream.upload(&[1, 2])?);
        assert_eq!(code(library_copy(&stream, &x, &mut y, || Ok(()))), Code::FailedPrecondition);
        assert_eq!(stream.download(&y)?, [1, 2]);
        Ok(())
    }

    #[with(overtaking)]
    fn adopted_memory_is_released_after_the_work_of_all_its_parts(rig: &Rig) -> Result<()> {
        let [a, b] = streams(&device(rig));
        let owner = new_iota(rig, &a, 1, 4)?;
        a.block_host_until_done()?;
        let (give_back, given_back) = mpsc::channel();
        let address = owner.address();
        // SAFETY: the memory is written and idle, and only `release` can reach its owner.
        let mut front =
            unsafe { a.device().adopt::<u32>(address, 4, move || give_back.send(owner).unwrap()) }?;
        let mut back = front.split_off(2)?;
        let (first, last) = (stall(rig, &a), stall(rig, &b));
        add_constant(rig, &a, &mut front, 10)?;
        add_constant(rig, &b, &mut back, 20)?;
        drop((front, back));
        first.open();
        a.on_complete(|status| status)?;
        a.block_host_until_done()?;
        assert!(given_back.try_recv().is_err());
        last.open();
        assert_eq!(a.download(&given_back.recv().unwrap())?, [11, 12, 23, 24]);
        Ok(())
    }

    fn memory_that_cannot_be_adopted_is_released_even_by_a_panic(rig: &Rig) -> Result<()> {
        let (device, (tell, told)) = (device(rig), mpsc::channel());
        let memory = rig.executor(0).allocate(16)?;
        for (offset, len) in [(1, 2), (0, usize::MAX)] {
            let tell = tell.clone();
            let release = move || {
                tell.send(()).unwrap();
                panic!("the owner panics");
            };
            // SAFETY: both are refused.
            let adopted =
                unsafe { device.adopt::<u32>(memory.address().offset(offset), len, release) };
            assert_eq!(code(adopted), Code::InvalidArgument);
        }
        assert_eq!(told.try_iter().count(), 2);
        Ok(())
    }
);

on_cuda!(
    #[with(devices(2))]
    fn foreign_work_runs_in_its_devices_context(rig: &Rig) -> Result<()> {
        use cudarc::driver::result::ctx;
        let ([first], [second]) = (streams(&device(rig)), streams(&warm_device(rig, 1)));
        let current = || ctx::get_current().unwrap().map(|context| context.addr());
        // SAFETY: no work is queued.
        let inside = |stream: &Stream| unsafe { stream.foreign((), |_, _| Ok(current())) }.unwrap();
        let on_a_new_thread = || {
            let (of_first, of_second) = (inside(&first), inside(&second));
            assert!(of_first.is_some() && of_second.is_some() && of_first != of_second);
            // SAFETY: as above.
            let panics =
                || unsafe { second.foreign((), |_, _| -> Result<()> { panic!("cuBLAS") }) };
            assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
            assert_eq!(current(), of_first, "the thread gets its own back");
        };
        std::thread::scope(|scope| scope.spawn(on_a_new_thread).join().unwrap());
        Ok(())
    }

    fn a_borrowed_stream_is_ordered_with_its_owners_work_and_left_alive(rig: &Rig) -> Result<()> {
        let (device, owner) = (device(rig), rig.executor(0).create_stream(Default::default())?);
        let [other] = streams(&device);
        // SAFETY: the owner outlives the wrapper.
        let borrowed = unsafe { device.wrap_stream(owner.native_handle().unwrap()) }?;
        let mut x = borrowed.allocate(2)?;
        borrowed.block_host_until_done()?;
        let gate = rig.stall(&owner);
        assert!(!borrowed.is_idle()? && !borrowed.record_event()?.is_complete()?);
        iota(rig, &borrowed, &mut x, 1)?;
        drop(borrowed);
        assert!(!owner.is_idle()?);
        drop(owner);
        let copy = other.download_pinned(&x)?;
        gate.open();
        assert_eq!(copy.as_slice()?, [1, 2]);
        Ok(())
    }

    fn the_legacy_default_stream_can_be_borrowed(rig: &Rig) -> Result<()> {
        let [other] = streams(&device(rig));
        // SAFETY: the default stream lasts as long as its context.
        let legacy = unsafe { other.device().wrap_stream(std::ptr::null_mut()) }?;
        let mut x = other.upload(&[1u32, 2])?;
        add_constant(rig, &legacy, &mut x, 1)?;
        assert_eq!(other.download(&x)?, [2, 3]);
        Ok(())
    }
);

on_host!(
    fn the_host_has_no_streams_to_borrow(rig: &Rig) {
        // SAFETY: it is refused.
        let borrowed = unsafe { device(rig).wrap_stream(std::ptr::null_mut()) };
        assert_eq!(code(borrowed), Code::Unimplemented);
    }
);
