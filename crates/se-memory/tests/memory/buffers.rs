//! Typed buffers: what may be read, views, parts and casts.

use se_memory::{
    ArgumentList, Code, Completion, Device, DeviceBuffer, Event, Graph, HostKernel, Indirect,
    LaunchDims, PinnedBuffer, Pod, PooledStream, Result, Stream, StreamPool, TemporaryDeviceMemory,
    Value, bf16, f16,
};
use test_support::{Rig, on_every_platform, on_host};

use crate::support::*;

const _: fn() = || {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Device, Stream, StreamPool, PooledStream, Event, Completion)>();
    shareable::<(PinnedBuffer<u8>, TemporaryDeviceMemory<u8>, Graph<DeviceBuffer<u8>>)>();
};

fn fill_and_round_trip<T: Pod + PartialEq + std::fmt::Debug>(stream: &Stream, [a, b]: [T; 2]) {
    let mut buffer = stream.upload(&[a; 9]).unwrap();
    stream.fill(buffer.view_mut(1..8).unwrap(), b).unwrap();
    assert_eq!(stream.download(&buffer).unwrap(), [a, b, b, b, b, b, b, b, a]);
}

on_every_platform!(
    fn nothing_reads_a_fresh_buffer(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        drop(stream.upload(&[7u32; 4])?);
        let (mut fresh, mut other) = (stream.allocate::<u32>(4)?, stream.allocate::<u32>(4)?);
        let pinned = stream.device().allocate_pinned::<u32>(4)?;
        let reads = [
            stream.download(&fresh).map(drop),
            stream.download_pinned(fresh.view(3..)?).map(drop),
            stream.copy(&fresh, &mut other),
            stream.copy(&pinned, &mut other),
            add(rig, &stream, &fresh, &fresh, &mut other),
            add_constant(rig, &stream, &mut fresh, 1),
            pinned.as_slice().map(drop),
        ];
        assert_eq!(reads.map(code), [Code::FailedPrecondition; 7]);
        stream.block_host_until_done()
    }

    fn what_is_written_becomes_readable_in_any_order(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut x = stream.allocate::<u32>(6)?;
        stream.fill(x.view_mut(4..)?, 9)?;
        assert_eq!(code(stream.download(x.view(..1)?)), Code::FailedPrecondition);
        stream.write(&[1, 2], x.view_mut(..2)?)?;
        iota(rig, &stream, x.view_mut(1..3)?, 5)?;
        assert_eq!(stream.download(x.view(..3)?)?, [1, 5, 6]);
        let error = stream.download(x.view(..4)?).unwrap_err().to_string();
        assert!(error.contains("0..16") && error.contains("12..16"), "{error}");
        assert_eq!(stream.download(x.view(4..)?)?, [9, 9]);
        stream.fill(x.view_mut(3..4)?, 7)?;
        assert_eq!(stream.download(&x)?, [1, 5, 6, 7, 9, 9]);
        Ok(())
    }

    fn views_narrow_cast_and_check_their_bounds(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut x = stream.upload(&counting(0, 8))?;
        let mut middle = x.view_mut(2..=5)?;
        add_constant(rig, &stream, middle.reborrow().slice(1..3)?, 10)?;
        assert_eq!(stream.download(middle.as_view())?, [2, 13, 14, 5]);
        assert_eq!(stream.download(x.view(1..2)?.cast::<u8>()?)?, 1u32.to_ne_bytes());

        let error = x.view(6..9).unwrap_err();
        assert_eq!(error.to_string(), "elements 6..9 are not within a length of 8");
        let (high, low) = (5, 4);
        let outside =
            [x.view(9..), x.view(high..low), x.view(..=usize::MAX), x.view(4..)?.slice(..5)];
        assert_eq!(outside.map(code), [Code::OutOfRange; 4]);
        let unfit = [x.view(1..3)?.cast::<u64>(), x.view(..3)?.cast::<u64>()];
        assert_eq!(unfit.map(code), [Code::InvalidArgument; 2]);
        Ok(())
    }

    fn a_cast_keeps_the_order_and_a_refused_one_keeps_the_buffer(rig: &Rig) -> Result<()> {
        let [a, b] = streams(&device(rig));
        let mut x = a.allocate(3)?;
        let gate = stall(rig, &a);
        iota(rig, &a, &mut x, 1.5f32.to_bits())?;
        let refused = x.cast::<u64>().unwrap_err();
        assert_eq!(refused.error().code(), Code::InvalidArgument);
        let floats = refused.into_inner().into_bytes().cast::<f32>()?;
        let copy = b.download_pinned(floats.view(..1)?)?;
        gate.open();
        assert_eq!(copy.as_slice()?, [1.5]);
        Ok(())
    }

    #[with(overtaking)]
    fn parts_are_ordered_alone_and_rejoin_with_all_their_work(rig: &Rig) -> Result<()> {
        let [a, b, c] = streams(&device(rig));
        let mut front = a.upload(&counting(0, 4))?;
        a.download(&front)?;
        let mut back = front.split_off(2)?;
        let gate = stall(rig, &b);
        add_constant(rig, &b, &mut back, 100)?;
        add_constant(rig, &a, &mut front, 10)?;
        assert_eq!(a.download(&front)?, [10, 11]);
        front.unsplit(back)?;
        let whole = c.download_pinned(&front)?;
        assert!(!c.is_idle()?);
        gate.open();
        assert_eq!(whole.as_slice()?, [10, 11, 102, 103]);
        Ok(())
    }

    fn each_part_inherits_earlier_reads_and_the_last_frees_the_memory(rig: &Rig) -> Result<()> {
        let [reader, writer] = streams(&device(rig));
        let mut front = writer.upload(&counting(0, 4))?;
        let gate = stall(rig, &reader);
        let copy = reader.download_pinned(&front)?;
        let mut back = front.split_off(1)?;
        writer.fill(&mut back, 9)?;
        assert!(!writer.is_idle()?);
        let live = || writer.device().allocator().stats().live_allocations;
        drop(front);
        assert_eq!(live(), 1);
        drop(back);
        assert_eq!(live(), 0);
        let _next = writer.zeros::<u32>(4)?;
        gate.open();
        assert_eq!(copy.as_slice()?, [0, 1, 2, 3]);
        Ok(())
    }

    fn only_the_next_part_rejoins_and_a_gap_stays_unreadable(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut first = stream.allocate::<u32>(6)?;
        assert_eq!(code(first.split_off(7)), Code::OutOfRange);
        let (mut third, second) = (first.split_off(4)?, first.split_off(2)?);
        stream.fill(&mut first, 1)?;
        stream.fill(&mut third, 3)?;
        assert_eq!(
            first.unsplit(stream.allocate(2)?).unwrap_err().error().code(),
            Code::InvalidArgument
        );
        let third = first.unsplit(third).unwrap_err().into_inner();
        assert_eq!(stream.download(&third)?, [3, 3]);
        first.unsplit(second)?;
        first.unsplit(third)?;
        assert_eq!((first.len(), stream.download(first.view(..2)?)?), (6, vec![1, 1]));
        assert_eq!(code(stream.download(&first)), Code::FailedPrecondition);
        Ok(())
    }

    fn elements_of_every_width_fill_and_travel(rig: &Rig) {
        let [stream] = streams(&device(rig));
        fill_and_round_trip(&stream, [1u8, 2]);
        fill_and_round_trip(&stream, [f16::from_f32(1.5), f16::MIN_POSITIVE]);
        fill_and_round_trip(&stream, [bf16::from_f32(-3e38), bf16::PI]);
        fill_and_round_trip(&stream, [1.5f32, -0.1]);
        fill_and_round_trip(&stream, [0.0, std::f64::consts::E]);
        fill_and_round_trip(&stream, [[1u8, 2, 3], [4, 5, 6]]);
        fill_and_round_trip(&stream, [u128::MAX, 1 << 100]);
    }

    fn zero_elements_and_empty_grids_succeed(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let (mut x, mut y) = (stream.allocate::<u32>(0)?, stream.upload::<u32>(&[])?);
        let mut pinned = stream.device().allocate_pinned::<u32>(0)?;
        stream.fill(&mut x, 1)?;
        stream.copy(&x, &mut y)?;
        stream.copy(&pinned, &mut y)?;
        stream.copy(&y, &mut pinned)?;
        assert!(
            stream.download(&x)?.is_empty() && stream.download_pinned(&x)?.as_slice()?.is_empty()
        );
        assert!(pinned.as_mut_slice()?.is_empty());
        let rest = y.split_off(0)?;
        y.unsplit(rest)?;
        add(rig, &stream, &x, &x, &mut y)?;
        assert_eq!(stream.device().allocator().stats().allocations, 0);

        let mut fresh = stream.allocate::<u32>(1)?;
        let (iota, nothing) = (&rig.kernels(0).iota, LaunchDims::linear(0));
        // SAFETY: no thread runs.
        unsafe {
            stream.launch(iota, nothing, (fresh.as_output(), 0u32, 0u32))?;
            assert_eq!(code(stream.launch(iota, nothing, 0u32)), Code::InvalidArgument);
        }
        assert_eq!(code(stream.download(&fresh)), Code::FailedPrecondition);
        stream.block_host_until_done()
    }

    fn arguments_can_be_gathered_at_run_time(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let (x, mut y) = (stream.upload(&[1u32, 2])?, stream.allocate::<u32>(2)?);
        let mut list = ArgumentList::new();
        list.push(vec![&x, &x]).push(y.as_output()).push_bytes(&2u32.to_ne_bytes());
        // More buffers than fit without the heap.
        list.push(Indirect([&x; 20]));
        // SAFETY: the kernel touches two elements of each.
        unsafe { stream.launch(&rig.kernels(0).add, ONE, list) }?;
        assert_eq!(stream.download(&y)?, [2, 4]);
        Ok(())
    }
);

