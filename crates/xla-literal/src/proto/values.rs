//! An array's elements in a `LiteralProto`, which has a field for each element type.

use std::borrow::Cow;

use bytemuck::pod_read_unaligned;
use prost::encoding::{WireType, encode_varint, encoded_len_varint};

use super::{check_message_size, wire};
use crate::{ArrayShape, ElementType, Literal, Result, file::ByteOrder};

/// The number and type of the field. All but varints are little-endian elements, end to end.
pub(super) fn field_of(element_type: ElementType) -> (u32, WireType) {
    use ElementType as T;
    use WireType::{LengthDelimited as Bytes, SixtyFourBit, ThirtyTwoBit, Varint};
    match element_type {
        T::Pred => (2, Varint),
        T::U8 => (3, Bytes),
        T::S32 => (4, Varint),
        T::S64 => (5, Varint),
        T::U32 => (6, Varint),
        T::U64 => (7, Varint),
        T::F32 => (8, ThirtyTwoBit),
        T::F64 => (9, SixtyFourBit),
        T::F16 => (11, Bytes),
        T::C64 => (12, ThirtyTwoBit),
        T::Bf16 => (13, Bytes),
        T::S8 => (15, Bytes),
        T::U16 => (16, Bytes),
        T::S16 => (17, Bytes),
        T::C128 => (18, SixtyFourBit),
        T::F8E5M2 => (19, Bytes),
        T::F8E4M3Fn => (20, Bytes),
        T::F8E4M3B11Fnuz => (23, Bytes),
        T::F8E5M2Fnuz => (24, Bytes),
        T::F8E4M3Fnuz => (25, Bytes),
        T::F8E4M3 => (28, Bytes),
        T::F8E3M4 => (29, Bytes),
        T::F8E8M0Fnu => (33, Bytes),
    }
}

/// Counts the values in `message`, and only then takes memory for them.
pub(super) fn decode(shape: &ArrayShape, message: &[u8]) -> Result<Literal> {
    let element_type = shape.element_type();
    let (number, wire_type) = field_of(element_type);
    let (width, unit) = match wire_type {
        WireType::LengthDelimited => (1, "bytes"),
        _ => (element_type.word_size(), "values"),
    };
    let count = |payload: &[u8]| match wire_type {
        WireType::Varint => Ok(payload.iter().filter(|&&byte| byte < 0x80).count()),
        _ if payload.len().is_multiple_of(width) => Ok(payload.len() / width),
        _ => Err(wire::malformed()),
    };
    let payloads = || wire::payloads(message, number, wire_type);
    let found = payloads().map(|payload| count(payload?)).sum::<Result<usize>>()?;
    shape.check_length(shape.byte_size() / width, found, unit)?;

    let mut array = Literal::zeros(&shape.clone().into())?;
    let (bytes, mut filled) = (array.as_bytes_mut()?, 0);
    let mut put = |piece: &[u8]| {
        bytes[filled..][..piece.len()].copy_from_slice(piece);
        filled += piece.len();
    };
    for payload in payloads() {
        let mut payload = payload?;
        while wire_type == WireType::Varint && !payload.is_empty() {
            let value = wire::varint(&mut payload)?;
            match width {
                1 => put(&[u8::from(value != 0)]),
                4 => put(&(value as u32).to_le_bytes()),
                _ => put(&value.to_le_bytes()),
            }
        }
        put(payload);
    }
    ByteOrder::Little.convert(element_type, bytes);
    Ok(array)
}

/// The packed value of the field, from native-endian elements.
pub(super) fn encode(element_type: ElementType, bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    if field_of(element_type).1 != WireType::Varint {
        return Ok(ByteOrder::Little.encode(element_type, bytes));
    }
    let values = bytes.chunks_exact(element_type.byte_size()).map(|element| match element_type {
        ElementType::Pred => u64::from(element[0] != 0),
        ElementType::S32 => i64::from(pod_read_unaligned::<i32>(element)) as u64,
        ElementType::U32 => u64::from(pod_read_unaligned::<u32>(element)),
        _ => pod_read_unaligned(element),
    });
    let len = values.clone().map(encoded_len_varint).sum();
    check_message_size(len as u64)?;
    let mut packed = Vec::with_capacity(len);
    values.for_each(|value| encode_varint(value, &mut packed));
    Ok(packed.into())
}

/// The fewest bytes that an array of this shape encodes to.
pub(super) fn least_size(shape: &ArrayShape) -> u64 {
    match field_of(shape.element_type()) {
        (_, WireType::Varint) => shape.element_count() as u64,
        _ => shape.byte_size() as u64,
    }
}
