//! Depth-first walks over a literal's arrays.

use std::{fmt, iter::FusedIterator, slice};

use smallvec::{SmallVec, smallvec};

use super::{Data, Literal};
use crate::{ArrayShape, Shape};

/// Tuples nested no deeper than this are walked without allocating.
const INLINE_DEPTH: usize = 6;

macro_rules! leaf_iterator {
    ($(#[$doc:meta])* $name:ident, $iter:ident, $level:ident, $bytes:ident $(, $mutable:tt)?) => {
        $(#[$doc])*
        pub struct $name<'a> {
            /// The unvisited siblings at each level, the outermost first.
            levels: SmallVec<[slice::$iter<'a, Literal>; INLINE_DEPTH]>,
            remaining: usize,
        }

        impl<'a> $name<'a> {
            #[inline]
            pub(super) fn new(root: &'a $($mutable)? Literal) -> Self {
                let remaining = root.shape.leaves().len();
                Self { levels: smallvec![slice::$level(root).into_iter()], remaining }
            }
        }

        impl<'a> Iterator for $name<'a> {
            type Item = (&'a ArrayShape, &'a $($mutable)? [u8]);

            #[inline]
            fn next(&mut self) -> Option<Self::Item> {
                loop {
                    match self.levels.last_mut()?.next() {
                        Some(Literal { shape: Shape::Array(shape), data: Data::Array(storage) }) => {
                            self.remaining -= 1;
                            return Some((shape, storage.$bytes()));
                        }
                        Some(Literal { data: Data::Tuple(elements), .. }) => {
                            self.levels.push(elements.into_iter());
                        }
                        Some(_) => {}
                        None => drop(self.levels.pop()),
                    }
                }
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                (self.remaining, Some(self.remaining))
            }
        }

        impl ExactSizeIterator for $name<'_> {}
        impl FusedIterator for $name<'_> {}

        impl fmt::Debug for $name<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).field("remaining", &self.remaining).finish()
            }
        }
    };
}

leaf_iterator! {
    /// The iterator of [`Literal::leaves`].
    #[derive(Clone)]
    Leaves, Iter, from_ref, bytes
}

leaf_iterator! {
    /// The iterator of [`Literal::leaves_mut`].
    LeavesMut, IterMut, from_mut, bytes_mut, mut
}
