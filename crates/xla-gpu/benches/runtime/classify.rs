//! The `classify` example's job, beside its kernels in a plain loop that reads and writes the same files.

use std::cell::LazyCell;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use classifier::dense::Dense;
use classifier::model::Model;
use classifier::pipeline::Job;
use criterion::{Criterion, SamplingMode};
use tempfile::TempDir;
use xla_literal::{ElementType, npy};

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/data/digits");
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
        ensure!(written(Self::pipelined)? == written(Self::plain_loop)?, "the logits differ");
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

    /// Reads, computes and writes in turn, on one stream and with no queue or execution.
    fn plain_loop(&self) -> Result<()> {
        let ((mut input, mut output), devices) = (self.open()?, [crate::host_device()?]);
        let (stream, dense) = (&devices[0].create_stream()?, Dense::for_devices(&devices)?);
        let Model { ref weights, inputs, hidden, classes } = self.model;
        let upload = |(_, bytes)| stream.upload::<f32>(bytemuck::cast_slice(bytes));
        let weights = weights.leaves().map(upload).collect::<Result<Vec<_>, _>>()?;
        let [w1, b1, w2, b2] = &weights[..] else { bail!("the model has four arrays") };

        let mut x = vec![0.0; BATCH_ROWS * inputs];
        while let rows @ 1.. = input.remaining_rows().min(BATCH_ROWS) {
            input.read_rows_as_f32(&mut x[..rows * inputs])?;
            let x = stream.upload(&x[..rows * inputs])?;
            let (mut middle, mut y) =
                (stream.allocate(rows * hidden)?, stream.allocate(rows * classes)?);
            let [rows, inputs, hidden, classes] = [rows, inputs, hidden, classes].map(|n| n as u32);
            dense.launch(stream, &x, w1, b1, &mut middle, rows, inputs, hidden, SCALE, 1)?;
            dense.launch(stream, &middle, w2, b2, &mut y, rows, hidden, classes, 1.0, 0)?;
            output.write_rows(&stream.download(&y)?)?;
        }
        Ok(output.finish()?)
    }
}

pub fn bench(criterion: &mut Criterion) {
    let files = LazyCell::new(|| Files::prepare().expect("room for the files"));
    let mut group = criterion.benchmark_group("classify");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    for (side, run) in [("ours", Files::pipelined as fn(&_) -> _), ("baseline", Files::plain_loop)]
    {
        group.bench_function(side, |bencher| {
            let files = &*files;
            bencher.iter(|| run(files).expect("a run"));
        });
    }
}
