//! Bounded dynamic dimensions, as in `f32[<=32,64]`.
//!
//! Only declarations have them. A value always has a static shape, and holds just its own elements.

use smallvec::SmallVec;

use super::{ArrayShape, Shape};
use crate::{Code, Error, Result};

/// The [detail](Error::detail) of an `InvalidArgument` error for a size past its bound.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("dimension {dimension} has size {size}, above its bound of {bound}")]
#[non_exhaustive]
pub struct BoundExceeded {
    /// Its number in its array.
    pub dimension: usize,
    /// The size that was given.
    pub size: usize,
    /// The most that the shape allows.
    pub bound: usize,
}

impl ArrayShape {
    /// The same shape, in which this dimension may have any size up to its present one.
    ///
    /// # Errors
    /// If there is no such dimension.
    pub fn with_dynamic_dimension(&self, dimension: usize) -> Result<Self> {
        if dimension >= self.rank() {
            return Err(Error::invalid(format_args!("{self} has no dimension {dimension}")));
        }
        Ok(self.with_dynamic_mask(self.dynamic_mask() | 1 << dimension))
    }

    /// Whether the dimension's entry in [`dims`](Self::dims) is a bound, and not a size.
    #[inline]
    pub fn is_dynamic_dimension(&self, dimension: usize) -> bool {
        dimension < self.rank() && self.dynamic_mask() >> dimension & 1 == 1
    }

    /// The numbers of the dynamic dimensions, in order.
    pub fn dynamic_dimensions(&self) -> impl Iterator<Item = usize> {
        (0..self.rank()).filter(|&dimension| self.is_dynamic_dimension(dimension))
    }

    /// Whether no dimension is dynamic.
    #[inline]
    pub fn is_static(&self) -> bool {
        self.dynamic_mask() == 0
    }

    /// Checks all but the layout. A dynamic dimension of `value` counts at its bound.
    fn check_dims(&self, value: &Self) -> Result<()> {
        if self.element_type() != value.element_type() {
            return Err(differs("element type"));
        }
        if self.rank() != value.rank() {
            return Err(differs("rank"));
        }
        for (dimension, (&bound, &size)) in self.dims().iter().zip(value.dims()).enumerate() {
            if !self.is_dynamic_dimension(dimension) {
                if size != bound || value.is_dynamic_dimension(dimension) {
                    return Err(differs(format_args!("dimension {dimension}")));
                }
            } else if size > bound {
                return Err(exceeded(dimension, size, bound));
            }
        }
        Ok(())
    }

    fn with_dims(&self, dims: &[usize]) -> Result<Self> {
        Self::new(self.element_type(), dims)?.with_layout(self.layout().clone())
    }

    fn covering(&self, other: &Self) -> Result<Self> {
        if self.element_type() != other.element_type() || self.layout() != other.layout() {
            return Err(differs("element type, rank or layout"));
        }
        let mut mask = self.dynamic_mask() | other.dynamic_mask();
        let mut dims = SmallVec::<[_; 4]>::new();
        for (dimension, (&ours, &theirs)) in self.dims().iter().zip(other.dims()).enumerate() {
            mask |= u64::from(ours != theirs) << dimension;
            dims.push(ours.max(theirs));
        }
        Ok(self.with_dims(&dims)?.with_dynamic_mask(mask))
    }
}

impl Shape {
    /// Whether no dimension is dynamic, as in the shape of every value.
    #[inline]
    pub fn is_static(&self) -> bool {
        match self {
            Self::Array(array) => array.is_static(),
            Self::Tuple(tuple) => tuple.is_static(),
            Self::Token => true,
        }
    }

    /// Refuses a shape that no value can have.
    ///
    /// # Errors
    /// `InvalidArgument` if a dimension is dynamic.
    #[inline]
    pub fn check_static(&self) -> Result<()> {
        if self.is_static() { Ok(()) } else { Err(not_static(self)) }
    }

    /// The static shape in which the dynamic dimensions, leaf by leaf and in order, have these sizes.
    ///
    /// ```
    /// # use xla_literal::Shape;
    /// let batch: Shape = "(f32[<=32,64], s32[<=32])".parse()?;
    /// assert_eq!(batch.with_sizes(&[5, 5])?, "(f32[5,64], s32[5])".parse()?);
    /// # Ok::<(), xla_literal::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` for another number of sizes, or with [`BoundExceeded`].
    pub fn with_sizes(&self, sizes: &[usize]) -> Result<Self> {
        let wanted: usize = self.leaves().map(|leaf| leaf.dynamic_dimensions().count()).sum();
        if sizes.len() != wanted {
            return Err(Error::invalid(format_args!(
                "{self} has {wanted} dynamic dimensions, but {} sizes were given",
                sizes.len()
            )));
        }
        let sized = self.take_sizes(&mut sizes.iter());
        sized.map_err(|error| error.context(format_args!("sizing {self}")))
    }

