//! The queue from the host to a device.

mod manager;
mod producer;
mod slot;

pub use self::manager::{InfeedBuffer, InfeedManager};
pub use self::producer::InfeedProducer;
pub use self::slot::{InfeedSlot, InfeedTurn};
