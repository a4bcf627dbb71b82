//! NumPy's `.npy` files, whole or in batches of rows.
//!
//! ```
//! use xla_literal::{ElementType, npy};
//!
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("pixels.npy");
//! let mut writer = npy::Writer::create(&path, ElementType::U8, &[2])?;
//! writer.write_rows(&[1u8, 2, 3, 4, 5, 6])?;
//! writer.finish()?;
//!
//! let mut reader = npy::Reader::open(&path)?;
//! assert_eq!(reader.dims(), [3, 2]);
//! let mut batch = [0.0; 4];
//! assert_eq!(reader.read_rows_as_f32(&mut batch)?, 2);
//! assert_eq!(batch, [1.0, 2.0, 3.0, 4.0]);
//! assert_eq!(reader.read_rows_as_f32(&mut batch)?, 1);
//! assert_eq!(reader.read_rows_as_f32(&mut batch)?, 0);
//! # Ok::<(), xla_literal::Error>(())
//! ```

mod dictionary;
mod dtype;
mod header;
mod reader;
mod window;
mod writer;

use std::{io::Write, path::Path};

pub(crate) use header::Header;
pub use reader::Reader;
pub use writer::Writer;

use crate::{
    ArrayView, Error, Literal, ReadOptions, Result,
    file::{ByteOrder, Input, read_file, write_file},
};

/// Reads a whole file as a row-major array, whatever its layout and byte order.
///
/// # Errors
/// As for [`Reader::open`], or if memory runs out.
pub fn read(path: impl AsRef<Path>) -> Result<Literal> {
    read_with(path, &ReadOptions::new())
}

/// As [`read`], with options.
///
/// # Errors
/// As for [`read`].
pub fn read_with(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Literal> {
    read_file(path.as_ref(), options, |input| read_input(input, options))
}

/// Writes an array, replacing the file only once it is complete.
///
/// NumPy has no `bf16` or 8-bit floats, so they are saved as opaque bytes, as ml_dtypes saves
/// them. Reading those back takes [`ReadOptions::untyped_as`].
///
/// # Errors
/// If writing fails. The old file is then as it was.
pub fn write(path: impl AsRef<Path>, array: &ArrayView<'_>) -> Result<()> {
    write_file(path.as_ref(), |output| encode(output, array))
}

pub(crate) fn read_input(input: Input, options: &ReadOptions) -> Result<Literal> {
    let mut source = reader::RowSource::new(input, options)?;
    let mut array = Literal::zeros(&source.shape().into())?;
    source.read(0, array.as_bytes_mut()?)?;
    Ok(array)
}

pub(crate) fn encode(output: &mut impl Write, array: &ArrayView<'_>) -> Result<()> {
    array.check_supported()?;
    let shape = array.shape();
    if !shape.layout().is_row_major() && !shape.layout().is_column_major() {
        return encode(output, &array.copy_as(shape.to_row_major())?.view()?);
    }
    output.write_all(&header::encode(shape))?;
    Ok(output.write_all(&ByteOrder::Little.encode(shape.element_type(), array.as_bytes()))?)
}

/// The number of rows in a buffer, or `None` if rows are empty and so any number fits.
fn whole_rows(len: usize, per_row: usize, unit: &str) -> Result<Option<usize>> {
    if !len.is_multiple_of(per_row) {
        return Err(Error::invalid(format!(
            "{len} {unit} are not a whole number of rows of {per_row} {unit}"
        )));
    }
    Ok(len.checked_div(per_row))
}
