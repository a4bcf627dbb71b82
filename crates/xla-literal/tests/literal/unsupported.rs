//! Files that hold an array of an unsupported type beside ordinary ones.

use xla_literal::{
    Code, Contents, ElementType, Literal, NamedArrays, ReadOptions, Result, Shape, load, npy, npz,
    proto, safetensors,
};
use zip::CompressionMethod;

use crate::support::{
    Scratch, archive, assert_refused, data, npy_bytes, npy_header, safetensors_bytes, tensor,
};

fn safetensors_with(dtype: &str) -> Vec<u8> {
    let tensors = [
        tensor("a", "U8", "[1]", 0, 1),
        tensor("odd", dtype, "[4]", 1, 3),
        tensor("z", "U8", "[1]", 3, 4),
    ];
    safetensors_bytes(&format!("{{{}}}", tensors.join(",")), &[1, 7, 7, 2])
}

fn npz_with(odd: &[u8]) -> Vec<u8> {
    let byte = |value| npy_bytes(&npy_header("|u1", "(1,)"), &[value]);
    archive(
        CompressionMethod::Stored,
        &[("a.npy", &byte(1)), ("odd.npy", odd), ("z.npy", &byte(2))],
    )
}

/// Checks that `a` and `z` are there, and that no way to reach `odd` loses it or finds data in it.
#[track_caller]
fn assert_only_odd_is_refused(mut named: NamedArrays, code: Code, cause: &str) {
    assert_eq!(*named.get("a").unwrap(), Literal::from(vec![1u8]));
    assert_eq!(*named.get("z").unwrap(), Literal::from(vec![2u8]));
    let refused = |result: Result<()>| {
        assert_refused(result.clone(), code, "array \"odd\": ");
        assert_refused(result, code, cause);
    };
    refused(named.get("odd").map(drop));
    refused(named.remove("odd").map(drop));

    let scratch = Scratch::new();
    let out = scratch.path("out");
    refused(npz::write(&out, named.views()));
    refused(safetensors::write(&out, named.views()));
    let (_, view) = named.views().nth(1).unwrap();
    refused(npy::write(&out, &view));
    refused(view.as_slice::<u8>().map(drop));
    refused(view.to_vec::<u8>().map(drop));
    refused(view.to_f32_vec().map(drop));
    refused(view.to_literal().map(drop));

    let (name, mut odd) = named.clone().into_iter().nth(1).unwrap();
    assert_eq!((name.as_str(), &odd), named.iter().nth(1).unwrap());
    assert_ne!(odd, Literal::token());
    refused(proto::write(&out, &odd));
    refused(odd.view().map(drop));
    refused(odd.as_bytes().map(drop));
    refused(odd.as_bytes_mut().map(drop));
    refused(odd.as_slice::<u8>().map(drop));
    refused(odd.to_f32_vec().map(drop));
    refused(odd.relayout(&Shape::Token).map(drop));
    refused(Literal::tuple([odd]).map(drop));
    assert!(scratch.names().is_empty());

    assert_eq!(named.len(), 3);
    let [(name, error)] = named.take_unsupported().try_into().unwrap();
    assert_eq!(name, "odd");
    refused(Err(error));
    safetensors::write(&out, named.views()).unwrap();
    assert_eq!(safetensors::read(&out).unwrap().len(), 2);
}

#[test]
fn a_tensor_of_a_small_or_unknown_type_does_not_keep_the_others_from_loading() {
    let scratch = Scratch::new();
    for dtype in ["F4", "F6_E2M3", "I4_OF_THE_FUTURE"] {
        let path = scratch.file("mixed", safetensors_with(dtype));
        let named = safetensors::read(&path).unwrap();
        assert_eq!(load(&path).unwrap(), Contents::Named(named.clone()));
        assert_only_odd_is_refused(named, Code::Unimplemented, dtype);
    }
}

#[test]
fn a_member_that_holds_no_numbers_does_not_keep_the_others_from_loading() {
    let scratch = Scratch::new();
    let fixture = |name| std::fs::read(data("arrays").join(name)).unwrap();
    for (odd, code, cause) in [
        // SciPy saves the format of a sparse matrix this way.
        (npy_bytes(&npy_header("|S3", "()"), b"csr"), Code::Unimplemented, "\"|S3\" holds strings"),
        (fixture("strings.npy"), Code::Unimplemented, "<U"),
        (fixture("object.npy"), Code::Unimplemented, "\"|O\""),
        (fixture("structured.npy"), Code::Unimplemented, "structured dtype \"[('"),
        (npy_bytes(&npy_header("<M8[s]", "()"), &[0; 8]), Code::Unimplemented, "<M8[s]"),
        (fixture("bf16_ml_dtypes.npy"), Code::InvalidArgument, "ReadOptions::untyped_as"),
        (b"lr = 0.1".into(), Code::InvalidArgument, "it starts with \"lr = 0.1\""),
    ] {
        let path = scratch.file("mixed", npz_with(&odd));
        let named = npz::read(&path).unwrap();
        assert_eq!(load(&path).unwrap(), Contents::Named(named.clone()));
        assert_only_odd_is_refused(named, code, cause);
    }

    let path = scratch.file("mixed", npz_with(&fixture("bf16_ml_dtypes.npy")));
    let named = npz::read_with(path, &ReadOptions::new().untyped_as(ElementType::F8E5M2));
    assert_only_odd_is_refused(named.unwrap(), Code::InvalidArgument, "2-byte elements");
}

#[test]
fn a_member_with_another_compression_does_not_keep_the_others_from_loading() {
    const BZIP2: u8 = 12;
    let mut bytes = npz_with(b"BZh9");
    // The method is 36 bytes before the name in the central directory.
    let name = bytes.windows(7).rposition(|name| name == b"odd.npy").unwrap();
    bytes[name - 36] = BZIP2;
    let named = npz::read(Scratch::new().file("mixed", bytes)).unwrap();
    assert_only_odd_is_refused(named, Code::Unimplemented, "only deflate");
}

#[test]
fn damage_in_an_unsupported_array_still_refuses_the_file() {
    let scratch = Scratch::new();
    let mut flipped = npz_with(&npy_bytes(&npy_header("|S3", "()"), b"csr"));
    let at = flipped.windows(3).position(|bytes| bytes == b"csr").unwrap();
    flipped[at] ^= 1;
    assert_refused(npz::read(scratch.file("a", flipped)), Code::InvalidArgument, "corrupt");

    let header =
        format!("{{{},{}}}", tensor("a", "U8", "[]", 0, 1), tensor("b", "F4", "[4]", 1, 3));
    let cut = scratch.file("b", safetensors_bytes(&header, &[0; 2]));
    assert_refused(safetensors::read(cut), Code::InvalidArgument, "truncated");
}
