//! An array's bytes, aligned for its element type.

use bytemuck::{Pod, allocation::try_cast_vec, cast_slice, cast_slice_mut};

use crate::{ArrayShape, Code, Error, NativeType, Result};

/// A vector of words as wide as the element type's alignment, so that a caller's `Vec<T>` can
/// move in and out without a copy.
#[derive(Clone)]
pub(super) enum Storage {
    Align1(Vec<u8>),
    Align2(Vec<u16>),
    Align4(Vec<u32>),
    Align8(Vec<u64>),
}

macro_rules! with_words {
    ($storage:expr, $words:ident => $body:expr) => {
        match $storage {
            Storage::Align1($words) => $body,
            Storage::Align2($words) => $body,
            Storage::Align4($words) => $body,
            Storage::Align8($words) => $body,
        }
    };
}

impl Storage {
    pub fn zeros(shape: &ArrayShape) -> Result<Self> {
        let bytes = shape.byte_size();
        Ok(match shape.element_type().word_size() {
            1 => Self::Align1(zeroed_vec(bytes)?),
            2 => Self::Align2(zeroed_vec(bytes / 2)?),
            4 => Self::Align4(zeroed_vec(bytes / 4)?),
            _ => Self::Align8(zeroed_vec(bytes / 8)?),
        })
    }

    pub fn from_vec<T: NativeType>(values: Vec<T>) -> Self {
        match T::ELEMENT_TYPE.word_size() {
            1 => Self::Align1(recast(values)),
            2 => Self::Align2(recast(values)),
            4 => Self::Align4(recast(values)),
            _ => Self::Align8(recast(values)),
        }
    }

    pub fn into_vec<T: NativeType>(self) -> Vec<T> {
        with_words!(self, words => recast(words))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        with_words!(self, words => cast_slice(words))
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        with_words!(self, words => cast_slice_mut(words))
    }
}

/// Copies only if the capacity is not a whole number of `B`, as for an odd one of complex parts.
fn recast<A: Pod, B: Pod>(values: Vec<A>) -> Vec<B> {
    try_cast_vec(values).unwrap_or_else(|(_, values)| bytemuck::pod_collect_to_vec(&values))
}

/// Zeroed memory from the allocator, whose pages cost nothing until they are written.
pub(crate) fn zeroed_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| {
        let bytes = len.saturating_mul(size_of::<T>());
        Error::new(
            Code::ResourceExhausted,
            format!("could not allocate {bytes} bytes of host memory"),
        )
    })
}
