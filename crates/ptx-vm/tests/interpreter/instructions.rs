//! Single instructions at the edges that compiled kernels seldom reach.

use crate::harness::{Device, evaluate, kernel_with, line};

const MINUS_ONE: u64 = 0xffff_ffff;
const INT_MIN: u64 = 0x8000_0000;
const ONE: u64 = 0x3f80_0000;
const NAN: u64 = 0x7fff_ffff;

/// An instruction, the widths of its result and sources, the sources, and the result.
type Case = (&'static str, &'static [u32], [u64; 3], u64);

/// Each case runs beside lanes that hold every mix of extreme values, which must neither crash the
/// interpreter nor change the answer.
fn check(cases: &[Case]) {
    let extremes = [0, 1, 32, 64, 0x8000, INT_MIN - 1, INT_MIN, 1 << 63, u64::MAX];
    let mut rows: Vec<_> =
        (0..9 * 9 * 9).map(|n| [n % 9, n / 9 % 9, n / 81].map(|nth| extremes[nth])).collect();
    rows.insert(0, [0; 3]);
    for &(instruction, widths, sources, expected) in cases {
        rows[0] = sources;
        let found = evaluate(instruction, widths, &rows)[0];
        assert_eq!(found, expected, "{instruction} of {sources:x?} gave {found:#x}");
    }
}

const WORDS: &[u32] = &[32; 4];

#[test]
fn integer_edges() {
    check(&[
        ("div.s32 d, a, b", WORDS, [INT_MIN, MINUS_ONE, 0], INT_MIN),
        ("div.u32 d, a, b", WORDS, [5, 0, 0], MINUS_ONE),
        ("rem.s64 d, a, b", &[64; 3], [1 << 63, u64::MAX, 0], 0),
        ("abs.s32 d, a", WORDS, [INT_MIN, 0, 0], INT_MIN),
        ("add.sat.s32 d, a, b", WORDS, [INT_MIN - 1, 1, 0], INT_MIN - 1),
        ("sub.sat.s32 d, a, b", WORDS, [INT_MIN, 1, 0], INT_MIN),
        ("mul.hi.u64 d, a, b", &[64; 3], [u64::MAX, u64::MAX, 0], u64::MAX - 1),
        ("mul.wide.s16 d, a, b", &[32, 16, 16], [0xffff, 2, 0], MINUS_ONE - 1),
        ("mad.hi.sat.s32 d, a, b, c", WORDS, [1 << 30, 1 << 30, INT_MIN - 1], INT_MIN - 1),
        ("mul24.hi.u32 d, a, b", WORDS, [0xff80_0000, 4, 0], 0x200),
        ("max.relu.s32 d, a, b", WORDS, [MINUS_ONE, INT_MIN, 0], 0),
        ("dp2a.hi.s32.u32 d, a, b, c", WORDS, [0xffff_0002, 0x0380_0000, 1], 254),
        ("add.u16x2 d, a, b", WORDS, [0x0001_ffff, 0x0002_0002, 0], 0x0003_0001),
        ("min.s16x2 d, a, b", WORDS, [0x0001_ffff, 0x0002_0002, 0], 0x0001_ffff),
        ("vabsdiff4.u32.u32.u32 d, a, b, c", WORDS, [0x01ff_0005, 0x0300_0002, 0], 0x02ff_0003),
        ("vabsdiff4.u32.s32.s32.add d, a, b, c", WORDS, [0x01ff_0005, 0x0300_0002, 10], 16),
        ("add.cc.u32 a, a, b; addc.u32 d, c, 0", WORDS, [MINUS_ONE, 1, 7], 8),
        ("sub.cc.u32 a, a, b; subc.u32 d, c, 0", WORDS, [0, 1, 7], 6),
        ("sub.cc.u32 a, a, b; addc.u32 d, c, 0", WORDS, [5, 1, 7], 8),
        ("mad.lo.cc.u32 c, a, b, c; madc.hi.u32 d, a, b, 0", WORDS, [MINUS_ONE, 3, 3], 3),
    ]);
}

