//! The sending side: a producer reserves room, fills its item at leisure, and commits it.

use std::sync::Arc;

use se_base::sync::{Mutex, thread};
use se_memory::Event;
use se_memory::allocator::BfcAllocator;

use super::channel::{Channel, Direction, Item, Locked, ROOM, TURNS, Waiter};
use super::line::{Contender, Side};
use super::permit::Permit;
use super::stats::Cause;
use super::wait::Wait;
use crate::{Code, Error, Result};

/// Dropping one that has not finished fails the feed.
pub(crate) struct Producer<T: Item> {
    pub(crate) channel: Arc<Channel<T>>,
    /// Whether the feed ends once this and all other producers have finished. A turn, or an execution
    /// that uses a default queue, only keeps it from ending.
    ends_feed: bool,
    /// The turn that it stands for.
    turn: Option<u64>,
    is_finished: bool,
    /// Why its latest send was refused, which is the likely reason if it is dropped.
    refusal: Mutex<Option<Error>>,
}

enum Admission<T: Item> {
    Granted(Permit<T>),
    /// The room is held by the copy of the item with this serial.
    AfterCopy(u64, Event),
}

impl<T: Item> Producer<T> {
    pub(crate) fn new(channel: &Arc<Channel<T>>, ends_feed: bool) -> Self {
        channel.state.lock().producers += 1;
        let (channel, refusal) = (channel.clone(), Mutex::new(None));
        Self { channel, ends_feed, turn: None, is_finished: false, refusal }
    }

    /// A producer for the next turn, and its index.
    pub(crate) fn take_turn(&self) -> (Self, u64) {
        let mut producer = Self::new(&self.channel, false);
        let mut state = self.channel.state.lock();
        let index = state.turns_taken;
        state.turns_taken += 1;
        state.turns.push_back(index);
        producer.turn = Some(index);
        (producer, index)
    }

    /// A turn that finishes unused lets later ones go ahead.
    pub(crate) fn finish(&mut self) {
        if std::mem::replace(&mut self.is_finished, true) {
            return;
        }
        if let Some(turn) = self.turn {
            let mut state = self.channel.state.lock();
            if let Ok(position) = state.turns.binary_search(&turn) {
                state.turns.remove(position);
                if let Some(&first) = state.turns.front().filter(|_| position == 0) {
                    state.wake(TURNS + first as usize);
                }
            }
        }
        self.channel.close_if(|state| {
            state.producers -= 1;
            state.ends_with_producers |= self.ends_feed;
            state.producers == 0 && state.ends_with_producers
        });
    }

    pub(crate) fn block_on<R>(
        &self,
        wait: Wait,
        operation: impl Future<Output = Result<R>>,
    ) -> Result<R> {
        let wanted = match T::DIRECTION {
            Direction::Infeed => "room in the infeed, or memory for the item,",
            Direction::Outfeed => "room in the outfeed, or memory for the item,",
        };
        self.report(wait.block_on(wanted, operation))
    }

    /// A refused send spoils nothing, but after a device's fault its consumers would wait in vain.
    pub(crate) fn report<R>(&self, sent: Result<R>) -> Result<R> {
        let refusal = sent.as_ref().err().cloned();
        if let Some(error) =
            refusal.as_ref().filter(|_| self.channel.device.executor().loss().is_some())
        {
            self.channel.fail(error.clone());
        }
        let _earlier = std::mem::replace(&mut *self.refusal.lock(), refusal);
        sent
    }

