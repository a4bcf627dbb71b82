//! Typed kernels, and one module on both platforms.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "declarations are true or never launched, and only the host platform runs a faulty kernel"
)]

mod declarations;
mod host_faults;
mod launches;
#[cfg(feature = "nvrtc")]
mod nvrtc;

use std::fmt::Debug;

use bytemuck::{Pod, Zeroable};
use se_memory::typed::Scalar;
use se_memory::{Code, DeviceAddress, Module, Result, Stream, Value};
use test_support::Rig;

const PTX: &str = include_str!("kernels.ptx");

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Shape {
    rows: i32,
    columns: i32,
}

se_memory::kernel! {
    struct Axpy(a: f32, x: &[f32; n], y: &mut [f32; n], n: u32) {
        grid: [n.div_ceil(256)],
        block: [256],
    }

    struct MatVec<W: Scalar>(
        w: &[W; y.len() * x.len()],
        x: &[f32; shape.field(|it| it.columns)],
        y: &out [f32; shape.field(|it| it.rows)],
        shape: Value<Shape>,
        bias: W,
        negate: bool,
    ) {
        grid: [y.len()],
        block: [x.len()],
        shared_bytes: 4 * x.len(),
    }

    unsafe struct Visit(table: &[DeviceAddress; rows], sum: &out [u32; 1], rows: u32, reached: Indirect) {
        grid: [1],
        block: [1],
    }

    struct CopyOne(from: &[u32], to: &mut [u32], source: i64, target: i64) {
        grid: [1],
        block: [1],
        requires: [source >= 0, from.len() > source, target >= 0, to.len() > target],
    }

    struct Count(counter: &mut [u32; 1]);
}

fn setup(rig: &Rig) -> Result<(Stream, Module)> {
    Ok((crate::support::device(rig).create_stream()?, rig.executor(0).load_ptx(PTX)?))
}

#[track_caller]
fn assert_error<T: Debug>(outcome: Result<T>, code: Code, mentions: &[&str]) {
    let error = outcome.expect_err("it should have failed");
    assert_eq!(error.code(), code, "{error}");
    for text in mentions {
        assert!(error.to_string().contains(text), "{text:?} is missing from: {error}");
    }
}
