//! Reducing elements on the host.

use half::{bf16, f16};

use crate::{Element, ElementType, Reduction};

/// An element, and the type that it is reduced in.
pub(super) trait Number: Element {
    type Wide: Wide;
    fn widen(self) -> Self::Wide;
    /// The result, once all of `ranks` are combined in `total`.
    fn finish(total: Self::Wide, reduction: Reduction, ranks: usize) -> Self;
}

#[cfg_attr(not(any(feature = "cuda", feature = "mpi")), expect(dead_code, reason = "MPI's part"))]
pub(super) trait Wide: Element {
    const IS_UNSIGNED: bool = matches!(Self::TYPE, ElementType::U32 | ElementType::U64);

    /// Flips the top bit of an unsigned number, so that comparing it as signed gives the right order.
    fn flip_if_unsigned(mut self) -> Self {
        if Self::IS_UNSIGNED {
            let top = if cfg!(target_endian = "little") { size_of::<Self>() - 1 } else { 0 };
            bytemuck::bytes_of_mut(&mut self)[top] ^= 0x80;
        }
        self
    }

    /// Combines each of `values` into its place in `totals`.
    fn combine(totals: &mut [Self], values: impl Iterator<Item = Self>, reduction: Reduction);
}

macro_rules! wide {
    ($add:path, $multiply:path; $($type:ty),*) => {$(
        impl Wide for $type {
            fn combine(totals: &mut [Self], values: impl Iterator<Item = Self>, by: Reduction) {
                let pairs = totals.iter_mut().zip(values);
                match by {
                    Reduction::Sum | Reduction::Mean => pairs.for_each(|(a, b)| *a = $add(*a, b)),
                    Reduction::Product => pairs.for_each(|(a, b)| *a = $multiply(*a, b)),
                    Reduction::Min => pairs.for_each(|(a, b)| *a = Self::min(*a, b)),
                    Reduction::Max => pairs.for_each(|(a, b)| *a = Self::max(*a, b)),
                }
            }
        }
    )*};
}

wide!(Self::wrapping_add, Self::wrapping_mul; i32, u32, i64, u64);
wide!(std::ops::Add::add, std::ops::Mul::mul; f32, f64);

macro_rules! integers {
    ($($type:ty as $wide:ty),*) => {$(
        impl Number for $type {
            type Wide = $wide;

            fn widen(self) -> $wide {
                self.into()
            }

            fn finish(total: $wide, reduction: Reduction, ranks: usize) -> Self {
                let wrapped = total as Self;
                match reduction {
                    Reduction::Mean => (wrapped.widen() / ranks as $wide) as Self,
                    _ => wrapped,
                }
            }
        }
    )*};
}

integers!(i8 as i32, u8 as u32, i32 as i32, u32 as u32, i64 as i64, u64 as u64);

macro_rules! floats {
    ($($type:ty as $wide:ty: $round:path),*) => {$(
        impl Number for $type {
            type Wide = $wide;

            fn widen(self) -> $wide {
                self.into()
            }

            fn finish(total: $wide, reduction: Reduction, ranks: usize) -> Self {
                $round(if reduction == Reduction::Mean { total / ranks as $wide } else { total })
            }
        }
    )*};
}

floats!(f16 as f32: f16::from_f32, bf16 as f32: bf16::from_f32);
floats!(f32 as f32: f32::from, f64 as f64: f64::from);

/// Evaluates `$body` with `$T` as the [`Number`] that an `ElementType` names.
macro_rules! with_number {
    ($element:expr, $T:ident => $body:expr) => {
        with_number!($element, $T => $body; I8: i8, U8: u8, I32: i32, U32: u32, I64: i64, U64: u64,
            F16: half::f16, Bf16: half::bf16, F32: f32, F64: f64)
    };
    ($element:expr, $T:ident => $body:expr; $($variant:ident: $type:ty),*) => {
        match $element {
            $($crate::ElementType::$variant => {
                type $T = $type;
                $body
            })*
        }
    };
}

pub(super) use with_number;
