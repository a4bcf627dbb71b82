//! Graphs that borrow their buffers for each replay.

use std::collections::HashMap;
use std::sync::Arc;

use se_memory::{Code, DeviceBuffer, Graph, HostKernel, Result, Stream, buffer_set};
use test_support::{Rig, on_every_platform, on_host};

use crate::support::*;

struct Layer<T> {
    weights: DeviceBuffer<T>,
    bias: u32,
}

struct Model {
    layers: Vec<Layer<u32>>,
    state: DeviceBuffer<u32>,
}

buffer_set!(impl<T> Layer<T> { weights });
buffer_set!(Model { layers, state });

impl Model {
    fn step(&mut self, rig: &Rig, stream: &Stream, batch: usize) -> Result<()> {
        self.layers.iter().try_for_each(|Layer { weights, bias }| {
            let mut sum = stream.allocate(batch)?;
            add(rig, stream, weights.view(..batch)?, self.state.view(..batch)?, &mut sum)?;
            add_constant(rig, stream, &mut sum, *bias)?;
            stream.copy(&sum, self.state.view_mut(..batch)?)
        })
    }
}

/// Adds 1 to as many elements of `cache` as it has when this is captured, and passes it as growing.
fn count_up(rig: &Rig, stream: &Stream, cache: &mut DeviceBuffer<u32>) -> Result<Graph> {
    stream.capture_shared(|stream| add_constant(rig, stream, cache.as_growing_mut(), 1))
}

