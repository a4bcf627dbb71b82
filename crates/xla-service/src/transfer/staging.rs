//! A value being filled in pinned memory.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use se_base::block_on;
use se_memory::{DeviceBuffer, PinnedBuffer, PinnedWriter, Stream};
use smallvec::SmallVec;
use xla_literal::{Literal, NativeType, Shape};

use super::{SMALL_LEAF_BYTES, transferred_shape};
use crate::data::{leaf_of, typed_leaf_of};
use crate::{DeviceValue, Error, Result};

/// What kernels may assume of any leaf's address.
const LEAF_ALIGNMENT: usize = 256;

/// A value that is not staged whole packs this much of its small leaves, and sends its other leaves
/// in groups of about this size, two at a time.
const GROUP_BYTES: usize = 8 << 20;

/// A value's memory on the device, and pooled pinned memory to fill in place and upload without a
/// further host copy. Whatever is not written arrives as zeros.
///
/// A dynamic shape takes memory for its bounds, until [`Self::set_sizes`] says how much of it counts.
pub struct Staging {
    stream: Stream,
    shape: Shape,
    pinned: PinnedBuffer<u8>,
    /// Receives the front of `pinned`, where the small leaves lie, in one copy.
    packed: DeviceBuffer<u8>,
    leaves: SmallVec<[Leaf; 2]>,
}

#[derive(Default)]
struct Leaf {
    /// Its bytes in `pinned`. There are none if it is empty or goes through the stream's ring.
    staged: Range<usize>,
    /// Its device memory, unless it is packed.
    own: Option<DeviceBuffer<u8>>,
}

impl Staging {
    /// Takes memory for a value of this shape, which is to be uploaded on `stream`.
    ///
    /// # Errors
    /// Those of [`Stream::allocate`] and [`Device::allocate_pinned`](se_memory::Device::allocate_pinned).
    pub fn new(stream: &Stream, shape: &Shape) -> Result<Self> {
        block_on(Self::allocate(stream, shape, true))
    }

    /// Unless `is_whole`, only small leaves are staged, and only [`Self::upload_from`] may follow.
    #[doc(hidden)]
    pub async fn allocate(stream: &Stream, shape: &Shape, is_whole: bool) -> Result<Self> {
        let device = stream.device();
        let most = GROUP_BYTES.min(device.pinned_allocator().limit() / 4);
        let mut leaves: SmallVec<[Leaf; 2]> = shape.leaves().map(|_| Leaf::default()).collect();
        // The device has room for every leaf that is counted, so this cannot overflow.
        let mut end = 0usize;
        let after = |end: usize, bytes| {
            let start = end.next_multiple_of(LEAF_ALIGNMENT);
            start..start + bytes
        };
        for (leaf, array) in leaves.iter_mut().zip(shape.leaves()) {
            let bytes = array.byte_size();
            // A packed leaf that shrank would still be copied whole.
            let is_small = array.is_static() && (1..=SMALL_LEAF_BYTES).contains(&bytes);
            if is_small && (is_whole || end + bytes <= most) {
                leaf.staged = after(end, bytes);
                end = leaf.staged.end;
            } else {
                leaf.own = Some(stream.allocate_async(bytes).await?);
            }
        }
        let packed = stream.allocate_async(end).await?;
        for leaf in leaves.iter_mut().filter(|_| is_whole) {
            if let Some(own) = leaf.own.as_ref().filter(|own| !own.is_empty()) {
                leaf.staged = after(end, own.len());
                end = leaf.staged.end;
            }
        }
        let pinned = device.allocate_pinned_async(end).await?;
        Ok(Self { stream: stream.clone(), shape: shape.clone(), pinned, packed, leaves })
    }

    /// The shape that the value will have on the device.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Gives the dynamic dimensions their [sizes](Shape::with_sizes), once. Each leaf keeps as many of
    /// its first elements as the new shape has, so rows may be filled before their number is known.
    ///
    /// # Errors
    /// Those of [`Shape::with_sizes`]. Nothing has changed then.
    pub fn set_sizes(&mut self, sizes: &[usize]) -> Result<()> {
        self.shrink_to(self.shape.with_sizes(sizes)?)
    }

    fn shrink_to(&mut self, shape: Shape) -> Result<()> {
        for (Leaf { staged, own }, array) in self.leaves.iter_mut().zip(shape.leaves()) {
            if let Some(own) = own.as_mut().filter(|own| own.len() > array.byte_size()) {
                drop(own.split_off(array.byte_size())?);
                staged.end = staged.start + array.byte_size();
            }
        }
        self.shape = shape;
        Ok(())
    }

    /// One leaf to fill, in layout order. An array is its own leaf 0.
    ///
    /// What has not been written is zeroed first, which [`Self::leaf_writer`] saves.
    ///
    /// # Errors
    /// `OutOfRange` if there is no such leaf, and `InvalidArgument` if its elements are not `T`.
    pub fn leaf_mut<T: NativeType>(&mut self, index: usize) -> Result<&mut [T]> {
        typed_leaf_of::<T>(&self.shape, index)?;
        self.pinned.view_mut(self.leaves[index].staged.clone())?.cast()?.into_slice()
    }

