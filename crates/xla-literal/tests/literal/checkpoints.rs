//! Checkpoints that are read a tensor or a slice at a time.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use proptest::prelude::*;
use serde_json::json;
use xla_literal::{
    Code, Literal,
    safetensors::{self, Checkpoint},
};

use crate::support::{
    Scratch, assert_refused, noise, peak_bytes, safetensors_bytes, seeded, tensor,
};

fn save(scratch: &Scratch, file: &str, name: &str, array: &Literal) -> PathBuf {
    safetensors::write(scratch.path(file), [(name, array.view().unwrap())]).unwrap();
    scratch.path(file)
}

fn index(scratch: &Scratch, weight_map: serde_json::Value) -> PathBuf {
    let index = json!({"metadata": {"total_size": 0}, "weight_map": weight_map});
    scratch.file(Checkpoint::INDEX_NAME, index.to_string())
}

#[test]
fn one_tensor_of_a_huge_file_takes_only_its_own_memory() {
    let (scratch, huge) = (Scratch::new(), 1 << 36);
    let tensors =
        [tensor("a", "U8", "[2]", 0, 2), tensor("b", "F32", "[131072,131072]", 2, 2 + huge)];
    let start = safetensors_bytes(&format!("{{{}}}", tensors.join(",")), &[7, 8]);
    let path = scratch.file("sparse", &start);
    fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .set_len(start.len() as u64 + huge)
        .unwrap();

    let ((small, corner), peak) = peak_bytes(|| {
        let checkpoint = Checkpoint::open(&path).unwrap();
        assert_eq!(Vec::from_iter(checkpoint.names()), ["a", "b"]);
        let corner = checkpoint.tensor("b").unwrap().slice(0, 131_070..131_072).unwrap();
        (checkpoint.tensor("a").unwrap().read(), corner.slice(1, 5..8).unwrap().read())
    });
    assert_eq!(small.unwrap().as_slice::<u8>().unwrap(), [7, 8]);
    assert_eq!(corner.unwrap().as_slice::<f32>().unwrap(), [0.0; 6]);
    assert!(peak < 1 << 16, "{peak}");
}

proptest! {
    #![proptest_config(seeded(48))]

    /// The dimensions give gaps on both sides of what is read through, and several windows.
    #[test]
    fn slices_are_the_elements_at_their_indices(
        dims in prop_oneof![Just([3, 4, 5]), Just([2, 40, 600]), Just([3, 2, 3000]), Just([2, 0, 2])],
        cuts in prop::collection::vec((0..3usize, 0.0..1.0, 0.0..1.0), 0..4),
        skipped in 0.0..1.0,
    ) {
        let scratch = Scratch::new();
        let all = Literal::from_vec((0..dims.iter().product::<usize>() as u32).collect(), &dims)?;
        let mut slice = Checkpoint::open(save(&scratch, "file", "w", &all))?.tensor("w")?;
        let mut kept = dims.map(|size| 0..size);
        for (dimension, a, b) in cuts {
            let old = kept[dimension].clone();
            let [from, to] = [f64::min(a, b), f64::max(a, b)].map(|at| (at * (old.len() + 1) as f64) as usize);
            slice = slice.slice(dimension, from..to)?;
            kept[dimension] = old.start + from..old.start + to;
        }
        let mut expected = Vec::new();
        for i in kept[0].clone() {
            for j in kept[1].clone() {
                expected.extend(kept[2].clone().map(|k| ((i * dims[1] + j) * dims[2] + k) as u32));
            }
        }
        prop_assert_eq!(slice.read()?, Literal::from_vec(expected.clone(), &kept.map(|it| it.len()))?);

        let skipped = (skipped * expected.len() as f64) as usize;
        let mut middle = vec![0u32; (expected.len() - skipped) / 2];
        slice.read_at(4 * skipped, bytemuck::cast_slice_mut(&mut middle))?;
        prop_assert_eq!(&middle, &expected[skipped..][..middle.len()]);
    }
}

#[test]
fn what_a_tensor_lacks_is_refused() {
    let scratch = Scratch::new();
    let checkpoint = Checkpoint::open(save(&scratch, "file", "w", &noise("u16[2,3]"))).unwrap();
    assert_refused(checkpoint.tensor("x"), Code::NotFound, "among [\"w\"]");
    let w = checkpoint.tensor("w").unwrap();
    for (dimension, start, end) in [(2, 0, 0), (1, 0, 4), (0, 2, 1)] {
        assert_refused(w.slice(dimension, start..end), Code::OutOfRange, "has no indices");
    }
    for (offset, len) in [(1, 2), (0, 3), (8, 6), (usize::MAX - 1, 2)] {
        assert_refused(w.read_at(offset, &mut vec![0; len]), Code::OutOfRange, "whole elements");
    }
}

