//! Integers whose arithmetic cannot wrap unnoticed.

use std::cell::Cell;
use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Rem, Sub};

/// An integer parameter or a length, as a contract's expressions see it.
///
/// It has `+`, `-`, `*`, `/`, `%` and comparisons, with another of its kind or with any Rust integer.
/// Arithmetic is that of `i64`, whatever the parameter's type. A launch whose contract overflows
/// that, or divides by zero, is refused.
#[derive(Clone, Copy, Debug)]
pub struct Number<'t> {
    /// `None` after an overflow or a division by zero.
    value: Option<i64>,
    /// Set by comparing such a number, since a `bool` cannot say so.
    compared_undefined: &'t Cell<bool>,
}

/// A Rust integer, a `bool` or a [`Number`].
pub trait Integer: sealed::Integer {}

impl<T: sealed::Integer> Integer for T {}

pub(super) mod sealed {
    pub trait Integer: Copy {
        fn checked(self) -> Option<i64>;
    }
}

impl sealed::Integer for Number<'_> {
    #[inline]
    fn checked(self) -> Option<i64> {
        self.value
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl sealed::Integer for $integer {
            #[inline]
            fn checked(self) -> Option<i64> {
                self.try_into().ok()
            }
        }
    )*};
}

integers!(bool, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);

impl<'t> Number<'t> {
    #[inline]
    pub(super) fn new(value: impl Integer, compared_undefined: &'t Cell<bool>) -> Self {
        Self { value: value.checked(), compared_undefined }
    }

    #[inline]
    fn combine(self, other: impl Integer, by: impl FnOnce(i64, i64) -> Option<i64>) -> Self {
        Self { value: self.value.zip(other.checked()).and_then(|(a, b)| by(a, b)), ..self }
    }

    /// Divides and rounds up, as for the number of blocks that cover some elements.
    #[inline]
    #[must_use]
    pub fn div_ceil(self, divisor: impl Integer) -> Self {
        self.combine(divisor, |a, b| {
            Some(a.checked_div(b)? + i64::from(a % b != 0 && (a < 0) == (b < 0)))
        })
    }

    /// The smaller of the two.
    #[inline]
    #[must_use]
    pub fn min(self, other: impl Integer) -> Self {
        self.combine(other, |a, b| Some(a.min(b)))
    }

    /// The larger of the two.
    #[inline]
    #[must_use]
    pub fn max(self, other: impl Integer) -> Self {
        self.combine(other, |a, b| Some(a.max(b)))
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident $checked:ident,)*) => {$(
        impl<R: Integer> $Trait<R> for Number<'_> {
            type Output = Self;

            #[inline]
            fn $method(self, other: R) -> Self {
                self.combine(other, i64::$checked)
            }
        }
        operators!($Trait $method for i32 i64 u32 u64 usize);
    )*};
    ($Trait:ident $method:ident for $($integer:ty)*) => {$(
        impl<'t> $Trait<Number<'t>> for $integer {
            type Output = Number<'t>;

            #[inline]
            fn $method(self, other: Number<'t>) -> Number<'t> {
                Number::new(self, other.compared_undefined).$method(other)
            }
        }
    )*};
}

operators! {
    Add add checked_add,
    Sub sub checked_sub,
    Mul mul checked_mul,
    Div div checked_div,
    Rem rem checked_rem,
}

impl<R: Integer> PartialEq<R> for Number<'_> {
    #[inline]
    fn eq(&self, other: &R) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl<R: Integer> PartialOrd<R> for Number<'_> {
    #[inline]
    fn partial_cmp(&self, other: &R) -> Option<Ordering> {
        let order = self.value.zip(other.checked()).map(|(a, b)| a.cmp(&b));
        self.compared_undefined.update(|earlier| earlier || order.is_none());
        order
    }
}
