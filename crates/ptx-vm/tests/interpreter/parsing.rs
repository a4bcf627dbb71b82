//! Text that is refused, and the limits on text that is not.

use ptx_vm::ParseErrorKind::{self, Malformed, Unsupported, VersionTooNew};
use ptx_vm::{Module, ParseError};

use crate::harness::{Device, HEADER, kernel_with, parse};

const REGISTERS: &str = ".reg .b32 %r<4>; .reg .b64 %rd<2>; .reg .pred %p;";

fn assert_error(error: &ParseError, kind: ParseErrorKind, line: u32, message: &str) {
    assert_eq!((error.kind(), error.line()), (kind, line), "{error}");
    assert!(error.message().contains(message), "{error} lacks {message:?}");
}

#[test]
fn a_malformed_statement_refuses_the_module() {
    for (statement, message) in [
        ("frobnicate.u32 %r0;", "`frobnicate` is not an instruction"),
        ("add.u32 %r0, %r1;", "`add.u32` cannot take 2 operands"),
        ("add.u32 %r0, %r1, %r4;", "`%r4` is not declared"),
        ("add.u64 %rd0, %rd1, %r1;", "`%r1` has 32 bits where `add.u64` needs 64"),
        ("add.u32 1, %r1, %r1;", "must write to a register"),
        ("neg.s32 %r0, %r1 %r2;", "expected `;`, found `%r2`"),
        ("mov.u32 %r0, 99999999999999999999;", "a valid number"),
        ("ld.v2.u32 %r0, [%rd0];", "moves 2 values, not 1"),
        ("mov.u32 %r0, 1 / (2 - 2);", "divides by zero"),
        ("mov.u32 %r0, 1 + 1.0;", "`+` cannot take these constants"),
        ("{ .reg .v2 .b32 v; mov.b32 %r0, v.q; }", "`v` has no such component"),
        ("ld.shared.u32 %r0, [out];", "not in the space"),
        ("ld.u32 %r0, [%rd0-4];", "a negative offset is written `+-`"),
        ("st.param.b32 [out], 1;", "`out` is read-only"),
        ("add.u32 %r0, %tid.x, 1;", "`add.u32` cannot read `%tid`"),
        ("cvt.rn.f32.u32 %r0, %laneid;", "cannot read `%laneid`"),
        ("@%r0 ret;", "`%r0` is not a predicate"),
        ("bra NOWHERE;", "no label `NOWHERE`"),
        ("{ INNER: } bra INNER;", "no label `INNER`"),
        ("A: A:", "`A` is declared twice"),
        ("call k;", "does not match `k`"),
        (".shared .align 3 .b8 s[4];", "not a power of two"),
        (".const .b8 s[2] = {1, 2, 3};", "too many values"),
        ("/* never closed", "never ends"),
        ("ret; é", "unexpected byte 0xc3"),
    ] {
        let error = parse(&kernel_with(&format!("{REGISTERS}\n{statement}"))).unwrap_err();
        assert_error(&error, Malformed, 6, message);
    }
}

#[test]
fn an_unsupported_statement_spoils_only_its_kernel() {
    for (statement, message) in [
        ("add.fancy.u32 %r0, %r1, %r2;", "`add.fancy.u32`"),
        ("add.sat.u32 %r0, %r1, %r2;", "`add.sat.u32`"),
        ("fma.f32 %r0, %r1, %r2, %r3;", "`fma.f32`"),
        ("cvt.rs.f16x2.f32 %r0, %r1, %r2, %r3;", "`cvt.rs.f16x2.f32`"),
        ("cvt.rn.e4m3x2.f32 %r0, %r1, %r2;", "`cvt.rn.e4m3x2.f32`"),
        ("ld.shared::cluster.u32 %r0, [%r1];", "shared::cluster"),
        ("fence.proxy.async;", "`fence.proxy.async`"),
        ("mma.sync.aligned.m8n8k4 {%r0}, {%r1};", "`mma.sync.aligned.m8n8k4`"),
        ("mov.u32 %r0, %clusterid.x;", "`%clusterid`"),
        ("mma.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32;", "m16n8k32"),
        ("mma.sync.aligned.m8n8k4.row.col.rz.f64.f64.f64.f64;", "rz.f64"),
        ("wmma.load.a.sync.aligned.row.m8n8k128.b1 {%r0}, [%rd0];", "m8n8k128.b1"),
        ("{ .reg .b128 q; atom.exch.b128 q, [%rd0], q; }", "`atom.exch.b128`"),
        (".local .b8 big[524289];", "524289 bytes of local memory exceed the limit of 524288"),
    ] {
        let text = kernel_with(&format!("{REGISTERS}\n{statement}")) + ".entry other() { ret; }";
        let module = parse(&text).unwrap();
        assert_error(module.kernels()[0].unsupported().unwrap(), Unsupported, 6, message);
        assert!(module.kernel("other").unwrap().unsupported().is_none());
    }
}

