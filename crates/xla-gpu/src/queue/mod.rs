//! The bounded queue beneath both infeed and outfeed.

mod channel;
mod consumer;
mod options;
mod producer;
mod state;
mod stats;
mod wait;

pub(crate) use self::channel::{Channel, Direction, Item};
pub(crate) use self::consumer::{Consumer, consumer_methods};
pub use self::options::QueueOptions;
pub(crate) use self::producer::{Permit, Producer, producer_methods};
pub use self::stats::{Bottleneck, QueueStats};
pub(crate) use self::wait::Wait;