#[test]
fn bit_edges() {
    check(&[
        ("shl.b32 d, a, b", WORDS, [1, 32, 0], 0),
        ("shr.s32 d, a, b", WORDS, [INT_MIN, 900, 0], MINUS_ONE),
        ("shr.u64 d, a, b", &[64, 64, 32], [u64::MAX, 64, 0], 0),
        ("bfe.s32 d, a, b, c", WORDS, [0x0a0, 4, 4], MINUS_ONE - 5),
        ("bfe.s32 d, a, b, c", WORDS, [INT_MIN, 40, 4], MINUS_ONE),
        ("bfe.u32 d, a, b, c", WORDS, [MINUS_ONE, 28, 8], 0xf),
        ("bfi.b32 d, a, b, c, 8", WORDS, [0xabc, 0x1111_1111, 28], 0xc111_1111),
        ("bfind.s32 d, a", WORDS, [MINUS_ONE - 4, 0, 0], 2),
        ("bfind.shiftamt.u32 d, a", WORDS, [1, 0, 0], 31),
        ("bfind.u32 d, a", WORDS, [0, 0, 0], MINUS_ONE),
        ("fns.b32 d, a, 3, 2", WORDS, [0xaaaa_aaaa, 0, 0], 5),
        ("fns.b32 d, a, 2, -1", WORDS, [0xaaaa_aaaa, 0, 0], 1),
        ("bmsk.clamp.b32 d, a, b", WORDS, [28, 40, 0], 0xf000_0000),
        ("szext.wrap.s32 d, a, b", WORDS, [0x180, 40, 0], 0xffff_ff80),
        ("lop3.b32 d, a, b, c, 0x1a", WORDS, [0xf0, 0xcc, 0xaa], 0x1a),
        ("prmt.b32 d, a, b, c", WORDS, [0x0080, 0x7f00, 0xd580], 0x007f_ff80),
        ("prmt.b32.f4e d, a, b, c", WORDS, [0x3322_1100, 0x7766_5544, 1], 0x4433_2211),
        ("cnot.b32 d, a", WORDS, [0, 0, 0], 1),
        ("mov.b64 d, {a, b}", &[64, 32, 32], [1, 2, 0], 2 << 32 | 1),
        ("mov.b64 {_, _, d, _}, a", &[16, 64], [0x4444_3333_2222_1111, 0, 0], 0x3333),
    ]);
}

#[test]
fn float_edges() {
    check(&[
        ("min.f32 d, a, b", WORDS, [NAN, ONE, 0], ONE),
        ("min.NaN.f32 d, a, b", WORDS, [ONE, 0x7fc0_0000, 0], NAN),
        ("min.f32 d, a, b", WORDS, [0, INT_MIN, 0], INT_MIN),
        ("add.f32 d, a, b", WORDS, [1, 1, 0], 2),
        ("add.ftz.f32 d, a, b", WORDS, [0x007f_ffff, 1, 0], 0),
        ("mul.ftz.f32 d, a, 0.5", WORDS, [0x8080_0000, 0, 0], INT_MIN),
        ("add.sat.f32 d, a, b", WORDS, [ONE, ONE, 0], ONE),
        ("mul.sat.f32 d, a, b", WORDS, [NAN, ONE, 0], 0),
        ("fma.rn.relu.f16x2 d, a, b, c", WORDS, [0x3c00_bc00, 0x4000_4000, 0], 0x4000_0000),
        ("div.approx.f32 d, a, b", WORDS, [0x7f00_0000, 0x7f00_0000, 0], 0),
        ("copysign.f32 d, a, b", WORDS, [INT_MIN, ONE, 0], INT_MIN | ONE),
        ("ex2.approx.f16x2 d, a", WORDS, [0xfc00_3c00, 0, 0], 0x4000),
        ("testp.subnormal.f32 d, a", &[1, 32], [1, 0, 0], 1),
        ("testp.normal.f32 d, a", &[1, 32], [0, 0, 0], 1),
    ]);
}