    /// This shape, in its own layouts, with the sizes that its dynamic dimensions have in `value`.
    ///
    /// # Errors
    /// As [`Self::check_admits`], except that layouts may differ.
    pub fn with_sizes_of(&self, value: &Self) -> Result<Self> {
        if self.is_static() && value.is_static() && self.is_compatible(value) {
            return Ok(self.clone());
        }
        self.zip_arrays(value, &|ours, theirs| {
            ours.check_dims(theirs).and_then(|()| ours.with_dims(theirs.dims()))
        })
    }

    /// Checks that a value of shape `value` is one of this shape: the two are equal, layouts included,
    /// but that a dynamic dimension may have any size up to its bound.
    ///
    /// # Errors
    /// `InvalidArgument`, which says what differs, or has [`BoundExceeded`].
    pub fn check_admits(&self, value: &Self) -> Result<()> {
        match (self, value) {
            _ if self == value => Ok(()),
            (Self::Array(ours), Self::Array(theirs)) => {
                ours.check_dims(theirs)?;
                if ours.layout() == theirs.layout() { Ok(()) } else { Err(differs("layout")) }
            }
            _ => self.zip_elements(value)?.try_for_each(|(ours, theirs)| ours.check_admits(theirs)),
        }
    }

    /// The tightest shape that [admits](Self::check_admits) both: where sizes differ, the larger is the bound.
    ///
    /// # Errors
    /// `InvalidArgument` if they differ in more than sizes.
    pub fn covering(&self, other: &Self) -> Result<Self> {
        if self == other { Ok(self.clone()) } else { self.zip_arrays(other, &ArrayShape::covering) }
    }

    fn take_sizes(&self, sizes: &mut std::slice::Iter<'_, usize>) -> Result<Self> {
        match self {
            Self::Array(array) if !array.is_static() => {
                let mut dims = SmallVec::<[_; 4]>::from_slice(array.dims());
                for (dimension, &size) in array.dynamic_dimensions().zip(sizes) {
                    if size > dims[dimension] {
                        return Err(exceeded(dimension, size, dims[dimension]));
                    }
                    dims[dimension] = size;
                }
                array.with_dims(&dims).map(Self::Array)
            }
            Self::Tuple(tuple) if !tuple.is_static() => {
                let elements = tuple.elements().iter().map(|element| element.take_sizes(sizes));
                Self::tuple(elements.collect::<Result<SmallVec<[_; 4]>>>()?)
            }
            _ => Ok(self.clone()),
        }
    }

    fn zip_elements<'a>(
        &'a self,
        other: &'a Self,
    ) -> Result<impl Iterator<Item = (&'a Self, &'a Self)>> {
        match (self.as_tuple(), other.as_tuple()) {
            (Some(ours), Some(theirs)) if ours.len() == theirs.len() => Ok(ours.iter().zip(theirs)),
            _ => Err(differs("structure")),
        }
    }

    fn zip_arrays(
        &self,
        other: &Self,
        combine: &impl Fn(&ArrayShape, &ArrayShape) -> Result<ArrayShape>,
    ) -> Result<Self> {
        match (self, other) {
            (Self::Token, Self::Token) => Ok(Self::Token),
            (Self::Array(ours), Self::Array(theirs)) => combine(ours, theirs).map(Self::Array),
            _ => {
                let pairs = self.zip_elements(other)?;
                let elements = pairs.map(|(ours, theirs)| ours.zip_arrays(theirs, combine));
                Self::tuple(elements.collect::<Result<SmallVec<[_; 4]>>>()?)
            }
        }
    }
}

#[cold]
pub(super) fn not_static(shape: &impl std::fmt::Display) -> Error {
    Error::invalid(format_args!(
        "{shape} has a dynamic dimension, but a value needs its actual sizes: see `Shape::with_sizes`"
    ))
}

fn exceeded(dimension: usize, size: usize, bound: usize) -> Error {
    Error::wrap(Code::InvalidArgument, BoundExceeded { dimension, size, bound })
}

fn differs(what: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!("they differ in {what}"))
}
