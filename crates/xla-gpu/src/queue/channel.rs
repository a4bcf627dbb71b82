//! What the two sides of a queue share.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use se_base::sync::OnceLock;
use se_base::{Watched, WatchedGuard};
use se_memory::recording::Gauge;
use se_memory::{Device, Stream};
use xla_literal::Shape;

use super::state::{End, State};
use super::{QueueOptions, QueueStats};
use crate::{Code, Error, Result};

pub(super) const PRODUCERS: usize = 0;
pub(super) const CONSUMERS: usize = 1;

const DEFAULT_MAX_BYTES: usize = 256 << 20;

pub(super) type Locked<'a, T> = WatchedGuard<'a, State<T>, 2>;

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

pub(crate) trait Item: Send + 'static {
    const DIRECTION: Direction;

    fn shape(&self) -> &Shape;

    /// Whether a consumer that expects this shape may have it.
    fn suits(&self, expected: &Shape) -> bool {
        self.shape() == expected
    }
}

pub(crate) struct Channel<T> {
    pub(super) state: Watched<State<T>, 2>,
    pub(crate) device: Device,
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
        Arc::new(Self { state, device, name, stream: OnceLock::new() })
    }

    /// The stream for this queue's copies, made when first needed.
    pub(super) fn stream(&self) -> Result<&Stream> {
        if let Some(stream) = self.stream.get() {
            return Ok(stream);
        }
        let stream = self.device.create_stream()?;
        stream.set_name(self.name.clone());
        Ok(self.stream.get_or_init(|| stream))
    }

    /// Changes the state in a way that either side may be waiting for.
    pub(super) fn announce<R>(&self, change: impl FnOnce(&mut State<T>) -> R) -> R {
        let mut state = self.state.lock();
        state.wake(PRODUCERS);
        state.wake(CONSUMERS);
        change(&mut state)
    }

    pub(crate) fn close(&self) {
        let was_open = self.announce(|state| {
            let was_open = state.end.is_none();
            state.end.get_or_insert(End::Closed);
            was_open
        });
        if was_open {
            tracing::debug!(queue = self.name, device = %self.device, "queue closed");
        }
    }

    pub(crate) fn fail(&self, error: Error) {
        let is_news = self.announce(|state| {
            // A finished feed also fails, unseen, when its last consumer goes.
            let is_news = state.failure().is_none() && !state.is_over();
            state.fail(&error);
            is_news
        });
        if is_news {
            tracing::warn!(queue = self.name, device = %self.device, %error, "queue failed");
        }
    }

    /// A refused send spoils nothing, but after a device's fault its consumers would wait in vain.
    pub(crate) fn note(&self, error: &Error) {
        if error.clone().failed_step().is_some() {
            self.fail(error.clone());
        }
    }

    /// Fails the feed, and drops the items that it would still have delivered.
    pub(crate) fn abort(&self, code: Code, what: &str) {
        self.fail(self.error(code, what));
        self.clear();
    }

    pub(crate) fn clear(&self) -> usize {
        self.announce(State::drain).len()
    }

    pub(crate) fn is_open(&self) -> bool {
        self.state.lock().end.is_none()
    }

    pub(crate) fn stats(&self) -> QueueStats {
        self.state.lock().stats.clone()
    }

    pub(crate) fn error(&self, code: Code, what: &str) -> Error {
        Error::new(code, format!("the {} of {} {what}", T::DIRECTION, self.device))
    }

    pub(crate) fn describe(&self, f: &mut fmt::Formatter<'_>, name: &str) -> fmt::Result {
        let state = self.state.lock();
        let QueueStats { items, bytes, .. } = state.stats;
        let status = match &state.end {
            Some(End::Failed(error)) => format!("failed: {error}"),
            None if state.producers > 0 => "open".into(),
            _ => "closed".into(),
        };
        drop(state);
        write!(f, "{name}({}, {items} items of {bytes} bytes, {status})", self.device)
    }
}

/// Adds the time from the first [`Self::start`] to one side's total. A call that never waits reads
/// no clock.
pub(super) struct WaitClock<'a, T> {
    channel: &'a Channel<T>,
    total: fn(&mut QueueStats) -> &mut Duration,
    since: Option<Instant>,
}

impl<'a, T> WaitClock<'a, T> {
    pub(super) fn new(
        channel: &'a Channel<T>,
        total: fn(&mut QueueStats) -> &mut Duration,
    ) -> Self {
        Self { channel, total, since: None }
    }

    pub(super) fn start(&mut self) {
        self.since.get_or_insert_with(Instant::now);
    }
}

impl<T> Drop for WaitClock<'_, T> {
    fn drop(&mut self) {
        if let Some(waited) = self.since.map(|since| since.elapsed()) {
            *(self.total)(&mut self.channel.state.lock().stats) += waited;
        }
    }
}
