//! Steps that exchange buffers among replicas.

use se_memory::{Communicator, CommunicatorOptions, Reduction};
use test_service::{disk_full, shape};
use test_support::{Rig, on_every_platform, on_host, on_simulator};
use xla_gpu::program::Var;
use xla_gpu::{InfeedManager, InfeedProducer, QueueOptions};
use xla_service::ExecutionHandle;

use super::*;

fn on(replicas: usize) -> ExecuteOptions {
    ExecuteOptions::new().devices(0..replicas)
}

impl Bench {
    fn deal(&self, shares: &[&[u32]]) -> Result<GlobalDataHandle> {
        let shares = Vec::from_iter(shares.iter().map(|share| Literal::from(share.to_vec())));
        self.service.transfer_to_replicas(shares.iter().zip(0..))
    }

    /// Every element of every leaf, for each replica.
    fn collect(&self, handle: GlobalDataHandle, replicas: usize) -> Result<Vec<Vec<u32>>> {
        let read = |replica| {
            let literal = self.service.transfer_from_device(handle, replica)?;
            let words = literal.leaves().flat_map(|(_, bytes)| bytes.chunks(4));
            Ok(words.map(bytemuck::pod_read_unaligned::<u32>).collect())
        };
        (0..replicas).map(read).collect()
    }

    /// Starts a program on two replicas, each with an infeed of its own.
    fn start_fed(
        &self,
        program: &Arc<Program>,
        arguments: &[GlobalDataHandle],
    ) -> Result<(ExecutionHandle, [InfeedProducer; 2])> {
        let [(a, first), (b, second)] =
            [0, 1].map(|it| InfeedManager::open(self.device(it), QueueOptions::new()));
        let options = on(2).extension(0, first).extension(1, second);
        Ok((self.service.execute_async(program.clone(), arguments, options)?, [a, b]))
    }
}

/// Takes `from` elements, and gives the `to` that `step` writes.
fn exchange(
    from: usize,
    to: usize,
    step: impl FnOnce(&mut ProgramBuilder, Var<u32>, Var<u32>),
) -> Result<Arc<Program>> {
    let mut builder = ProgramBuilder::new("exchange");
    let (from, to) = (builder.parameter::<u32>([from]), builder.result::<u32>([to]));
    step(&mut builder, from, to);
    built(builder)
}

/// Sums each infeed item over the replicas, into the parameter.
fn summing_loop() -> Result<Arc<Program>> {
    let mut builder = ProgramBuilder::new("sums");
    let (sum, item) = (builder.in_place::<u32>([1]), builder.temporary::<u32>([1]));
    builder.for_each_infeed(item, |body| _ = body.all_reduce(item, sum, Reduction::Sum));
    built(builder)
}

fn one(value: u32) -> Literal {
    Literal::from(vec![value])
}

