//! The `classify` example's job, beside its kernels between plain threads that read and write the same files.

use std::cell::LazyCell;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use classify::dense::Dense;
use classify::model::Model;
use classify::pipeline::Job;
use criterion::{Criterion, SamplingMode};
use crossbeam::channel::bounded;
use tempfile::TempDir;
use xla_literal::{ElementType, npy};

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../classify/digits");
const ROWS: usize = 100_000;
const BATCH_ROWS: usize = 4096;
const SCALE: f32 = 0.0625;

struct Files {
    folder: TempDir,
    input: PathBuf,
    model: Model,
}

impl Files {
    /// Repeats the digits, and checks that both ways write the same logits for them.
    fn prepare() -> Result<Self> {
        let model = Model::load(&Path::new(DIGITS).join("model.safetensors"))?;
        let mut digits = npy::Reader::open(Path::new(DIGITS).join("images.npy"))?;
        let mut pixels = vec![0u8; digits.rows() * model.inputs];
        digits.read_rows(&mut pixels)?;

        let folder = tempfile::tempdir()?;
        let input = folder.path().join("input.npy");
        let mut writer = npy::Writer::create(&input, ElementType::U8, &[model.inputs])?;
        while writer.rows() < ROWS {
            writer.write_rows(&pixels[..digits.rows().min(ROWS - writer.rows()) * model.inputs])?;
        }
        writer.finish()?;

        let files = Self { folder, input, model };
        let written =
            |run: fn(&Self) -> Result<()>| run(&files).and_then(|()| Ok(fs::read(files.output())?));
        ensure!(written(Self::pipelined)? == written(Self::plain_threads)?, "the logits differ");
        Ok(files)
    }

    fn output(&self) -> PathBuf {
        self.folder.path().join("logits.npy")
    }

    fn open(&self) -> Result<(npy::Reader, npy::Writer)> {
        let output = npy::Writer::create(self.output(), ElementType::F32, &[self.model.classes])?;
        Ok((npy::Reader::open(&self.input)?, output))
    }

    /// From a new device on, so starting the threads and filling the pools are part of the time.
    fn pipelined(&self) -> Result<()> {
        let ((input, mut output), devices) = (self.open()?, &[crate::host_device()?]);
        let model = &self.model;
        let job =
            Job { devices, model, scale: SCALE, input, rows: 0..ROWS, batch_rows: BATCH_ROWS };
        job.run(|logits| output.write_rows(logits))?;
        Ok(output.finish()?)
    }

    /// A thread reads, one launches on a stream and one writes, with channels for queues and no execution.
    fn plain_threads(&self) -> Result<()> {
        let ((mut input, mut output), devices) = (self.open()?, [crate::host_device()?]);
        let (stream, dense) = (&devices[0].create_stream()?, Dense::for_devices(&devices)?);
        let Model { ref weights, inputs, hidden, classes } = self.model;
        let upload = |(_, bytes)| stream.upload::<f32>(bytemuck::cast_slice(bytes));
        let weights = weights.leaves().map(upload).collect::<Result<Vec<_>, _>>()?;
        let [w1, b1, w2, b2] = &weights[..] else { bail!("the model has four arrays") };

        let ((read, batches), (computed, logits)) = (bounded(3), bounded(3));
        let reader = move || -> Result<()> {
            while let rows @ 1.. = input.remaining_rows().min(BATCH_ROWS) {
                let mut x = vec![0.0; rows * inputs];
                input.read_rows_as_f32(&mut x)?;
                read.send(x)?;
            }
            Ok(())
        };
        let launcher = move || -> Result<()> {
            for x in batches {
                let (rows, x) = (x.len() / inputs, stream.upload(&x)?);
                let (mut middle, mut y) =
                    (stream.allocate(rows * hidden)?, stream.allocate(rows * classes)?);
                let [rows, inputs, hidden, classes] =
                    [rows, inputs, hidden, classes].map(|n| n as u32);
                dense.launch(stream, &x, w1, b1, &mut middle, rows, inputs, hidden, SCALE, 1)?;
                dense.launch(stream, &middle, w2, b2, &mut y, rows, hidden, classes, 1.0, 0)?;
                computed.send(stream.download_pinned(&y)?)?;
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let threads = [scope.spawn(reader), scope.spawn(launcher)];
            logits.into_iter().try_for_each(|y| output.write_rows(y.as_slice()?))?;
            threads.into_iter().try_for_each(|thread| thread.join().expect("no panic"))
        })?;
        Ok(output.finish()?)
    }
}

pub fn bench(criterion: &mut Criterion) {
    let files = LazyCell::new(|| Files::prepare().expect("room for the files"));
    let mut group = criterion.benchmark_group("classify");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    for (side, run) in
        [("ours", Files::pipelined as fn(&_) -> _), ("baseline", Files::plain_threads)]
    {
        group.bench_function(side, |bencher| {
            let files = &*files;
            bencher.iter(|| run(files).expect("a run"));
        });
    }
}
