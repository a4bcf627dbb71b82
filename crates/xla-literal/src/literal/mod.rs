//! Values in host memory.

mod leaves;
mod preview;
mod storage;
mod view;

pub use leaves::{Leaves, LeavesMut};
use storage::Storage;
pub(crate) use storage::zeroed_vec;
pub use view::ArrayView;

use crate::{ArrayShape, Error, NativeType, Pred, Result, Shape};

/// A value that owns its memory: an array, a tuple of literals, or a token.
///
/// An array holds native-endian elements in layout order, aligned for their type. Two literals
/// are equal if their shapes and bytes are, so a NaN equals itself and layouts must match.
#[derive(Clone)]
pub struct Literal {
    shape: Shape,
    /// Always of the kind and size that `shape` describes.
    data: Data,
}

#[derive(Clone)]
enum Data {
    Array(Storage),
    Tuple(Vec<Literal>),
    Token,
    /// Stands for a file's array of an unsupported type. It has a token's shape, and is never in a tuple.
    #[cfg_attr(not(any(feature = "npy", feature = "safetensors")), allow(dead_code))]
    Placeholder(Error),
}

impl Literal {
    /// A row-major array that takes over `values` without copying them.
    ///
    /// # Errors
    /// If the dimensions are invalid, or their product is not the number of values.
    pub fn from_vec<T: NativeType>(values: Vec<T>, dims: &[usize]) -> Result<Self> {
        Self::new(ArrayShape::of::<T>(dims)?, values)
    }

    /// An array of `shape` that takes over `values`, which are in layout order.
    ///
    /// # Errors
    /// If the type or number of the values is not the shape's.
    pub fn new<T: NativeType>(shape: ArrayShape, values: Vec<T>) -> Result<Self> {
        shape.check_values(&values)?;
        Ok(Self::array(shape, Storage::from_vec(values)))
    }

    /// An array of `shape` with a copy of native-endian `bytes`, which are in layout order.
    ///
    /// # Errors
    /// If the number of bytes is not the shape's, or memory runs out.
    pub fn from_bytes(shape: ArrayShape, bytes: &[u8]) -> Result<Self> {
        ArrayView::from_bytes(shape, bytes)?.to_literal()
    }

    /// A row-major array of predicates.
    ///
    /// # Errors
    /// As for [`from_vec`](Self::from_vec).
    pub fn from_bools(values: &[bool], dims: &[usize]) -> Result<Self> {
        Self::from_vec(values.iter().copied().map(Pred::from).collect(), dims)
    }

    /// An array with no dimensions.
    pub fn scalar<T: NativeType>(value: T) -> Self {
        Self::array(ArrayShape::scalar(T::ELEMENT_TYPE), Storage::from_vec(vec![value]))
    }

    /// A tuple that takes over its elements.
    ///
    /// # Errors
    /// As for [`Shape::tuple`].
    pub fn tuple(elements: impl IntoIterator<Item = Literal>) -> Result<Self> {
        let elements: Vec<_> = elements.into_iter().collect();
        elements.iter().try_for_each(Self::check_supported)?;
        let shape = Shape::tuple(elements.iter().map(|element| element.shape.clone()))?;
        Ok(Self { shape, data: Data::Tuple(elements) })
    }

    /// The token.
    pub const fn token() -> Self {
        Self { shape: Shape::Token, data: Data::Token }
    }

    /// A value of `shape` whose bytes are all zero.
    ///
    /// # Errors
    /// If the shape is not [static](Shape::is_static), or memory runs out.
    pub fn zeros(shape: &Shape) -> Result<Self> {
        shape.check_static()?;
        let data = match shape {
            Shape::Array(array) => Data::Array(Storage::zeros(array)?),
            Shape::Tuple(tuple) => {
                Data::Tuple(tuple.elements().iter().map(Self::zeros).collect::<Result<_>>()?)
            }
            Shape::Token => Data::Token,
        };
        Ok(Self { shape: shape.clone(), data })
    }

    fn array(shape: ArrayShape, storage: Storage) -> Self {
        Self { shape: shape.into(), data: Data::Array(storage) }
    }

    #[cfg(any(feature = "npy", feature = "safetensors"))]
    pub(crate) fn placeholder(unsupported: Error) -> Self {
        Self { shape: Shape::Token, data: Data::Placeholder(unsupported) }
    }

    /// Gives the error that a placeholder stands for.
    pub(crate) fn check_supported(&self) -> Result<()> {
        match &self.data {
            Data::Placeholder(unsupported) => Err(unsupported.clone()),
            _ => Ok(()),
        }
    }

    pub(crate) fn array_shape(&self) -> Result<&ArrayShape> {
        self.check_supported()?;
        self.shape.expect_array()
    }

    fn wrong_kind(&self, expected: impl std::fmt::Display) -> Error {
        self.check_supported().err().unwrap_or_else(|| self.shape.wrong_kind(expected))
    }

