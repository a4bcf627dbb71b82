//! Handles to a program's buffers.

use std::fmt;
use std::marker::PhantomData;

use xla_literal::{ArrayShape, ElementType, NativeType, Shape};

use super::Size;
use crate::{Error, Result};

/// Names a buffer of one [`ProgramBuilder`](super::ProgramBuilder): an array of `T`, or anything if
/// [`Untyped`].
///
/// Passed to a step as it is, it is only read. See [`Self::output`] and [`Self::updated`].
pub struct Var<T = Untyped> {
    pub(super) id: VarId,
    element: PhantomData<fn() -> T>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
///
/// Dimensions among which is a [`Size`] are written `[rows]` or, up to six, `(rows, 64)`.
#[diagnostic::on_unimplemented(
    note = "give dimensions and an element type, as in `temporary::<f32>([2, 3])` or `temporary::<f32>((rows, 3))`, or a `Shape` and no type"
)]
pub trait ShapeOf<T>: sealed::ShapeOf<T> {}

impl<T, S: sealed::ShapeOf<T>> ShapeOf<T> for S {}

/// A `usize` or a [`Size`].
pub trait Dimension: sealed::Dimension {}

impl<D: sealed::Dimension> Dimension for D {}

/// A shape, and the size of each dynamic dimension. There are none if each is to have one of its own.
pub(super) type SizedShape = (Shape, Vec<Size>);

mod sealed {
    use super::{ArrayShape, ElementType, NativeType, Result, Shape, Size, SizedShape, Untyped};

    pub trait Element {
        const REQUIRED: Option<ElementType>;
    }

    impl<T: NativeType> Element for T {
        const REQUIRED: Option<ElementType> = Some(T::ELEMENT_TYPE);
    }

    impl Element for Untyped {
        const REQUIRED: Option<ElementType> = None;
    }

    pub trait Dimension: Copy {
        /// Its size or bound, and which size it is if it is dynamic.
        fn parts(self) -> (usize, Option<Size>);
    }

    impl Dimension for usize {
        fn parts(self) -> (usize, Option<Size>) {
            (self, None)
        }
    }

    impl Dimension for Size {
        fn parts(self) -> (usize, Option<Size>) {
            (self.bound, Some(self))
        }
    }

    fn array_of<T: NativeType>(dims: &[(usize, Option<Size>)]) -> Result<SizedShape> {
        let mut shape = ArrayShape::of::<T>(&Vec::from_iter(dims.iter().map(|dim| dim.0)))?;
        for dimension in (0..dims.len()).filter(|&dimension| dims[dimension].1.is_some()) {
            shape = shape.with_dynamic_dimension(dimension)?;
        }
        Ok((shape.into(), dims.iter().filter_map(|dim| dim.1).collect()))
    }

    pub trait ShapeOf<T> {
        fn into_shape(self) -> Result<SizedShape>;
    }

    impl<T: NativeType> ShapeOf<T> for &[usize] {
        fn into_shape(self) -> Result<SizedShape> {
            Ok((Shape::array::<T>(self)?, Vec::new()))
        }
    }

    impl<T: NativeType, const RANK: usize> ShapeOf<T> for [usize; RANK] {
        fn into_shape(self) -> Result<SizedShape> {
            ShapeOf::<T>::into_shape(&self[..])
        }
    }

    // For any length, this would make the type of `[]` ambiguous.
    impl<T: NativeType> ShapeOf<T> for [Size; 1] {
        fn into_shape(self) -> Result<SizedShape> {
            array_of::<T>(&self.map(Dimension::parts))
        }
    }

    macro_rules! tuples {
        ($last:ident) => {};
        ($first:ident $($rest:ident)+) => {
            impl<T: NativeType, $first: Dimension, $($rest: Dimension),+> ShapeOf<T> for ($first, $($rest),+) {
                #[allow(non_snake_case)]
                fn into_shape(self) -> Result<SizedShape> {
                    let ($first, $($rest),+) = self;
                    array_of::<T>(&[$first.parts(), $($rest.parts()),+])
                }
            }
            tuples!($($rest)+);
        };
    }

    tuples!(A B C D E F);

    impl ShapeOf<Untyped> for Shape {
        fn into_shape(self) -> Result<SizedShape> {
            Ok((self, Vec::new()))
        }
    }

    impl ShapeOf<Untyped> for &Shape {
        fn into_shape(self) -> Result<SizedShape> {
            Ok((self.clone(), Vec::new()))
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
