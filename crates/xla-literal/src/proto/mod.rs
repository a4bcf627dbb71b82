//! XLA's `LiteralProto` and `ShapeProto`, in protobuf's binary encoding.
//!
//! A literal keeps its layouts both ways, and encodes to the bytes that XLA gives.

mod shape;
mod values;
mod wire;

use std::path::Path;

use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint},
};
use shape::ShapeDecoder;
use wire::{FIELD_HEAD_BYTES, Field};

use crate::{
    Code, Error, Literal, ReadOptions, Result, Shape,
    error::{check_limit, unsupported},
    file::{Input, read_file, write_file, wrong_format},
    literal::zeroed_vec,
    shape::check_nesting,
};

/// The longest protobuf message, in bytes. XLA has the same limit.
const MAX_PROTO_BYTES: usize = i32::MAX as usize;

/// The fields of a `LiteralProto` that do not hold an array's elements.
const SHAPE: u32 = 1;
const TUPLE_LITERALS: u32 = 10;

/// How many fields of a file are checked before all of it is read.
const FIELDS_CHECKED_FIRST: usize = 64;

/// Reads a file that holds one `LiteralProto`.
///
/// # Errors
/// If the file cannot be read, or as for [`decode`].
pub fn read(path: impl AsRef<Path>) -> Result<Literal> {
    read_with(path, &ReadOptions::new())
}

