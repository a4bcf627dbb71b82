//! Handles to a program's buffers.

use std::fmt;
use std::marker::PhantomData;

use xla_literal::{ElementType, NativeType, Shape};

use crate::{Error, Result};

/// Names a buffer of one [`ProgramBuilder`](super::ProgramBuilder): an array of `T`, or anything if
/// [`Untyped`].
///
/// Passed to a step as it is, it is only read. See [`Self::output`] and [`Self::updated`].
pub struct Var<T = Untyped> {
    pub(super) id: VarId,
    element: PhantomData<fn() -> T>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct VarId {
    pub(super) builder: u64,
    pub(super) index: usize,
}

impl<T> Var<T> {
    pub(super) fn new(id: VarId) -> Self {
        Self { id, element: PhantomData }
    }

    /// The same buffer, for a list of buffers whose elements differ.
    pub fn untyped(self) -> Var {
        Var::new(self.id)
    }
}

impl<T> Clone for Var<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Var<T> {}

impl<T> fmt::Debug for Var<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Var<{}>({})", std::any::type_name::<T>(), self.id.index)
    }
}

/// Marks a [`Var`] of any shape: a tuple, or an array whose element type is not known until run time.
#[derive(Debug)]
pub enum Untyped {}

/// What a [`Var`] holds: a [`NativeType`], or [`Untyped`].
pub trait Element: sealed::Element {}

impl<T: sealed::Element> Element for T {}

/// The shape of a `Var<T>`: row-major dimensions for a [`NativeType`], or a [`Shape`] for [`Untyped`].
#[diagnostic::on_unimplemented(
    note = "give dimensions and an element type, as in `temporary::<f32>([2, 3])`, or a `Shape` and no type"
)]
pub trait ShapeOf<T>: sealed::ShapeOf<T> {}

impl<T, S: sealed::ShapeOf<T>> ShapeOf<T> for S {}

mod sealed {
    use super::{ElementType, NativeType, Result, Shape, Untyped};

    pub trait Element {
        const REQUIRED: Option<ElementType>;
    }

    impl<T: NativeType> Element for T {
        const REQUIRED: Option<ElementType> = Some(T::ELEMENT_TYPE);
    }

    impl Element for Untyped {
        const REQUIRED: Option<ElementType> = None;
    }

    pub trait ShapeOf<T> {
        fn into_shape(self) -> Result<Shape>;
    }

    impl<T: NativeType> ShapeOf<T> for &[usize] {
        fn into_shape(self) -> Result<Shape> {
            Shape::array::<T>(self)
        }
    }

    impl<T: NativeType, const RANK: usize> ShapeOf<T> for [usize; RANK] {
        fn into_shape(self) -> Result<Shape> {
            Shape::array::<T>(&self)
        }
    }

    impl ShapeOf<Untyped> for Shape {
        fn into_shape(self) -> Result<Shape> {
            Ok(self)
        }
    }

    impl ShapeOf<Untyped> for &Shape {
        fn into_shape(self) -> Result<Shape> {
            Ok(self.clone())
        }
    }
}

/// Refuses a shape that a `Var<T>` cannot have.
pub(super) fn check_element<T: Element>(shape: &Shape) -> Result<()> {
    match T::REQUIRED {
        Some(element) if shape.as_array().is_none_or(|array| array.element_type() != element) => {
            Err(Error::invalid(format_args!("{shape} is not an array of {element}")))
        }
        _ => Ok(()),
    }
}
