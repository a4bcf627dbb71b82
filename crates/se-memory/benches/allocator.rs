//! The allocator's speed beside `offset-allocator`, and its use of space beside `xalloc`.
//!
//! The space figures are printed as lines of JSON, by `cargo bench --bench allocator -- space`.

use std::hint::black_box;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use allocator_support::evicting::{EvictingCache, SIZES};
use allocator_support::script::{Script, Step, play};
use allocator_support::space::{self, ALIGNMENT};
use allocator_support::workloads::{RANDOM, TRACES, churn, perturbed, recorded};
use criterion::{Bencher, BenchmarkId, Criterion, Throughput};
use se_memory::allocator::{AllocatorOptions, BfcAllocator, Growth};
use se_memory::{Device, DeviceBuffer, DeviceOptions, HostOptions, Platform, Stream};
use serde_json::json;

/// Times whole runs of a script, each of which ends by freeing what is left.
fn time_runs<T, E: std::fmt::Debug>(
    bencher: &mut Bencher<'_>,
    script: &Script,
    mut allocate: impl FnMut(usize) -> Result<T, E>,
    free: impl Fn(&mut Option<T>),
) {
    let mut table = script.table();
    bencher.iter(|| {
        play(black_box(&script.steps), &mut table, &mut allocate, &free).expect("enough memory");
        table.iter_mut().for_each(&free);
    });
}

/// Calls `after_each` allocation.
fn offset_allocator(bencher: &mut Bencher<'_>, script: &Script, mut after_each: impl FnMut()) {
    let peer = Mutex::new(offset_allocator::Allocator::<u32>::new(u32::MAX / 2));
    let units = |bytes: usize| bytes.div_ceil(ALIGNMENT).max(1) as u32;
    let allocate = |bytes| {
        let allocation = peer.lock().unwrap().allocate(units(bytes));
        after_each();
        allocation.ok_or("full")
    };
    time_runs(bencher, script, allocate, |entry| {
        if let Some(allocation) = entry.take() {
            peer.lock().unwrap().free(allocation);
        }
    });
}

fn against_the_peer(
    criterion: &mut Criterion,
    key: &str,
    ours: impl Fn(&mut Bencher<'_>, &Script),
    mut after_each: impl FnMut(),
) {
    let mut group = criterion.benchmark_group(key);
    for name in TRACES {
        let script = recorded(name);
        group.throughput(Throughput::Elements(script.steps.len() as u64));
        group.bench_with_input(BenchmarkId::new("ours", name), &script, &ours);
        group.bench_with_input(BenchmarkId::new("baseline", name), &script, |bencher, script| {
            offset_allocator(bencher, script, &mut after_each);
        });
    }
}

fn allocate_free(criterion: &mut Criterion) {
    let allocator = allocator_support::allocator(AllocatorOptions::new());
    let ours = |bencher: &mut Bencher<'_>, script: &Script| {
        let allocate = |bytes| allocator.allocate(bytes, ALIGNMENT);
        time_runs(bencher, script, allocate, |entry| *entry = None);
    };
    against_the_peer(criterion, "allocate_free", ours, || ());
}

fn host_stream(memory: AllocatorOptions) -> Stream {
    let platform = Platform::host_with(HostOptions::new().memory_limit(16 << 30));
    let executor = platform.executor(0).expect("a host device");
    let device = Device::with_options(executor, DeviceOptions::new().memory(memory));
    device.create_stream().expect("a stream")
}

/// Queues a fill of one byte, so that the buffer's free carries a fence.
fn touch(stream: &Stream, buffer: &mut DeviceBuffer<u8>) {
    let first = buffer.view_mut(..buffer.len().min(1)).expect("a range within it");
    stream.fill(first, 1).expect("a healthy stream");
}

fn used_buffer(stream: &Stream, bytes: usize) -> se_memory::Result<DeviceBuffer<u8>> {
    let mut buffer = stream.allocate(bytes)?;
    touch(stream, &mut buffer);
    Ok(buffer)
}

/// The peer has only offsets, so its side queues the same fills on one buffer that it keeps.
fn typed_buffer(criterion: &mut Criterion) {
    let stream = host_stream(AllocatorOptions::new());
    let mut kept = stream.allocate(ALIGNMENT).expect("a buffer");
    let ours = |bencher: &mut Bencher<'_>, script: &Script| {
        time_runs(bencher, script, |bytes| used_buffer(&stream, bytes), |entry| *entry = None);
    };
    against_the_peer(criterion, "typed_buffer", ours, || touch(&stream, &mut kept));
}

