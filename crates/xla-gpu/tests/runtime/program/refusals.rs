//! Mistakes that building refuses.

use se_memory::{HostKernel, LaunchDims};
use test_support::{Rig, on_cuda, on_every_platform};
use xla_gpu::{Code, ProgramBuilder, Result};
use xla_literal::{Literal, Pred, Shape};

use super::{Bench, assert_fails};

#[track_caller]
fn assert_refused(message: &str, append: impl FnOnce(&mut ProgramBuilder)) {
    let mut builder = ProgramBuilder::new("wrong");
    append(&mut builder);
    assert_fails(builder.build(), Code::InvalidArgument, message);
}

fn shape(text: &str) -> Shape {
    text.parse().unwrap()
}

#[test]
fn the_first_mistake_is_named_by_number_nesting_and_name() {
    let message = "building program `wrong`: step 2.1.2 `save` (copy): it reads temporary 1 (u32[]), \
                   which no earlier step has written";
    assert_refused(message, |builder| {
        let [a, b] = [(); 2].map(|()| builder.temporary::<u32>([]));
        builder.fill(a, 0);
        builder.repeat(2, |outer| {
            outer.repeat(2, |inner| {
                inner.fill(a, 1);
                inner.copy(b, a).named("save");
                // Too late for the first iteration.
                inner.fill(b, 1);
            });
        });
        builder.copy(a, a);
    });
}

#[test]
fn constants_and_shared_parameters_are_read_only() {
    assert_refused("step 1 (fill): it writes constant 0 (u32[]), which is read-only", |builder| {
        let one = builder.constant(Literal::scalar(1u32));
        builder.fill(one, 2u32);
    });
    assert_refused("step 1 (infeed): it writes leaf 0 of parameter 1 (u8[])", |builder| {
        builder.in_place::<u8>([]);
        let pair = builder.parameter(shape("(u8[], u8[])"));
        builder.infeed(pair);
    });
}

#[test]
fn an_update_needs_an_earlier_write() {
    assert_refused("step 1 (host callback): it reads result 0 (f32[])", |builder| {
        let sum = builder.result::<f32>([]);
        builder.host_callback(sum.updated(), |_, _| Ok(()));
    });
}

#[test]
fn a_write_in_a_loop_that_may_not_run_does_not_count() {
    let why = "(u32[]), which is written only in a loop that may run zero times";
    assert_refused(&format!("step 2 (outfeed): it reads temporary 0 {why}"), |builder| {
        let (x, go) = (builder.temporary::<u32>([]), builder.parameter::<Pred>([]));
        builder.while_true(go, |body| {
            body.fill(x, 0);
        });
        builder.outfeed(x);
    });
    assert_refused(&format!("the program returns result 0 {why}"), |builder| {
        let item = builder.result::<u32>([]);
        builder.for_each_infeed(item, |_| {});
    });
    assert_refused(why, |builder| {
        let x = builder.result::<u32>([]);
        builder.repeat(5, |outer| {
            outer.repeat(0, |inner| {
                inner.fill(x, 0);
            });
        });
    });
}

#[test]
fn every_leaf_of_a_result_must_be_written() {
    assert_refused("returns leaf 1 of result 0 (u8[]), which no earlier step", |builder| {
        let pair = builder.result(shape("(u8[], u8[])"));
        let first = builder.leaf(pair, 0);
        builder.fill(first, 0u8);
    });
}

#[test]
fn a_written_buffer_is_passed_once() {
    let message = "it writes parameter 0 (u32[]), which it is given twice";
    assert_refused(message, |builder| {
        let x = builder.in_place::<u32>([]);
        builder.copy(x, x);
    });
    assert_refused(message, |builder| {
        let x = builder.in_place::<u32>([]);
        builder.host_callback((x.updated(), x), |_, _| Ok(()));
    });
    assert_refused(message, |builder| {
        let x = builder.in_place::<u32>([]).untyped();
        let twins = builder.tuple([x, x]);
        builder.infeed(twins);
    });
}

#[test]
fn a_copy_needs_one_shape_and_layout() {
    for other in ["u32[3,2]", "f32[2,3]", "u32[2,3]{0,1}", "(u32[2,3])"] {
        let (from, to) = (shape("u32[2,3]"), shape(other));
        assert_refused(&format!("step 1 (copy): it copies {from} to {to}"), |builder| {
            let (from, to) = (builder.parameter(from), builder.result(to));
            builder.copy(from, to);
        });
    }
}

#[test]
fn a_handle_belongs_to_its_builder() {
    let stray = ProgramBuilder::new("other").parameter::<u32>([]);
    assert_refused("step 1 (copy): operand 0: the handle is from another builder", |builder| {
        let own = builder.result::<u32>([]);
        builder.copy(stray, own);
    });
    assert_refused("declaring a tuple: the handle is from another builder", |builder| {
        builder.tuple([stray.untyped()]);
    });
}

