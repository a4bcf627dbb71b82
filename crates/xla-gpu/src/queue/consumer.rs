//! The receiving side.

use std::sync::Arc;

use se_memory::Event;
use xla_literal::Shape;

use super::channel::{CONSUMERS, Locked, PRODUCERS, WaitClock};
use super::{Channel, Direction, Item, Wait};
use crate::{Code, Result};

/// Producers are told when the last of these has gone.
pub(crate) struct Consumer<T: Item> {
    pub(crate) channel: Arc<Channel<T>>,
    pub(crate) expected: Option<Shape>,
}

enum Delivery<T> {
    Item(T),
    End,
    AfterCopy(u64, Event),
}

impl<T: Item> Consumer<T> {
    pub(crate) fn new(channel: Arc<Channel<T>>) -> Self {
        Self { channel, expected: None }
    }

    /// An item leaves the queue only in the poll that returns it, so a dropped future loses none.
    pub(crate) async fn receive(&self, wait: Wait) -> Result<Option<T>> {
        let mut clock = WaitClock::new(&self.channel, |stats| &mut stats.consumer_wait);
        let mut known_copied = None;
        loop {
            let delivery = self.channel.state.until(CONSUMERS, |state| {
                let delivery = self.deliver(state, known_copied).transpose();
                if !matches!(delivery, Some(Ok(Delivery::Item(_)))) {
                    clock.start();
                }
                delivery
            });
            match delivery.await? {
                Delivery::Item(item) => return Ok(Some(item)),
                Delivery::End => return Ok(None),
                Delivery::AfterCopy(serial, copied) => {
                    // Nothing behind a failed copy can arrive, so its producers must hear of it too.
                    wait.for_event(copied)
                        .await
                        .inspect_err(|error| self.channel.fail(error.clone()))?;
                    known_copied = Some(serial);
                }
            }
        }
    }

    fn deliver(
        &self,
        state: &mut Locked<'_, T>,
        known_copied: Option<u64>,
    ) -> Result<Option<Delivery<T>>> {
        let first =
            state.entries.front().and_then(|first| Some((first.serial, first.content.as_ref()?)));
        let Some((serial, (item, copied))) = first else {
            return match state.failure() {
                Some(error) => Err(error.clone()),
                None => Ok(state.is_over().then_some(Delivery::End)),
            };
        };
        if let Some(expected) = self.expected.as_ref().filter(|expected| !item.suits(expected)) {
            let what = format!("holds {}, but {expected} is expected", item.shape());
            return Err(self.channel.error(Code::InvalidArgument, &what));
        }
        let is_copied = known_copied == Some(serial);
        if T::DIRECTION == Direction::Outfeed && !is_copied {
            return Ok(Some(Delivery::AfterCopy(serial, copied.clone())));
        }
        let item = state.take_first(is_copied);
        state.wake(PRODUCERS);
        if state.is_over() {
            state.wake(CONSUMERS);
        }
        Ok(item.map(Delivery::Item))
    }
}

impl<T: Item> Clone for Consumer<T> {
    fn clone(&self) -> Self {
        self.channel.state.lock().consumers += 1;
        Self { channel: self.channel.clone(), expected: self.expected.clone() }
    }
}

impl<T: Item> Drop for Consumer<T> {
    fn drop(&mut self) {
        let mut state = self.channel.state.lock();
        state.consumers -= 1;
        if state.consumers == 0 {
            drop(state);
            self.channel.abort(Code::Aborted, "has no consumer left");
        }
    }
}

/// The methods that the consumers of both kinds of queue have. Each supplies `receive`.
macro_rules! consumer_methods {
    ($consumer:ident, $item:ty) => {
        impl $consumer {
            /// Waits for the next item. `None` once the feed has ended and every item is taken.
            ///
            /// # Errors
            /// The feed's failure, once the items before it are taken, or `InvalidArgument` if the
            /// next item is not of the [expected](Self::expecting) shape, in which case it stays.
            pub fn recv(&self) -> $crate::Result<Option<$item>> {
                self.receive_here($crate::queue::Wait::Blocking)
            }

            /// [`Self::recv`] without waiting.
            ///
            /// # Errors
            /// `Unavailable` if no item is ready, or as [`Self::recv`].
            pub fn try_recv(&self) -> $crate::Result<Option<$item>> {
                self.receive_here($crate::queue::Wait::Try)
            }

            /// [`Self::recv`], but no longer than `timeout`.
            ///
            /// # Errors
            /// `DeadlineExceeded`, or as [`Self::recv`].
            pub fn recv_timeout(
                &self,
                timeout: std::time::Duration,
            ) -> $crate::Result<Option<$item>> {
                self.receive_here($crate::queue::Wait::Timeout(timeout))
            }

            /// [`Self::recv`] for any async executor. Dropping the future loses no item.
            ///
            /// # Errors
            /// As [`Self::recv`].
            pub async fn recv_async(&self) -> $crate::Result<Option<$item>> {
                self.receive($crate::queue::Wait::Async).await
            }

            /// The items as an async stream, which ends with the feed or after its first error.
            pub fn into_stream(
                self,
            ) -> impl futures_core::Stream<Item = $crate::Result<$item>> + Send + Unpin {
                let next = |queue: Self| async move {
                    Ok(queue.recv_async().await?.map(|item| (item, queue)))
                };
                Box::pin(futures_lite::stream::try_unfold(self, next))
            }

            /// Makes this handle take only items of one shape, layout included.
            #[must_use]
            pub fn expecting(mut self, shape: xla_literal::Shape) -> Self {
                self.0.expected = Some(shape);
                self
            }

            /// Drops the items that wait to be taken, and says how many. Those already taken stay valid.
            pub fn clear(&self) -> usize {
                self.0.channel.clear()
            }

            /// The queue's device.
            pub fn device(&self) -> &se_memory::Device {
                &self.0.channel.device
            }

            /// The queue's figures.
            pub fn stats(&self) -> $crate::QueueStats {
                self.0.channel.stats()
            }

            fn receive_here(&self, wait: $crate::queue::Wait) -> $crate::Result<Option<$item>> {
                wait.block_on("item in the queue", self.receive(wait))
            }
        }

        impl std::fmt::Debug for $consumer {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.channel.describe(f, stringify!($consumer))
            }
        }
    };
}

pub(crate) use consumer_methods;
