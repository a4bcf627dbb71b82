//! `.npz` archives.

use std::fs;

use xla_literal::{Code, Literal, ReadOptions, npz};
use zip::CompressionMethod;

use crate::support::{Scratch, archive, assert_refused, noise, npy_bytes, npy_header, peak_bytes};

/// Where a member's sizes are in its entry of the central directory.
const STORED_SIZE: usize = 20;
const EXPANDED_SIZE: usize = 24;

fn claim(mut archive: Vec<u8>, field: usize, size: u32) -> Vec<u8> {
    let entry = archive.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
    archive[entry + field..][..4].copy_from_slice(&size.to_le_bytes());
    archive
}

fn bytes_array(claimed: usize, values: &[u8]) -> Vec<u8> {
    npy_bytes(&npy_header("|u1", &format!("({claimed},)")), values)
}

#[test]
fn arrays_come_back_under_their_names() {
    let scratch = Scratch::new();
    let arrays = [
        ("a/b.npy", "f32[3,4]{0,1}"),
        ("größe", "c128[]"),
        ("", "u8[0]"),
        ("dir/", "pred[9]"),
        ("__MACOSX/x", "s8[1]"),
    ]
    .map(|(name, shape)| (name, noise(shape)));
    let views = || arrays.iter().map(|(name, array)| (*name, array.view().unwrap()));
    npz::write(scratch.path("plain.npz"), views()).unwrap();
    npz::write_compressed(scratch.path("small.npz"), views()).unwrap();
    for file in scratch.names() {
        let mut named = npz::read(scratch.path(&file)).unwrap();
        assert_refused(named.get("weights"), Code::NotFound, "\"größe\"");
        for (name, array) in &arrays {
            assert_eq!(named.remove(name).unwrap(), array.clone().into_row_major().unwrap());
        }
        npz::write(scratch.path("empty.npz"), named.views()).unwrap();
        assert!(npz::read(scratch.path("empty.npz")).unwrap().is_empty());
    }
}

#[test]
fn names_that_would_not_come_back_are_refused() {
    let (scratch, array) = (Scratch::new(), noise("u8[1]"));
    let write = |names: &[&str]| {
        npz::write(scratch.path("a.npz"), names.iter().map(|&name| (name, array.view().unwrap())))
    };
    assert_refused(write(&["x", "x"]), Code::InvalidArgument, "two arrays are named \"x\"");
    assert_refused(write(&["a\0b"]), Code::InvalidArgument, "name");
    assert_refused(write(&["x", &"y".repeat(70_000)]), Code::ResourceExhausted, "name");
    assert!(scratch.names().is_empty());
}

#[test]
fn what_archiving_tools_add_is_skipped() {
    let members =
        [("data/", &[][..]), ("__MACOSX/._x.npy", b"junk"), ("data/x.npy", &bytes_array(1, &[7]))];
    let scratch = Scratch::new();
    let named =
        npz::read(scratch.file("a.npz", archive(CompressionMethod::Stored, &members))).unwrap();
    assert_eq!(
        named.into_iter().collect::<Vec<_>>(),
        [("data/x".into(), Literal::from(vec![7u8]))]
    );
}

#[test]
fn a_bomb_is_refused_before_it_expands() {
    let (scratch, zeros) = (Scratch::new(), bytes_array(1 << 20, &vec![0; 1 << 20]));
    let path = scratch
        .file("a.npz", archive(CompressionMethod::Deflated, &[("a", &zeros), ("b", &zeros)]));
    assert_eq!(npz::read(&path).unwrap().len(), 2);
    let (result, peak) =
        peak_bytes(|| npz::read_with(&path, &ReadOptions::new().max_expanded_bytes(3 << 19)));
    assert_refused(result, Code::ResourceExhausted, "expanded size");
    assert!(peak < 1 << 18, "{peak}");

    // Under the default limit: a directory that promises what 2 MiB of deflate could deliver.
    let member = bytes_array(2_000_000_000, noise("u8[2097152]").as_bytes().unwrap());
    let bomb = claim(
        archive(CompressionMethod::Deflated, &[("a", &member)]),
        EXPANDED_SIZE,
        2_000_000_200,
    );
    let path = scratch.file("bomb.npz", bomb);
    let (result, peak) = peak_bytes(|| npz::read(path));
    assert_refused(result, Code::ResourceExhausted, "above the limit of 1073741824");
    assert!(peak < 1 << 18, "{peak}");
}

#[test]
fn damaged_and_lying_archives_are_refused_before_memory_is_taken() {
    let scratch = Scratch::new();
    let (honest, liar) = (bytes_array(4, b"ours"), bytes_array(500_000_000, b"ours"));
    let stored = |member: &[u8]| archive(CompressionMethod::Stored, &[("x.npy", member)]);
    let deflated = |member: &[u8]| archive(CompressionMethod::Deflated, &[("x.npy", member)]);
    let mut flipped = stored(&honest);
    let at = flipped.windows(4).position(|bytes| bytes == b"ours").unwrap();
    flipped[at] ^= 1;
    for (bytes, cause) in [
        (flipped, "array \"x\": the archive is truncated or corrupt"),
        (stored(&honest)[..100].into(), "truncated"),
        (stored(b"some text"), "array \"x\": not a .npy file"),
        (deflated(&liar), "takes 500000000 bytes, but only 4"),
        (claim(deflated(&liar), EXPANDED_SIZE, 500_000_200), "takes 500000200 bytes"),
        (
            claim(claim(stored(&liar), EXPANDED_SIZE, 500_000_200), STORED_SIZE, 500_000_200),
            "truncated",
        ),
        (archive(CompressionMethod::Stored, &[("x", &honest), ("x.npy", &honest)]), "two arrays"),
    ] {
        let path = scratch.file("bad.npz", bytes);
        let (result, peak) = peak_bytes(|| npz::read(&path));
        assert_refused(result, Code::InvalidArgument, cause);
        assert!(peak < 1 << 18, "{cause}: {peak}");
        fs::remove_file(path).unwrap();
    }
    let checkpoint = archive(CompressionMethod::Stored, &[("model/data.pkl", b"\x80\x02")]);
    assert_refused(npz::read(scratch.file("model.pt", checkpoint)), Code::Unimplemented, "PyTorch");
}
