//! Listing the buffers inside a value.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::storage::Target;
use crate::{Buffer, Space, TemporaryDeviceMemory};

/// A value whose buffers a [`Graph`](crate::Graph) can own.
///
/// Buffers and tuples, arrays, `Vec`s and `Option`s of them are sets. A buffer in an `Arc` can be
/// shared with other graphs and streams, and is read-only. A struct lists its fields:
///
/// ```
/// # use se_memory::{BufferSet, BufferVisitor, DeviceBuffer};
/// # use std::sync::Arc;
/// struct Layer {
///     weights: Arc<Vec<DeviceBuffer<f32>>>,
///     cache: DeviceBuffer<f32>,
/// }
///
/// impl BufferSet for Layer {
///     fn visit<'a>(&'a mut self, visitor: &mut BufferVisitor<'a>) {
///         self.weights.iter().for_each(|weights| visitor.read_only(weights));
///         self.cache.visit(visitor);
///     }
/// }
/// ```
pub trait BufferSet {
    /// Shows the visitor each buffer, in the same order every time.
    fn visit<'a>(&'a mut self, visitor: &mut BufferVisitor<'a>);
}

/// Collects the buffers of a [`BufferSet`].
pub struct BufferVisitor<'a>(Targets<'a>);

/// Replaying a graph of up to this many buffers needs no heap.
pub(super) const INLINE_BUFFERS: usize = 16;

type Targets<'a> = SmallVec<[Target<'a>; INLINE_BUFFERS]>;

impl<'a> BufferVisitor<'a> {
    #[inline]
    pub(super) fn new() -> Self {
        Self(Targets::new())
    }

    /// Lends the list, which is too large to move for nothing.
    #[inline]
    pub(super) fn collect(&mut self, set: &'a mut impl BufferSet) -> &mut Targets<'a> {
        set.visit(self);
        &mut self.0
    }

    /// Lists a buffer that the graph may read but not write.
    pub fn read_only<T, S: Space>(&mut self, buffer: &'a Buffer<T, S>) {
        self.0.push(Target::Read(&buffer.storage));
    }
}

impl fmt::Debug for BufferVisitor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BufferVisitor({} buffers)", self.0.len())
    }
}

impl<T, S: Space> BufferSet for Buffer<T, S> {
    fn visit<'a>(&'a mut self, visitor: &mut BufferVisitor<'a>) {
        visitor.0.push(Target::Write(&mut self.storage));
    }
}

impl<T> BufferSet for TemporaryDeviceMemory<T> {
    fn visit<'a>(&'a mut self, visitor: &mut BufferVisitor<'a>) {
        (**self).visit(visitor);
    }
}

impl<T, S: Space> BufferSet for Arc<Buffer<T, S>> {
    fn visit<'a>(&'a mut self, visitor: &mut BufferVisitor<'a>) {
        visitor.read_only(self);
    }
}

impl<B: BufferSet> BufferSet for Option<B> {
    fn visit<'a>(&'a mut self, visitor: &mut BufferVisitor<'a>) {
        self.iter_mut().for_each(|set| set.visit(visitor));
    }
}

impl<B: BufferSet> BufferSet for Vec<B> {
    fn visit<'a>(&'a mut self, visitor: &mut BufferVisitor<'a>) {
        self.iter_mut().for_each(|set| set.visit(visitor));
    }
}

impl<B: BufferSet, const N: usize> BufferSet for [B; N] {
    fn visit<'a>(&'a mut self, visitor: &mut BufferVisitor<'a>) {
        self.iter_mut().for_each(|set| set.visit(visitor));
    }
}

macro_rules! tuples {
    () => {
        impl BufferSet for () {
            fn visit<'a>(&'a mut self, _: &mut BufferVisitor<'a>) {}
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<$first: BufferSet, $($rest: BufferSet),*> BufferSet for ($first, $($rest),*) {
            #[allow(non_snake_case)]
            fn visit<'a>(&'a mut self, visitor: &mut BufferVisitor<'a>) {
                let ($first, $($rest),*) = self;
                $first.visit(visitor);
                $($rest.visit(visitor);)*
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);
