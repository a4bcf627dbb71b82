//! The Rust types that stand for element types.

use bytemuck::{Pod, Zeroable};

use crate::{Complex32, Complex64, ElementType, bf16, f16};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type with the representation of an [`ElementType`]. The trait is sealed.
///
/// The 8-bit floats have no Rust type here: reach them as bytes.
pub trait NativeType: Pod + Send + Sync + std::fmt::Debug + PartialEq + sealed::Sealed {
    /// The element type that this Rust type stands for.
    const ELEMENT_TYPE: ElementType;
}

macro_rules! native_types {
    ($($native:ty => $element:ident),* $(,)?) => {$(
        impl sealed::Sealed for $native {}
        impl NativeType for $native {
            const ELEMENT_TYPE: ElementType = ElementType::$element;
        }
    )*};
}

native_types! {
    Pred => Pred,
    i8 => S8, i16 => S16, i32 => S32, i64 => S64,
    u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64,
    Complex32 => C64, Complex64 => C128,
}

/// A predicate: one byte, true unless it is zero.
///
/// A device or a file can put any byte in a predicate, which `bool` could not hold.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Pred(u8);

impl Pred {
    /// The byte 0.
    pub const FALSE: Self = Self(0);
    /// The byte 1.
    pub const TRUE: Self = Self(1);
}

impl From<bool> for Pred {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Pred> for bool {
    fn from(value: Pred) -> Self {
        value.0 != 0
    }
}

impl PartialEq for Pred {
    fn eq(&self, other: &Self) -> bool {
        bool::from(*self) == bool::from(*other)
    }
}

impl Eq for Pred {}
