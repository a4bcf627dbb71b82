//! The bounded queue beneath both infeed and outfeed.

mod channel;
mod consumer;
mod options;
mod patience;
mod producer;
mod registry;
mod state;
mod stats;

pub(crate) use self::channel::{Channel, Direction, Item};
pub(crate) use self::consumer::{Consumer, consumer_methods};
pub use self::options::QueueOptions;
pub(crate) use self::patience::Patience;
pub(crate) use self::producer::{Permit, Producer, Turn, producer_methods};
pub(crate) use self::registry::reset_queues_of;
pub use self::stats::{Bottleneck, QueueStats};
