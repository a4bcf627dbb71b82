//! An item of an infeed.

use std::fmt;
use std::ops::{Deref, DerefMut};

use xla_literal::Shape;
use xla_service::DeviceValue;

use crate::queue::{Direction, Hold, Item};
use crate::{Error, Result};

/// One infeed item on the device, used as the [`DeviceValue`] that it dereferences to.
pub struct InfeedBuffer {
    pub(super) value: DeviceValue,
    /// Bytes that were sent without a shape take on whichever one is expected, if the sizes agree.
    pub(super) is_raw: bool,
    /// Set when it is taken.
    pub(super) hold: Option<Hold<Self>>,
}

impl InfeedBuffer {
    pub(super) fn new(value: DeviceValue) -> Self {
        Self { value, is_raw: false, hold: None }
    }

    /// Lets go of the item, as dropping it does. Work that is queued on it may go on using it.
    pub fn done(self) {}

    /// Keeps the item as a plain value. Producers that lack memory no longer wait for it.
    pub fn into_value(self) -> DeviceValue {
        self.value
    }
}

impl Deref for InfeedBuffer {
    type Target = DeviceValue;

    fn deref(&self) -> &DeviceValue {
        &self.value
    }
}

impl DerefMut for InfeedBuffer {
    fn deref_mut(&mut self) -> &mut DeviceValue {
        &mut self.value
    }
}

impl Item for InfeedBuffer {
    const DIRECTION: Direction = Direction::Infeed;

    fn shape(&self) -> &Shape {
        self.value.shape()
    }

    fn check_suits(&self, expected: &Shape) -> Result<()> {
        if self.is_raw {
            return shape_of_bytes(expected, self.shape().leaf_bytes()).map(drop);
        }
        expected.check_admits(self.shape())
    }
}

/// The array of shape `expected` that has this many bytes. They decide the size of one dynamic dimension.
pub(super) fn shape_of_bytes(expected: &Shape, bytes: usize) -> Result<Shape> {
    let shape = match expected.as_array() {
        Some(array) if array.dynamic_dimensions().count() == 1 => {
            let slice_bytes = expected.with_sizes(&[1]).map_or(0, |slice| slice.leaf_bytes());
            Some(expected.with_sizes(&[bytes.checked_div(slice_bytes).unwrap_or(0)])?)
        }
        Some(array) if array.is_static() => Some(expected.clone()),
        _ => None,
    };
    shape.filter(|shape| shape.leaf_bytes() == bytes).ok_or_else(|| {
        Error::invalid(format_args!("{bytes} bytes do not make one array of that shape"))
    })
}

impl fmt::Debug for InfeedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InfeedBuffer").field(&self.value).finish()
    }
}
