//! Arithmetic, conversions and the math library, as compiled for two architectures.

use half::{bf16, f16};

use crate::harness::{Device, ptx, random};

fn builds() -> [Device; 2] {
    [ptx!("numeric"), ptx!("numeric_sm90")].map(Device::new)
}

/// Pairs of words of every magnitude. The second is never zero.
fn words() -> (Vec<u32>, Vec<u32>) {
    let mut pairs =
        random(300, |rng| (rng.u32(..) >> rng.u32(..4), (rng.i32(..) >> rng.u32(..30)) as u32 | 2));
    pairs.extend([(0, 1), (1 << 31, 1), (u32::MAX, u32::MAX), (i32::MAX as u32, 1 << 31)]);
    pairs.into_iter().unzip()
}

#[test]
fn integers() {
    let (a, b) = words();
    let reference = |(&ux, &uy): (&u32, &u32)| {
        let (x, y) = (ux as i32, uy as i32);
        let bytes = x.to_le_bytes().into_iter().zip(y.to_le_bytes());
        [
            x / y,
            x % y,
            (ux / uy) as i32,
            x / 7,
            ((i64::from(x) * i64::from(y)) >> 32) as i32,
            ((u64::from(ux) * u64::from(uy)) >> 32) as i32,
            x.min(y) ^ ux.max(uy) as i32,
            x.abs_diff(y).wrapping_add(3) as i32,
            (x << 8 >> 8).wrapping_mul(y << 8 >> 8),
            bytes.map(|(p, q)| i32::from(p as i8) * i32::from(q as i8)).sum::<i32>() + 5,
            i32::from(x as i16) * i32::from(y as i8),
            ((i64::from(x) + i64::from(y)) >> 1) as i32,
        ]
    };
    let expected: Vec<_> = a.iter().zip(&b).map(reference).collect();
    for mut device in builds() {
        assert_eq!(device.map::<_, [i32; 12]>("integers", &[&a, &b]), expected);
    }
}

#[test]
fn bits() {
    let (a, b) = words();
    let reference = |(&x, &y): (&u32, &u32)| {
        let (p, q) = (x.to_le_bytes(), y.to_le_bytes());
        [
            x.count_ones(),
            x.leading_zeros(),
            (x.trailing_zeros() + 1) % 33,
            x.reverse_bits(),
            u32::from_le_bytes([p[0], q[0], p[2], q[2]]),
            x.rotate_left(y),
            ((u64::from(y) << 32 | u64::from(x)) >> (y % 40).min(32)) as u32,
            (x as i32 >> (y % 32)) as u32,
            x / 32 % 1024,
            (x & y) | (!x & 0x5a5a_5a5a),
        ]
    };
    let expected: Vec<_> = a.iter().zip(&b).map(reference).collect();
    for mut device in builds() {
        assert_eq!(device.map::<_, [u32; 10]>("bits", &[&a, &b]), expected);
    }
}

#[test]
fn wide_integers() {
    let pairs =
        random(70, |rng| (rng.u64(..) >> rng.u32(..3), (rng.i64(..) >> rng.u32(..60)) as u64 | 2));
    let reference = |&(x, y): &(u64, u64)| {
        let big = (u128::from(x) << 64 | u128::from(y))
            .wrapping_mul((y | 1).into())
            .wrapping_add(x.into());
        [
            big as u64,
            (big >> 64) as u64,
            (big % u128::from(x | 1)) as u64,
            (x as i64 / y as i64) as u64,
            x % y,
            ((i128::from(x as i64) * i128::from(y as i64)) >> 64) as u64,
            (x.leading_zeros() + y.count_ones()).into(),
            x.rotate_left(y as u32),
        ]
    };
    let expected: Vec<_> = pairs.iter().map(reference).collect();
    let (a, b): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    for mut device in builds() {
        assert_eq!(device.map::<_, [u64; 8]>("wide_integers", &[&a, &b]), expected);
    }
}

#[test]
fn conversions() {
    let mut inputs = random(100, |rng| (rng.f32() - 0.5) * 2f32.powi(rng.i32(-3..40)));
    inputs.extend([0.5, 1.5, 2.5, -2.5, 0.499_999_97, 1e30, -1e30, f32::INFINITY, 1e-40]);
    let reference = |&x: &f32| {
        [
            f64::from(x as i32),
            f64::from(x.round_ties_even() as i32),
            f64::from(x.ceil() as u32),
            x.floor() as i64 as f64,
            x.round().into(),
            x.round_ties_even().into(),
            x.floor().into(),
            x.clamp(0.0, 1.0).into(),
            ((f64::from(x) / 3.0) as f32).into(),
        ]
    };
    let expected: Vec<_> = inputs.iter().map(reference).collect();
    for mut device in builds() {
        assert_eq!(device.map::<_, [f64; 9]>("conversions", &[&inputs]), expected);
    }
}

