//! Safetensors files: named arrays after a JSON header.
//!
//! [`read`] takes a whole file into memory. A [`Checkpoint`] reads only the tensors or slices that are
//! asked for, from one file or from shards.

mod checkpoint;
mod header;
mod index;
mod tensor;

use std::{cmp::Reverse, collections::BTreeMap, path::Path};

pub use checkpoint::Checkpoint;
use header::{Entry, Header};
pub use index::shard_names;
use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use serde::{
    Deserialize,
    de::value::{self, StrDeserializer},
};
pub use tensor::Tensor;

use crate::{
    ArrayShape, ArrayView, ElementType, Error, Literal, NamedArrays, ReadOptions, Result,
    element::sub_byte_error,
    error::{Excerpt, check_limit, unsupported},
    file::{
        ByteOrder, Input, Output, collect_distinct, in_member, one_line, read_file, write_file,
    },
};

/// The longest header of a safetensors file, in bytes. The format's own library has the same limit.
const MAX_SAFETENSORS_HEADER_BYTES: usize = 100_000_000;

/// The file starts with the header's length in this many bytes, and pads the header to as many.
const LENGTH_BYTES: usize = 8;

const METADATA_KEY: &str = "__metadata__";

const DTYPES: &[(Dtype, ElementType)] = &[
    (Dtype::BOOL, ElementType::Pred),
    (Dtype::I8, ElementType::S8),
    (Dtype::I16, ElementType::S16),
    (Dtype::I32, ElementType::S32),
    (Dtype::I64, ElementType::S64),
    (Dtype::U8, ElementType::U8),
    (Dtype::U16, ElementType::U16),
    (Dtype::U32, ElementType::U32),
    (Dtype::U64, ElementType::U64),
    (Dtype::F16, ElementType::F16),
    (Dtype::BF16, ElementType::Bf16),
    (Dtype::F32, ElementType::F32),
    (Dtype::F64, ElementType::F64),
    (Dtype::C64, ElementType::C64),
    (Dtype::F8_E4M3, ElementType::F8E4M3Fn),
    (Dtype::F8_E4M3FNUZ, ElementType::F8E4M3Fnuz),
    (Dtype::F8_E5M2, ElementType::F8E5M2),
    (Dtype::F8_E5M2FNUZ, ElementType::F8E5M2Fnuz),
    (Dtype::F8_E8M0, ElementType::F8E8M0Fnu),
];

/// Reads every array and the metadata. Each array goes straight into its own aligned memory.
///
/// A tensor of an unsupported type gives its error when it is [asked for](NamedArrays).
///
/// # Errors
/// If the file cannot be read, is not the length that its header claims, passes a
/// [limit](crate#limits) or has only such tensors, or if memory runs out.
pub fn read(path: impl AsRef<Path>) -> Result<NamedArrays> {
    read_with(path, &ReadOptions::new())
}

/// As [`read`], with options.
///
/// # Errors
/// As for [`read`].
pub fn read_with(path: impl AsRef<Path>, options: &ReadOptions) -> Result<NamedArrays> {
    read_file(path.as_ref(), options, |input| read_input(&input))
}

/// Writes arrays in row-major order, replacing the file only once it is complete.
///
/// # Errors
/// If two arrays share a name, one is named `__metadata__` or has a type that the format lacks,
/// or writing fails. The old file is then as it was.
pub fn write<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (impl Into<String>, ArrayView<'a>)>,
) -> Result<()> {
    write_with_metadata(path, arrays, &BTreeMap::new())
}

/// As [`write()`], with free-form text in the header.
///
/// # Errors
/// As for [`write()`].
pub fn write_with_metadata<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (impl Into<String>, ArrayView<'a>)>,
    metadata: &BTreeMap<String, String>,
) -> Result<()> {
    write_file(path.as_ref(), |output| {
        let mut arrays = collect_distinct(arrays)?;
        // With the widest elements first, every array is aligned for readers that map the file.
        arrays.sort_by_key(|(_, array)| Reverse(array.shape().element_type().byte_size()));
        let header = encode_header(&arrays, metadata)?;
        output.put(&(header.len() as u64).to_le_bytes())?;
        output.put(&header)?;
        arrays.iter().try_for_each(|(_, array)| put_row_major(output, array))
    })
}

