//! The host's side of an infeed.

use std::time::Duration;

use xla_literal::{Literal, Shape};
use xla_service::{DeviceValue, Staging};

use super::buffer::shape_of_bytes;
use super::{InfeedBuffer, InfeedSlot, InfeedTurn};
use crate::Result;
use crate::queue::{Cause, Producer, Wait, producer_methods};

/// The sending side of an [`InfeedManager`](crate::InfeedManager). Clone it for each producer.
///
/// The feed ends well once every clone has [finished](Self::finish). Dropping one before that fails
/// the feed, so that a short feed never looks whole. A send that fails or gives up has queued nothing
/// and holds no room, and the value is still the caller's.
#[derive(Clone)]
pub struct InfeedProducer(pub(crate) Producer<InfeedBuffer>);

producer_methods!(InfeedProducer);

impl InfeedProducer {
    /// Waits for room and memory, stages a copy of the literal and queues its upload.
    ///
    /// A large leaf goes through a small ring of pinned memory, so all but its last pieces have been
    /// copied on return.
    ///
    /// # Errors
    /// `InvalidArgument` if the queue [takes](crate::QueueOptions::shape) another shape,
    /// `FailedPrecondition` if the queue is closed, its failure, `ResourceExhausted` if there is no
    /// memory for the item and the queue's users have none to free, or the driver's error.
    pub fn send(&self, literal: &Literal) -> Result<()> {
        self.send_here(literal, Wait::Blocking)
    }

    /// [`Self::send`] without waiting. As it cannot wait for a ring, it stages the item whole.
    ///
    /// # Errors
    /// `Unavailable` if there is no room or no memory now, or as [`Self::send`].
    pub fn try_send(&self, literal: &Literal) -> Result<()> {
        self.send_here(literal, Wait::Try)
    }

    /// [`Self::send`], but no longer than `timeout`.
    ///
    /// # Errors
    /// `DeadlineExceeded`, or as [`Self::send`].
    pub fn send_timeout(&self, literal: &Literal, timeout: Duration) -> Result<()> {
        self.send_here(literal, Wait::Timeout(timeout))
    }

    /// [`Self::send`] for any async executor. If the future is dropped early, nothing was sent.
    ///
    /// # Errors
    /// As [`Self::send`].
    pub async fn send_async(&self, literal: &Literal) -> Result<()> {
        self.0.report(self.send_literal(literal, Wait::Async).await)
    }

    /// Sends bytes without a shape. They arrive as a `u8` vector, or as any array of the same size that
    /// the queue [takes](crate::QueueOptions::shape) or the consumer [expects](crate::InfeedManager::expecting).
    ///
    /// # Errors
    /// As [`Self::send`].
    pub fn send_bytes(&self, bytes: &[u8]) -> Result<()> {
        let (channel, wait) = (&self.0.channel, Wait::Blocking);
        self.0.block_on(wait, async {
            let shape = channel.shape.as_ref().map(|shape| {
                shape_of_bytes(shape, bytes.len())
                    .map_err(|error| channel.explain(error, format_args!("takes {shape}")))
            });
            let shape = shape.transpose()?;
            let mut permit =
                self.0.reserve(bytes.len(), &[channel.device.allocator()], wait).await?;
            let upload = || async {
                let stream = channel.stream()?;
                let buffer = stream.allocate_async(bytes.len());
                let mut buffer = channel.timed(Cause::Memory, buffer).await?;
                channel.timed(Cause::Copy, stream.write_async(bytes, &mut buffer)).await?;
                Ok(DeviceValue::from_buffer(buffer, &[bytes.len()])?)
            };
            let value = permit.with_memory(wait, upload).await?;
            permit.commit(match shape {
                Some(shape) => {
                    InfeedBuffer::new(DeviceValue::from_leaves(shape, value.into_leaves())?)
                }
                None => InfeedBuffer { value, is_raw: true, hold: None },
            })
        })
    }

    /// Waits for room and memory, and gives pinned memory to fill in place. This saves
    /// [`Self::send`]'s copy.
    ///
    /// Several producers can fill at once. Their items arrive in the order in which they are committed,
    /// unless they [take turns](Self::take_turn). A dynamic shape reserves for its bounds, and needs
    /// [`InfeedSlot::set_sizes`].
    ///
    /// # Errors
    /// As [`Self::send`].
    pub fn reserve(&self, shape: &Shape) -> Result<InfeedSlot> {
        self.reserve_here(shape, Wait::Blocking)
    }

    /// [`Self::reserve`] without waiting.
    ///
    /// # Errors
    /// As [`Self::try_send`].
    pub fn try_reserve(&self, shape: &Shape) -> Result<InfeedSlot> {
        self.reserve_here(shape, Wait::Try)
    }

    /// [`Self::reserve`], but no longer than `timeout`.
    ///
    /// # Errors
    /// As [`Self::send_timeout`].
    pub fn reserve_timeout(&self, shape: &Shape, timeout: Duration) -> Result<InfeedSlot> {
        self.reserve_here(shape, Wait::Timeout(timeout))
    }

    /// [`Self::reserve`] for any async executor. If the future is dropped early, nothing is reserved.
    ///
    /// # Errors
    /// As [`Self::send`].
    pub async fn reserve_async(&self, shape: &Shape) -> Result<InfeedSlot> {
        self.0.report(InfeedSlot::reserve(&self.0, shape, Wait::Async).await)
    }

    /// Takes the next place in a fixed order, without waiting.
    ///
    /// Items sent by turn arrive in the order of their turns, however long each takes to fill. So
    /// workers that each load batch number [`InfeedTurn::index`] give the same feed on every run.
    pub fn take_turn(&self) -> InfeedTurn {
        InfeedTurn::new(&self.0)
    }

    fn send_here(&self, literal: &Literal, wait: Wait) -> Result<()> {
        self.0.block_on(wait, self.send_literal(literal, wait))
    }

    async fn send_literal(&self, literal: &Literal, wait: Wait) -> Result<()> {
        let (channel, shape, is_whole) = (&self.0.channel, literal.shape(), wait == Wait::Try);
        channel.check_admits(shape)?;
        let pools = [channel.device.allocator(), channel.device.pinned_allocator()];
        let pools = if is_whole { &pools[..] } else { &pools[..1] };
        let mut permit = self.0.reserve(shape.leaf_bytes(), pools, wait).await?;
        let upload = || async {
            let staging = Staging::allocate(channel.stream()?, shape, is_whole);
            let staging = channel.timed(Cause::Memory, staging).await?;
            channel.timed(Cause::Copy, staging.upload_from(literal)).await
        };
        let value = permit.with_memory(wait, upload).await?;
        permit.commit(InfeedBuffer::new(value))
    }

    fn reserve_here(&self, shape: &Shape, wait: Wait) -> Result<InfeedSlot> {
        self.0.block_on(wait, InfeedSlot::reserve(&self.0, shape, wait))
    }
}