on_every_platform!(
    #[with(devices(3))]
    fn each_collective_gives_what_xla_defines(rig: &Rig) -> Result<()> {
        let bench = Bench::with_devices(rig, 3)?;
        let x = bench.deal(&[&[1, 2, 3], &[10, 20, 30], &[100, 200, 300]])?;
        let run = |program: Result<Arc<Program>>| {
            bench.collect(bench.service.execute(program?, &[x], on(3))?.result, 3)
        };
        let (a, b, c) = ([1, 2, 3], [10, 20, 30], [100, 200, 300]);

        assert_eq!(
            run(exchange(3, 3, |it, x, y| _ = it.all_reduce(x, y, Reduction::Sum)))?,
            [[111, 222, 333]; 3]
        );
        assert_eq!(
            run(exchange(3, 9, |it, x, y| _ = it.all_gather(x, y)))?,
            vec![[a, b, c].concat(); 3]
        );
        assert_eq!(
            run(exchange(3, 1, |it, x, y| _ = it.reduce_scatter(x, y, Reduction::Max)))?,
            [[100], [200], [300]]
        );
        assert_eq!(run(exchange(3, 3, |it, x, y| _ = it.collective_broadcast(x, y, 1)))?, [b; 3]);
        assert_eq!(
            run(exchange(3, 3, |it, x, y| _ = it.all_to_all(x, y)))?,
            [[1, 10, 100], [2, 20, 200], [3, 30, 300]]
        );
        assert_eq!(
            run(exchange(3, 3, |it, x, y| _ = it.collective_permute(x, y, &[(0, 1), (2, 2)])))?,
            [[0; 3], a, c]
        );
        let ring = exchange(3, 3, |builder, x, y| {
            builder.copy(x, y);
            let channel = builder.send(y, &[(0, 1), (1, 2), (2, 0)]);
            builder.fill(y, 7);
            builder.recv(channel, y);
        });
        assert_eq!(run(ring)?, [c, a, b]);
        Ok(())
    }

    #[with(devices(2))]
    fn a_tuple_of_varying_size_is_reduced_in_place_among_any_number(rig: &Rig) -> Result<()> {
        let bench = Bench::with_devices(rig, 2)?;
        let mut builder = ProgramBuilder::new("mean");
        let gradients = builder.in_place(shape("(f32[<=4], s64[])"));
        builder.all_reduce(gradients, gradients, Reduction::Mean);
        let program = built(builder)?;
        let value = |floats: &[f32], count: i64| {
            Literal::tuple([floats.to_vec().into(), Literal::scalar(count)])
        };

        let (a, b) = (value(&[1.0, 2.0], 2)?, value(&[2.0, 4.0], 6)?);
        let short = bench.service.transfer_to_replicas([(&a, 0), (&value(&[1.0], 1)?, 1)])?;
        let message = "disagree: one has all-reduce by mean of 2 f32, 1 s64, and the other all-reduce by mean of 1 f32";
        assert_fails(
            bench.service.execute(program.clone(), &[short], on(2)),
            Code::InvalidArgument,
            message,
        );
        assert_eq!(bench.service.transfer_from_device(short, 0)?, a);

        let both = bench.service.transfer_to_replicas([(&a, 0), (&b, 1)])?;
        bench.service.execute(program.clone(), &[both], on(2))?;
        assert_eq!(bench.service.transfer_from_device(both, 1)?, value(&[1.5, 3.0], 4)?);
        let alone = bench.service.transfer_to_device(&a, 0)?;
        bench.run(&program, &[alone])?;
        assert_eq!(bench.service.transfer_from_device(alone, 0)?, a);
        Ok(())
    }

    #[with(devices(2))]
    fn a_replica_that_fails_ends_or_is_cancelled_releases_its_peer(rig: &Rig) -> Result<()> {
        let (bench, program) = (Bench::with_devices(rig, 2)?, summing_loop()?);
        for (code, message) in [
            (Code::Unavailable, "the disk is full"),
            (Code::FailedPrecondition, "replica 1 has ended without coming to this collective"),
            (Code::Cancelled, "cancelled"),
        ] {
            let sum = bench.deal(&[&[0], &[0]])?;
            let (execution, [first, second]) = bench.start_fed(&program, &[sum])?;
            [1, 2].into_iter().try_for_each(|item| first.send(&one(item)))?;
            second.send(&one(10))?;
            assert!(test_support::eventually(|| first.stats().received == 2));
            match code {
                Code::Unavailable => second.fail(disk_full()),
                Code::FailedPrecondition => second.close(),
                _ => bench.service.cancel(execution)?,
            }
            assert_fails(bench.service.wait(execution), code, message);
            assert_eq!(bench.collect(sum, 2)?, [[11]; 2]);
        }
        Ok(())
    }

    #[with(devices(2), seeds(1))]
    fn more_waiting_replicas_than_threads_and_streams_starve_nobody(rig: &Rig) -> Result<()> {
        let (bench, program) = (Bench::with_devices(rig, 2)?, summing_loop()?);
        let mut runs = Vec::new();
        for index in 0..40 {
            let sum = bench.deal(&[&[0], &[0]])?;
            let (execution, mut producers) = bench.start_fed(&program, &[sum])?;
            // Half wait on each device, for a peer on the other.
            producers.rotate_left(index % 2);
            producers[0].send(&one(index as u32))?;
            runs.push((sum, execution, producers));
        }
        for (index, (sum, execution, producers)) in runs.into_iter().enumerate().rev() {
            producers[1].send(&one(100))?;
            producers.into_iter().for_each(InfeedProducer::finish);
            bench.service.wait(execution)?;
            assert_eq!(bench.collect(sum, 2)?, [[100 + index as u32]; 2]);
        }
        Ok(())
    }

    #[with(devices(2))]
    fn executions_with_a_communicator_each_exchange_and_fail_together(rig: &Rig) -> Result<()> {
        let (bench, program) = (Bench::with_devices(rig, 2)?, summing_loop()?);
        let ranks =
            Communicator::local(bench.service.backend().devices(), &CommunicatorOptions::new())?;
        let start = |rank: usize| -> Result<_> {
            let (producer, infeed) = InfeedManager::open(bench.device(rank), QueueOptions::new());
            let sum = bench.service.transfer_to_device(&one(0), rank)?;
            let options = ExecuteOptions::new()
                .devices([rank])
                .extension(0, infeed)
                .extension(0, ranks[rank].clone());
            Ok((bench.service.execute_async(program.clone(), &[sum], options)?, producer, sum))
        };
        let runs = [start(0)?, start(1)?];
        for ((_, producer, _), item) in runs.iter().zip([1, 10]) {
            producer.send(&one(item))?;
            producer.close();
        }
        for (execution, _, sum) in runs {
            bench.service.wait(execution)?;
            assert_eq!(bench.read(sum)?, [11]);
        }

        let [(waiting, first, _), (failing, second, _)] = [start(0)?, start(1)?];
        first.send(&one(1))?;
        first.finish();
        second.fail(disk_full());
        for execution in [failing, waiting] {
            assert_fails(bench.service.wait(execution), Code::Unavailable, "the disk is full");
        }
        Ok(())
    }

    #[with(devices(2))]
    fn a_collective_that_does_not_fit_the_replicas_is_refused(rig: &Rig) -> Result<()> {
        let bench = Bench::with_devices(rig, 2)?;
        let x = bench.deal(&[&[1, 2, 3], &[4, 5, 6]])?;
        for (program, message) in [
            (
                exchange(3, 4, |it, x, y| _ = it.all_gather(x, y)),
                "no number of replicas makes u32[4]",
            ),
            (
                exchange(3, 3, |it, x, y| _ = it.collective_permute(x, y, &[(0, 1), (1, 1)])),
                "a target twice",
            ),
            (
                exchange(3, 9, |it, x, y| _ = it.all_gather(x, y)),
                "2 replicas cannot make 9 elements of u32 of 3 each",
            ),
            (exchange(3, 3, |it, x, y| _ = it.all_to_all(x, y)), "2 replicas cannot make 3"),
            (
                exchange(3, 3, |it, x, y| _ = it.collective_broadcast(x, y, 2)),
                "it names replica 2, but there are 2",
            ),
        ] {
            assert_fails(
                program.and_then(|it| bench.service.execute(it, &[x], on(2))),
                Code::InvalidArgument,
                message,
            );
        }
        let mut builder = ProgramBuilder::new("shorts");
        let shorts = builder.in_place::<i16>([1]);
        builder.all_reduce(shorts, shorts, Reduction::Sum);
        assert_fails(builder.build(), Code::InvalidArgument, "elements of s16 cannot be reduced");
        Ok(())
    }
);

