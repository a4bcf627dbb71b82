//! Column-major to row-major, beside a plain copy between the same page-aligned buffers.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use xla_literal::{ArrayShape, Layout, relayout};

const PAGE_BYTES: usize = 4096;

fn page_aligned(buffer: &mut [u8], len: usize) -> &mut [u8] {
    let start = buffer.as_ptr().align_offset(PAGE_BYTES);
    &mut buffer[start..start + len]
}

fn column_major_to_row_major(criterion: &mut Criterion) {
    let shape: ArrayShape = "f32[4096,4096]{0,1}".parse().expect("a valid shape");
    let (len, row_major) = (shape.byte_size(), Layout::row_major(2).unwrap());
    // Written, so that every page is real memory before the clock starts.
    let mut buffers = [1, 2].map(|byte| vec![byte; len + PAGE_BYTES]);
    let [source, destination] = buffers.each_mut().map(|buffer| page_aligned(buffer, len));

    let mut group = criterion.benchmark_group("relayout");
    group.throughput(Throughput::Bytes(len as u64)).sample_size(30);
    group.bench_function("ours", |bencher| {
        bencher.iter(|| {
            relayout(black_box(source), &shape, black_box(destination), &row_major)
                .expect("the sizes match");
        });
    });
    group.bench_function("baseline", |bencher| {
        bencher.iter(|| black_box(&mut *destination).copy_from_slice(black_box(source)));
    });
    group.finish();
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    column_major_to_row_major(&mut criterion);
    criterion.final_summary();
}
