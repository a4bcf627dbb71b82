//! The start of a `.npy` file: a signature, a version and a Python dictionary.

use std::io::Read;

use super::dictionary::Dictionary;
use super::dtype;
use crate::{
    ArrayShape, Error, Layout, ReadOptions, Result,
    error::{check_limit, unsupported},
    file::{ByteOrder, NPY_MAGIC as MAGIC, START_BYTES, check_holds, wrong_format},
    limits::MAX_DESCRIPTION_BYTES,
};

/// NumPy starts the data at a multiple of this.
const DATA_ALIGNMENT: usize = 64;

/// NumPy leaves room for this many digits of the slowest dimension, so that a file can grow.
const GROWTH_DIGITS: usize = 21;

#[derive(Debug)]
pub(crate) struct Header {
    /// With the layout of the data in the file.
    pub shape: ArrayShape,
    pub byte_order: ByteOrder,
    pub data_offset: u64,
}

impl Header {
    /// Reads up to the data of a file of `file_bytes`.
    pub fn read(source: &mut impl Read, file_bytes: u64, options: &ReadOptions) -> Result<Self> {
        let mut data_offset = 0;
        let mut next = |len: usize| -> Result<Vec<u8>> {
            data_offset += len as u64;
            check_holds("the .npy header", data_offset, file_bytes)?;
            check_limit("the size of the .npy header", len as u64, MAX_DESCRIPTION_BYTES)?;
            let mut bytes = vec![0; len];
            source.read_exact(&mut bytes)?;
            Ok(bytes)
        };

        let mut start = next(file_bytes.min(MAGIC.len() as u64) as usize)?;
        if !MAGIC.starts_with(&start) {
            source.take(START_BYTES - start.len() as u64).read_to_end(&mut start)?;
            let error = wrong_format("a .npy file", &start);
            let magic = MAGIC.escape_ascii();
            return Err(Error::invalid(format!("{error}, not the magic string \"{magic}\"")));
        }
        let version = next(2)?;
        let length = match (version[0], version[1]) {
            (1, 0) => next(2)?,
            (2 | 3, 0) => next(4)?,
            (major, minor) => {
                return Err(unsupported(format!(".npy version {major}.{minor} is not supported")));
            }
        };
        let text = next(length.iter().rfold(0, |length, &byte| length << 8 | usize::from(byte)))?;
        let (shape, byte_order) = parse(&String::from_utf8_lossy(&text), options)?;
        Ok(Self { shape, byte_order, data_offset })
    }

    /// Checks that a file of `file_bytes` holds all the data, before memory is taken for it.
    pub fn check_data(&self, file_bytes: u64) -> Result<()> {
        let (shape, present) = (&self.shape, file_bytes - self.data_offset);
        check_holds(format_args!("the data of {shape}"), shape.byte_size() as u64, present)
    }
}

fn parse(text: &str, options: &ReadOptions) -> Result<(ArrayShape, ByteOrder)> {
    let Dictionary { descr, fortran_order, shape: dims } = Dictionary::parse(text)?;
    let (element_type, byte_order) = dtype::parse(descr, options.untyped_as)?;
    let mut shape = ArrayShape::new(element_type, &dims)?;
    if fortran_order {
        shape = shape.with_layout(Layout::column_major(dims.len())?)?;
    }
    Ok((shape, byte_order))
}

/// The header that NumPy writes for a row-major or column-major array. Its length does not
/// depend on the slowest dimension, so it can be rewritten in place.
pub(super) fn encode(shape: &ArrayShape) -> Vec<u8> {
    let fortran_order = !shape.layout().is_row_major();
    let dims: Vec<_> = shape.dims().iter().map(usize::to_string).collect();
    let text = format!(
        "{{'descr': '{}', 'fortran_order': {}, 'shape': ({}{}), }}",
        dtype::print(shape.element_type()),
        if fortran_order { "True" } else { "False" },
        dims.join(", "),
        if dims.len() == 1 { "," } else { "" },
    );
    let slowest = if fortran_order { dims.last() } else { dims.first() };
    let growth = slowest.map_or(0, |digits| GROWTH_DIGITS - digits.len());

    let preamble = MAGIC.len() + 4;
    let total = (preamble + text.len() + growth + " \n".len()).next_multiple_of(DATA_ALIGNMENT);
    // The limit on rank keeps this far below 65,536.
    let length = (total - preamble) as u16;
    let mut header = [MAGIC, &[1, 0], &length.to_le_bytes(), text.as_bytes()].concat();
    header.resize(total - 1, b' ');
    header.push(b'\n');
    header
}