// On CUDA a fault takes the device, and every execution on it.
on_host!(
    #[with(devices(2))]
    fn one_replicas_faulting_kernel_fails_its_peer_and_no_other_execution(rig: &Rig) -> Result<()> {
        let bench = Bench::with_devices(rig, 2)?;
        let divide =
            se_memory::HostKernel::new("divide", |x: &[u32], y: &mut [u32]| y[0] = 6 / x[0]);
        let program = exchange(1, 1, |builder, x, y| {
            builder.host_kernel(&divide, (x, y.output()));
            builder.all_reduce(y, y, Reduction::Sum);
        })?;
        let (good, bad) = (bench.deal(&[&[1], &[2]])?, bench.deal(&[&[1], &[0]])?);
        let runs = [good, bad, good, bad, good]
            .map(|x| bench.service.execute_async(program.clone(), &[x], on(2)));
        for (index, run) in runs.into_iter().enumerate() {
            match index % 2 {
                0 => assert_eq!(bench.collect(bench.service.wait(run?)?.result, 2)?, [[9]; 2]),
                _ => assert_fails(bench.service.wait(run?), Code::Internal, "divide by zero"),
            }
        }
        Ok(())
    }
);

on_simulator!(
    #[with(devices(2), seeds(1))]
    fn a_lost_device_releases_the_peer_that_waits_for_it(rig: &Rig) -> Result<()> {
        let bench = Bench::with_devices(rig, 2)?;
        let program = exchange(1, 1, |builder, x, y| {
            let kernels = [&bench.kernels[0].empty, &bench.kernels[1].fault];
            builder.copy(x, y);
            // SAFETY: neither kernel touches anything.
            unsafe { builder.kernel(kernels, LaunchDims::single(), ()) };
            builder.all_reduce(y, y, Reduction::Sum);
        })?;
        let x = bench.deal(&[&[1], &[2]])?;
        let error = bench.service.execute(program, &[x], on(2)).unwrap_err();
        let lost = format!("{} has failed", bench.device(1).executor());
        assert!(error.to_string().contains(&lost), "{error}");
        assert_eq!((error.code(), error.driver_code()), (Code::Internal, Some(719)), "{error}");
        assert_eq!(bench.read(x)?, [1]);
        Ok(())
    }
);
