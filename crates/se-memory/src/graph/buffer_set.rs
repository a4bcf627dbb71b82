//! Listing the buffers inside a value.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use crate::storage::{Target, Use};
use crate::stream::Effect;
use crate::{Buffer, Space, TemporaryDeviceMemory};

/// A value whose buffers a [`Graph`](crate::Graph) can own or borrow.
///
/// | Value | Its buffers |
/// |---|---|
/// | A buffer or a temporary | Itself |
/// | A tuple, array, slice, `Vec`, `Option`, `Box`, `HashMap` or `BTreeMap` of sets, or `&mut` one | Those of its elements or values |
/// | `&set`, `Arc<set>` | The same, read-only |
/// | A struct | Those of the fields that [`buffer_set!`](crate::buffer_set) names |
pub trait BufferSet {
    /// Shows the visitor each buffer. Replays are quickest if the order is the same every time.
    fn visit<'a>(&'a mut self, visitor: &mut BufferVisitor<'a>);
}

/// A [`BufferSet`] that can also be lent read-only, by `&` or in an `Arc`.
pub trait SharedBufferSet {
    /// Shows the visitor each buffer as [read-only](BufferVisitor::read_only).
    fn visit_shared<'a>(&'a self, visitor: &mut BufferVisitor<'a>);
}

/// Makes a struct a [`BufferSet`] and a [`SharedBufferSet`], from the fields that hold its buffers.
///
/// ```
/// # use se_memory::{DeviceBuffer, buffer_set};
/// struct Layer<T> {
///     heads: u32,
///     query: DeviceBuffer<T>,
///     bias: Option<DeviceBuffer<T>>,
/// }
/// struct Model {
///     layers: Vec<Layer<f32>>,
/// }
///
/// buffer_set!(impl<T> Layer<T> { query, bias });
/// buffer_set!(Model { layers });
/// ```
#[macro_export]
macro_rules! buffer_set {
    (impl<$($param:ident $(: $bound:path)?),*> $name:ty { $($field:tt),+ $(,)? }) => {
        impl<$($param $(: $bound)?),*> $crate::BufferSet for $name {
            fn visit<'a>(&'a mut self, visitor: &mut $crate::BufferVisitor<'a>) {
                $($crate::BufferSet::visit(&mut self.$field, visitor);)+
            }
        }

        impl<$($param $(: $bound)?),*> $crate::SharedBufferSet for $name {
            fn visit_shared<'a>(&'a self, visitor: &mut $crate::BufferVisitor<'a>) {
                $($crate::SharedBufferSet::visit_shared(&self.$field, visitor);)+
            }
        }
    };
    ($name:ty { $($field:tt),+ $(,)? }) => {
        $crate::buffer_set!(impl<> $name { $($field),+ });
    };
}

/// Collects the buffers of a [`BufferSet`].
pub struct BufferVisitor<'a> {
    /// Where every buffer goes, unless they are being paired with effects.
    listed: Option<Vec<Target<'a>>>,
    effects: &'a [Effect],
    /// The first effect that has no buffer yet.
    next: usize,
    skips_unchanged: bool,
    pairs: Pairs<'a>,
}

/// What a replay does with each buffer that it has to look at, and the index of that buffer's effect.
#[derive(Default)]
pub(super) struct Pairs<'a> {
    pub(super) uses: Vec<Use<'a>>,
    pub(super) effects: Vec<usize>,
}

impl Pairs<'_> {
    /// Ends the borrows and keeps the allocations, which collecting into the same layout reuses.
    pub(super) fn emptied(mut self) -> Pairs<'static> {
        self.uses.clear();
        self.effects.clear();
        Pairs { uses: self.uses.into_iter().map_while(|_| None).collect(), effects: self.effects }
    }
}

impl<'a> BufferVisitor<'a> {
    /// Every buffer of a set.
    pub(super) fn list(set: &'a mut impl BufferSet) -> Vec<Target<'a>> {
        let (listed, pairs) = (Some(Vec::new()), Pairs::default());
        let mut visitor = Self { listed, effects: &[], next: 0, skips_unchanged: false, pairs };
        set.visit(&mut visitor);
        visitor.listed.unwrap_or_default()
    }

    /// Fills the empty `pairs`, or gives `None` unless the set shows a buffer for each effect in turn.
    pub(super) fn pair_up(
        set: &'a mut impl BufferSet,
        effects: &'a [Effect],
        skips_unchanged: bool,
        pairs: Pairs<'a>,
    ) -> Option<Pairs<'a>> {
        let mut visitor = Self { listed: None, effects, next: 0, skips_unchanged, pairs };
        set.visit(&mut visitor);
        (visitor.next == effects.len()).then_some(visitor.pairs)
    }

