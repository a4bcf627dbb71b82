//! Steps that are replayed as a graph. Only CUDA does that, and only the simulator counts its calls.

use se_memory::recording::Recording;
use test_service::{behind_gate, warm_up};
use test_support::cuda_sim::Call;
use test_support::{Rig, on_every_platform, on_simulator};
use xla_gpu::{InfeedManager, OutfeedManager, QueueOptions};

use super::*;
use crate::support::recorded;

const STEPS: u32 = 10;

/// Gives `STEPS * x`, through temporaries. Every step reads `x`.
fn multiple(bench: &Bench, bound: usize) -> Result<Arc<Program>> {
    let mut builder = ProgramBuilder::new("multiple");
    let len = builder.size(bound);
    let (x, result) = (builder.parameter::<u32>([len]), builder.result::<u32>([len]));
    let mut sum = builder.temporary::<u32>([len]);
    builder.copy(x, sum);
    for step in 2..=STEPS {
        let next = if step == STEPS { result } else { builder.temporary::<u32>([len]) };
        let operands = (x, sum, next.output(), len.map(|len| len as u32));
        // SAFETY: all three have `len` elements.
        unsafe { builder.kernel([&bench.kernels[0].add], len.map(LaunchDims::linear), operands) };
        sum = next;
    }
    built(builder)
}

/// Adds `STEPS` to its argument, in place.
fn counter(bench: &Bench) -> Result<Arc<Program>> {
    let mut builder = ProgramBuilder::new("count");
    let count = builder.in_place::<u32>([]);
    for _ in 0..STEPS {
        bench.kernel(&mut builder, |it| &it.add_constant, (count.updated(), 1u32, 1u32));
    }
    built(builder)
}

impl Bench {
    /// Runs [`multiple`], checks it, and frees the result unless it `keeps` it.
    fn check_multiple(
        &self,
        program: &Arc<Program>,
        x: GlobalDataHandle,
        keeps: bool,
    ) -> Result<()> {
        let result = self.run(program, &[x])?;
        assert_eq!(self.read(result)?, Vec::from_iter(self.read(x)?.iter().map(|it| it * STEPS)));
        if keeps { Ok(()) } else { self.service.unregister(result) }
    }

    fn zero(&self) -> Result<GlobalDataHandle> {
        self.service.transfer_to_device(&Literal::scalar(0u32), 0)
    }

    fn live_bytes(&self) -> usize {
        self.device(0).allocator().stats().live_bytes
    }
}

/// The kernel launches, copies on the device, graph launches and new graphs that `work` makes.
fn calls_of(rig: &Rig, work: impl FnOnce() -> Result<()>) -> Result<[u64; 4]> {
    rig.lease().reset_calls();
    work()?;
    let names = ["cuLaunchKernel", "cuMemcpyDtoDAsync", "cuGraphLaunch", "cuGraphCreate"];
    Ok(names.map(|name| rig.lease().calls().count(name)))
}

