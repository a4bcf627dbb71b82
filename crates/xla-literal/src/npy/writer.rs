//! Writes a `.npy` file in batches of rows.

use std::{
    io::Seek,
    path::{Path, PathBuf},
};

use super::{header, whole_rows};
use crate::{
    ArrayShape, ElementType, NativeType, Result,
    file::{ByteOrder, Output, in_file},
};

/// Writes a `.npy` file whose number of rows need not be known at the start.
///
/// Nothing appears at the path until [`finish`](Self::finish) succeeds. A writer that is dropped,
/// or whose write failed, leaves the old file as it was and no other file behind.
#[derive(Debug)]
#[must_use = "the file is discarded unless `finish` is called"]
pub struct Writer {
    path: PathBuf,
    output: Output,
    row_shape: ArrayShape,
    rows: usize,
}

impl Writer {
    /// Starts a file whose rows have `row_dims`: with `&[10]`, it holds an array of N x 10.
    ///
    /// # Errors
    /// If the dimensions are invalid, or the path or its directory cannot be written.
    pub fn create(
        path: impl AsRef<Path>,
        element_type: ElementType,
        row_dims: &[usize],
    ) -> Result<Self> {
        let path = path.as_ref();
        in_file(path, || {
            let row_shape = ArrayShape::new(element_type, row_dims)?;
            let placeholder = header_for(0, &row_shape)?;
            let mut output = Output::create(path)?;
            output.put(&placeholder)?;
            Ok(Self { path: path.into(), output, row_shape, rows: 0 })
        })
    }

    /// The number of rows so far.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Appends row-major rows.
    ///
    /// # Errors
    /// If `values` has the wrong type or is not a whole number of rows, in which case nothing is
    /// written. If writing fails, this and every later call give that error.
    pub fn write_rows<T: NativeType>(&mut self, values: &[T]) -> Result<()> {
        in_file(&self.path, || self.row_shape.element_type().expect(T::ELEMENT_TYPE))?;
        let rows = in_file(&self.path, || {
            whole_rows(values.len(), self.row_shape.element_count(), "values")
        })?;
        self.append(rows, bytemuck::cast_slice(values))
    }

    /// As [`write_rows`](Self::write_rows), from native-endian bytes.
    ///
    /// # Errors
    /// As for [`write_rows`](Self::write_rows).
    pub fn write_rows_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        let rows =
            in_file(&self.path, || whole_rows(bytes.len(), self.row_shape.byte_size(), "bytes"))?;
        self.append(rows, bytes)
    }

    /// Completes the file, waits until it is on disk and puts it at its path.
    ///
    /// # Errors
    /// If this or an earlier write failed.
    pub fn finish(mut self) -> Result<()> {
        in_file(&self.path, || {
            self.output.rewind()?;
            self.output.put(&header_for(self.rows, &self.row_shape)?)?;
            self.output.commit()
        })
    }

    fn append(&mut self, rows: Option<usize>, bytes: &[u8]) -> Result<()> {
        let bytes = ByteOrder::Little.encode(self.row_shape.element_type(), bytes);
        in_file(&self.path, || self.output.put(&bytes))?;
        self.rows += rows.unwrap_or(0);
        Ok(())
    }
}

fn header_for(rows: usize, row_shape: &ArrayShape) -> Result<Vec<u8>> {
    let dims = [&[rows], row_shape.dims()].concat();
    Ok(header::encode(&ArrayShape::new(row_shape.element_type(), &dims)?))
}
