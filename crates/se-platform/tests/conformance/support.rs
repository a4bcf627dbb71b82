//! Short ways to say what most tests do.

use std::fmt::Debug;

use bytemuck::Pod;
use se_platform::{
    Access, Code, DeviceAddress, DeviceMemory, Error, Kernel, LaunchDims, Priority, RawArguments,
    RawEvent, RawStream, Result,
};
use test_support::Rig;

pub fn new_stream(rig: &Rig, device: usize) -> Result<RawStream> {
    rig.executor(device).create_stream(Priority::Normal)
}

pub fn recorded(stream: &RawStream) -> Result<RawEvent> {
    let event = stream.executor().create_event()?;
    stream.record(&event)?;
    Ok(event)
}

/// Writes `values` at `to`, and waits.
pub fn write<T: Pod>(stream: &RawStream, to: DeviceAddress, values: &[T]) -> Result<()> {
    let mut staging = stream.executor().allocate_pinned(size_of_val(values))?;
    staging.copy_from_slice(bytemuck::cast_slice(values));
    unsafe { stream.copy_to_device(staging.as_ptr(), to, staging.len()) }?;
    stream.synchronize()
}

pub fn upload<T: Pod>(stream: &RawStream, values: &[T]) -> Result<DeviceMemory> {
    let memory = stream.executor().allocate(size_of_val(values))?;
    write(stream, memory.address(), values)?;
    Ok(memory)
}

/// Reads `count` elements at `from`, after the stream's other work.
pub fn read<T: Pod>(stream: &RawStream, from: DeviceAddress, count: usize) -> Result<Vec<T>> {
    let mut staging = stream.executor().allocate_pinned(count * size_of::<T>())?;
    unsafe { stream.copy_to_host(from, staging.as_mut_ptr(), staging.len()) }?;
    stream.synchronize()?;
    Ok(bytemuck::cast_slice(&staging).to_vec())
}

pub fn download<T: Pod>(stream: &RawStream, memory: &DeviceMemory) -> Result<Vec<T>> {
    read(stream, memory.address(), memory.size() / size_of::<T>())
}

/// Writable memory first and then numbers, as the rig's kernels take them.
pub fn arguments(memory: &[&DeviceMemory], values: &[u32]) -> RawArguments {
    let mut arguments = RawArguments::new();
    for memory in memory {
        arguments.push_memory(memory.address(), memory.size(), Access::ReadWrite);
    }
    values.iter().for_each(|value| arguments.push_value(&value.to_ne_bytes()));
    arguments
}

pub fn launch(
    stream: &RawStream,
    kernel: &Kernel,
    memory: &[&DeviceMemory],
    values: &[u32],
) -> Result<()> {
    unsafe { stream.launch(kernel, LaunchDims::single(), &arguments(memory, values)) }
}

/// Queues a host function that fails the stream.
pub fn fail_with(stream: &RawStream, message: &'static str) -> Result<()> {
    unsafe { stream.call_host(move |_| Err(Error::new(Code::Aborted, message))) }
}

#[track_caller]
pub fn refused<T: Debug>(outcome: Result<T>, code: Code, mentions: &[&str]) -> Error {
    let error = outcome.expect_err("the call should fail");
    assert_eq!(error.code(), code, "{error}");
    for text in mentions {
        assert!(error.to_string().contains(text), "{text:?} is missing from: {error}");
    }
    error
}