#[test]
fn an_unsupported_tensor_is_listed_and_leaves_the_others_alone() {
    let tensors = [tensor("packed", "F4", "[4]", 0, 2), tensor("plain", "U8", "[]", 2, 3)];
    let scratch = Scratch::new();
    let bytes = safetensors_bytes(&format!("{{{}}}", tensors.join(",")), &[0, 0, 9]);
    let checkpoint = Checkpoint::open(scratch.file("file", bytes)).unwrap();
    assert!(checkpoint.contains("packed"));
    assert_refused(checkpoint.tensor("packed"), Code::Unimplemented, "\"packed\": element type F4");
    assert_eq!(checkpoint.tensor("plain").unwrap().read().unwrap(), Literal::scalar(9u8));
}

#[test]
fn shards_open_through_a_cache_of_links() {
    let (blobs, snapshot) = (Scratch::new(), Scratch::new());
    let (a, b) = (noise("f16[3]"), noise("bf16[2,2]"));
    symlink(save(&blobs, "1f", "a", &a), snapshot.path("one.safetensors")).unwrap();
    symlink(save(&blobs, "2e", "b", &b), snapshot.path("two.safetensors")).unwrap();
    let text = r#"{"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}"#;
    let index = snapshot.path(Checkpoint::INDEX_NAME);
    symlink(blobs.file("3d", format!("\u{feff}\r\n{text}\r\n")), &index).unwrap();

    assert_eq!(safetensors::shard_names(&index).unwrap(), ["one.safetensors", "two.safetensors"]);
    for path in [index, snapshot.path("")] {
        let checkpoint = Checkpoint::open(path).unwrap();
        let arrays =
            checkpoint.names().map(|name| checkpoint.tensor(name).unwrap().read().unwrap());
        assert_eq!(Vec::from_iter(arrays), [a.clone(), b.clone()]);
    }
}

#[test]
fn an_index_that_disagrees_with_its_folder_is_refused() {
    let (scratch, invalid) = (Scratch::new(), Code::InvalidArgument);
    assert_refused(Checkpoint::open(scratch.path("")), Code::NotFound, "no model.safetensors");
    let whole = save(&scratch, "whole", "a", &noise("f32[9]"));
    let bytes = fs::read(&whole).unwrap();
    scratch.file("short", &bytes[..bytes.len() - 1]);
    for (weight_map, code, cause) in [
        (json!({"a": "whole", "b": "absent"}), Code::NotFound, "absent: No such file"),
        (json!({"a": "short"}), invalid, "short: truncated"),
        (json!({"b": "whole"}), invalid, "\"b\": its shard \"whole\" does not hold it"),
        (json!({"a": whole}), invalid, "no file in the index's folder"),
        (json!({"a": "sub/../../whole"}), invalid, "no file in the index's folder"),
        (json!({"a": ""}), invalid, "no file in the index's folder"),
        (json!({"a": 1}), invalid, "invalid safetensors index"),
    ] {
        assert_refused(Checkpoint::open(index(&scratch, weight_map)), code, cause);
    }
    for (text, cause) in [
        ("{}", "missing field `weight_map`"),
        ("{\"weight_map\": {\"a\"", "EOF"),
        ("version https://git-lfs.github.com/spec/v1", "a Git LFS pointer"),
    ] {
        assert_refused(Checkpoint::open(scratch.file("index.json", text)), invalid, cause);
    }
}

#[test]
fn an_open_file_outlives_its_replacement_but_not_its_truncation() {
    let (scratch, old) = (Scratch::new(), noise("u8[64]"));
    let path = save(&scratch, "file", "w", &old);
    let (tensor, file) = (
        Checkpoint::open(&path).unwrap().tensor("w").unwrap(),
        fs::File::options().write(true).open(&path).unwrap(),
    );
    save(&scratch, "file", "other", &noise("u8[1]"));
    assert_eq!(tensor.read().unwrap(), old);
    file.set_len(80).unwrap();
    assert_refused(tensor.read(), Code::InvalidArgument, "\"w\": truncated while");
}
