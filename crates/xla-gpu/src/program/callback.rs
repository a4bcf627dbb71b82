//! Handing buffers to a host callback as slices.

use std::slice::IterMut;

use se_memory::Arguments;
use xla_literal::{Literal, NativeType};

use super::{OperandList, Var, Written};
use crate::Result;

/// The buffers of a [host callback](super::ProgramBuilder::host_callback): a `Var<T>`, which it
/// receives as `&[T]`, a `Written<T>`, which it receives as `&mut [T]`, or a tuple of up to 12.
pub trait HostOperands: Arguments<'static, OperandList> {
    /// What the callback receives.
    type Slices<'a>;

    /// Takes one literal for each buffer, in order.
    #[doc(hidden)]
    fn borrow<'a>(literals: &mut Literals<'a>) -> Result<Self::Slices<'a>>;
}

/// Users cannot name or make one, which seals `HostOperands`.
#[derive(Debug)]
pub struct Literals<'a>(pub(super) IterMut<'a, Literal>);

impl<T: NativeType> HostOperands for Var<T> {
    type Slices<'a> = &'a [T];

    fn borrow<'a>(literals: &mut Literals<'a>) -> Result<&'a [T]> {
        Written::<T>::borrow(literals).map(|slice| &*slice)
    }
}

impl<T: NativeType> HostOperands for Written<T> {
    type Slices<'a> = &'a mut [T];

    fn borrow<'a>(literals: &mut Literals<'a>) -> Result<&'a mut [T]> {
        literals.0.next().expect("each operand has a literal").as_mut_slice()
    }
}

macro_rules! tuples {
    (@one $($part:ident)*) => {
        impl<$($part: HostOperands),*> HostOperands for ($($part,)*) {
            type Slices<'a> = ($($part::Slices<'a>,)*);

            #[allow(unused_variables)]
            fn borrow<'a>(literals: &mut Literals<'a>) -> Result<Self::Slices<'a>> {
                Ok(($($part::borrow(literals)?,)*))
            }
        }
    };
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => {
        tuples!(@one $first $($rest)*);
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);
