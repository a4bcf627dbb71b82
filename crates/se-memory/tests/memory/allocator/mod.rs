//! The allocators: alone, under streams, and on the traces of real models.

mod cache;
mod exhaustion;
mod formats;
#[cfg(feature = "cuda")]
mod pages;
mod pinned;
mod sources;
mod standalone;
mod streams;
mod traces;

use allocator_support::{FakeSource, script, space, workloads};
use se_memory::allocator::*;
use se_memory::{Device, DeviceOptions, Error};
use test_support::Rig;

const MIB: usize = 1 << 20;
const PAGE: usize = 2 * MIB;

fn limited(bytes: usize) -> AllocatorOptions {
    AllocatorOptions::new().limit(bytes)
}

fn over_fake_source(options: AllocatorOptions) -> (BfcAllocator, FakeSource) {
    let source = FakeSource::new(PAGE);
    (BfcAllocator::new(source.clone(), options.release_after(None)), source)
}

fn device_with(rig: &Rig, memory: AllocatorOptions) -> Device {
    Device::with_options(rig.executor(0).clone(), DeviceOptions::new().memory(memory))
}

#[track_caller]
fn account(error: &Error) -> &Exhaustion {
    assert_eq!(error.code(), se_memory::Code::ResourceExhausted);
    error.detail().expect("an account of exhaustion")
}
