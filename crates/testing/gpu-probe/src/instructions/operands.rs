//! The operands of each case: edge values, every pair of the chief ones, and seeded random values.

use fastrand::Rng;

use super::types::{Format, Type, ones};

/// Each is one thread.
pub const CASES: usize = 768;
/// The first two operands take every pair of this many edge values.
const PAIRED: usize = 20;
/// The last two blocks hold all zeros and all ones, so that votes and matches can be unanimous.
const UNIFORM: usize = 64;

/// A column of [`CASES`] values for each type.
pub fn generate(types: &[Type], seed: u64) -> Vec<Vec<u64>> {
    let mut rng = Rng::with_seed(seed);
    let mut columns: Vec<Vec<u64>> = Vec::new();
    for (position, &ty) in types.iter().enumerate() {
        let edges = edges(ty);
        let neighbour = columns.last().filter(|_| types[position - 1] == ty);
        let value = |case: usize| match (case, position) {
            _ if case >= CASES - UNIFORM => u64::MAX,
            _ if case >= CASES - 2 * UNIFORM => 0,
            _ if types.len() == 1 && case < edges.len() => edges[case],
            _ if types.len() == 1 || case >= PAIRED * PAIRED => match (neighbour, rng.u8(..8)) {
                (_, 0) => edges[rng.usize(..edges.len())],
                // Nearly equal or nearly opposite operands cancel.
                (Some(column), 1) if ty != Type::Count => {
                    column[case] ^ rng.u64(..4) ^ u64::from(rng.bool()) << (8 * ty.bytes() - 1)
                }
                _ => random(ty, &mut rng),
            },
            (_, 0) => edges[case / PAIRED % edges.len()],
            (_, 1) => edges[case % PAIRED % edges.len()],
            _ => edges[rng.usize(..edges.len().min(PAIRED))],
        };
        let mask = ones(match ty {
            Type::Predicate => 1,
            Type::Count => 8,
            _ => 8 * ty.bytes() as u32,
        });
        columns.push((0..CASES).map(value).map(|value| value & mask).collect());
    }
    columns
}

/// The chief ones come first.
fn edges(ty: Type) -> Vec<u64> {
    match ty {
        Type::Predicate => vec![0, 1],
        Type::Count => {
            vec![0, 1, 2, 7, 8, 15, 16, 17, 23, 24, 31, 32, 33, 48, 63, 64, 65, 127, 128, 255]
        }
        Type::Integer { bits } => integer_edges(bits),
        Type::Float { format, lanes: 1 } => float_edges(format),
        Type::Float { format, .. } => {
            // The upper halves go through the chief values too, in another order.
            let edges = float_edges(format);
            let pair = |(at, low)| low | edges[(7 * at + 3) % PAIRED] << 16;
            edges.iter().enumerate().map(pair).collect()
        }
    }
}

fn integer_edges(bits: u32) -> Vec<u64> {
    let (sign, half) = (1u64 << (bits - 1), 1u64 << (bits / 2));
    let mut edges =
        vec![0, 1, 2, 3, 7, sign - 2, sign - 1, sign, sign + 1, half - 1, half, half / 2];
    edges.extend([1, 2, 7, half].map(u64::wrapping_neg));
    edges.extend([u64::MAX / 3, 0x807f_ff00_80ff_7f01, 0x7f_ffff, 0x80_0000]);
    // Where narrower integers end, and where floats start to round.
    for bit in [7, 8, 11, 15, 16, 24, 31, 32, 53].into_iter().filter(|&bit| bit < bits) {
        let near = [(1u64 << bit) - 1, 1 << bit, (1 << bit) + 1, (1 << bit) + 3];
        edges.extend(near.into_iter().chain(near.map(u64::wrapping_neg)));
    }
    edges
}

fn float_edges(format: Format) -> Vec<u64> {
    let (sign, infinity, one) = (format.sign(), format.infinity(), format.power(0));
    let (least_normal, half) = (1 << format.fraction_bits, 1 << (format.fraction_bits - 1));
    let mut edges = vec![0, one, infinity, infinity - 1];
    edges.extend([0, one, infinity, infinity - 1].map(|bits| sign | bits));
    let (quiet_nan, signalling_nan) = (infinity | half, sign | infinity | 1);
    edges.extend([quiet_nan, signalling_nan, 1, sign | (least_normal - 1), least_normal]);
    // Beside 1, then 0.5, -1.5, 2.5 and 3, and what makes a tie when it is added to 1.
    edges.extend([one + 1, one - 1, format.power(-1), sign | one | half]);
    edges.extend([format.power(1) | (half / 2), format.power(1) | half]);
    edges.push(format.power(-1 - i64::from(format.fraction_bits)));
    // Where integers and narrower floats end.
    for exponent in
        [-150, -149, -133, -126, -25, -24, -14, -1, 7, 8, 15, 16, 31, 32, 63, 64, 126, 128]
    {
        let power = format.power(exponent);
        let ties = [8, 11, 24].map(|digits| power - (least_normal >> digits));
        let near = [power - 1, power, power + 1].into_iter().chain(ties);
        edges.extend(near.flat_map(|bits| [bits, sign | bits]));
    }
    edges
}

fn random(ty: Type, rng: &mut Rng) -> u64 {
    // Trailing zeros make exact results and ties likely.
    let digits = |rng: &mut Rng, bits: u32| match rng.bool() {
        true => rng.u64(..) & ones(bits),
        false => (rng.u64(..) << rng.u32(..bits)) & ones(bits),
    };
    match ty {
        Type::Predicate => rng.u64(..2),
        Type::Count => rng.u64(..70),
        // The bits above a byte in its register must be ignored.
        Type::Integer { bits: 8 } => rng.u64(..),
        Type::Integer { bits } => match rng.u8(..4) {
            0 => digits(rng, bits) >> rng.u32(..bits),
            1 => !(digits(rng, bits) >> rng.u32(..bits)),
            _ => digits(rng, bits),
        },
        Type::Float { format, lanes } => (0..lanes).fold(0, |pair, _| {
            let exponent = match rng.u8(..8) {
                0 => 0,
                1 => rng.u64(..) & format.infinity(),
                2 | 3 => format.power(rng.i64(-30..66)),
                _ => format.power(rng.i64(-4..9)),
            };
            pair << 16 | rng.u64(..) & format.sign() | exponent | digits(rng, format.fraction_bits)
        }),
    }
}
