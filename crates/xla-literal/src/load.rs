//! Reads a file of any supported format, told by its content.

use std::path::Path;

use crate::{
    Literal, NamedArrays, ReadOptions, Result,
    file::{Format, Input, read_file, wrong_format},
    npy, npz, proto, safetensors,
};

/// A larger file is read as protobuf only if it starts or is named like a `LiteralProto`.
const GUESS_BYTES: u64 = 16 << 20;

/// What a file holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Contents {
    /// The value of a `.npy` file or a `LiteralProto`.
    Value(Literal),
    /// The arrays of a `.npz` or safetensors file.
    Named(NamedArrays),
}

/// Reads a `.npy`, `.npz`, safetensors or `LiteralProto` file, whatever its name.
///
/// Arrays come back row-major, except that a `LiteralProto` keeps its own layouts.
///
/// # Errors
/// If the file cannot be read, is of none of these formats, or is refused by its format's reader.
pub fn load(path: impl AsRef<Path>) -> Result<Contents> {
    load_with(path, &ReadOptions::new())
}

/// As [`load`], with options.
///
/// # Errors
/// As for [`load`].
pub fn load_with(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Contents> {
    let path = path.as_ref();
    read_file(path, options, |input| {
        if let Some(format) = Format::of(&input.start) {
            return read_as(format, input, options);
        }
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let named = match extension.to_str() {
            Some("npy") => Some(Format::Npy),
            Some("npz") => Some(Format::Npz),
            Some("safetensors") => Some(Format::Safetensors),
            _ => None,
        };

        // Protobuf has no signature, so it can only be tried.
        let starts_with_shape =
            matches!(input.start[..], [0x0a, _, 0x10, ..] | [0x0a, 0x80..=0xff, ..]);
        if extension == "pb" || extension == "binpb" || (named.is_none() && starts_with_shape) {
            return proto::read_input(&input).map(Contents::Value);
        }
        if (starts_with_shape || input.len <= GUESS_BYTES)
            && let Ok(value) = proto::read_input(&input)
        {
            return Ok(Contents::Value(value));
        }
        // The name only chooses which reader explains the refusal.
        match named {
            Some(format) => read_as(format, input, options),
            None => {
                Err(wrong_format("a .npy, .npz, safetensors or LiteralProto file", &input.start))
            }
        }
    })
}

fn read_as(format: Format, input: Input, options: &ReadOptions) -> Result<Contents> {
    match format {
        Format::Npy => npy::read_input(input, options).map(Contents::Value),
        Format::Npz => npz::read_input(input, options).map(Contents::Named),
        Format::Safetensors => safetensors::read_input(&input).map(Contents::Named),
    }
}
