//! Shapes: what a value looks like, without the value.

mod array;
mod dynamic;
mod layout;
mod parse;
mod text;
mod tuple;

use std::{fmt, slice};

pub use array::ArrayShape;
pub use dynamic::BoundExceeded;
pub use layout::Layout;
#[cfg(any(feature = "npy", feature = "proto", feature = "safetensors"))]
pub(crate) use layout::check_rank;
pub use tuple::TupleShape;
#[cfg(feature = "proto")]
pub(crate) use tuple::check_nesting;

use crate::{Error, NativeType, Result};

/// The most bytes in one value: 2^63 - 1 on a 64-bit host, as in XLA.
const MAX_SIZE: usize = isize::MAX as usize;

/// The size of a device address in a tuple's table.
const TABLE_ENTRY_BYTES: usize = 8;

/// The shape of a value: an array, a tuple of shapes, or a token.
///
/// It prints and parses as XLA's text, such as `(f32[2,3]{1,0}, token[])`. Cloning allocates
/// nothing, and comparing a shape with its clone compares one pointer.
///
/// A dynamic dimension, as in `f32[<=32,64]`, declares a bound: the shape then
/// [admits](Self::check_admits) values of any size up to it. A value's own shape is always static.
#[derive(Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Shape {
    /// Elements of one type, in any number of dimensions.
    Array(ArrayShape),
    /// A sequence of shapes, which may be empty.
    Tuple(TupleShape),
    /// A value without data, which only orders side effects.
    Token,
}

impl Shape {
    /// A row-major array of `T`.
    ///
    /// # Errors
    /// As for [`ArrayShape::new`].
    pub fn array<T: NativeType>(dims: &[usize]) -> Result<Self> {
        ArrayShape::of::<T>(dims).map(Self::Array)
    }

    /// One `T`.
    pub fn scalar<T: NativeType>() -> Self {
        Self::Array(ArrayShape::scalar(T::ELEMENT_TYPE))
    }

    /// A tuple of the given shapes.
    ///
    /// # Errors
    /// If it passes the [limits](crate#limits) on nesting, or its arrays together take more
    /// than `isize::MAX` bytes.
    pub fn tuple(elements: impl IntoIterator<Item = Shape>) -> Result<Self> {
        TupleShape::new(elements).map(Self::Tuple)
    }

    /// The array's shape, if this is an array.
    #[inline]
    pub fn as_array(&self) -> Option<&ArrayShape> {
        match self {
            Self::Array(array) => Some(array),
            _ => None,
        }
    }

    /// The direct elements, if this is a tuple.
    #[inline]
    pub fn as_tuple(&self) -> Option<&[Shape]> {
        match self {
            Self::Tuple(tuple) => Some(tuple.elements()),
            _ => None,
        }
    }

    /// The arrays in this shape, depth first. Tokens are not among them.
    #[inline]
    pub fn leaves(
        &self,
    ) -> impl ExactSizeIterator<Item = &ArrayShape> + DoubleEndedIterator + Clone {
        match self {
            Self::Array(array) => slice::from_ref(array).iter(),
            Self::Tuple(tuple) => tuple.leaves().iter(),
            Self::Token => [].iter(),
        }
    }

    /// The size of this node alone, as XLA counts it: an array's elements, nothing for a token,
    /// and for a tuple a table of 8 bytes per direct element.
    #[inline]
    pub fn byte_size(&self) -> usize {
        match self {
            Self::Tuple(tuple) => tuple.elements().len() * TABLE_ENTRY_BYTES,
            _ => self.leaf_bytes(),
        }
    }

    /// The size of all the [`leaves`](Self::leaves) together.
    #[inline]
    pub fn leaf_bytes(&self) -> usize {
        match self {
            Self::Array(array) => array.byte_size(),
            Self::Tuple(tuple) => tuple.leaf_bytes(),
            Self::Token => 0,
        }
    }

    /// Whether tuple structure, element types and dimensions match. Equal shapes also match in
    /// layouts.
    #[inline]
    pub fn is_compatible(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Array(ours), Self::Array(theirs)) => ours.is_compatible(theirs),
            (Self::Tuple(ours), Self::Tuple(theirs)) => ours.is_compatible(theirs),
            (Self::Token, Self::Token) => true,
            _ => false,
        }
    }
}

impl From<ArrayShape> for Shape {
    fn from(array: ArrayShape) -> Self {
        Self::Array(array)
    }
}

impl TryFrom<Shape> for ArrayShape {
    type Error = Error;

    fn try_from(shape: Shape) -> Result<Self> {
        shape.expect_array().cloned()
    }
}

impl Shape {
    #[inline]
    pub(crate) fn expect_array(&self) -> Result<&ArrayShape> {
        self.as_array().ok_or_else(|| self.wrong_kind("an array"))
    }

    pub(crate) fn wrong_kind(&self, expected: impl fmt::Display) -> Error {
        Error::invalid(format!("expected {expected}, found {self}"))
    }
}
