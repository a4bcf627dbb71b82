//! Every float format and rounding direction, bit for bit against a port of LLVM's APFloat.

use rustc_apfloat::ieee::{BFloat, Double, Float8E4M3FN, Float8E5M2, Half, Quad, Single};
use rustc_apfloat::{Float, FloatConvert, Round};

use crate::harness::{evaluate, random};

const DIRECTIONS: [(&str, Round); 4] = [
    ("rn", Round::NearestTiesToEven),
    ("rz", Round::TowardZero),
    ("rm", Round::TowardNegative),
    ("rp", Round::TowardPositive),
];

/// Operands rich in ties, cancellation, subnormals, overflow and special values.
fn operands<F: Float>() -> Vec<[u64; 3]> {
    let fraction_bits = F::PRECISION as u32 - 1;
    let top = (1u64 << (F::BITS as u32 - fraction_bits - 1)) - 1;
    let value = |rng: &mut fastrand::Rng| {
        let exponent = match rng.u8(..8) {
            0 => rng.u64(..2),
            1 => top - rng.u64(..3),
            2 => rng.u64(..top),
            _ => top / 2 - 12 + rng.u64(..26),
        };
        let fraction = rng.u64(..1 << fraction_bits);
        let fraction =
            [0, (1 << fraction_bits) - 1, fraction & !0 << rng.u32(..fraction_bits), fraction]
                [rng.usize(..4)];
        rng.u64(..2) << (F::BITS - 1) | exponent << fraction_bits | fraction
    };
    random(4096, |rng| {
        let (a, b) = (value(rng), value(rng));
        let cancelling = (-(float::<F>(a) * float(b)).value).to_bits() as u64;
        [a, b, if rng.u8(..4) == 0 { cancelling } else { value(rng) }]
    })
}

fn float<F: Float>(bits: u64) -> F {
    F::from_bits(bits.into())
}

fn check<F: Float>(
    instruction: &str,
    source_bits: usize,
    rows: &[[u64; 3]],
    reference: impl Fn([u64; 3]) -> F,
) {
    let widths = [F::BITS, source_bits, source_bits, source_bits].map(|bits| bits as u32);
    for rows in rows.chunks(1024) {
        for (&row, found) in rows.iter().zip(evaluate(instruction, &widths, rows)) {
            let (found, expected) = (float::<F>(found), reference(row));
            let same = found.bitwise_eq(expected) || (found.is_nan() && expected.is_nan());
            assert!(same, "{instruction} of {row:x?} gave {found}, not {expected}");
        }
    }
}

fn arithmetic<F: Float>(ty: &str, directions: &[(&str, Round)]) {
    let rows = operands::<F>();
    for &(suffix, round) in directions {
        let check = |opcode: &str, sources: &str, reference: &dyn Fn([F; 3]) -> F| {
            check(&format!("{opcode}.{suffix}.{ty} d, {sources}"), F::BITS, &rows, |row| {
                reference(row.map(float))
            });
        };
        check("add", "a, b", &|[a, b, _]| a.add_r(b, round).value);
        check("sub", "a, b", &|[a, b, _]| a.sub_r(b, round).value);
        check("mul", "a, b", &|[a, b, _]| a.mul_r(b, round).value);
        check("fma", "a, b, c", &|[a, b, c]| a.mul_add_r(b, c, round).value);
        if F::BITS > 16 {
            check("div", "a, b", &|[a, b, _]| a.div_r(b, round).value);
            check("rcp", "a", &|[a, ..]| F::from_u128(1).value.div_r(a, round).value);
        }
    }
}

#[test]
fn arithmetic_rounds_once() {
    arithmetic::<Single>("f32", &DIRECTIONS);
    arithmetic::<Double>("f64", &DIRECTIONS);
    arithmetic::<Half>("f16", &DIRECTIONS[..1]);
    arithmetic::<BFloat>("bf16", &DIRECTIONS[..1]);
}

fn conversions<F: Float>(ty: &str)
where
    Double: FloatConvert<F>,
{
    let (doubles, floats) = (operands::<Double>(), operands::<F>());
    let integers =
        random(1024, |rng| [(rng.i64(..) >> rng.u32(..64) << rng.u32(..40)) as u64, 0, 0]);
    for (suffix, round) in DIRECTIONS {
        let narrowed = |[a, ..]: [u64; 3]| float::<Double>(a).convert_r(round, &mut false).value;
        if F::BITS < 64 {
            check::<F>(&format!("cvt.{suffix}.{ty}.f64 d, a"), 64, &doubles, narrowed);
        }
        let signed = |[a, ..]: [u64; 3]| F::from_i128_r((a as i64).into(), round).value;
        check(&format!("cvt.{suffix}.{ty}.s64 d, a"), 64, &integers, signed);
        let unsigned = |[a, ..]: [u64; 3]| F::from_u128_r(a.into(), round).value;
        check(&format!("cvt.{suffix}.{ty}.u64 d, a"), 64, &integers, unsigned);
        let whole = |[a, ..]: [u64; 3]| float::<F>(a).round_to_integral(round).value;
        check(&format!("cvt.{suffix}i.{ty}.{ty} d, a"), F::BITS, &floats, whole);
    }
}