    /// [`Self::leaf_mut`] as bytes.
    ///
    /// # Errors
    /// `OutOfRange` if there is no such leaf.
    pub fn leaf_bytes_mut(&mut self, index: usize) -> Result<&mut [u8]> {
        leaf_of(&self.shape, index)?;
        self.pinned.view_mut(self.leaves[index].staged.clone())?.into_slice()
    }

    /// Fills one leaf from its start, in layout order, in a single pass over the memory.
    ///
    /// # Errors
    /// As [`Self::leaf_mut`].
    pub fn leaf_writer<T: NativeType>(&mut self, index: usize) -> Result<PinnedWriter<'_, T>> {
        typed_leaf_of::<T>(&self.shape, index)?;
        self.pinned.view_mut(self.leaves[index].staged.clone())?.cast()?.into_writer()
    }

    /// Fills every leaf from a literal, changing its layout on the way if need be. A dynamic dimension
    /// takes the literal's size.
    ///
    /// # Errors
    /// `InvalidArgument` unless the shape admits the literal's sizes.
    pub fn fill_from(&mut self, literal: &Literal) -> Result<()> {
        self.shrink_to(transferred_shape(literal.shape(), &self.shape)?)?;
        let leaves = literal.leaves().zip(self.shape.leaves()).zip(&self.leaves);
        for (((from, bytes), to), leaf) in leaves.filter(|(_, leaf)| !leaf.staged.is_empty()) {
            let staged = self.pinned.view_mut(leaf.staged.clone())?;
            if from == to {
                staged.into_writer()?.extend_from_slice(bytes)?;
            } else {
                xla_literal::relayout(bytes, from, staged.into_slice()?, to.layout())?;
            }
        }
        Ok(())
    }

    /// Queues the upload and returns at once. All leaves of up to 64 KiB go in one copy and share a
    /// block of device memory.
    ///
    /// # Errors
    /// `InvalidArgument` if a dynamic dimension has been given no size, or those of [`Stream::copy`].
    pub fn upload(self) -> Result<DeviceValue> {
        if !self.shape.is_static() {
            let shape = &self.shape;
            return Err(Error::invalid(format_args!(
                "{shape} has a dynamic dimension: call `set_sizes` before it is sent"
            )));
        }
        let Self { stream, shape, mut pinned, mut packed, leaves } = self;
        // This zeroes the padding, and whatever else was not written.
        pinned.as_mut_slice()?;
        stream.copy(pinned.view(..packed.len())?, &mut packed)?;
        let mut buffers = SmallVec::<[_; 2]>::new();
        // From the back, so that what is left of `packed` always starts at 0.
        let mut rest = Some(packed);
        for Leaf { staged, own } in leaves.into_iter().rev() {
            let buffer = match own {
                Some(own) if staged.is_empty() => own,
                Some(mut own) => stream.copy(pinned.view(staged)?, &mut own).map(|()| own)?,
                None => split_back(&mut rest, staged)?,
            };
            buffers.push(Arc::new(buffer));
        }
        DeviceValue::from_leaves(shape, buffers.into_iter().rev())
    }

    /// Fills it from a literal and queues the upload. Leaves that are not staged go through the
    /// stream's ring.
    #[doc(hidden)]
    pub async fn upload_from(mut self, literal: &Literal) -> Result<DeviceValue> {
        self.fill_from(literal)?;
        let (mut group_bytes, mut earlier_group) = (0, None);
        let leaves = literal.leaves().zip(self.shape.leaves()).zip(&mut self.leaves);
        for (((from, bytes), to), Leaf { staged, own }) in leaves {
            let Some(own) = own.as_mut().filter(|_| Range::is_empty(staged)) else { continue };
            // A ring bounds the staging of one leaf, and this bounds that of many.
            if group_bytes >= GROUP_BYTES {
                group_bytes = 0;
                if let Some(copied) = earlier_group.replace(self.stream.record_event()?) {
                    copied.await?;
                }
            }
            group_bytes += bytes.len();
            if from == to {
                self.stream.write_async(bytes, own).await?;
            } else {
                let mut reordered = Literal::zeros(&to.clone().into())?;
                xla_literal::relayout(bytes, from, reordered.as_bytes_mut()?, to.layout())?;
                self.stream.write_async(reordered.as_bytes()?, own).await?;
            }
        }
        self.upload()
    }

    /// Uploads a literal of any size, and leaves little memory pinned.
    pub(super) fn upload_literal(
        stream: &Stream,
        literal: &Literal,
        shape: &Shape,
    ) -> Result<DeviceValue> {
        let shape = &transferred_shape(literal.shape(), shape)?;
        block_on(async { Self::allocate(stream, shape, false).await?.upload_from(literal).await })
    }
}

/// Takes `bytes` out of a buffer, and drops the padding behind them.
fn split_back(
    rest: &mut Option<DeviceBuffer<u8>>,
    bytes: Range<usize>,
) -> Result<DeviceBuffer<u8>> {
    let mut front = rest.take().expect("only the first packed leaf starts at 0");
    if front.len() > bytes.end {
        drop(front.split_off(bytes.end)?);
    }
    if bytes.start == 0 {
        return Ok(front);
    }
    rest.insert(front).split_off(bytes.start)
}

impl fmt::Debug for Staging {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Staging({})", self.shape)
    }
}
