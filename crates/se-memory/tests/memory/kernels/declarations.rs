//! Declarations that differ from the PTX, and some that only seem to.

use se_memory::{Code, DeviceAddress, Result, Value, bf16};
use test_support::{Rig, on_every_platform};

use super::{PTX, Shape, assert_error};

macro_rules! load {
    ($module:expr, $kernel:literal $($parameters:tt)*) => {{
        se_memory::kernel!(struct Declared $($parameters)*;);
        unsafe { Declared::load(&$module, $kernel) }
    }};
}

macro_rules! refused {
    ($module:expr; $($kernel:literal $parameters:tt => $mentions:expr;)*) => {$(
        assert_error(load!($module, $kernel $parameters), Code::InvalidArgument, &$mentions);
    )*};
}

on_every_platform!(
    fn a_wrong_signature_is_refused_with_the_parameter_named(rig: &Rig) -> Result<()> {
        let module = rig.executor(0).load_ptx(PTX)?;
        refused! {
            module;
            "axpy"(a: i32, x: &[f32], y: &mut [f32], n: u32) => ["`axpy`", "`a: i32`", "a float"];
            "axpy"(a: f32, x: &[f32], y: &mut [f32], n: f32) => ["parameter 3", "`n: f32`", "an integer"];
            "axpy"(a: f32, x: f64, y: &mut [f32], n: u32) => ["`x: f64`", "a pointer"];
            "axpy"(a: f32, x: &[f32], y: &mut [f32], n: usize) => ["`n: usize`", "4 bytes, not 8"];
            "axpy"(a: f32, x: &[f32], y: &mut [f32]) => ["has 4 parameters", "parameter 3, of 4 bytes"];
            "axpy"(x: &[f32], y: &mut [f32], n: u32) => ["declaration has 3", "`x: &[f32]`"];
            "count"(counter: &mut [u32], by: u32) => ["`by: u32`", "has none there"];
            "matvec_f32"(w: &[f32], x: &[f32], y: &out [f32], shape: u64, bias: f32, negate: bool)
                => ["`shape: u64`", "a struct"];
            "matvec_f32"(w: &[f32], x: &[f32], y: &out [f32], shape: Value<[u64; 1]>, bias: f32, negate: bool)
                => ["`shape: [u64; 1]`", "aligned to 4 bytes, not 8"];
        }
        assert_error(load!(module, "absent"()), Code::NotFound, &["absent"]);
        Ok(())
    }

    fn the_kernels_instructions_show_more(rig: &Rig) -> Result<()> {
        let module = rig.executor(0).load_ptx(PTX)?;
        let line = PTX.lines().position(|line| line.contains("st.global.f32")).unwrap() + 1;
        refused! {
            module;
            "axpy"(a: f32, x: &[f32], y: &[f32], n: u32) => ["`y: &[f32]`", "writes", &format!("line {line})")];
            "count"(counter: &[u32]) => ["`counter: &[u32]`", "writes"];
            "visit"(table: &[DeviceAddress], sum: &[u32], rows: u32) => ["`sum: &[u32]`", "writes"];
            "copy_one"(from: &[u32], to: &[u32], source: i64, target: i64) => ["`to: &[u32]`", "writes"];
            "axpy"(a: f32, x: u64, y: &mut [f32], n: u32) => ["`x: u64`", "as an address"];
            "axpy"(a: f32, x: &[bf16], y: &mut [f32], n: u32) => ["`x: &[bf16]`", "`.f32`"];
            "axpy"(a: f32, x: &[f32], y: &mut [i32], n: u32) => ["`y: &mut [i32]`", "`.f32`"];
            "matvec_f16"(w: &[f32], x: &[f32], y: &out [f32], shape: Value<Shape>, bias: bf16, negate: bool)
                => ["`w: &[f32]`", "`.u16`"];
        }
        Ok(())
    }

    fn what_a_kernel_may_rightly_do_is_accepted(rig: &Rig) -> Result<()> {
        let module = rig.executor(0).load_ptx(PTX)?;
        load!(module, "copy_by_distance"(from: &[u32], to: &out [u32]))?;
        load!(module, "copy_vectors"(from: &[bf16], to: &out [u32]))?;
        load!(module, "copy_one"(from: &[f32], to: &mut [f32], source: u64, target: usize))?;
        load!(module, "axpy"(a: Value<f32>, x: &[u8], y: DeviceAddress, n: i32))?;
        Ok(())
    }

    /// As NVRTC writes for `compute_100` and later, and as other compilers may.
    fn untyped_and_marked_parameters_are_understood(rig: &Rig) -> Result<()> {
        let module = rig.executor(0).load_ptx(
            ".version 7.0\n.target sm_75\n.address_size 64
            .visible .entry marked(.param .u64 .ptr .align 1 p, .param .b32 v) {
                .reg .b32 %r<2>;
                .reg .b64 %rd<3>;
                ld.param.b64 %rd1, [p];
                ld.param.b32 %r1, [v];
                cvta.to.global.u64 %rd2, %rd1;
            again:
                { st.global.b32 [%rd2+4], %r1; }
                ret;
            }",
        )?;
        load!(module, "marked"(p: &mut [f32], v: f32))?;
        load!(module, "marked"(p: &mut [i32], v: i32))?;
        refused! {
            module;
            "marked"(p: u64, v: f32) => ["`p: u64`", "a pointer"];
            "marked"(p: &[f32], v: f32) => ["`p: &[f32]`", "writes"];
        }
        Ok(())
    }
);
