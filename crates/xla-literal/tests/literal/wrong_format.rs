//! Files that are not what their name says, given to every reader.

use std::{fs, path::Path};

use xla_literal::{Code, Result, load, npy, npz, proto, safetensors};

use crate::support::{Scratch, assert_refused, data, field, peak_bytes};

type Reader = fn(&Path) -> Result<()>;

const READERS: [(&str, Reader); 5] = [
    ("npy", |path| npy::read(path).map(drop)),
    ("npy", |path| npy::Reader::open(path).map(drop)),
    ("npz", |path| npz::read(path).map(drop)),
    ("safetensors", |path| safetensors::read(path).map(drop)),
    ("pb", |path| proto::read(path).map(drop)),
];

/// Each reader and `load`, with the extension that would lead a user to it.
fn readers_and_load() -> impl Iterator<Item = (&'static str, Reader)> {
    let load: Reader = |path| load(path).map(drop);
    READERS.into_iter().chain(["npy", "npz", "safetensors", "pb", "bin"].map(|name| (name, load)))
}

#[test]
fn every_reader_says_what_the_file_is_and_how_it_starts() {
    let scratch = Scratch::new();
    let page = format!("<title>Sign in</title>{}</html>", "<p>0 0</p>".repeat(40));
    for (text, cause) in [
        (
            "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n".to_owned(),
            "but a Git LFS pointer, whose data has not been fetched: it starts with \"version https",
        ),
        (
            format!("<!DOCTYPE html>{page}"),
            "but a web page: it starts with \"<!DOCTYPE html><title>Sign in",
        ),
        (format!("\n<html>{page}"), "but a web page: it starts with \"\\n<html>"),
        (format!("\u{feff}\r\n<!doctype HTML>{page}"), "but a web page: it starts with \"\\xef"),
        ("<?xml version='1.0'?><Error/>".to_owned(), "but XML text: it starts with \"<?xml"),
        ("{\"error\":\"Entry not found\"}".to_owned(), "Entry not found"),
        ("404\n".to_owned(), "it starts with \"404\\n\""),
        // This is a valid protobuf message of 500 numbers.
        ("0 ".repeat(500), "it starts with \"0 0 0 "),
    ] {
        for (extension, read) in readers_and_load() {
            let result = read(&scratch.file(&format!("weights.{extension}"), &text));
            let message = result.clone().unwrap_err().to_string();
            let longest_number = message.split(|c: char| !c.is_ascii_digit()).map(str::len).max();
            assert!(longest_number < Some(9), "{message}");
            assert_refused(result, Code::InvalidArgument, cause);
        }
    }
}

#[test]
fn a_reader_names_the_format_that_it_was_given_instead() {
    for (name, what) in [
        ("f32_c_order.npy", "but a .npy file"),
        ("named.npz", "but a zip archive"),
        ("weights.safetensors", "but a safetensors file"),
    ] {
        for (_, read) in READERS.iter().filter(|(extension, _)| !name.ends_with(extension)) {
            assert_refused(read(&data("arrays").join(name)), Code::InvalidArgument, what);
        }
    }
}

#[test]
fn a_gibibyte_of_something_else_is_refused_without_being_read() {
    let scratch = Scratch::new();
    let scalar = fs::read(data("literals/f64_scalar.pb")).unwrap();
    let graph_node = field(1, &field(1, b"input"));
    let values_past_the_end = [&scalar[..], &[9 << 3 | 2, 0xff, 0xff, 0xff, 0xff, 7]].concat();
    for start in [&[][..], &graph_node, &scalar, &values_past_the_end] {
        for (extension, read) in readers_and_load() {
            let path = scratch.file(&format!("large.{extension}"), start);
            // The rest is a hole, which takes no room on disk.
            fs::File::options().write(true).open(&path).unwrap().set_len(1 << 30).unwrap();
            let (result, peak) = peak_bytes(|| read(&path));
            assert!(peak < 1 << 14, "{extension}: {peak}");
            let cause = if start.starts_with(&scalar) { "" } else { "it starts with" };
            assert_refused(result, Code::InvalidArgument, cause);
        }
    }
}