#[test]
fn the_header_is_checked() {
    for (text, kind, line, message) in [
        ("", Malformed, 1, "expected `.version`"),
        ("\n.version 9.6\n.something new", VersionTooNew, 2, "9.6 is newer than 9.5"),
        (".version 8.0\n.target gfx900", Malformed, 2, "unknown target"),
        (".version 8.0\n.target sm_75\n.address_size 32", Unsupported, 3, "`.address_size 64`"),
    ] {
        assert_error(&parse(text).unwrap_err(), kind, line, message);
    }
    assert!(parse(&format!("{HEADER}\0")).unwrap().kernels().is_empty());
}

#[test]
fn limits_are_refused_with_their_numbers() {
    let numbered = |count, item: fn(u32) -> String| (0..count).map(item).collect::<String>();
    let in_kernel = |body: String| format!(".entry k() {{ {body} }}");
    for (text, message) in [
        (in_kernel("{".repeat(100_000)), "65 nested blocks exceed the limit of 64"),
        (in_kernel(numbered(262_145, |n| format!(".reg .b32 r{n};"))), "262145 registers"),
        (
            in_kernel(".shared .b8 s[49153]; st.u8 [s], 0;".into()),
            "49153 bytes of static shared memory",
        ),
        (numbered(16_385, |n| format!(".func f{n};")), "16385 functions"),
        (".entry k(.param .b8 p[32765]) {}".into(), "32765 bytes of kernel parameters"),
        (".global .b64 g[18446744073709551615];".into(), "bytes in a variable"),
        (".global .b8 g[1073741824], h;".into(), "1073741825 bytes of variables"),
        (".global .b8 g[2][500000000] = {{1}, {1}};".into(), "bytes of initializers"),
        (format!(".global .b8 g{};", "[1]".repeat(65)), "65 array dimensions"),
        (
            in_kernel("ret;".repeat((1 << 21) + 1)),
            "2097153 instructions exceed the limit of 2097152",
        ),
        (
            in_kernel(REGISTERS.to_owned() + &numbered(1 << 18, |n| format!("mov.u32 %r0, {n};"))),
            "131073 distinct constants exceed the limit of 131072",
        ),
        (
            format!(
                ".entry k(.param .b8 p{}) {{}}",
                numbered(4096, |n| format!(", .param .b8 p{n}"))
            ),
            "4097 items in a list",
        ),
        (
            format!(".func f() {{}} .func g() {{ {} }}", "call f;".repeat(1 << 14))
                + &numbered(1 << 10, |n| format!(".entry k{n}() {{ call g; }}")),
            "steps to follow every kernel's calls exceed the limit of 16777216",
        ),
        (format!(".global .b8 g = {};", "(".repeat(100_000)), "65 levels in an expression"),
        (".global .align 8192 .b8 g;".into(), "8192 bytes of alignment"),
    ] {
        assert_error(&parse(&format!("{HEADER}{text}")).unwrap_err(), Unsupported, 4, message);
    }
    assert_error(&parse(&" ".repeat((64 << 20) + 1)).unwrap_err(), Unsupported, 1, "bytes of text");
}

#[test]
fn registers_that_are_declared_but_unused_cost_nothing() {
    // Not given to ptxas, which is under no such promise.
    let module = Module::parse(&kernel_with(".reg .b32 %r<4000000000>; mov.u32 %r3999999999, 1;"));
    assert!(module.unwrap().kernels()[0].unsupported().is_none());
}

#[test]
fn leading_zeros_name_the_same_register() {
    let body = "ld.param.u64 %rd0, [out]; mov.u32 %r1, 7; mov.u32 %r01, 9; st.u32 [%rd0], %r1;";
    let mut device = Device::new(&kernel_with(&format!("{REGISTERS} {body}")));
    assert_eq!(device.generate::<u32>("k", 1), [9]);
}

#[test]
fn initializers_hold_numbers_and_addresses() {
    let text = format!(
        "{HEADER}.global .s16 a[] = {{-1, 010, 0b11}}; .const .f32 b[2] = {{1.5e0}}; .global .u64 c[2] = {{a+2, c}};"
    );
    let module = parse(&text).unwrap();
    let contents: Vec<_> =
        module.variables().iter().map(|variable| variable.initial_bytes(&[16, 32, 48])).collect();
    assert_eq!(contents[0], [0xff, 0xff, 8, 0, 3, 0]);
    assert_eq!(contents[1], [1.5f32, 0.0].map(f32::to_le_bytes).concat());
    assert_eq!(contents[2], [18u64, 48].map(u64::to_le_bytes).concat());
}
