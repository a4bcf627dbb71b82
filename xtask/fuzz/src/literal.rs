//! Shape text and the array file formats.

use xla_literal::{ArrayShape, ElementType, NamedArrays, ReadOptions, Result, Shape};

use crate::scratch;

/// The value, or nothing if it was refused in one line.
fn accepted<T>(outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| assert!(!error.to_string().contains('\n'), "{error}")).ok()
}

fn options() -> ReadOptions {
    ReadOptions::new().untyped_as(ElementType::Bf16).max_expanded_bytes(4 << 20)
}

pub fn shape(input: &[u8]) {
    if let Some(shape) = accepted(String::from_utf8_lossy(input).parse::<Shape>()) {
        assert_eq!(shape.to_string().parse::<Shape>().unwrap(), shape);
        let encoded = xla_literal::proto::encode_shape(&shape);
        assert_eq!(xla_literal::proto::decode_shape(&encoded).unwrap(), shape);
    }
}

pub fn npy(input: &[u8]) {
    let path = scratch::holding(input);
    if let Some(whole) = accepted(xla_literal::npy::read_with(&path, &options())) {
        let reader = xla_literal::npy::Reader::open_with(&path, &options());
        // An empty array can have a row that is too large to be an array itself.
        let shape = whole.shape().as_array().unwrap();
        let row = ArrayShape::new(shape.element_type(), shape.dims().get(1..).unwrap_or_default());
        assert_eq!(reader.is_ok(), row.is_ok());
        let Some(mut reader) = accepted(reader) else { return };
        let mut rows = vec![0; whole.shape().byte_size()];
        reader.read_rows_bytes(&mut rows).unwrap();
        assert_eq!(rows, whole.as_bytes().unwrap());
    }
}

fn check_named(outcome: Result<NamedArrays>) {
    if let Some(named) = accepted(outcome) {
        assert_eq!(named.views().count(), named.len());
    }
}

pub fn npz(input: &[u8]) {
    check_named(xla_literal::npz::read_with(scratch::holding(input), &options()));
}

pub fn safetensors(input: &[u8]) {
    check_named(xla_literal::safetensors::read(scratch::holding(input)));
}

pub fn proto(input: &[u8]) {
    use xla_literal::proto::{decode, encode};
    if let Some(literal) = accepted(decode(input)) {
        assert_eq!(decode(&encode(&literal).unwrap()).unwrap(), literal);
    }
}
