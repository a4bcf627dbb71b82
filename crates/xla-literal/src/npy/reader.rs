//! Reads a `.npy` file in batches of rows.

use std::{
    fmt,
    io::Seek,
    path::{Path, PathBuf},
};

use super::{Header, whole_rows, window::Window};
use crate::{
    ArrayShape, Code, ElementType, Error, NativeType, ReadOptions, Result, convert,
    file::{Input, in_file, read_file},
    literal::zeroed_vec,
};

/// How much is converted at a time: little enough to stay in cache.
const CONVERSION_BYTES: usize = 128 << 10;

/// Reads a `.npy` file in batches, straight into the caller's memory.
///
/// A row is one index of the first dimension, and a scalar is one row. Rows arrive row-major and
/// native-endian however the file stores them. A C-order file is read with no buffer in between,
/// and a Fortran-order one through two buffers of at most 16 MiB or one row each.
pub struct Reader {
    path: PathBuf,
    source: RowSource,
    shape: ArrayShape,
    row_shape: ArrayShape,
    position: usize,
    /// Rows on their way to `f32`.
    unconverted: Vec<u8>,
}

impl Reader {
    /// Opens a file and reads its header.
    ///
    /// # Errors
    /// If the file cannot be read, is not a `.npy` file, is shorter than its header claims, has a
    /// dtype with no element type, or is empty with rows of more than `isize::MAX` bytes.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &ReadOptions::new())
    }

    /// As [`open`](Self::open), with options.
    ///
    /// # Errors
    /// As for [`open`](Self::open).
    pub fn open_with(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Self> {
        let path = path.as_ref();
        read_file(path, options, |input| {
            let source = RowSource::new(input, options)?;
            let shape = source.shape();
            let row_dims = shape.dims().get(1..).unwrap_or_default();
            let row_shape = ArrayShape::new(shape.element_type(), row_dims)?;
            Ok(Self {
                path: path.into(),
                source,
                shape,
                row_shape,
                position: 0,
                unconverted: Vec::new(),
            })
        })
    }

    /// The shape of the whole array, row-major as it is delivered.
    pub fn shape(&self) -> &ArrayShape {
        &self.shape
    }

    /// The shape of one row: the array's without its first dimension.
    pub fn row_shape(&self) -> &ArrayShape {
        &self.row_shape
    }

    /// The type of the file's elements.
    pub fn element_type(&self) -> ElementType {
        self.shape.element_type()
    }

    /// The dimensions of the whole array.
    pub fn dims(&self) -> &[usize] {
        self.shape.dims()
    }

    /// The number of rows in the file.
    pub fn rows(&self) -> usize {
        self.dims().first().copied().unwrap_or(1)
    }

    /// The row that the next read starts at.
    pub fn position(&self) -> usize {
        self.position
    }

    /// The number of rows from the position on.
    pub fn remaining_rows(&self) -> usize {
        self.rows() - self.position
    }

    /// Makes the next read start at `row`.
    ///
    /// # Errors
    /// If `row` is above the number of rows.
    pub fn seek(&mut self, row: usize) -> Result<()> {
        in_file(&self.path, || match self.rows() {
            rows if row > rows => {
                Err(Error::new(Code::OutOfRange, format!("cannot seek to row {row} of {rows}")))
            }
            _ => Ok(()),
        })?;
        self.position = row;
        Ok(())
    }

    /// Fills `buffer` with the next rows and returns their number.
    ///
    /// Only the end of the file gives fewer rows than fit, and leaves the rest of `buffer` as it
    /// was. After the last row the result is 0.
    ///
    /// # Errors
    /// If the elements are not of type `T`, `buffer` is not a whole number of rows, or reading
    /// fails. The position then stays where it was.
    pub fn read_rows<T: NativeType>(&mut self, buffer: &mut [T]) -> Result<usize> {
        in_file(&self.path, || self.element_type().expect(T::ELEMENT_TYPE))?;
        let rows = self.rows_for(buffer.len(), self.row_shape.element_count(), "values")?;
        self.read_exactly(rows, bytemuck::cast_slice_mut(buffer))
    }

    /// As [`read_rows`](Self::read_rows), for any element type and at any alignment.
    ///
    /// # Errors
    /// If `buffer` is not a whole number of rows, or reading fails.
    pub fn read_rows_bytes(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let rows = self.rows_for(buffer.len(), self.row_shape.byte_size(), "bytes")?;
        self.read_exactly(rows, buffer)
    }

    /// As [`read_rows`](Self::read_rows), converting each element to the nearest `f32`.
    ///
    /// Predicates become 0 and 1.
    ///
    /// # Errors
    /// If the elements are complex, `buffer` is not a whole number of rows, or reading fails.
    pub fn read_rows_as_f32(&mut self, buffer: &mut [f32]) -> Result<usize> {
        let element_type = self.element_type();
        if element_type == ElementType::F32 {
            return self.read_rows(buffer);
        }
        let row_len = self.row_shape.element_count();
        let rows = self.rows_for(buffer.len(), row_len, "values")?;
        in_file(&self.path, || {
            let convert = convert::to_f32(element_type)?;
            if rows * row_len == 0 {
                return Ok(());
            }
            let step = (CONVERSION_BYTES / self.row_shape.byte_size()).max(1);
            if self.unconverted.is_empty() {
                self.unconverted = zeroed_vec(step * self.row_shape.byte_size())?;
            }
            for (index, floats) in buffer[..rows * row_len].chunks_mut(step * row_len).enumerate() {
                let bytes = &mut self.unconverted[..floats.len() * element_type.byte_size()];
                self.source.read(self.position + index * step, bytes)?;
                convert(bytes, floats);
            }
            Ok(())
        })?;
        self.position += rows;
        Ok(rows)
    }

    fn rows_for(&self, len: usize, per_row: usize, unit: &str) -> Result<usize> {
        let fitting = in_file(&self.path, || whole_rows(len, per_row, unit))?;
        Ok(fitting.unwrap_or(usize::MAX).min(self.remaining_rows()))
    }

    fn read_exactly(&mut self, rows: usize, buffer: &mut [u8]) -> Result<usize> {
        let buffer = &mut buffer[..rows * self.row_shape.byte_size()];
        in_file(&self.path, || self.source.read(self.position, buffer))?;
        self.position += rows;
        Ok(rows)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("path", &self.path)
            .field("shape", &self.shape)
            .field("position", &self.position)
            .finish_non_exhaustive()
    }
}

