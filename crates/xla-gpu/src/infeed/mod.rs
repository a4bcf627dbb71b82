//! The queue from the host to a device.

mod buffer;
mod manager;
mod producer;
mod slot;
mod turn;

pub use self::buffer::InfeedBuffer;
pub use self::manager::InfeedManager;
pub use self::producer::InfeedProducer;
pub use self::slot::InfeedSlot;
pub use self::turn::InfeedTurn;
