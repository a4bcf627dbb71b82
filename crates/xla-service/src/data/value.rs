//! A shaped value in device memory.

use std::fmt;
use std::sync::{Arc, LazyLock};

use se_memory::{Device, DeviceAddress, DeviceBuffer, Rejected, Stream, View, ViewMut};
use smallvec::SmallVec;
use xla_literal::{ArrayShape, NativeType, Shape};

use crate::{Code, Error, Result};

type Leaves = SmallVec<[Arc<DeviceBuffer<u8>>; 1]>;

/// An array, tuple or token on one device: a shape, and a buffer for each of its arrays.
///
/// Arrays are its *leaves*, numbered depth first. Clones and elements share them without copying, and
/// each is freed with its last owner. Only a leaf that is not shared can be written.
#[derive(Clone)]
pub struct DeviceValue {
    shape: Shape,
    leaves: Leaves,
}

pub(crate) fn leaf_of(shape: &Shape, index: usize) -> Result<&ArrayShape> {
    shape.leaves().nth(index).ok_or_else(|| {
        let message =
            format!("there is no leaf {index} among the {} of {shape}", shape.leaves().len());
        Error::new(Code::OutOfRange, message)
    })
}

pub(crate) fn typed_leaf_of<T: NativeType>(shape: &Shape, index: usize) -> Result<&ArrayShape> {
    match leaf_of(shape, index)? {
        leaf if leaf.element_type() == T::ELEMENT_TYPE => Ok(leaf),
        leaf => Err(Error::invalid(format_args!(
            "leaf {index} is {leaf}, not an array of {}",
            T::ELEMENT_TYPE
        ))),
    }
}

pub(crate) fn empty_tuple() -> Shape {
    static EMPTY: LazyLock<Shape> =
        LazyLock::new(|| Shape::tuple([]).expect("an empty tuple passes no limit"));
    EMPTY.clone()
}

impl DeviceValue {
    /// The empty tuple, which is the result of an executable that has none.
    pub fn unit() -> Self {
        Self { shape: empty_tuple(), leaves: Leaves::new() }
    }

    /// Allocates every leaf in stream order. None can be read until it has been written.
    ///
    /// # Errors
    /// `InvalidArgument` for a dynamic shape, `ResourceExhausted` with the size and the device, or the
    /// driver's error.
    pub fn allocate(stream: &Stream, shape: &Shape) -> Result<Self> {
        shape.check_static()?;
        let allocate = |leaf: &ArrayShape| {
            let refused = |error: Error| {
                error.context(format_args!("allocating {leaf} on {}", stream.device()))
            };
            stream.allocate(leaf.byte_size()).map(Arc::new).map_err(refused)
        };
        Ok(Self {
            shape: shape.clone(),
            leaves: shape.leaves().map(allocate).collect::<Result<_>>()?,
        })
    }

    /// Gives a buffer row-major dimensions.
    ///
    /// # Errors
    /// `InvalidArgument` unless they match its length and it is aligned to the size of an element. It
    /// is handed back.
    pub fn from_buffer<T: NativeType>(
        buffer: DeviceBuffer<T>,
        dims: &[usize],
    ) -> Result<Self, Rejected<DeviceBuffer<T>>> {
        let shape = ArrayShape::of::<T>(dims).and_then(|shape| {
            let (count, len) = (shape.element_count(), buffer.len());
            if count != len {
                let message = format!("{shape} has {count} elements, but the buffer has {len}");
                return Err(Error::invalid(message));
            }
            check_aligned(0, &shape, buffer.address()).map(|()| shape)
        });
        match shape {
            Ok(shape) => Ok(Self {
                shape: shape.into(),
                leaves: Leaves::from_buf([Arc::new(buffer.into_bytes())]),
            }),
            Err(error) => Err(Rejected::new(error, buffer)),
        }
    }

    /// Puts a shape on one buffer for each of its leaves.
    ///
    /// # Errors
    /// `InvalidArgument` if they differ from the leaves in number or size, one is not aligned to the size
    /// of its elements, they are on several devices, or the shape is dynamic.
    pub fn from_leaves(
        shape: Shape,
        leaves: impl IntoIterator<Item = Arc<DeviceBuffer<u8>>>,
    ) -> Result<Self> {
        shape.check_static()?;
        let leaves: Leaves = leaves.into_iter().collect();
        if !leaves.iter().map(|leaf| leaf.len()).eq(shape.leaves().map(ArrayShape::byte_size)) {
            let sizes: Vec<_> = leaves.iter().map(|leaf| leaf.len()).collect();
            return Err(Error::invalid(format_args!(
                "buffers of {sizes:?} bytes are not the leaves of {shape}"
            )));
        }
        for (index, (leaf, buffer)) in shape.leaves().zip(&leaves).enumerate() {
            check_aligned(index, leaf, buffer.address())?;
        }
        if let Some(stray) = leaves.iter().find(|leaf| leaf.device() != leaves[0].device()) {
            let (first, other) = (leaves[0].device(), stray.device());
            return Err(Error::invalid(format_args!(
                "one value cannot be on both {first} and {other}"
            )));
        }
        Ok(Self { shape, leaves })
    }

