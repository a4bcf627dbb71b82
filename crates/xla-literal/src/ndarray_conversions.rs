//! Conversions to and from the arrays of the `ndarray` crate.

use std::cmp::Reverse;

use ndarray::{Array, ArrayRef, Dimension, IxDyn, ShapeBuilder, ShapeError, StrideShape};

use crate::{ArrayShape, ArrayView, Error, Layout, Literal, NativeType, Result};

impl Literal {
    /// Takes over an `ndarray` array, as a row-major literal.
    ///
    /// An array in standard layout keeps its memory. Any other is copied.
    ///
    /// # Errors
    /// If the array has too many dimensions.
    pub fn from_ndarray<T: NativeType, D: Dimension>(array: Array<T, D>) -> Result<Self> {
        let shape = ArrayShape::of::<T>(array.shape())?;
        if !array.is_standard_layout() {
            return match ArrayView::from_ndarray(&array) {
                Ok(dense) => dense.copy_as(shape),
                Err(_) => Self::new(shape, array.iter().copied().collect()),
            };
        }
        // An array that was sliced in place still owns the elements around it.
        let (mut values, offset) = array.into_raw_vec_and_offset();
        values.drain(..offset.unwrap_or(0));
        values.truncate(shape.element_count());
        Self::new(shape, values)
    }

    /// Turns an array into an `ndarray` array in standard layout, without a copy if it is row-major.
    ///
    /// # Errors
    /// If this is not an array of `T` with the rank of `D`, or memory runs out.
    pub fn into_ndarray<T: NativeType, D: Dimension>(self) -> Result<Array<T, D>> {
        let shape = self.array_shape()?.clone();
        let dims = dimension::<D>(&shape, shape.dims())?;
        Array::from_shape_vec(dims, self.into_vec()?).map_err(|error| unfit(&shape, &error))
    }

    /// Borrows an array as an `ndarray` view, whatever its layout.
    ///
    /// # Errors
    /// If this is not an array of `T` with the rank of `D`.
    pub fn as_ndarray<T: NativeType, D: Dimension>(&self) -> Result<ndarray::ArrayView<'_, T, D>> {
        self.view()?.as_ndarray()
    }

    /// As [`as_ndarray`](Self::as_ndarray), for writing.
    ///
    /// # Errors
    /// If this is not an array of `T` with the rank of `D`.
    pub fn as_ndarray_mut<T: NativeType, D: Dimension>(
        &mut self,
    ) -> Result<ndarray::ArrayViewMut<'_, T, D>> {
        let shape = self.array_shape()?.clone();
        ndarray::ArrayViewMut::from_shape(strided(&shape)?, self.as_mut_slice()?)
            .map_err(|error| unfit(&shape, &error))
    }
}

impl<'a> ArrayView<'a> {
    /// Borrows an `ndarray` array or view. The order of its axes in memory becomes the layout.
    ///
    /// # Errors
    /// If its elements have gaps between them or run backwards, which no layout describes:
    /// `as_standard_layout` mends both.
    pub fn from_ndarray<T: NativeType, D: Dimension>(array: &'a ArrayRef<T, D>) -> Result<Self> {
        let shape = ArrayShape::of::<T>(array.shape())?;
        if let Some(values) = array.as_slice() {
            return Self::new(shape, values);
        }
        let strides = array.strides();
        let forwards =
            strides.iter().zip(shape.dims()).all(|(&stride, &len)| stride > 0 || len <= 1);
        let values = array.as_slice_memory_order().filter(|_| forwards).ok_or_else(|| {
            Error::invalid(format!(
                "an array of dimensions {:?} with strides {strides:?} has no dense layout",
                shape.dims()
            ))
        })?;
        let mut order: Vec<_> = (0..shape.rank()).collect();
        order.sort_by_key(|&dim| (strides[dim], Reverse(dim)));
        Self::new(shape.with_layout(Layout::new(&order)?)?, values)
    }

    /// The same elements as an `ndarray` view, whatever the layout.
    ///
    /// # Errors
    /// If [`as_slice`](Self::as_slice) fails, or the rank is not that of `D`.
    pub fn as_ndarray<T: NativeType, D: Dimension>(&self) -> Result<ndarray::ArrayView<'a, T, D>> {
        ndarray::ArrayView::from_shape(strided(self.shape())?, self.as_slice()?)
            .map_err(|error| unfit(self.shape(), &error))
    }
}

fn strided<D: Dimension>(shape: &ArrayShape) -> Result<StrideShape<D>> {
    let dims = dimension::<D>(shape, shape.dims())?;
    if shape.element_count() == 0 {
        return Ok(dims.into());
    }
    Ok(dims.strides(dimension(shape, &shape.strides())?))
}

fn dimension<D: Dimension>(shape: &ArrayShape, values: &[usize]) -> Result<D> {
    D::from_dimension(&IxDyn(values)).ok_or_else(|| {
        let rank = D::NDIM.unwrap_or_default();
        Error::invalid(format!("expected an array of rank {rank}, found {shape}"))
    })
}

fn unfit(shape: &ArrayShape, error: &ShapeError) -> Error {
    Error::invalid(format!("ndarray cannot represent {shape}: {error}"))
}
