//! IEEE 754 arithmetic in every format and rounding direction of PTX.
//!
//! Operands are `f64`s, which hold every format exactly. Each operation works out the exact result
//! in integers and rounds it once.

use crate::bits::ones;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F16,
    Bf16,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Format {
    #[inline]
    pub fn bits(self) -> u32 {
        match self {
            Self::F16 | Self::Bf16 => 16,
            Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    #[inline]
    fn fraction_bits(self) -> u32 {
        match self {
            Self::F16 => 10,
            Self::Bf16 => 7,
            Self::F32 => 23,
            Self::F64 => 52,
        }
    }

    /// The power of two of the smallest subnormal.
    fn least_exponent(self) -> i32 {
        let bias = ones(self.bits() - self.fraction_bits() - 2) as i32;
        1 - bias - self.fraction_bits() as i32
    }

    #[inline]
    pub fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    #[inline]
    pub fn infinity(self) -> u64 {
        (self.sign() - 1) & !ones(self.fraction_bits())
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
        }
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
            Rounding::Nearest => true,
            Rounding::Zero => false,
            Rounding::Down => value.negative,
            Rounding::Up => !value.negative,
        };
        let increment = match self.rounding {
            Rounding::Nearest => lost + (kept & 1) > 2,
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
            (format, _) if value == f64::INFINITY => format.infinity(),
            (format, _) if value == f64::NEG_INFINITY => format.infinity() | format.sign(),
            _ => self.round(Exact::of(value)),
        }
    }

    pub fn convert_integer(self, value: i128) -> u64 {
        self.round(Exact { negative: value < 0, significand: value.unsigned_abs(), exponent: 0 })
    }

    pub fn add(self, a: f64, b: f64) -> u64 {
        self.fma(a, 1.0, b)
    }

    pub fn mul(self, a: f64, b: f64) -> u64 {
        if a.is_finite() && b.is_finite() {
            self.round(Exact::product(a, b))
        } else {
            self.convert(a * b)
        }
    }

    pub fn fma(self, a: f64, b: f64, c: f64) -> u64 {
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
