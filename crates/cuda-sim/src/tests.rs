//! The checker's and the scheduler's memory over a long run and among many streams, by their own counters.

use crate::api::{ENTRIES, SYMBOLS};
use crate::{Lease, registry};

const NON_BLOCKING: u64 = 1;

/// Calls a driver function that must succeed.
fn call<const N: usize>(name: &str, arguments: [u64; N]) {
    let entry = ENTRIES[SYMBOLS.binary_search(&name).unwrap()];
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: the callers pass what the C API asks for, and further arguments are ignored.
    let entry: extern "C" fn(u64, u64, u64, u64) -> u32 = unsafe { std::mem::transmute(entry) };
    assert_eq!(entry(at(0), at(1), at(2), at(3)), 0, "{name}");
}

fn make(name: &str, first: u64, second: u64) -> u64 {
    let mut made = 0_u64;
    call(name, [(&raw mut made).expose_provenance() as u64, first, second]);
    made
}

/// Runs rounds of six operations, in which a new stream takes over from a long-lived one through a
/// new event, writes one of `words` words and hands back. Gives the most records held at any time.
fn peak_records(rounds: u64, words: u64, host_waits: bool) -> usize {
    let lease = Lease::builder().seed(2).build().unwrap();
    let world = registry::by_ordinal(lease.ordinal()).unwrap();
    call("cuInit", [0]);
    make("cuCtxCreate_v2", 0, lease.ordinal() as u64);
    let (buffer, main) =
        (make("cuMemAlloc_v2", words * 4, 0), make("cuStreamCreate", NON_BLOCKING, 0));

    let mut peak = 0;
    for round in 0..rounds {
        let (side, event) = (make("cuStreamCreate", NON_BLOCKING, 0), make("cuEventCreate", 0, 0));
        for (from, to) in [(main, side), (side, main)] {
            call("cuMemsetD32Async", [buffer + round % words * 4, round, 1, from]);
            call("cuEventRecord", [event, from]);
            call("cuStreamWaitEvent", [to, event, 0]);
        }
        call("cuEventDestroy_v2", [event]);
        call("cuStreamDestroy_v2", [side]);
        if round % 32 == 0 {
            if host_waits {
                call("cuStreamSynchronize", [main]);
            }
            peak = peak.max(world.settled().bookkeeping());
            assert!(peak < 50_000, "{peak} records after {round} rounds");
        }
    }
    lease.assert_clean();
    peak
}

#[test]
fn a_million_operations_need_no_more_records_than_a_few_thousand() {
    let [short, long] = [2000, 170_000].map(|rounds| peak_records(rounds, rounds, true));
    assert!(long <= 3 * short, "{short} records grew to {long}");
}

#[test]
fn without_host_waits_the_records_are_bounded_by_the_bytes_in_use() {
    let [short, long] = [1000, 20_000].map(|rounds| peak_records(rounds, 8, false));
    assert!(long <= 3 * short, "{short} records grew to {long}");
}

/// The records for each of `count` streams that read one word and that one stream gathers from, while
/// three rounds of that are queued.
fn records_for_each_gathered_stream(count: u64) -> f64 {
    let lease = Lease::builder().seed(0).build().unwrap();
    let world = registry::by_ordinal(lease.ordinal()).unwrap();
    call("cuInit", [0]);
    make("cuCtxCreate_v2", 0, lease.ordinal() as u64);
    let lane = || (make("cuStreamCreate", NON_BLOCKING, 0), make("cuEventCreate", 0, 0));
    let (words, (main, ready)) = (make("cuMemAlloc_v2", 4 + 4 * count, 0), lane());
    let lanes = Vec::from_iter((1..=count).map(|word| (lane(), words + 4 * word)));

    let gate = lease.stall_all();
    for round in 0..3 {
        call("cuMemsetD32Async", [words, round, 1, main]);
        call("cuEventRecord", [ready, main]);
        for &((stream, done), word) in &lanes {
            call("cuStreamWaitEvent", [stream, ready, 0]);
            call("cuMemcpyDtoDAsync_v2", [word, words, 4, stream]);
            call("cuEventRecord", [done, stream]);
            call("cuStreamWaitEvent", [main, done, 0]);
        }
    }
    let records = world.lock().bookkeeping();
    gate.open();
    lease.assert_clean();
    records as f64 / count as f64
}

#[test]
fn each_of_ten_times_the_gathered_streams_needs_about_as_many_records() {
    let [few, many] = [60, 600].map(records_for_each_gathered_stream);
    assert!(many <= 1.5 * few, "{few} records for each stream grew to {many}");
}
