//! Copies to, from and between devices.

use std::thread;

use se_memory::allocator::AllocatorOptions;
use se_memory::{Code, Device, DeviceOptions, Error, Result};
use test_support::{Rig, on_cuda, on_every_platform, on_host};

use crate::support::*;

const PINNED_LIMIT: usize = 16 << 10;

fn tightly_pinned(rig: &Rig) -> Device {
    let tight = || AllocatorOptions::new().limit(PINNED_LIMIT);
    let options = DeviceOptions::new().pinned(tight()).downloads(tight());
    Device::with_options(rig.executor(0).clone(), options)
}

fn copy_between_devices(rig: &Rig) -> Result<()> {
    let [[a], [b]] = [0, 1].map(|index| streams(&warm_device(rig, index)));
    link(&b, &a)?;
    let (mut x, mut y) = (a.allocate(4)?, b.zeros::<u32>(4)?);
    let gate = stall(rig, &a);
    iota(rig, &a, &mut x, 1)?;
    b.copy(x.view(1..)?, y.view_mut(..3)?)?;
    a.fill(&mut x, 9)?;
    drop(x);
    gate.open();
    assert_eq!(b.download(&y)?, [2, 3, 4, 0]);
    Ok(())
}

on_every_platform!(
    fn an_upload_behind_a_stalled_stream_sends_the_old_values(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut values = counting(0, 10_000);
        let gate = stall(rig, &stream);
        let x = stream.upload(&values)?;
        values.fill(0);
        let y = stream.upload(&values)?;
        gate.open();
        assert_eq!((stream.download(&x)?, stream.download(&y)?), (counting(0, 10_000), values));
        Ok(())
    }

    fn threads_that_read_through_one_stream_each_get_their_own_values(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let read_often = |first| {
            let x = new_iota(rig, &stream, first, 4)?;
            (0..50).try_for_each(|_| stream.download(&x).map(|x| assert_eq!(x, counting(first, 4))))
        };
        thread::scope(|scope| {
            let readers = [10, 20, 30].map(|first| scope.spawn(move || read_often(first)));
            readers.into_iter().try_for_each(|reader| reader.join().unwrap())
        })
    }

    fn changing_a_pinned_source_waits_for_its_upload(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut source = stream.device().pinned_from_slice(&counting(0, 10_000))?;
        let mut x = stream.allocate(10_000)?;
        let gate = stall(rig, &stream);
        stream.copy(&source, &mut x)?;
        assert_eq!(source.as_slice()?[9], 9, "reading it does not wait");
        let uploaded = stream.record_event()?;
        thread::scope(|scope| {
            scope.spawn(|| gate.open());
            source.as_mut_slice().map(|values| values.fill(0))
        })?;
        assert!(uploaded.is_complete()?);
        assert_eq!(stream.download(&x)?, counting(0, 10_000));
        Ok(())
    }

    fn unwritten_pinned_memory_is_shown_as_zeros(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        drop(stream.device().pinned_from_slice(&[7u32; 4])?);
        let mut pinned = stream.device().allocate_pinned::<u32>(4)?;
        stream.copy(&new_iota(rig, &stream, 1, 2)?, pinned.view_mut(..2)?)?;
        assert_eq!(code(pinned.as_slice()), Code::FailedPrecondition);
        assert_eq!(pinned.as_mut_slice()?, [1, 2, 0, 0]);
        Ok(())
    }

    fn a_download_completes_while_later_work_on_its_stream_is_stalled(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut x = stream.upload(&[1u32, 2])?;
        let before = stall(rig, &stream);
        let (read, awaited) = (stream.download_pinned(&x)?, stream.download_pinned(&x)?);
        let _after = stall(rig, &stream);
        for _ in 0..40 {
            add_constant(rig, &stream, &mut x, 1)?;
            stream.record_event()?;
        }
        before.open();
        assert_eq!(read.as_slice()?, [1, 2]);
        run(awaited.ready())?;
        assert_eq!(awaited.as_slice()?, [1, 2]);
        assert!(!stream.is_idle()?);
        Ok(())
    }

    fn large_copies_go_in_pieces_under_a_tight_pinned_limit(rig: &Rig) -> Result<()> {
        let device = tightly_pinned(rig);
        let [up, down] = streams(&device);
        let values: Vec<[u8; 3]> = (0..50_001u32).map(|n| [n as u8, (n >> 8) as u8, 7]).collect();
        let x = up.upload(&values)?;
        assert!(down.download(&x)? == values);
        let mut middle = vec![[0; 3]; 20_000];
        down.read(x.view(1..20_001)?, &mut middle)?;
        assert!(middle == values[1..20_001]);
        for pool in [device.pinned_allocator(), device.download_allocator()] {
            assert!(pool.stats().peak_reserved_bytes <= PINNED_LIMIT);
            assert_eq!(pool.stats().live_bytes, 0);
        }
        Ok(())
    }

    fn a_large_download_makes_do_with_room_for_one_piece(rig: &Rig) -> Result<()> {
        let [stream] = streams(&tightly_pinned(rig));
        let x = stream.upload(&counting(0, 10_000))?;
        let most = stream.download_pinned(x.view(..3072)?)?;
        assert!(stream.download(&x)? == counting(0, 10_000));
        let rest = stream.download_pinned(x.view(..1024)?)?;
        assert_eq!(code(stream.download(&x)), Code::ResourceExhausted);
        assert_eq!((most.as_slice()?[3071], rest.as_slice()?[1023]), (3071, 1023));
        Ok(())
    }

    fn lengths_must_match(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let (mut x, y) = (stream.upload(&[1u32, 2])?, stream.zeros::<u32>(3)?);
        let error = stream.copy(&y, &mut x).unwrap_err();
        assert!(error.to_string().starts_with("copying 3 elements to a place for 2"), "{error}");
        let refusals = [Err(error), stream.write(&[0], &mut x), stream.read(&x, &mut [0; 3])];
        assert_eq!(refusals.map(code), [Code::FailedPrecondition; 3]);
        assert_eq!(stream.download(&x)?, [1, 2]);
        Ok(())
    }

    #[with(devices(2))]
    fn a_copy_between_devices_is_ordered_at_both_ends(rig: &Rig) -> Result<()> {
        copy_between_devices(rig)
    }

    #[with(devices(2), simulator(|options| options.peer_access(false)))]
    fn a_copy_between_devices_needs_no_peer_access(rig: &Rig) -> Result<()> {
        copy_between_devices(rig)
    }

    #[with(devices(2))]
    fn pinned_memory_carries_data_between_devices(rig: &Rig) -> Result<()> {
        let [[a], [b]] = [0, 1].map(|index| streams(&warm_device(rig, index)));
        link(&b, &a)?;
        let (x, mut y) = (new_iota(rig, &a, 1, 3)?, b.allocate(3)?);
        let gate = stall(rig, &a);
        b.copy(&a.download_pinned(&x)?, &mut y)?;
        gate.open();
        assert_eq!(b.download(&y)?, [1, 2, 3]);
        Ok(())
    }

    #[with(devices(2))]
    fn the_last_of_a_device_is_dropped_without_waiting_for_anothers_copy(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let source = Device::new(rig.executor(1).clone()).pinned_from_slice(&[1u32, 2])?;
        let mut x = stream.allocate(2)?;
        let gate = stall(rig, &stream);
        stream.copy(&source, &mut x)?;
        drop(source);
        gate.open();
        assert_eq!(stream.download(&x)?, [1, 2]);
        Ok(())
    }
);

