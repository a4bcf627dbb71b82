//! The bounded queue beneath both infeed and outfeed.

mod channel;
mod consumer;
mod line;
mod options;
mod permit;
mod producer;
mod state;
mod stats;
mod wait;

pub(crate) use self::channel::{Channel, Direction, Hold, Item};
pub(crate) use self::consumer::{Consumer, consumer_methods};
pub use self::options::QueueOptions;
pub(crate) use self::permit::Permit;
pub(crate) use self::producer::{Producer, producer_methods};
pub(crate) use self::stats::Cause;
pub use self::stats::{Bottleneck, QueueStats};
pub(crate) use self::wait::Wait;
