//! Borrowed ranges of a buffer.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use bytemuck::Pod;
use se_platform::{Code, DeviceAddress, Error, Result};

use super::{Buffer, OnDevice, Space, element_size};
use crate::storage::{Storage, check_elements};

/// A range of a [`Buffer`], borrowed for reading.
pub struct View<'a, T, S = OnDevice> {
    pub(crate) storage: &'a Storage,
    /// In bytes.
    pub(crate) range: Range<usize>,
    /// See [`DeviceBuffer::as_growing`](super::DeviceBuffer::as_growing).
    pub(crate) is_growing: bool,
    types: PhantomData<fn() -> (T, S)>,
}

/// A range of a [`Buffer`], borrowed for writing.
pub struct ViewMut<'a, T, S = OnDevice> {
    pub(crate) storage: &'a mut Storage,
    /// In bytes.
    pub(crate) range: Range<usize>,
    /// See [`DeviceBuffer::as_growing`](super::DeviceBuffer::as_growing).
    pub(crate) is_growing: bool,
    types: PhantomData<fn() -> (T, S)>,
}

macro_rules! view_methods {
    ($view:ident, $storage:ty) => {
        impl<'a, T: Pod, S: Space> $view<'a, T, S> {
            pub(crate) fn whole(storage: $storage) -> Self {
                Self { range: 0..storage.bytes, storage, is_growing: false, types: PhantomData }
            }

            /// How many elements it covers.
            pub fn len(&self) -> usize {
                self.range.len() / element_size::<T>()
            }

            /// Whether it covers none.
            pub fn is_empty(&self) -> bool {
                self.range.is_empty()
            }

            /// Where it starts.
            pub fn address(&self) -> DeviceAddress {
                self.storage.address.offset(self.range.start)
            }

            /// Narrows it to a range of its elements.
            ///
            /// # Errors
            /// `OutOfRange`, with the range and the length.
            pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
                let range = narrow(&self.range, range, element_size::<T>())?;
                Ok(Self { is_growing: self.is_growing && range.start == 0, range, ..self })
            }

            /// The same range as elements of another type.
            ///
            /// # Errors
            /// `InvalidArgument` if its size or alignment does not suit that type.
            pub fn cast<U: Pod>(self) -> Result<$view<'a, U, S>> {
                check_elements::<U>(self.address(), self.range.len())?;
                let Self { storage, range, is_growing, .. } = self;
                Ok($view { storage, range, is_growing, types: PhantomData })
            }
        }

        impl<T, S: Space> fmt::Debug for $view<'_, T, S> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                describe::<T, S>(f, stringify!($view), self.storage, &self.range)
            }
        }
    };
}

view_methods!(View, &'a Storage);
view_methods!(ViewMut, &'a mut Storage);

impl<T: Pod, S: Space> ViewMut<'_, T, S> {
    /// Borrows it for reading.
    pub fn as_view(&self) -> View<'_, T, S> {
        View {
            storage: self.storage,
            range: self.range.clone(),
            is_growing: self.is_growing,
            types: PhantomData,
        }
    }

    /// Borrows it for a shorter while, so that it can be passed and then used again.
    pub fn reborrow(&mut self) -> ViewMut<'_, T, S> {
        ViewMut {
            storage: self.storage,
            range: self.range.clone(),
            is_growing: self.is_growing,
            types: PhantomData,
        }
    }
}

impl<T, S> Clone for View<'_, T, S> {
    fn clone(&self) -> Self {
        Self { range: self.range.clone(), ..*self }
    }
}

impl<'a, T: Pod, S: Space> From<&'a Buffer<T, S>> for View<'a, T, S> {
    fn from(buffer: &'a Buffer<T, S>) -> Self {
        buffer.as_view()
    }
}

impl<'a, T: Pod, S: Space> From<&'a mut Buffer<T, S>> for ViewMut<'a, T, S> {
    fn from(buffer: &'a mut Buffer<T, S>) -> Self {
        buffer.as_view_mut()
    }
}

fn narrow(
    bytes: &Range<usize>,
    elements: impl RangeBounds<usize>,
    size: usize,
) -> Result<Range<usize>> {
    let len = bytes.len() / size;
    let start = match elements.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match elements.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    if start > end || end > len {
        let message = format!("elements {start}..{end} are not within a length of {len}");
        return Err(Error::new(Code::OutOfRange, message));
    }
    Ok(bytes.start + start * size..bytes.start + end * size)
}

pub(super) fn describe<T, S: Space>(
    f: &mut fmt::Formatter<'_>,
    noun: &str,
    storage: &Storage,
    bytes: &Range<usize>,
) -> fmt::Result {
    write!(
        f,
        "{}{noun}([{}; {}] at {:?} on {})",
        if S::PINNED { "Pinned" } else { "Device" },
        std::any::type_name::<T>(),
        bytes.len() / element_size::<T>(),
        storage.address.offset(bytes.start),
        storage.device,
    )
}
