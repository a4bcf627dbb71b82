//! The heap memory that live objects hold, each after one use.

use anyhow::{Context, Result};
use se_memory::Device;
use xla_service::ExecuteOptions;

use crate::graphs::Model;
use crate::programs::{copying, service};
use crate::queues::used_queue;

fn heap_bytes() -> usize {
    // SAFETY: it has no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

/// What `count` objects add to a first one, which pays for the pools that they share.
fn weigh<T>(count: usize, mut make: impl FnMut() -> Result<T>) -> Result<usize> {
    let (first, before) = (make()?, heap_bytes());
    let objects = (0..count).map(|_| make()).collect::<Result<Vec<_>>>()?;
    let bytes = heap_bytes().checked_sub(before).context("the heap has shrunk")?;
    // Other threads would free some of them during the next measurement.
    std::mem::forget((first, objects, make));
    Ok(bytes)
}

pub fn streams(device: &Device, count: usize) -> Result<usize> {
    let weights = device.create_stream()?.zeros::<u32>(64)?;
    weigh(count, move || {
        let stream = device.create_stream()?;
        stream.copy(&weights, &mut stream.allocate(64)?)?;
        Ok(stream)
    })
}

pub fn buffers(device: &Device, count: usize) -> Result<usize> {
    let stream = device.create_stream()?;
    weigh(count, move || Ok(stream.zeros::<u32>(64)?))
}

pub fn graphs(device: &Device, count: usize) -> Result<usize> {
    let mut model = Model::new(device)?;
    weigh(count, move || model.graph())
}

pub fn queues(device: &Device, count: usize) -> Result<usize> {
    weigh(count, || used_queue(device))
}

pub fn executions(device: &Device, count: usize) -> Result<usize> {
    let (program, (service, x)) = (copying()?, service(device, 1)?);
    weigh(count, move || Ok(service.execute_async(program.clone(), &x, ExecuteOptions::new())?))
}
