//! Room for one item, and the wait for its memory.

use std::sync::Arc;

use futures_lite::future::or;
use se_base::sync::thread;
use se_memory::Event;
use se_memory::allocator::{BfcAllocator, Exhaustion};

use super::channel::{Channel, Direction, ITEM, Item, Locked, MEMORY, Waiter, release};
use super::state::Holder;
use super::stats::Cause;
use super::wait::Wait;
use crate::{Code, Result};

/// Dropping it gives the room back. It is to be dropped after the item's memory.
pub(crate) struct Permit<T: Item> {
    pub(crate) channel: Arc<Channel<T>>,
    bytes: usize,
    /// That of the entry that a turn gave it.
    serial: Option<u64>,
    holder: Option<Holder>,
    /// The queue's count of releases when the latest attempt to get memory began.
    releases: u64,
    is_spent: bool,
    pub(crate) fails_feed_if_dropped: bool,
}

impl<T: Item> Permit<T> {
    pub(super) fn new(channel: &Arc<Channel<T>>, state: &mut Locked<'_, T>, bytes: usize) -> Self {
        state.occupy(bytes);
        let mut permit = Self {
            channel: channel.clone(),
            bytes,
            serial: None,
            holder: None,
            releases: 0,
            is_spent: false,
            fails_feed_if_dropped: false,
        };
        permit.begin_attempt(state);
        permit
    }

    fn begin_attempt(&mut self, state: &mut Locked<'_, T>) {
        self.releases = state.releases;
        self.set_holder(state, Some(Holder::Producer(thread::current().id())));
    }

    /// Other producers may have been counting on this one.
    fn stop_attempt(&mut self, state: &mut Locked<'_, T>, blocked: Option<Holder>) {
        self.set_holder(state, blocked);
        state.wake(MEMORY);
    }

    fn set_holder(&mut self, state: &mut Locked<'_, T>, holder: Option<Holder>) {
        std::mem::replace(&mut self.holder, holder).inspect(|&old| state.holders.remove(old));
        holder.inspect(|&new| state.holders.add(new));
    }

    /// Runs `attempt`, which keeps no memory if it fails, again and again while memory is full and the
    /// queue's users may free some.
    pub(crate) async fn with_memory<R, F: Future<Output = Result<R>>>(
        &mut self,
        wait: Wait,
        attempt: impl Fn() -> F,
    ) -> Result<R> {
        let mut live_before = None;
        loop {
            let full = match attempt().await {
                Err(error) if error.detail().is_some_and(|it: &Exhaustion| !it.never_fits()) => {
                    error
                }
                outcome => return outcome,
            };
            let channel = self.channel.clone();
            // The first attempt reads no statistics, so the second follows at once.
            if let Some(live) = live_before {
                let blocked =
                    (wait != Wait::Async).then(|| Holder::Blocked(thread::current().id()));
                let mut waiter = Waiter::new(&channel);
                self.stop_attempt(&mut channel.state.lock(), blocked);
                let released = channel.state.until(MEMORY, |state| {
                    waiter.waits_for(state, Some(Cause::Memory));
                    match channel.check_open(state) {
                        Ok(()) if state.releases != self.releases => Some(Ok(())),
                        Ok(()) => (!state.may_free_memory()).then(|| Err(full.clone())),
                        ended => Some(ended),
                    }
                });
                or(fewer_live_bytes(&channel, live), released).await?;
            }
            live_before = Some(live_bytes(&channel));
            self.begin_attempt(&mut channel.state.lock());
        }
    }

    /// Gives it the next position in the order of delivery. Its turn is the first of those unused.
    pub(crate) fn use_turn(&mut self) {
        self.serial = Some(self.channel.state.lock().append(self.bytes));
    }

    /// Publishes an item whose copy has been queued on the queue's stream.
    pub(crate) fn commit(&mut self, item: T) -> Result<()> {
        // Recorded now, the event is not held up by the copies that follow.
        let copied = self.channel.stream()?.record_event()?;
        self.commit_after(item, copied)
    }

    /// Publishes an item whose copy ends with this event.
    pub(crate) fn commit_after(&mut self, item: T, copied: Event) -> Result<()> {
        // At most a wait and a copy for each leaf, and the event.
        let operations = 2 * item.shape().leaves().len() + 1;
        let mut state = self.channel.state.lock();
        if let Some(error) = state.failure() {
            return Err(error.clone());
        }
        let serial = self.serial.unwrap_or_else(|| state.append(self.bytes));
        state.fill(serial, item, copied, operations);
        self.holder.take().inspect(|&holder| release(&mut state, holder));
        self.is_spent = true;
        state.wake(ITEM);
        Ok(())
    }
}

impl<T: Item> Drop for Permit<T> {
    fn drop(&mut self) {
        if self.is_spent {
            return;
        }
        if self.fails_feed_if_dropped {
            self.channel
                .fail(self.channel.error(Code::Aborted, "had an item abandoned half filled"));
        }
        self.channel.announce(|state| {
            state.vacate(self.bytes);
            self.holder.inspect(|&holder| state.holders.remove(holder));
            state.releases += 1;
            // In a failed queue the gap stays, so that nothing behind it is delivered out of order.
            if let Some(serial) = self.serial.filter(|_| state.failure().is_none()) {
                state.entries.remove(state.position_of_empty(serial));
            }
        });
    }
}

/// The pools that the queue's items draw on.
fn pools<T: Item>(channel: &Channel<T>) -> [&BfcAllocator; 2] {
    match T::DIRECTION {
        Direction::Infeed => [channel.device.allocator(), channel.device.pinned_allocator()],
        Direction::Outfeed => [channel.device.download_allocator(); 2],
    }
}

fn live_bytes<T: Item>(channel: &Channel<T>) -> [usize; 2] {
    pools(channel).map(|pool| pool.stats().live_bytes)
}

/// Completes when anyone has freed memory. Not just any free will do: two producers whose attempts
/// fail halfway would wake each other for ever.
async fn fewer_live_bytes<T: Item>(channel: &Channel<T>, before: [usize; 2]) -> Result<()> {
    loop {
        let [first, second] = pools(channel).map(BfcAllocator::next_free);
        if live_bytes(channel).iter().zip(before).any(|(&now, before)| now < before) {
            return Ok(());
        }
        or(first, second).await;
    }
}
