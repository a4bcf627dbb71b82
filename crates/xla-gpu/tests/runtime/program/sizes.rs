//! Programs whose sizes vary.

use se_memory::{HostKernel, LaunchDims};
use test_service::shape;
use test_support::{Rig, on_every_platform, on_host};
use xla_gpu::program::{Dynamic, Size, Var};
use xla_gpu::{InfeedManager, OutfeedManager, QueueOptions};

use super::*;

fn count(size: Size) -> Dynamic<u32> {
    size.map(|size| size as u32)
}

fn words(values: impl IntoIterator<Item = u32>) -> Literal {
    Literal::from(Vec::from_iter(values))
}

/// `sum = a + b`, on a grid that follows `len`.
fn add(bench: &Bench, builder: &mut ProgramBuilder, [a, b, sum]: [Var<u32>; 3], len: Size) {
    let (kernels, grid) = (bench.kernels.iter().map(|it| &it.add), len.map(LaunchDims::linear));
    // SAFETY: each test passes buffers of `len` elements.
    unsafe { builder.kernel(kernels, grid, (a, b, sum.output(), count(len))) };
}

on_every_platform!(
    fn one_program_serves_every_size_up_to_its_bound(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("triple");
        let rows = builder.size(200);
        let len = builder.derived_size(rows.map(|rows| rows * 3));
        let x = builder.parameter::<u32>((rows, 3));
        let (twice, thrice) = (builder.temporary::<u32>([len]), builder.result::<u32>((3, rows)));
        add(&bench, &mut builder, [x, x, twice], len);
        add(&bench, &mut builder, [x, twice, thrice], len);
        let program = built(builder)?;

        let run = |rows: usize| {
            let x = Literal::from_vec(Vec::from_iter(0..3 * rows as u32), &[rows, 3])?;
            bench.service.execute_and_transfer(program.clone(), &[&x], ExecuteOptions::new())
        };
        for rows in [200, 1, 0, 86] {
            let tripled = Vec::from_iter((0..3 * rows as u32).map(|it| 3 * it));
            assert_eq!(run(rows)?, Literal::from_vec(tripled, &[3, rows])?);
        }
        assert_fails(run(201), Code::InvalidArgument, "size 201, above its bound of 200");
        Ok(())
    }

    fn arguments_that_share_a_size_must_agree_and_are_kept_if_not(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("overwrite");
        let len = builder.size(8);
        let (x, y) = (builder.parameter::<u32>([len]), builder.in_place::<u32>([len]));
        add(&bench, &mut builder, [x, x, y], len);
        let program = built(builder)?;

        let y = bench.upload(&[0, 0])?;
        bench.run(&program, &[bench.upload(&[1, 2])?, y])?;
        let unlike = bench.run(&program, &[bench.upload(&[1, 2, 3])?, y]);
        let message = "dimension 0 of parameter 1 (u32[<=8]{0}) has size 2, but it is size 0 (<=8), which is 3";
        assert_fails(unlike, Code::InvalidArgument, message);
        assert_eq!(bench.read(y)?, [2, 4]);
        Ok(())
    }

    fn each_item_of_a_feed_brings_its_own_size(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("add pairs");
        let pair = builder.temporary(shape("(u32[<=300], u32[<=300])"));
        let (a, b) = (builder.leaf::<u32>(pair, 0), builder.leaf::<u32>(pair, 1));
        let len = builder.dimension_size(a, 0);
        builder.set_dimension_size(b, 0, len);
        let sum = builder.temporary::<u32>([len]);
        builder.for_each_infeed(pair, |body| {
            add(&bench, body, [a, b, sum], len);
            body.outfeed(sum);
        });
        let program = built(builder)?;

        for (refused, message) in
            [((3, 2), "has size 2, but"), ((301, 301), "301, above its bound of 300")]
        {
            let (producer, infeed) = InfeedManager::open(bench.device(0), QueueOptions::new());
            let (results, outfeed) = OutfeedManager::open(bench.device(0), QueueOptions::new());
            for (a, b) in [(300, 300), (0, 0), (7, 7), refused] {
                producer.send(&Literal::tuple([words(0..a), words(0..b)])?)?;
            }
            producer.finish();
            let options = ExecuteOptions::new().extension(0, infeed.clone()).extension(0, results);
            assert_fails(
                bench.service.execute(program.clone(), &[], options),
                Code::InvalidArgument,
                message,
            );
            for len in [300, 0, 7] {
                assert_eq!(
                    outfeed.recv()?.unwrap().to_literal()?,
                    words((0..len).map(|it| 2 * it))
                );
            }
            assert_eq!(infeed.recv()?.unwrap().leaf::<u32>(1)?.len(), refused.1 as usize);
        }
        Ok(())
    }

    fn the_device_can_decide_a_results_size(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("range");
        let (wanted, len) = (builder.parameter::<i32>([]), builder.size(5));
        let range = builder.temporary::<u32>([len]);
        builder.set_size(len, wanted);
        bench.kernel(&mut builder, |it| &it.iota, (range.output(), 10u32, count(len)));
        let result = builder.result(shape("u32[<=6]"));
        builder.copy(range.untyped(), result);
        let program = built(builder)?;

        let run = |len: i32| {
            bench.service.execute_and_transfer(
                program.clone(),
                &[&Literal::scalar(len)],
                ExecuteOptions::new(),
            )
        };
        assert_eq!((run(3)?, run(0)?), (words(10..13), words([])));
        assert_fails(
            run(6),
            Code::InvalidArgument,
            "(set size): size 0 is 6, above its bound of 5",
        );
        assert_fails(run(-1), Code::InvalidArgument, "cannot be -1");
        Ok(())
    }

    fn callbacks_and_library_calls_see_the_actual_sizes(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("reverse");
        let len = builder.size(8);
        let (x, copy) = (builder.parameter::<u32>([len]), builder.temporary::<u32>([len]));
        let reversed = builder.result::<u32>([len]);
        // SAFETY: it copies `len` elements from one buffer of that length to another.
        unsafe {
            builder.library_call_with_sizes((x, copy.output()), [len], |raw, at, [len]| {
                raw.copy_from_device(raw.executor(), at[0], at[1], 4 * len)
            })
        };
        builder.host_callback((copy, reversed.output()), |_, (from, to)| {
            to.copy_from_slice(from);
            to.reverse();
            Ok(())
        });
        let result = bench.run(&built(builder)?, &[bench.upload(&[1, 2, 3])?])?;
        assert_eq!(bench.read(result)?, [3, 2, 1]);
        Ok(())
    }

    fn a_function_of_sizes_that_goes_wrong_fails_only_its_run(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("bump");
        let len = builder.size(4);
        let (x, out) = (builder.in_place::<u32>([len]), builder.result::<u32>([]));
        let addend = len.map(|len| if len == 1 { panic!("not one") } else { 1u32 });
        bench.kernel(&mut builder, |it| &it.add_constant, (x.updated(), addend, count(len)));
        let grid = len.map(LaunchDims::linear);
        // SAFETY: any grid that is not empty writes the one element.
        unsafe { builder.kernel([&bench.kernels[0].iota], grid, (out.output(), 0u32, 1u32)) };
        let program = built(builder)?;

        let (one, none) = (bench.upload(&[7])?, bench.upload(&[])?);
        assert_fails(bench.run(&program, &[one]), Code::Internal, "not one");
        assert_eq!(bench.read(one)?, [7]);
        assert_fails(bench.run(&program, &[none]), Code::InvalidArgument, "an empty grid cannot");
        Ok(())
    }
);

