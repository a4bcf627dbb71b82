//! Filling an infeed item in place.

use std::fmt;
use std::time::Duration;

use se_memory::Device;
use xla_literal::{Literal, NativeType, Shape};
use xla_service::Staging;

use super::InfeedBuffer;
use super::producer::ROOM;
use crate::queue::{Permit, Producer, Wait};
use crate::{Code, Error, Result};

/// Room in an infeed, with pinned memory for the item.
///
/// A leaf starts out with zeros or an earlier item's bytes, so set all of it, then
/// [`commit`](Self::commit). Dropping the slot instead fails the feed, so that an item cannot go
/// missing unnoticed; [`cancel`](Self::cancel) gives it up on purpose.
#[must_use = "dropping a slot fails the feed"]
pub struct InfeedSlot {
    staging: Staging,
    permit: Permit<InfeedBuffer>,
    is_cancelled: bool,
}

impl InfeedSlot {
    pub(super) async fn reserve(
        producer: &Producer<InfeedBuffer>,
        shape: &Shape,
        turn: Option<u64>,
        wait: Wait,
    ) -> Result<Self> {
        let permit =
            producer.reserve(shape.leaf_bytes(), Device::pinned_allocator, turn, wait).await?;
        let channel = permit.channel();
        match Staging::new(&channel.device, shape) {
            Ok(staging) => Ok(Self { staging, permit, is_cancelled: false }),
            Err(error) => {
                channel.note(&error);
                // The turn is spent, and the order would have a gap.
                turn.inspect(|_| channel.fail(error.clone()));
                Err(error)
            }
        }
    }

    /// The item's shape.
    pub fn shape(&self) -> &Shape {
        self.staging.shape()
    }

    /// One leaf to fill, in layout order. An array is its own leaf 0.
    ///
    /// # Errors
    /// `OutOfRange` if there is no such leaf, and `InvalidArgument` if its elements are not `T`.
    pub fn leaf_mut<T: NativeType>(&mut self, index: usize) -> Result<&mut [T]> {
        self.staging.leaf_mut(index)
    }

    /// One leaf to fill, as bytes.
    ///
    /// # Errors
    /// `OutOfRange` if there is no such leaf.
    pub fn leaf_bytes_mut(&mut self, index: usize) -> Result<&mut [u8]> {
        self.staging.leaf_bytes_mut(index)
    }

    /// Fills every leaf from a literal, changing its layout to the slot's if need be.
    ///
    /// # Errors
    /// `InvalidArgument` unless the two shapes are compatible.
    pub fn fill_from(&mut self, literal: &Literal) -> Result<()> {
        self.staging.fill_from(literal)
    }

    /// Queues the upload and publishes the item, without waiting for the copy.
    ///
    /// # Errors
    /// The feed's failure, `ResourceExhausted` if the device has no memory for the item, or the
    /// driver's error. Since the item is then lost, the feed fails with that error.
    pub fn commit(mut self) -> Result<()> {
        self.permit
            .commit(|stream| {
                Ok(InfeedBuffer { value: self.staging.upload(stream)?, is_raw: false })
            })
            .inspect_err(|error| self.permit.channel().fail(error.clone()))
    }

    /// Fills the slot with `fill` and commits it. If `fill` fails, so does the feed, with that error.
    ///
    /// # Errors
    /// Those of `fill` and [`Self::commit`].
    pub fn commit_with<R>(mut self, fill: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        let filled =
            fill(&mut self).inspect_err(|error| self.permit.channel().fail(error.clone()))?;
        self.commit().map(|()| filled)
    }

    /// Gives the room back and sends nothing. The feed goes on.
    pub fn cancel(mut self) {
        self.is_cancelled = true;
    }

    /// Fails the feed with the reason why this item cannot be filled.
    pub fn fail(self, error: Error) {
        self.permit.channel().fail(error);
    }
}

impl Drop for InfeedSlot {
    fn drop(&mut self) {
        if !self.is_cancelled {
            self.permit.abandon();
        }
    }
}

impl fmt::Debug for InfeedSlot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "InfeedSlot({})", self.shape())
    }
}

/// A place in an infeed's fixed order, from [`InfeedProducer::take_turn`](crate::InfeedProducer::take_turn).
///
/// Later turns cannot reserve until this one has, or has been [skipped](Self::skip). Dropping it
/// unused fails the feed, so that they do not wait for ever.
#[must_use = "dropping a turn fails the feed"]
pub struct InfeedTurn {
    index: u64,
    /// Gone once used, so that it no longer keeps the feed open.
    unused: Option<Producer<InfeedBuffer>>,
}

impl InfeedTurn {
    pub(super) fn new(producer: Producer<InfeedBuffer>) -> Self {
        Self { index: producer.take_turn(), unused: Some(producer) }
    }

    /// How many turns this queue gave out before this one.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// Waits for the earlier turns to reserve, and for room.
    ///
    /// # Errors
    /// As [`InfeedProducer::reserve`](crate::InfeedProducer::reserve), and `FailedPrecondition` if
    /// this turn has been used.
    pub fn reserve(&mut self, shape: &Shape) -> Result<InfeedSlot> {
        Wait::Blocking.block_on(ROOM, self.reserve_with(shape, Wait::Blocking))
    }

    /// [`Self::reserve`] without waiting. After `Unavailable` the turn can be tried again.
    ///
    /// # Errors
    /// `Unavailable` if the queue is full or an earlier turn is unused, or as [`Self::reserve`].
    pub fn try_reserve(&mut self, shape: &Shape) -> Result<InfeedSlot> {
        Wait::Try.block_on(ROOM, self.reserve_with(shape, Wait::Try))
    }

    /// [`Self::reserve`], but no longer than `timeout`, after which the turn can be tried again.
    ///
    /// # Errors
    /// `DeadlineExceeded`, or as [`Self::reserve`].
    pub fn reserve_timeout(&mut self, shape: &Shape, timeout: Duration) -> Result<InfeedSlot> {
        Wait::Timeout(timeout).block_on(ROOM, self.reserve_with(shape, Wait::Timeout(timeout)))
    }

    /// [`Self::reserve`] for any async executor. If the future is dropped early, the turn is unused.
    ///
    /// # Errors
    /// As [`Self::reserve`].
    pub async fn reserve_async(&mut self, shape: &Shape) -> Result<InfeedSlot> {
        self.reserve_with(shape, Wait::Async).await
    }

    /// Sends nothing, as when the index is past the end of the data.
    pub fn skip(mut self) {
        self.unused.take().inspect(|producer| producer.skip_turn(self.index));
    }

    async fn reserve_with(&mut self, shape: &Shape, wait: Wait) -> Result<InfeedSlot> {
        let Some(producer) = &self.unused else {
            let message = format!("turn {} has been used", self.index);
            return Err(Error::new(Code::FailedPrecondition, message));
        };
        let slot = InfeedSlot::reserve(producer, shape, Some(self.index), wait).await?;
        self.unused = None;
        Ok(slot)
    }
}

impl Drop for InfeedTurn {
    fn drop(&mut self) {
        // After a close it could not have been used, so nothing is missing that the closer wanted.
        if let Some(Producer(channel)) = &self.unused
            && channel.is_open()
        {
            let what = format!("had turn {} abandoned", self.index);
            channel.fail(channel.error(Code::Aborted, &what));
        }
    }
}

impl fmt::Debug for InfeedTurn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "InfeedTurn({})", self.index())
    }
}
