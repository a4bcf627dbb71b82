//! Tells what a file is from its first bytes.

use crate::Error;

/// How much of a file's start is looked at, and shown when the file is not what was expected.
pub(crate) const START_BYTES: u64 = 48;

pub(crate) const NPY_MAGIC: &[u8] = b"\x93NUMPY";

/// The formats that have a signature. Protobuf has none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Npy,
    Npz,
    Safetensors,
}

impl Format {
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            _ if start.starts_with(NPY_MAGIC) => Some(Self::Npy),
            // The length of a header, then the header's JSON.
            [_, _, _, _, 0, 0, 0, 0, b'{' | b' ' | b'\t' | b'\r' | b'\n', ..] => {
                Some(Self::Safetensors)
            }
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Self::Npz),
            _ => None,
        }
    }
}

/// Files that are often mistaken for arrays.
const LOOKALIKES: &[(&[u8], &str)] = &[
    (b"version https://git-lfs", "a Git LFS pointer, whose data has not been fetched"),
    (b"<!doctype html", "a web page"),
    (b"<html", "a web page"),
    (b"<?xml", "XML text"),
    (b"\x1f\x8b\x08", "a gzip stream, which must be decompressed first"),
    (b"\x89HDF", "an HDF5 file"),
    (b"GGUF", "a GGUF file"),
    (b"\x80\x02\x8a", "a Python pickle, which is never evaluated"),
    (b"\x80\x04\x95", "a Python pickle, which is never evaluated"),
    (b"\x80\x05\x95", "a Python pickle, which is never evaluated"),
];

fn describe(start: &[u8]) -> Option<&'static str> {
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    let opens =
        |magic: &[u8]| text.get(..magic.len()).is_some_and(|it| it.eq_ignore_ascii_case(magic));
    match Format::of(start) {
        Some(Format::Npy) => Some("a .npy file"),
        Some(Format::Npz) => Some("a zip archive, such as a .npz file or a PyTorch checkpoint"),
        Some(Format::Safetensors) => Some("a safetensors file"),
        None => LOOKALIKES.iter().find(|(magic, _)| opens(magic)).map(|&(_, what)| what),
    }
}

/// Says that a file is not `expected`, what it is if that is known, and how it starts.
pub(crate) fn wrong_format(expected: &str, start: &[u8]) -> Error {
    let instead = describe(start).map_or_else(String::new, |what| format!(" but {what}"));
    Error::invalid(format!("not {expected}{instead}: it starts with \"{}\"", start.escape_ascii()))
}
