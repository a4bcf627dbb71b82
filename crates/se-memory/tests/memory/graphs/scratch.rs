//! How much memory the allocations of captures take, alone and together.

use se_memory::{Code, DeviceBuffer, Graph, Result, Stream};
use test_support::{Rig, on_every_platform};

use crate::support::*;

const LIMIT: usize = 2 << 30;

/// Only its two ends are written, which keeps large sizes cheap.
fn marked(stream: &Stream, bytes: usize, mark: u32) -> Result<DeviceBuffer<u32>> {
    let mut buffer = stream.allocate(bytes / 4)?;
    stream.fill(buffer.view_mut(..1)?, mark)?;
    stream.fill(buffer.view_mut(bytes / 4 - 1..)?, mark).map(|()| buffer)
}

/// Allocates each size in turn, and keeps the last `live` of them. `total` gains both marks of each,
/// as they stand just before it is dropped, so that any overlap shows.
fn allocate_in_turn(
    rig: &Rig,
    stream: &Stream,
    (sizes, live): (&[usize], usize),
    total: &mut DeviceBuffer<u32>,
) -> Result<()> {
    let mut held = std::collections::VecDeque::new();
    let mut retire = |buffer: DeviceBuffer<u32>| {
        let (mut ends, mut sum) = (stream.allocate(1)?, stream.allocate(1)?);
        add(rig, stream, buffer.view(..1)?, buffer.view(buffer.len() - 1..)?, &mut ends)?;
        add(rig, stream, &ends, &*total, &mut sum)?;
        stream.copy(&sum, &mut *total)
    };
    for (mark, &bytes) in (1..).zip(sizes) {
        held.push_back(marked(stream, bytes, mark)?);
        if held.len() == live {
            retire(held.pop_front().unwrap())?;
        }
    }
    held.into_iter().try_for_each(retire)
}

struct Work {
    graph: Graph<DeviceBuffer<u32>>,
    count: u32,
}

impl Work {
    fn capture(rig: &Rig, stream: &Stream, sizes: &[usize], live: usize) -> Result<Self> {
        let record = |on: &Stream, total: &mut _| allocate_in_turn(rig, on, (sizes, live), total);
        Ok(Self { graph: stream.capture(stream.allocate(1)?, record)?, count: sizes.len() as u32 })
    }

    fn check(&mut self, stream: &Stream) -> Result<()> {
        stream.fill(self.graph.buffers_mut(), 0)?;
        stream.replay(&mut self.graph)?;
        assert_eq!(stream.download(self.graph.buffers())?, [self.count * (self.count + 1)]);
        Ok(())
    }
}

/// The most that the allocator has held, less the page that serves the tests' small buffers.
fn peak_mib(stream: &Stream) -> usize {
    (stream.device().allocator().stats().peak_reserved_bytes - PAGE) / MIB
}

