//! The queue from a device to the host.

use std::time::Duration;

use se_memory::Device;
use xla_literal::Shape;
use xla_service::{DeviceValue, Download, Extension};

use crate::queue::{
    Channel, Consumer, Direction, Item, Producer, Wait, consumer_methods, producer_methods,
};
use crate::{QueueOptions, Result};

/// The reading side of a bounded, first-in first-out queue from one device to the host.
///
/// An item is taken once its download has finished, and is read in place, in pinned memory. If the
/// work that wrote it failed, receiving gives that error. Clones share the queue. Once the last is
/// dropped, producers get `Aborted`.
#[derive(Clone)]
pub struct OutfeedManager(pub(crate) Consumer<Download>);

impl OutfeedManager {
    /// Opens a queue. A device can have any number.
    pub fn open(device: &Device, options: QueueOptions) -> (OutfeedProducer, Self) {
        let channel = Channel::open(device, options);
        (OutfeedProducer(Producer(channel.clone())), Self(Consumer::new(channel)))
    }

    async fn receive(&self, wait: Wait) -> Result<Option<Download>> {
        self.0.receive(wait).await
    }
}

consumer_methods!(OutfeedManager, Download);

impl Item for Download {
    const DIRECTION: Direction = Direction::Outfeed;

    fn shape(&self) -> &Shape {
        self.shape()
    }
}

/// The sending side of an [`OutfeedManager`].
///
/// The feed ends when the last clone is dropped, and fails if one is dropped by a panic. Given to an
/// execution as an [`Extension`], it is that replica's outfeed, and fails if the replica does.
#[derive(Clone)]
pub struct OutfeedProducer(Producer<Download>);

producer_methods!(OutfeedProducer);

impl OutfeedProducer {
    /// Waits for room, and queues the value's download after whatever work writes it.
    ///
    /// It waits neither for that work nor for the copy. The value may be dropped or overwritten at once.
    ///
    /// # Errors
    /// `FailedPrecondition` if the queue is closed, its failure, `InvalidArgument` for another device's
    /// value, or those of [`Download::start`]. Nothing has been queued then.
    pub fn send(&self, value: &DeviceValue) -> Result<()> {
        self.send_here(value, Wait::Blocking)
    }

    /// [`Self::send`] without waiting.
    ///
    /// # Errors
    /// `Unavailable` if the queue is full, or as [`Self::send`].
    pub fn try_send(&self, value: &DeviceValue) -> Result<()> {
        self.send_here(value, Wait::Try)
    }

    /// [`Self::send`], but no longer than `timeout`.
    ///
    /// # Errors
    /// `DeadlineExceeded`, or as [`Self::send`].
    pub fn send_timeout(&self, value: &DeviceValue, timeout: Duration) -> Result<()> {
        self.send_here(value, Wait::Timeout(timeout))
    }

    /// [`Self::send`] for any async executor. If the future is dropped early, nothing was sent.
    ///
    /// # Errors
    /// As [`Self::send`].
    pub async fn send_async(&self, value: &DeviceValue) -> Result<()> {
        self.send_value(value, Wait::Async).await
    }

    fn send_here(&self, value: &DeviceValue, wait: Wait) -> Result<()> {
        wait.block_on("room in the outfeed", self.send_value(value, wait))
    }

    async fn send_value(&self, value: &DeviceValue, wait: Wait) -> Result<()> {
        let bytes = value.shape().leaf_bytes();
        let mut permit = self.0.reserve(bytes, Device::download_allocator, None, wait).await?;
        permit.commit(|stream| Download::start(stream, value))
    }
}

impl Extension for OutfeedProducer {
    fn finish(&mut self, outcome: &Result<()>) {
        if let Err(error) = outcome {
            self.fail(error.clone());
        }
    }
}
