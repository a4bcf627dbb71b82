//! A checkpoint from the page cache to a device, beside a plain read of its file.

use std::cell::LazyCell;
use std::fs::{self, File};
use std::io::Read;

use anyhow::Result;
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

/// Each side fills new memory, and then memory that it has filled before.
pub fn bench(criterion: &mut Criterion) -> Result<()> {
    let (file, stream) =
        (LazyCell::new(|| checkpoint().expect("a file")), crate::host_device()?.create_stream()?);
    let reload = |buffers: &mut [DeviceBuffer<u8>]| -> Result<()> {
        let (checkpoint, mut loader) = (Checkpoint::open(&*file)?, WeightLoader::new(&stream));
        for (name, buffer) in checkpoint.names().zip(buffers) {
            loader.load_into(&checkpoint.tensor(name)?, buffer)?;
        }
        Ok(stream.block_host_until_done()?)
    };
    let mut buffers = None;
    let mut bytes = None;
    criterion
        .benchmark_group("load_weights")
        .sampling_mode(SamplingMode::Flat)
        .bench_function("ours/new", |bencher| {
            let file = &*file;
            bencher.iter(|| load(file).expect("a load"));
        })
        .bench_function("baseline/new", |bencher| {
            bencher.iter(|| fs::read(&*file).expect("a read"))
        })
        .bench_function("ours/again", |bencher| {
            let buffers = buffers.get_or_insert_with(|| {
                let zeros = |kib| stream.zeros(kib << 10).expect("memory");
                Vec::from_iter(LAYER.repeat(LAYERS).into_iter().map(zeros))
            });
            bencher.iter(|| reload(buffers).expect("a load"));
        })
        .bench_function("baseline/again", |bencher| {
            let bytes = bytes.get_or_insert_with(|| fs::read(&*file).expect("a read"));
            bencher.iter(|| {
                File::open(&*file).and_then(|mut it| it.read_exact(bytes)).expect("a read")
            });
        });
    Ok(())
}
