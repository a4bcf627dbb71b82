//! What the two sides of a queue share.

use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::Poll;

use futures_lite::future::or;
use se_base::sync::OnceLock;
use se_base::sync::thread::ThreadId;
use se_base::{Watched, WatchedGuard};
use se_memory::recording::Gauge;
use se_memory::{Device, Event, Stream};
use xla_literal::Shape;
use xla_service::{Download, DownloadSource};

use super::options::QueueOptions;
use super::state::{End, Holder, State};
use super::stats::{Cause, QueueStats};
use crate::{Code, Error, Result};

// The lists of waiting tasks, by what they wait for.
pub(super) const ROOM: usize = 0;
pub(super) const ITEM: usize = 1;
pub(super) const MEMORY: usize = 2;
pub(super) const SENDERS_LINE: usize = 3;
pub(super) const RECEIVERS_LINE: usize = 4;
/// Each turn has a list of its own from here on, until it is the first of those unused.
pub(super) const TURNS: usize = 5;

const DEFAULT_MAX_BYTES: usize = 256 << 20;

pub(super) type Locked<'a, T> = WatchedGuard<'a, State<T>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    /// An item can be taken while it is being copied, as its buffers' fences keep the order.
    Infeed,
    /// An item is taken once it has been copied.
    Outfeed,
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Infeed { "infeed" } else { "outfeed" })
    }
}

pub(crate) trait Item: Send + Sized + 'static {
    const DIRECTION: Direction;

    fn shape(&self) -> &Shape;

    /// Refuses a consumer that expects this shape, unless it may have the item.
    fn check_suits(&self, expected: &Shape) -> Result<()> {
        expected.check_admits(self.shape())
    }

    /// The work that its copy has to wait for.
    fn writers(&self) -> &[Event] {
        &[]
    }
}

pub(crate) struct Channel<T> {
    pub(super) state: Watched<State<T>>,
    pub(crate) device: Device,
    /// What its options say that every item is.
    pub(crate) shape: Option<Shape>,
    /// Such as `infeed 1`, for recordings and `tracing`.
    name: String,
    stream: OnceLock<Stream>,
}

impl<T: Item> Channel<T> {
    pub(crate) fn open(device: &Device, options: QueueOptions) -> Arc<Self> {
        let max_bytes = options.max_bytes.unwrap_or_else(|| {
            let room = match T::DIRECTION {
                Direction::Infeed => {
                    (device.pinned_allocator().limit() / 2).min(device.allocator().limit() / 4)
                }
                Direction::Outfeed => device.download_allocator().limit() / 2,
            };
            room.min(DEFAULT_MAX_BYTES)
        });
        let gauge = Gauge::new(device, T::DIRECTION);
        let (name, device) = (gauge.name().to_owned(), device.clone());
        let state = Watched::new(State::new(options.max_items, max_bytes, gauge));
        Arc::new(Self { state, device, shape: options.shape, name, stream: OnceLock::new() })
    }

    /// The stream for this queue's copies, made when first needed.
    pub(crate) fn stream(&self) -> Result<&Stream> {
        if let Some(stream) = self.stream.get() {
            return Ok(stream);
        }
        let stream = self.device.create_stream()?;
        stream.set_name(self.name.clone());
        Ok(self.stream.get_or_init(|| stream))
    }

    /// Refuses to send what the queue's shape does not admit.
    pub(crate) fn check_admits(&self, item: &Shape) -> Result<()> {
        let Some(shape) = &self.shape else { return Ok(()) };
        let refuse = |error| self.explain(error, format_args!("takes {shape}, not {item}"));
        shape.check_admits(item).map_err(refuse)
    }

    /// Changes the state in a way that anyone may be waiting for.
    pub(super) fn announce<R>(&self, change: impl FnOnce(&mut State<T>) -> R) -> R {
        let mut state = self.state.lock();
        [ROOM, ITEM, MEMORY].into_iter().for_each(|list| state.wake(list));
        let output = change(&mut state);
        if state.end.is_some() {
            state.wake_all();
        }
        output
    }

    /// Ends an open feed well, if `change` says so.
    pub(super) fn close_if(&self, change: impl FnOnce(&mut State<T>) -> bool) {
        let mut state = self.state.lock();
        if change(&mut state) && state.end.is_none() {
            state.end = Some(End::Closed);
            state.wake_all();
            drop(state);
            tracing::debug!(queue = self.name, device = %self.device, "queue closed");
        }
    }

    pub(crate) fn close(&self) {
        self.close_if(|_| true);
    }

    /// Refuses a producer once the feed has ended.
    pub(super) fn check_open(&self, state: &State<T>) -> Result<()> {
        match &state.end {
            Some(End::Failed(error)) => Err(error.clone()),
            Some(End::Closed) => Err(self.error(Code::FailedPrecondition, "is closed")),
            None => Ok(()),
        }
    }

    /// The first failure stays, and outranks a close.
    pub(crate) fn fail(&self, error: Error) {
        self.fail_if(error, |_| true);
    }

    /// `error` may hold a user's value, and so is not dropped under the lock.
    pub(super) fn fail_if(&self, error: Error, applies: impl FnOnce(&State<T>) -> bool) {
        let is_news = self.announce(|state| {
            let (fails, was_over) = (state.failure().is_none() && applies(state), state.is_over());
            if fails {
                state.end = Some(End::Failed(error.clone()));
            }
            // A finished feed also fails, unseen, when its last consumer goes.
            fails && !was_over
        });
        if is_news {
            tracing::warn!(queue = self.name, device = %self.device, %error, "queue failed");
        }
    }

