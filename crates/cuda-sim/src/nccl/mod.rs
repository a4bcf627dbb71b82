//! `libnccl.so.2`: collectives between simulated devices, of this process or of others on the machine.
//!
//! A group becomes two operations on its stream. The first reads the inputs and posts them to the
//! peers. The second holds the stream until the peers' have come, and then writes the outputs.
//!
//! Locks are taken in this order: the calls in progress, a lease's, and a rank's `state`.

mod api;
mod batch;
mod group;
mod header;
mod link;
mod operation;
mod peers;
mod rank;
mod reduce;
mod wait;

pub use api::entry;
