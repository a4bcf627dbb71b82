//! An item of an infeed.

use std::fmt;
use std::ops::{Deref, DerefMut};

use xla_literal::Shape;
use xla_service::DeviceValue;

use crate::queue::{Direction, Hold, Item};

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

    fn suits(&self, expected: &Shape) -> bool {
        let same_size = || {
            expected.as_array().is_some_and(|array| array.byte_size() == self.shape().leaf_bytes())
        };
        self.shape() == expected || (self.is_raw && same_size())
    }
}

impl fmt::Debug for InfeedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InfeedBuffer").field(&self.value).finish()
    }
}
