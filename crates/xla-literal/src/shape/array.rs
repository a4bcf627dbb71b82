//! The shape of one array.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Layout, MAX_SIZE, dynamic::not_static, layout::check_rank, text::Commas};
use crate::{ElementType, Error, NativeType, Result, error::invalid_shape};

/// An element type, dimensions and a layout. Every value of this type is valid.
///
/// A [dynamic](Self::with_dynamic_dimension) dimension counts at its bound in every size.
///
/// Cloning allocates nothing, and comparing a shape with its clone compares one pointer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ArrayShape(Arc<Parts>);

#[derive(PartialEq, Eq, Hash)]
struct Parts {
    element_type: ElementType,
    element_count: usize,
    dims: SmallVec<[usize; 4]>,
    /// Bit N is set if dimension N is dynamic. There are at most 64 dimensions.
    dynamic: u64,
    layout: Layout,
}

impl ArrayShape {
    /// A row-major array.
    ///
    /// # Errors
    /// If a dimension or the size in bytes is above `isize::MAX`, or there are more than
    /// [64](crate#limits) dimensions.
    pub fn new(element_type: ElementType, dims: &[usize]) -> Result<Self> {
        check_rank(dims.len())?;
        let element_count = count_elements(dims, element_type).ok_or_else(|| {
            invalid_shape(format!(
                "the size of {element_type}[{}] overflows: at most {MAX_SIZE} bytes are possible",
                Commas(dims)
            ))
        })?;
        let layout = Layout::default_for(dims.len());
        Ok(Self(Arc::new(Parts {
            element_type,
            element_count,
            dims: dims.into(),
            dynamic: 0,
            layout,
        })))
    }

    /// A row-major array of `T`.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn of<T: NativeType>(dims: &[usize]) -> Result<Self> {
        Self::new(T::ELEMENT_TYPE, dims)
    }

    /// An array with no dimensions and one element.
    pub fn scalar(element_type: ElementType) -> Self {
        let layout = Layout::default_for(0);
        Self(Arc::new(Parts {
            element_type,
            element_count: 1,
            dims: SmallVec::new(),
            dynamic: 0,
            layout,
        }))
    }

    /// The shape of a slice, which cannot be too large because it exists.
    pub(crate) fn of_slice<T: NativeType>(values: &[T]) -> Self {
        Self(Arc::new(Parts {
            element_type: T::ELEMENT_TYPE,
            element_count: values.len(),
            dims: smallvec![values.len()],
            dynamic: 0,
            layout: Layout::default_for(1),
        }))
    }

    /// The same type and dimensions in another layout.
    ///
    /// # Errors
    /// If the layout has another rank.
    pub fn with_layout(&self, layout: Layout) -> Result<Self> {
        self.check_layout(&layout)?;
        Ok(self.replace_layout(layout))
    }

    pub(crate) fn check_layout(&self, layout: &Layout) -> Result<()> {
        if layout.rank() != self.rank() {
            return Err(invalid_shape(format!(
                "the layout has rank {}, but {}[{}] has rank {}",
                layout.rank(),
                self.element_type(),
                Commas(self.dims()),
                self.rank()
            )));
        }
        Ok(())
    }

    /// The same type and dimensions in the default layout.
    #[must_use]
    pub fn to_row_major(&self) -> Self {
        self.replace_layout(Layout::default_for(self.rank()))
    }

    fn replace_layout(&self, layout: Layout) -> Self {
        if layout == self.0.layout {
            return self.clone();
        }
        Self(Arc::new(Parts { dims: self.0.dims.clone(), layout, ..*self.0 }))
    }

    #[inline]
    pub(super) fn dynamic_mask(&self) -> u64 {
        self.0.dynamic
    }

    pub(super) fn with_dynamic_mask(&self, dynamic: u64) -> Self {
        let (dims, layout) = (self.0.dims.clone(), self.0.layout.clone());
        Self(Arc::new(Parts { dims, dynamic, layout, ..*self.0 }))
    }

    /// The type of the elements.
    #[inline]
    pub fn element_type(&self) -> ElementType {
        self.0.element_type
    }

    /// The size of each dimension, in logical order whatever the layout.
    #[inline]
    pub fn dims(&self) -> &[usize] {
        &self.0.dims
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.dims.len()
    }

    /// The order of the dimensions in memory.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.0.layout
    }

    /// The product of the dimensions.
    #[inline]
    pub fn element_count(&self) -> usize {
        self.0.element_count
    }

    /// The size of all elements in bytes.
    #[inline]
    pub fn byte_size(&self) -> usize {
        self.0.element_count * self.0.element_type.byte_size()
    }

    /// Whether the element types and dimensions match. Equal shapes also match in layout.
    #[inline]
    pub fn is_compatible(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.element_type() == other.element_type() && self.dims() == other.dims())
    }

    /// For each dimension, the distance in elements between neighbours. All zero if there are none.
    pub(crate) fn strides(&self) -> SmallVec<[usize; 8]> {
        let mut strides = smallvec![0; self.rank()];
        let mut stride = usize::from(self.element_count() > 0);
        for &dim in self.layout().minor_to_major() {
            strides[dim] = stride;
            stride *= self.dims()[dim];
        }
        strides
    }

    pub(crate) fn check_bytes(&self, found: usize) -> Result<()> {
        self.check_length(self.byte_size(), found, "bytes")
    }

    pub(crate) fn check_values<T: NativeType>(&self, values: &[T]) -> Result<()> {
        self.element_type().expect(T::ELEMENT_TYPE)?;
        self.check_length(self.element_count(), values.len(), "values")
    }

    pub(crate) fn check_length(&self, expected: usize, found: usize, unit: &str) -> Result<()> {
        if !self.is_static() {
            return Err(not_static(self));
        }
        if found != expected {
            return Err(Error::invalid(format!(
                "{self} takes {expected} {unit}, but {found} were given"
            )));
        }
        Ok(())
    }
}

fn count_elements(dims: &[usize], element_type: ElementType) -> Option<usize> {
    if dims.iter().any(|&dim| dim > MAX_SIZE) {
        return None;
    }
    if dims.contains(&0) {
        return Some(0);
    }
    let count = dims.iter().try_fold(1usize, |count, &dim| count.checked_mul(dim))?;
    (count <= MAX_SIZE / element_type.byte_size()).then_some(count)
}