#[test]
fn conversions_round_once() {
    conversions::<Half>("f16");
    conversions::<BFloat>("bf16");
    conversions::<Single>("f32");
    conversions::<Double>("f64");
}

fn roots<F: Float + FloatConvert<Quad>>(ty: &str) {
    let mut rows = operands::<F>();
    rows.retain(|row| float::<F>(row[0]).is_finite_non_zero() && !float::<F>(row[0]).is_negative());
    rows.truncate(1024);
    let root = |suffix| evaluate(&format!("sqrt.{suffix}.{ty} d, a"), &[F::BITS as u32; 2], &rows);
    // A quad holds the square of a double exactly.
    let exact = |bits| -> Quad { float::<F>(bits).convert(&mut false).value };
    let square = |bits| (exact(bits) * exact(bits)).value;
    for ((row, down), up) in rows.iter().zip(root("rm")).zip(root("rp")) {
        let value = exact(row[0]);
        let brackets = up == down + 1 && square(down) < value && value < square(up);
        assert!(brackets || (up == down && square(down) == value), "the root of {value}");
    }
}

#[test]
fn directed_square_roots_bracket_the_true_one() {
    roots::<Single>("f32");
    roots::<Double>("f64");
}

/// Every half, and the floats on either side of it, in the upper byte of a pair.
fn fp8<F: Float + FloatConvert<Half>>(ty: &str)
where
    Single: FloatConvert<F>,
{
    let narrowed = |bits: u64| {
        let value = float::<Single>(bits);
        let narrowed: F = value.convert(&mut false).value;
        if value.is_nan() || narrowed.is_finite() {
            narrowed
        } else if value.is_negative() {
            -F::largest()
        } else {
            F::largest()
        }
    };
    let halves = (0..1 << 16).step_by(32).map(|bits| half::f16::from_bits(bits as u16).to_f32());
    let near = |value: f32| [value.next_down(), value, value.next_up()];
    let rows: Vec<_> = halves.flat_map(near).map(|value| [value.to_bits().into(), 0, 0]).collect();
    for rows in rows.chunks(1024) {
        let found = evaluate(&format!("cvt.rn.satfinite.{ty}.f32 d, a, b"), &[16, 32, 32], rows);
        for (&[bits, ..], found) in rows.iter().zip(found) {
            let expected = if narrowed(bits).is_nan() { 0x7f } else { narrowed(bits).to_bits() };
            assert_eq!(found, (expected as u64) << 8, "{ty} of {bits:#x}");
        }
    }

    let all: Vec<_> = (0..256).map(|bits| [bits << 8, 0, 0]).collect();
    let widened = format!(".reg .b32 w; cvt.rn.f16x2.{ty} w, a; mov.b32 {{_, d}}, w");
    check::<Half>(&widened, 16, &all, |[a, ..]| float::<F>(a >> 8).convert(&mut false).value);
    let back = format!(".reg .b32 w; cvt.rn.f16x2.{ty} w, a; cvt.rn.satfinite.{ty}.f16x2 d, w");
    for (&[bits, ..], found) in all.iter().zip(evaluate(&back, &[16, 16], &all)) {
        assert!(found == bits || !float::<F>(bits >> 8).is_finite(), "{ty} {bits:#x}");
    }
}

#[test]
fn fp8_conversions_round_once_and_saturate() {
    fp8::<Float8E4M3FN>("e4m3x2");
    fp8::<Float8E5M2>("e5m2x2");
}

fn pairs<F: Float>(ty: &str)
where
    Single: FloatConvert<F>,
{
    let upper_half =
        |instruction| format!(".reg .b32 w, x, y, z; {instruction}; mov.b32 {{_, d}}, w");
    let fma = format!(
        "mov.b32 x, {{c, a}}; mov.b32 y, {{a, b}}; mov.b32 z, {{b, c}}; fma.rn.{ty}x2 w, x, y, z"
    );
    check::<F>(&upper_half(fma), 16, &operands::<F>(), |row| {
        let [a, b, c] = row.map(float::<F>);
        a.mul_add(b, c).value
    });
    let singles = operands::<Single>();
    let narrowed = |[a, ..]: [u64; 3]| float::<Single>(a).convert(&mut false).value;
    check::<F>(&format!("cvt.rn.{ty}.f32 d, a"), 32, &singles, narrowed);
    check::<F>(&upper_half(format!("cvt.rn.{ty}x2.f32 w, a, b")), 32, &singles, narrowed);
}

#[test]
fn pairs_of_halves_round_once() {
    pairs::<Half>("f16");
    pairs::<BFloat>("bf16");
}