on_cuda!(
    fn another_platforms_memory_events_and_kernels_are_refused(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let [host] = streams(&Device::new(se_memory::Platform::host().executor(0)?));
        let (mut x, on_host) = (stream.zeros::<u32>(1)?, host.zeros::<u32>(1)?);
        let (_closed, opened) = std::sync::mpsc::channel::<()>();
        let opened = std::sync::Mutex::new(opened);
        let gate =
            se_memory::HostKernel::new("gate", move || opened.lock().unwrap().recv().unwrap_or(()));
        host.launch_host(&gate, ONE, ())?;
        let refusals = [
            stream.copy(&on_host, &mut x),
            stream.copy(&host.device().pinned_from_slice(&[1])?, &mut x),
            stream.wait_for(&host),
            stream.launch_host(&gate, ONE, ()),
        ];
        assert_eq!(refusals.map(code), [Code::InvalidArgument; 4]);
        stream.block_host_until_done()
    }
);

on_every_platform!(
    #[with(seeds(1))]
    fn a_copy_within_a_buffer_agrees_with_a_slice(rig: &Rig) -> Result<()> {
        // This limit makes the temporary 256 elements long.
        let [stream] = streams(&device_of(rig, 16 << 10));
        let mut x = stream.allocate::<u32>(1000)?;
        let apart = [(0..500, 500), (700..1000, 0), (5..5, 1000), (3..9, 3)];
        let overlapping = [(0..900, 100), (250..1000, 0), (1..1000, 0), (0..997, 3), (10..30, 11)];
        for (index, (from, to)) in apart.into_iter().chain(overlapping).enumerate() {
            let mut expected = counting(1, 1000);
            stream.write(&expected, &mut x)?;
            expected.copy_within(from.clone(), to);
            if index % 2 == 0 {
                stream.copy_within(&mut x, from.clone(), to)?;
            } else {
                let mut graph =
                    stream.capture_shared(|on| on.copy_within(&mut x, from.clone(), to))?;
                stream.replay_shared(&mut graph, &mut x)?;
            }
            assert_eq!(stream.download(&x)?, expected, "{from:?} to {to}");
        }
        Ok(())
    }

    fn a_copy_within_needs_its_source_written_and_writes_only_its_target(rig: &Rig) -> Result<()> {
        let [stream, other] = streams(&device(rig));
        let mut x = stream.allocate::<u32>(8)?;
        let gate = stall(rig, &other);
        iota(rig, &other, x.view_mut(2..4)?, 1)?;
        assert_eq!(code(stream.copy_within(&mut x, 1..4, 5)), Code::FailedPrecondition);
        for (from, to) in [(2..9, 0), (2..4, 7), (2..4, usize::MAX)] {
            assert_eq!(code(stream.copy_within(&mut x, from, to)), Code::OutOfRange);
        }
        stream.copy_within(x.view_mut(2..)?, ..2, 1)?;
        gate.open();
        assert_eq!(stream.download(x.view(2..5)?)?, [1, 1, 2]);
        assert_eq!(code(stream.download(x.view(2..6)?)), Code::FailedPrecondition);
        Ok(())
    }
);