#[test]
fn conversion_edges() {
    check(&[
        ("cvt.rzi.s32.f32 d, a", WORDS, [NAN, 0, 0], 0),
        ("cvt.rzi.s32.f64 d, a", &[32, 64], [u64::MAX, 0, 0], INT_MIN),
        ("cvt.rpi.ftz.s32.f32 d, a", WORDS, [1, 0, 0], 0),
        ("cvt.sat.s8.s32 d, a", WORDS, [INT_MIN, 0, 0], 0xffff_ff80),
        ("cvt.sat.u16.s32 d, a", &[16, 32], [MINUS_ONE, 0, 0], 0),
        ("cvt.u64.s8 d, a", &[64, 32], [0x1280, 0, 0], u64::MAX - 127),
        ("cvt.rn.bf16x2.f32 d, a, b", WORDS, [ONE, 0x4000_0000, 0], 0x3f80_4000),
        ("cvt.rn.satfinite.f16.f32 d, a", &[16, 32], [0xff00_0000, 0, 0], 0xfbff),
    ]);
}

#[test]
fn comparison_edges() {
    check(&[
        ("setp.ne.f32 d, a, b", &[1, 32, 32], [NAN, ONE, 0], 0),
        ("setp.neu.f32 d, a, b", &[1, 32, 32], [NAN, ONE, 0], 1),
        ("setp.lt.and.s32 d, a, b, !c", &[1, 32, 32, 1], [MINUS_ONE, 0, 0], 1),
        ("setp.lo.xor.u32 _|d, a, b, c", &[1, 32, 32, 1], [MINUS_ONE, 0, 1], 0),
        ("setp.eq.u32 d, 0, 1; @c setp.ne.u32 c|d, a, a", &[1, 32, 32, 1], [0, 0, 1], 1),
        ("setp.gt.f16x2 _|d, a, b", &[1, 32, 32], [0x3c00_0000, 0, 0], 1),
        ("set.gt.u32.f16x2 d, a, b", WORDS, [0x3c00_0000, 0, 0], 0xffff_0000),
        ("set.eq.f32.s32 d, a, b", WORDS, [4, 4, 0], ONE),
        ("set.eq.s32.f32 d, a, b", WORDS, [0, INT_MIN, 0], MINUS_ONE),
        ("slct.b32.f32 d, a, b, c", WORDS, [1, 2, INT_MIN], 1),
        ("slct.b32.s32 d, a, b, c", WORDS, [1, 2, INT_MIN], 2),
    ]);
}

/// What `body` leaves in `r` in each of `threads` threads. `t` holds the thread's index.
fn per_thread(threads: u32, body: &str) -> Vec<u32> {
    let body = format!(
        ".reg .b32 r, t; .reg .b64 a; .reg .pred p; mov.u32 t, %tid.x; {body}
         ld.param.u64 a, [out]; mad.wide.u32 a, t, 4, a; st.u32 [a], r;"
    );
    Device::new(&kernel_with(&body)).generate("k", threads)
}

#[test]
fn lanes_differ() {
    let table = "cases: .branchtargets A, B, A; brx.idx t, cases;
                 A: mov.u32 r, 7; bra END; B: mov.u32 r, 9; END:";
    assert_eq!(per_thread(3, table), [7, 9, 7]);
    assert_eq!(per_thread(3, "mov.u32 r, %lanemask_le;"), [1, 3, 7]);
    assert_eq!(per_thread(3, "redux.sync.add.s32 r, t, 7;"), [3; 3]);
    assert_eq!(per_thread(3, "match.all.sync.b32 r|p, 5, 7; @!p trap;"), [7; 3]);
    assert_eq!(
        per_thread(3, "setp.eq.u32 p, t, 1; vote.sync.uni.pred p, p, 7; selp.u32 r, 1, 0, p;"),
        [0; 3]
    );
}

#[test]
fn exited_threads_are_not_waited_for_and_give_poison() {
    let body = "setp.ge.u32 p, t, 3; @p exit; bar.sync 0; shfl.sync.down.b32 r, t, 1, 31, -1;";
    assert_eq!(per_thread(70, body)[..4], [1, 2, u32::MAX, 0]);
}

