//! Sending in a fixed order from several threads.

use std::fmt;
use std::time::Duration;

use xla_literal::Shape;

use super::{InfeedBuffer, InfeedSlot};
use crate::queue::{Producer, Wait};
use crate::{Code, Error, Result};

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
    pub(super) fn new(producer: &Producer<InfeedBuffer>) -> Self {
        let (producer, index) = producer.take_turn();
        Self { index, unused: Some(producer) }
    }

    /// How many turns this queue gave out before this one.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// Waits for the earlier turns to reserve, and for room and memory. After an error the turn is unused.
    ///
    /// # Errors
    /// As [`InfeedProducer::reserve`](crate::InfeedProducer::reserve), and `FailedPrecondition` if
    /// this turn has been used.
    pub fn reserve(&mut self, shape: &Shape) -> Result<InfeedSlot> {
        self.reserve_here(shape, Wait::Blocking)
    }

    /// [`Self::reserve`] without waiting. After `Unavailable` the turn can be tried again.
    ///
    /// # Errors
    /// `Unavailable` if the queue is full or an earlier turn is unused, or as [`Self::reserve`].
    pub fn try_reserve(&mut self, shape: &Shape) -> Result<InfeedSlot> {
        self.reserve_here(shape, Wait::Try)
    }

    /// [`Self::reserve`], but no longer than `timeout`, after which the turn can be tried again.
    ///
    /// # Errors
    /// `DeadlineExceeded`, or as [`Self::reserve`].
    pub fn reserve_timeout(&mut self, shape: &Shape, timeout: Duration) -> Result<InfeedSlot> {
        self.reserve_here(shape, Wait::Timeout(timeout))
    }

    /// [`Self::reserve`] for any async executor. If the future is dropped early, the turn is unused.
    ///
    /// # Errors
    /// As [`Self::reserve`].
    pub async fn reserve_async(&mut self, shape: &Shape) -> Result<InfeedSlot> {
        let producer = self.producer()?;
        let slot = producer.report(InfeedSlot::reserve(producer, shape, Wait::Async).await)?;
        Ok(self.spend_on(slot))
    }

    /// Sends nothing, as when the index is past the end of the data.
    pub fn skip(mut self) {
        self.unused.iter_mut().for_each(Producer::finish);
    }

    fn reserve_here(&mut self, shape: &Shape, wait: Wait) -> Result<InfeedSlot> {
        let producer = self.producer()?;
        let slot = producer.block_on(wait, InfeedSlot::reserve(producer, shape, wait))?;
        Ok(self.spend_on(slot))
    }

    fn producer(&self) -> Result<&Producer<InfeedBuffer>> {
        self.unused.as_ref().ok_or_else(|| {
            Error::new(Code::FailedPrecondition, format!("turn {} has been used", self.index))
        })
    }

    fn spend_on(&mut self, mut slot: InfeedSlot) -> InfeedSlot {
        slot.permit.use_turn();
        self.unused.take().iter_mut().for_each(Producer::finish);
        slot
    }
}

impl fmt::Debug for InfeedTurn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "InfeedTurn({})", self.index())
    }
}
