//! What NCCL asks of the driver, without counting as the program's calls.

use std::sync::Arc;

use super::call::{CURRENT, Call, Via};
use crate::code::Result;
use crate::engine::World;
use crate::handle::Handle;
use crate::process;

/// The lease and the index of a device. With no ordinal it is the current one, or else device 0.
pub fn find_device(ordinal: Option<i32>) -> Result<(Arc<World>, usize)> {
    process::initialize()?;
    let ordinal = ordinal.or((CURRENT.get() == Handle::NULL).then_some(0));
    let world = ordinal.map_or(Via::Context, Via::Device).world()?;
    let call = Call { name: "", state: world.lock() };
    let device = ordinal.map_or_else(|| call.current().map(|it| it.device), |it| call.device(it));
    drop(call);
    Ok((world, device?))
}

/// The stream that a handle means to the function `name`, and the index of its device.
pub fn find_stream(world: &World, name: &'static str, stream: Handle) -> Result<(Handle, usize)> {
    process::status()?;
    let mut call = Call { name, state: world.lock() };
    let stream = call.stream(stream)?;
    Ok((stream, call.streams[&stream].device))
}
