//! The sending side: a producer reserves room, fills its item at leisure, and commits it.

use std::sync::Arc;

use se_memory::allocator::BfcAllocator;
use se_memory::{Device, Event, Stream};

use super::channel::{CONSUMERS, Locked, PRODUCERS, WaitClock};
use super::state::End;
use super::{Channel, Item, Wait};
use crate::{Code, Result};

/// The feed ends with the last of these.
pub(crate) struct Producer<T: Item>(pub(crate) Arc<Channel<T>>);

enum Admission {
    /// With the place of an ordered item.
    Granted(Option<u64>),
    /// The room is held by an item that has been taken, until its copy is over.
    AfterCopy(u64, Event),
}

/// Gives up a waiting producer's priority, however its wait ends.
struct Priority<'a, T> {
    channel: &'a Channel<T>,
    number: Option<u64>,
}

impl<T> Drop for Priority<'_, T> {
    fn drop(&mut self) {
        if let Some(own) = self.number {
            let mut state = self.channel.state.lock();
            if state.priority.take_if(|holder| *holder == own).is_some() {
                state.wake(PRODUCERS);
            }
        }
    }
}

impl<T: Item> Producer<T> {
    /// Waits for room for an item that must fit in `pool`. If the future is dropped, nothing has
    /// changed.
    pub(crate) async fn reserve(
        &self,
        bytes: usize,
        pool: fn(&Device) -> &BfcAllocator,
        turn: Option<u64>,
        wait: Wait,
    ) -> Result<Permit<T>> {
        let channel = &*self.0;
        if bytes > pool(&channel.device).limit() {
            // It would wait for an empty queue only to be refused, so the pool refuses it now.
            drop(pool(&channel.device).allocate(bytes, 1)?);
        }
        let mut clock = WaitClock::new(channel, |stats| &mut stats.producer_wait);
        let mut ticket = Priority { channel, number: None };
        loop {
            let admission = channel.state.until(PRODUCERS, |state| {
                let admission = self.admit(state, bytes, turn, &mut ticket.number).transpose();
                if admission.is_none() {
                    clock.start();
                }
                admission
            });
            match admission.await? {
                Admission::Granted(place) => {
                    return Ok(Permit { channel: self.0.clone(), bytes, place, is_spent: false });
                }
                Admission::AfterCopy(serial, copied) => {
                    let ended = wait.for_event(copied).await;
                    channel.state.lock().copy_ended(serial);
                    ended.inspect_err(|error| channel.note(error))?;
                }
            }
        }
    }

    fn admit(
        &self,
        state: &mut Locked<'_, T>,
        bytes: usize,
        turn: Option<u64>,
        ticket: &mut Option<u64>,
    ) -> Result<Option<Admission>> {
        match &state.end {
            Some(End::Failed(error)) => return Err(error.clone()),
            Some(End::Closed) => return Err(self.0.error(Code::FailedPrecondition, "is closed")),
            None if turn.is_some() && state.turns.front() != turn.as_ref() => return Ok(None),
            None => {}
        }
        if !state.may_enter(bytes, ticket) {
            return Ok(state
                .uncopied
                .front()
                .map(|first| Admission::AfterCopy(first.serial, first.copied.clone())));
        }
        state.occupy(bytes);
        Ok(Some(Admission::Granted(turn.map(|_| {
            state.turns.pop_front();
            state.wake(PRODUCERS);
            state.append(bytes, None)
        }))))
    }

    pub(crate) fn take_turn(&self) -> u64 {
        let mut state = self.0.state.lock();
        let index = state.turns_taken;
        state.turns_taken += 1;
        state.turns.push_back(index);
        index
    }

    /// Lets later turns go ahead.
    pub(crate) fn skip_turn(&self, turn: u64) {
        self.0.announce(|state| state.turns.retain(|&index| index != turn));
    }
}

impl<T: Item> Clone for Producer<T> {
    fn clone(&self) -> Self {
        self.0.state.lock().producers += 1;
        Self(self.0.clone())
    }
}

impl<T: Item> Drop for Producer<T> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.fail(self.0.error(Code::Aborted, "lost a producer to a panic"));
        }
        let mut state = self.0.state.lock();
        state.producers -= 1;
        if state.producers == 0 {
            state.wake(CONSUMERS);
        }
    }
}

/// Room for one item. Dropping it gives the room back.
pub(crate) struct Permit<T: Item> {
    channel: Arc<Channel<T>>,
    bytes: usize,
    place: Option<u64>,
    is_spent: bool,
}

impl<T: Item> Permit<T> {
    pub(crate) fn channel(&self) -> &Channel<T> {
        &self.channel
    }

    /// Has `copy` queue the item's copy on the queue's stream, and publishes the item.
    pub(crate) fn commit(&mut self, copy: impl FnOnce(&Stream) -> Result<T>) -> Result<()> {
        // Recorded now, the event is not held up by the copies that follow.
        let queued =
            self.channel.stream().and_then(|stream| Ok((copy(stream)?, stream.record_event()?)));
        let (item, copied) = queued.inspect_err(|error| self.channel.note(error))?;
        let mut state = self.channel.state.lock();
        if let Some(error) = state.failure() {
            return Err(error.clone());
        }
        match self.place.and_then(|serial| state.position_of(serial)) {
            Some(position) => state.entries[position].content = Some((item, copied)),
            None => drop(state.append(self.bytes, Some((item, copied)))),
        }
        state.stats.sent += 1;
        state.wake(CONSUMERS);
        self.is_spent = true;
        Ok(())
    }

    /// Fails the feed unless the item was committed.
    pub(crate) fn abandon(&self) {
        if !self.is_spent {
            self.channel
                .fail(self.channel.error(Code::Aborted, "had an item abandoned half filled"));
        }
    }
}

impl<T: Item> Drop for Permit<T> {
    fn drop(&mut self) {
        if !self.is_spent {
            self.channel.announce(|state| {
                state.vacate(self.bytes);
                // In a failed queue the gap stays, so that nothing behind it is delivered out of order.
                if let Some(position) = self.place.and_then(|serial| state.position_of(serial))
                    && state.failure().is_none()
                {
                    state.entries.remove(position);
                }
            });
        }
    }
}

/// The methods that the producers of both kinds of queue have.
macro_rules! producer_methods {
    ($producer:ident) => {
        impl $producer {
            /// Says that this producer has sent all it had to. The feed ends when every clone has.
            pub fn finish(self) {}

            /// Runs `send_all` and finishes. If it fails, so does the feed, with that error.
            ///
            /// # Errors
            /// That of `send_all`.
            pub fn finish_with<R>(
                self,
                send_all: impl FnOnce(&Self) -> $crate::Result<R>,
            ) -> $crate::Result<R> {
                let sent = send_all(&self).inspect_err(|error| self.fail(error.clone()))?;
                self.finish();
                Ok(sent)
            }

            /// Ends the feed for every producer. What has been sent or reserved is still delivered.
            pub fn close(&self) {
                self.0.0.close();
            }

            /// Fails the feed. Consumers take what has been sent and then receive `error`, and
            /// producers receive it at once. The first failure stays.
            pub fn fail(&self, error: $crate::Error) {
                self.0.0.fail(error);
            }

            /// The queue's device.
            pub fn device(&self) -> &se_memory::Device {
                &self.0.0.device
            }

            /// The queue's figures.
            pub fn stats(&self) -> $crate::QueueStats {
                self.0.0.stats()
            }
        }

        impl std::fmt::Debug for $producer {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.0.describe(f, stringify!($producer))
            }
        }
    };
}

pub(crate) use producer_methods;
