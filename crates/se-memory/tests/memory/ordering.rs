//! The waits that buffers insert between streams, and the reuse of dropped memory.

use se_memory::allocator::AllocatorOptions;
use se_memory::{Code, Device, DeviceBuffer, DeviceOptions, Indirect, Result};
use test_support::{Rig, on_every_platform};

use crate::support::*;

on_every_platform!(
    fn a_read_follows_a_write_on_another_stream(rig: &Rig) -> Result<()> {
        let [writer, reader] = streams(&device(rig));
        let (mut x, mut y) = (writer.allocate(4)?, reader.allocate(4)?);
        let gate = stall(rig, &writer);
        iota(rig, &writer, &mut x, 1)?;
        add(rig, &reader, &x, &x, &mut y)?;
        gate.open();
        assert_eq!(reader.download(&y)?, [2, 4, 6, 8]);
        Ok(())
    }

    fn a_write_follows_a_write_on_another_stream(rig: &Rig) -> Result<()> {
        let [first, second] = streams(&device(rig));
        let mut x = first.allocate(2)?;
        let gate = stall(rig, &first);
        first.fill(&mut x, 1u32)?;
        second.fill(&mut x, 2)?;
        assert!(!second.is_idle()?);
        gate.open();
        assert_eq!(first.download(&x)?, [2, 2]);
        Ok(())
    }

    #[with(overtaking)]
    fn a_write_follows_the_reads_of_every_stream(rig: &Rig) -> Result<()> {
        let [writer, readers @ ..] = streams::<4>(&device(rig));
        for last in 0..readers.len() {
            let mut x = writer.upload(&[1u32, 2])?;
            let gate = stall(rig, &readers[last]);
            let copies = readers.each_ref().map(|reader| reader.download_pinned(&x).unwrap());
            writer.fill(&mut x, 9)?;
            for (_, other) in readers.iter().enumerate().filter(|(index, _)| *index != last) {
                other.block_host_until_done()?;
            }
            assert!(!writer.is_idle()?);
            gate.open();
            for copy in &copies {
                assert_eq!(copy.as_slice()?, [1, 2]);
            }
        }
        Ok(())
    }

    #[with(overtaking)]
    fn reads_do_not_wait_for_each_other(rig: &Rig) -> Result<()> {
        let [stalled, free] = streams(&device(rig));
        let (x, mut y) = (free.upload(&[1u32, 2])?, free.allocate(2)?);
        free.download(&x)?;
        let _gate = stall(rig, &stalled);
        stalled.copy(&x, &mut y)?;
        assert_eq!(free.download(&x)?, [1, 2]);
        Ok(())
    }

    fn memory_dropped_under_a_stalled_copy_keeps_its_bytes(rig: &Rig) -> Result<()> {
        let [a, b] = streams(&device(rig));
        let x = a.upload(&[7u32; 256])?;
        let gate = stall(rig, &b);
        let copy = b.download_pinned(&x)?;
        drop(x);
        let y = a.zeros::<u32>(256)?;
        gate.open();
        assert_eq!((copy.as_slice()?, &a.download(&y)?[..]), (&[7; 256][..], &[0; 256][..]));
        Ok(())
    }

    fn reused_memory_brings_its_last_user_to_any_stream(rig: &Rig) -> Result<()> {
        let [a, b] = streams(&device(rig));
        let x = a.upload(&[7u32; 256])?;
        let gate = stall(rig, &a);
        let (copy, address) = (a.download_pinned(&x)?, x.address());
        drop(x);
        let mut y = a.allocate::<u32>(256)?;
        assert_eq!(y.address(), address, "a stream reuses its own memory at once");
        b.fill(&mut y, 0)?;
        assert!(!b.is_idle()?);
        gate.open();
        assert_eq!(copy.as_slice()?, [7; 256]);
        Ok(())
    }

    #[with(seeds(2))]
    fn a_host_far_ahead_stays_within_a_tight_limit(rig: &Rig) -> Result<()> {
        let options = DeviceOptions::new().memory(AllocatorOptions::new().limit(8 << 10));
        let pair = streams::<2>(&Device::with_options(rig.executor(0).clone(), options));
        let mut state = pair[0].upload(&counting(0, 256))?;
        for step in 0..300 {
            let (stream, mut next) = (&pair[step % 2], pair[step / 2 % 2].allocate(256)?);
            stream.copy(&state, &mut next)?;
            add_constant(rig, stream, next.view_mut(..1)?, 1)?;
            state = next;
        }
        assert_eq!(pair[0].download(state.view(..2)?)?, [300, 1]);
        Ok(())
    }

    #[with(overtaking)]
    fn an_unordered_argument_causes_no_wait_but_is_kept_alive(rig: &Rig) -> Result<()> {
        let [stalled, free] = streams(&device(rig));
        let mut cache = free.zeros::<u32>(4)?;
        free.download(&cache)?;
        let gate = stall(rig, &stalled);
        let kernel = &rig.kernels(0).add_constant;
        // SAFETY: the zeros have landed, and each launch has half of the cache to itself.
        unsafe {
            stalled.launch(kernel, ONE, (cache.view(..2)?.into_unordered(), 1u32, 2u32))?;
            free.launch(kernel, ONE, (cache.view(2..)?.into_unordered(), 2u32, 2u32))?;
        }
        free.block_host_until_done()?;

        add_constant(rig, &free, &mut cache, 10)?;
        assert!(!free.is_idle()?, "an ordinary write comes after unordered work");
        gate.open();
        assert_eq!(free.download(&cache)?, [11, 11, 12, 12]);

        let gate = stall(rig, &stalled);
        // SAFETY: nothing else touches the cache.
        unsafe { stalled.launch(kernel, ONE, (cache.unordered(), 1u32, 4u32)) }?;
        drop(cache);
        let fresh = free.zeros::<u32>(4)?;
        gate.open();
        stalled.block_host_until_done()?;
        assert_eq!(free.download(&fresh)?, [0; 4]);
        Ok(())
    }

    fn indirect_arguments_are_ordered_and_kept_alive(rig: &Rig) -> Result<()> {
        let [writer, reader] = streams(&device(rig));
        let mut rows = [writer.allocate(3)?, writer.allocate(3)?];
        let table = reader.upload(&rows.each_ref().map(|row| row.address()))?;
        let mut sums = reader.allocate::<u32>(3)?;
        let mut sum = |rows: &[DeviceBuffer<u32>; 2]| {
            let arguments = (&table, sums.as_output(), 2u32, 3u32, Indirect(rows.each_ref()));
            // SAFETY: the kernel reads three elements of each declared row, and writes three sums.
            unsafe { reader.launch(&rig.kernels(0).sum_rows, ONE, arguments) }
        };
        assert_eq!(code(sum(&rows)), Code::FailedPrecondition, "the rows are unwritten");

        let gate = stall(rig, &writer);
        iota(rig, &writer, &mut rows[0], 1)?;
        iota(rig, &writer, &mut rows[1], 10)?;
        sum(&rows)?;
        drop(rows);
        let _reused = [writer.zeros::<u32>(3)?, writer.zeros(3)?];
        gate.open();
        assert_eq!(reader.download(&sums)?, [11, 13, 15]);
        Ok(())
    }
);