fn math(x: f64, y: f64) -> [f64; 18] {
    let size = x.abs();
    [
        x.sin(),
        x.cos(),
        x.tan(),
        y.exp(),
        size.ln(),
        size.powf(y),
        y.tanh(),
        x.atan2(y),
        libm::erf(y),
        x.cbrt(),
        x / y,
        size.sqrt(),
        x % y,
        x.hypot(y),
        1.0 / size.sqrt(),
        y.exp_m1(),
        libm::asinh(x),
        (y / 4.0).acos(),
    ]
}

/// The large values take the slow path of the trigonometric functions, which uses local memory.
fn math_inputs(largest_exponent: i32) -> (Vec<f64>, Vec<f64>) {
    let pair = |rng: &mut fastrand::Rng| {
        ((rng.f64() - 0.5) * 2f64.powi(rng.i32(-8..largest_exponent)), rng.f64() * 7.0 - 3.5)
    };
    random(256, pair).into_iter().unzip()
}

fn assert_close(found: &[f64], expected: &[f64], tolerance: f64, inputs: (f64, f64)) {
    for (nth, (found, expected)) in found.iter().zip(expected).enumerate() {
        let close = (found - expected).abs() <= tolerance * expected.abs();
        assert!(close, "function {nth} of {inputs:?} gave {found}, not {expected}");
    }
}

#[test]
fn single_precision_math_is_within_a_few_ulps() {
    let (a, b) = math_inputs(30);
    let [a, b] =
        [a, b].map(|values| values.into_iter().map(|value| value as f32).collect::<Vec<_>>());
    for mut device in builds() {
        for (i, found) in device.map::<_, [f32; 18]>("math_f32", &[&a, &b]).into_iter().enumerate()
        {
            let (x, y) = (a[i].into(), b[i].into());
            assert_close(&found.map(f64::from), &math(x, y), 4.0 * f64::from(f32::EPSILON), (x, y));
        }
    }
}

#[test]
fn double_precision_math_is_within_a_few_ulps() {
    let (a, b) = math_inputs(80);
    for mut device in builds() {
        for (i, found) in device.map::<_, [f64; 18]>("math_f64", &[&a, &b]).iter().enumerate() {
            assert_close(found, &math(a[i], b[i]), 4.0 * f64::EPSILON, (a[i], b[i]));
        }
    }
}

#[test]
fn fast_math() {
    let inputs = random(64, |rng| rng.f32() * 3.0 + 0.01);
    for mut device in builds() {
        for (found, &x) in device.map::<_, [f32; 5]>("fast_math", &[&inputs]).iter().zip(&inputs) {
            let x = f64::from(x);
            let expected = [x.sin(), x.cos(), x.exp(), x.ln(), 3.0 / x];
            assert_close(&found.map(f64::from), &expected, 1e-6, (x, 0.0));
        }
    }
}

fn check_narrow<T: bytemuck::Pod + Into<f32>>(kernel: &str, round: fn(f32) -> T) {
    let pairs = random(400, |rng| [(); 2].map(|()| round(rng.f32() * 200.0 - 100.0)));
    let (a, b) = pairs.split_at(200);
    let widen = |pair: [T; 2]| pair.map(Into::<f32>::into);
    let reference = |(&x, &y): (&[T; 2], &[T; 2])| {
        let (x, y) = (widen(x), widen(y));
        let both = |f: fn(f32, f32) -> f32| [f(x[0], y[0]), f(x[1], y[1])];
        let exact = [
            both(|x, y| x + y),
            both(|x, y| x * y),
            both(|x, y| (-x).max(y.abs())),
            both(|x, y| f32::from(x < y)),
            [x[1] * 0.3, x[0] - y[1]],
            [x[0].trunc(), if x[1] > y[1] { x[0] } else { y[0] }],
        ];
        exact.map(|pair| widen(pair.map(round)))
    };
    let expected: Vec<_> = a.iter().zip(b).map(reference).collect();
    for mut device in builds() {
        let found = device.map::<_, [[T; 2]; 6]>(kernel, &[a, b]);
        assert_eq!(found.into_iter().map(|row| row.map(widen)).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn halves() {
    check_narrow("halves", f16::from_f32);
}

#[test]
fn brain_floats() {
    check_narrow("brain_floats", bf16::from_f32);
}
