//! An array in memory that someone else owns.

use super::{Literal, zeroed_vec};
use crate::{ArrayShape, Error, NativeType, Result, convert, relayout};

/// A shape over borrowed elements, which lie in the shape's layout order.
#[derive(Clone, PartialEq, Eq)]
pub struct ArrayView<'a> {
    shape: ArrayShape,
    bytes: &'a [u8],
    /// Set, with no bytes, if this stands for a file's array of an unsupported type.
    placeholder: Option<&'a Literal>,
}

impl<'a> ArrayView<'a> {
    /// Views `values` as a row-major array.
    ///
    /// # Errors
    /// If the dimensions are invalid, or their product is not the number of values.
    pub fn from_slice<T: NativeType>(values: &'a [T], dims: &[usize]) -> Result<Self> {
        Self::new(ArrayShape::of::<T>(dims)?, values)
    }

    /// Views `values`, which are in layout order, as an array of `shape`.
    ///
    /// # Errors
    /// If the type or number of the values is not the shape's.
    pub fn new<T: NativeType>(shape: ArrayShape, values: &'a [T]) -> Result<Self> {
        shape.check_values(values)?;
        Ok(Self { shape, bytes: bytemuck::cast_slice(values), placeholder: None })
    }

    /// Views native-endian bytes, at any alignment, as an array of `shape`.
    ///
    /// # Errors
    /// If the number of bytes is not the shape's.
    pub fn from_bytes(shape: ArrayShape, bytes: &'a [u8]) -> Result<Self> {
        shape.check_bytes(bytes.len())?;
        Ok(Self { shape, bytes, placeholder: None })
    }

    #[cfg(any(feature = "npy", feature = "safetensors"))]
    pub(crate) fn of_placeholder(placeholder: &'a Literal) -> Self {
        Self { placeholder: Some(placeholder), ..Self::from(&[0u8; 0][..]) }
    }

    /// Gives the error that a placeholder stands for.
    pub(crate) fn check_supported(&self) -> Result<()> {
        self.placeholder.map_or(Ok(()), Literal::check_supported)
    }

    /// The array's shape.
    pub fn shape(&self) -> &ArrayShape {
        &self.shape
    }

    /// The elements as native-endian bytes, in layout order.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The elements in layout order.
    ///
    /// # Errors
    /// If they are not of type `T`, or the view was made from bytes that are not aligned for it.
    pub fn as_slice<T: NativeType>(&self) -> Result<&'a [T]> {
        self.check_supported()?;
        self.shape.element_type().expect(T::ELEMENT_TYPE)?;
        if self.bytes.is_empty() {
            return Ok(&[]);
        }
        bytemuck::try_cast_slice(self.bytes).map_err(|_| {
            Error::invalid(format!(
                "the bytes of {} are not aligned to {}",
                self.shape,
                align_of::<T>()
            ))
        })
    }

    /// Copies the elements in row-major order, whatever the layout.
    ///
    /// # Errors
    /// If they are not of type `T`, or memory runs out.
    pub fn to_vec<T: NativeType>(&self) -> Result<Vec<T>> {
        self.check_supported()?;
        self.shape.element_type().expect(T::ELEMENT_TYPE)?;
        self.copy_as(self.shape.to_row_major())?.into_vec()
    }

    /// Converts the elements to the nearest `f32`s, in row-major order. Predicates become 0 and 1.
    ///
    /// # Errors
    /// If the elements are complex, or memory runs out.
    pub fn to_f32_vec(&self) -> Result<Vec<f32>> {
        self.check_supported()?;
        let convert = convert::to_f32(self.shape.element_type())?;
        if !self.shape.layout().is_row_major() {
            return self.copy_as(self.shape.to_row_major())?.to_f32_vec();
        }
        let mut floats = zeroed_vec(self.shape.element_count())?;
        convert(self.bytes, &mut floats);
        Ok(floats)
    }

    /// Copies the array into a literal of the same shape.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn to_literal(&self) -> Result<Literal> {
        self.copy_as(self.shape.clone())
    }

    pub(crate) fn copy_as(&self, shape: ArrayShape) -> Result<Literal> {
        self.check_supported()?;
        let mut copy = Literal::zeros(&shape.clone().into())?;
        relayout(self.bytes, &self.shape, copy.as_bytes_mut()?, shape.layout())?;
        Ok(copy)
    }
}

impl<'a, T: NativeType> From<&'a [T]> for ArrayView<'a> {
    /// Views a slice as an array of one dimension.
    fn from(values: &'a [T]) -> Self {
        Self {
            shape: ArrayShape::of_slice(values),
            bytes: bytemuck::cast_slice(values),
            placeholder: None,
        }
    }
}
