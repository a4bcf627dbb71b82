//! IEEE 754 arithmetic in every format and rounding direction of PTX.
//!
//! Operands are `f64`s, which hold every format exactly. Each operation rounds once. To nearest in a
//! format narrower than `f32`, the CPU does that in an `f64`. Otherwise the exact result is worked
//! out in integers.

use crate::bits::ones;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    E4m3,
    E5m2,
    F16,
    Bf16,
    Tf32,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    /// Ties go away from zero.
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Format {
    /// The bits that lie below a `tf32` in its register.
    pub const TF32_PADDING: u32 = 13;

    #[inline]
    pub fn bits(self) -> u32 {
        match self {
            Self::E4m3 | Self::E5m2 => 8,
            Self::F16 | Self::Bf16 => 16,
            Self::Tf32 => 19,
            Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    #[inline]
    fn fraction_bits(self) -> u32 {
        match self {
            Self::E4m3 => 3,
            Self::E5m2 => 2,
            Self::F16 | Self::Tf32 => 10,
            Self::Bf16 => 7,
            Self::F32 => 23,
            Self::F64 => 52,
        }
    }

    /// The power of two of the smallest subnormal.
    #[inline]
    fn least_exponent(self) -> i32 {
        let bias = ones(self.bits() - self.fraction_bits() - 2) as i32;
        1 - bias - self.fraction_bits() as i32
    }

    #[inline]
    pub fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// What follows the greatest finite number. In `e4m3` that is the NaN.
    #[inline]
    pub fn infinity(self) -> u64 {
        let fraction = if self == Self::E4m3 { 0 } else { ones(self.fraction_bits()) };
        (self.sign() - 1) & !fraction
    }

    /// The NaN that a GPU produces.
    #[inline]
    pub fn nan(self) -> u64 {
        if self == Self::F64 { 0xfff8 << 48 } else { self.sign() - 1 }
    }

    /// Replaces a subnormal with a zero of the same sign.
    #[inline]
    pub fn flush(self, bits: u64) -> u64 {
        if bits & self.infinity() == 0 { bits & self.sign() } else { bits }
    }

    /// The value of the low bits of `bits`.
    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::Bf16 => from_bf16(bits).into(),
            Self::F16 => from_f16(bits).into(),
            Self::Tf32 => f32::from_bits((bits as u32) << Self::TF32_PADDING).into(),
            Self::E5m2 => from_f16(bits << 8).into(),
            Self::E4m3 if bits & 0x7f == 0x7f => f64::NAN,
            Self::E4m3 => (from_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256.0).into(),
        }
    }

    /// The nearest number in a format narrower than `f32`. It has no branch, so that it vectorizes.
    #[inline(always)]
    pub fn nearest(self, value: f64) -> u64 {
        let dropped = 52 - self.fraction_bits();
        let least_normal =
            ((self.least_exponent() + self.fraction_bits() as i32 + 1023) as u64) << 52;
        let magnitude = if value.abs() < 1e100 { value.abs() } else { 1e100 };
        let power = (magnitude.to_bits() & !ones(52)).max(least_normal);
        // The last place of this power of two is that of the result, so adding it rounds.
        let addend = power + (u64::from(dropped) << 52);
        let significand = (magnitude + f64::from_bits(addend)).to_bits().wrapping_sub(addend);
        let bits =
            ((power - least_normal) >> dropped).wrapping_add(significand).min(self.infinity());
        let sign = (value.to_bits() >> 63) << (self.bits() - 1);
        if value.is_nan() { self.nan() } else { sign | bits }
    }

    /// The nearest number to `a × b + c`, all of them in a format narrower than `f32`.
    #[inline(always)]
    pub fn nearest_fma(self, a: f64, b: f64, c: f64) -> u64 {
        // The product is exact. The sum is rounded to odd, after which rounding again does no harm.
        let product = a * b;
        let sum = product + c;
        let part = sum - product;
        let error = (product - (sum - part)) + (c - part);
        let inexact = u64::from(error.abs() > 0.0);
        let overshot = inexact & (error.to_bits() ^ sum.to_bits()) >> 63;
        self.nearest(f64::from_bits(sum.to_bits().wrapping_sub(overshot) | inexact))
    }
}

#[inline(always)]
pub fn from_bf16(bits: u64) -> f32 {
    f32::from_bits((bits as u32) << 16)
}

/// It has no branch, so that a loop of it vectorizes.
#[inline(always)]
pub fn from_f16(bits: u64) -> f32 {
    let (sign, magnitude) = (bits as u32 & 0x8000, bits as u32 & 0x7fff);
    let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
    let rebias = if magnitude >= 0x7c00 { 255 - 31 } else { 127 - 15 };
    let normal = (magnitude << 13) + (rebias << 23);
    f32::from_bits(sign << 16 | if magnitude < 0x400 { subnormal } else { normal })
}

/// Stores an `f32` result, with the NaN that a GPU produces.
#[inline]
pub fn f32_bits(value: f32) -> u64 {
    if value.is_nan() { 0x7fff_ffff } else { value.to_bits().into() }
}

/// `significand × 2^exponent`. Where low bits were lost, the lowest bit kept is set.
#[derive(Clone, Copy)]
struct Exact {
    negative: bool,
    significand: u128,
    exponent: i32,
}

impl Exact {
    /// `value` must be finite.
    fn of(value: f64) -> Self {
        let (biased, fraction) = ((value.to_bits() >> 52) & 0x7ff, value.to_bits() & ones(52));
        Self {
            negative: value.is_sign_negative(),
            significand: (fraction | u64::from(biased != 0) << 52).into(),
            exponent: biased.max(1) as i32 - 1075,
        }
    }

