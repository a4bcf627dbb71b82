//! Classifies 1797 digits with two naive dense layers, and times decoding by itself.

use std::fs;
use std::hint::black_box;

use criterion::{Criterion, Throughput};
use ptx_vm::{FlatMemory, Launch, Module};
use safetensors::SafeTensors;

const ROWS: u32 = 1797;
const BLOCK: u32 = 256;

fn read(name: &str) -> Vec<u8> {
    let path = format!("{}/../xla-gpu/examples/data/digits/{name}", env!("CARGO_MANIFEST_DIR"));
    fs::read(&path).unwrap_or_else(|error| panic!("this needs the repository's {path}: {error}"))
}

/// The last `len` bytes of an array file, which are its elements.
fn elements(name: &str, len: u32) -> Vec<u8> {
    let mut npy = read(name);
    npy.split_off(npy.len() - len as usize)
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

/// The whole job, from PTX text to logits.
fn classify(pixels: &[u8], model: &SafeTensors<'_>) -> Vec<f32> {
    let module = Module::parse(include_str!("dense.ptx")).unwrap();
    let mut memory = FlatMemory::new();
    let mut x = memory.allocate(pixels);
    for (names, inputs, outputs, relu) in [(["w1", "b1"], 64, 128, 1), (["w2", "b2"], 128, 10, 0)] {
        let [w, bias] = names.map(|name| memory.allocate(model.tensor(name).unwrap().data()));
        let y = memory.allocate(vec![0; (4 * ROWS * outputs) as usize]);
        let mut params = [x, w, bias, y].map(u64::to_le_bytes).concat();
        params.extend([ROWS, inputs, outputs, relu].map(u32::to_le_bytes).concat());
        let launch = Launch::new([(ROWS * outputs).div_ceil(BLOCK), 1, 1], [BLOCK, 1, 1]);
        module.kernels()[0].run(&launch.params(&params), &mut memory).unwrap();
        x = y;
    }
    floats(memory.bytes(x).unwrap())
}

fn main() {
    let images = elements("images.npy", ROWS * 64);
    let pixels: Vec<u8> =
        images.iter().flat_map(|&pixel| (f32::from(pixel) / 16.0).to_le_bytes()).collect();
    let model = read("model.safetensors");
    let model = SafeTensors::deserialize(&model).unwrap();
    let expected = floats(&elements("logits.npy", ROWS * 10 * 4));
    let logits = classify(&pixels, &model);
    assert_eq!(logits.len(), expected.len());
    assert!(logits.iter().zip(&expected).all(|(ours, reference)| (ours - reference).abs() < 1e-4));

    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    criterion.benchmark_group("interpreter_digits").bench_function("ours", |bencher| {
        bencher.iter(|| classify(black_box(&pixels), &model));
    });
    let ptx = include_str!("../../tests/kernels/numeric.ptx");
    criterion
        .benchmark_group("interpreter_decode")
        .throughput(Throughput::Bytes(ptx.len() as u64))
        .bench_function("ours", |bencher| bencher.iter(|| Module::parse(black_box(ptx)).unwrap()));
    criterion.final_summary();
}
