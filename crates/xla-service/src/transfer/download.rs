//! A value on its way to pinned memory.

use std::fmt;
use std::sync::Weak;

use se_base::sync::thread::ThreadId;
use se_memory::{PinnedBuffer, Stream, View};
use smallvec::SmallVec;
use xla_literal::{Literal, NativeType, Shape};

use super::{SMALL_LEAF_BYTES, transferred_shape};
use crate::data::{leaf_of, typed_leaf_of};
use crate::{DeviceValue, Error, Result};

/// A larger value is downloaded in pieces, so that it leaves little memory pinned.
const MAX_STAGED_BYTES: usize = 4 << 20;

/// A device value copied to pooled pinned memory, where it can be read in place.
///
/// Reading waits for the copy and not for later work on its stream. It owns its memory, so it can be
/// dropped or forgotten at any time.
pub struct Download {
    shape: Shape,
    leaves: SmallVec<[PinnedBuffer<u8>; 1]>,
    /// Dropped after the memory.
    _taken: Option<Taken>,
}

/// The outfeed that a download was taken from, whose producers may be waiting for its memory.
#[doc(hidden)]
pub trait DownloadSource: Send + Sync {
    /// Says that an item that `taker` took has been freed.
    fn release(&self, taker: ThreadId);
}

struct Taken(Weak<dyn DownloadSource>, ThreadId);

impl Drop for Taken {
    fn drop(&mut self) {
        self.0.upgrade().inspect(|source| source.release(self.1));
    }
}

impl Download {
    /// Queues the copy and returns at once.
    ///
    /// # Errors
    /// Those of [`Stream::download_pinned`].
    pub fn start(stream: &Stream, value: &DeviceValue) -> Result<Self> {
        value.check_on(stream.device())?;
        let leaves = value.leaves().iter().map(|leaf| stream.download_pinned(&**leaf));
        Ok(Self {
            shape: value.shape().clone(),
            leaves: leaves.collect::<Result<_>>()?,
            _taken: None,
        })
    }

    /// [`Self::start`] for any async executor. It is pending where [`Stream::download_pinned_async`] is.
    ///
    /// # Errors
    /// As [`Self::start`].
    pub async fn start_async(stream: &Stream, value: &DeviceValue) -> Result<Self> {
        value.check_on(stream.device())?;
        let mut leaves = SmallVec::new();
        for leaf in value.leaves() {
            leaves.push(stream.download_pinned_async(&**leaf).await?);
        }
        Ok(Self { shape: value.shape().clone(), leaves, _taken: None })
    }

    /// [`Self::start`] for the elements of one array, in layout order.
    #[doc(hidden)]
    pub fn start_array<T: NativeType>(
        stream: &Stream,
        from: View<'_, T>,
        shape: &Shape,
    ) -> Result<Self> {
        let found = (T::ELEMENT_TYPE, from.len());
        if shape.as_array().is_none_or(|it| (it.element_type(), it.element_count()) != found) {
            let (element_type, len) = found;
            return Err(Error::invalid(format_args!(
                "{len} elements of {element_type} are no {shape}"
            )));
        }
        let leaves = SmallVec::from_buf([stream.download_pinned(from)?.into_bytes()]);
        Ok(Self { shape: shape.clone(), leaves, _taken: None })
    }

    /// Tells `source` once its memory is free.
    #[doc(hidden)]
    #[must_use]
    pub fn taken_from(self, source: Weak<dyn DownloadSource>, taker: ThreadId) -> Self {
        Self { _taken: Some(Taken(source, taker)), ..self }
    }

    /// The value's shape, with the layout that it had on the device.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Completes when the copy has, on any async executor. Reading then does not block.
    ///
    /// # Errors
    /// The failure of the copy or of the work that wrote the value.
    pub async fn ready(&self) -> Result<()> {
        for leaf in &self.leaves {
            leaf.ready().await?;
        }
        Ok(())
    }

    /// One leaf, in layout order. An array is its own leaf 0.
    ///
    /// # Errors
    /// As [`Self::leaf_bytes`], and `InvalidArgument` if its elements are not `T`.
    pub fn leaf<T: NativeType>(&self, index: usize) -> Result<&[T]> {
        typed_leaf_of::<T>(&self.shape, index)?;
        let bytes = self.leaf_bytes(index)?;
        Ok(if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) })
    }

    /// One leaf, as bytes.
    ///
    /// # Errors
    /// `OutOfRange` if there is no such leaf, or as [`Self::ready`].
    pub fn leaf_bytes(&self, index: usize) -> Result<&[u8]> {
        leaf_of(&self.shape, index)?;
        self.leaves[index].as_slice()
    }

    /// Copies the value out, in the device's layout.
    ///
    /// # Errors
    /// As [`Self::ready`], or `ResourceExhausted` if the host has no memory for it.
    pub fn to_literal(&self) -> Result<Literal> {
        self.to_literal_as(&self.shape)
    }

    /// Copies the value out, in the layout of `shape`.
    ///
    /// # Errors
    /// As [`Self::to_literal`], and `InvalidArgument` unless `shape` admits the value's sizes.
    pub fn to_literal_as(&self, shape: &Shape) -> Result<Literal> {
        let mut literal = Literal::zeros(&transferred_shape(&self.shape, shape)?)?;
        for (((to, bytes), from), leaf) in
            literal.leaves_mut().zip(self.shape.leaves()).zip(&self.leaves)
        {
            xla_literal::relayout(leaf.as_slice()?, from, bytes, to.layout())?;
        }
        Ok(literal)
    }

    /// Downloads a value of any size and waits for it: a large one is staged in chunks, not whole.
    pub(super) fn literal_of(
        stream: &Stream,
        value: &DeviceValue,
        shape: &Shape,
    ) -> Result<Literal> {
        let shape = &transferred_shape(value.shape(), shape)?;
        value.check_on(stream.device())?;
        // The pool rounds each leaf up, which counts when there are very many.
        let staged: usize =
            value.leaves().iter().map(|leaf| leaf.len().next_multiple_of(4096)).sum();
        let reorders = shape != value.shape();
        let is_small = value.leaves().iter().all(|leaf| leaf.len() <= SMALL_LEAF_BYTES);
        let most = MAX_STAGED_BYTES.min(stream.device().download_allocator().limit() / 4);
        if (is_small || reorders) && staged <= most {
            return Self::start(stream, value)?.to_literal_as(shape);
        }
        let mut literal = Literal::zeros(value.shape())?;
        for ((_, bytes), leaf) in literal.leaves_mut().zip(value.leaves()) {
            stream.read(&**leaf, bytes)?;
        }
        Ok(if reorders { literal.relayout(shape)? } else { literal })
    }
}

impl fmt::Debug for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Download({})", self.shape)
    }
}
