//! Kernel arguments, and what each says about its buffer.

use std::fmt;

use bytemuck::Pod;
use se_platform::{Access, DeviceAddress, RawArguments, Value};
use smallvec::SmallVec;

use crate::storage::{Target, Use};
use crate::{DeviceBuffer, View, ViewMut};

/// One kernel argument, or several in order.
///
/// | Argument | The kernel |
/// |---|---|
/// | a number, a [`DeviceAddress`], or a struct in [`Value`] | receives a copy |
/// | `&buffer`, a [`View`] | reads it |
/// | `&mut buffer`, a [`ViewMut`] | reads and writes it |
/// | [`buffer.as_output()`](DeviceBuffer::as_output) | writes all of it, so it may be fresh |
/// | [`buffer.unordered()`](DeviceBuffer::unordered) | does what the caller has ordered by hand |
/// | [`Indirect`]`(any of these)` | reaches it through a pointer, and is not passed it |
/// | a tuple of up to 16, an array, a `Vec` or an [`ArgumentList`] | receives each |
///
/// `List` is for other takers of arguments, such as a program's steps, which have buffers of their own
/// and share the rest.
pub trait Arguments<'a, List = ArgumentList<'a>> {
    /// Adds the arguments to a list. A type of the caller's own can [push](ArgumentList::push) its
    /// fields.
    fn append_to(self, list: &mut List);
}

/// A list of [`Arguments`] that takes numbers and structs.
pub trait ValueList {
    /// Appends the bytes of one.
    fn push_value(&mut self, value: &[u8]);
}

impl ValueList for ArgumentList<'_> {
    fn push_value(&mut self, value: &[u8]) {
        self.push_bytes(value);
    }
}

/// Arguments gathered at run time. Up to 16 need no heap.
#[derive(Default)]
pub struct ArgumentList<'a> {
    pub(crate) raw: RawArguments,
    pub(crate) uses: SmallVec<[Use<'a>; 16]>,
    pub(crate) has_indirect_output: bool,
}

impl<'a> ArgumentList<'a> {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends one or more arguments.
    pub fn push(&mut self, arguments: impl Arguments<'a>) -> &mut Self {
        arguments.append_to(self);
        self
    }

    /// Appends a number or a struct whose type is not known until run time.
    pub fn push_bytes(&mut self, value: &[u8]) -> &mut Self {
        self.raw.push_value(value);
        self
    }

    /// The arguments as a kernel receives them.
    pub fn as_raw(&self) -> &RawArguments {
        &self.raw
    }

    fn push_memory(&mut self, usage: Use<'a>, bytes: usize, access: Access) {
        self.raw.push_memory(usage.address(), bytes, access);
        if usage.is_growing {
            self.raw.mark_last_growing();
        }
        self.uses.push(usage);
    }
}

impl fmt::Debug for ArgumentList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ArgumentList({} buffers)", self.uses.len())
    }
}

/// Memory that the work writes whole before reading any of it. A host kernel receives it zeroed.
#[derive(Debug)]
#[must_use = "it does nothing until it is passed to a launch"]
pub struct Output<'a, T>(ViewMut<'a, T>);

/// Memory that is kept alive for the work, but causes no wait and is not seen as written.
#[derive(Debug)]
#[must_use = "it does nothing until it is passed to a launch"]
pub struct Unordered<'a, T>(View<'a, T>);

/// Buffers that the work reaches through pointers: they are ordered and kept alive, but not passed.
///
/// A host kernel is not trusted to write an indirect output whole, so launching one refuses it.
#[derive(Debug)]
pub struct Indirect<A>(pub A);

impl<T: Pod> DeviceBuffer<T> {
    /// Passes the buffer as one that the work writes whole, which makes it readable.
    pub fn as_output(&mut self) -> Output<'_, T> {
        self.as_view_mut().into_output()
    }

    /// Passes the buffer without ordering, for a cache that kernels on several streams index.
    ///
    /// # Safety
    /// The caller orders this work by hand against whatever else touches the same elements, the
    /// write that first made the buffer readable included. A host kernel takes the whole range as one
    /// slice, so there nothing may write any of it meanwhile.
    pub unsafe fn unordered(&self) -> Unordered<'_, T> {
        Unordered(self.as_view())
    }
}

impl<'a, T: Pod> ViewMut<'a, T> {
    /// Passes the range as one that the work writes whole.
    pub fn into_output(self) -> Output<'a, T> {
        Output(self)
    }
}