on_every_platform!(
    fn graphs_for_several_batch_sizes_read_and_write_one_model(rig: &Rig) -> Result<()> {
        let [a, b] = streams(&device(rig));
        let layer = |bias| Ok(Layer { weights: a.upload(&[1, 2, 3])?, bias });
        let layers = [10, 100].map(layer).into_iter().collect::<Result<_>>()?;
        let mut model = Model { layers, state: a.zeros(3)? };
        let capture = |batch| a.capture_shared(|stream| model.step(rig, stream, batch));
        let mut graphs = (1..=3).map(capture).collect::<Result<Vec<_>>>()?;
        for (batch, stream) in [(3, &a), (1, &b), (1, &b), (2, &a), (3, &b)] {
            stream.replay_shared(&mut graphs[batch - 1], &mut model)?;
        }
        a.replay_shared(&mut graphs[0], (&mut model.state, &model.layers))?;
        assert_eq!(b.download(&model.state)?, [6 * 112, 3 * 114, 2 * 116]);
        Ok(())
    }

    fn any_collection_is_a_set_and_an_arc_of_one_is_read_only(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let named = [("a", stream.upload(&[1u32])?), ("b", stream.upload(&[2])?)];
        let weights = Arc::new(HashMap::from(named));
        let mut graph = stream
            .capture((weights, Box::new(stream.allocate(1)?)), |on, (all, sum)| {
                add(rig, on, &all["a"], &all["b"], &mut **sum)
            })?;
        stream.replay(&mut graph)?;
        assert_eq!(stream.download(&*graph.buffers().1)?, [3]);
        Ok(())
    }

    fn a_buffer_that_is_missing_or_read_only_is_named_and_nothing_runs(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let (x, mut y, mut z) = (stream.upload(&[1u32])?, stream.upload(&[7])?, stream.zeros(1)?);
        let mut graph = stream.capture_shared(|stream| stream.copy(&x, &mut y))?;
        assert!(graph.last_replay().is_none());
        for (outcome, culprit, cause) in [
            (stream.replay_shared(&mut graph, &mut y), x.address(), "not among the 1 given"),
            (stream.replay_shared(&mut graph, (&x, &y)), y.address(), "read-only"),
            (stream.replay_shared(&mut graph, (&x, &mut z)), y.address(), "not among the 2"),
        ] {
            let message = outcome.as_ref().unwrap_err().to_string();
            assert!(
                message.contains(&format!("{culprit:?}")) && message.contains(cause),
                "{message}"
            );
            assert_eq!(code(outcome), Code::FailedPrecondition);
        }
        assert_eq!(stream.download(&y)?, [7]);
        stream.replay_shared(&mut graph, (&mut z, &x, &x, &mut y))?;
        graph.last_replay().unwrap().wait()?;
        assert_eq!(code(stream.replay_shared(&mut graph, &mut y)), Code::FailedPrecondition);
        assert_eq!([stream.download(&y)?, stream.download::<u32>(&z)?], [[1], [0]]);
        Ok(())
    }

    fn a_new_buffer_in_the_old_place_serves_once_it_is_written(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let (mut y, x) = (stream.allocate(1)?, stream.upload(&[1u32])?);
        let mut graph = stream.capture_shared(|stream| stream.copy(&x, &mut y))?;
        stream.replay_shared(&mut graph, (&x, &mut y))?;
        let address = x.address();
        drop(x);
        let mut x = stream.allocate::<u32>(1)?;
        assert_eq!(x.address(), address);
        assert_eq!(code(stream.replay_shared(&mut graph, (&x, &mut y))), Code::FailedPrecondition);
        stream.fill(&mut x, 2)?;
        stream.replay_shared(&mut graph, (&x, &mut y))?;
        assert_eq!(stream.download(&y)?, [2]);
        Ok(())
    }

    // Later replays pass over unchanged weights, and must still be seen by whoever changes them.
    fn whatever_is_done_to_weights_comes_after_the_latest_replay(rig: &Rig) -> Result<()> {
        type Change = fn(&Stream, DeviceBuffer<u32>) -> Result<()>;
        let changes: [Change; 4] = [
            |stream, mut weights| stream.fill(&mut weights, 0),
            |stream, mut weights| stream.fill(&mut weights.split_off(1)?, 0),
            |stream, weights| {
                drop(weights);
                stream.zeros::<u32>(2).map(drop)
            },
            |stream, mut weights| stream.copy_within(&mut weights, ..1, 1),
        ];
        for (change, drops_graph) in changes.into_iter().zip([false, true].into_iter().cycle()) {
            let [stream, other] = streams(&device(rig));
            let (weights, mut out) = (other.upload(&[1u32, 2])?, stream.allocate(2)?);
            let mut graph = stream.capture_shared(|stream| stream.copy(&weights, &mut out))?;
            stream.replay_shared(&mut graph, (&weights, &mut out))?;
            stream.block_host_until_done()?;
            let gate = stall(rig, &stream);
            stream.replay_shared(&mut graph, (&weights, &mut out))?;
            let _graph = (!drops_graph).then_some(graph);
            change(&other, weights)?;
            gate.open();
            assert_eq!(stream.download(&out)?, [1, 2]);
        }
        Ok(())
    }

    fn a_replay_waits_for_new_weights_and_on_a_new_stream_for_old_ones(rig: &Rig) -> Result<()> {
        let [writer, a, b] = streams(&device(rig));
        let (mut weights, mut out) = (writer.allocate::<u32>(1)?, a.allocate(1)?);
        let mut graph = a.capture_shared(|stream| stream.copy(&weights, &mut out))?;
        for value in 1..4 {
            let gate = stall(rig, &writer);
            writer.fill(&mut weights, value)?;
            for stream in [&a, &a, &b, &a] {
                stream.replay_shared(&mut graph, (&weights, &mut out))?;
            }
            assert!(!a.is_idle()?);
            gate.open();
            assert_eq!(a.download(&out)?, [value]);
        }
        Ok(())
    }

    fn a_graph_survives_growth_and_is_refused_over_what_has_shrunk(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let (mut cache, mut out) = (stream.device().reserve::<u32>(PAGE)?, stream.allocate(2)?);
        cache.resize(2)?;
        stream.fill(&mut cache, 5)?;
        let mut reads = stream.capture_shared(|stream| stream.copy(&cache, &mut out))?;
        let mut writes = stream.capture_shared(|stream| stream.fill(&mut cache, 6))?;
        let mut follows = count_up(rig, &stream, &mut cache)?;

        cache.resize(PAGE / 2)?;
        stream.replay_shared(&mut writes, &mut cache)?;
        let unwritten = stream.replay_shared(&mut follows, &mut cache);
        assert_eq!(code(unwritten), Code::FailedPrecondition);
        cache.resize(3)?;
        stream.fill(cache.view_mut(2..)?, 0)?;
        stream.replay_shared(&mut follows, &mut cache)?;
        stream.replay_shared(&mut reads, (&cache, &mut out))?;
        assert_eq!(stream.download(&out)?, [7, 7]);

        cache.resize(0)?;
        stream.device().trim();
        for graph in [&mut reads, &mut writes, &mut follows] {
            let error = stream.replay_shared(graph, (&mut cache, &mut out)).unwrap_err();
            assert_eq!(error.code(), Code::FailedPrecondition);
            assert!(error.to_string().contains("uses 8 bytes"), "{error}");
        }
        stream.block_host_until_done()
    }

    fn a_kernel_reaches_pages_that_came_after_its_capture(rig: &Rig) -> Result<()> {
        const PTX: &str = ".version 7.0\n.target sm_75\n.address_size 64\n\
            .visible .entry mark(.param .u64 cache, .param .u64 offset) {\n.reg .b64 %a, %b;\n\
            ld.param.u64 %a, [cache];\nld.param.u64 %b, [offset];\nld.global.u64 %b, [%b];\n\
            add.u64 %a, %a, %b;\nst.global.u32 [%a], 9;\nret;\n}";
        let [stream] = streams(&device(rig));
        let mark = rig.executor(0).load_ptx(PTX)?.kernel("mark")?;
        let (mut cache, mut offset) = (stream.device().reserve::<u32>(PAGE)?, stream.zeros(1)?);
        // SAFETY: at each replay the offset lies within the cache.
        let mut graph = stream.capture_shared(|stream| unsafe {
            stream.launch(&mark, ONE, (cache.as_growing_mut(), &offset))
        })?;
        for len in [1, PAGE / 4 + 1, 2] {
            let old = cache.len().min(len);
            cache.resize(len)?;
            stream.fill(cache.view_mut(old..)?, 0)?;
            stream.fill(&mut offset, 4 * (len as u64 - 1))?;
            stream.replay_shared(&mut graph, (&mut cache, &offset))?;
            assert_eq!(stream.download(cache.view(len - 1..)?)?, [9]);
        }
        Ok(())
    }
);