on_simulator!(
    fn from_its_third_run_a_program_is_one_launch(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let (program, x) = (multiple(&bench, 4)?, bench.upload(&[1, 2, 3])?);
        let run = || calls_of(rig, || bench.check_multiple(&program, x, false));
        assert_eq!([run()?, run()?, run()?], [[9, 1, 0, 0], [9, 1, 0, 0], [0, 0, 1, 1]]);
        assert_eq!([run()?, run()?], [[0, 0, 1, 0]; 2]);
        Ok(())
    }

    fn arrays_that_keep_moving_cost_a_copy_each(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let program = multiple(&bench, 4)?;
        for round in 0..8 {
            let x = bench.upload(&[round, 7])?;
            let calls = calls_of(rig, || bench.check_multiple(&program, x, true))?;
            assert!(round < 3 || calls == [0, 2, 1, 0], "{calls:?} in round {round}");
        }

        // Those that take turns get a graph each, and what is updated in place is copied both ways.
        let (program, counts) = (counter(&bench)?, [bench.zero()?, bench.zero()?]);
        let turns = || counts.iter().try_for_each(|&count| bench.run(&program, &[count]).map(drop));
        (0..6).try_for_each(|_| turns())?;
        assert_eq!(calls_of(rig, turns)?, [0, 0, 2, 0]);
        assert_eq!([bench.read(counts[0])?, bench.read(counts[1])?], [[7 * STEPS]; 2]);
        for round in 0..12 {
            let count = bench.zero()?;
            let calls = calls_of(rig, || bench.run(&program, &[count]).map(drop))?;
            assert!(round < 10 || calls == [0, 2, 1, 0], "{calls:?} in round {round}");
            assert_eq!(bench.read(count)?, [STEPS]);
        }
        Ok(())
    }

    fn each_size_has_its_own_graph(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let program = multiple(&bench, 300)?;
        let inputs = [bench.upload(&[1; 300])?, bench.upload(&[2, 3])?, bench.upload(&[])?];
        let round = || inputs.iter().try_for_each(|&x| bench.check_multiple(&program, x, false));
        (0..4).try_for_each(|_| round())?;
        assert!(matches!(calls_of(rig, round)?, [0, _, 3, 0]));
        Ok(())
    }

    fn a_loops_body_is_replayed_on_each_item(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("relay");
        let (item, sum) = (builder.temporary::<u32>([1]), builder.temporary::<u32>([1]));
        builder.for_each_infeed(item, |body| {
            body.copy(item, sum);
            for _ in 0..STEPS {
                bench.kernel(body, |it| &it.add_constant, (sum.updated(), 1u32, 1u32));
            }
            body.outfeed(sum);
        });
        let (program, roomy) = (built(builder)?, || QueueOptions::new().max_items(20));
        let (producer, infeed) = InfeedManager::open(bench.device(0), roomy());
        let (results, outfeed) = OutfeedManager::open(bench.device(0), roomy());
        producer.finish_with(|it| (0..20u32).try_for_each(|item| it.send(&vec![item].into())))?;
        let options = ExecuteOptions::new().extension(0, infeed).extension(0, results);
        let [kernels, _, graphs, _] =
            calls_of(rig, || bench.service.execute(program, &[], options).map(drop))?;
        assert!(
            graphs >= 12 && kernels <= 10 * u64::from(STEPS),
            "{graphs} graphs, {kernels} kernels"
        );
        for item in 0..20 {
            assert_eq!(outfeed.recv()?.unwrap().leaf::<u32>(0)?, [item + STEPS]);
        }
        Ok(())
    }

    fn a_recording_shows_each_kernel(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let (program, count) = (counter(&bench)?, bench.zero()?);
        let run = || bench.run(&program, &[count]).map(drop);
        (0..3).try_for_each(|_| run())?;
        let recording = Recording::start([bench.device(0)])?;
        run()?;
        let events = recorded(recording);
        assert_eq!(events.iter().filter(|it| it["name"] == "add_constant").count(), STEPS as usize);
        assert_eq!(calls_of(rig, run)?, [0, 0, 1, 0]);
        Ok(())
    }

    fn a_driver_that_refuses_the_graph_still_runs_the_steps(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        for (call, nth) in [
            ("cuGraphCreate", 1),
            ("cuGraphAddMemcpyNode", 1),
            ("cuGraphAddKernelNode", 3),
            ("cuGraphInstantiateWithFlags", 1),
            ("cuGraphLaunch", 2),
        ] {
            let (program, x) = (multiple(&bench, 4)?, bench.upload(&[5])?);
            let trigger = rig.lease().fail(Call::named(call).nth(nth), 2);
            (0..8).try_for_each(|_| bench.check_multiple(&program, x, false))?;
            assert!(trigger.fired(), "{call}");
            assert_eq!(calls_of(rig, || bench.check_multiple(&program, x, false))?[..3], [0, 0, 1]);
        }
        Ok(())
    }

    /// A stream capture would make that wait fail, and be spoiled by it.
    fn other_code_can_wait_for_the_device_while_a_graph_is_made(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let (executor, (waited, waits)) = (rig.executor(0).clone(), std::sync::mpsc::channel());
        let mut builder = ProgramBuilder::new("waits");
        let len = builder.size(4);
        let x = builder.in_place::<u32>([len]);
        // This is evaluated just before each launch.
        let grid = len.map(move |len| {
            let wait = || executor.with_context(cust::context::CurrentContext::synchronize);
            _ = waited.send(std::thread::scope(|scope| scope.spawn(wait).join().unwrap()));
            LaunchDims::linear(len)
        });
        for _ in 0..STEPS {
            let kernel = [&bench.kernels[0].add_constant];
            // SAFETY: `x` has an element.
            unsafe { builder.kernel(kernel, grid.clone(), (x.updated(), 1u32, 1u32)) };
        }
        let (program, x) = (built(builder)?, bench.upload(&[0])?);
        let calls = calls_of(rig, || (0..3).try_for_each(|_| bench.run(&program, &[x]).map(drop)))?;
        let waits = waits.try_iter().collect::<Result<Vec<_>>>()?;
        assert!(
            waits.len() >= 3 * STEPS as usize && waits.iter().all(|it| it.is_ok()),
            "{waits:?}"
        );
        assert_eq!((calls, bench.read(x)?), ([2 * u64::from(STEPS), 0, 1, 1], vec![3 * STEPS]));
        Ok(())
    }

    fn fills_of_every_width_are_replayed(rig: &Rig) -> Result<()> {
        fn check<T: xla_literal::NativeType>(rig: &Rig, value: T) -> Result<()> {
            let (bench, zero) = (Bench::new(rig)?, T::zeroed());
            let mut builder = ProgramBuilder::new("fills");
            let x = builder.in_place::<T>([3]);
            [zero, zero, value].into_iter().for_each(|value| _ = builder.fill(x, value));
            let program = built(builder)?;
            let x = bench.service.transfer_to_device(&vec![zero; 3].into(), 0)?;
            let runs = || (0..3).try_for_each(|_| bench.run(&program, &[x]).map(drop));
            assert_eq!(calls_of(rig, runs)?[2], 1);
            assert_eq!(bench.service.transfer_from_device(x, 0)?.into_vec::<T>()?, [value; 3]);
            Ok(())
        }
        check(rig, 0x81u8).and(check(rig, 0x8102u16))?;
        check(rig, 0x8102_0304u32).and(check(rig, 0x8102_0304_0506_0708u64))
    }

    fn a_fault_in_a_replay_names_its_kernels(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let (program, count) = (counter(&bench)?, bench.zero()?);
        (0..3).try_for_each(|_| bench.run(&program, &[count]).map(drop))?;
        rig.lease().fault_at(Call::named("cuGraphLaunch"), 700);
        assert_fails(bench.run(&program, &[count]), Code::Internal, "a graph of add_constant");
        assert!(bench.read(count).is_err());
        Ok(())
    }

    #[with(memory(64 << 20), seeds(1))]
    fn graphs_keep_little_memory_and_go_with_their_program_or_a_reset(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let copies = |len: usize| {
            let mut builder = ProgramBuilder::new("copies");
            let [a, b] = [(); 2].map(|()| builder.temporary::<u8>([len]));
            builder.fill(a, 1);
            builder.copy(a, b);
            builder.copy(b, a);
            built(builder)
        };
        let runs = |program: &Arc<Program>| {
            calls_of(rig, || (0..4).try_for_each(|_| bench.run(program, &[]).map(drop)))
        };
        let large = copies(1 << 20)?;
        assert_eq!((runs(&large)?[2], bench.live_bytes()), (0, 0));

        // Far more than a stream keeps, and they all share one scratch area.
        let small = (0..100).map(|_| copies(1024)).collect::<Result<Vec<_>>>()?;
        let graphs = small.iter().map(|it| Ok(runs(it)?[3])).sum::<Result<u64>>()?;
        assert!((64..70).contains(&graphs), "{graphs}");
        assert_eq!(bench.live_bytes(), 2048);
        drop(small);
        assert!(test_support::eventually(|| bench.live_bytes() == 0));

        let kept = copies(1024)?;
        bench.service.reset_device(0)?;
        assert_eq!((runs(&kept)?[2], bench.live_bytes()), (2, 2048));
        bench.service.reset_device(0)?;
        assert_eq!(bench.live_bytes(), 0);
        Ok(())
    }
);

