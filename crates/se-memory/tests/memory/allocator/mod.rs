//! The allocators: alone, under streams, and on the traces of real models.

#[path = "../../../examples/replay/backing.rs"]
mod backing;
mod exhaustion;
mod formats;
mod ledger;
mod pinned;
#[path = "../../../examples/replay/script.rs"]
mod script;
mod sources;
#[path = "../../../benches/allocator/space.rs"]
mod space;
mod standalone;
mod streams;
mod traces;
#[path = "../../../benches/allocator/workloads.rs"]
mod workloads;

use se_memory::allocator::*;
use se_memory::{Device, DeviceOptions, Error};
use test_support::Rig;

use self::ledger::Ledger;

const MIB: usize = 1 << 20;
const PAGE: usize = 2 * MIB;

fn limited(bytes: usize) -> AllocatorOptions {
    AllocatorOptions::new().limit(bytes)
}

fn over_ledger(options: AllocatorOptions) -> (BfcAllocator, Ledger) {
    let ledger = Ledger::new(PAGE);
    (BfcAllocator::new(ledger.clone(), options), ledger)
}

fn device_with(rig: &Rig, memory: AllocatorOptions) -> Device {
    Device::with_options(rig.executor(0).clone(), DeviceOptions::new().memory(memory))
}

#[track_caller]
fn account(error: &Error) -> &Exhaustion {
    assert_eq!(error.code(), se_memory::Code::ResourceExhausted);
    error.detail().expect("an account of exhaustion")
}
