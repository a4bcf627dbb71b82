//! Classifies 1797 digits through cudarc on the simulator, with the checker on, as a test would.

#![allow(missing_docs, reason = "criterion's macros make public functions")]

use criterion::{Criterion, criterion_group, criterion_main};
use cuda_sim::Lease;
use cudarc::driver::{CudaContext, CudaSlice, LaunchConfig, PushKernelArg};
use safetensors::SafeTensors;

const PTX: &str = include_str!("../tests/kernels/kernels.ptx");
const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../classify/digits");
const ROWS: u32 = 1797;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn read(name: &str) -> Vec<u8> {
    let path = format!("{DIGITS}/{name}");
    std::fs::read(&path).unwrap_or_else(|error| panic!("cannot read {path}: {error}"))
}

/// The elements of a `.npy` file, which end it.
fn elements<T: bytemuck::Pod>(file: &[u8], columns: u32) -> Vec<T> {
    bytemuck::pod_collect_to_vec(&file[file.len() - (ROWS * columns) as usize * size_of::<T>()..])
}

/// The whole job: a lease, the module, the uploads, three kernels and the download.
fn classify(model: &[u8], images: &[u8]) -> Result<Vec<f32>> {
    let lease = Lease::new()?;
    let context = CudaContext::new(lease.ordinal())?;
    let (module, upload, compute) =
        (context.load_module(PTX.into())?, context.new_stream()?, context.new_stream()?);
    let (normalize, dense) = (module.load_function("normalize")?, module.load_function("dense")?);
    let model = SafeTensors::deserialize(model)?;
    let parameter = |name| -> Result<CudaSlice<f32>> {
        Ok(upload.clone_htod(&bytemuck::pod_collect_to_vec(model.tensor(name)?.data()))?)
    };

    let images = upload.clone_htod(&elements::<u8>(images, 64))?;
    let (mut values, pixels) = (compute.alloc_zeros::<f32>(images.len())?, ROWS * 64);
    let mut launch = compute.launch_builder(&normalize);
    // SAFETY: the arguments are the kernel's.
    unsafe {
        launch
            .arg(&mut values)
            .arg(&images)
            .arg(&pixels)
            .launch(LaunchConfig::for_num_elems(pixels))
    }?;

    for (weights, bias, inputs, outputs, floor) in
        [("w1", "b1", 64_u32, 128, 0.0), ("w2", "b2", 128, 10, f32::MIN)]
    {
        let (weights, bias) = (parameter(weights)?, parameter(bias)?);
        let mut next = compute.alloc_zeros::<f32>((ROWS * outputs) as usize)?;
        let mut launch = compute.launch_builder(&dense);
        launch.arg(&mut next).arg(&values).arg(&weights).arg(&bias);
        launch.arg(&ROWS).arg(&inputs).arg(&outputs).arg(&floor);
        // SAFETY: the arguments are the kernel's.
        unsafe { launch.launch(LaunchConfig::for_num_elems(ROWS * outputs)) }?;
        values = next;
    }
    let logits = compute.clone_dtoh(&values)?;
    lease.assert_clean();
    Ok(logits)
}

fn digits(criterion: &mut Criterion) {
    let expected = elements::<f32>(&read("logits.npy"), 10);
    let (model, images) = (read("model.safetensors"), read("images.npy"));
    let logits = classify(&model, &images).unwrap();
    assert_eq!(logits.len(), expected.len());
    assert!(logits.iter().zip(expected).all(|(ours, reference)| (ours - reference).abs() < 1e-4));

    let mut group = criterion.benchmark_group("sim_digits");
    group
        .sample_size(10)
        .bench_function("ours", |bencher| bencher.iter(|| classify(&model, &images).unwrap()));
    group.finish();
}

criterion_group!(benches, digits);
criterion_main!(benches);