#[test]
fn a_predicate_has_one_element_and_is_written() {
    for length in [0, 2] {
        assert_refused(
            &format!("step 1 (while true): the predicate is pred[{length}]"),
            |builder| {
                let go = builder.parameter::<Pred>([length]);
                builder.while_true(go, |_| {});
            },
        );
    }
    assert_refused("step 1 (while true): it reads temporary 0 (pred[])", |builder| {
        let go = builder.temporary::<Pred>([]);
        builder.while_true(go, |body| {
            body.fill(go, Pred::FALSE);
        });
    });
}

#[test]
fn bad_declarations_are_named() {
    assert_refused("declaring temporary 0", |builder| {
        let huge = builder.temporary::<u32>([usize::MAX, 2]);
        builder.fill(huge, 0);
    });
    assert_refused("declaring constant 0: f32[] is not an array of u32", |builder| {
        builder.constant::<u32>(Literal::scalar(1.0f32));
    });
    assert_refused("declaring leaf 2: (u8[], f32[]) has 2 leaves", |builder| {
        let pair = builder.parameter(shape("(u8[], f32[])"));
        builder.leaf::<u8>(pair, 2);
    });
    assert_refused("declaring leaf 1: f32[] is not an array of u8", |builder| {
        let pair = builder.parameter(shape("(u8[], f32[])"));
        builder.leaf::<u8>(pair, 1);
    });
}

#[test]
fn a_host_kernel_is_held_to_its_parameters() {
    let clear = HostKernel::new("clear", |x: &mut [u32]| x.fill(0));
    assert_refused("is read-only, but the parameter is a mutable slice", |builder| {
        let x = builder.in_place::<u32>([1]);
        builder.host_kernel(&clear, x);
    });
    assert_refused("no run of 4-byte elements", |builder| {
        let x = builder.result::<u8>([3]);
        builder.host_kernel(&clear, x.output());
    });
}

#[test]
fn tables_are_of_tuples_and_safe_code_cannot_promise_to_fill_one() {
    let look = HostKernel::new("look", |_: &[u64]| ());
    assert_refused("u8[] is not a tuple", |builder| {
        let x = builder.parameter(shape("u8[]"));
        builder.host_kernel(&look, x.table());
    });
    assert_refused("needs an unsafe step", |builder| {
        let pair = builder.result(shape("(u8[], u8[])"));
        builder.host_kernel(&look, pair.output().table());
    });
}

#[test]
fn a_library_call_takes_only_buffers_and_a_kernel_step_needs_a_kernel() {
    assert_refused("step 1 (library call): it takes only buffers", |builder| {
        // SAFETY: it never runs.
        unsafe { builder.library_call(1u32, |_, _| Ok(())) };
    });
    assert_refused("step 1 (kernel): it needs a kernel", |builder| {
        // SAFETY: it never runs.
        unsafe { builder.kernel([], LaunchDims::single(), ()) };
    });
}

on_every_platform!(
    fn arguments_are_checked_in_number_and_size(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        assert_refused(
            "step 1 (kernel `iota`): launching `iota`: it takes 3 arguments, not 2",
            |builder| {
                let x = builder.result::<u32>([1]);
                bench.kernel(builder, |k| &k.iota, (x.output(), 0u32));
            },
        );
        assert_refused("argument 2 has 8 bytes, but the parameter has 4", |builder| {
            let x = builder.result::<u32>([1]);
            bench.kernel(builder, |k| &k.iota, (x.output(), 0u32, 1usize));
        });
        Ok(())
    }

    fn a_launch_is_checked_against_the_devices_limits(rig: &Rig) {
        let oversized = LaunchDims::new([1; 3], [u32::MAX, 1, 1]);
        for (dims, message) in [(oversized, "do not fit"), (LaunchDims::linear(0), "an empty grid")]
        {
            assert_refused(message, |builder| {
                let x = builder.result::<u32>([1]);
                // SAFETY: it never runs.
                unsafe { builder.kernel([&rig.kernels(0).iota], dims, (x.output(), 0u32, 1u32)) };
            });
        }
    }
);

on_cuda!(
    fn a_device_has_one_kernel_in_a_step(rig: &Rig) {
        assert_refused(&format!("it has two kernels for {}", rig.executor(0)), |builder| {
            let kernels = [&rig.kernels(0).empty, &rig.kernels(0).fault];
            // SAFETY: it never runs.
            unsafe { builder.kernel(kernels, LaunchDims::single(), ()) };
        });
    }
);
