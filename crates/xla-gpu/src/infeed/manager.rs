//! The device's side of an infeed.

use std::ops::{Deref, DerefMut};

use se_memory::Device;
use xla_literal::Shape;
use xla_service::{DeviceValue, Extension};

use super::InfeedProducer;
use crate::queue::{Channel, Consumer, Direction, Item, Producer, Wait, consumer_methods};
use crate::{Code, QueueOptions, Result};

/// The consuming side of a bounded, first-in first-out queue from the host to one device.
///
/// An item is taken as soon as its upload is queued, and without a further copy: whichever stream uses
/// it waits for the upload. Clones share the queue, and each item goes whole to one of them. Once the
/// last is dropped, producers get `Aborted`.
///
/// Given to an execution as an [`Extension`], it is that replica's infeed. If the replica fails, other
/// than by cancellation, the feed fails with the same error so that no producer is left waiting.
#[derive(Clone)]
pub struct InfeedManager(pub(crate) Consumer<InfeedBuffer>);

impl InfeedManager {
    /// Opens a queue. A device can have any number.
    pub fn open(device: &Device, options: QueueOptions) -> (InfeedProducer, Self) {
        let channel = Channel::open(device, options);
        (InfeedProducer(Producer(channel.clone())), Self(Consumer::new(channel)))
    }

    async fn receive(&self, wait: Wait) -> Result<Option<InfeedBuffer>> {
        match (self.0.receive(wait).await?, &self.0.expected) {
            (Some(InfeedBuffer { value, is_raw: true }), Some(shape)) => {
                let value = DeviceValue::from_leaves(shape.clone(), value.into_leaves())?;
                Ok(Some(InfeedBuffer { value, is_raw: false }))
            }
            (item, _) => Ok(item),
        }
    }
}

consumer_methods!(InfeedManager, InfeedBuffer);

impl Extension for InfeedManager {
    fn finish(&mut self, outcome: &Result<()>) {
        if let Err(error) = outcome
            && error.code() != Code::Cancelled
        {
            self.0.channel.fail(error.clone());
        }
    }
}

/// One infeed item on the device, used as the [`DeviceValue`] that it dereferences to.
#[derive(Debug)]
pub struct InfeedBuffer {
    pub(super) value: DeviceValue,
    /// Bytes that were sent without a shape take on whichever one is expected, if the sizes agree.
    pub(super) is_raw: bool,
}

impl InfeedBuffer {
    /// Lets go of the item, as dropping it does. Work that is queued on it may go on using it.
    pub fn done(self) {}

    /// Keeps the item as a plain value.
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
