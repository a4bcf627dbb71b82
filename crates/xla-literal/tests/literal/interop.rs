//! Files from NumPy, safetensors and XLA, opened by content.

use std::fs;

use serde_json::Value;
use xla_literal::{ArrayShape, Code, Contents, ElementType, Literal, ReadOptions, load, load_with};

use crate::support::{Scratch, assert_refused, data, index, text, unhex};

fn expected(value: &Value) -> Literal {
    if let Some(elements) = value["elements"].as_array() {
        return Literal::tuple(elements.iter().map(expected)).unwrap();
    }
    let dims: Vec<usize> = serde_json::from_value(value["dims"].clone()).unwrap();
    let shape = ArrayShape::new(text(&value["type"]).parse().unwrap(), &dims).unwrap();
    Literal::from_bytes(shape, &unhex(&value["row_major_le_hex"])).unwrap()
}

#[track_caller]
fn assert_holds(contents: Contents, entry: &Value) {
    match contents {
        Contents::Value(value) => {
            assert_eq!(value.into_row_major().unwrap(), expected(&entry["expect"]))
        }
        Contents::Named(named) => {
            let members = entry["members"].as_object().unwrap();
            assert_eq!(named.len(), members.len());
            for (name, member) in members {
                assert_eq!(*named.get(name).unwrap(), expected(member));
            }
            let metadata = entry["metadata"].as_object().cloned().unwrap_or_default();
            assert_eq!(serde_json::to_value(named.metadata()).unwrap(), Value::Object(metadata));
        }
        other => panic!("{other:?} is neither a value nor named arrays"),
    }
}

#[test]
fn array_files_give_their_values_or_name_the_cause() {
    for (path, entry) in index("arrays") {
        match (text(&entry["outcome"]), entry["cause"].as_str()) {
            ("load", _) => assert_holds(load(&path).unwrap(), &entry),
            ("needs_type", _) => {
                assert_refused(load(&path), Code::InvalidArgument, "bfloat16");
                let options = ReadOptions::new().untyped_as(ElementType::Bf16);
                assert_holds(load_with(&path, &options).unwrap(), &entry);
            }
            (_, Some("object_dtype")) => {
                assert_refused(load(&path), Code::Unimplemented, "objects")
            }
            (_, Some("structured_dtype")) => {
                assert_refused(load(&path), Code::Unimplemented, "structured")
            }
            (_, Some("string_dtype")) => {
                assert_refused(load(&path), Code::Unimplemented, "strings")
            }
            (_, Some("truncated")) => {
                assert_refused(load(&path), Code::InvalidArgument, "truncated")
            }
            (_, Some("bad_magic")) => assert_refused(load(&path), Code::InvalidArgument, "magic"),
            other => panic!("unknown outcome {other:?}"),
        }
    }
}

#[test]
fn xlas_literals_give_their_values() {
    for (path, entry) in index("literals") {
        if entry["valid"] == true {
            assert_holds(load(&path).unwrap(), &entry);
        } else {
            assert_eq!(load(&path).unwrap_err().code(), Code::InvalidArgument);
        }
    }
}

#[test]
fn content_decides_the_format_whatever_the_name() {
    let scratch = Scratch::new();
    for (path, _) in index("arrays").into_iter().chain(index("literals")) {
        let Ok(contents) = load(&path) else { continue };
        for name in ["plain", "wrong.npy", "wrong.npz", "wrong.safetensors", "wrong.pb"] {
            assert_eq!(load(scratch.file(name, fs::read(&path).unwrap())).unwrap(), contents);
        }
    }
}

#[test]
fn other_files_are_refused_with_their_path_and_what_they_are() {
    let scratch = Scratch::new();
    for (bytes, cause) in [
        (&b""[..], "empty"),
        (b"1,2,3\n4,5,6\n", "it starts with \"1,2,3\\n"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\x1f\x8b\x08\0", "gzip"),
    ] {
        assert_refused(load(scratch.file("input", bytes)), Code::InvalidArgument, cause);
    }
    assert_refused(load(data("arrays")), Code::InvalidArgument, "directory");
    let missing = scratch.path("missing.npy");
    let error = load(&missing).unwrap_err();
    assert_eq!(error.code(), Code::NotFound);
    assert!(error.to_string().starts_with(&format!("{}: ", missing.display())));
}

#[cfg(target_os = "linux")]
#[test]
fn a_pipe_is_read_up_to_the_limit() {
    use std::{io::Write, os::fd::AsRawFd};

    let path = data("arrays/named.npz");
    let through_pipe = |options: &ReadOptions| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(&fs::read(&path).unwrap()).unwrap();
        drop(writer);
        load_with(format!("/proc/self/fd/{}", reader.as_raw_fd()), options)
    };
    assert_eq!(through_pipe(&ReadOptions::new()).unwrap(), load(&path).unwrap());
    assert_refused(
        through_pipe(&ReadOptions::new().max_expanded_bytes(100)),
        Code::ResourceExhausted,
        "pipe",
    );
}
