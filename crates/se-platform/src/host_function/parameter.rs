//! The types that a host kernel can take.

use bytemuck::Pod;

use self::sealed::{Kind, Sealed};
use crate::arguments::Argument;
use crate::{Access, DeviceAddress, Value};

/// A parameter of a host kernel: a number, a [`DeviceAddress`], a [`Value`], or a shared or mutable
/// slice of [`Pod`] elements.
pub trait HostParameter: Sealed {}

impl<T: Sealed> HostParameter for T {}

pub(super) mod sealed {
    use super::Argument;

    #[derive(Clone, Copy, Debug)]
    pub enum Kind {
        Value { bytes: usize },
        Slice { element_bytes: usize, alignment: usize, writes: bool },
    }

    pub trait Sealed {
        /// The same type, borrowed only for one call.
        type Borrowed<'call>;
        const KIND: Kind;

        /// # Safety
        /// The argument passed [`Kind::mismatch`], and its memory is lent for `'call`.
        unsafe fn fetch<'call>(argument: &Argument, spilled: &[u64]) -> Self::Borrowed<'call>;
    }
}

impl Kind {
    const fn slice_of<T>(writes: bool) -> Self {
        Self::Slice { element_bytes: size_of::<T>(), alignment: align_of::<T>(), writes }
    }

    /// Why the argument does not suit this parameter, if it does not.
    pub(super) fn mismatch(self, argument: &Argument) -> Option<String> {
        let given = argument.bytes;
        match (self, argument.access) {
            (Self::Value { bytes }, None) => (given != bytes)
                .then(|| format!("has {given} bytes, but the parameter has {bytes}")),
            (Self::Value { .. }, Some(_)) => Some("is memory, but the parameter is a value".into()),
            (Self::Slice { .. }, None) => Some("is a value, but the parameter is a slice".into()),
            (Self::Slice { writes: true, .. }, Some(Access::Read)) => {
                Some("is read-only, but the parameter is a mutable slice".into())
            }
            (Self::Slice { element_bytes, alignment, .. }, Some(_)) => {
                let fits = given.is_multiple_of(element_bytes)
                    && argument.word.is_multiple_of(alignment as u64);
                ((given > 0 || argument.is_growing) && !fits).then(|| {
                    format!(
                        "has {given} bytes at {:#x}, which is no run of {element_bytes}-byte \
                         elements aligned to {alignment}",
                        argument.word
                    )
                })
            }
        }
    }
}

fn elements<T>(argument: &Argument) -> *mut [T] {
    match argument.bytes {
        0 => std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0),
        bytes => std::ptr::slice_from_raw_parts_mut(
            DeviceAddress::new(argument.word).as_ptr().cast(),
            bytes / size_of::<T>(),
        ),
    }
}

impl<T: Pod> Sealed for &[T] {
    type Borrowed<'call> = &'call [T];
    const KIND: Kind = Kind::slice_of::<T>(false);

    unsafe fn fetch<'call>(argument: &Argument, _: &[u64]) -> &'call [T] {
        // SAFETY: size and alignment were checked, any bytes are a `T`, and nothing writes them.
        unsafe { &*elements(argument) }
    }
}

impl<T: Pod> Sealed for &mut [T] {
    type Borrowed<'call> = &'call mut [T];
    const KIND: Kind = Kind::slice_of::<T>(true);

    unsafe fn fetch<'call>(argument: &Argument, _: &[u64]) -> &'call mut [T] {
        // SAFETY: as for a shared slice, and written memory is lent to this argument alone.
        unsafe { &mut *elements(argument) }
    }
}

impl<T: Pod> Sealed for Value<T> {
    type Borrowed<'call> = Self;
    const KIND: Kind = Kind::Value { bytes: size_of::<T>() };

    unsafe fn fetch<'call>(argument: &Argument, spilled: &[u64]) -> Self::Borrowed<'call> {
        Value(bytemuck::pod_read_unaligned(argument.parameter(spilled)))
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Sealed for $number {
            type Borrowed<'call> = Self;
            const KIND: Kind = Value::<Self>::KIND;

            unsafe fn fetch<'call>(argument: &Argument, spilled: &[u64]) -> Self::Borrowed<'call> {
                bytemuck::pod_read_unaligned(argument.parameter(spilled))
            }
        }
    )*};
}

numbers!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f32, f64);
numbers!(half::f16, half::bf16, DeviceAddress);