fn encode_header(
    arrays: &[(String, ArrayView<'_>)],
    metadata: &BTreeMap<String, String>,
) -> Result<Vec<u8>> {
    let mut end = 0;
    let mut tensors = Vec::new();
    for (name, array) in arrays {
        if name == METADATA_KEY {
            return Err(Error::invalid(format!("the name {METADATA_KEY:?} is reserved")));
        }
        let shape = array.shape();
        let dtype = dtype_of(shape.element_type()).map_err(|error| in_member(name, error))?;
        let data_offsets = (end, end + shape.byte_size());
        end = data_offsets.1;
        tensors
            .push((name.clone(), TensorInfo { dtype, shape: shape.dims().into(), data_offsets }));
    }

    let unwritable = |error: &dyn std::error::Error| Error::invalid(one_line(error));
    let header = Metadata::new(None, tensors).map_err(|error| unwritable(&error))?;
    let mut json = serde_json::to_value(header).map_err(|error| unwritable(&error))?;
    // Added here because the library would write the keys in a different order each time.
    if !metadata.is_empty() {
        json[METADATA_KEY] =
            metadata.iter().map(|(key, text)| (key.as_str(), text.as_str())).collect();
    }
    let mut bytes = json.to_string().into_bytes();
    bytes.resize(bytes.len().next_multiple_of(LENGTH_BYTES), b' ');
    check_header_size(bytes.len() as u64)?;
    Ok(bytes)
}

fn put_row_major(output: &mut Output, array: &ArrayView<'_>) -> Result<()> {
    let shape = array.shape();
    if !shape.layout().is_row_major() {
        return put_row_major(output, &array.copy_as(shape.to_row_major())?.view()?);
    }
    output.put(&ByteOrder::Little.encode(shape.element_type(), array.as_bytes()))
}

pub(crate) fn read_input(input: &Input) -> Result<NamedArrays> {
    let header = Header::read(input)?;
    let mut named = NamedArrays::default();
    named.metadata = header.metadata;
    for Entry { name, shape, data } in header.entries {
        let array = match shape {
            Ok(shape) => Ok(read_array(input, shape, header.data_offset + data.start)
                .map_err(|error| in_member(&name, error))?),
            Err(unsupported) => Err(unsupported),
        };
        named.insert(name, array)?;
    }
    named.unless_all_unsupported()
}

fn read_array(input: &Input, shape: ArrayShape, offset: u64) -> Result<Literal> {
    let element_type = shape.element_type();
    let mut array = Literal::zeros(&shape.into())?;
    let bytes = array.as_bytes_mut()?;
    input.read_at(offset, bytes)?;
    ByteOrder::Little.convert(element_type, bytes);
    Ok(array)
}

fn check_header_size(bytes: u64) -> Result<()> {
    check_limit("the size of the safetensors header", bytes, MAX_SAFETENSORS_HEADER_BYTES as u64)
}

fn dtype_of(element_type: ElementType) -> Result<Dtype> {
    let found = DTYPES.iter().find(|(_, known)| *known == element_type);
    found
        .map(|&(dtype, _)| dtype)
        .ok_or_else(|| unsupported(format!("safetensors has no dtype for {element_type}")))
}

fn element_type_of(name: &str) -> Result<ElementType> {
    let dtype = Dtype::deserialize(StrDeserializer::<value::Error>::new(name)).ok();
    match DTYPES.iter().find(|(known, _)| Some(*known) == dtype) {
        Some(&(_, element_type)) => Ok(element_type),
        None if dtype.is_some_and(|dtype| dtype.bitsize() < 8) => Err(sub_byte_error(name)),
        None => Err(unsupported(format!("dtype {} has no XLA element type", Excerpt(name)))),
    }
}
