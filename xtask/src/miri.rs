//! Runs `se-memory`'s tests on the host platform under Miri, which finds undefined behaviour.
//!
//! Host streams are threads and device memory is the process's own, so a missing wait between two
//! streams is a data race that Miri sees.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell;

const MODULES: [&str; 9] = [
    "allocator::",
    "buffers::",
    "device_loss::",
    "failures::",
    "futures::",
    "graphs::",
    "ordering::",
    "pinned::",
    "temporaries::",
];

/// Tests that are left out, and why.
const LEFT_OUT: [(&str, &str); 13] = [
    ("collectives::failures::", "their timeouts are too short for Miri"),
    ("graphs::idle::", NEEDS_PAGES),
    ("graphs::scratch::", NEEDS_PAGES),
    ("a_kernel_reaches_pages", NEEDS_PAGES),
    ("allocator::cache::", "they fork, watch the clock or fill hundreds of megabytes"),
    ("allocator::traces::", TOO_LONG),
    ("a_damaged_trace_is_refused", TOO_LONG),
    ("a_host_far_ahead", TOO_LONG),
    ("allocating_launching_and_dropping_for_ever", TOO_LONG),
    ("threads_never_share_a_byte", TOO_LONG),
    ("while_another_thread_waits_for_room", TOO_LONG),
    ("a_large_upload_goes_through", TOO_LONG),
    ("twenty_odd_sized_buffers", "it pins 2.6 GiB"),
];
const NEEDS_PAGES: &str = "Miri cannot reserve addresses";
const TOO_LONG: &str = "it is too long for Miri";

const FLAGS: [&str; 3] = [
    // The pinned pools read the machine's size from /proc.
    "-Zmiri-disable-isolation",
    // A device address is a number, also where it names host memory.
    "-Zmiri-permissive-provenance",
    // A dropped stream's threads end by themselves, perhaps after the last test.
    "-Zmiri-ignore-leaks",
];

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests whose names contain one of these.
    filters: Vec<String>,
}

pub fn run(Options { mut filters }: Options) -> Result<()> {
    let components = ["component", "add", "--toolchain", "nightly", "miri", "rust-src"];
    shell::run(Command::new("rustup").args(components))
        .context("Miri needs a nightly toolchain: rustup toolchain install nightly")?;
    if filters.is_empty() {
        filters = MODULES.map(String::from).into();
    }
    let tests = || {
        let mut cargo = Command::new("rustup");
        cargo.args(["run", "nightly", "cargo", "miri", "test", "--package", "se-memory"]);
        cargo.args(["--test", "memory", "--"]).args(&filters);
        cargo.args(LEFT_OUT.iter().flat_map(|(test, _)| ["--skip", test]));
        cargo.current_dir(shell::workspace_root()).env("MIRIFLAGS", FLAGS.join(" "));
        cargo
    };
    ensure!(
        shell::output(tests().arg("--list"))?.contains(": test"),
        "no test matches {filters:?}"
    );
    shell::run(&mut tests())?;
    LEFT_OUT.iter().for_each(|(test, why)| println!("not run: {test}: {why}"));
    Ok(())
}
