//! The calls that a real driver may block do so in their modes, and only there.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use cuda_sim::{Builder, Lease, Mode};

use crate::driver::*;
use crate::memory::{GRANULE, mapping};

/// Checks that the call `name`, which `action` ends with, waits for a stalled stream with `options`
/// and returns without them. `prepare` runs first and gives it an argument.
fn blocks(options: Builder, name: &'static str, prepare: fn(&Gpu) -> u64, action: fn(u64, u64)) {
    on(friendly(), move |gpu| {
        let (argument, stalled) = (prepare(gpu), stream());
        let _gate = gpu.gate(stalled);
        action(argument, stalled);
    });
    on(options, move |gpu| {
        let (argument, stalled, opened) = (prepare(gpu), stream(), AtomicBool::new(false));
        let (gate, progress) = (gpu.gate(stalled), pinned(1));
        host_function(stalled, move || poke(progress, 1));
        gpu.reset_calls();
        thread::scope(|scope| {
            scope.spawn(|| {
                // A call is counted under the same lock that it holds until it blocks or returns.
                while gpu.calls().count(name) == 0 {
                    thread::yield_now();
                }
                opened.store(true, Ordering::SeqCst);
                gate.open();
            });
            action(argument, stalled);
            assert!(opened.load(Ordering::SeqCst) && peek(progress) == 1, "{name} did not wait");
        });
    });
}

fn friendly() -> Builder {
    Mode::ALL.iter().copied().fold(Lease::builder().queue_depth(usize::MAX), Builder::without_mode)
}

fn with(mode: Mode) -> Builder {
    friendly().mode(mode)
}

/// The variable is the whole process's, so the test runs itself again with it set.
#[test]
fn the_environment_turns_every_mode_on_for_leases() {
    if std::env::var("CUDA_SIM_MODES").as_deref() != Ok("all") {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "modes::the_environment_turns_every_mode_on_for_leases"])
            .env("CUDA_SIM_MODES", "all")
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        return assert!(text.contains("1 passed"), "{text}");
    }
    blocks(Lease::builder(), "cuMemFree", |_| fresh(1), |buffer, _| ok!(cuMemFree_v2(buffer)));
    let wait = |other, _| ok!(cuEventSynchronize(recorded(other)));
    blocks(Lease::builder(), "cuEventSynchronize", |_| stream(), wait);
}

#[test]
fn freeing_can_wait_for_the_device() {
    blocks(
        with(Mode::BlockingFree),
        "cuMemFree",
        |_| fresh(1),
        |buffer, _| ok!(cuMemFree_v2(buffer)),
    );
    blocks(
        with(Mode::BlockingFree),
        "cuMemFreeHost",
        |_| pinned(1),
        |host, _| ok!(cuMemFreeHost(host)),
    );
}

#[test]
fn unmapping_can_wait_for_the_device() {
    let unmap = |address: u64, _| ok!(cuMemUnmap(address, GRANULE));
    blocks(with(Mode::BlockingMapping), "cuMemUnmap", |gpu| mapping(gpu.ordinal()), unmap);
}

#[test]
fn finding_a_kernel_can_wait_for_the_device() {
    let find = |module: u64, _| assert_ne!(get!(cuModuleGetFunction(module, c"add".as_ptr())), 0);
    blocks(
        with(Mode::BlockingLoad),
        "cuModuleGetFunction",
        |_| get!(cuModuleLoadData(PTX.as_ptr())),
        find,
    );
}

#[test]
fn a_pageable_upload_can_wait_for_its_stream() {
    let upload =
        |buffer: u64, queue: u64| ok!(cuMemcpyHtoDAsync_v2(buffer, [1_u32].as_ptr(), 4, queue));
    blocks(with(Mode::BlockingPageableCopy), "cuMemcpyHtoDAsync", |_| fresh(1), upload);
}

#[test]
fn a_shared_queue_lets_one_stream_hold_up_another() {
    let wait = |other, _| ok!(cuEventSynchronize(recorded(other)));
    blocks(with(Mode::SharedQueue), "cuEventSynchronize", |_| stream(), wait);
}

#[test]
fn a_full_queue_blocks_the_submitter() {
    let submit = |buffer, queue| (0..2).for_each(|value| fill(buffer, value, 1, queue));
    blocks(friendly().queue_depth(2), "cuMemsetD32Async", |_| fresh(1), submit);
}
