//! A value being filled in pinned memory.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use se_memory::{Device, DeviceBuffer, PinnedBuffer, Stream};
use smallvec::SmallVec;
use xla_literal::{ArrayShape, Literal, NativeType, Shape};

use super::{SMALL_LEAF_BYTES, check_compatible};
use crate::data::{leaf_of, typed_leaf_of};
use crate::{DeviceValue, Result};

/// What kernels may assume of any leaf's address.
const LEAF_ALIGNMENT: usize = 256;

/// Pooled pinned memory with a shape, to fill in place and upload without a further host copy.
///
/// A leaf starts out with zeros or an earlier value's bytes, so set all of it. One that is never
/// asked for is uploaded as zeros.
pub struct Staging {
    shape: Shape,
    memory: PinnedBuffer<u8>,
    places: SmallVec<[Place; 2]>,
    /// The small leaves lie in this many bytes at the front.
    packed_bytes: usize,
}

#[derive(Clone, Default)]
struct Place {
    bytes: Range<usize>,
    is_filled: bool,
}

fn is_small(leaf: &ArrayShape) -> bool {
    leaf.byte_size() <= SMALL_LEAF_BYTES
}

impl Staging {
    /// Takes memory for a value of this shape from the device's pinned pool.
    ///
    /// # Errors
    /// Those of [`Device::allocate_pinned`].
    pub fn new(device: &Device, shape: &Shape) -> Result<Self> {
        Self::for_leaves(device, shape, |_| true)
    }

    /// Leaves that are not `wanted` get no place.
    fn for_leaves(
        device: &Device,
        shape: &Shape,
        wanted: impl Fn(&ArrayShape) -> bool,
    ) -> Result<Self> {
        let mut places: SmallVec<[Place; 2]> =
            SmallVec::from_elem(Place::default(), shape.leaves().len());
        let mut end = 0usize;
        let mut lay_out = |small: bool| {
            for (leaf, place) in shape.leaves().zip(&mut places) {
                if is_small(leaf) == small && wanted(leaf) {
                    // Saturating leads to a request that the pool refuses.
                    let start = if leaf.byte_size() == 0 {
                        end
                    } else {
                        end.checked_next_multiple_of(LEAF_ALIGNMENT).unwrap_or(end)
                    };
                    end = start.saturating_add(leaf.byte_size());
                    place.bytes = start..end;
                }
            }
            end
        };
        let (packed_bytes, bytes) = (lay_out(true), lay_out(false));
        Ok(Self {
            shape: shape.clone(),
            memory: device.allocate_pinned(bytes)?,
            places,
            packed_bytes,
        })
    }

