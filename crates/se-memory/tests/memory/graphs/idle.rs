//! A model that gives its memory back and keeps its graphs.

use std::sync::Arc;

use se_memory::{Code, Device, DeviceBuffer, Graph, Result, Stream, buffer_set};
use test_support::{Rig, on_every_platform};

use crate::support::*;

/// No multiple of a page, so that neighbours share mappings. Eight of them fill 12 MiB.
const TENSOR: usize = 3 * MIB / 2 / 4;

struct Model {
    weights: Vec<DeviceBuffer<u32>>,
    cache: DeviceBuffer<u32>,
}

buffer_set!(Model { weights, cache });

impl Model {
    fn new(stream: &Stream) -> Result<Self> {
        let weights = (0..8).map(|_| stream.allocate(TENSOR)).collect::<Result<_>>()?;
        let mut model = Self { weights, cache: stream.device().reserve(1 << 20)? };
        model.cache.resize(8)?;
        model.load(stream, 0).map(|()| model)
    }

    fn load(&mut self, stream: &Stream, first: u32) -> Result<()> {
        let mut all = (first..).zip(&mut self.weights);
        all.try_for_each(|(value, weights)| stream.fill(weights.view_mut(TENSOR - 1..)?, value))
    }

    /// Gathers the last element of each tensor in the cache, by way of 4 MiB of scratch.
    fn capture(&mut self, stream: &Stream) -> Result<Graph> {
        stream.capture_shared(|stream| {
            let mut scratch = stream.allocate::<u32>(MIB)?;
            for (index, weights) in self.weights.iter().enumerate() {
                stream.copy(weights.view(TENSOR - 1..)?, scratch.view_mut(index..=index)?)?;
            }
            stream.copy(scratch.view(..8)?, &mut self.cache)
        })
    }

    fn run(&mut self, stream: &Stream, graph: &mut Graph) -> Result<Vec<u32>> {
        stream.replay_shared(graph, &mut *self)?;
        stream.download(&self.cache)
    }
}

/// Weights, cache and scratch.
const WHOLE: usize = (12 + 2 + 4) * MIB;

fn sleep_and_wake(stream: &Stream, given_back: usize) -> Result<()> {
    let mut model = Model::new(stream)?;
    let mut graph = model.capture(stream)?;
    for first in [10, 20] {
        stream.replay_shared(&mut graph, &mut model)?;
        stream.device().trim();
        let before = live_and_held(stream.device());
        assert_eq!(stream.give_back(&mut model)?, given_back);
        for refused in [
            model.run(stream, &mut graph).map(drop),
            model.load(stream, first),
            stream.capture_shared(|on| model.load(on, first)).map(drop),
        ] {
            let error = refused.unwrap_err();
            assert_eq!(error.code(), Code::FailedPrecondition);
            assert!(error.to_string().contains("was given back"), "{error}");
        }
        assert_eq!(live_and_held(stream.device())[0], before[0] - given_back);

        stream.take_back(&mut model)?;
        assert_eq!(live_and_held(stream.device()), before);
        assert_eq!(code(model.run(stream, &mut graph)), Code::FailedPrecondition, "unwritten");
        model.load(stream, first)?;
        assert_eq!(model.run(stream, &mut graph)?, counting(first, 8));
    }
    Ok(())
}

