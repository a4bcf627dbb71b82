//! The executor keeps indices as a base and offsets, shares storage between registers and overwrites
//! lanes that it thinks are dead. None of that may change a result.
//!
//! Each random kernel runs as whole blocks, and again with one thread to a block, where every value is
//! a single number and none of this applies.

use fastrand::Rng;
use ptx_vm::Launch;

use crate::harness::{Device, kernel_with, line, random};

const REGISTERS: u32 = 5;
/// For each thread: the narrow registers, then the wide ones.
const OUTPUTS: u32 = 2 * REGISTERS;

/// `n` and `w` stand for a narrow and a wide register, `N` and `W` for such a register or a number,
/// and `S` for a small number. `t`, `u` and `v` do not outlive their line.
const INSTRUCTIONS: &str = "
    add.s32 n, n, N | sub.s32 n, N, n | mul.lo.s32 n, n, N | mad.lo.s32 n, n, N, N | neg.s32 n, n
    add.s64 w, w, W | sub.s64 w, W, w | mul.lo.s64 w, w, W | not.b32 n, n | mov.b32 n, N | mov.b32 n, id
    mul.wide.s32 w, n, N | mul.wide.u32 w, n, N | mad.wide.s32 w, n, N, W | mad.wide.u32 w, n, N, w
    cvt.s64.s32 w, n | cvt.u64.u32 w, n | cvt.u32.u64 n, w | cvt.s32.s8 n, n | cvt.u32.u8 n, n
    cvt.s16.s32 n, n | cvt.s64.s16 w, w | shl.b32 n, n, S | shl.b64 w, w, S | shl.b32 n, N, n
    shr.u32 n, n, S | shr.s32 n, n, S | shr.s64 w, w, S | and.b32 n, n, N | xor.b32 n, n, N | or.b64 w, w, W
    rem.u32 n, n, N | div.s32 n, n, N | min.s32 n, n, N | max.u32 n, N, n | min.u64 w, w, W
    mov.b32 t, n; mov.b32 n, t | xor.b32 t, n, N; mov.b32 v, t; add.s32 t, n, 1; sub.s32 n, v, t
    selp.b32 n, N, N, p | mad.lo.s32 n, id, S, N
    setp.lt.s32 p, n, N | setp.ge.u32 p, n, N | setp.eq.s32 p, n, N | setp.gt.s64 p, w, W
    setp.le.u64 p, w, W | not.pred p, p | setp.lt.u32 p, id, S | and.b32 t, id, S; setp.ne.u32 p, t, 0
    add.s32 t, n, N; mul.wide.s32 u, t, S; add.s64 w, u, W | shl.b32 t, n, S; xor.b32 n, t, n
    and.b32 t, n, 60; cvt.u64.u32 u, t; add.s64 u, u, base; ld.global.s16 n, [u+2]
    and.b32 t, n, 3; mad.wide.u32 u, t, 16, base; ld.v4.u32 {t, n, v, _}, [u]; add.s32 n, t, v
    and.b32 t, n, 7; mad.wide.u32 u, t, 8, base; ld.v2.u32 {n, t}, [u]; add.s32 n, n, t";

fn number(rng: &mut Rng, bits: u32) -> u64 {
    let edge = [0, 0, 0, 128, 1 << 15, 1 << 31, 1 << (bits - 1), rng.u64(..)][rng.usize(..8)];
    edge.wrapping_add_signed(rng.i64(-130..130) >> rng.u32(..6)) & u64::MAX >> (64 - bits)
}

fn instruction(rng: &mut Rng) -> String {
    let choices: Vec<_> = INSTRUCTIONS.trim().split(['|', '\n']).collect();
    let choice = choices[rng.usize(..choices.len())];
    let guard = if choice.contains(';') { "" } else { ["", "", "", "@p ", "@!p "][rng.usize(..5)] };
    let fill = |piece: &str| {
        let (word, rest) = piece.split_at(piece.trim_end_matches([' ', ',', ';', '{']).len());
        match (word, rng.bool()) {
            ("n", _) | ("N", true) => format!("n{}{rest}", rng.u32(..REGISTERS)),
            ("w", _) | ("W", true) => format!("w{}{rest}", rng.u32(..REGISTERS)),
            ("N", false) => format!("{}{rest}", number(rng, 32)),
            ("W", false) => format!("{}{rest}", number(rng, 64)),
            ("S", _) => format!("{}{rest}", rng.u32(..40)),
            _ => piece.to_owned(),
        }
    };
    let text: String = choice.split_inclusive([' ', ',', ';', '{']).map(fill).collect();
    format!("{{ .reg .b32 t, v; .reg .b64 u; {guard}{text}; }}")
}

