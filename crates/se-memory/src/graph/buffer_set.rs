//! Listing the buffers inside a value.

use std::fmt;
use std::sync::Arc;

use se_platform::{Code, Error, Result};

use crate::storage::{Target, Use};
use crate::stream::Effect;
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
pub struct BufferVisitor<'a> {
    /// Before a capture, where each buffer is described.
    described: Option<&'a mut Vec<Effect>>,
    /// Afterwards, the effects that have no buffer yet. It stops at the first whose buffer is wrong.
    unpaired: &'a [Effect],
    has_mismatch: bool,
    uses: Vec<Use<'a>>,
}

impl<'a> BufferVisitor<'a> {
    /// An effect for each buffer of a set that is about to be captured.
    pub(super) fn describe(set: &mut impl BufferSet) -> Vec<Effect> {
        let mut effects = Vec::new();
        let described = Some(&mut effects);
        set.visit(&mut BufferVisitor {
            described,
            unpaired: &[],
            has_mismatch: false,
            uses: Vec::new(),
        });
        effects
    }

    /// Fills the empty `uses` with what a replay does with each buffer, which must be the very one
    /// that was captured.
    pub(super) fn pair_up(
        set: &'a mut impl BufferSet,
        effects: &'a [Effect],
        uses: Vec<Use<'a>>,
    ) -> Result<Vec<Use<'a>>> {
        let mut visitor = Self { described: None, unpaired: effects, has_mismatch: false, uses };
        set.visit(&mut visitor);
        match visitor.unpaired.iter().position(|effect| !effect.is_none()) {
            None => Ok(visitor.uses),
            Some(missing) => Err(not_captured(effects.len() - visitor.unpaired.len() + missing)),
        }
    }

    fn add(&mut self, target: Target<'a>) {
        if let Some(described) = &mut self.described {
            return described.push(Effect::none_on(target));
        }
        let ([effect, rest @ ..], false) = (self.unpaired, self.has_mismatch) else { return };
        if !effect.is_none() {
            match effect.use_of(target) {
                Some(usage) => self.uses.push(usage),
                None => return self.has_mismatch = true,
            }
        }
        self.unpaired = rest;
    }

    /// Lists a buffer that the graph may read but not write.
    pub fn read_only<T, S: Space>(&mut self, buffer: &'a Buffer<T, S>) {
        self.add(Target::Read(&buffer.storage));
    }
}

#[cold]
fn not_captured(index: usize) -> Error {
    let message = format!("buffer {index} of the graph is not the one that was captured");
    Error::new(Code::FailedPrecondition, message)
}

impl fmt::Debug for BufferVisitor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferVisitor").finish_non_exhaustive()
    }
}

impl<T, S: Space> BufferSet for Buffer<T, S> {
    fn visit<'a>(&'a mut self, visitor: &mut BufferVisitor<'a>) {
        visitor.add(Target::Write(&mut self.storage));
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
