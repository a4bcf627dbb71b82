//! A checkpoint from the page cache to a device, beside a plain read of its file and fastsafetensors.

use std::cell::LazyCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::{env, thread};

use anyhow::{Result, ensure};
use criterion::{Criterion, SamplingMode};
use se_memory::DeviceBuffer;
use tempfile::NamedTempFile;
use xla_literal::Literal;
use xla_literal::safetensors::{self, Checkpoint};
use xla_service::{DeviceValue, WeightLoader};

/// The sizes of a layer's tensors, in KiB, are those of a language model of a billion parameters.
const LAYER: [usize; 9] = [4, 8192, 2048, 2048, 8192, 4, 32768, 32768, 32768];
const LAYERS: usize = 4;

fn checkpoint() -> Result<NamedTempFile> {
    let (file, arrays) =
        (NamedTempFile::new()?, LAYER.map(|it| Literal::from(vec![7u8; it << 10])));
    let views = arrays.iter().map(Literal::view).collect::<Result<Vec<_>, _>>()?;
    let views = views.iter().cycle().take(LAYERS * LAYER.len()).enumerate();
    safetensors::write(&file, views.map(|(index, view)| (format!("{index:02}"), view.clone())))?;
    Ok(file)
}

/// Onto a device that holds no memory yet.
fn load(file: &NamedTempFile) -> Result<Vec<DeviceValue>> {
    let (stream, checkpoint) = (crate::host_device()?.create_stream()?, Checkpoint::open(file)?);
    let mut loader = WeightLoader::new(&stream);
    let values = checkpoint.names().map(|name| loader.load(&checkpoint.tensor(name)?));
    let values = values.collect::<Result<_, _>>()?;
    stream.block_host_until_done()?;
    Ok(values)
}

/// Untouched, and on huge pages where the system gives them, as the host platform's memory is.
fn new_memory() -> Vec<u8> {
    const PAGE_BYTES: usize = 2 << 20;
    let mut bytes = vec![0u8; (LAYER.iter().sum::<usize>() * LAYERS) << 10];
    let first_page = bytes.as_ptr().align_offset(PAGE_BYTES);
    let pages = &mut bytes[first_page..];
    // SAFETY: the advice changes no contents.
    unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len(), libc::MADV_HUGEPAGE) };
    bytes
}

/// Reads the tensors straight into place, on as many threads as a [`WeightLoader`] has.
fn read(file: &NamedTempFile, bytes: &mut [u8]) -> Result<()> {
    let file = &File::open(file)?;
    let header = file.metadata()?.len() as usize - bytes.len();
    let share = bytes.len().div_ceil(thread::available_parallelism()?.get().min(16));
    thread::scope(|scope| {
        for (part, start) in bytes.chunks_mut(share).zip((header..).step_by(share)) {
            scope.spawn(move || file.read_exact_at(part, start as u64).expect("a read"));
        }
    });
    Ok(())
}

/// `load_weights` fills new memory, and `reload_weights` memory that was filled before.
pub fn bench(criterion: &mut Criterion) -> Result<()> {
    let (file, stream) =
        (LazyCell::new(|| checkpoint().expect("a file")), crate::host_device()?.create_stream()?);
    criterion
        .benchmark_group("load_weights")
        .sampling_mode(SamplingMode::Flat)
        .bench_function("ours", |bencher| {
            let file = &*file;
            bencher.iter(|| load(file).expect("a load"));
        })
        .bench_function("baseline", |bencher| {
            let file = &*file;
            bencher.iter(|| read(file, &mut new_memory()).expect("a read"));
        });
    if let Some(python) = env::var_os("FASTSAFETENSORS_PYTHON") {
        let script =
            concat!(env!("CARGO_MANIFEST_DIR"), "/benches/runtime/time_fastsafetensors.py");
        let mut command = Command::new(python);
        // Its memory comes from `malloc`, and should be on huge pages too.
        command.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
        let status = command.arg(script).arg(file.path()).status()?;
        ensure!(status.success(), "{script} ended with {status}");
    }

    let reload = |buffers: &mut [DeviceBuffer<u8>]| -> Result<()> {
        let (checkpoint, mut loader) = (Checkpoint::open(&*file)?, WeightLoader::new(&stream));
        for (name, buffer) in checkpoint.names().zip(buffers) {
            loader.load_into(&checkpoint.tensor(name)?, buffer)?;
        }
        Ok(stream.block_host_until_done()?)
    };
    let (mut buffers, mut bytes) = (None, None);
    criterion
        .benchmark_group("reload_weights")
        .sampling_mode(SamplingMode::Flat)
        .bench_function("ours", |bencher| {
            LazyCell::force(&file);
            let buffers = buffers.get_or_insert_with(|| {
                let zeros = |kib| stream.zeros(kib << 10).expect("memory");
                Vec::from_iter(LAYER.repeat(LAYERS).into_iter().map(zeros))
            });
            bencher.iter(|| reload(buffers).expect("a load"));
        })
        .bench_function("baseline", |bencher| {
            let (file, bytes) = (&*file, bytes.get_or_insert_with(new_memory));
            bencher.iter(|| read(file, bytes).expect("a read"));
        });
    Ok(())
}