    #[inline]
    fn add(&mut self, target: Target<'a>) {
        match self.effects.get(self.next) {
            Some(effect) if self.skips_unchanged && effect.is_unchanged(target.storage()) => {
                self.next += 1;
            }
            effect => self.add_changed(effect, target),
        }
    }

    fn add_changed(&mut self, effect: Option<&'a Effect>, target: Target<'a>) {
        if let Some(listed) = &mut self.listed {
            listed.push(target);
        } else if let Some(effect) = effect.filter(|effect| effect.accepts(&target)) {
            self.pairs.uses.push(effect.use_of(target));
            self.pairs.effects.push(self.next);
            self.next += 1;
        }
    }

    /// Lists a buffer that the graph may read but not write.
    pub fn read_only<T, S: Space>(&mut self, buffer: &'a Buffer<T, S>) {
        self.add(Target::Read(&buffer.storage));
    }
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

impl<T, S: Space> SharedBufferSet for Buffer<T, S> {
    fn visit_shared<'a>(&'a self, visitor: &mut BufferVisitor<'a>) {
        visitor.read_only(self);
    }
}

impl<T> BufferSet for TemporaryDeviceMemory<T> {
    fn visit<'a>(&'a mut self, visitor: &mut BufferVisitor<'a>) {
        (**self).visit(visitor);
    }
}

impl<T> SharedBufferSet for TemporaryDeviceMemory<T> {
    fn visit_shared<'a>(&'a self, visitor: &mut BufferVisitor<'a>) {
        visitor.read_only(self);
    }
}

/// Each pointer needs `$needs` of its target, and visits it with `$visit`.
macro_rules! pointers {
    ($($pointer:ty: $needs:ident::$visit:ident),*) => {$(
        impl<B: $needs + ?Sized> BufferSet for $pointer {
            fn visit<'a>(&'a mut self, visitor: &mut BufferVisitor<'a>) {
                (**self).$visit(visitor);
            }
        }

        impl<B: SharedBufferSet + ?Sized> SharedBufferSet for $pointer {
            fn visit_shared<'a>(&'a self, visitor: &mut BufferVisitor<'a>) {
                (**self).visit_shared(visitor);
            }
        }
    )*};
}

pointers!(&mut B: BufferSet::visit, Box<B>: BufferSet::visit);
pointers!(&B: SharedBufferSet::visit_shared, Arc<B>: SharedBufferSet::visit_shared);

macro_rules! collection {
    ([$($params:tt)*] $collection:ty, $iter_mut:ident, $iter:ident) => {
        impl<B: BufferSet, $($params)*> BufferSet for $collection {
            fn visit<'a>(&'a mut self, visitor: &mut BufferVisitor<'a>) {
                self.$iter_mut().for_each(|set| set.visit(visitor));
            }
        }

        impl<B: SharedBufferSet, $($params)*> SharedBufferSet for $collection {
            fn visit_shared<'a>(&'a self, visitor: &mut BufferVisitor<'a>) {
                self.$iter().for_each(|set| set.visit_shared(visitor));
            }
        }
    };
}

collection!([] Option<B>, iter_mut, iter);
collection!([] Vec<B>, iter_mut, iter);
collection!([][B], iter_mut, iter);
collection!([const N: usize] [B; N], iter_mut, iter);
collection!([K] BTreeMap<K, B>, values_mut, values);
collection!([K, H] HashMap<K, B, H>, values_mut, values);

macro_rules! tuples {
    () => {
        impl BufferSet for () {
            fn visit<'a>(&'a mut self, _: &mut BufferVisitor<'a>) {}
        }

        impl SharedBufferSet for () {
            fn visit_shared<'a>(&'a self, _: &mut BufferVisitor<'a>) {}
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

        impl<$first: SharedBufferSet, $($rest: SharedBufferSet),*> SharedBufferSet for ($first, $($rest),*) {
            #[allow(non_snake_case)]
            fn visit_shared<'a>(&'a self, visitor: &mut BufferVisitor<'a>) {
                let ($first, $($rest),*) = self;
                $first.visit_shared(visitor);
                $($rest.visit_shared(visitor);)*
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);
