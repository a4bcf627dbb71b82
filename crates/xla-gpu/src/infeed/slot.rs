//! Filling an infeed item in place.

use std::fmt;

use se_memory::PinnedWriter;
use xla_literal::{Literal, NativeType, Shape};
use xla_service::Staging;

use super::InfeedBuffer;
use crate::queue::{Cause, Permit, Producer, Wait};
use crate::{Error, Result};

/// Room in an infeed, with the item's memory on the device, and pinned memory to fill.
///
/// Whatever is not written arrives as zeros. Dropping the slot without a [`commit`](Self::commit) fails
/// the feed, so that an item cannot go missing unnoticed; [`cancel`](Self::cancel) gives it up on
/// purpose.
#[must_use = "dropping a slot fails the feed"]
pub struct InfeedSlot {
    staging: Staging,
    pub(super) permit: Permit<InfeedBuffer>,
}

impl InfeedSlot {
    pub(super) async fn reserve(
        producer: &Producer<InfeedBuffer>,
        shape: &Shape,
        wait: Wait,
    ) -> Result<Self> {
        let channel = &producer.channel;
        channel.check_admits(shape)?;
        let pools = [channel.device.allocator(), channel.device.pinned_allocator()];
        let mut permit = producer.reserve(shape.leaf_bytes(), &pools, wait).await?;
        let allocate = || async {
            channel.timed(Cause::Memory, Staging::allocate(channel.stream()?, shape, true)).await
        };
        let staging = permit.with_memory(wait, allocate).await?;
        permit.fails_feed_if_dropped = true;
        Ok(Self { staging, permit })
    }

    /// The item's shape.
    pub fn shape(&self) -> &Shape {
        self.staging.shape()
    }

    /// Gives the dynamic dimensions their [sizes](Shape::with_sizes), once and before the commit.
    ///
    /// Each leaf keeps as many of its first elements as the new shape has, and only those are uploaded.
    /// So rows may be filled before their number is known.
    ///
    /// # Errors
    /// Those of [`Shape::with_sizes`]. The slot is then as it was.
    pub fn set_sizes(&mut self, sizes: &[usize]) -> Result<()> {
        self.staging.set_sizes(sizes)
    }

    /// One leaf to fill, in layout order. An array is its own leaf 0.
    ///
    /// What has not been written is zeroed first, which [`Self::leaf_writer`] saves.
    ///
    /// # Errors
    /// `OutOfRange` if there is no such leaf, and `InvalidArgument` if its elements are not `T`.
    pub fn leaf_mut<T: NativeType>(&mut self, index: usize) -> Result<&mut [T]> {
        self.staging.leaf_mut(index)
    }

    /// [`Self::leaf_mut`] as bytes.
    ///
    /// # Errors
    /// `OutOfRange` if there is no such leaf.
    pub fn leaf_bytes_mut(&mut self, index: usize) -> Result<&mut [u8]> {
        self.staging.leaf_bytes_mut(index)
    }

    /// Fills one leaf from its start, in layout order, in a single pass over the memory.
    ///
    /// # Errors
    /// As [`Self::leaf_mut`].
    pub fn leaf_writer<T: NativeType>(&mut self, index: usize) -> Result<PinnedWriter<'_, T>> {
        self.staging.leaf_writer(index)
    }

    /// Fills every leaf from a literal, changing its layout to the slot's if need be. A dynamic
    /// dimension takes the literal's size.
    ///
    /// # Errors
    /// `InvalidArgument` unless the slot's shape admits the literal's sizes.
    pub fn fill_from(&mut self, literal: &Literal) -> Result<()> {
        self.staging.fill_from(literal)
    }

    /// Queues the upload and publishes the item, without waiting for the copy.
    ///
    /// # Errors
    /// The feed's failure, `InvalidArgument` if a dynamic dimension has no size, or the driver's error.
    /// Since the item is then lost, the feed fails with it.
    pub fn commit(self) -> Result<()> {
        let Self { staging, mut permit } = self;
        let sent = staging.upload().and_then(|value| permit.commit(InfeedBuffer::new(value)));
        sent.inspect_err(|error| permit.channel.fail(error.clone()))
    }

    /// Fills the slot with `fill` and commits it. If `fill` fails, so does the feed, with that error.
    ///
    /// # Errors
    /// Those of `fill` and [`Self::commit`].
    pub fn commit_with<R>(mut self, fill: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        let filled =
            fill(&mut self).inspect_err(|error| self.permit.channel.fail(error.clone()))?;
        self.commit().map(|()| filled)
    }

    /// Gives the room back and sends nothing. The feed goes on.
    pub fn cancel(mut self) {
        self.permit.fails_feed_if_dropped = false;
    }

    /// Fails the feed with the reason why this item cannot be filled.
    pub fn fail(self, error: Error) {
        self.permit.channel.fail(error);
    }
}

impl fmt::Debug for InfeedSlot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "InfeedSlot({})", self.shape())
    }
}