// Only the host has kernels that are given slices, and streams that fail alone.
on_host!(
    fn an_empty_part_does_not_grow_with_the_neighbour_at_its_address(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let fill = HostKernel::new("fill", |written: &mut [u32], _: &[u32]| written.fill(7));
        let mut empty = stream.zeros::<u32>(4)?;
        let rest = empty.split_off(0)?;
        let mut graph = stream.capture_shared(|stream| {
            stream.launch_host(&fill, ONE, (empty.as_growing_mut(), rest.as_growing()))
        })?;
        stream.replay_shared(&mut graph, &rest)?;
        assert_eq!(stream.download(&rest)?, [0; 4]);
        Ok(())
    }

    fn a_host_kernel_sees_the_length_of_its_own_replay(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let note = HostKernel::new("note", |all: &[u32], first: &[u32], seen: &mut [usize]| {
            seen.copy_from_slice(&[100 * seen[0] + all.len(), first.len()]);
        });
        let (mut cache, mut seen) =
            (stream.device().reserve::<u32>(64)?, stream.zeros::<usize>(2)?);
        cache.resize(20)?;
        let mut graph = stream.capture_shared(|stream| {
            let arguments = (cache.as_growing().slice(..1)?, cache.view(..1)?, &mut seen);
            stream.launch_host(&note, ONE, arguments)
        })?;
        let gate = stall(rig, &stream);
        for len in [11, 64, 10] {
            cache.resize(len)?;
            stream.fill(&mut cache, 0)?;
            stream.replay_shared(&mut graph, (&cache, &mut seen))?;
        }
        gate.open();
        assert_eq!(stream.download(&seen)?, [116_410, 1]);
        Ok(())
    }

    fn weights_whose_writer_fails_spoil_every_replay_that_read_them(rig: &Rig) -> Result<()> {
        let [writer, stream, later] = streams(&device(rig));
        let (mut weights, mut out) = (writer.allocate::<u32>(1)?, stream.allocate(1)?);
        let mut graph = stream.capture_shared(|stream| stream.copy(&weights, &mut out))?;
        let gate = stall(rig, &writer);
        fault(rig, &writer)?;
        writer.fill(&mut weights, 1)?;
        (0..2).try_for_each(|_| stream.replay_shared(&mut graph, (&weights, &mut out)))?;
        gate.open();
        assert_eq!(code(stream.download(&out)), Code::Internal);
        let replayed = later.replay_shared(&mut graph, (&weights, &mut out));
        assert_eq!(code(replayed.and_then(|()| later.download(&out))), Code::Internal);
        Ok(())
    }
);
