//! Parameters, constants, results and temporaries.

use std::sync::Arc;
use std::thread;

use se_memory::DeviceAddress;
use test_support::{Rig, on_every_platform};
use xla_gpu::{Code, Program, ProgramBuilder, Result};
use xla_literal::Literal;
use xla_service::{
    DeviceValue, Executable, ExecuteOptions, GlobalDataHandle, RunContext, Signature,
};

use super::{Bench, assert_fails, built};

const MIB: usize = 1 << 20;

fn address_of(bench: &Bench, handle: GlobalDataHandle) -> Result<DeviceAddress> {
    Ok(bench.service.allocation_tracker().resolve(handle, 0)?.leaves()[0].address())
}

/// Runs a program on its own arguments, whatever they are.
struct Outer(Signature, Program);

impl Executable for Outer {
    fn signature(&self) -> &Signature {
        &self.0
    }

    fn run(&self, context: &RunContext<'_>, arguments: &mut [DeviceValue]) -> Result<DeviceValue> {
        self.1.run(context, arguments)
    }
}

on_every_platform!(
    fn a_chain_updates_in_place_without_a_copy(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("bump");
        let state = builder.in_place::<u32>([2]);
        bench.kernel(&mut builder, |k| &k.add_constant, (state.updated(), 3u32, 2u32));
        let (program, state) = (built(builder)?, bench.upload(&[1, 2])?);
        let (address, before) = (address_of(&bench, state)?, bench.device(0).allocator().stats());

        for _ in 0..5 {
            let run = bench.service.execute_async(program.clone(), &[state], ExecuteOptions::new());
            bench.service.detach(run?)?;
        }
        assert_eq!(bench.read(state)?, [16, 17]);
        assert_eq!(address_of(&bench, state)?, address);
        assert_eq!(bench.device(0).allocator().stats().allocations, before.allocations);
        Ok(())
    }

    fn a_chain_donates_without_a_copy(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("bump");
        let state = builder.donated::<u32>([2]);
        // The loop puts each run on a thread, so that the next may be given an unissued result.
        builder.repeat(2, |body| {
            bench.kernel(body, |k| &k.add_constant, (state.updated(), 1u32, 2u32));
        });
        let (program, first) = (built(builder)?, bench.upload(&[1, 2])?);
        let address = address_of(&bench, first)?;

        let mut state = first;
        for _ in 0..5 {
            let run = bench.service.execute_async(program.clone(), &[state], ExecuteOptions::new());
            state = bench.service.detach_keeping_result(run?)?;
        }
        assert_eq!(bench.read(state)?, [11, 12]);
        assert_eq!(address_of(&bench, state)?, address);
        assert_fails(bench.read(first), Code::InvalidArgument, "freed");
        Ok(())
    }

    fn an_argument_that_is_both_shared_and_updated_is_read_as_it_was(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("aliased");
        let (old, new) = (builder.parameter::<u32>([1]), builder.in_place::<u32>([1]));
        let sum = builder.result::<u32>([1]);
        builder.fill(new, 50);
        bench.kernel(&mut builder, |k| &k.add, (old, new, sum.output(), 1u32));
        let x = bench.upload(&[1])?;
        assert_eq!(bench.read(bench.run(&built(builder)?, &[x, x])?)?, [51]);
        assert_eq!(bench.read(x)?, [50]);
        Ok(())
    }

    fn runs_that_start_together_upload_a_constant_once(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("lookup");
        let table = builder.constant::<u32>(Literal::from(vec![7u32; MIB / 4]));
        let first = builder.result::<u32>([1]);
        bench.kernel(&mut builder, |k| &k.copy, (table, first.output(), 1u32));
        let program = built(builder)?;

        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    assert_eq!(bench.read(bench.run(&program, &[]).unwrap()).unwrap(), [7])
                });
            }
        });
        assert_eq!(bench.device(0).allocator().stats().allocations, 1 + 4);
        drop(program);
        assert!(bench.device(0).allocator().stats().live_bytes < MIB);
        Ok(())
    }

    #[with(memory(16 * MIB), seeds(1))]
    fn a_constant_that_does_not_fit_can_be_loaded_later(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("heavy");
        builder.constant::<u8>(Literal::from(vec![0u8; 6 * MIB]));
        let program = built(builder)?;
        let hog = bench.device(0).create_stream()?.allocate::<u8>(11 * MIB)?;
        let message = "program `heavy`: uploading constant 0";
        assert_fails(bench.run(&program, &[]), Code::ResourceExhausted, message);
        drop(hog);
        bench.run(&program, &[]).map(drop)
    }

    #[with(memory(16 * MIB))]
    fn a_temporary_that_does_not_fit_is_named_and_nothing_leaks(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("greedy");
        let (small, huge) = (builder.result::<u32>([1]), builder.temporary::<u32>([16 * MIB]));
        builder.fill(small, 0);
        builder.fill(huge, 0);
        let message = "step 2 (fill): allocating temporary 0";
        assert_fails(bench.evaluate(builder), Code::ResourceExhausted, message);
        assert_eq!(bench.device(0).allocator().stats().live_bytes, 0);
        Ok(())
    }

    fn temporaries_are_held_only_while_they_are_needed(rig: &Rig) -> Result<()> {
        const BYTES: usize = 4096;
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("relay");
        let mut last = builder.temporary::<u8>([BYTES]);
        builder.fill(last, 1);
        // A third iteration would be captured, and have a graph's scratch.
        builder.repeat(2, |body| {
            let first = last;
            for _ in 0..20 {
                let next = body.temporary::<u8>([BYTES]);
                body.copy(last, next);
                last = next;
            }
            body.copy(last, first);
        });
        bench.evaluate(builder)?;
        let stats = bench.device(0).allocator().stats();
        assert_eq!((stats.peak_live_bytes, stats.live_bytes), (2 * BYTES, 0));
        Ok(())
    }

    fn another_executable_can_run_a_program_but_not_mislead_it(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let run_on = |values: &[u32]| {
            let mut builder = ProgramBuilder::new("inner");
            let x = builder.donated::<u32>([2]);
            bench.kernel(&mut builder, |k| &k.add_constant, (x.updated(), 1u32, 2u32));
            let shape = Literal::from(values.to_vec()).shape().clone();
            let signature = Signature::new().parameter(shape.clone()).returning(shape);
            let (outer, x) = (Arc::new(Outer(signature, builder.build()?)), bench.upload(values)?);
            let y = bench.service.execute(outer, &[x], ExecuteOptions::new())?.result;
            Ok((bench.read(x)?, bench.read(y)?))
        };
        assert_eq!(run_on(&[1, 2])?, (vec![1, 2], vec![2, 3]));
        assert_fails(run_on(&[1]), Code::InvalidArgument, "program `inner` takes (u32[2]");
        Ok(())
    }
);
