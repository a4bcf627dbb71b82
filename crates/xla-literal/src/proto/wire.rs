//! Walks the fields of a protobuf message in place.
//!
//! Decoding into structs would take memory for every repeated field before its length could be
//! held to the shape or to a limit.

use std::{iter, ops::Range};

use prost::encoding::{WireType, decode_key, decode_varint};

use crate::{Error, Result};

/// A key, and then a length or a number, fit in this many bytes.
pub(super) const FIELD_HEAD_BYTES: usize = 20;

pub(super) struct Field {
    pub number: u32,
    wire_type: WireType,
    /// Where the value is, from the start of the field. It has no length in front.
    pub payload: Range<usize>,
}

impl Field {
    /// Parses the field that `head` starts, with `remaining` bytes from there to the message's end.
    pub fn parse(head: &[u8], remaining: usize) -> Result<Self> {
        let mut rest = head;
        let (number, wire_type) = decode_key(&mut rest).map_err(|_| malformed())?;
        let len = match wire_type {
            WireType::Varint => rest.iter().take_while(|&&byte| byte >= 0x80).count() as u64 + 1,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::LengthDelimited => varint(&mut rest)?,
            WireType::StartGroup | WireType::EndGroup => return Err(malformed()),
        };
        let start = head.len() - rest.len();
        if len > (remaining - start) as u64 {
            return Err(malformed());
        }
        Ok(Self { number, wire_type, payload: start..start + len as usize })
    }
}

/// The value of each field of this number, which has `wire_type` or is a packed run of such values.
pub(super) fn payloads(
    mut message: &[u8],
    number: u32,
    wire_type: WireType,
) -> impl Iterator<Item = Result<&[u8]>> {
    let mut next = move || {
        while !message.is_empty() {
            // Taken, so that the walk ends after an error.
            let rest = std::mem::take(&mut message);
            let field = Field::parse(rest, rest.len())?;
            message = &rest[field.payload.end..];
            if field.number == number {
                let fits = [wire_type, WireType::LengthDelimited].contains(&field.wire_type);
                return if fits { Ok(Some(&rest[field.payload])) } else { Err(malformed()) };
            }
        }
        Ok(None)
    };
    iter::from_fn(move || next().transpose())
}

/// The messages nested under this number.
pub(super) fn messages(message: &[u8], number: u32) -> impl Iterator<Item = Result<&[u8]>> {
    payloads(message, number, WireType::LengthDelimited)
}

pub(super) fn count_messages(message: &[u8], number: u32) -> Result<usize> {
    messages(message, number).map(|nested| nested.map(|_| 1)).sum()
}

pub(super) fn varint(bytes: &mut &[u8]) -> Result<u64> {
    decode_varint(bytes).map_err(|_| malformed())
}

pub(super) fn malformed() -> Error {
    Error::invalid("the protobuf message is truncated or malformed")
}
