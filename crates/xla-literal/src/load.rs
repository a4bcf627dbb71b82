//! Reads a file of any supported format, told by its content.

use std::{ffi::OsStr, path::Path};

use crate::{
    Error, Literal, NamedArrays, ReadOptions, Result,
    file::{Input, read_file},
    npy, npz, proto, safetensors,
};

/// Enough of a file to see every signature.
const SIGNATURE_BYTES: u64 = 32;

/// A larger file is read as protobuf only if it starts or is named like a `LiteralProto`.
const GUESS_BYTES: u64 = 16 << 20;

/// Files that are often mistaken for arrays.
const LOOKALIKES: &[(&[u8], &str)] = &[
    (b"version https://git-lfs", "a Git LFS pointer, whose data has not been fetched"),
    (b"\x1f\x8b\x08", "a gzip stream, which must be decompressed first"),
    (b"\x89HDF", "an HDF5 file"),
    (b"\x80\x02\x8a", "a Python pickle, which is never evaluated"),
    (b"\x80\x04\x95", "a Python pickle, which is never evaluated"),
    (b"\x80\x05\x95", "a Python pickle, which is never evaluated"),
];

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
        let mut start = vec![0; input.len.min(SIGNATURE_BYTES) as usize];
        input.read_at(0, &mut start)?;
        if let Some(format) = Format::by_signature(&start) {
            return format.read(input, options);
        }
        if let Some((_, what)) = LOOKALIKES.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Err(Error::invalid(format!("not an array file but {what}")));
        }

        // Protobuf has no signature, so it can only be tried.
        let starts_with_shape = matches!(start[..], [0x0a, _, 0x10, ..] | [0x0a, 0x80..=0xff, ..]);
        let named = path.extension().and_then(Format::by_extension);
        if named == Some(Format::Proto) || (named.is_none() && starts_with_shape) {
            return Format::Proto.read(input, options);
        }
        if (starts_with_shape || input.len <= GUESS_BYTES)
            && let Ok(value) = proto::read_input(&input)
        {
            return Ok(Contents::Value(value));
        }
        // The name only chooses which reader explains the refusal.
        match named {
            Some(format) => format.read(input, options),
            None => Err(Error::invalid(format!(
                "not a .npy, .npz, safetensors or LiteralProto file: it starts with \"{}\"",
                start.escape_ascii()
            ))),
        }
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Npy,
    Npz,
    Safetensors,
    Proto,
}

impl Format {
    fn by_signature(start: &[u8]) -> Option<Self> {
        match start {
            _ if start.starts_with(npy::MAGIC) => Some(Self::Npy),
            // The length of a header, then the header's JSON.
            [_, _, _, _, 0, 0, 0, 0, b'{' | b' ' | b'\n', ..] => Some(Self::Safetensors),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Self::Npz),
            _ => None,
        }
    }

    fn by_extension(extension: &OsStr) -> Option<Self> {
        match extension.to_ascii_lowercase().to_str()? {
            "npy" => Some(Self::Npy),
            "npz" => Some(Self::Npz),
            "safetensors" => Some(Self::Safetensors),
            "pb" | "binpb" => Some(Self::Proto),
            _ => None,
        }
    }

    fn read(self, input: Input, options: &ReadOptions) -> Result<Contents> {
        match self {
            Self::Npy => npy::read_input(input, options).map(Contents::Value),
            Self::Npz => npz::read_input(input, options).map(Contents::Named),
            Self::Safetensors => safetensors::read_input(&input).map(Contents::Named),
            Self::Proto => proto::read_input(&input).map(Contents::Value),
        }
    }
}
