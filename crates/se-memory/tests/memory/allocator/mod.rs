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

use crate::support::{MIB, PAGE};

fn limited(bytes: usize) -> AllocatorOptions {
    AllocatorOptions::new().limit(bytes)
}

fn over_fake_source(options: AllocatorOptions) -> (BfcAllocator, FakeSource) {
    let source = FakeSource::new(PAGE);
    (BfcAllocator::new(source.clone(), options.release_after(None)), source)
}

#[track_caller]
fn account(error: &Error) -> &Exhaustion {
    assert_eq!(error.code(), se_memory::Code::ResourceExhausted);
    error.detail().expect("an account of exhaustion")
}