on_every_platform!(
    #[with(memory(LIMIT), seeds(1))]
    fn eleven_graphs_hold_the_scratch_of_the_largest(rig: &Rig) -> Result<()> {
        for (parts, live) in [(1, 1), (4, 4), (6, 2)] {
            let [stream] = streams(&device_of(rig, LIMIT));
            let capture = |step: usize| {
                Work::capture(rig, &stream, &vec![step * 16 * MIB / live; parts], live)
            };
            let mut all = (1..=11).map(capture).collect::<Result<Vec<_>>>()?;
            assert_eq!(peak_mib(&stream), 176, "apart they would hold 1,056 MiB");
            all.iter_mut().rev().step_by(5).try_for_each(|work| work.check(&stream))?;

            all.truncate(2);
            stream.device().trim();
            assert_eq!(live_and_held(stream.device())[1], 32 * MIB + PAGE);
            all[1].check(&stream)?;
            drop(all);
            stream.device().trim();
            assert_eq!(live_and_held(stream.device()), [0, 0]);
        }
        Ok(())
    }

    #[with(memory(LIMIT), seeds(1))]
    fn temporaries_that_grow_step_by_step_hold_their_uncaptured_peak(rig: &Rig) -> Result<()> {
        let one_at_a_time = Vec::from_iter((1..=16).map(|step| step * 8 * MIB));
        let each_from_the_last = Vec::from_iter((1..=32).map(|step| (step + 1) * 2 * MIB));
        for (sizes, live, peak) in [(one_at_a_time, 1, 128), (each_from_the_last, 2, 130)] {
            let [plain] = streams(&device_of(rig, LIMIT));
            allocate_in_turn(rig, &plain, (&sizes, live), &mut plain.zeros(1)?)?;
            assert_eq!(plain.device().allocator().stats().peak_live_bytes / MIB, peak);

            let [stream] = streams(&device_of(rig, LIMIT));
            let mut first = Work::capture(rig, &stream, &sizes, live)?;
            let _second = Work::capture(rig, &stream, &sizes, live)?;
            assert_eq!((peak_mib(&stream), first.graph.scratch_bytes() / MIB), (peak, peak));
            first.check(&stream)?;
        }
        Ok(())
    }

    #[with(seeds(1))]
    fn thousands_of_live_temporaries_are_packed_and_do_not_overlap(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device_of(rig, 64 * PAGE));
        let mut addresses = Vec::new();
        let graph = stream.capture_shared(|stream| {
            let all = (0..3000).map(|_| stream.temporaries().allocate_array::<u8>(1000));
            let all = all.collect::<Result<Vec<_>>>()?;
            addresses.extend(all.iter().map(|temporary| temporary.address().get()));
            Ok(())
        })?;
        addresses.sort_unstable();
        assert!(addresses.windows(2).all(|pair| pair[0] % 256 == 0 && pair[0] + 1000 <= pair[1]));
        assert_eq!(graph.scratch_bytes(), 3000 * 1024);
        assert!(stream.device().allocator().stats().allocations < 100);
        Ok(())
    }

    fn graphs_of_one_stream_take_turns_wherever_they_are_replayed(rig: &Rig) -> Result<()> {
        for bytes in [8, MIB] {
            let [a, b] = streams(&device(rig));
            let mut first = Work::capture(rig, &a, &[bytes], 1)?;
            let mut second = Work::capture(rig, &a, &[bytes; 2], 1)?;
            a.fill(first.graph.buffers_mut(), 0)?;
            b.fill(second.graph.buffers_mut(), 0)?;
            let gate = stall(rig, &a);
            a.replay(&mut first.graph)?;
            b.replay(&mut second.graph)?;
            assert!(!b.is_idle()?);
            let (first, second) = (first.graph.into_buffers(), second.graph.into_buffers());
            assert_eq!(a.device().trim(), 0, "the scratch is still needed");
            gate.open();
            assert_eq!([b.download(&first)?, b.download(&second)?], [[2], [6]]);
        }
        Ok(())
    }

    fn a_capture_that_runs_out_leaves_the_others_as_they_were(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device_of(rig, 8 * PAGE));
        let mut small = Work::capture(rig, &stream, &[PAGE], 1)?;
        let before = live_and_held(stream.device())[0];
        for sizes in [&[4 * PAGE; 2][..], &[usize::MAX]] {
            let error = Work::capture(rig, &stream, sizes, 2).map(drop).unwrap_err();
            assert_eq!(error.code(), Code::ResourceExhausted);
            assert_eq!(live_and_held(stream.device())[0], before);
        }
        small.check(&stream)
    }
);

#[cfg(feature = "cuda")]
test_support::on_simulator!(
    #[with(simulator(|options| options.virtual_memory(false)))]
    fn without_virtual_memory_graphs_fit_in_those_captured_before(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device_of(rig, 64 * PAGE));
        let capture = |step| Work::capture(rig, &stream, &[step * MIB; 3], 2);
        let mut all = (1..=4).rev().map(capture).collect::<Result<Vec<_>>>()?;
        assert_eq!(live_and_held(stream.device())[0] / MIB, 8);
        all.iter_mut().try_for_each(|work| work.check(&stream))
    }
);
