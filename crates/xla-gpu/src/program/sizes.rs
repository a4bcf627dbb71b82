//! What each of a program's sizes is at one point of a run.

use smallvec::SmallVec;
use xla_literal::{ArrayShape, Shape};

use super::thunk::{Array, SizeRule};
use super::{Dynamic, Program, Size};
use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct Sizes<'a> {
    program: &'a Program,
    /// Building refuses a step that needs a size before it is set.
    values: SmallVec<[Option<usize>; 4]>,
}

impl<'a> Sizes<'a> {
    /// The sizes that the arguments' shapes give.
    pub(super) fn of_arguments<'s>(
        program: &'a Program,
        shapes: impl Iterator<Item = &'s Shape> + Clone,
    ) -> Result<Self> {
        let unset = Self { program, values: SmallVec::from_elem(None, program.sizes.len()) };
        if program.sizes.is_empty() {
            return Ok(unset);
        }
        let arrays = program.parameters.iter().flatten().copied();
        let all = SmallVec::<[_; 4]>::from_iter(0..program.sizes.len());
        unset.receiving(&all, arrays.zip(shapes.flat_map(Shape::leaves)))
    }

    /// The sizes once some arrays have received these shapes. Those in `changed` are set anew, and the
    /// others must agree.
    pub(super) fn receiving<'s>(
        &self,
        changed: &[usize],
        received: impl Iterator<Item = (usize, &'s ArrayShape)> + Clone,
    ) -> Result<Self> {
        let arrays = &self.program.arrays;
        let dimensions = received.flat_map(|(array, shape)| {
            let array = &arrays[array];
            let sizes = array.sizes.iter();
            sizes.map(move |&(dimension, size)| (array, dimension, size, shape.dims()[dimension]))
        });
        let mut given = SmallVec::<[_; 4]>::from_elem(None, self.values.len());
        dimensions.clone().for_each(|(_, _, size, found)| _ = given[size].get_or_insert(found));
        let sizes = self.changing(changed, |size| given[size])?;
        for (Array { label, .. }, dimension, size, found) in dimensions {
            let wanted = sizes.get(self.program.sizes[size].size);
            if found != wanted {
                return Err(Error::invalid(format_args!(
                    "dimension {dimension} of {label} has size {found}, but it is {:?}, which is {wanted}",
                    self.program.sizes[size].size
                )));
            }
        }
        Ok(sizes)
    }

    /// Sets each of `changed`, which are in order, to what is `given` for it or what it is derived from.
    pub(super) fn changing(
        &self,
        changed: &[usize],
        given: impl Fn(usize) -> Option<usize>,
    ) -> Result<Self> {
        let mut sizes = self.clone();
        for &index in changed {
            let SizeRule { size, derivation } = &self.program.sizes[index];
            let is_set = |input: &Size| sizes.values[input.id.index].is_some();
            let value = match derivation {
                Some(from) if from.inputs.iter().all(is_set) => Some(sizes.evaluate(from)?),
                Some(_) => None,
                None => given(index),
            };
            if let Some(value) = value.filter(|&value| value > size.bound) {
                return Err(Error::invalid(format_args!(
                    "size {index} is {value}, above its bound of {}",
                    size.bound
                )));
            }
            sizes.values[index] = value;
        }
        Ok(sizes)
    }

    pub(super) fn get(&self, size: Size) -> usize {
        self.by_index(size.id.index)
    }

    pub(super) fn evaluate<T>(&self, dynamic: &Dynamic<T>) -> Result<T> {
        dynamic.evaluate(|size| self.get(size))
    }

    pub(super) fn dims_of(&self, array: usize) -> SmallVec<[usize; 4]> {
        let Array { shape, sizes, .. } = &self.program.arrays[array];
        let mut dims = SmallVec::from_slice(shape.dims());
        sizes.iter().for_each(|&(dimension, size)| dims[dimension] = self.by_index(size));
        dims
    }

    pub(super) fn bytes_of(&self, array: usize) -> usize {
        let shape = &self.program.arrays[array].shape;
        if shape.is_static() || shape.byte_size() == 0 {
            return shape.byte_size();
        }
        self.dims_of(array).iter().product::<usize>() * shape.element_type().byte_size()
    }

    /// The static shape of a buffer that was declared as `shape`, and has these arrays.
    pub(super) fn shape_of(&self, shape: &Shape, arrays: &[usize]) -> Result<Shape> {
        if shape.is_static() {
            return Ok(shape.clone());
        }
        let sizes = arrays.iter().flat_map(|&array| &self.program.arrays[array].sizes);
        let sizes: SmallVec<[_; 4]> = sizes.map(|&(_, size)| self.by_index(size)).collect();
        shape.with_sizes(&sizes)
    }

    pub(super) fn by_index(&self, size: usize) -> usize {
        self.values[size].expect("building refuses the use of a size that may be unset")
    }
}
