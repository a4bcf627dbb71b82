//! What the topics share.

use std::{
    fmt::Debug,
    fs,
    path::{Path, PathBuf},
};

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use tempfile::TempDir;
use xla_literal::{ArrayShape, Code, Error, Literal, Shape};

/// The documented limit on nesting.
pub const MAX_DEPTH: usize = 64;

pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

/// The entries of a folder's index, each with the path of its file.
pub fn index(folder: &str) -> Vec<(PathBuf, Value)> {
    let entries: Vec<Value> =
        serde_json::from_slice(&fs::read(data(folder).join("index.json")).unwrap()).unwrap();
    assert!(!entries.is_empty());
    entries.into_iter().map(|entry| (data(folder).join(text(&entry["file"])), entry)).collect()
}

pub fn shape_cases() -> Vec<Value> {
    let lines = fs::read_to_string(data("shapes.jsonl")).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub fn unhex(value: &Value) -> Vec<u8> {
    let digits = text(value);
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}

pub fn shape(text: &str) -> Shape {
    text.parse().unwrap()
}

/// A value whose bytes follow no short pattern, so that a misplaced element shows.
pub fn noise(shape_text: &str) -> Literal {
    let mut literal = Literal::zeros(&shape(shape_text)).unwrap();
    let mut state = 1u64;
    for (shape, bytes) in literal.leaves_mut() {
        let mask = if shape.element_type().name() == "pred" { 1 } else { 0xff };
        for byte in bytes {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            *byte = (state >> 56) as u8 & mask;
        }
    }
    literal
}

pub fn array_shape(literal: &Literal) -> &ArrayShape {
    literal.shape().as_array().unwrap()
}

/// Asserts a one-line error with this code that mentions `cause`.
#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T, Error>, code: Code, cause: &str) {
    let error = result.unwrap_err();
    let message = error.to_string();
    assert_eq!(error.code(), code, "{message}");
    // The file's name must not be what satisfies the check.
    let without_path = match message.split_once(": ") {
        Some((path, cause)) if Path::new(path).is_absolute() => cause,
        _ => &message,
    };
    assert!(without_path.contains(cause), "{cause:?} is not in {message:?}");
    assert!(!message.contains('\n'), "{message:?}");
}

/// The result of `work`, and the most heap memory that it held.
pub fn peak_bytes<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let mut result = None;
    let usage = allocation_counter::measure(|| result = Some(work()));
    (result.unwrap(), usage.bytes_max)
}

/// The same cases on every run, unless `PROPTEST_CASES` or `PROPTEST_RNG_SEED` asks for others.
pub fn seeded(cases: u32) -> Config {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(0);
    }
    config
}

/// A directory that is removed afterwards.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn file(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

pub fn npy_bytes(header: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

pub fn npy_header(descr: &str, dims: &str) -> String {
    format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {dims}, }}\n")
}

pub fn safetensors_bytes(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// One entry of a safetensors header.
pub fn tensor(name: &str, dtype: &str, dims: &str, start: u64, end: u64) -> String {
    format!(r#""{name}":{{"dtype":"{dtype}","shape":{dims},"data_offsets":[{start},{end}]}}"#)
}

#[cfg(feature = "npy")]
pub fn archive(method: zip::CompressionMethod, members: &[(&str, &[u8])]) -> Vec<u8> {
    use std::io::{Cursor, Write};

    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default().compression_method(method);
    for (name, bytes) in members {
        writer.start_file(name, options).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// A length-delimited protobuf field.
#[cfg(feature = "proto")]
pub fn field(number: u8, payload: &[u8]) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encode_length_delimiter(payload.len(), &mut bytes).unwrap();
    [&bytes, payload].concat()
}
