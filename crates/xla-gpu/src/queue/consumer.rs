//! The receiving side.

use std::sync::Arc;

use se_base::sync::{OnceLock, thread};
use se_memory::Event;
use xla_literal::Shape;

use super::channel::{Channel, Direction, Hold, ITEM, Item, Locked, ROOM, Waiter};
use super::line::{Contender, Side, is_crowded};
use super::state::Holder;
use super::stats::Cause;
use super::wait::Wait;
use crate::{Code, Result};

/// Producers are told when the last of these has gone.
pub(crate) struct Consumer<T: Item> {
    pub(crate) channel: Arc<Channel<T>>,
    pub(crate) expected: Option<Shape>,
    /// Set once the execution that this handle was given to has started.
    execution: OnceLock<Hold<T>>,
}

enum Delivery<T> {
    Item(T, Hold<T>),
    End,
    /// So many others wait that this one is to wait in line.
    Crowded,
    /// The item with this serial comes after the event, which is its copy's or else a writer's.
    After {
        serial: u64,
        event: Event,
        cause: Cause,
    },
}

impl<T: Item> Consumer<T> {
    pub(crate) fn new(channel: &Arc<Channel<T>>) -> Self {
        channel.state.lock().consumers += 1;
        Self { channel: channel.clone(), expected: None, execution: OnceLock::new() }
    }

    pub(crate) fn block_on<R>(
        &self,
        wait: Wait,
        operation: impl Future<Output = Result<R>>,
    ) -> Result<R> {
        wait.block_on("item in the queue", operation)
    }

    /// An item leaves the queue only in the poll that returns it, so a dropped future loses none.
    pub(crate) async fn receive(&self, wait: Wait) -> Result<Option<(T, Hold<T>)>> {
        let channel = &*self.channel;
        let may_give_up = matches!(wait, Wait::Try | Wait::Timeout(_));
        let empty = if may_give_up { Cause::Item } else { Cause::Starvation };
        // An item's serial, and how many of its writers have been waited for.
        let (mut waiter, mut written) = (Waiter::new(channel), (0, 0));
        let mut contender = None;
        loop {
            let delivery = channel.state.until(ITEM, |state| {
                let delivery = self.deliver(state, written).transpose();
                let waits = matches!(delivery, None | Some(Ok(Delivery::After { .. })));
                if waits && wait == Wait::Async && contender.is_none() && is_crowded(state, &waiter)
                {
                    return Some(Ok(Delivery::Crowded));
                }
                let cause = match &delivery {
                    None => Some(empty),
                    Some(Ok(Delivery::After { cause, .. })) => Some(*cause),
                    Some(_) => None,
                };
                waiter.waits_for(state, cause);
                delivery
            });
            let (serial, event, cause) = match delivery.await? {
                Delivery::Item(item, hold) => return Ok(Some((item, hold))),
                Delivery::End => return Ok(None),
                Delivery::Crowded => {
                    contender = Some(Contender::enter(&self.channel, Side::Receivers).await);
                    continue;
                }
                Delivery::After { serial, event, cause } => (serial, event, cause),
            };
            let is_gone = channel.state.until(ITEM, |state| {
                state.entries.front().is_none_or(|first| first.serial != serial).then_some(())
            });
            match wait.for_event(event, is_gone).await {
                // The copy reports a writer's failure, once it has stopped too.
                _ if cause == Cause::Item => {
                    written = (serial, if written.0 == serial { written.1 + 1 } else { 1 });
                }
                Ok(true) => channel.end_copy(serial),
                Ok(false) => {}
                Err(error) => {
                    // Nothing behind a failed copy can arrive, so its producers must hear of it too.
                    channel.fail(error.clone());
                    return Err(error);
                }
            }
        }
    }

    fn deliver(
        &self,
        state: &mut Locked<'_, T>,
        written: (u64, usize),
    ) -> Result<Option<Delivery<T>>> {
        let first = state.entries.front().and_then(|it| Some((it.serial, it.item.as_ref()?)));
        let Some((serial, item)) = first else {
            return match state.failure() {
                Some(error) => Err(error.clone()),
                None => Ok(state.is_over().then_some(Delivery::End)),
            };
        };
        if let Some(expected) = &self.expected {
            item.check_suits(expected).map_err(|error| {
                let shape = item.shape();
                self.channel
                    .explain(error, format_args!("holds {shape}, but {expected} is expected"))
            })?;
        }
        if T::DIRECTION == Direction::Outfeed
            && let Some(copy) = state.copies.iter().find(|copy| copy.serial == serial)
        {
            let writer = item.writers().get(if written.0 == serial { written.1 } else { 0 });
            let (event, cause) = writer.map_or((&copy.done, Cause::Copy), |it| (it, Cause::Item));
            return Ok(Some(Delivery::After { serial, event: event.clone(), cause }));
        }
        let Some(item) = state.take_first() else { return Ok(None) };
        state.wake(ROOM);
        if state.is_over() {
            state.wake(ITEM);
        }
        let hold = Hold::new(&self.channel, state, Holder::Consumer(thread::current().id()));
        Ok(Some(Delivery::Item(item, hold)))
    }

    /// Completes once an infeed's `receive` would not wait.
    pub(crate) async fn ready(&self) {
        let (mut waiter, mut contender) = (Waiter::new(&self.channel), None);
        loop {
            let is_ready = self.channel.state.until(ITEM, |state| {
                let is_ready = state.has_item() || state.is_over() || state.failure().is_some();
                if !is_ready && contender.is_none() && is_crowded(state, &waiter) {
                    return Some(false);
                }
                waiter.waits_for(state, (!is_ready).then_some(Cause::Starvation));
                is_ready.then_some(true)
            });
            if is_ready.await {
                return;
            }
            contender = Some(Contender::enter(&self.channel, Side::Receivers).await);
        }
    }

    /// Looks at the item that is next, if there is one. `look` runs under the lock.
    pub(crate) fn peek<R>(&self, look: impl FnOnce(&T) -> R) -> Option<R> {
        self.channel.state.lock().entries.front()?.item.as_ref().map(look)
    }

    /// Says that an execution reads through this handle until it drops it.
    pub(crate) fn start_execution(&self, keeps_thread: bool) {
        let holder = Holder::Execution(keeps_thread.then(|| thread::current().id()));
        let hold = Hold::new(&self.channel, &mut self.channel.state.lock(), holder);
        let _ = self.execution.set(hold);
    }

    pub(crate) fn note_borrowed(&self) {
        self.channel.state.lock().is_consumer_borrowed = true;
    }
}

impl<T: Item> Clone for Consumer<T> {
    fn clone(&self) -> Self {
        let mut clone = Self::new(&self.channel);
        clone.expected.clone_from(&self.expected);
        clone
    }
}

impl<T: Item> Drop for Consumer<T> {
    fn drop(&mut self) {
        let mut state = self.channel.state.lock();
        state.consumers -= 1;
        if state.consumers == 1 {
            // The last one may be that of a producer that waits.
            state.wake(ROOM);
        }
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

            /// Makes this handle take only items of one shape, layout included. A dynamic dimension
            /// is a bound.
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
                self.0.block_on(wait, self.receive(wait))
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