#[test]
fn a_label_belongs_to_its_braces() {
    let count_to =
        |n: u32| format!("{{ LOOP: add.u32 r, r, 1; setp.lt.u32 p, r, {n}; @p bra LOOP; }}");
    assert_eq!(per_thread(1, &format!("mov.u32 r, 0; {} {}", count_to(3), count_to(8))), [8]);
}

#[test]
fn the_newest_cards_take_the_maximum_of_three() {
    let body = ".reg .b64 to; .reg .f32 d; ld.param.u64 to, [out];
        max.f32 d, 0.0, 0.5, 1.0; st.f32 [to], d;";
    let mut device = Device::new(&kernel_with(body).replace("sm_90", "sm_100"));
    assert_eq!(device.generate::<f32>("k", 1), [1.0]);
}

#[test]
fn constant_expressions_have_the_operators_of_c() {
    let case = |instruction, expected: i64| (instruction, &[64][..], [0; 3], expected as u64);
    check(&[
        case("mov.u64 d, 2 + 3 * 4 - (1 << 2 + 1)", 6),
        case("mov.u64 d, 7 - 2 - 1", 4),
        case("mov.u64 d, -8 >> 1", -4),
        case("mov.u64 d, -8U >> 60", 15),
        case("mov.u64 d, -7 / 2", -3),
        case("mov.u64 d, -1 % 10", 5),
        case("mov.u64 d, (-1 < 0) + 2 * (-1 < 0U) + 4 * ((.s64)~0 <= 0)", 5),
        case("mov.u64 d, 1 | 6 & 3 ^ 8", 11),
        case("mov.u64 d, !5 || 1 && 2 != 2 ? 1 : WARP_SZ * 2", 64),
        case("mov.f64 d, 1.5 * (1.0 / 4.0 - 1.25)", (-1.5f64).to_bits() as i64),
        case(".shared .b32 s[4]; mov.u64 d, s[1 + 2]; mov.u64 t, s; sub.u64 d, d, t", 12),
        case(".local .b64 l[4]; st.local.u64 [l + 2 * 8], 9; ld.local.u64 d, l[2]", 9),
    ]);
}

#[test]
fn vector_and_128_bit_registers() {
    const LONGS: &[u32] = &[64; 3];
    check(&[
        (
            ".reg .v2 .b32 v; mov.b64 v, a; mov.b64 d, {v.y, v.r}",
            LONGS,
            [2 << 32 | 1, 0, 0],
            1 << 32 | 2,
        ),
        (
            ".reg .v4 .b32 v<2>; mov.v4.b32 v1, {1, 2, a, 4}; add.u32 d, v1.z, v1.w",
            WORDS,
            [5, 0, 0],
            9,
        ),
        ("mov.v2.b32 {a, d}, {b, a}", WORDS, [1, 2, 0], 1),
        (".reg .b128 q; mov.b128 q, {a, b}; mov.b128 {t, d}, q", LONGS, [1, 2, 0], 2),
        (
            ".reg .b128 q; .local .b128 l; mov.b128 q, {1, 2, a, b}; st.local.b128 [l], q; \
             ld.local.b32 d, [l+12]",
            WORDS,
            [3, 4, 0],
            4,
        ),
    ]);
}