    /// The value's shape.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Borrows an array.
    ///
    /// # Errors
    /// If this is not an array.
    pub fn view(&self) -> Result<ArrayView<'_>> {
        ArrayView::from_bytes(self.array_shape()?.clone(), self.as_bytes()?)
    }

    /// An array's elements as native-endian bytes, in layout order.
    ///
    /// # Errors
    /// If this is not an array.
    #[inline]
    pub fn as_bytes(&self) -> Result<&[u8]> {
        match &self.data {
            Data::Array(storage) => Ok(storage.bytes()),
            _ => Err(self.wrong_kind("an array")),
        }
    }

    /// As [`as_bytes`](Self::as_bytes), for writing.
    ///
    /// # Errors
    /// If this is not an array.
    #[inline]
    pub fn as_bytes_mut(&mut self) -> Result<&mut [u8]> {
        self.check_supported()?;
        match &mut self.data {
            Data::Array(storage) => Ok(storage.bytes_mut()),
            _ => Err(self.shape.wrong_kind("an array")),
        }
    }

    /// An array's elements in layout order. [`to_vec`](Self::to_vec) gives row-major order.
    ///
    /// # Errors
    /// If this is not an array of `T`.
    pub fn as_slice<T: NativeType>(&self) -> Result<&[T]> {
        self.check_type::<T>()?;
        self.as_bytes().map(bytemuck::cast_slice)
    }

    /// As [`as_slice`](Self::as_slice), for writing.
    ///
    /// # Errors
    /// If this is not an array of `T`.
    pub fn as_mut_slice<T: NativeType>(&mut self) -> Result<&mut [T]> {
        self.check_type::<T>()?;
        self.as_bytes_mut().map(bytemuck::cast_slice_mut)
    }

    /// Copies an array's elements in row-major order, whatever the layout.
    ///
    /// # Errors
    /// If this is not an array of `T`, or memory runs out.
    pub fn to_vec<T: NativeType>(&self) -> Result<Vec<T>> {
        self.view()?.to_vec()
    }

    /// An array's elements in row-major order, without a copy if that is its layout.
    ///
    /// # Errors
    /// If this is not an array of `T`, or memory runs out.
    pub fn into_vec<T: NativeType>(self) -> Result<Vec<T>> {
        let row_major = self.check_type::<T>()?.layout().is_row_major();
        match self.data {
            Data::Array(storage) if row_major => Ok(storage.into_vec()),
            _ => self.to_vec(),
        }
    }

    /// Converts an array of any real type to the nearest `f32`s, in row-major order.
    ///
    /// # Errors
    /// If this is not an array, its elements are complex, or memory runs out.
    pub fn to_f32_vec(&self) -> Result<Vec<f32>> {
        self.view()?.to_f32_vec()
    }

    /// An array's predicates in row-major order.
    ///
    /// # Errors
    /// If this is not an array of predicates, or memory runs out.
    pub fn to_bools(&self) -> Result<Vec<bool>> {
        Ok(self.to_vec::<Pred>()?.into_iter().map(bool::from).collect())
    }

    /// The only element of an array.
    ///
    /// # Errors
    /// If this is not an array of exactly one `T`.
    pub fn to_scalar<T: NativeType>(&self) -> Result<T> {
        match self.as_slice()? {
            [value] => Ok(*value),
            _ => Err(self.wrong_kind("an array of one element")),
        }
    }

    /// A tuple's direct elements.
    ///
    /// # Errors
    /// If this is not a tuple.
    pub fn elements(&self) -> Result<&[Literal]> {
        match &self.data {
            Data::Tuple(elements) => Ok(elements),
            _ => Err(self.wrong_kind("a tuple")),
        }
    }

    /// Takes a tuple apart without copying.
    ///
    /// # Errors
    /// If this is not a tuple.
    pub fn into_elements(self) -> Result<Vec<Literal>> {
        match self.data {
            Data::Tuple(elements) => Ok(elements),
            _ => Err(self.wrong_kind("a tuple")),
        }
    }

    /// The shape and bytes of each array, in the order of [`Shape::leaves`].
    #[inline]
    pub fn leaves(&self) -> Leaves<'_> {
        Leaves::new(self)
    }

    /// As [`leaves`](Self::leaves), for writing.
    #[inline]
    pub fn leaves_mut(&mut self) -> LeavesMut<'_> {
        LeavesMut::new(self)
    }

    /// Copies the value into the layouts of `shape`.
    ///
    /// # Errors
    /// If `shape` is not [compatible](Shape::is_compatible) with the value's, or memory runs out.
    pub fn relayout(&self, shape: &Shape) -> Result<Self> {
        self.check_supported()?;
        if !shape.is_compatible(&self.shape) {
            return Err(self.wrong_kind(format_args!("a value of shape {shape}")));
        }
        let mut copy = Self::zeros(shape)?;
        for ((from, source), (to, destination)) in self.leaves().zip(copy.leaves_mut()) {
            crate::relayout(source, from, destination, to.layout())?;
        }
        Ok(copy)
    }

    /// The same value with every array in row-major layout. Those that already are stay in place.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn into_row_major(self) -> Result<Self> {
        if self.shape.leaves().all(|leaf| leaf.layout().is_row_major()) {
            return Ok(self);
        }
        if let Some(array) = self.shape.as_array() {
            return self.view()?.copy_as(array.to_row_major());
        }
        let elements = self.into_elements()?.into_iter().map(Self::into_row_major);
        Self::tuple(elements.collect::<Result<Vec<_>>>()?)
    }

    fn check_type<T: NativeType>(&self) -> Result<&ArrayShape> {
        let shape = self.array_shape()?;
        shape.element_type().expect(T::ELEMENT_TYPE)?;
        Ok(shape)
    }
}

impl<T: NativeType> From<Vec<T>> for Literal {
    /// Takes over a vector as an array of one dimension.
    fn from(values: Vec<T>) -> Self {
        Self::array(ArrayShape::of_slice(&values), Storage::from_vec(values))
    }
}

impl PartialEq for Literal {
    fn eq(&self, other: &Self) -> bool {
        let unsupported = |literal: &Self| literal.check_supported().map_err(|it| it.to_string());
        self.shape == other.shape
            && unsupported(self) == unsupported(other)
            && self.leaves().eq(other.leaves())
    }
}

impl Eq for Literal {}