    /// Fails the feed, and drops the items that it would still have delivered.
    pub(crate) fn abort(&self, code: Code, what: &str) {
        self.fail(self.error(code, what));
        self.clear();
    }

    /// For a default infeed whose manager goes. With no producer left, nobody can say that it is whole.
    pub(crate) fn orphan(&self) {
        self.close_if(|state| state.producers == 0 && state.consumers == 1);
        let error = self.error(Code::Aborted, "lost its transfer manager before it was closed");
        self.fail_if(error, |state| state.producers == 0 && state.end.is_none());
    }

    pub(crate) fn clear(&self) -> usize {
        // A producer that finds the items gone must not give up before their memory is free.
        let clearer = Holder::Producer(se_base::sync::thread::current().id());
        let (items, _copies) = self.announce(|state| {
            state.holders.add(clearer);
            state.drain()
        });
        let count = items.len();
        drop(items);
        release(&mut self.state.lock(), clearer);
        count
    }

    /// Says that an item's copy is over.
    pub(super) fn end_copy(&self, serial: u64) {
        let mut state = self.state.lock();
        let copy = state.end_copy(serial);
        state.wake(ROOM);
        drop((state, copy));
    }

    pub(crate) fn stats(&self) -> QueueStats {
        let State { waiters, stats, .. } = &mut *self.state.lock();
        waiters.change(None, None, stats);
        stats.clone()
    }

    /// Counts the time for which `operation` is pending under `cause`.
    pub(crate) fn timed<R>(
        &self,
        cause: Cause,
        operation: impl Future<Output = R>,
    ) -> impl Future<Output = R> {
        // An `async fn` would have room for `operation` twice, in every sender that waits.
        let mut waiter = Waiter::new(self);
        let note_wait = poll_fn(move |_| {
            waiter.waits_for(&mut self.state.lock(), Some(cause));
            Poll::Pending
        });
        or(operation, note_wait)
    }

    pub(super) fn error(&self, code: Code, what: &str) -> Error {
        Error::new(code, format!("the {} of {} {what}", T::DIRECTION, self.device))
    }

    pub(crate) fn explain(&self, error: Error, what: fmt::Arguments<'_>) -> Error {
        error.context(format_args!("the {} of {} {what}", T::DIRECTION, self.device))
    }

    pub(crate) fn describe(&self, f: &mut fmt::Formatter<'_>, name: &str) -> fmt::Result {
        let state = self.state.lock();
        let QueueStats { items, bytes, .. } = state.stats;
        let status = match &state.end {
            Some(End::Failed(error)) => format!("failed: {error}"),
            Some(End::Closed) => "closed".into(),
            None => "open".into(),
        };
        drop(state);
        write!(f, "{name}({}, {items} items of {bytes} bytes, {status})", self.device)
    }
}

/// Has producers that lack memory try again.
fn note_release<T>(state: &mut Locked<'_, T>) {
    state.releases += 1;
    state.wake(MEMORY);
}

/// Says that `holder` has freed what it had.
pub(super) fn release<T>(state: &mut Locked<'_, T>, holder: Holder) {
    state.holders.remove(holder);
    note_release(state);
}

/// Keeps a [`Holder`] on a queue's list. It is to be dropped after the memory that it stands for.
pub(crate) struct Hold<T>(Weak<Channel<T>>, Holder);

impl<T> Hold<T> {
    pub(super) fn new(channel: &Arc<Channel<T>>, state: &mut Locked<'_, T>, by: Holder) -> Self {
        state.holders.add(by);
        // Whoever takes an item has usually just dropped the one before.
        note_release(state);
        Self(Arc::downgrade(channel), by)
    }
}

impl<T: Item> Hold<T> {
    /// Hands a consumer's hold over to the item that it took, with no allocation.
    pub(crate) fn pass_to(mut self, download: Download) -> Download {
        let Holder::Consumer(taker) = self.1 else { return download };
        download.taken_from(std::mem::take(&mut self.0) as Weak<Channel<T>>, taker)
    }
}

impl<T: Item> DownloadSource for Channel<T> {
    fn release(&self, taker: ThreadId) {
        release(&mut self.state.lock(), Holder::Consumer(taker));
    }
}

impl<T> Drop for Hold<T> {
    fn drop(&mut self) {
        self.0.upgrade().inspect(|channel| release(&mut channel.state.lock(), self.1));
    }
}

/// One operation's entry among a queue's waiters, which goes however the operation ends.
pub(super) struct Waiter<'a, T> {
    channel: &'a Channel<T>,
    cause: Option<Cause>,
    /// With which it may have been given [priority](State::may_enter).
    pub(super) ticket: Option<u64>,
}

impl<'a, T> Waiter<'a, T> {
    pub(super) fn new(channel: &'a Channel<T>) -> Self {
        Self { channel, cause: None, ticket: None }
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.cause.is_some()
    }

    pub(super) fn waits_for(&mut self, state: &mut Locked<'_, T>, cause: Option<Cause>) {
        if self.cause != cause {
            let State { waiters, stats, .. } = &mut **state;
            waiters.change(std::mem::replace(&mut self.cause, cause), cause, stats);
            if cause == Some(Cause::Starvation) {
                note_release(state);
            }
        }
    }
}

impl<T> Drop for Waiter<'_, T> {
    fn drop(&mut self) {
        if self.cause.is_some() || self.ticket.is_some() {
            let mut state = self.channel.state.lock();
            self.waits_for(&mut state, None);
            if state.priority.take_if(|ticket| Some(*ticket) == self.ticket).is_some() {
                state.wake(ROOM);
            }
        }
    }
}
