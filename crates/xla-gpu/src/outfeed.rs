//! The queue from a device to the host.

use std::time::Duration;

use se_memory::{Device, Event, Stream, View};
use smallvec::SmallVec;
use xla_literal::{NativeType, Shape};
use xla_service::{DeviceValue, Download, Extension};

use crate::queue::{
    Cause, Channel, Consumer, Direction, Item, Producer, Wait, consumer_methods, producer_methods,
};
use crate::{Error, QueueOptions, Result};

/// The reading side of a bounded, first-in first-out queue from one device to the host.
///
/// An item is taken once its download has finished, and is read in place, in pinned memory. If the
/// work that wrote it failed, receiving gives that error. Clones share the queue. Once the last is
/// dropped, producers get `Aborted`.
#[derive(Clone)]
pub struct OutfeedManager(pub(crate) Consumer<OutfeedItem>);

impl OutfeedManager {
    /// Opens a queue. A device can have any number.
    pub fn open(device: &Device, options: QueueOptions) -> (OutfeedProducer, Self) {
        let channel = Channel::open(device, options);
        (OutfeedProducer(Producer::new(&channel, true)), Self(Consumer::new(&channel)))
    }

    async fn receive(&self, wait: Wait) -> Result<Option<Download>> {
        Ok(self.0.receive(wait).await?.map(|(item, hold)| hold.pass_to(item.download)))
    }
}

consumer_methods!(OutfeedManager, Download);

pub(crate) struct OutfeedItem {
    download: Download,
    writers: SmallVec<[Event; 1]>,
}

impl Item for OutfeedItem {
    const DIRECTION: Direction = Direction::Outfeed;

    fn shape(&self) -> &Shape {
        self.download.shape()
    }

    fn writers(&self) -> &[Event] {
        &self.writers
    }
}

/// The sending side of an [`OutfeedManager`].
///
/// The feed ends well once every clone has [finished](Self::finish), and fails if one is dropped before
/// that. Given to an execution as an [`Extension`], it is that replica's outfeed, and finishes or fails
/// with the replica.
#[derive(Clone)]
pub struct OutfeedProducer(pub(crate) Producer<OutfeedItem>);

producer_methods!(OutfeedProducer);

impl OutfeedProducer {
    /// Waits for room and memory, and queues the value's download after whatever work writes it.
    ///
    /// It waits neither for that work nor for the copy. The value may be dropped or overwritten at once.
    ///
    /// # Errors
    /// `FailedPrecondition` if the queue is closed, its failure, `InvalidArgument` for another device's
    /// value or a shape that the queue does not [take](QueueOptions::shape), or those of
    /// [`Download::start`]. Nothing has been queued then.
    pub fn send(&self, value: &DeviceValue) -> Result<()> {
        self.send_here(value, Wait::Blocking)
    }

    /// [`Self::send`] without waiting.
    ///
    /// If another thread queued the work that writes the value, this and the timeout and async forms
    /// need that work to have finished, or an [event](se_memory::Stream::record_event) after it.
    ///
    /// # Errors
    /// `Unavailable` if it would have to wait, or as [`Self::send`].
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
        self.0.report(self.send_value(value, Wait::Async).await)
    }

    /// [`Self::send`] for a buffer or view that holds an array of `shape`, copied on your own `stream`.
    ///
    /// The copy does not overlap that stream's work, but needs no wait between streams and no
    /// allocation. That suits a small result of every step of a loop: it takes three driver calls from
    /// here to the reader.
    ///
    /// # Errors
    /// As [`Self::send`], and `InvalidArgument` if the elements are not those of `shape`.
    pub fn send_on<'a, T: NativeType>(
        &self,
        stream: &Stream,
        from: impl Into<View<'a, T>>,
        shape: &Shape,
    ) -> Result<()> {
        let (channel, from, wait) = (&self.0.channel, from.into(), Wait::Blocking);
        self.0.block_on(wait, async {
            let (own, device) = (&channel.device, stream.device());
            if own != device {
                return Err(Error::invalid(format_args!(
                    "the stream is on another device ({device}, not this {own})"
                )));
            }
            channel.check_admits(shape)?;
            let mut permit =
                self.0.reserve(shape.leaf_bytes(), &[own.download_allocator()], wait).await?;
            let start = || async { Download::start_array(stream, from.clone(), shape) };
            // The reader must hear of the failure of the work that was to write its item.
            let download = permit.with_memory(wait, start).await.inspect_err(|_| {
                stream.health().err().into_iter().for_each(|failure| channel.fail(failure));
            })?;
            // The reader waits for the stream's work, of which the copy is only the end.
            let copied = stream.record_event()?;
            permit.commit_after(OutfeedItem { download, writers: [copied.clone()].into() }, copied)
        })
    }

    fn send_here(&self, value: &DeviceValue, wait: Wait) -> Result<()> {
        self.0.block_on(wait, self.send_value(value, wait))
    }

    async fn send_value(&self, value: &DeviceValue, wait: Wait) -> Result<()> {
        let (channel, bytes) = (&self.0.channel, value.shape().leaf_bytes());
        channel.check_admits(value.shape())?;
        let mut permit =
            self.0.reserve(bytes, &[channel.device.download_allocator()], wait).await?;
        let writers: SmallVec<[_; 1]> =
            value.leaves().iter().flat_map(|leaf| leaf.last_writes()).collect();
        let start = || async {
            match wait {
                Wait::Blocking => Download::start(channel.stream()?, value),
                _ => {
                    channel
                        .timed(Cause::Memory, Download::start_async(channel.stream()?, value))
                        .await
                }
            }
        };
        let download = permit.with_memory(wait, start).await.map_err(|refusal| {
            // The reader must hear of the failure of the work that was to write its item.
            let failure = writers.iter().find_map(|writer| writer.is_complete().err());
            failure.inspect(|failure| channel.fail(failure.clone())).unwrap_or(refusal)
        })?;
        permit.commit(OutfeedItem { download, writers })
    }
}

impl Extension for OutfeedProducer {
    fn finish(&mut self, outcome: &Result<()>) {
        match outcome {
            Ok(()) => self.0.finish(),
            Err(error) => self.fail(error.clone()),
        }
    }
}