impl<'a, T: Pod> View<'a, T> {
    /// Passes the range without ordering.
    ///
    /// # Safety
    /// As [`DeviceBuffer::unordered`].
    pub unsafe fn into_unordered(self) -> Unordered<'a, T> {
        Unordered(self)
    }
}

impl<'a, T: Pod> Arguments<'a> for View<'a, T> {
    fn append_to(self, list: &mut ArgumentList<'a>) {
        let bytes = self.range.len();
        let usage = Use::reading(Target::Read(self.storage), self.range);
        list.push_memory(Use { is_growing: self.is_growing, ..usage }, bytes, Access::Read);
    }
}

impl<'a, T: Pod> Arguments<'a> for ViewMut<'a, T> {
    fn append_to(self, list: &mut ArgumentList<'a>) {
        let bytes = self.range.len();
        let usage = Use::reading(Target::Write(self.storage), self.range);
        list.push_memory(Use { is_growing: self.is_growing, ..usage }, bytes, Access::ReadWrite);
    }
}

impl<'a, T: Pod> Arguments<'a> for Output<'a, T> {
    fn append_to(self, list: &mut ArgumentList<'a>) {
        let bytes = self.0.range.len();
        list.push_memory(Use::filling(self.0.storage, self.0.range), bytes, Access::Overwrite);
    }
}

impl<'a, T: Pod> Arguments<'a> for Unordered<'a, T> {
    fn append_to(self, list: &mut ArgumentList<'a>) {
        let bytes = self.0.range.len();
        let usage = Use::reading(Target::Unordered(self.0.storage), self.0.range);
        list.push_memory(Use { is_growing: self.0.is_growing, ..usage }, bytes, Access::ReadWrite);
    }
}

impl<'a, T: Pod> Arguments<'a> for &'a DeviceBuffer<T> {
    fn append_to(self, list: &mut ArgumentList<'a>) {
        self.as_view().append_to(list);
    }
}

impl<'a, T: Pod> Arguments<'a> for &'a mut DeviceBuffer<T> {
    fn append_to(self, list: &mut ArgumentList<'a>) {
        self.as_view_mut().append_to(list);
    }
}

impl<'a, A: Arguments<'a>> Arguments<'a> for Indirect<A> {
    fn append_to(self, list: &mut ArgumentList<'a>) {
        let mut declared = ArgumentList::new();
        declared.push(self.0);
        list.has_indirect_output |= declared.uses.iter().any(|usage| !usage.fills.is_empty());
        list.raw.extend_indirect(&declared.raw);
        list.uses.append(&mut declared.uses);
    }
}

impl<'a> Arguments<'a> for ArgumentList<'a> {
    fn append_to(mut self, list: &mut ArgumentList<'a>) {
        list.raw.extend_from(&self.raw);
        list.uses.append(&mut self.uses);
        list.has_indirect_output |= self.has_indirect_output;
    }
}

impl<'a, List, A: Arguments<'a, List>> Arguments<'a, List> for Vec<A> {
    fn append_to(self, list: &mut List) {
        self.into_iter().for_each(|argument| argument.append_to(list));
    }
}

impl<'a, List, A: Arguments<'a, List>, const N: usize> Arguments<'a, List> for [A; N] {
    fn append_to(self, list: &mut List) {
        self.into_iter().for_each(|argument| argument.append_to(list));
    }
}

impl<'a, List: ValueList, T: Pod> Arguments<'a, List> for Value<T> {
    fn append_to(self, list: &mut List) {
        list.push_value(bytemuck::bytes_of(&self.0));
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl<'a, List: ValueList> Arguments<'a, List> for $number {
            fn append_to(self, list: &mut List) {
                Value(self).append_to(list);
            }
        }
    )*};
}

numbers!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f32, f64);
numbers!(half::f16, half::bf16, DeviceAddress);

macro_rules! tuples {
    () => {
        impl<'a, List> Arguments<'a, List> for () {
            fn append_to(self, _: &mut List) {}
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<'a, List, $first: Arguments<'a, List>, $($rest: Arguments<'a, List>),*> Arguments<'a, List> for ($first, $($rest),*) {
            #[allow(non_snake_case)]
            fn append_to(self, list: &mut List) {
                let ($first, $($rest),*) = self;
                $first.append_to(list);
                $($rest.append_to(list);)*
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P);