    /// A tuple of values. Nothing is copied.
    ///
    /// # Errors
    /// `InvalidArgument` if they are on several devices, or the error for a shape past its limits.
    pub fn tuple(elements: &[Self]) -> Result<Self> {
        let shape = Shape::tuple(elements.iter().map(|element| element.shape.clone()))?;
        Self::from_leaves(shape, elements.iter().flat_map(|element| element.leaves.iter().cloned()))
    }

    /// Its shape, which is static, with the layout that it has on the device.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Where it is. A value with no leaf belongs to no device.
    pub fn device(&self) -> Option<&Device> {
        self.leaves.first().map(|leaf| leaf.device())
    }

    /// A tuple's elements, which share its leaves.
    ///
    /// # Errors
    /// `InvalidArgument` if it is no tuple.
    pub fn elements(&self) -> Result<Vec<Self>> {
        let mut leaves = self.leaves.iter().cloned();
        let element = |shape: &Shape| Self {
            shape: shape.clone(),
            leaves: leaves.by_ref().take(shape.leaves().len()).collect(),
        };
        Ok(elements_of(&self.shape)?.iter().map(element).collect())
    }

    /// The bytes of every leaf.
    pub fn leaves(&self) -> &[Arc<DeviceBuffer<u8>>] {
        &self.leaves
    }

    /// Takes the value apart into its leaves.
    pub fn into_leaves(self) -> impl ExactSizeIterator<Item = Arc<DeviceBuffer<u8>>> {
        self.leaves.into_iter()
    }

    /// One leaf for reading, in layout order. An array is its own leaf 0.
    ///
    /// # Errors
    /// `OutOfRange` if there is no such leaf, and `InvalidArgument` if its elements are not `T`.
    pub fn leaf<T: NativeType>(&self, index: usize) -> Result<View<'_, T>> {
        typed_leaf_of::<T>(&self.shape, index)?;
        self.leaves[index].as_view().cast()
    }

    /// One leaf for writing.
    ///
    /// # Errors
    /// As [`Self::leaf`], and `FailedPrecondition` if it is shared: see [`Self::make_unique`].
    pub fn leaf_mut<T: NativeType>(&mut self, index: usize) -> Result<ViewMut<'_, T>> {
        typed_leaf_of::<T>(&self.shape, index)?;
        writable(index, &mut self.leaves[index])?.cast()
    }

    /// The bytes of every leaf for writing, so that one kernel can take several.
    ///
    /// # Errors
    /// `FailedPrecondition` if one is shared.
    pub fn leaves_mut(&mut self) -> Result<Vec<ViewMut<'_, u8>>> {
        self.leaves.iter_mut().enumerate().map(|(index, leaf)| writable(index, leaf)).collect()
    }

    /// Makes every leaf writable, by queueing a copy of each one that is shared.
    ///
    /// # Errors
    /// Those of [`Stream::allocate`] and [`Stream::copy`].
    pub fn make_unique(&mut self, stream: &Stream) -> Result<()> {
        for leaf in &mut self.leaves {
            if Arc::get_mut(leaf).is_none() {
                *leaf = copy_of(leaf, stream)?;
            }
        }
        Ok(())
    }

    /// Queues a copy of the whole value to the stream's device, which may be another one.
    ///
    /// # Errors
    /// Those of [`Stream::allocate`] and [`Stream::copy`].
    pub fn copy_to(&self, stream: &Stream) -> Result<Self> {
        let leaves = self.leaves.iter().map(|leaf| copy_of(leaf, stream)).collect::<Result<_>>()?;
        Ok(Self { shape: self.shape.clone(), leaves })
    }

    /// Refuses a stream of another device.
    pub(crate) fn check_on(&self, device: &Device) -> Result<()> {
        match self.device() {
            Some(own) if own != device => Err(Error::invalid(format_args!(
                "the value is on another device ({own}, not this {device})"
            ))),
            _ => Ok(()),
        }
    }
}

pub(super) fn elements_of(shape: &Shape) -> Result<&[Shape]> {
    shape.as_tuple().ok_or_else(|| Error::invalid(format_args!("{shape} is not a tuple")))
}

/// A kernel loads each element whole, and a misaligned load ruins a CUDA device.
fn check_aligned(index: usize, leaf: &ArrayShape, address: DeviceAddress) -> Result<()> {
    let alignment = leaf.element_type().byte_size();
    if leaf.byte_size() == 0 || address.get().is_multiple_of(alignment as u64) {
        return Ok(());
    }
    Err(Error::invalid(format_args!(
        "leaf {index} is {leaf}, but its memory at {address:?} is not aligned to {alignment} bytes"
    )))
}

fn writable(index: usize, leaf: &mut Arc<DeviceBuffer<u8>>) -> Result<ViewMut<'_, u8>> {
    Arc::get_mut(leaf).map(DeviceBuffer::as_view_mut).ok_or_else(|| {
        Error::new(
            Code::FailedPrecondition,
            format!("leaf {index} is shared, so it cannot be written"),
        )
    })
}

fn copy_of(leaf: &DeviceBuffer<u8>, stream: &Stream) -> Result<Arc<DeviceBuffer<u8>>> {
    let mut copy = stream.allocate(leaf.len())?;
    stream.copy(leaf, &mut copy)?;
    Ok(Arc::new(copy))
}

impl fmt::Debug for DeviceValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.device() {
            Some(device) => write!(f, "DeviceValue({} on {device})", self.shape),
            None => write!(f, "DeviceValue({})", self.shape),
        }
    }
}