/// As [`read`], with options.
///
/// # Errors
/// As for [`read`].
pub fn read_with(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Literal> {
    read_file(path.as_ref(), options, |input| read_input(&input))
}

/// Writes a `LiteralProto`, replacing the file only once it is complete.
///
/// # Errors
/// If writing fails, or as for [`encode`]. The old file is then as it was.
pub fn write(path: impl AsRef<Path>, literal: &Literal) -> Result<()> {
    write_file(path.as_ref(), |output| output.put(&encode(literal)?))
}

/// Decodes a `LiteralProto`. Memory for an array is taken only once its values are known to be there.
///
/// # Errors
/// If the message is malformed, has no layout, has values that disagree with its shape, uses
/// something unsupported or passes the [limits](crate#limits).
pub fn decode(bytes: &[u8]) -> Result<Literal> {
    check_message_size(bytes.len() as u64)?;
    decode_literal(bytes, None)
}

/// Encodes a `LiteralProto`.
///
/// # Errors
/// If the message would be longer than the [limit](crate#limits).
pub fn encode(literal: &Literal) -> Result<Vec<u8>> {
    literal.check_supported()?;
    check_message_size(literal.shape().leaves().map(values::least_size).sum())?;
    let mut message = Vec::new();
    put_field(&mut message, SHAPE, &encode_shape(literal.shape()))?;
    match literal.shape() {
        Shape::Array(shape) if shape.element_count() > 0 => {
            let packed = values::encode(shape.element_type(), literal.as_bytes()?)?;
            put_field(&mut message, values::field_of(shape.element_type()).0, &packed)?;
        }
        Shape::Tuple(_) => {
            for element in literal.elements()? {
                put_field(&mut message, TUPLE_LITERALS, &encode(element)?)?;
            }
        }
        _ => {}
    }
    Ok(message)
}

/// Decodes a `ShapeProto`.
///
/// # Errors
/// If the message is malformed, has no layout, or describes an invalid or unsupported shape.
pub fn decode_shape(bytes: &[u8]) -> Result<Shape> {
    check_message_size(bytes.len() as u64)?;
    ShapeDecoder::default().decode(bytes, 0)
}

/// Encodes a `ShapeProto`.
pub fn encode_shape(shape: &Shape) -> Vec<u8> {
    shape::to_message(shape).encode_to_vec()
}

pub(crate) fn read_input(input: &Input) -> Result<Literal> {
    check_message_size(input.len)?;
    let mut has_shape = false;
    let literal = check_first_fields(input, &mut has_shape)
        .and_then(|()| decode(&read_range(input, 0, input.len as usize)?));
    literal.map_err(|error| match error.code() {
        // Protobuf has no signature, so only a valid shape shows what the file was meant to be.
        Code::InvalidArgument if !has_shape => {
            let what = wrong_format("a LiteralProto", &input.start);
            Error::invalid(format!("{what} ({error})"))
        }
        _ => error,
    })
}

/// Refuses most files that are truncated or of another kind, however large, without reading them.
fn check_first_fields(input: &Input, has_shape: &mut bool) -> Result<()> {
    let (mut offset, len) = (0, input.len as usize);
    for _ in 0..FIELDS_CHECKED_FIRST {
        let remaining = len - offset;
        if remaining == 0 {
            return if *has_shape { Ok(()) } else { Err(no_shape()) };
        }
        let head = read_range(input, offset, remaining.min(FIELD_HEAD_BYTES))?;
        let Field { number, payload, .. } = Field::parse(&head, remaining)?;
        if number == SHAPE {
            decode_shape(&read_range(input, offset + payload.start, payload.len())?)?;
            *has_shape = true;
        }
        offset += payload.end;
    }
    Ok(())
}

fn read_range(input: &Input, offset: usize, len: usize) -> Result<Vec<u8>> {
    let mut bytes = zeroed_vec(len)?;
    input.read_at(offset as u64, &mut bytes).map(|()| bytes)
}

/// `declared` is what the enclosing tuple says this element is. The outermost shape is within the
/// limits, so holding each element to it bounds the recursion.
fn decode_literal(message: &[u8], declared: Option<&Shape>) -> Result<Literal> {
    let given = wire::count_messages(message, TUPLE_LITERALS)?;
    check_nesting(0, given)?;
    let mut shapes = wire::messages(message, SHAPE);
    let found = decode_shape(shapes.next().ok_or_else(no_shape)??)?;
    if shapes.next().is_some() {
        return Err(Error::invalid("the LiteralProto has two shapes, as if two were joined"));
    }
    if !found.is_static() {
        // Its values are padded to the bounds, and nothing in the message says which of them count.
        return Err(unsupported(format!(
            "a literal of the dynamic shape {found} is not supported"
        )));
    }
    // Sharing the declared shape saves memory for each element.
    let shape = declared.unwrap_or(&found);
    if *shape != found {
        return Err(found.wrong_kind(format_args!("a value of shape {shape}")));
    }
    let elements = shape.as_tuple().unwrap_or_default();
    if elements.len() != given {
        return Err(Error::invalid(format!(
            "{shape} takes {} tuple elements, but {given} were given",
            elements.len()
        )));
    }
    match shape {
        Shape::Array(array) => values::decode(array, message),
        Shape::Tuple(_) => {
            let pairs = wire::messages(message, TUPLE_LITERALS).zip(elements);
            let decoded = pairs.map(|(element, shape)| decode_literal(element?, Some(shape)));
            Literal::tuple(decoded.collect::<Result<Vec<_>>>()?)
        }
        Shape::Token => Ok(Literal::token()),
    }
}

fn no_shape() -> Error {
    Error::invalid("the LiteralProto has no shape")
}

fn put_field(message: &mut Vec<u8>, number: u32, payload: &[u8]) -> Result<()> {
    encode_key(number, WireType::LengthDelimited, message);
    encode_varint(payload.len() as u64, message);
    check_message_size(message.len() as u64 + payload.len() as u64)?;
    message.extend_from_slice(payload);
    Ok(())
}

fn check_message_size(bytes: u64) -> Result<()> {
    check_limit("the size of the protobuf message", bytes, MAX_PROTO_BYTES as u64)
}

#[cfg(test)]
mod tests {
    use crate::{LimitExceeded, Literal};

    // Not among the other tests, whose counting allocator would write every page of the zeros.
    #[test]
    fn a_value_that_cannot_fit_a_message_is_refused_from_its_shape() {
        let zeros = Literal::zeros(&"(f32[300000000], f64[150000000])".parse().unwrap()).unwrap();
        let error = super::encode(&zeros).unwrap_err();
        assert_eq!(error.detail::<LimitExceeded>().unwrap().found, 2_400_000_000);
    }
}
