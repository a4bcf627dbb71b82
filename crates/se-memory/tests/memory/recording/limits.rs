//! What a recording costs, and what it does when it cannot go on.

use se_memory::Result;
use se_memory::recording::{Recording, RecordingOptions};
use test_support::{Rig, on_every_platform, on_host, on_simulator};

use super::Trace;
use crate::support::*;

on_every_platform!(
    fn a_full_recording_keeps_the_start_and_counts_the_rest(rig: &Rig) -> Result<()> {
        for (bytes, kept) in [(0, 0..1), (4096, 40..103)] {
            let device = device(rig);
            let ([stream], options) = (streams(&device), RecordingOptions::new().max_bytes(bytes));
            let recording = Recording::with_options([&device], options)?;
            (0..300).try_for_each(|_| launch_empty(rig, &stream))?;
            let timeline = recording.finish();
            let trace = Trace::of(&timeline);
            let (slices, samples) = (trace.slices().len(), trace.events("C").count());
            assert!(kept.contains(&slices), "{slices} slices in {bytes} bytes");
            assert_eq!(slices + samples + timeline.lost() as usize, 303);
        }
        Ok(())
    }

    fn a_kernel_that_fails_ends_no_recording(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let ([stream], recording) = (streams(&device), Recording::start([&device])?);
        fault(rig, &stream)?;
        assert!(stream.block_host_until_done().is_err());
        let timeline = recording.finish();
        assert_eq!(Trace::of(&timeline).slices().len() as u64 + timeline.lost(), 1);
        Ok(())
    }
);

on_host!(
    fn a_stalled_stream_holds_a_bounded_number_of_events(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let [stream] = streams(&device);
        let (gate, recording) = (stall(rig, &stream), Recording::start([&device])?);
        (0..8200).try_for_each(|_| launch_empty(rig, &stream))?;
        gate.open();
        assert_eq!(recording.finish().lost(), 8);
        Ok(())
    }
);

on_simulator!(
    fn after_a_recording_a_launch_is_one_call_again(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let [stream] = streams(&device);
        let calls_of_a_launch = || {
            rig.lease().reset_calls();
            launch_empty(rig, &stream).map(|()| rig.lease().calls())
        };
        let before = calls_of_a_launch()?;
        let recording = Recording::start([&device])?;
        assert_eq!(calls_of_a_launch()?.count("cuEventRecord"), 2);
        drop(recording);
        assert_eq!(calls_of_a_launch()?, before);
        assert_eq!((before.count("cuLaunchKernel"), before.count("cuEventRecord")), (1, 0));
        Ok(())
    }

    #[with(seeds(1))]
    fn events_are_reused(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let ([stream], recording) = (streams(&device), Recording::start([&device])?);
        for _ in 0..500 {
            launch_empty(rig, &stream)?;
            stream.block_host_until_done()?;
        }
        assert_eq!(Trace::of(&recording.finish()).slices().len(), 500);
        assert!(rig.lease().calls().count("cuEventCreate") < 140);
        Ok(())
    }

    fn a_refused_timing_call_costs_a_slice_and_not_the_work(rig: &Rig) -> Result<()> {
        use test_support::cuda_sim::Call;

        for name in ["cuEventCreate", "cuEventRecord", "cuEventElapsedTime"] {
            for nth in 1..=4 {
                let device = device(rig);
                let [stream] = streams(&device);
                let (mut x, recording) = (stream.allocate(2)?, Recording::start([&device])?);
                let refusal = rig.lease().fail(Call::named(name).nth(nth), 1);
                iota(rig, &stream, &mut x, 1)?;
                add_constant(rig, &stream, &mut x, 10)?;
                let timeline = recording.finish();
                assert!(refusal.fired(), "{name} {nth}");
                assert_eq!((Trace::of(&timeline).slices().len(), timeline.lost()), (1, 1));
                assert_eq!(stream.download(&x)?, [11, 12]);
            }
        }
        Ok(())
    }
);
