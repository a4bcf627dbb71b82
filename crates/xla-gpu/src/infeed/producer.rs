//! The host's side of an infeed.

use std::time::Duration;

use se_memory::Device;
use xla_literal::{Literal, Shape};
use xla_service::{DeviceValue, GenericTransferManager, TransferManager};

use super::{InfeedBuffer, InfeedSlot, InfeedTurn};
use crate::Result;
use crate::queue::{Producer, Wait, producer_methods};

pub(super) const ROOM: &str = "room in the infeed";

/// The sending side of an [`InfeedManager`](crate::InfeedManager). Clone it for each producer.
///
/// Sending waits for room and never for its own copy. The feed ends when the last clone is dropped, and
/// fails if one is dropped by a panic. A send that fails or gives up has queued nothing and holds no
/// room, and the value is still the caller's.
#[derive(Clone)]
pub struct InfeedProducer(pub(super) Producer<InfeedBuffer>);

producer_methods!(InfeedProducer);

impl InfeedProducer {
    /// Waits for room, stages a copy of the literal and queues its upload.
    ///
    /// # Errors
    /// `FailedPrecondition` if the queue is closed, its failure, `ResourceExhausted` if there is no
    /// memory for the item, or the driver's error.
    pub fn send(&self, literal: &Literal) -> Result<()> {
        self.send_here(literal, Wait::Blocking)
    }

    /// [`Self::send`] without waiting.
    ///
    /// # Errors
    /// `Unavailable` if the queue is full, or as [`Self::send`].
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
        self.send_literal(literal, Wait::Async).await
    }

    /// Sends bytes without a shape. They arrive as a `u8` vector, or as any array of the same size that
    /// the consumer [expects](crate::InfeedManager::expecting).
    ///
    /// # Errors
    /// As [`Self::send`].
    pub fn send_bytes(&self, bytes: &[u8]) -> Result<()> {
        let room = self.0.reserve(bytes.len(), Device::allocator, None, Wait::Blocking);
        Wait::Blocking.block_on(ROOM, room)?.commit(|stream| {
            let value = DeviceValue::from_buffer(stream.upload(bytes)?, &[bytes.len()])?;
            Ok(InfeedBuffer { value, is_raw: true })
        })
    }

    /// Waits for room, and gives pinned memory to fill in place. This saves [`Self::send`]'s copy.
    ///
    /// Several producers can fill at once. Their items arrive in the order in which they are committed,
    /// unless they [take turns](Self::take_turn).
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
        InfeedSlot::reserve(&self.0, shape, None, Wait::Async).await
    }

    /// Takes the next place in a fixed order, without waiting.
    ///
    /// Items sent by turn arrive in the order of their turns, however long each takes to fill. So
    /// workers that each load batch number [`InfeedTurn::index`] give the same feed on every run.
    pub fn take_turn(&self) -> InfeedTurn {
        InfeedTurn::new(self.0.clone())
    }

    fn send_here(&self, literal: &Literal, wait: Wait) -> Result<()> {
        wait.block_on(ROOM, self.send_literal(literal, wait))
    }

    async fn send_literal(&self, literal: &Literal, wait: Wait) -> Result<()> {
        let shape = literal.shape();
        let room = self.0.reserve(shape.leaf_bytes(), Device::allocator, None, wait);
        room.await?.commit(|stream| {
            let value =
                GenericTransferManager::new().transfer_literal_to_device(stream, literal, shape)?;
            Ok(InfeedBuffer { value, is_raw: false })
        })
    }

    fn reserve_here(&self, shape: &Shape, wait: Wait) -> Result<InfeedSlot> {
        wait.block_on(ROOM, InfeedSlot::reserve(&self.0, shape, None, wait))
    }
}