on_host!(
    fn a_host_kernel_receives_its_output_zeroed(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        drop(stream.upload(&[f16::MAX; 3])?);
        let mut x = stream.allocate::<f16>(3)?;
        let lazy = HostKernel::new("lazy", |at: Value<[u64; 3]>, value: f16, x: &mut [f16]| {
            x[at.0[2] as usize] = value;
        });
        stream.launch_host(&lazy, ONE, (Value([0u64, 0, 1]), f16::ONE, x.as_output()))?;
        assert_eq!(stream.download(&x)?, [f16::ZERO, f16::ONE, f16::ZERO]);
        Ok(())
    }

    fn a_safe_launch_cannot_claim_to_fill_what_it_is_not_given(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let (mut x, idle) = (stream.allocate::<u32>(3)?, HostKernel::new("idle", || ()));
        let mut nested = ArgumentList::new();
        nested.push(Indirect(x.as_output()));
        assert_eq!(code(stream.launch_host(&idle, ONE, nested)), Code::InvalidArgument);
        assert_eq!(code(stream.download(&x)), Code::FailedPrecondition);
        Ok(())
    }

    fn a_host_kernel_cannot_write_what_it_was_lent_to_read(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let (x, clear) =
            (stream.upload(&[1u32])?, HostKernel::new("clear", |x: &mut [u32]| x.fill(0)));
        assert_eq!(code(stream.launch_host(&clear, ONE, &x)), Code::InvalidArgument);
        assert_eq!(stream.download(&x)?, [1]);
        Ok(())
    }
);
