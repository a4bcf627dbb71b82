//! Random programs against a plain interpreter, which never gives a temporary back early.

use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};
use test_support::{Rig, on_every_platform};
use xla_gpu::program::Var;
use xla_gpu::{ProgramBuilder, Result};
use xla_literal::Pred;

use super::Bench;

/// Number 0 is the result, and the others are temporaries.
const BUFFERS: usize = 4;

#[derive(Clone, Debug)]
enum Step {
    Fill(usize, u32),
    /// Adds to one buffer, and copies it to the one so many places on.
    BumpAndCopy(usize, usize),
    Repeat(u32, Vec<Step>),
    /// The same through a predicate, so that the builder cannot know the count.
    While(u32, Vec<Step>),
}

fn programs() -> impl Strategy<Value = Vec<Step>> {
    let plain = prop_oneof![
        (0..BUFFERS, 0..100u32).prop_map(|(to, value)| Step::Fill(to, value)),
        (0..BUFFERS, 1..BUFFERS).prop_map(|(from, on)| Step::BumpAndCopy(from, on)),
    ];
    let step = plain.prop_recursive(3, 16, 4, |inner| {
        let body = || (0..3u32, prop::collection::vec(inner.clone(), 0..4));
        prop_oneof![
            body().prop_map(|(count, body)| Step::Repeat(count, body)),
            body().prop_map(|(count, body)| Step::While(count, body)),
        ]
    });
    // The last buffer starts unwritten, so that some programs are refused.
    let start = (0..BUFFERS - 1).map(|buffer| Step::Fill(buffer, 1000 * buffer as u32));
    prop::collection::vec(step, 1..6).prop_map(move |steps| start.clone().chain(steps).collect())
}

/// `None` if it reads an unwritten buffer.
fn interpret(steps: &[Step], values: &mut [Option<u32>; BUFFERS]) -> Option<()> {
    for step in steps {
        match *step {
            Step::Fill(to, value) => values[to] = Some(value),
            Step::BumpAndCopy(from, on) => {
                values[from] = Some(values[from]? + 1);
                values[(from + on) % BUFFERS] = values[from];
            }
            Step::Repeat(count, ref body) | Step::While(count, ref body) => {
                (0..count).try_for_each(|_| interpret(body, values))?;
            }
        }
    }
    Some(())
}

fn append(bench: &Bench, builder: &mut ProgramBuilder, vars: &[Var<u32>], steps: &[Step]) {
    for step in steps {
        match *step {
            Step::Fill(to, value) => builder.fill(vars[to], value),
            Step::BumpAndCopy(from, on) => {
                bench.kernel(builder, |k| &k.add_constant, (vars[from].updated(), 1u32, 1u32));
                builder.copy(vars[from], vars[(from + on) % BUFFERS])
            }
            Step::Repeat(count, ref body) => {
                builder.repeat(count.into(), |builder| append(bench, builder, vars, body))
            }
            Step::While(count, ref body) => {
                let (left, go) = (builder.temporary::<u32>([]), builder.temporary::<Pred>([]));
                builder.fill(left, count + 1);
                bench.kernel(builder, |k| &k.count_down, (left.updated(), go.output()));
                builder.while_true(go, |builder| {
                    bench.kernel(builder, |k| &k.count_down, (left.updated(), go.output()));
                    append(bench, builder, vars, body);
                })
            }
        };
    }
}

on_every_platform!(
    #[with(seeds(1))]
    fn a_program_that_builds_computes_what_it_says(rig: &Rig) -> Result<()> {
        let (bench, ran) = (Bench::new(rig)?, std::cell::Cell::new(0));
        let config = Config { cases: 200, failure_persistence: None, ..Config::default() };
        let outcome = TestRunner::new(config).run(&programs(), |steps| {
            let mut builder = ProgramBuilder::new("random");
            let mut vars = vec![builder.result::<u32>([])];
            vars.resize_with(BUFFERS, || builder.temporary::<u32>([]));
            append(&bench, &mut builder, &vars, &steps);

            let mut values = [None; BUFFERS];
            let expected = interpret(&steps, &mut values).and(values[0]);
            match super::built(builder) {
                Ok(program) => {
                    prop_assert_eq!(Some(bench.read(bench.run(&program, &[])?)?[0]), expected);
                    ran.set(ran.get() + 1);
                }
                Err(error) => prop_assert!(error.to_string().contains("it reads temporary 2 ")),
            }
            Ok(())
        });
        outcome.unwrap();
        assert!(ran.get() > 30, "only {} programs were built", ran.get());
        Ok(())
    }
);