    /// The shape that the value will have on the device.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// One leaf to fill, in layout order. An array is its own leaf 0.
    ///
    /// # Errors
    /// `OutOfRange` if there is no such leaf, and `InvalidArgument` if its elements are not `T`.
    pub fn leaf_mut<T: NativeType>(&mut self, index: usize) -> Result<&mut [T]> {
        typed_leaf_of::<T>(&self.shape, index)?;
        let bytes = self.leaf_bytes_mut(index)?;
        Ok(if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) })
    }

    /// One leaf to fill, as bytes.
    ///
    /// # Errors
    /// `OutOfRange` if there is no such leaf.
    pub fn leaf_bytes_mut(&mut self, index: usize) -> Result<&mut [u8]> {
        leaf_of(&self.shape, index)?;
        let place = &mut self.places[index];
        place.is_filled = true;
        Ok(&mut self.memory.overwrite()?[place.bytes.clone()])
    }

    /// Fills every leaf from a literal, changing its layout on the way if need be.
    ///
    /// # Errors
    /// `InvalidArgument` unless the two shapes are compatible.
    pub fn fill_from(&mut self, literal: &Literal) -> Result<()> {
        check_compatible(literal.shape(), &self.shape)?;
        let shape = self.shape.clone();
        for (index, ((from, bytes), to)) in literal.leaves().zip(shape.leaves()).enumerate() {
            if !self.places[index].bytes.is_empty() {
                xla_literal::relayout(bytes, from, self.leaf_bytes_mut(index)?, to.layout())?;
            }
        }
        Ok(())
    }

    /// Queues the upload and returns at once. All leaves of up to 64 KiB go in one copy and share a
    /// block of device memory.
    ///
    /// # Errors
    /// Those of [`Stream::allocate`] and [`Stream::copy`]. The staging can then be uploaded again.
    pub fn upload(&mut self, stream: &Stream) -> Result<DeviceValue> {
        self.upload_with(stream, |staging, index| {
            staging.upload_bytes(stream, staging.places[index].bytes.clone())
        })
    }

    fn upload_with(
        &mut self,
        stream: &Stream,
        mut upload_large: impl FnMut(&Self, usize) -> Result<DeviceBuffer<u8>>,
    ) -> Result<DeviceValue> {
        for index in 0..self.places.len() {
            if !self.places[index].is_filled {
                self.leaf_bytes_mut(index)?.fill(0);
            }
        }
        let mut packed = Some((0, self.upload_bytes(stream, 0..self.packed_bytes)?));
        let mut leaves = SmallVec::<[_; 2]>::new();
        for (index, (leaf, Place { bytes, .. })) in
            self.shape.leaves().zip(&self.places).enumerate()
        {
            let buffer = match packed.take_if(|_| is_small(leaf) && !bytes.is_empty()) {
                Some((start, mut rest)) => {
                    let mut part = if bytes.start == start {
                        rest
                    } else {
                        rest.split_off(bytes.start - start)?
                    };
                    if part.len() > bytes.len() {
                        packed = Some((bytes.end, part.split_off(bytes.len())?));
                    }
                    part
                }
                None if is_small(leaf) => stream.allocate(0)?,
                None => upload_large(self, index)?,
            };
            leaves.push(Arc::new(buffer));
        }
        DeviceValue::from_leaves(self.shape.clone(), leaves)
    }

    fn upload_bytes(&self, stream: &Stream, bytes: Range<usize>) -> Result<DeviceBuffer<u8>> {
        let mut buffer = stream.allocate(bytes.len())?;
        stream.copy(self.memory.view(bytes)?, &mut buffer)?;
        Ok(buffer)
    }

    /// Uploads a literal of any size: large leaves are staged in chunks, not whole.
    pub(super) fn upload_literal(
        stream: &Stream,
        literal: &Literal,
        shape: &Shape,
    ) -> Result<DeviceValue> {
        check_compatible(literal.shape(), shape)?;
        let device = stream.device();
        let mut sources = literal.leaves().zip(shape.leaves());
        let small_bytes: usize = shape
            .leaves()
            .filter(|leaf| is_small(leaf))
            .map(|leaf| leaf.byte_size().next_multiple_of(LEAF_ALIGNMENT))
            .sum();
        if small_bytes > device.pinned_allocator().limit() / 2 {
            let leaves = sources.map(|(from, to)| upload_leaf(stream, from, to).map(Arc::new));
            return DeviceValue::from_leaves(shape.clone(), leaves.collect::<Result<Vec<_>>>()?);
        }
        let mut staging = Self::for_leaves(device, shape, is_small)?;
        staging.fill_from(literal)?;
        let mut next = 0;
        staging.upload_with(stream, |_, index| {
            let (from, to) =
                sources.nth(index - next).expect("compatible shapes have the same leaves");
            next = index + 1;
            upload_leaf(stream, from, to)
        })
    }
}

fn upload_leaf(
    stream: &Stream,
    (from, bytes): (&ArrayShape, &[u8]),
    to: &ArrayShape,
) -> Result<DeviceBuffer<u8>> {
    if from == to {
        return Ok(stream.upload(bytes)?);
    }
    let mut reordered = Literal::zeros(&to.clone().into())?;
    xla_literal::relayout(bytes, from, reordered.as_bytes_mut()?, to.layout())?;
    Ok(stream.upload(reordered.as_bytes()?)?)
}

impl fmt::Debug for Staging {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Staging({})", self.shape)
    }
}