on_every_platform!(
    fn all_of_its_memory_goes_back_and_the_graph_runs_again(rig: &Rig) -> Result<()> {
        sleep_and_wake(&device_of(rig, 64 * PAGE).create_stream()?, WHOLE)
    }

    fn another_model_runs_in_its_place_and_waking_waits_for_room(rig: &Rig) -> Result<()> {
        let device = device_of(rig, WHOLE);
        let [a, b] = streams(&device);
        let mut first = Model::new(&a)?;
        let mut graph = first.capture(&a)?;
        a.give_back(&mut first)?;
        assert_eq!(live_and_held(&device), [0, 0]);

        let mut second = Model::new(&b)?;
        let mut other_graph = second.capture(&b)?;
        assert_eq!(second.run(&b, &mut other_graph)?, counting(0, 8));
        second.weights.truncate(1);
        drop(other_graph);
        let live = live_and_held(&device)[0];
        assert_eq!(code(a.take_back(&mut first)), Code::ResourceExhausted);
        assert_eq!(live_and_held(&device)[0], live, "what it took on the way is free again");
        assert_eq!(code(first.load(&a, 1)), Code::FailedPrecondition);

        drop(second);
        a.take_back(&mut first)?;
        first.load(&a, 1)?;
        assert_eq!(first.run(&a, &mut graph)?, counting(1, 8));
        Ok(())
    }

    fn a_replay_maps_scratch_that_was_given_back_alone(rig: &Rig) -> Result<()> {
        let [stream, other] = streams(&device_of(rig, WHOLE));
        let mut model = Model::new(&stream)?;
        let mut graph = model.capture(&stream)?;
        other.replay_shared(&mut graph, &mut model)?;
        assert_eq!(stream.give_back(())?, 4 * MIB);
        let in_the_way = stream.allocate::<u8>(1)?;
        assert_eq!(code(model.run(&stream, &mut graph)), Code::ResourceExhausted);
        drop(in_the_way);
        assert_eq!(model.run(&stream, &mut graph)?, counting(0, 8));
        Ok(())
    }

    fn buffers_can_be_dropped_split_or_resized_meanwhile(rig: &Rig) -> Result<()> {
        let device = device_of(rig, 64 * PAGE);
        let [stream] = streams(&device);
        for kept in [0, 3] {
            let mut model = Model::new(&stream)?;
            stream.give_back(&mut model)?;
            assert_eq!(stream.give_back(&mut model)?, 0);
            model.weights.truncate(kept);
            let mut part = model.weights.first_mut().map(|it| it.split_off(1)).transpose()?;
            model.cache.resize(1 << 20)?;
            assert_eq!(live_and_held(&device), [0, 0]);
            // It must not be given addresses that have no memory.
            let mut fresh = stream.allocate::<u32>(4 * MIB)?;
            for start in (0..4 * MIB).step_by(PAGE / 4) {
                stream.fill(fresh.view_mut(start..=start)?, 1)?;
            }
            drop(fresh);

            stream.take_back(&mut model)?;
            assert_eq!(live_and_held(&device)[0], kept * 4 * TENSOR + 4 * MIB);
            if let Some(part) = &mut part {
                assert_eq!(code(stream.fill(part.view_mut(..1)?, 1)), Code::FailedPrecondition);
                stream.take_back(&mut *part)?;
                stream.fill(part.view_mut(..1)?, 1)?;
            }
            drop((model, part));
            stream.block_host_until_done()?;
            device.trim();
            assert_eq!(live_and_held(&device), [0, 0]);
        }
        Ok(())
    }

    fn free_gaps_between_its_buffers_keep_no_mapping(rig: &Rig) -> Result<()> {
        let device = device_of(rig, 64 * PAGE);
        let [stream] = streams(&device);
        let mut all =
            (1..20).map(|it| stream.allocate::<u32>(it * 30_000)).collect::<Result<Vec<_>>>()?;
        all.retain(|buffer| buffer.len() % 90_000 != 30_000);
        let live = live_and_held(&device)[0];
        for _ in 0..2 {
            stream.give_back(&mut all)?;
            assert_eq!(live_and_held(&device), [0, 0]);
            stream.take_back(&mut all)?;
            assert_eq!(live_and_held(&device)[0], live);
            all.iter_mut().try_for_each(|buffer| stream.fill(buffer, 1))?;
        }
        stream.give_back(&mut all)?;
        drop(all);
        assert_eq!(
            (live_and_held(&device), device.allocator().stats().live_allocations),
            ([0, 0], 0)
        );
        Ok(())
    }

    #[with(devices(2))]
    fn memory_that_others_still_use_stays(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device_of(rig, 64 * PAGE));
        let mut front = stream.allocate::<u32>(PAGE / 2)?;
        let mut back = front.split_off(PAGE / 2 - 1)?;
        stream.fill(&mut back, 1)?;
        let shared = Arc::new(stream.upload(&[2u32])?);
        let mut pinned = stream.download_pinned(&back)?;
        let mut large = stream.allocate::<u8>(3 * PAGE - 256)?;
        let given_back = stream.give_back((&mut front, shared.clone(), &mut pinned, &mut large))?;
        assert_eq!(given_back, 2 * PAGE, "the pages that only `large` is on");
        assert_eq!([stream.download(&back)?, stream.download(&*shared)?], [[1], [2]]);
        assert_eq!(pinned.as_slice()?, [1]);
        assert_eq!(stream.give_back((&mut front, &mut back))?, 2 * PAGE);

        let [elsewhere] = streams(&Device::new(rig.executor(1).clone()));
        assert_eq!(code(elsewhere.take_back(&mut large)), Code::InvalidArgument);
        Ok(())
    }
);

// The host platform always has virtual memory, and no driver to fail.
#[cfg(feature = "cuda")]
test_support::on_simulator!(
    #[with(simulator(|options| options.virtual_memory(false)))]
    fn without_virtual_memory_the_rules_hold_and_the_memory_stays(rig: &Rig) -> Result<()> {
        let stream = device_of(rig, 64 * PAGE).create_stream()?;
        sleep_and_wake(&stream, 0)
    }

    #[with(seeds(1))]
    fn after_any_one_refusal_the_calls_can_be_made_again(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device_of(rig, 64 * PAGE));
        let mut model = Model::new(&stream)?;
        let mut graph = model.capture(&stream)?;
        for (nth, status) in (1..).flat_map(|nth| [(nth, 1), (nth, 2)]) {
            let trigger = rig.lease().fail(test_support::cuda_sim::Call::any().nth(nth), status);
            let outcome = stream.give_back(&mut model).and_then(|_| stream.take_back(&mut model));
            trigger.disarm();
            outcome.or_else(|_| stream.take_back(&mut model))?;
            model.load(&stream, 1)?;
            assert_eq!(model.run(&stream, &mut graph)?, counting(1, 8));
            assert_eq!(live_and_held(stream.device()), [WHOLE; 2]);
            if !trigger.fired() {
                assert!(nth > 30, "only {nth} calls");
                break;
            }
        }
        Ok(())
    }
);