#[test]
fn less_usual_forms() {
    check(&[
        ("min.xorsign.abs.f32 d, a, b", WORDS, [0xc000_0000, ONE, 0], INT_MIN | ONE),
        ("max.xorsign.abs.f16x2 d, a, b", WORDS, [0xc000_7e00, 0xbc00_bc00, 0], 0x4000_bc00),
        ("cvt.pack.sat.s8.s32.b32 d, a, b, c", WORDS, [300, MINUS_ONE, 0x1_abcd], 0xabcd_7fff),
        ("cvt.pack.sat.u16.s32 d, a, b", WORDS, [1 << 20, MINUS_ONE, 0], 0xffff_0000),
        ("vabsdiff2.u32.u32.u32.add d, a, b, c", WORDS, [0x0001_0100, 0x0003_0001, 1], 258),
        ("dp4a.s32.u32 d, a, b, c", WORDS, [0xff02_0180, 0x80ff_0102, 1], 128),
        (
            ".reg .pred p; setp.eq.u32 p, c, c; lop3.and.b32 _|d, a, b, c, 0x80, p",
            &[1, 32, 32, 32],
            [3, 6, 2],
            1,
        ),
        ("cvt.rna.tf32.f32 d, a", WORDS, [ONE | 0x1000, 0, 0], ONE | 0x2000),
        ("cvt.rn.tf32.f32 d, a", WORDS, [ONE | 0x1000, 0, 0], ONE),
        ("cvt.rz.relu.tf32.f32 d, a", WORDS, [INT_MIN | ONE, 0, 0], 0),
        ("cvt.rna.satfinite.tf32.f32 d, a", WORDS, [0x7f7f_ffff, 0, 0], 0x7f7f_e000),
    ]);
    assert_eq!(
        per_thread(3, "setp.eq.u32 p, t, 0; @p exit; elect.sync r|p, 6; @p add.u32 r, r, 8;"),
        [0, 9, 1]
    );
}

#[test]
fn a_vector_atomic_updates_each_element() {
    let body = ".reg .b64 to, policy; .reg .f32 x, y; .reg .b16 h; ld.param.u64 to, [out];
        createpolicy.fractional.L2::evict_last.b64 policy, 0.5; mov.f32 x, 1.0; mov.f32 y, 2.0;
        atom.global.add.L2::cache_hint.v2.f32 {y, x}, [to], {x, y}, policy;
        mov.b16 h, 0x4040; add.u64 to, to, 8; red.global.max.noftz.v2.bf16 [to], {h, h};";
    let mut device = Device::new(&kernel_with(body));
    let out = device.upload(&[10.0, 20.0, 5f32]);
    device.run("k", line(1, 3), &[&out]);
    assert_eq!(device.download(out), [13.0, 26.0, f32::from_bits(5f32.to_bits() | 0x4040)]);
}

#[test]
fn functions_take_and_return_registers() {
    let function = ".func (.reg .b64 product) factorial(.reg .b32 n, .reg .b64 start) {
            .reg .pred done; .reg .b32 less;
            mov.b64 product, start; setp.eq.u32 done, n, 0; @done ret;
            sub.u32 less, n, 1; call (product), factorial, (less, start);
            { .reg .b64 wide; cvt.u64.u32 wide, n; mul.lo.u64 product, product, wide; }
        }
        .entry";
    let body = ".reg .b32 t; .reg .b64 r, a; .reg .pred p; mov.u32 t, %tid.x; mov.u64 r, 7;
        setp.ne.u32 p, t, 2; @p call (r), factorial, (t, 2 * 5);
        ld.param.u64 a, [out]; mad.wide.u32 a, t, 8, a; st.u64 [a], r;";
    let mut device = Device::new(&kernel_with(body).replace(".entry", function));
    assert_eq!(device.generate::<u64>("k", 5), [10, 10, 7, 60, 240]);
}

#[test]
fn an_mbarrier_completes_its_phase_with_the_last_arrival() {
    let is_complete = |arrivals: &str| {
        format!(
            ".shared .b64 m; mbarrier.init.shared.b64 [m], 3; {arrivals}
             mbarrier.test_wait.parity.shared.b64 p, [m], 0; selp.u32 r, 1, 0, p;"
        )
    };
    let two = "mbarrier.arrive.shared.b64 _, [m], 2;";
    for (last, expected) in [("", 0), (".noinc", 1)] {
        let arrivals = format!("{two} cp.async.mbarrier.arrive{last}.shared.b64 [m];");
        assert_eq!(per_thread(1, &is_complete(&arrivals)), [expected]);
    }
    let too_many =
        kernel_with(&format!(".reg .pred p; .reg .b32 r; {}", is_complete(&two.repeat(2))));
    assert!(Device::new(&too_many).try_run("k", line(1, 1), &[&0u64]).is_err());
}
