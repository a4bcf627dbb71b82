//! Safetensors files.

use std::{collections::BTreeMap, fs};

use xla_literal::{Code, ElementType, Literal, safetensors};

use crate::support::{
    Scratch, assert_refused, noise, peak_bytes, safetensors_bytes as file, tensor,
};

#[test]
fn every_dtype_comes_back_and_lies_aligned_in_the_file() {
    let scratch = Scratch::new();
    let path = scratch.path("all.safetensors");
    let mut arrays = BTreeMap::new();
    for element_type in ElementType::ALL {
        if ["c128", "f8e3m4", "f8e4m3", "f8e4m3b11fnuz"].contains(&element_type.name()) {
            let array = noise(&format!("{element_type}[1]"));
            assert_refused(
                safetensors::write(&path, [("x", array.view().unwrap())]),
                Code::Unimplemented,
                "no dtype",
            );
            continue;
        }
        for dims in ["[]", "[0,2]", "[3,5]{0,1}"] {
            let name = format!("{element_type}{dims}");
            arrays.insert(name.clone(), noise(&name));
        }
    }
    let metadata =
        BTreeMap::from([("format".into(), "pt".into()), ("note".into(), "\"ß\"\n".into())]);
    let views = arrays.iter().map(|(name, array)| (name, array.view().unwrap()));
    safetensors::write_with_metadata(&path, views, &metadata).unwrap();

    let bytes = fs::read(&path).unwrap();
    let theirs = ::safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let ours = safetensors::read(&path).unwrap();
    assert_eq!((ours.len(), ours.metadata()), (arrays.len(), &metadata));
    for (name, array) in arrays {
        let (array, stored) = (array.into_row_major().unwrap(), theirs.tensor(&name).unwrap());
        assert_eq!((ours.get(&name).unwrap(), stored.data()), (&array, array.as_bytes().unwrap()));
        let offset = stored.data().as_ptr().addr() - bytes.as_ptr().addr();
        assert!(offset.is_multiple_of(stored.dtype().bitsize() / 8), "{name}");
    }
}

#[test]
fn unaligned_tensors_and_empty_files_are_read() {
    let scratch = Scratch::new();
    let header =
        format!("{{{},{}}} ", tensor("b", "U32", "[1]", 1, 5), tensor("a", "U8", "[]", 0, 1));
    let mut named = safetensors::read(scratch.file("a", file(&header, &[9, 1, 2, 0, 0]))).unwrap();
    assert_eq!(named.remove("a").unwrap(), Literal::scalar(9u8));
    assert_eq!(named.remove("b").unwrap().as_slice::<u32>().unwrap(), [513]);

    safetensors::write(scratch.path("b"), named.views()).unwrap();
    assert!(safetensors::read(scratch.path("b")).unwrap().is_empty());
}

#[test]
fn bad_headers_are_refused_before_memory_is_taken() {
    let scratch = Scratch::new();
    let invalid = Code::InvalidArgument;
    let one = |dtype, dims, start, end| {
        file(&format!("{{{}}}", tensor("w", dtype, dims, start, end)), &[0; 4])
    };
    for (bytes, code, cause) in [
        (
            one("U8", "[1000000000]", 0, 1_000_000_000),
            invalid,
            "takes 1000000000 bytes, but only 4",
        ),
        (one("U8", "[1000000000]", 0, 4), invalid, "invalid safetensors header"),
        (one("U8", "[4294967296,4294967296]", 0, 4), invalid, "overflow"),
        (one("U8", "[3]", 1, 4), invalid, "offset"),
        (one("U8", "[3]", 0, 3), invalid, "1 bytes follow"),
        (one("Q4\\n", "[4]", 0, 4), Code::Unimplemented, "Q4"),
        (one("F4", "[8]", 4, 0), invalid, "descend"),
        (file(&format!("{{{0},{0}}}", tensor("w", "U8", "[0]", 0, 0)), &[]), invalid, "two arrays"),
        (file("{\"__metadata__\":{\"a\":1}}", &[]), invalid, "expected a string"),
        (file("{} x", &[]), invalid, "trailing"),
        (one("F4", "[8]", 0, 4), Code::Unimplemented, "array \"w\": element type F4"),
        (
            file(&format!("{{\"w\":{}", "[".repeat(10_000)), &[]),
            invalid,
            "array \"w\": invalid safetensors header",
        ),
        (
            [&90_000_000u64.to_le_bytes()[..], b"{}"].concat(),
            invalid,
            "header takes 90000000 bytes",
        ),
        (vec![0xff; 9], invalid, "not a safetensors file"),
        (vec![2, 0, 0], invalid, "it starts with \"\\x02\\x00\\x00\""),
    ] {
        let path = scratch.file("bad", bytes);
        let (result, peak) = peak_bytes(|| safetensors::read(path));
        assert_refused(result, code, cause);
        assert!(peak < 1 << 16, "{cause}: {peak}");
    }
}

#[test]
fn the_metadata_key_is_not_a_name() {
    let (scratch, array) = (Scratch::new(), noise("u8[1]"));
    let result = safetensors::write(scratch.path("a"), [("__metadata__", array.view().unwrap())]);
    assert_refused(result, Code::InvalidArgument, "reserved");
}
