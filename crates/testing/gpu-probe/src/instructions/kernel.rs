//! Wraps forms in kernels that load their operands and store their results.
//!
//! Beside its operands, a form can use:
//!
//! - `thread`, its number in the block;
//! - `at_global`, `at_shared` and `at_local`, the addresses of 32 bytes of its own, and the same as
//!   generic addresses in `generic_global` and so on. The shared bytes lie in `shared_memory`;
//! - `word`, a parameter, and what [`PREAMBLE`] declares.

use std::fmt::Write;

use super::forms::Form;
use super::operands::CASES;
use super::types::Type;

/// Both use every axis, so that each special register has something to show.
pub const GRID: [u32; 3] = [2, 2, 3];
pub const BLOCK: [u32; 3] = [16, 2, 2];
pub const SCRATCH_BYTES: usize = 32 * CASES;

const PREAMBLE: &str = "
.const .align 16 .u64 const_table[4] =
    {0x8182838485868788, 0x0102030405060708, 0xf1e2d3c4b5a69788, 0x7f80ff0001fe807f};
.global .align 16 .u64 global_table[4] =
    {0x8182838485868788, 0xf1e2d3c4b5a69788, 0x0102030405060708, 0x7f80ff0001fe807f};

.func (.param .b32 result) triple(.param .b32 argument) {
    .reg .b32 n;
    ld.param.b32 n, [argument];
    mul.lo.u32 n, n, 3;
    st.param.b32 [result], n;
    ret;
}

.func (.reg .b32 result) difference(.reg .b32 first, .reg .b32 second) {
    sub.u32 result, first, second;
    ret;
}

.func (.param .b32 result) factorial(.param .b32 argument) {
    .reg .b32 n, product;
    .reg .pred is_zero;
    .param .b32 inner_argument;
    .param .b32 inner_result;
    ld.param.b32 n, [argument];
    mov.u32 product, 1;
    setp.eq.u32 is_zero, n, 0;
    @is_zero bra done;
    sub.u32 product, n, 1;
    st.param.b32 [inner_argument], product;
    call (inner_result), factorial, (inner_argument);
    ld.param.b32 product, [inner_result];
    mul.lo.u32 product, product, n;
done:
    st.param.b32 [result], product;
    ret;
}
";

const PROLOGUE: &str =
    "(.param .u64 operands, .param .u64 results, .param .u64 scratch, .param .u32 word) {
    .reg .b32 thread, case, i<3>;
    .reg .b64 base, at;
    mov.u32 i0, %tid.x; mov.u32 i1, %tid.y; mov.u32 i2, %tid.z;
    mad.lo.u32 i1, i2, 2, i1; mad.lo.u32 thread, i1, 16, i0;
    mov.u32 i0, %ctaid.x; mov.u32 i1, %ctaid.y; mov.u32 i2, %ctaid.z;
    mad.lo.u32 i1, i2, 2, i1; mad.lo.u32 i0, i1, 2, i0; mad.lo.u32 case, i0, 64, thread;
";

const SPACES: [(&str, &str); 3] = [
    ("global", "ld.param.u64 base, [scratch]; mad.wide.u32 at_global, case, 32, base;"),
    (
        "shared",
        ".shared .align 64 .b8 shared_memory[2048];
    mov.u64 base, shared_memory; mad.wide.u32 at_shared, thread, 32, base;",
    ),
    ("local", ".local .align 32 .b8 local_memory[32]; mov.u64 at_local, local_memory;"),
];

/// A module whose kernels are `form0`, `form1` and so on. `target` is what they are compiled for,
/// and `needed` the oldest card that has them.
pub fn module(forms: &[Form], target: u64, needed: u64) -> String {
    let version = match needed {
        100.. => "8.8",
        89 => "8.4",
        _ => "8.3",
    };
    let mut ptx = format!(".version {version}\n.target sm_{target}\n.address_size 64\n{PREAMBLE}");
    for (index, form) in forms.iter().enumerate() {
        write_kernel(&mut ptx, index, form).expect("a string takes any text");
    }
    ptx
}

/// Operands lie in columns of 8 bytes a case, and results in columns as wide as their types.
fn write_kernel(ptx: &mut String, index: usize, form: &Form) -> std::fmt::Result {
    write!(ptx, "\n.visible .entry form{index}{PROLOGUE}")?;
    let register = |ty: Type| match ty {
        Type::Predicate => "pred".to_owned(),
        _ => format!("b{}", 8 * ty.bytes()),
    };
    for (name, ty) in form.registers("abcdtuwxyz") {
        writeln!(ptx, "    .reg .{} {name};", register(ty))?;
    }
    for (space, setup) in SPACES {
        if form.words().any(|word| word.split_once('_').is_some_and(|(_, end)| end == space)) {
            writeln!(ptx, "    .reg .b64 at_{space}, generic_{space};\n    {setup}")?;
            writeln!(ptx, "    cvta.{space}.u64 generic_{space}, at_{space};")?;
        }
    }
    writeln!(ptx, "    ld.param.u64 base, [operands]; mad.wide.u32 at, case, 8, base;")?;
    for (column, (name, ty)) in form.operands().into_iter().enumerate() {
        let from = format!("[at+{}]", 8 * CASES * column);
        match ty {
            Type::Predicate => {
                writeln!(ptx, "    ld.global.b32 i0, {from}; setp.ne.b32 {name}, i0, 0;")
            }
            _ => writeln!(ptx, "    ld.global.{} {name}, {from};", register(ty)),
        }?;
    }
    let results = form.results();
    for (name, &ty) in &results {
        writeln!(ptx, "    mov.{} {name}, 0;", register(ty))?;
    }
    writeln!(ptx, "    {};\n    ld.param.u64 base, [results];", form.text)?;
    let mut start = 0;
    for (name, ty) in results {
        write!(ptx, "    mad.wide.u32 at, case, {}, base; ", ty.bytes())?;
        match ty {
            Type::Predicate => {
                writeln!(ptx, "selp.b32 i0, 1, 0, {name}; st.global.b8 [at+{start}], i0;")
            }
            _ => writeln!(ptx, "st.global.{} [at+{start}], {name};", register(ty)),
        }?;
        start += CASES * ty.bytes();
    }
    writeln!(ptx, "}}")
}
