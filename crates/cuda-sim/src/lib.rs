//! A simulated CUDA driver that runs GPU programs on the CPU and finds their stream bugs.
//!
//! Start with [`Lease`].
#![allow(dead_code)]

mod calls;
mod error;
mod finding;
mod kernel;
mod lease;
mod options;

pub use calls::{Call, Calls, Trigger};
pub use error::Error;
pub use finding::{Finding, Kind, Leak, Operation};
pub use kernel::Kernel;
pub use lease::{Gate, Lease};
pub use options::{Builder, Mode};

// The engine's outline. No lease can be taken until the engine replaces it.
mod code { pub struct Code(pub u32); }
mod checker { #[derive(Clone, Copy)] pub enum Access { Read, Write } }
mod shim { pub fn install() -> Result<(), crate::Error> { Err(crate::Error::Start("the engine is not built yet".into())) } }
mod registry { use crate::{*, world::World}; pub fn open(_: Builder) -> Result<std::sync::Arc<World>, Error> { unreachable!() } pub fn close(_: &World) {} }
mod api { use crate::{world::*, engine::Work, code::Code}; pub fn submit_unseen(_: &World, _: Handle, _: &str, _: Work) -> Result<(), Code> { unreachable!() } }
mod engine {
    use crate::*;
    pub type StandIn = std::sync::Arc<dyn Fn(&mut Kernel<'_>) -> Result<(), Error> + Send + Sync>;
    pub enum Work { Gate(u64), Foreign(StandIn) }
    impl Work { pub fn foreign(body: StandIn) -> Self { Self::Foreign(body) } }
    pub struct Launch { pub grid: [u32; 3], pub block: [u32; 3], pub shared_bytes: u32 }
    impl Launch { pub fn argument(&self, _: usize) -> Option<&[u8]> { None } }
    pub struct View;
    impl View { pub fn touch(&mut self, _: u64, _: u64, _: checker::Access) -> Result<View, Error> { unreachable!() } pub fn to_vec(&self) -> Vec<u8> { unreachable!() } pub fn write(&self, _: &[u8]) {} }
}
mod world {
    use crate::*;
    pub struct Handle(pub u64);
    pub struct Log { pub findings: Vec<Finding>, pub warnings: Vec<String> }
    pub struct State { pub calls: Calls, pub log: Log, pub injections: Vec<calls::Injection>, pub stand_ins: std::collections::HashMap<String, engine::StandIn> }
    impl State { pub fn close_gate(&self) -> u64 { 0 } pub fn pause(&self) -> u64 { 0 } pub fn open_gate(&self, _: u64) {} pub fn fault_all(&self, _: code::Code) {} pub fn leaks(&self) -> Vec<Leak> { unreachable!() } }
    pub struct World { pub ordinals: Vec<usize>, pub seed: u64, state: parking_lot::Mutex<State> }
    impl World { pub fn lock(&self) -> parking_lot::MutexGuard<'_, State> { self.state.lock() } pub fn settled(&self) -> parking_lot::MutexGuard<'_, State> { self.lock() } }
}
