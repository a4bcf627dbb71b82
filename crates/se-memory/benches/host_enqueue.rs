//! Empty kernels on a host stream, sustained, beside boxed closures through a bounded channel.

use std::hint::black_box;
use std::time::Instant;

use criterion::{Bencher, Criterion};
use crossbeam::channel::bounded;
use se_memory::{Device, HostKernel, LaunchDims, Platform};

/// As deep as a host stream's queue.
const CAPACITY: usize = 1 << 16;

fn ours(bencher: &mut Bencher<'_>) {
    let device = Device::new(Platform::host().executor(0).expect("a host device"));
    let stream = device.create_stream().expect("a stream");
    let empty = HostKernel::new("empty", || ());
    bencher.iter_custom(|launches| {
        let started = Instant::now();
        for _ in 0..launches {
            stream.launch_host(&empty, LaunchDims::single(), ()).expect("a healthy stream");
        }
        stream.block_host_until_done().expect("a healthy stream");
        started.elapsed()
    });
}

fn baseline(bencher: &mut Bencher<'_>) {
    let (jobs, queue) = bounded::<Box<dyn FnOnce() + Send>>(CAPACITY);
    let worker = std::thread::spawn(move || queue.into_iter().for_each(|job| job()));
    bencher.iter_custom(|launches| {
        let (done, wait) = bounded(1);
        let started = Instant::now();
        for number in 0..launches {
            jobs.send(Box::new(move || _ = black_box(number))).expect("a live worker");
        }
        jobs.send(Box::new(move || _ = done.send(()))).expect("a live worker");
        wait.recv().expect("a live worker");
        started.elapsed()
    });
    drop(jobs);
    worker.join().expect("no job panics");
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    criterion
        .benchmark_group("host_enqueue")
        .bench_function("ours", ours)
        .bench_function("baseline", baseline);
    criterion.final_summary();
}