/// Hides the file's layout and byte order.
pub(super) struct RowSource {
    input: Input,
    header: Header,
    window: Option<Window>,
}

impl RowSource {
    pub fn new(mut input: Input, options: &ReadOptions) -> Result<Self> {
        input.file.rewind()?;
        let header = Header::read(&mut input.file, input.len, options)?;
        header.check_data(input.len)?;
        Ok(Self { input, header, window: None })
    }

    pub fn shape(&self) -> ArrayShape {
        self.header.shape.to_row_major()
    }

    /// Fills `buffer` with whole rows that exist, from `first` on.
    pub fn read(&mut self, first: usize, buffer: &mut [u8]) -> Result<()> {
        let shape = &self.header.shape;
        if buffer.is_empty() {
            return Ok(());
        }
        if shape.layout().is_row_major() {
            let row_bytes = shape.byte_size() / shape.dims().first().unwrap_or(&1);
            self.input.read_at(self.header.data_offset + (first * row_bytes) as u64, buffer)?;
        } else {
            let window = match &mut self.window {
                Some(window) => window,
                absent => absent.insert(Window::new(shape)?),
            };
            window.read(&self.input, &self.header, first, buffer)?;
        }
        self.header.byte_order.convert(shape.element_type(), buffer);
        Ok(())
    }
}
