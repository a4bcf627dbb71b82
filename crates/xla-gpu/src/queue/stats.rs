//! A queue's figures.

use std::time::{Duration, Instant};

/// A queue's figures at one moment.
///
/// Each moment in which anyone waits is counted once, under its cause. A consumer that waits for a
/// producer that waits for memory adds to `memory_wait` only.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// Items ever sent.
    pub sent: u64,
    /// Items ever taken.
    pub received: u64,
    /// Items that are being filled or wait to be taken.
    pub items: usize,
    /// Their bytes.
    pub bytes: usize,
    /// The most there have ever been of `items`.
    pub peak_items: usize,
    /// The most there have ever been of `bytes`.
    pub peak_bytes: usize,
    /// How long producers have waited for consumers to take items.
    pub producer_wait: Duration,
    /// How long consumers have waited for an item to be sent or, in an outfeed, computed.
    pub consumer_wait: Duration,
    /// How long either side has waited for a copy between the host and the device.
    pub copy_wait: Duration,
    /// How long producers have waited for pinned or device memory.
    pub memory_wait: Duration,
}

/// What holds a queue up. The device is an infeed's consumer and an outfeed's producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bottleneck {
    /// Items came too slowly.
    Producer,
    /// Items were taken too slowly.
    Consumer,
    /// The copies between the host and the device.
    Link,
    /// There was room in the queue, but no memory.
    Memory,
    /// Nothing was waited for twice as long as anything else.
    Neither,
}

impl QueueStats {
    /// What was waited for longest.
    pub fn bottleneck(&self) -> Bottleneck {
        let mut waits = [
            (self.consumer_wait, Bottleneck::Producer),
            (self.producer_wait, Bottleneck::Consumer),
            (self.copy_wait, Bottleneck::Link),
            (self.memory_wait, Bottleneck::Memory),
        ];
        waits.sort_by_key(|(time, _)| *time);
        let [.., (second, _), (longest, bottleneck)] = waits;
        if longest / 2 > second { bottleneck } else { Bottleneck::Neither }
    }
}

/// What a producer or a consumer waits for. An earlier cause explains the later ones that coincide
/// with it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    Memory,
    Copy,
    /// An item that has not been sent, with no time limit. That consumer frees nothing meanwhile.
    Starvation,
    Item,
    Room,
}

/// Counts who waits for what, and reads the clock only when that changes.
#[derive(Default)]
pub(super) struct Waiters {
    /// Indexed by [`Cause`].
    counts: [usize; 5],
    changed: Option<Instant>,
}

impl Waiters {
    pub(super) fn has(&self, cause: Cause) -> bool {
        self.counts[cause as usize] > 0
    }

    /// How many wait for an item or for a copy.
    pub(super) fn receivers(&self) -> usize {
        [Cause::Copy, Cause::Starvation, Cause::Item]
            .map(|it| self.counts[it as usize])
            .iter()
            .sum()
    }

    /// Adds the time since the last change to `stats`, and moves one waiter to another cause.
    pub(super) fn change(
        &mut self,
        from: Option<Cause>,
        to: Option<Cause>,
        stats: &mut QueueStats,
    ) {
        let now = Instant::now();
        let elapsed = now - self.changed.replace(now).unwrap_or(now);
        if self.has(Cause::Memory) {
            stats.memory_wait += elapsed;
        } else if self.has(Cause::Copy) {
            stats.copy_wait += elapsed;
        } else if self.has(Cause::Starvation) || self.has(Cause::Item) {
            stats.consumer_wait += elapsed;
        } else if self.has(Cause::Room) {
            stats.producer_wait += elapsed;
        }
        from.inspect(|&cause| self.counts[cause as usize] -= 1);
        to.inspect(|&cause| self.counts[cause as usize] += 1);
    }
}
