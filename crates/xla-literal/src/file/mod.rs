//! What the file formats share.

mod byte_order;
mod input;
#[cfg(any(feature = "npy", feature = "safetensors"))]
mod metadata;
#[cfg(any(feature = "npy", feature = "safetensors"))]
mod named;
mod options;
mod output;
mod replacement;
mod signature;

use std::path::Path;

pub(crate) use byte_order::ByteOrder;
pub(crate) use input::Input;
#[cfg(any(feature = "npy", feature = "safetensors"))]
pub(crate) use input::check_holds;
#[cfg(feature = "safetensors")]
pub(crate) use metadata::Metadata;
#[cfg(any(feature = "npy", feature = "safetensors"))]
pub use named::NamedArrays;
#[cfg(any(feature = "npy", feature = "safetensors"))]
pub(crate) use named::{collect_distinct, in_member, one_line};
#[cfg(feature = "safetensors")]
pub(crate) use named::{missing, named_twice, quoted};
pub use options::ReadOptions;
pub(crate) use output::Output;
#[cfg(any(feature = "npy", feature = "safetensors"))]
pub(crate) use signature::Format;
pub(crate) use signature::wrong_format;
#[cfg(feature = "npy")]
pub(crate) use signature::{NPY_MAGIC, START_BYTES};

use crate::Result;

/// Runs `work`, and names the file in its error.
pub(crate) fn in_file<T>(path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().map_err(|error| error.context(path.display()))
}

/// Opens `path` for one of the formats' decoders.
pub(crate) fn read_file<T>(
    path: &Path,
    options: &ReadOptions,
    decode: impl FnOnce(Input) -> Result<T>,
) -> Result<T> {
    in_file(path, || decode(Input::open(path, options)?))
}

/// Replaces `path` with what `encode` writes, or leaves it alone if anything fails.
pub(crate) fn write_file(
    path: &Path,
    encode: impl FnOnce(&mut Output) -> Result<()>,
) -> Result<()> {
    in_file(path, || {
        let mut output = Output::create(path)?;
        encode(&mut output)?;
        output.commit()
    })
}
