//! Large headers take memory in proportion to their size, and one past a limit takes next to none.

use xla_literal::{Code, Literal, npy, npz, proto, safetensors};
use zip::CompressionMethod;

use crate::support::{
    Scratch, archive, assert_refused, field, npy_bytes, npy_header, peak_bytes, safetensors_bytes,
    shape, tensor,
};

#[track_caller]
fn assert_within(times: usize, input: usize, peak: u64) {
    println!("{input} bytes took {:.1} times as much", peak as f64 / input as f64);
    assert!(peak <= (times * input) as u64, "{peak} bytes for {input}");
}

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

#[test]
fn safetensors_metadata_takes_a_few_times_its_size() {
    let scratch = Scratch::new();
    let long = "x".repeat(21 << 14);
    for (entries, count, value) in [
        (list(35_000, |key| format!("\"{key:04x}\":\"\"")), 35_000, ""),
        (format!("\"0000\":\"{long}\""), 1, &long),
    ] {
        let header = format!("{{\"__metadata__\":{{{entries}}}}}");
        let path = scratch.file("a", safetensors_bytes(&header, &[]));
        let (named, peak) = peak_bytes(|| safetensors::read(path).unwrap());
        assert_within(4, header.len(), peak);
        assert_eq!((named.metadata().len(), named.metadata()["0000"].as_str()), (count, value));
    }
}

#[test]
fn many_empty_arrays_take_a_few_times_their_descriptions() {
    const COUNT: usize = 3000;
    let scratch = Scratch::new();
    let most_dims = format!("[{}]", list(64, |_| "0".into()));
    for (dtype, dims) in [("U8", "[0]"), ("F4", "[0]"), ("U8", &most_dims)] {
        let tensors = list(COUNT, |name| tensor(&format!("{name:04x}"), dtype, dims, 0, 0));
        let header = format!("{{{tensors},{}}}", tensor("", "U8", "[0]", 0, 0));
        let path = scratch.file("a", safetensors_bytes(&header, &[]));
        let (named, peak) = peak_bytes(|| safetensors::read(path).unwrap());
        assert_within(8, header.len(), peak);
        assert_eq!(named.len(), COUNT + 1);
    }

    let empty = npy_bytes(&npy_header("|u1", "(0,)"), &[]);
    let names: Vec<_> = (0..COUNT / 10).map(|name| format!("{name:x}")).collect();
    let members: Vec<_> = names.iter().map(|name| (name.as_str(), &empty[..])).collect();
    let bytes = archive(CompressionMethod::Stored, &members);
    let path = scratch.file("b", &bytes);
    let (named, peak) = peak_bytes(|| npz::read(path).unwrap());
    assert_within(8, bytes.len(), peak);
    assert_eq!(named.len(), names.len());
}

#[test]
fn a_long_value_in_a_safetensors_header_is_refused_before_it_is_all_read() {
    let scratch = Scratch::new();
    let one = |dims: &str| format!("{{{}}}", tensor("w", "U8", dims, 0, 1));
    // An error that quoted these characters would take six bytes for each.
    let text = format!("\"{}\"", "\x7f".repeat(8 << 20));
    for (header, cause) in [
        (one(&format!("[{}1]", "1,".repeat(25_000_000))), "array \"w\": the size of its type, dim"),
        (one(&format!("[{}1]", "1,".repeat(64))), "array \"w\": the number of dimensions is 65"),
        (one(&text), "limit of 65536"),
        (format!("{{\"__metadata__\":{text}}}"), "limit of 65536"),
        (format!(" {text}"), "limit of 65536"),
    ] {
        let path = scratch.file("a", safetensors_bytes(&header, &[0]));
        let (result, peak) = peak_bytes(|| safetensors::read(path));
        assert_refused(result, Code::ResourceExhausted, cause);
        assert!(peak < 1 << 19, "{cause}: {peak}");
    }
}

#[test]
fn a_crowded_npy_header_is_refused_in_little_memory() {
    let scratch = Scratch::new();
    let ones = "1,".repeat(30_000);
    for (dims, code, cause) in [
        (format!("({ones})"), Code::ResourceExhausted, "dimensions is 30000"),
        (format!("(), 'more': [{ones}]"), Code::InvalidArgument, "holds more than"),
        (format!("(), 'more': '{ones}'"), Code::InvalidArgument, "holds more than"),
    ] {
        let bytes = npy_bytes(&npy_header("|u1", &dims), &[0]);
        let path = scratch.file("a", &bytes);
        let (result, peak) = peak_bytes(|| npy::read(path));
        assert_refused(result, code, cause);
        assert_within(2, bytes.len(), peak);
    }
    let widest = format!("(0, {})", format!("{}, ", isize::MAX).repeat(63));
    let array = npy::read(scratch.file("a", npy_bytes(&npy_header("|u1", &widest), &[]))).unwrap();
    assert_eq!(array.shape().as_array().unwrap().rank(), 64);
}

#[test]
fn a_protobuf_message_takes_no_memory_for_numbers_that_its_shape_does_not_ask_for() {
    const S64_VALUES: u8 = 5;
    let ones = vec![1; 1 << 20];
    let array_with = |more: Vec<u8>| field(1, &[&[0x10, 6][..], &more].concat());
    let one_value = field(1, &proto::encode_shape(&shape("s64[1]")));
    for (bytes, code, cause) in [
        (array_with(field(3, &ones)), Code::ResourceExhausted, "dimensions and layout"),
        (array_with(field(5, &field(1, &ones))), Code::ResourceExhausted, "dimensions and layout"),
        ([one_value, field(S64_VALUES, &ones)].concat(), Code::InvalidArgument, "but 1048576"),
    ] {
        let (result, peak) = peak_bytes(|| proto::decode(&bytes));
        assert_refused(result, code, cause);
        assert!(peak < 1 << 12, "{cause}: {peak}");
    }
    let stray = [proto::encode(&Literal::scalar(1u8)).unwrap(), field(S64_VALUES, &ones)].concat();
    let (literal, peak) = peak_bytes(|| proto::decode(&stray).unwrap());
    assert_eq!(literal, Literal::scalar(1u8));
    assert!(peak < 1 << 12, "{peak}");
}

#[test]
fn a_protobuf_array_is_decoded_straight_into_its_memory() {
    for text in ["s64[100000]", "f32[100000]", "u8[100000]"] {
        let zeros = Literal::zeros(&shape(text)).unwrap();
        let bytes = proto::encode(&zeros).unwrap();
        let (decoded, peak) = peak_bytes(|| proto::decode(&bytes).unwrap());
        assert_eq!(decoded, zeros);
        assert!(peak < zeros.shape().byte_size() as u64 + 1024, "{text}: {peak}");
    }
}