/// Straight code, branches and loops, nested `depth` deep.
fn statements(rng: &mut Rng, depth: u32) -> String {
    let statement = |_| match rng.u32(..if depth == 0 { 1 } else { 8 }) {
        6 => format!("{{ @p bra skip; {} skip: }}", statements(rng, depth - 1)),
        7 => {
            let (turns, body) = (["3", "id"][rng.usize(..2)], statements(rng, depth - 1));
            format!(
                "{{ .reg .b32 left; .reg .pred more; and.b32 left, {turns}, 3; again: {body}
                 sub.s32 left, left, 1; setp.ge.s32 more, left, 0; @more bra again; }}"
            )
        }
        _ => instruction(rng),
    };
    (0..6).map(statement).collect()
}

fn kernel(rng: &mut Rng) -> String {
    let mut body = format!(
        ".reg .b32 n<{REGISTERS}>, id, size, block; .reg .b64 w<{REGISTERS}>, base, at; .reg .pred p;
         mov.u32 id, %tid.x; mov.u32 size, %ntid.x; mov.u32 block, %ctaid.x; ld.param.u64 base, [out];
         mad.lo.s32 id, block, size, id; setp.lt.u32 p, id, 150;"
    );
    let mut stores = format!("mad.wide.u32 at, id, {}, base;", 8 * OUTPUTS);
    for nth in 0..REGISTERS {
        let (narrow, wide) = (number(rng, 32), number(rng, 64));
        body += &format!(
            "mad.lo.s32 n{nth}, id, {nth}, {narrow}; mad.wide.u32 w{nth}, id, {nth}, {wide};"
        );
        stores += &format!(
            "st.u32 [at+{}], n{nth}; st.u64 [at+{}], w{nth};",
            64 + 16 * nth,
            72 + 16 * nth
        );
    }
    kernel_with(&(body + &statements(rng, 2) + &statements(rng, 2) + &stores))
}

#[test]
fn whole_blocks_compute_what_single_threads_do() {
    let kernels = std::env::var("PTX_VM_KERNELS").map_or(150, |count| count.parse().unwrap());
    for seed in 0..kernels {
        let rng = &mut Rng::with_seed(seed);
        let (text, threads) = (kernel(rng), [8, 37, 64, 100, 256][rng.usize(..5)]);
        // Not through `Device::new`, as `ptxas` need not see these.
        let mut device = Device::of(ptx_vm::Module::parse(&text).unwrap());
        let table: Vec<u64> = (0..8 + 5 * threads * OUTPUTS).map(|_| rng.u64(..)).collect();
        let [together, alone] = [(5, threads), (5 * threads, 1)].map(|(blocks, threads)| {
            let out = device.upload(&table);
            device.try_run("k", Launch::new([blocks, 1, 1], [threads, 1, 1]), &[&out]).unwrap();
            device.download(out)
        });
        let differing = together.iter().zip(&alone).position(|(a, b)| a != b);
        assert_eq!(differing, None, "seed {seed}, with {threads} threads:\n{text}");
    }
}

/// Rows of `width` threads lie one element apart, so the threads of a warp may or may not be adjacent.
#[test]
fn threads_copy_their_own_elements_whatever_the_rows_width() {
    const THREADS: usize = 200;
    let forms = [
        (1, "u8", "a"),
        (2, "u16", "a"),
        (4, "u32", "a"),
        (8, "v2.u32", "{a, b}"),
        (16, "v4.u32", "{a, b, c, d}"),
    ];
    for ((size, ty, data), width) in
        forms.into_iter().flat_map(|form| [4, 8, 16, 24, 32, 64, 256].map(|width| (form, width)))
    {
        let half = 2 * THREADS * size;
        let mut device = Device::new(&kernel_with(&format!(
            ".reg .b32 a, b, c, d, id; .reg .b64 at;
            ld.param.u64 at, [out]; mov.u32 id, %tid.x; div.u32 a, id, {width}; add.u32 id, id, a;
            mad.wide.u32 at, id, {size}, at;
            ld.global.{ty} {data}, [at]; st.global.{ty} [at+{half}], {data}; ret;"
        )));
        let mut expected = random(2 * half, |rng| rng.u8(..));
        let whole = device.upload(&expected);
        for at in (0..THREADS).map(|thread| (thread + thread / width) * size) {
            expected.copy_within(at..at + size, half + at);
        }
        device.try_run("k", line(1, THREADS as u32), &[&whole]).unwrap();
        assert_eq!(device.download(whole), expected, "{ty} in rows of {width}");

        // The buffer ends within a whole warp, at thread 100.
        let short = device.upload(&expected[..half + (100 + 100 / width) * size]);
        let fault = device.try_run("k", line(1, THREADS as u32), &[&short]).unwrap_err();
        assert!(fault.to_string().contains("thread [100, 0, 0]: a write"), "{fault}");
    }
}