    fn product(a: f64, b: f64) -> Self {
        let (a, b) = (Self::of(a), Self::of(b));
        Self {
            negative: a.negative != b.negative,
            significand: a.significand * b.significand,
            exponent: a.exponent + b.exponent,
        }
    }

    fn width(self) -> i32 {
        128 - self.significand.leading_zeros() as i32
    }

    /// The same number, written with another exponent.
    fn at(self, exponent: i32) -> Self {
        let distance = exponent.abs_diff(self.exponent);
        let significand = if exponent <= self.exponent {
            self.significand.unbounded_shl(distance)
        } else {
            let kept = self.significand.unbounded_shr(distance);
            kept | u128::from(kept.unbounded_shl(distance) != self.significand)
        };
        Self { significand, exponent, ..self }
    }

    fn with_width(self, width: i32) -> Self {
        self.at(self.exponent + self.width() - width)
    }
}

/// The format and direction that results are rounded to.
#[derive(Clone, Copy, Debug)]
pub struct Rounder {
    pub format: Format,
    pub rounding: Rounding,
}

impl Rounder {
    pub fn nearest(format: Format) -> Self {
        Self { format, rounding: Rounding::Nearest }
    }

    fn round(self, value: Exact) -> u64 {
        let format = self.format;
        let sign = if value.negative { format.sign() } else { 0 };
        if value.significand == 0 {
            return sign;
        }
        let precision = format.fraction_bits() as i32 + 1;
        let ulp = (value.exponent + value.width() - precision).max(format.least_exponent());
        let with_guard_bits = value.at(ulp - 2).significand;
        let (kept, lost) = (with_guard_bits >> 2, with_guard_bits & 3);
        let outward = match self.rounding {
            Rounding::Nearest | Rounding::NearestAway => true,
            Rounding::Zero => false,
            Rounding::Down => value.negative,
            Rounding::Up => !value.negative,
        };
        let increment = match self.rounding {
            Rounding::Nearest => lost + (kept & 1) > 2,
            Rounding::NearestAway => lost >= 2,
            _ => outward && lost != 0,
        };
        // The hidden bit, and any carry out of the fraction, add to the exponent field.
        let field = ((ulp - format.least_exponent()) as u128) << format.fraction_bits();
        let largest = format.infinity() - u64::from(!outward);
        sign | (field + kept + u128::from(increment)).min(largest.into()) as u64
    }

    #[inline]
    pub fn convert(self, value: f64) -> u64 {
        match (self.format, self.rounding) {
            (format, _) if value.is_nan() => format.nan(),
            (Format::F64, _) => value.to_bits(),
            (Format::F32, Rounding::Nearest) => f32_bits(value as f32),
            (format, Rounding::Nearest) => format.nearest(value),
            (format, _) if value == f64::INFINITY => format.infinity(),
            (format, _) if value == f64::NEG_INFINITY => format.infinity() | format.sign(),
            _ => self.round(Exact::of(value)),
        }
    }

    /// Gives the greatest finite number where [`Self::convert`] would go past it.
    pub fn convert_finite(self, value: f64) -> u64 {
        let (bits, format) = (self.convert(value), self.format);
        bits - u64::from(!value.is_nan() && bits & !format.sign() == format.infinity())
    }

    pub fn convert_integer(self, value: i128) -> u64 {
        if value.unsigned_abs() < 1 << f64::MANTISSA_DIGITS {
            return self.convert(value as i64 as f64);
        }
        self.round(Exact { negative: value < 0, significand: value.unsigned_abs(), exponent: 0 })
    }

    pub fn fma(self, a: f64, b: f64, c: f64) -> u64 {
        if self.rounding == Rounding::Nearest && self.format.bits() < 32 {
            return self.format.nearest_fma(a, b, c);
        }
        if !(a.is_finite() && b.is_finite() && c.is_finite()) {
            return self.convert(a.mul_add(b, c));
        }
        let (x, y) = (Exact::product(a, b), Exact::of(c));
        let top = |term: Exact| (term.significand != 0).then(|| term.exponent + term.width());
        let exponent = top(x).max(top(y)).unwrap_or(0) - 126;
        let signed = |term: Exact| {
            let magnitude = term.at(exponent).significand as i128;
            if term.negative { -magnitude } else { magnitude }
        };
        let sum = signed(x) + signed(y);
        let negative = match sum {
            0 if x.negative == y.negative => x.negative,
            0 => self.rounding == Rounding::Down,
            _ => sum < 0,
        };
        self.round(Exact { negative, significand: sum.unsigned_abs(), exponent })
    }

    pub fn div(self, a: f64, b: f64) -> u64 {
        if !a.is_finite() || !b.is_finite() || b == 0.0 {
            return self.convert(a / b);
        }
        let (a, b) = (Exact::of(a).with_width(127), Exact::of(b));
        let inexact = a.significand % b.significand != 0;
        self.round(Exact {
            negative: a.negative != b.negative,
            significand: (a.significand / b.significand) | u128::from(inexact),
            exponent: a.exponent - b.exponent,
        })
    }

    pub fn sqrt(self, a: f64) -> u64 {
        if !a.is_finite() || a <= 0.0 {
            return self.convert(a.sqrt());
        }
        let wide = Exact::of(a).with_width(126);
        let even = wide.at(wide.exponent & !1);
        let root = even.significand.isqrt();
        let significand = root | u128::from(root * root != even.significand);
        self.round(Exact { negative: false, significand, exponent: even.exponent / 2 })
    }
}