    /// Waits for room for an item that must fit whole in each of `pools`. If the future is dropped,
    /// nothing has changed.
    pub(crate) async fn reserve(
        &self,
        bytes: usize,
        pools: &[&BfcAllocator],
        wait: Wait,
    ) -> Result<Permit<T>> {
        let channel = &*self.channel;
        if let Some(pool) = pools.iter().find(|pool| bytes > pool.limit()) {
            // It would wait for an empty queue only to be refused, so the pool refuses it now.
            drop(pool.allocate(bytes, 1)?);
        }
        // A turn must not wait behind later ones, and a sender with a thread is one of few.
        let _contender = match wait == Wait::Async && self.turn.is_none() {
            true => Some(Contender::enter(&self.channel, Side::Senders).await),
            false => None,
        };
        let mut waiter = Waiter::new(channel);
        if let Some(turn) = self.turn {
            let is_first = channel.state.until(TURNS + turn as usize, |state| {
                let goes_on = state.turns.front() == Some(&turn) || state.end.is_some();
                waiter.waits_for(state, (!goes_on).then_some(Cause::Room));
                goes_on.then_some(())
            });
            is_first.await;
        }
        loop {
            let admission = channel.state.until(ROOM, |state| {
                let admission = self.admit(state, bytes, wait, &mut waiter.ticket).transpose();
                let cause = match &admission {
                    None => Some(Cause::Room),
                    Some(Ok(Admission::AfterCopy(..))) => Some(Cause::Copy),
                    Some(_) => None,
                };
                waiter.waits_for(state, cause);
                admission
            });
            let (serial, copied) = match admission.await? {
                Admission::Granted(permit) => return Ok(permit),
                Admission::AfterCopy(serial, copied) => (serial, copied),
            };
            let is_needless = channel.state.until(ROOM, |state| {
                let is_pending = state.copies.iter().any(|copy| copy.serial == serial);
                (state.end.is_some() || !is_pending).then_some(())
            });
            if wait.for_event(copied, is_needless).await? {
                channel.end_copy(serial);
            }
        }
    }

    fn admit(
        &self,
        state: &mut Locked<'_, T>,
        bytes: usize,
        wait: Wait,
        ticket: &mut Option<u64>,
    ) -> Result<Option<Admission<T>>> {
        self.channel.check_open(state)?;
        if state.may_enter(bytes, ticket) {
            return Ok(Some(Admission::Granted(Permit::new(&self.channel, state, bytes))));
        }
        if let Some(copy) = state.copy_holding_room() {
            return Ok(Some(Admission::AfterCopy(copy.serial, copy.done.clone())));
        }
        // Room that another producer still fills may be given back.
        let ready = || state.entries.iter().filter(|entry| entry.item.is_some()).count();
        if wait == Wait::Blocking
            && state.is_read_only_by(thread::current().id())
            && ready() == state.stats.items
            && state.priority.is_none_or(|holder| Some(holder) == *ticket)
        {
            let what = "is full, and only the execution that waits here to send can read it";
            return Err(self.channel.error(Code::FailedPrecondition, what));
        }
        Ok(None)
    }
}

impl<T: Item> Clone for Producer<T> {
    fn clone(&self) -> Self {
        Self::new(&self.channel, self.ends_feed)
    }
}

impl<T: Item> Drop for Producer<T> {
    fn drop(&mut self) {
        if self.is_finished {
            return;
        }
        let mut what = match self.turn {
            _ if std::thread::panicking() => "lost a producer to a panic".into(),
            Some(turn) => format!("had turn {turn} abandoned: call `skip` to leave a turn out"),
            None => {
                "may be incomplete, as a producer was dropped before it finished: call `finish` \
                     on every clone that has sent all it had to"
                    .into()
            }
        };
        if let Some(refusal) = self.refusal.lock().take() {
            what = format!("{what} (its last send was refused: {refusal})");
        }
        // After a close it could have sent nothing, so nothing is missing that the closer wanted.
        self.channel.fail_if(self.channel.error(Code::Aborted, &what), |state| state.end.is_none());
    }
}

/// The methods that the producers of both kinds of queue have.
macro_rules! producer_methods {
    ($producer:ident) => {
        impl $producer {
            /// Says that this producer has sent all it had to. The feed ends when every clone has.
            pub fn finish(mut self) {
                self.0.finish();
            }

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

            /// Ends the feed well for every producer, finished or not. What has been sent or reserved
            /// is still delivered.
            pub fn close(&self) {
                self.0.channel.close();
            }

            /// Fails the feed. Consumers take what has been sent and then receive `error`, and
            /// producers receive it at once. The first failure stays.
            pub fn fail(&self, error: $crate::Error) {
                self.0.channel.fail(error);
            }

            /// The queue's device.
            pub fn device(&self) -> &se_memory::Device {
                &self.0.channel.device
            }

            /// The queue's figures.
            pub fn stats(&self) -> $crate::QueueStats {
                self.0.channel.stats()
            }
        }

        impl std::fmt::Debug for $producer {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.channel.describe(f, stringify!($producer))
            }
        }
    };
}

pub(crate) use producer_methods;
