//! The files that go in and come out.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xla_gpu::xla_literal::{ElementType, npy};
use xla_gpu::xla_service::Rank;

pub fn open_input(path: &Path, width: usize) -> Result<npy::Reader> {
    let input = npy::Reader::open(path)?;
    let (name, kind, dims) = (path.display(), input.element_type(), input.dims());
    ensure!(
        input.row_shape().dims() == [width] && !kind.is_complex(),
        "{name}: it holds {kind}{dims:?}, but the model takes [rows, {width}] real numbers"
    );
    Ok(input)
}

/// Each process of a launched job writes its own file: `logits.npy` becomes `logits.rank0.npy` and so on.
pub fn output_path(path: &Path, rank: Rank) -> PathBuf {
    if rank.count() == 1 {
        return path.into();
    }
    let extension = path.extension().unwrap_or_default();
    path.with_extension(format!("rank{}", rank.index())).with_added_extension(extension)
}

/// The file appears, whole, only when the writer is finished.
pub fn create_output(path: &Path, classes: usize) -> Result<npy::Writer> {
    Ok(npy::Writer::create(path, ElementType::F32, &[classes])?)
}

/// Counts the rows whose highest logit is at their label.
pub struct Score {
    labels: npy::Reader,
    batch: Vec<f32>,
    pub correct: usize,
}

impl Score {
    pub fn open(path: &Path, input_rows: usize, rows: &Range<usize>) -> Result<Self> {
        let mut labels = npy::Reader::open(path)?;
        let (name, dims) = (path.display(), labels.dims());
        ensure!(
            dims == [input_rows] || dims == [input_rows, 1],
            "{name}: its shape is {dims:?}, but the input's {input_rows} rows need one label each"
        );
        labels.seek(rows.start)?;
        Ok(Self { labels, batch: Vec::new(), correct: 0 })
    }

    pub fn add(&mut self, logits: &[f32], classes: usize) -> xla_gpu::Result<()> {
        self.batch.resize(logits.len() / classes, 0.0);
        self.labels.read_rows_as_f32(&mut self.batch)?;
        let highest = |row: &[f32]| {
            (1..classes).fold(0, |best, class| if row[class] > row[best] { class } else { best })
        };
        let rows = logits.chunks_exact(classes).zip(&self.batch);
        self.correct += rows.filter(|&(row, &label)| highest(row) as f32 == label).count();
        Ok(())
    }
}
