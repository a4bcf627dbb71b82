//! XLA's `LiteralProto` and `ShapeProto`, in protobuf's binary encoding.
//!
//! A literal keeps its layouts both ways, and encodes to the bytes that XLA gives.

mod messages;
mod shape;

use std::path::Path;

use messages::{LiteralCensus, LiteralProto, Values};
use prost::{Message, bytes::Bytes};
use shape::ShapeDecoder;

use crate::{
    ArrayShape, Error, Literal, ReadOptions, Result, Shape,
    error::check_limit,
    file::{ByteOrder, Input, read_file, write_file},
    literal::zeroed_vec,
    shape::check_nesting,
};

/// The longest protobuf message, in bytes. XLA has the same limit.
const MAX_PROTO_BYTES: usize = i32::MAX as usize;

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
    decode_literal(copy_message(bytes)?, None)
}

/// Encodes a `LiteralProto`.
///
/// # Errors
/// If the message would be longer than the [limit](crate#limits).
pub fn encode(literal: &Literal) -> Result<Vec<u8>> {
    let mut message =
        LiteralProto { shape: Some(shape::to_message(literal.shape())), ..LiteralProto::default() };
    match literal.shape() {
        Shape::Array(shape) => {
            let (element_type, bytes) = (shape.element_type(), literal.as_bytes()?);
            check_message_size(shape.element_count() as u64)?;
            match message.values(element_type) {
                Values::Numbers(numbers) => numbers.assign(bytes),
                Values::LittleEndian(string) => {
                    *string = ByteOrder::Little.encode(element_type, bytes).into_owned().into();
                }
            }
        }
        Shape::Tuple(_) => {
            let elements =
                literal.elements()?.iter().map(|element| encode(element).map(Bytes::from));
            message.tuple_literals = elements.collect::<Result<_>>()?;
        }
        Shape::Token => {}
    }
    check_message_size(message.encoded_len() as u64)?;
    Ok(message.encode_to_vec())
}

/// Decodes a `ShapeProto`.
///
/// # Errors
/// If the message is malformed, has no layout, or describes an invalid or unsupported shape.
pub fn decode_shape(bytes: &[u8]) -> Result<Shape> {
    ShapeDecoder::default().decode(copy_message(bytes)?, 0)
}

/// Encodes a `ShapeProto`.
pub fn encode_shape(shape: &Shape) -> Vec<u8> {
    shape::to_message(shape).encode_to_vec()
}

pub(crate) fn read_input(input: &Input) -> Result<Literal> {
    check_message_size(input.len)?;
    let mut bytes = zeroed_vec(input.len as usize)?;
    input.read_at(0, &mut bytes)?;
    decode_literal(bytes.into(), None)
}

/// `declared` is what the enclosing tuple says this element is. The outermost shape is within the
/// limits, so holding each element to it bounds the recursion.
fn decode_literal(bytes: Bytes, declared: Option<&Shape>) -> Result<Literal> {
    let census: LiteralCensus = parse(bytes.clone())?;
    let shapes = census.shape.map_or(0, |shape| shape.tuple_shapes.len());
    check_nesting(0, shapes.max(census.tuple_literals.len()))?;

    let mut message: LiteralProto = parse(bytes)?;
    let shape =
        message.shape.take().ok_or_else(|| Error::invalid("the LiteralProto has no shape"))?;
    let shape = ShapeDecoder::default().convert(shape, 0)?;
    if let Some(declared) = declared.filter(|&declared| *declared != shape) {
        return Err(shape.wrong_kind(format_args!("a value of shape {declared}")));
    }
    let elements = shape.as_tuple().unwrap_or_default();
    if elements.len() != message.tuple_literals.len() {
        return Err(Error::invalid(format!(
            "{shape} takes {} tuple elements, but {} were given",
            elements.len(),
            message.tuple_literals.len()
        )));
    }
    match &shape {
        Shape::Array(array) => decode_array(array, message.values(array.element_type())),
        Shape::Tuple(_) => {
            let pairs = message.tuple_literals.into_iter().zip(elements);
            let decoded = pairs.map(|(bytes, shape)| decode_literal(bytes, Some(shape)));
            Literal::tuple(decoded.collect::<Result<Vec<_>>>()?)
        }
        Shape::Token => Ok(Literal::token()),
    }
}

fn decode_array(shape: &ArrayShape, values: Values<'_>) -> Result<Literal> {
    let element_type = shape.element_type();
    match values {
        Values::Numbers(numbers) => {
            let (bytes, word) = (numbers.as_bytes(), element_type.word_size());
            shape.check_length(shape.byte_size() / word, bytes.len() / word, "values")?;
            Literal::from_bytes(shape.clone(), bytes)
        }
        Values::LittleEndian(bytes) => {
            let mut array = Literal::from_bytes(shape.clone(), bytes)?;
            ByteOrder::Little.convert(element_type, array.as_bytes_mut()?);
            Ok(array)
        }
    }
}

fn parse<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(|error| {
        // The library puts the path of fields, named after our own structs, before the cause.
        let text = error.to_string();
        let cause = text
            .split(": ")
            .skip(1)
            .skip_while(|part| part.contains('.'))
            .collect::<Vec<_>>()
            .join(": ");
        Error::invalid(format!("the protobuf message is truncated or malformed: {cause}"))
    })
}

/// One shared copy, which nested messages and byte strings then refer to.
fn copy_message(bytes: &[u8]) -> Result<Bytes> {
    check_message_size(bytes.len() as u64)?;
    let mut copy = zeroed_vec(bytes.len())?;
    copy.copy_from_slice(bytes);
    Ok(copy.into())
}

fn check_message_size(bytes: u64) -> Result<()> {
    check_limit("the size of the protobuf message", bytes, MAX_PROTO_BYTES as u64)
}
