//! The types of operands and results.

use half::{bf16, f16};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Predicate,
    /// Of bits, for a shift or a field.
    Count,
    Integer {
        bits: u32,
    },
    /// One float, or two side by side.
    Float {
        format: Format,
        lanes: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    pub bits: u32,
    pub fraction_bits: u32,
}

pub fn ones(bits: u32) -> u64 {
    !u64::MAX.unbounded_shl(bits)
}

impl Type {
    pub fn named(name: &str) -> Option<Self> {
        let (scalar, lanes) = name.strip_suffix("x2").map_or((name, 1), |scalar| (scalar, 2));
        let float =
            |bits, fraction_bits| Self::Float { format: Format { bits, fraction_bits }, lanes };
        Some(match scalar {
            "pred" => Self::Predicate,
            "count" => Self::Count,
            "f16" => float(16, 10),
            "bf16" => float(16, 7),
            "f32" => float(32, 23),
            "f64" => float(64, 52),
            _ => Self::Integer { bits: name.strip_prefix(['b', 'u', 's'])?.parse().ok()? },
        })
    }

    /// Of its register, of which the narrowest has two. A predicate is stored as one.
    pub fn bytes(self) -> usize {
        match self {
            Self::Predicate => 1,
            Self::Count => 4,
            Self::Integer { bits } => bits.max(16) as usize / 8,
            Self::Float { format, lanes } => (format.bits * lanes) as usize / 8,
        }
    }
}

impl Format {
    pub fn sign(self) -> u64 {
        1 << (self.bits - 1)
    }

    pub fn infinity(self) -> u64 {
        ones(self.bits - 1) & !ones(self.fraction_bits)
    }

    /// 2 to the `exponent`, or the nearest normal number that is a power of two.
    pub fn power(self, exponent: i64) -> u64 {
        let bias = ones(self.bits - self.fraction_bits - 2) as i64;
        ((bias + exponent).clamp(1, 2 * bias) as u64) << self.fraction_bits
    }

    /// The value of the low float in `bits`.
    pub fn value(self, bits: u64) -> f64 {
        match self.fraction_bits {
            7 => bf16::from_bits(bits as u16).to_f64(),
            10 => f16::from_bits(bits as u16).to_f64(),
            23 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        }
    }
}
