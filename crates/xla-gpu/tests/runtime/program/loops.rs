//! Counted loops, predicates, pacing and cancellation.

use std::sync::mpsc;

use test_support::{Rig, eventually, on_every_platform};
use xla_gpu::{Code, Error, ProgramBuilder, Result};
use xla_literal::Pred;
use xla_service::{Executable, ExecuteOptions};

use super::{Bench, assert_fails, built};

/// Cancels a program once its first step has run, and expects that to end it.
fn assert_can_be_cancelled(
    rig: &Rig,
    append: impl FnOnce(&Bench, &mut ProgramBuilder),
) -> Result<()> {
    let (bench, mut builder) = (Bench::new(rig)?, ProgramBuilder::new("endless"));
    let (tell, started) = mpsc::channel();
    builder.host_callback((), move |_, ()| tell.send(()).map_err(Error::other));
    append(&bench, &mut builder);
    let run = bench.service.execute_async(built(builder)?, &[], ExecuteOptions::new())?;
    started.recv().map_err(Error::other)?;
    bench.service.cancel(run)?;

    let error = bench.service.wait(run).unwrap_err();
    assert_eq!(error.code(), Code::Cancelled, "{error}");
    assert!(eventually(|| bench.device(0).allocator().stats().live_bytes == 0));
    Ok(())
}

on_every_platform!(
    fn counted_loops_nest(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("nested");
        let total = builder.result::<u32>([]);
        let add = |builder: &mut ProgramBuilder, amount: u32| {
            bench.kernel(builder, |k| &k.add_constant, (total.updated(), amount, 1u32));
        };
        // A loop that is sure to run counts as a write.
        builder.repeat(1, |body| {
            body.fill(total, 0);
        });
        builder.repeat(3, |outer| {
            add(outer, 100);
            outer.repeat(4, |inner| add(inner, 1));
            outer.repeat(0, |never| add(never, 10_000));
        });
        let program = built(builder)?;
        assert!(program.waits_on_host());
        assert!(format!("{program:?}").contains("step 2.2.1 (kernel `add_constant`)"));
        assert_eq!(bench.read(bench.run(&program, &[])?)?, [312]);
        Ok(())
    }

    fn a_device_predicate_decides_how_often_the_body_runs(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("while");
        let (left, goes_on) = (builder.in_place::<u32>([1]), builder.temporary::<Pred>([]));
        let turns = builder.result::<u32>([]);
        builder.fill(turns, 0);
        bench.kernel(&mut builder, |k| &k.count_down, (left.updated(), goes_on.output()));
        builder.while_true(goes_on, |body| {
            bench.kernel(body, |k| &k.count_down, (left.updated(), goes_on.output()));
            bench.kernel(body, |k| &k.add_constant, (turns.updated(), 1u32, 1u32));
        });
        let program = built(builder)?;
        for (start, turns) in [(1, 0), (2, 1), (9, 8)] {
            assert_eq!(bench.read(bench.run(&program, &[bench.upload(&[start])?])?)?, [turns]);
        }
        Ok(())
    }

    fn a_failure_names_the_iterations_around_it(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("nested");
        let calls = builder.temporary::<u32>([]);
        builder.fill(calls, 0);
        builder.repeat(3, |outer| {
            outer.repeat(4, |inner| {
                inner.host_callback(calls.updated(), |_, calls| {
                    calls[0] += 1;
                    if calls[0] < 7 { Ok(()) } else { Err(Error::new(Code::Aborted, "enough")) }
                });
            });
        });
        let message = "step 2 (repeat 3 times): iteration 2: step 2.1 (repeat 4 times): iteration 3: \
                       step 2.1.1 (host callback): enough";
        assert_fails(bench.evaluate(builder), Code::Aborted, message);
        Ok(())
    }

    fn a_loop_stays_near_its_stream(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let (tell, told) = mpsc::channel();
        let mut builder = ProgramBuilder::new("paced");
        let done = builder.result::<u32>([]);
        builder.fill(done, 0);
        builder.repeat(12, |body| {
            bench.kernel(body, |k| &k.add_constant, (done.updated(), 1u32, 1u32));
            // SAFETY: it only records an event.
            unsafe {
                body.library_call((), move |raw, _| {
                    let end = raw.executor().create_event()?;
                    raw.record(&end)?;
                    tell.send(end).map_err(se_memory::Error::other)
                })
            };
        });
        let run = bench.service.execute_async(built(builder)?, &[], ExecuteOptions::new())?;
        let mut ends = Vec::new();
        for end in told {
            ends.push(end);
            // With the default of 2, an iteration is queued only once the last but one is over.
            assert!(ends.iter().rev().nth(2).map_or(Ok(true), |end| end.is_complete())?);
        }
        assert_eq!(bench.read(bench.service.wait(run)?.result)?, [12]);
        Ok(())
    }

    fn a_counted_loop_can_be_cancelled(rig: &Rig) -> Result<()> {
        assert_can_be_cancelled(rig, |_, builder| {
            builder.repeat(u64::MAX, |_| {});
        })
    }

    fn a_while_loop_can_be_cancelled(rig: &Rig) -> Result<()> {
        assert_can_be_cancelled(rig, |bench, builder| {
            let forever = builder.temporary::<Pred>([]);
            builder.fill(forever, Pred::TRUE);
            builder.while_true(forever, |body| {
                bench.kernel(body, |k| &k.empty, ());
            });
        })
    }

    fn a_wait_for_infeed_can_be_cancelled(rig: &Rig) -> Result<()> {
        assert_can_be_cancelled(rig, |_, builder| {
            let item = builder.temporary::<u32>([1]);
            builder.infeed(item);
        })
    }

    fn a_waiting_host_callback_can_be_cancelled(rig: &Rig) -> Result<()> {
        assert_can_be_cancelled(rig, |_, builder| {
            builder.host_callback((), |context, ()| context.block_on(std::future::pending()));
        })
    }
);