on_host!(
    fn writing_in_place_shows_no_earlier_owners_bytes_and_reaches_every_piece(
        rig: &Rig,
    ) -> Result<()> {
        let ([stream], len) = (streams(&device(rig)), 2600 << 10);
        let _so_that_it_starts_within_a_page = stream.allocate::<u8>(256)?;
        let earlier = stream.upload(&vec![7u8; len])?.address();
        stream.block_host_until_done()?;
        let mut x = stream.allocate::<u8>(len)?;
        assert_eq!(x.address(), earlier);
        let number_pages = |offset, bytes: &mut [u8]| {
            bytes.iter_mut().zip(offset..).for_each(|(byte, at)| *byte += (at >> 12) as u8);
            Ok(())
        };
        assert!(stream.try_write_in_place(x.as_view_mut(), 2, number_pages)?);
        assert!(stream.download(&x)?.into_iter().eq((0..len).map(|at| (at >> 12) as u8)));

        let fail = |_, _: &mut [u8]| Err(Error::new(Code::Unavailable, "a bad disk"));
        assert_eq!(code(stream.try_write_in_place(x.as_view_mut(), 2, fail)), Code::Unavailable);
        assert_eq!(code(stream.download(&x)), Code::FailedPrecondition);
        Ok(())
    }

    fn nor_does_it_show_them_where_a_write_was_skipped(rig: &Rig) -> Result<()> {
        let [failing, stream] = streams(&device(rig));
        let earlier = stream.upload(&[7u8; 4])?.address();
        stream.block_host_until_done()?;
        let mut x = stream.allocate::<u8>(4)?;
        assert_eq!(x.address(), earlier);
        let gate = stall(rig, &failing);
        fault(rig, &failing)?;
        failing.fill(&mut x, 1)?;
        gate.open();
        assert!(failing.block_host_until_done().is_err());
        assert!(stream.try_write_in_place(x.as_view_mut(), 1, |_, _| Ok(()))?);
        assert_eq!(stream.download(&x)?, [0; 4]);
        Ok(())
    }

    fn nothing_is_written_in_place_ahead_of_queued_work(rig: &Rig) -> Result<()> {
        let [stream, reader] = streams(&device(rig));
        let (mut x, mut y) = (stream.zeros::<u8>(4)?, stream.zeros::<u8>(4)?);
        let mut unused = stream.allocate::<u8>(4)?;
        stream.block_host_until_done()?;
        let gate = stall(rig, &reader);
        reader.copy(&x, &mut y)?;
        let ones = |_, bytes: &mut [u8]| {
            bytes.fill(1);
            Ok(())
        };
        assert!(!stream.try_write_in_place(x.as_view_mut(), 1, ones)?);
        assert!(!reader.try_write_in_place(unused.as_view_mut(), 1, ones)?);
        gate.open();
        assert_eq!(reader.download(&y)?, [0; 4]);
        assert!(stream.try_write_in_place(x.as_view_mut(), 1, ones)?);
        assert_eq!(reader.download(&x)?, [1; 4]);
        Ok(())
    }
);