// Building touches no device.
on_host!(
    fn a_size_must_be_set_before_it_is_used_and_its_change_spoils_its_buffers(_: &Rig) {
        let refused = |message: &str, build: &dyn Fn(&mut ProgramBuilder, Size, Var<u32>)| {
            let mut builder = ProgramBuilder::new("mistaken");
            let len = builder.size(4);
            let item = builder.temporary::<u32>([len]);
            build(&mut builder, len, item);
            assert_fails(builder.build(), Code::InvalidArgument, message);
        };
        let take = HostKernel::new("take", |_: u32| ());
        refused("size 0 (<=4) is set by no parameter", &|builder, _, item| {
            _ = builder.fill(item, 0)
        });
        refused("is set only in a loop", &|builder, len, item| {
            builder.for_each_infeed(item, |_| ());
            builder.host_kernel(&take, count(len));
        });
        refused(
            "step 3.1 (outfeed): it reads temporary 1 (u32[<=4]{0}), which no step has written since",
            &|builder, len, item| {
                let kept = builder.temporary::<u32>([len]);
                builder.infeed(item);
                builder.fill(kept, 0);
                // Only the second iteration is wrong.
                builder.repeat(2, |body| {
                    body.outfeed(kept);
                    body.infeed(item);
                });
            },
        );
        refused("the program returns result 0", &|builder, len, item| {
            let result = builder.result::<u32>([len]);
            builder.infeed(item);
            builder.copy(item, result);
            builder.infeed(item);
        });
        refused("already gets its value elsewhere", &|builder, len, _| {
            let (_, wanted) = (builder.parameter::<u32>([len]), builder.parameter::<u32>([]));
            builder.set_size(len, wanted);
        });
        refused("from another builder", &|builder, _, _| {
            builder.temporary::<u32>([ProgramBuilder::new("other").size(1)]);
        });
        refused("has no dimension 1", &|builder, _, item| _ = builder.dimension_size(item, 1));
        refused("cannot have size 1 (<=5)", &|builder, _, item| {
            let larger = builder.size(5);
            builder.set_dimension_size(item, 0, larger);
        });
    }
);
