//! PTX's scalar types.

use crate::bits::ones;
use crate::float::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float(Format),
    /// Two 16-bit floats in 32 bits.
    FloatPair(Format),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub class: Class,
    pub bits: u32,
}

impl Type {
    pub const PRED: Self = Self { class: Class::Predicate, bits: 1 };
    pub const B32: Self = Self { class: Class::Bits, bits: 32 };
    pub const B64: Self = Self { class: Class::Bits, bits: 64 };
    pub const F32: Self = Self { class: Class::Float(Format::F32), bits: 32 };

    pub fn named(name: &str) -> Option<Self> {
        let (class, bits) = match name {
            "pred" => return Some(Self::PRED),
            "f16" => (Class::Float(Format::F16), 16),
            "bf16" => (Class::Float(Format::Bf16), 16),
            "f32" => return Some(Self::F32),
            "f64" => (Class::Float(Format::F64), 64),
            "f16x2" => (Class::FloatPair(Format::F16), 32),
            "bf16x2" => (Class::FloatPair(Format::Bf16), 32),
            _ => {
                let (letter, width) = name.split_at_checked(1)?;
                let class = match letter {
                    "b" => Class::Bits,
                    "u" => Class::Unsigned,
                    "s" => Class::Signed,
                    _ => return None,
                };
                let known = matches!(width, "8" | "16" | "32" | "64");
                (class, width.parse().ok().filter(|_| known)?)
            }
        };
        Some(Self { class, bits })
    }

    pub fn bytes(self) -> usize {
        self.bits as usize / 8
    }

    pub fn is_signed(self) -> bool {
        self.class == Class::Signed
    }

    /// The format of a float, or of each half of a pair.
    pub fn format(self) -> Option<Format> {
        match self.class {
            Class::Float(format) | Class::FloatPair(format) => Some(format),
            _ => None,
        }
    }

    pub fn is_pair(self) -> bool {
        matches!(self.class, Class::FloatPair(_))
    }

    pub fn doubled(self) -> Self {
        Self { bits: self.bits * 2, ..self }
    }

    /// The low bits of `value`, extended to 64 as this type's sign demands.
    #[inline]
    pub fn extend(self, value: u64) -> u64 {
        self.extender()(value)
    }

    /// [`Self::extend`], in a form that has no branch and so vectorizes.
    #[inline]
    pub fn extender(self) -> impl Fn(u64) -> u64 + Copy {
        let (mask, sign) = (ones(self.bits), u64::from(self.is_signed()) << (self.bits - 1));
        move |value| (value & mask ^ sign).wrapping_sub(sign)
    }

    /// The integer that the low bits of `value` stand for.
    #[inline]
    pub fn integer(self, value: u64) -> i128 {
        let value = self.extend(value);
        if self.is_signed() { (value as i64).into() } else { value.into() }
    }

    /// The nearest integer to `value` that this type holds.
    pub fn saturate(self, value: i128) -> u64 {
        let max = i128::from(ones(self.bits - u32::from(self.is_signed())));
        value.clamp(if self.is_signed() { -max - 1 } else { 0 }, max) as u64
    }
}
