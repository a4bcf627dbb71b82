//! Capturing work once and replaying it.

mod forks;
mod idle;
mod scratch;
mod sharing;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use se_memory::{Code, Device, DeviceBuffer, Error, Graph, Result, Stream};
use test_support::{Rig, on_every_platform, on_host};

use crate::foreign::library_copy;
use crate::support::*;

type Pair = (DeviceBuffer<u32>, DeviceBuffer<u32>);

/// `output = 2 * input + 1`, by way of a temporary and a library.
fn affine(rig: &Rig, stream: &Stream) -> Result<Graph<Pair>> {
    let buffers = (stream.allocate(2)?, stream.allocate(2)?);
    Ok(stream.capture(buffers, |stream, (input, output)| {
        let mut hidden = stream.temporaries().allocate_array(2)?;
        add(rig, stream, &*input, &*input, &mut hidden)?;
        add_constant(rig, stream, &mut hidden, 1)?;
        library_copy(stream, &hidden, output, || Ok(()))
    })?)
}

on_every_platform!(
    fn a_replay_needs_and_writes_only_the_ranges_that_its_work_does(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut graph = stream.capture(stream.allocate::<u32>(6)?, |stream, x| {
            stream.fill(x.view_mut(4..)?, 7)?;
            add_constant(rig, stream, x.view_mut(3..5)?, 1)
        })?;
        assert_eq!(code(stream.replay(&mut graph)), Code::FailedPrecondition);
        stream.fill(graph.buffers_mut().view_mut(3..4)?, 1)?;
        stream.replay(&mut graph)?;
        assert_eq!(stream.download(graph.buffers().view(3..)?)?, [2, 8, 7]);
        assert_eq!(code(stream.download(graph.buffers())), Code::FailedPrecondition);
        Ok(())
    }

    fn nothing_runs_until_a_replay_and_inputs_are_refilled_between_them(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut graph = affine(rig, &stream)?;
        assert_eq!(code(stream.download(&graph.buffers().1)), Code::FailedPrecondition);
        assert_eq!(code(stream.replay(&mut graph)), Code::FailedPrecondition, "no input yet");
        for value in 1..4 {
            stream.write(&[value, 10 * value], &mut graph.buffers_mut().0)?;
            stream.replay(&mut graph)?;
            assert_eq!(stream.download(&graph.buffers().1)?, [2 * value + 1, 20 * value + 1]);
        }
        Ok(())
    }

    fn a_replay_is_ordered_against_other_streams(rig: &Rig) -> Result<()> {
        let [writer, replayer, reader] = streams(&device(rig));
        let mut graph = affine(rig, &replayer)?;
        let gate = stall(rig, &writer);
        let mut results = Vec::new();
        for first in [1, 5] {
            iota(rig, &writer, &mut graph.buffers_mut().0, first)?;
            replayer.replay(&mut graph)?;
            results.push(reader.download_pinned(&graph.buffers().1)?);
        }
        assert!(!replayer.is_idle()?);
        gate.open();
        assert_eq!([results[0].as_slice()?, results[1].as_slice()?], [[3, 5], [11, 13]]);
        Ok(())
    }

    fn replays_that_share_only_scratch_follow_one_another(rig: &Rig) -> Result<()> {
        let [a, b] = streams(&device(rig));
        let mut graph = a.capture((), |stream, ()| new_iota(rig, stream, 0, 4).map(drop))?;
        let gate = stall(rig, &a);
        a.replay(&mut graph)?;
        b.replay(&mut graph)?;
        assert!(!b.is_idle()?);
        gate.open();
        b.block_host_until_done()
    }

    fn a_graph_may_hold_its_own_upload_and_download(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let pinned = [(); 2].map(|()| stream.device().allocate_pinned::<u32>(2).unwrap());
        let mut graph = stream.capture(pinned, |stream, [input, output]| {
            let mut x = stream.allocate(2)?;
            stream.copy(&*input, &mut x)?;
            add_constant(rig, stream, &mut x, 1)?;
            stream.copy(&x, output)
        })?;
        for value in 0..3 {
            graph.buffers_mut()[0].as_mut_slice()?.fill(value);
            stream.replay(&mut graph)?;
            let _later = stall(rig, &stream);
            assert_eq!(graph.buffers()[1].as_slice()?, [value + 1; 2]);
        }
        Ok(())
    }

    #[with(overtaking)]
    fn graphs_share_weights_and_reuse_their_scratch(rig: &Rig) -> Result<()> {
        let [a, b] = streams(&device(rig));
        let weights = Arc::new(a.upload(&[1u32, 2])?);
        let accumulate = |on: &Stream| {
            on.capture((weights.clone(), on.zeros(2).unwrap()), |stream, (weights, total)| {
                (0..10).try_for_each(|_| {
                    let mut sum = stream.allocate(2)?;
                    add(rig, stream, &**weights, &*total, &mut sum)?;
                    stream.copy(&sum, &mut *total)
                })
            })
        };
        let (mut stalled, mut free) = (accumulate(&a)?, accumulate(&b)?);
        assert_eq!(a.device().allocator().stats().live_allocations, 5);
        a.download(&*weights)?;
        let _gate = stall(rig, &a);
        a.replay(&mut stalled)?;
        b.replay(&mut free)?;
        assert_eq!(b.download(&free.buffers().1)?, [10, 20]);
        Ok(())
    }

    #[with(devices(2))]
    fn each_refusal_spoils_nothing(rig: &Rig) -> Result<()> {
        let [outer, other] = streams(&device(rig));
        let [elsewhere] = streams(&Device::new(rig.executor(1).clone()));
        let (stranger, event) = (outer.zeros::<u32>(2)?, other.record_event()?);
        let mut inner_graph = outer.capture((), |_, ()| Ok(()))?;
        let unwritten = outer.allocate::<u32>(2)?;
        let (read_only, far) = (Arc::new(outer.zeros::<u32>(2)?), elsewhere.zeros::<u32>(2)?);
        let buffers = (outer.upload(&[1u32, 2])?, unwritten, read_only, far);

        let mut graph = outer.capture(buffers, |stream, (x, unwritten, read_only, far)| {
            add_constant(rig, stream, &mut *x, 10)?;
            let refusals = [
                stream.block_host_until_done(),
                run(stream.done()),
                stream.is_idle().map(drop),
                stream.record_event().map(drop),
                stream.record_timed_event().map(drop),
                stream.wait_event(&event),
                stream.wait_for(&other),
                other.wait_for(stream),
                stream.on_complete(|status| status),
                stream.give_back(&mut *x).map(drop),
                stream.upload(&[1u32]).map(drop),
                stream.write(&[0, 0], &mut *x),
                stream.download(&*x).map(drop),
                stream.download_pinned(&*x).map(drop),
                stream.replay(&mut inner_graph),
                stream.capture((), |_, ()| Ok(())).map(drop).map_err(Error::from),
                stream.copy(&stranger, &mut *x),
                stream.copy(&*far, &mut *x),
                stream.copy(&stream.allocate(2)?, &mut *x),
                stream.fill(Arc::get_mut(read_only).unwrap(), 1),
                other.fill(&mut stream.allocate::<u32>(2)?, 1),
            ];
            assert_eq!(refusals.map(code), [Code::FailedPrecondition; 21]);
            // SAFETY: it is refused.
            let mistyped = unsafe { stream.launch(&rig.kernels(0).empty, ONE, &*unwritten) };
            assert_eq!(code(mistyped), Code::InvalidArgument);
            add_constant(rig, stream, x, 100)
        })?;
        outer.replay(&mut graph)?;
        assert_eq!(other.download(&graph.buffers().0)?, [111, 112]);
        assert_eq!(code(elsewhere.replay(&mut graph)), Code::InvalidArgument);
        elsewhere.block_host_until_done()
    }

    fn a_capture_that_fails_or_panics_ends_and_runs_nothing(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let failed = stream.capture(stream.upload(&[1u32])?, |stream, x| {
            add_constant(rig, stream, x, 1)?;
            Err(Error::new(Code::Cancelled, "changed my mind"))
        });
        let rejected = failed.unwrap_err();
        assert_eq!(rejected.error().code(), Code::Cancelled);
        assert_eq!(stream.download(&rejected.into_inner())?, [1]);

        let mut escaped = None;
        let panicking = || {
            stream.capture((), |stream, ()| {
                escaped = Some((stream.clone(), stream.zeros::<u32>(1)?));
                panic!("in the middle of a capture")
            })
        };
        catch_unwind(AssertUnwindSafe(panicking)).unwrap_err();
        let (ended, scratch) = escaped.unwrap();
        assert_eq!(code(launch_empty(rig, &ended)), Code::FailedPrecondition);
        assert_eq!(code(stream.download(&scratch)), Code::FailedPrecondition);
        drop(scratch);
        assert_eq!(stream.device().allocator().stats().live_bytes, 0);
        stream.block_host_until_done()
    }

    fn a_graph_is_not_replayed_over_buffers_that_were_replaced(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut graph = affine(rig, &stream)?;
        stream.fill(&mut graph.buffers_mut().0, 1)?;
        let original = std::mem::replace(&mut graph.buffers_mut().1, stream.zeros(2)?);
        assert_eq!(code(stream.replay(&mut graph)), Code::FailedPrecondition);
        graph.buffers_mut().1 = original;
        stream.replay(&mut graph)?;
        let rest = graph.buffers_mut().1.split_off(1)?;
        assert_eq!(code(stream.replay(&mut graph)), Code::FailedPrecondition);
        assert_eq!(stream.download(&rest)?, [3]);

        let dropped_inside =
            stream.capture(Some(rest), |stream, slot| stream.fill(&mut slot.take().unwrap(), 0));
        assert_eq!(dropped_inside.unwrap_err().error().code(), Code::FailedPrecondition);
        Ok(())
    }

    fn a_graph_dropped_while_it_runs_keeps_its_memory_until_it_ends(rig: &Rig) -> Result<()> {
        let [stream, other] = streams(&device(rig));
        let mut graph = affine(rig, &stream)?;
        iota(rig, &stream, &mut graph.buffers_mut().0, 1)?;
        let gate = stall(rig, &stream);
        stream.replay(&mut graph)?;
        let (input, output) = graph.into_buffers();
        drop((input, stream));
        let fresh = [other.zeros::<u32>(2)?, other.zeros(2)?];
        gate.open();
        assert_eq!(other.download(&output)?, [3, 5]);
        assert_eq!([other.download(&fresh[0])?, other.download(&fresh[1])?], [[0, 0]; 2]);
        drop((output, fresh));
        assert_eq!(other.device().allocator().stats().live_bytes, 0);
        Ok(())
    }

    fn a_failed_replay_reaches_the_readers_of_its_outputs(rig: &Rig) -> Result<()> {
        let [stream, reader] = streams(&device(rig));
        let mut graph = stream.capture(stream.allocate(2)?, |stream, x| {
            fault(rig, stream)?;
            iota(rig, stream, x, 0)
        })?;
        stream.replay(&mut graph)?;
        assert_eq!(code(reader.download(graph.buffers())), Code::Internal);
        Ok(())
    }
);

on_host!(
    fn a_graph_that_overwrites_its_output_is_spared_an_earlier_failure(rig: &Rig) -> Result<()> {
        let [failing, stream] = streams(&device(rig));
        let mut graph = affine(rig, &stream)?;
        stream.fill(&mut graph.buffers_mut().0, 1)?;
        let gate = stall(rig, &failing);
        fault(rig, &failing)?;
        failing.replay(&mut graph)?;
        stream.replay(&mut graph)?;
        gate.open();
        assert_eq!(stream.download(&graph.buffers().1)?, [3, 3]);
        Ok(())
    }
);
