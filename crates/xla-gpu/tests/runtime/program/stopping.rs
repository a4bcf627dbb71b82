//! Where a program stops, and what it leaves.

use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use test_support::{Rig, eventually, on_every_platform};
use xla_gpu::{Code, Program, ProgramBuilder, Result};
use xla_literal::Literal;
use xla_service::ExecuteOptions;

use super::{Bench, assert_fails, built};
use crate::support::{disk_full, infeed_of, number};

/// Adds each item to both of its parameters.
fn training(bench: &Bench) -> Result<Arc<Program>> {
    let mut builder = ProgramBuilder::new("train");
    let weights = [(); 2].map(|()| builder.in_place::<u32>([1]));
    let (batch, sum) = (builder.temporary::<u32>([]), builder.temporary::<u32>([1]));
    builder.for_each_infeed(batch, |body| {
        for weight in weights {
            bench.kernel(body, |k| &k.add, (weight, batch, sum.output(), 1u32));
            body.copy(sum, weight);
        }
    });
    built(builder)
}

on_every_platform!(
    fn however_a_training_loop_is_stopped_its_weights_stay(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let (program, weights) = (training(&bench)?, [bench.upload(&[0])?, bench.upload(&[0])?]);
        for (code, total) in [(Code::Cancelled, 3), (Code::Cancelled, 6), (Code::Unavailable, 9)] {
            let (producer, infeed) = infeed_of(bench.device(0), 8);
            let options = ExecuteOptions::new().extension(0, infeed);
            let run = bench.service.execute_async(program.clone(), &weights, options)?;
            (0..3).try_for_each(|_| producer.send(&number(1)))?;
            assert!(eventually(|| producer.stats().received == 3));
            match total {
                3 => bench.service.cancel(run)?,
                6 => bench.service.reset_device(0)?,
                _ => producer.fail(disk_full()),
            }
            assert_fails(bench.service.wait(run), code, "");
            assert_eq!([bench.read(weights[0])?, bench.read(weights[1])?], [[total]; 2]);
        }
        Ok(())
    }

    fn a_cancellation_finds_each_batch_applied_whole_or_still_queued(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let (program, weights) = (training(&bench)?, [bench.upload(&[0])?, bench.upload(&[0])?]);
        let (producer, infeed) = infeed_of(bench.device(0), 64);
        for round in 0..20 {
            let options = ExecuteOptions::new().extension(0, infeed.clone());
            let run = bench.service.execute_async(program.clone(), &weights, options)?;
            (0..3).try_for_each(|_| producer.send(&number(1)))?;
            while infeed.stats().received <= 3 * round {
                std::thread::yield_now();
            }
            bench.service.cancel(run)?;
            assert_fails(bench.service.wait(run), Code::Cancelled, "cancelled");
            let taken = infeed.stats().received as u32;
            assert_eq!([bench.read(weights[0])?, bench.read(weights[1])?], [[taken]; 2]);
        }
        Ok(())
    }

    fn a_cancelled_program_queues_no_further_step(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("steps");
        let x = builder.in_place::<u32>([1]);
        let ((tell, told), (release, released)) = (mpsc::channel(), mpsc::channel());
        let released = Mutex::new(released);
        builder.repeat(1, |body| {
            bench.kernel(body, |k| &k.add_constant, (x.updated(), 1u32, 1u32));
            // SAFETY: it touches nothing.
            unsafe {
                body.library_call((), move |_, _| {
                    tell.send(()).unwrap();
                    released.lock().recv().unwrap()
                })
            };
            bench.kernel(body, |k| &k.add_constant, (x.updated(), 10u32, 1u32));
        });
        let x = bench.upload(&[0])?;
        let run = bench.service.execute_async(built(builder)?, &[x], ExecuteOptions::new())?;
        told.recv().unwrap();
        bench.service.cancel(run)?;
        release.send(Ok(())).unwrap();
        assert_fails(bench.service.wait(run), Code::Cancelled, "cancelled");
        assert_eq!(bench.read(x)?, [1]);
        Ok(())
    }

    fn only_what_a_failed_library_call_was_writing_is_refused(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let pair = Literal::tuple([number(1), number(2)])?;
        let mut builder = ProgramBuilder::new("half");
        let both = builder.in_place(pair.shape());
        let [kept, spoiled] = [0, 1].map(|leaf| builder.leaf::<u32>(both, leaf));
        bench.kernel(&mut builder, |k| &k.add_constant, (kept.updated(), 10u32, 1u32));
        // SAFETY: it touches nothing.
        unsafe { builder.library_call((kept, spoiled.updated()), |_, _| Err(disk_full())) };

        let both = bench.service.transfer_to_device(&pair, 0)?;
        assert_fails(bench.run(&built(builder)?, &[both]), Code::Unavailable, "the disk is full");
        let leaves = bench.service.deconstruct_tuple(both)?;
        assert_eq!(bench.read(leaves[0])?, [11]);
        assert_fails(bench.read(leaves[1]), Code::FailedPrecondition, "written");
        Ok(())
    }
);
