//! Seeded mutations of valid input. None may panic, hang or take memory that the input does not
//! justify. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a run longer or different.

use std::{
    fmt::Debug,
    panic,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::TestRunner,
};
use xla_literal::{Result, Shape};

use crate::support::{peak_bytes, seeded, shape_cases, text};

/// How long one input may take before it counts as a hang.
const HANG_TIMEOUT: Duration = Duration::from_secs(60);

/// Pieces that mean something to one of the parsers.
#[rustfmt::skip]
const FRAGMENTS: &[&[u8]] = &[
    b"(", b")", b"[", b"]", b"{", b"}", b",", b":", b"'", b"\"", b"\\", b"-", b"/*", b"*/", b"0", b"9", b" ",
    b"0,", b"token[]", b"4294967296", b"9223372036854775807", b"18446744073709551616", "é".as_bytes(),
    b"\0", b"\x7f", b"\x80", b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff", b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
];

#[derive(Clone, Debug)]
enum Edit {
    Flip(u8),
    Overwrite(&'static [u8]),
    Insert(&'static [u8]),
    Remove(usize),
    Repeat(usize),
    Truncate,
}

impl Edit {
    fn apply(&self, bytes: &mut Vec<u8>, at: usize) {
        let len = bytes.len();
        let span = |count: usize| at..len.min(at + count);
        match *self {
            Self::Flip(bit) => bytes[span(1)].iter_mut().for_each(|byte| *byte ^= 1 << bit),
            Self::Overwrite(piece) => drop(bytes.splice(span(piece.len()), piece.iter().copied())),
            Self::Insert(piece) => drop(bytes.splice(span(0), piece.iter().copied())),
            Self::Remove(count) => drop(bytes.drain(span(count))),
            Self::Repeat(count) => drop(bytes.splice(span(0), bytes[span(count)].repeat(count))),
            Self::Truncate => bytes.truncate(at),
        }
    }
}

fn mutants(corpus: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    // Most edits keep the length, or few mutants would get past a format's first size check.
    let edit = prop_oneof![
        6 => (0..8u8).prop_map(Edit::Flip),
        6 => select(FRAGMENTS).prop_map(Edit::Overwrite),
        2 => select(FRAGMENTS).prop_map(Edit::Insert),
        1 => (1..9usize).prop_map(Edit::Remove),
        1 => (1..12usize).prop_map(Edit::Repeat),
        1 => Just(Edit::Truncate),
    ];
    (select(corpus), vec((edit, any::<Index>()), 1..4)).prop_map(|(mut bytes, edits)| {
        for (edit, at) in edits {
            let at = at.index(bytes.len() + 1);
            edit.apply(&mut bytes, at);
        }
        bytes
    })
}

/// Decodes mutants within `budget` bytes of memory each, and passes what is accepted to `check`.
fn fuzz<T: Debug>(
    corpus: Vec<Vec<u8>>,
    budget: u64,
    decode: impl Fn(&[u8]) -> Result<T> + Send + 'static,
    check: impl Fn(T) + Send + 'static,
) {
    let (progress, watchdog) = mpsc::channel();
    let worker = thread::spawn(move || {
        let outcome = TestRunner::new(seeded(4000)).run(&mutants(corpus), |bytes| {
            let (result, peak) = peak_bytes(|| decode(&bytes));
            prop_assert!(peak <= budget, "{peak} bytes of memory for {} of input", bytes.len());
            progress.send(result.is_ok()).unwrap();
            match result {
                Ok(value) => check(value),
                Err(error) => prop_assert!(!error.to_string().contains('\n'), "{error}"),
            }
            Ok(())
        });
        outcome.unwrap();
    });
    let mut verdicts = [0, 0];
    loop {
        match watchdog.recv_timeout(HANG_TIMEOUT) {
            Ok(accepted) => verdicts[usize::from(accepted)] += 1,
            Err(RecvTimeoutError::Timeout) => panic!("the input after {verdicts:?} hangs"),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    worker.join().unwrap_or_else(|failure| panic::resume_unwind(failure));
    assert!(!verdicts.contains(&0), "refused and accepted: {verdicts:?}");
}

#[test]
fn shape_text_is_refused_or_prints_as_text_that_parses_the_same() {
    let corpus = shape_cases().iter().map(|case| text(&case["input"]).into()).collect();
    fuzz(
        corpus,
        1 << 16,
        |bytes| String::from_utf8_lossy(bytes).parse::<Shape>(),
        |shape| assert_eq!(shape.to_string().parse::<Shape>().unwrap(), shape),
    );
}

#[cfg(any(feature = "npy", feature = "proto", feature = "safetensors"))]
fn files(folder: &str, extension: &str) -> Vec<Vec<u8>> {
    let paths = crate::support::index(folder).into_iter().map(|(path, _)| path);
    paths
        .filter(|path| path.extension().unwrap() == extension)
        .map(|path| std::fs::read(path).unwrap())
        .collect()
}

#[cfg(feature = "proto")]
#[test]
fn a_literal_proto_is_refused_or_encodes_to_one_that_decodes_the_same() {
    use xla_literal::proto::{decode, encode};
    fuzz(files("literals", "pb"), 1 << 16, decode, |literal| {
        assert_eq!(decode(&encode(&literal).unwrap()).unwrap(), literal);
    });
}

#[cfg(feature = "npy")]
#[test]
fn a_npy_file_is_refused_or_reads_the_same_whole_and_by_rows() {
    use xla_literal::npy;
    let scratch = crate::support::Scratch::new();
    let read = move |bytes: &[u8]| {
        let path = scratch.file("mutant", bytes);
        Ok((npy::read(&path)?, npy::Reader::open(&path)?))
    };
    fuzz(files("arrays", "npy"), 1 << 18, read, |(whole, mut reader)| {
        let mut rows = vec![0; whole.shape().byte_size()];
        reader.read_rows_bytes(&mut rows).unwrap();
        assert_eq!(rows, whole.as_bytes().unwrap());
    });
}

#[cfg(feature = "npy")]
#[test]
fn a_npz_file_is_refused_or_holds_arrays() {
    let scratch = crate::support::Scratch::new();
    let read = move |bytes: &[u8]| xla_literal::npz::read(scratch.file("mutant", bytes));
    fuzz(files("arrays", "npz"), 1 << 20, read, |named| {
        assert_eq!(named.views().count(), named.len())
    });
}

#[cfg(feature = "safetensors")]
#[test]
fn a_safetensors_file_is_refused_or_holds_arrays() {
    let scratch = crate::support::Scratch::new();
    let read = move |bytes: &[u8]| xla_literal::safetensors::read(scratch.file("mutant", bytes));
    fuzz(files("arrays", "safetensors"), 1 << 16, read, |named| {
        assert_eq!(named.views().count(), named.len())
    });
}
