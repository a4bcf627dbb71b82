//! XLA's element types.

use std::{fmt, str::FromStr};

use crate::error::{Error, Excerpt, Result, invalid_shape, unsupported};

macro_rules! element_types {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $size:literal;)*) => {
        /// The type of an array's elements: every XLA type that takes a whole number of bytes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType {
            $($(#[$doc])* $variant,)*
        }

        impl ElementType {
            /// Every element type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in shape text, such as `f32`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The size of one element in bytes.
            pub const fn byte_size(self) -> usize {
                match self {
                    $(Self::$variant => $size,)*
                }
            }
        }
    };
}

element_types! {
    /// A truth value in one byte.
    Pred = "pred", 1;
    /// `i8`.
    S8 = "s8", 1;
    /// `i16`.
    S16 = "s16", 2;
    /// `i32`.
    S32 = "s32", 4;
    /// `i64`.
    S64 = "s64", 8;
    /// `u8`.
    U8 = "u8", 1;
    /// `u16`.
    U16 = "u16", 2;
    /// `u32`.
    U32 = "u32", 4;
    /// `u64`.
    U64 = "u64", 8;
    /// IEEE 754 half precision.
    F16 = "f16", 2;
    /// The upper half of an `f32`.
    Bf16 = "bf16", 2;
    /// `f32`.
    F32 = "f32", 4;
    /// `f64`.
    F64 = "f64", 8;
    /// A complex number: two `f32`, the real part first.
    C64 = "c64", 8;
    /// A complex number: two `f64`, the real part first.
    C128 = "c128", 16;
    /// 3 exponent and 4 mantissa bits, with infinities.
    F8E3M4 = "f8e3m4", 1;
    /// 4 exponent and 3 mantissa bits, with infinities.
    F8E4M3 = "f8e4m3", 1;
    /// 4 exponent and 3 mantissa bits, without infinities.
    F8E4M3Fn = "f8e4m3fn", 1;
    /// 4 exponent and 3 mantissa bits, without infinities or negative zero.
    F8E4M3Fnuz = "f8e4m3fnuz", 1;
    /// As [`F8E4M3Fnuz`](Self::F8E4M3Fnuz), with an exponent bias of 11.
    F8E4M3B11Fnuz = "f8e4m3b11fnuz", 1;
    /// 5 exponent and 2 mantissa bits, with infinities.
    F8E5M2 = "f8e5m2", 1;
    /// 5 exponent and 2 mantissa bits, without infinities or negative zero.
    F8E5M2Fnuz = "f8e5m2fnuz", 1;
    /// A power of two: 8 exponent bits and no sign.
    F8E8M0Fnu = "f8e8m0fnu", 1;
}

/// XLA's types of less than a byte, which are refused by name rather than as unknown.
const SUB_BYTE: &[&str] = &["s1", "s2", "s4", "u1", "u2", "u4", "f4e2m1fn", "f6e2m3fn", "f6e3m2fn"];

impl ElementType {
    /// Whether an element is a pair of real and imaginary parts.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// The size of the numbers that an element is made of: the unit of byte order and alignment.
    pub(crate) const fn word_size(self) -> usize {
        if self.is_complex() { self.byte_size() / 2 } else { self.byte_size() }
    }

    pub(crate) fn expect(self, expected: Self) -> Result<()> {
        if self != expected {
            return Err(Error::invalid(format!("the elements are {self}, not {expected}")));
        }
        Ok(())
    }
}

pub(crate) fn sub_byte_error(name: &str) -> Error {
    unsupported(format!("element type {name} is not supported: it is smaller than a byte"))
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for ElementType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match Self::ALL.iter().find(|known| known.name() == name) {
            Some(&known) => Ok(known),
            None if SUB_BYTE.contains(&name) => Err(sub_byte_error(name)),
            None => Err(invalid_shape(format!("unknown element type {}", Excerpt(name)))),
        }
    }
}
