//! Parses the JSON header of a safetensors file as it is read.
//!
//! The format's own library first builds a tree of the whole header, which takes over 20 times its size.

use std::{
    cell::Cell,
    fmt,
    io::{self, BufReader, Read, Seek, SeekFrom},
    ops::Range,
};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, Visitor};

use super::{LENGTH_BYTES, METADATA_KEY, check_header_size, element_type_of};
use crate::{
    ArrayShape, Error, Result,
    error::limit_exceeded,
    file::{Format, Input, Metadata, check_holds, in_member, one_line, wrong_format},
    limits::MAX_DESCRIPTION_BYTES,
    shape::check_rank,
};

#[derive(Default)]
pub(super) struct Header {
    /// In the order of their data, which they cover exactly.
    pub entries: Vec<Entry>,
    pub metadata: Metadata,
    pub data_offset: u64,
}

pub(super) struct Entry {
    pub name: String,
    /// An error if the dtype has no element type.
    pub shape: Result<ArrayShape>,
    pub data: Range<u64>,
}

/// A tensor as the JSON describes it.
#[derive(serde::Deserialize)]
#[serde(expecting = "a tensor's dtype, shape and data_offsets")]
struct Description {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
}

impl Header {
    pub fn read(input: &Input) -> Result<Self> {
        let (Some(Format::Safetensors), Some(&length)) =
            (Format::of(&input.start), input.start.first_chunk())
        else {
            return Err(wrong_format("a safetensors file", &input.start));
        };
        let length = u64::from_le_bytes(length);
        check_holds("the safetensors header", length, input.len - LENGTH_BYTES as u64)?;
        check_header_size(length)?;
        let mut file = &input.file;
        file.seek(SeekFrom::Start(LENGTH_BYTES as u64))?;

        let mut header = parse(BufReader::new(file.take(length)))?;
        header.data_offset = LENGTH_BYTES as u64 + length;
        header.entries.shrink_to_fit();
        header.entries.sort_unstable_by_key(|entry| (entry.data.start, entry.data.end));
        header.check_covers(input.len - header.data_offset)?;
        Ok(header)
    }

    fn check_covers(&self, present: u64) -> Result<()> {
        let mut end = 0;
        for Entry { name, data, .. } in &self.entries {
            if data.start != end {
                let cause = format_args!("its offset is {}, where {end} comes next", data.start);
                return Err(in_member(name, invalid_header(cause)));
            }
            end = data.end;
        }
        check_holds("the tensors' data", end, present)?;
        if end < present {
            return Err(Error::invalid(format!("{} bytes follow the last tensor", present - end)));
        }
        Ok(())
    }
}

fn invalid_header(cause: impl fmt::Display) -> Error {
    Error::invalid(format_args!("invalid safetensors header: {cause}"))
}

fn parse(text: impl Read) -> Result<Header> {
    let allowance = Cell::new(Some(MAX_DESCRIPTION_BYTES));
    let mut json = serde_json::Deserializer::from_reader(Limited { text, allowance: &allowance });
    let mut visitor = HeaderVisitor {
        allowance: &allowance,
        header: Header::default(),
        name: None,
        refusal: None,
    };
    let Err(error) = json.deserialize_map(&mut visitor).and_then(|()| json.end()) else {
        return Ok(visitor.header);
    };
    let error = match visitor.refusal {
        Some(refusal) => refusal,
        None if allowance.get().is_none() => limit_exceeded(
            "the size of its type, dimensions and offsets so far",
            MAX_DESCRIPTION_BYTES + 1,
            MAX_DESCRIPTION_BYTES,
        ),
        None if error.is_io() => io::Error::from(error).into(),
        None => invalid_header(one_line(&error)),
    };
    Err(match visitor.name {
        Some(name) => in_member(&name, error),
        None => error,
    })
}

/// Stops the parser inside a value that is too long, before it has taken memory for all of it.
struct Limited<'a, R> {
    text: R,
    /// How many more bytes may be read, not counting blanks. `None` once that was too few.
    allowance: &'a Cell<Option<u64>>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.text.read(buffer)?;
        let used = buffer[..len].trim_ascii().len() as u64;
        self.allowance.update(|left| left?.checked_sub(used));
        self.allowance.get().map(|_| len).ok_or(io::ErrorKind::InvalidData.into())
    }
}

struct HeaderVisitor<'a> {
    allowance: &'a Cell<Option<u64>>,
    header: Header,
    /// The tensor that is being parsed.
    name: Option<String>,
    /// Why the visitor stopped the parser, whose own errors are only text.
    refusal: Option<Error>,
}

impl HeaderVisitor<'_> {
    /// Names and metadata are kept, so they may be as long as the header.
    fn lift_limit(&self) {
        self.allowance.set(Some(u64::MAX));
    }

    fn add(&mut self, Description { dtype, shape: dims, data_offsets }: Description) -> Result<()> {
        check_rank(dims.len())?;
        let (start, end) = data_offsets;
        let len = end
            .checked_sub(start)
            .ok_or_else(|| invalid_header(format_args!("its offsets {start} and {end} descend")))?;
        let shape = match element_type_of(&dtype) {
            Ok(element_type) => Ok(ArrayShape::new(element_type, &dims)?),
            Err(unsupported) => Err(unsupported),
        };
        if let Ok(shape) = &shape {
            shape.check_bytes(len.try_into().unwrap_or(usize::MAX)).map_err(invalid_header)?;
        }
        let name = self.name.take().unwrap_or_default();
        self.header.entries.push(Entry { name, shape, data: start..end });
        Ok(())
    }
}

impl<'de> Visitor<'de> for &mut HeaderVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        loop {
            self.lift_limit();
            let Some(name) = map.next_key::<String>()? else { return Ok(()) };
            self.allowance.set(Some(MAX_DESCRIPTION_BYTES));
            if name == METADATA_KEY {
                map.next_value_seed(MetadataVisitor(self))?;
                continue;
            }
            self.name = Some(name);
            if let Err(refusal) = self.add(map.next_value()?) {
                return Err(de::Error::custom(self.refusal.insert(refusal)));
            }
        }
    }
}

struct MetadataVisitor<'a, 'b>(&'a mut HeaderVisitor<'b>);

impl<'de> DeserializeSeed<'de> for MetadataVisitor<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for MetadataVisitor<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("metadata, which is a map of strings")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        self.0.lift_limit();
        while let Some((key, value)) = map.next_entry::<String, String>()? {
            self.0.header.metadata.push(&key, &value);
        }
        Ok(())
    }
}
