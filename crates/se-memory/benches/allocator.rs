//! The allocator's speed beside `offset-allocator`, and its use of space beside `xalloc`.
//!
//! The space figures are printed as lines of JSON, by `cargo bench --bench allocator -- space`.

use std::hint::black_box;
use std::sync::Mutex;

use allocator_support::script::{Script, Step, play};
use allocator_support::space::{self, ALIGNMENT};
use allocator_support::workloads::{TRACES, churn, perturbed, recorded};
use criterion::{Bencher, BenchmarkId, Criterion, Throughput};
use se_memory::allocator::{AllocatorOptions, Growth};
use se_memory::{Device, HostOptions, Platform};
use serde_json::json;

/// Times whole runs of a script, each of which ends by freeing what is left.
fn time_runs<T, E: std::fmt::Debug>(
    bencher: &mut Bencher<'_>,
    script: &Script,
    allocate: impl Fn(usize) -> Result<T, E>,
    free: impl Fn(&mut Option<T>),
) {
    let mut table = script.table();
    bencher.iter(|| {
        play(black_box(&script.steps), &mut table, &allocate, &free).expect("enough memory");
        table.iter_mut().for_each(&free);
    });
}

fn offset_allocator(bencher: &mut Bencher<'_>, script: &Script) {
    let peer = Mutex::new(offset_allocator::Allocator::<u32>::new(u32::MAX / 2));
    let units = |bytes: usize| bytes.div_ceil(ALIGNMENT).max(1) as u32;
    let allocate = |bytes| peer.lock().unwrap().allocate(units(bytes)).ok_or("full");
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
) {
    let mut group = criterion.benchmark_group(key);
    for name in TRACES {
        let script = recorded(name);
        group.throughput(Throughput::Elements(script.steps.len() as u64));
        group.bench_with_input(BenchmarkId::new("ours", name), &script, &ours);
        group.bench_with_input(BenchmarkId::new("baseline", name), &script, offset_allocator);
    }
}

fn allocate_free(criterion: &mut Criterion) {
    let allocator = allocator_support::allocator(AllocatorOptions::new());
    against_the_peer(criterion, "allocate_free", |bencher, script| {
        let allocate = |bytes| allocator.allocate(bytes, ALIGNMENT);
        time_runs(bencher, script, allocate, |entry| *entry = None);
    });
}

/// The buffers are never written, so the host's pages cost nothing.
fn typed_buffer(criterion: &mut Criterion) {
    let platform = Platform::host_with(HostOptions::new().memory_limit(16 << 30));
    let device = Device::new(platform.executor(0).expect("a host device"));
    let stream = device.create_stream().expect("a stream");
    against_the_peer(criterion, "typed_buffer", |bencher, script| {
        time_runs(bencher, script, |bytes| stream.allocate::<u8>(bytes), |entry| *entry = None);
    });
}

/// Replaces blocks at random among 100,000 (`ours`) and among 1,000 (`baseline`).
fn live_blocks(criterion: &mut Criterion) {
    const ROUNDS: u64 = 200_000;
    let mut group = criterion.benchmark_group("live_blocks");
    group.throughput(Throughput::Elements(2 * ROUNDS));
    for (name, live) in [("ours", 100_000), ("baseline", 1_000)] {
        let script = churn(live, ROUNDS, 1 << 20);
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

/// Prints one trace's figures, and gives the two arena efficiencies.
fn print_space(name: &str, script: &Script) -> [f64; 2] {
    let peak = space::peak_live(script);
    let grown =
        |growth| space::run(script, AllocatorOptions::new().growth(growth)).expect("no limit");
    let (paged, regions) = (grown(Growth::Paged), grown(Growth::Regions));
    let tight = space::run(script, AllocatorOptions::new().limit(space::tight_limit(script)));
    let arenas = [space::fits_our_arena, space::fits_xalloc_arena];
    let [ours, xalloc] = arenas.map(|fits| space::arena_efficiency(script, 1000, fits));
    let figures = json!({
        "trace": name,
        "peak_live": peak,
        "completes_under_tight_limit": tight.is_some(),
        "unmaps_under_tight_limit": tight.map(|stats| stats.unmaps),
        "paged_efficiency": peak as f64 / paged.peak_reserved_bytes as f64,
        "paged_unmaps": paged.unmaps,
        "regions_efficiency": peak as f64 / regions.peak_reserved_bytes as f64,
        "arena_efficiency": ours,
        "xalloc_arena_efficiency": xalloc,
    });
    println!("{figures}");
    [ours, xalloc]
}

fn print_set(set: &str, scripts: impl Iterator<Item = (String, Script)>) {
    let all: Vec<_> = scripts.map(|(name, script)| print_space(&name, &script)).collect();
    let mean = |side: usize| all.iter().map(|pair| pair[side]).sum::<f64>() / all.len() as f64;
    let (ours, xalloc) = (mean(0), mean(1));
    println!(
        "{}",
        json!({"mean_of": set, "arena_efficiency": ours, "xalloc_arena_efficiency": xalloc})
    );
}

fn print_all_space() {
    print_set("recorded", TRACES.into_iter().map(|name| (name.to_owned(), recorded(name))));
    let variations =
        |name| (1..=4).map(move |seed| (format!("{name}~{seed}"), perturbed(recorded(name), seed)));
    print_set("perturbed", TRACES.into_iter().flat_map(variations));
    let synthetic = [(300, 256 << 20), (3000, 16 << 20), (20_000, 1 << 20)];
    let named = |(live, largest)| (format!("churn_{live}"), churn(live, 30_000, largest));
    print_set("synthetic", synthetic.into_iter().map(named));
}

fn main() {
    if std::env::args().any(|word| word == "space") {
        return print_all_space();
    }
    let mut criterion = Criterion::default().configure_from_args();
    allocate_free(&mut criterion);
    typed_buffer(&mut criterion);
    live_blocks(&mut criterion);
    criterion.final_summary();
}