#[cfg(feature = "blas")]
on_simulator!(
    fn a_product_is_queued_between_the_graphs_around_it(rig: &Rig) -> Result<()> {
        rig.require_cublas();
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("square");
        let x = builder.in_place::<f32>([1, 1]);
        let [a, b] = [(); 2].map(|()| builder.temporary::<f32>([1, 1]));
        (0..3).for_each(|_| _ = builder.copy(x, a));
        builder.gemm(se_memory::Gemm::new(1, 1, 1), x, a, b.output());
        (0..3).for_each(|_| _ = builder.copy(b, x));
        let program = built(builder)?;
        let x = bench.service.transfer_to_device(&Literal::from_vec(vec![2f32], &[1, 1])?, 0)?;
        let calls = calls_of(rig, || (0..4).try_for_each(|_| bench.run(&program, &[x]).map(drop)))?;
        assert_eq!((calls[2], rig.lease().calls().count("cuStreamBeginCapture")), (4, 0));
        assert_eq!(bench.service.transfer_from_device(x, 0)?.into_vec::<f32>()?, [65536.0]);
        Ok(())
    }
);

on_every_platform!(
    fn runs_that_overlap_give_the_same_results(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let program = multiple(&bench, 4)?;
        let client = |id: u32| {
            for round in 0..12 {
                let x = bench.upload(&[id, round, 9][..2 + round as usize % 2])?;
                bench.check_multiple(&program, x, round % 3 == 0)?;
                bench.service.unregister(x)?;
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let clients = [1, 2, 3].map(|id| scope.spawn(move || client(id)));
            clients.into_iter().try_for_each(|client| client.join().unwrap())
        })
    }

    #[with(overtaking)]
    fn a_replay_that_is_held_up_holds_up_no_other_run(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let (program, count) = (counter(&bench)?, bench.zero()?);
        warm_up(bench.device(0));
        (0..3).try_for_each(|_| bench.run(&program, &[bench.zero()?]).map(drop))?;
        let (late, gate) = behind_gate(rig, bench.device(0), 5);
        let late = bench.service.allocation_tracker().register(&[late])?;
        let held = bench.service.execute_async(program.clone(), &[late], ExecuteOptions::new())?;
        (0..2).try_for_each(|_| bench.run(&program, &[count]).map(drop))?;
        // It has queued all its work, so this changes nothing.
        bench.service.cancel(held)?;
        drop(program);
        gate.open();
        bench.service.wait(held)?;
        assert_eq!((bench.read(late)?, bench.read(count)?), (vec![5 + STEPS], vec![2 * STEPS]));
        Ok(())
    }
);
