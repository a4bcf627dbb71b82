//! The device's side of an infeed.

use std::pin::Pin;

use se_memory::Device;
use xla_literal::Shape;
use xla_service::{DeviceValue, Extension};

use super::buffer::shape_of_bytes;
use super::{InfeedBuffer, InfeedProducer};
use crate::queue::{Channel, Consumer, Producer, Wait, consumer_methods};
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
        (InfeedProducer(Producer::new(&channel, true)), Self(Consumer::new(&channel)))
    }

    /// Says that an execution lets its executable have this handle, and so any thread.
    pub(crate) fn note_borrowed(&self) {
        self.0.note_borrowed();
    }

    /// Waits for an item, and gives the shape that it would be received in. There is none if receiving
    /// would give the end or an error.
    pub(crate) async fn next_shape(&self) -> Option<Shape> {
        self.0.ready().await;
        let (shape, is_raw) = self.0.peek(|item| (item.shape().clone(), item.is_raw))?;
        match &self.0.expected {
            Some(expected) if is_raw => shape_of_bytes(expected, shape.leaf_bytes()).ok(),
            Some(expected) => expected.check_admits(&shape).ok().map(|()| shape),
            None => Some(shape),
        }
    }

    async fn receive(&self, wait: Wait) -> Result<Option<InfeedBuffer>> {
        let Some((mut item, hold)) = self.0.receive(wait).await? else { return Ok(None) };
        if let Some(expected) = self.0.expected.as_ref().filter(|_| item.is_raw) {
            let shape = shape_of_bytes(expected, item.shape().leaf_bytes())?;
            item = InfeedBuffer::new(DeviceValue::from_leaves(shape, item.value.into_leaves())?);
        }
        item.hold = Some(hold);
        Ok(Some(item))
    }
}

consumer_methods!(InfeedManager, InfeedBuffer);

impl Extension for InfeedManager {
    fn ready(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(self.0.ready())
    }

    fn start(&self, keeps_thread: bool) {
        self.0.start_execution(keeps_thread);
    }

    fn finish(&mut self, outcome: &Result<()>) {
        if let Err(error) = outcome
            && error.code() != Code::Cancelled
        {
            self.0.channel.fail(error.clone());
        }
    }
}
