//! A queue's figures.

use std::time::Duration;

/// A queue's figures at one moment.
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
    /// How long producers have waited for room, in all, not counting waits still under way.
    pub producer_wait: Duration,
    /// How long consumers have waited for an item, likewise.
    pub consumer_wait: Duration,
}

/// The side of a queue that holds the other up. The device is an infeed's consumer and an outfeed's
/// producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bottleneck {
    /// The queue was mostly empty.
    Producer,
    /// The queue was mostly full.
    Consumer,
    /// Neither side waited twice as long as the other.
    Neither,
}

impl QueueStats {
    /// Which side the other one waited for.
    pub fn bottleneck(&self) -> Bottleneck {
        if self.consumer_wait / 2 > self.producer_wait {
            Bottleneck::Producer
        } else if self.producer_wait / 2 > self.consumer_wait {
            Bottleneck::Consumer
        } else {
            Bottleneck::Neither
        }
    }
}
