//! Every fuzz target in one libFuzzer program. `FUZZ_TARGET` names the one to run.
//!
//! An input fails if it panics, hangs, takes memory that its size does not justify, or is accepted
//! as something that does not survive a round trip.

#![no_main]

mod image;
mod literal;
mod ptx;
mod scratch;

use std::sync::LazyLock;

use se_memory::allocator::Trace;

const MIB: u64 = 1 << 20;

struct Target {
    run: fn(&[u8]),
    /// The most heap that one input may take. Inputs are at most 32 KiB.
    memory: u64,
}

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let (run, memory): (fn(&[u8]), _) = match &*std::env::var("FUZZ_TARGET").unwrap_or_default() {
        "shape" => (literal::shape, 4 * MIB),
        "npy" => (literal::npy, 16 * MIB),
        "npz" => (literal::npz, 16 * MIB),
        "safetensors" => (literal::safetensors, 16 * MIB),
        "proto" => (literal::proto, 16 * MIB),
        // A few bytes of text can reach the stated limits on initializers and local memory.
        "ptx" => (ptx::run, 256 * MIB),
        "image" => (image::load, 256 * MIB),
        "trace" => (trace, 4 * MIB),
        other => panic!("FUZZ_TARGET={other:?} is no target"),
    };
    Target { run, memory }
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let peak = allocation_counter::measure(|| (TARGET.run)(input)).bytes_max;
    assert!(peak <= TARGET.memory, "{peak} bytes of memory for {} of input", input.len());
});

fn trace(input: &[u8]) {
    match Trace::read(input) {
        Ok(trace) => assert_eq!(trace.to_string().parse::<Trace>().unwrap(), trace),
        Err(error) => assert!(error.to_string().starts_with("line "), "{error}"),
    }
}
