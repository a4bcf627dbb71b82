//! The shape of a tuple.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use super::{ArrayShape, MAX_SIZE, Shape};
use crate::{
    Result,
    error::{check_limit, invalid_shape},
    limits::{MAX_DEPTH, MAX_NODES},
};

/// The elements of a [`Shape::Tuple`], within the [limits](crate#limits) on nesting and size.
#[derive(Clone)]
pub struct TupleShape(Arc<Parts>);

struct Parts {
    elements: Box<[Shape]>,
    /// Flattened once, so that walking the arrays needs no stack.
    leaves: Box<[ArrayShape]>,
    leaf_bytes: usize,
    is_static: bool,
    depth: usize,
    nodes: usize,
}

impl TupleShape {
    pub(super) fn new(shapes: impl IntoIterator<Item = Shape>) -> Result<Self> {
        let (mut elements, mut depth, mut nodes, mut leaf_bytes) = (Vec::new(), 1, 0, 0);
        for shape in shapes {
            nodes += 1;
            if let Shape::Tuple(inner) = &shape {
                depth = depth.max(inner.0.depth + 1);
                nodes += inner.0.nodes;
            }
            check_nesting(depth, nodes)?;
            leaf_bytes += shape.leaf_bytes();
            if leaf_bytes > MAX_SIZE {
                return Err(invalid_shape(format!(
                    "the size of a tuple's arrays overflows: at most {MAX_SIZE} bytes are possible"
                )));
            }
            elements.push(shape);
        }
        let leaves = elements.iter().flat_map(Shape::leaves).cloned().collect();
        let (is_static, elements) = (elements.iter().all(Shape::is_static), elements.into());
        Ok(Self(Arc::new(Parts { elements, leaves, leaf_bytes, is_static, depth, nodes })))
    }

    /// The direct elements, in order.
    #[inline]
    pub fn elements(&self) -> &[Shape] {
        &self.0.elements
    }

    #[inline]
    pub(super) fn leaves(&self) -> &[ArrayShape] {
        &self.0.leaves
    }

    #[inline]
    pub(super) fn leaf_bytes(&self) -> usize {
        self.0.leaf_bytes
    }

    #[inline]
    pub(super) fn is_static(&self) -> bool {
        self.0.is_static
    }

    pub(super) fn is_compatible(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.elements(), other.elements());
        Arc::ptr_eq(&self.0, &other.0)
            || (ours.len() == theirs.len()
                && ours.iter().zip(theirs).all(|(a, b)| a.is_compatible(b)))
    }
}

/// Decoders call this on the way down, before they recurse or allocate.
pub(crate) fn check_nesting(depth: usize, nodes: usize) -> Result<()> {
    check_limit("the nesting depth of tuples", depth as u64, MAX_DEPTH as u64)?;
    check_limit("the number of values in a tuple", nodes as u64, MAX_NODES as u64)
}

impl PartialEq for TupleShape {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.elements() == other.elements()
    }
}

impl Eq for TupleShape {}

impl Hash for TupleShape {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.elements().hash(state);
    }
}