/// Times insertions into a cache whose pool holds about this many blocks, once it has long been full.
fn time_insertions<P, T>(
    sizes: Range<usize>,
    blocks: usize,
    pool: impl Fn(AllocatorOptions) -> P,
    allocate: impl Fn(&P, usize) -> Option<T>,
) -> impl FnMut(&mut Bencher<'_>) {
    let mut warm = None;
    move |bencher| {
        let insert = |(cache, pool): &mut (EvictingCache<T>, P)| {
            cache.insert(|bytes| allocate(pool, bytes), drop)
        };
        let state = warm.get_or_insert_with(|| {
            let cache = EvictingCache::new(sizes.clone());
            let limit = cache.limit_for(blocks);
            let mut state = (cache, pool(AllocatorOptions::new().limit(limit)));
            (0..3 * blocks).for_each(|_| _ = insert(&mut state));
            state
        });
        bencher.iter(|| insert(state));
    }
}

/// A cache that evicts when it is refused, of 20,000 blocks (`ours`) and of 2,000 (`baseline`).
fn flat_refusals(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("flat_refusals");
    for (side, blocks) in [("ours", 20_000), ("baseline", 2_000)] {
        for (name, sizes) in SIZES {
            let pool = |options| Arc::new(allocator_support::allocator(options));
            let allocate =
                |pool: &Arc<BfcAllocator>, bytes| pool.allocate_owned(bytes, ALIGNMENT).ok();
            let timed = time_insertions(sizes, blocks, pool, allocate);
            group.bench_function(BenchmarkId::new(side, name), timed);
        }
        let allocate = |stream: &Stream, bytes| used_buffer(stream, bytes).ok();
        let timed = time_insertions(256..8 << 10, blocks, host_stream, allocate);
        group.bench_function(BenchmarkId::new(side, "buffers"), timed);
    }
}

/// Replaces blocks at random among 100,000 (`ours`) and among 1,000 (`baseline`).
fn live_blocks(criterion: &mut Criterion) {
    const ROUNDS: u64 = 200_000;
    let mut group = criterion.benchmark_group("live_blocks");
    group.throughput(Throughput::Elements(2 * ROUNDS));
    for (name, live) in [("ours", 100_000), ("baseline", 1_000)] {
        let script = churn(live, ROUNDS, 1 << 20, 0);
        let (filling, replacing) = script.steps.split_at(live as usize);
        let allocator = allocator_support::allocator(AllocatorOptions::new());
        let mut table = script.table();
        let mut run = |steps: &[Step]| {
            let allocate = |bytes| allocator.allocate(bytes, ALIGNMENT);
            play(steps, &mut table, allocate, |entry| *entry = None).expect("enough memory");
        };
        run(filling);
        group.bench_function(name, |bencher| bencher.iter(|| run(replacing)));
    }
}

/// Some of the seeds that placement and growth were tuned on, with the recorded traces.
const TUNED: [u64; 8] = [1, 2, 3, 4, 1001, 1002, 1003, 1004];

/// Seeds that nothing was tuned on. Whoever tunes on them takes new ones.
const HELD_OUT: [u64; 4] = [2001, 2002, 2003, 2004];

/// After this many runs of a trace, a pool that still reaches the driver counts as never warm.
const MOST_RUNS: usize = 100;

/// `kind` is `recorded`, `perturbed` or `random`.
fn print_space(name: &str, kind: &str, is_held_out: bool, script: &Script) {
    let options = AllocatorOptions::new;
    let cost = |options| {
        let cost = space::first_run(script, options);
        json!({"share": cost.share, "calls": cost.driver_calls})
    };
    let warm = space::warm(script, options(), MOST_RUNS);
    let arenas = [space::fits_our_arena, space::fits_xalloc_arena];
    let [arena, xalloc] = arenas.map(|fits| space::arena_efficiency(script, 250, fits));
    let figures = json!({
        "trace": name,
        "kind": kind,
        "is_held_out": is_held_out,
        "paged": cost(options()),
        "only_growing": cost(options().release_before_growing(false)),
        "regions": cost(options().growth(Growth::Regions)),
        "warm": warm.map(|(runs, cost)| json!({"share": cost.share, "runs": runs})),
        "fits_tight_limit": space::run(script, options().limit(space::tight_limit(script))).is_some(),
        "arena": arena,
        "xalloc_arena": xalloc,
    });
    println!("{figures}");
}

fn print_all_space() {
    let seeds = || TUNED.into_iter().chain(HELD_OUT).map(|seed| (seed, HELD_OUT.contains(&seed)));
    for name in TRACES {
        let script = recorded(name);
        print_space(name, "recorded", false, &script);
        for (seed, is_held_out) in seeds() {
            print_space(name, "perturbed", is_held_out, &perturbed(script.clone(), seed));
        }
    }
    for (live, largest) in RANDOM {
        let name = format!("random_{live}");
        for (seed, is_held_out) in [(0, false)].into_iter().chain(seeds()) {
            print_space(&name, "random", is_held_out, &churn(live, 30_000, largest, seed));
        }
    }
}

fn main() {
    if std::env::args().any(|word| word == "space") {
        return print_all_space();
    }
    let mut criterion = Criterion::default().configure_from_args();
    allocate_free(&mut criterion);
    typed_buffer(&mut criterion);
    live_blocks(&mut criterion);
    flat_refusals(&mut criterion);
    criterion.final_summary();
}
