//! The types that stand for a kernel's parameters.

use std::marker::PhantomData;

use bytemuck::Pod;
use half::{bf16, f16};
use se_platform::{Access, DeviceAddress, Parameter as Declared, Result, Value};

use super::number::sealed::Integer as _;
use super::{Elements, Fields, Number, Terms};
use crate::{Indirect, ValueList};

/// What a declaration can say of one parameter: a [`Scalar`], [`In`], [`InOut`], [`Out`], or
/// `Indirect<()>` for buffers that are not passed.
pub trait Parameter: sealed::Sealed {
    /// What a contract's expressions see.
    type Term<'t>;

    /// `None` if the kernel is not passed it.
    #[doc(hidden)]
    fn declare(name: &'static str) -> Option<Declared>;

    #[doc(hidden)]
    fn next_term<'t>(terms: &'t Terms<'_>) -> Result<Self::Term<'t>>;

    /// Follows the parameter's name in a message.
    #[doc(hidden)]
    fn describe(_term: &Self::Term<'_>) -> Option<String> {
        None
    }
}

/// A parameter that the kernel receives a copy of: a number, a `bool`, a [`DeviceAddress`] or a
/// struct in [`Value`].
#[diagnostic::on_unimplemented(
    note = "a parameter is a number, `bool`, `Value<Struct>`, `&[T]`, `&mut [T]` or `&out [T]`"
)]
pub trait Scalar: Parameter + Copy {
    #[doc(hidden)]
    fn push_to(self, list: &mut impl ValueList);
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! buffers {
    ($($(#[$doc:meta])* $Marker:ident $access:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $Marker<T>(PhantomData<T>);

        impl<T> sealed::Sealed for $Marker<T> {}

        impl<T: Pod> Parameter for $Marker<T> {
            type Term<'t> = Elements<'t>;

            fn declare(name: &'static str) -> Option<Declared> {
                Some(Declared::buffer::<T>(name, Access::$access))
            }

            #[inline]
            fn next_term<'t>(terms: &'t Terms<'_>) -> Result<Elements<'t>> {
                terms.next_buffer::<T>()
            }

            fn describe(term: &Elements<'_>) -> Option<String> {
                Some(term.describe())
            }
        }
    )*};
}

buffers! {
    /// `&[T]`: a buffer that the kernel only reads.
    In Read,
    /// `&mut [T]`: a buffer that the kernel may read and may write.
    InOut ReadWrite,
    /// `&out [T]`: a buffer that the kernel writes whole, each element before reading it.
    Out Overwrite,
}

macro_rules! scalars {
    ($($ty:ty as $Passed:ty),* => $Term:ty, $term:expr, $describe:expr) => {$(
        impl sealed::Sealed for $ty {}

        impl Parameter for $ty {
            type Term<'t> = $Term;

            fn declare(name: &'static str) -> Option<Declared> {
                Some(Declared::value::<$Passed>(name))
            }

            #[inline]
            fn next_term<'t>(terms: &'t Terms<'_>) -> Result<Self::Term<'t>> {
                terms.next_value::<$Passed>().map(|value| $term(terms, value))
            }

            fn describe(term: &Self::Term<'_>) -> Option<String> {
                $describe(*term)
            }
        }

        impl Scalar for $ty {
            #[inline]
            fn push_to(self, list: &mut impl ValueList) {
                list.push_value(bytemuck::bytes_of(&self));
            }
        }
    )*};
}

scalars! {
    bool as u8, u8 as u8, u16 as u16, u32 as u32, u64 as u64, usize as usize,
    i8 as i8, i16 as i16, i32 as i32, i64 as i64, isize as isize
    => Number<'t>, Terms::number, |term: Number<'_>| Some(format!("is {}", term.checked()?))
}

scalars! {
    f16 as f16, bf16 as bf16, f32 as f32, f64 as f64, DeviceAddress as DeviceAddress
    => Self, |_, value| value, |term: Self| Some(format!("is {term:?}"))
}

impl<T> sealed::Sealed for Value<T> {}

impl<T: Pod> Parameter for Value<T> {
    type Term<'t> = Fields<'t, T>;

    fn declare(name: &'static str) -> Option<Declared> {
        Some(Declared::value::<T>(name))
    }

    #[inline]
    fn next_term<'t>(terms: &'t Terms<'_>) -> Result<Fields<'t, T>> {
        terms.next_struct()
    }
}

impl<T: Pod> Scalar for Value<T> {
    fn push_to(self, list: &mut impl ValueList) {
        list.push_value(bytemuck::bytes_of(&self.0));
    }
}

impl sealed::Sealed for Indirect<()> {}

impl Parameter for Indirect<()> {
    type Term<'t> = ();

    fn declare(_: &'static str) -> Option<Declared> {
        None
    }

    #[inline]
    fn next_term(_: &Terms<'_>) -> Result<()> {
        Ok(())
    }
}
