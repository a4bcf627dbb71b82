//! Unpacks a fatbin. Its PTX is preferred, since only that can run without stand-ins.

use std::borrow::Cow;
use std::io::Read;

use super::{Rejection, invalid, number};
use crate::code::Code;

pub const FATBIN_MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
/// Starts the structure that nvcc embeds in programs. Its second word points at the fatbin.
pub const WRAPPER_MAGIC: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();
pub const FATBIN_HEADER: usize = 16;

const PTX: usize = 1;
const CUBIN: usize = 2;
const LZ4: usize = 0x2000;
const ZSTD: usize = 0x8000;
const LARGEST_UNPACKED: usize = 1 << 30;
/// No byte of an LZ4 block stands for more than this many.
const LZ4_RATIO: usize = 255;

struct Member<'a> {
    sort: usize,
    architecture: usize,
    flags: usize,
    packed_len: usize,
    unpacked_len: usize,
    payload: &'a [u8],
}

pub fn fatbin_len(header: &[u8]) -> Option<usize> {
    number(header, 6, 2)?.checked_add(number(header, 8, 8)?)
}

pub enum Contents<'a> {
    Ptx(Cow<'a, [u8]>),
    Cubin(Cow<'a, [u8]>),
}

pub fn unpack(bytes: &[u8]) -> Result<Contents<'_>, Rejection> {
    let members = members(bytes).ok_or_else(|| invalid("the fatbin is cut short"))?;
    let usable = members.iter().filter(|member| [PTX, CUBIN].contains(&member.sort));
    // The oldest architecture's code uses the fewest instructions that the interpreter lacks.
    let member =
        usable.min_by_key(|member| (member.sort, member.architecture)).ok_or_else(|| {
            Rejection {
                code: Code::NO_BINARY_FOR_GPU,
                reason: "the fatbin holds neither PTX nor a cubin".to_owned(),
            }
        })?;
    let contents = member.unpack().ok_or_else(|| invalid("the fatbin does not decompress"))?;
    Ok(if member.sort == PTX { Contents::Ptx(contents) } else { Contents::Cubin(contents) })
}

fn members(bytes: &[u8]) -> Option<Vec<Member<'_>>> {
    let mut rest = bytes.get(number(bytes, 6, 2)?..fatbin_len(bytes)?)?;
    let mut members = Vec::new();
    while !rest.is_empty() {
        let (header, after) = rest.split_at_checked(number(rest, 4, 4)?)?;
        let payload;
        (payload, rest) = after.split_at_checked(number(header, 8, 8)?)?;
        members.push(Member {
            sort: number(header, 0, 2)?,
            packed_len: number(header, 16, 4)?,
            architecture: number(header, 28, 4)?,
            flags: number(header, 40, 8)?,
            unpacked_len: number(header, 56, 8)?,
            payload,
        });
    }
    Some(members)
}

impl<'a> Member<'a> {
    fn unpack(&self) -> Option<Cow<'a, [u8]>> {
        if self.flags & (LZ4 | ZSTD) == 0 {
            return Some(self.payload.into());
        }
        let packed = self.payload.get(..self.packed_len)?;
        let len = Some(self.unpacked_len).filter(|&len| len <= LARGEST_UNPACKED)?;
        if self.flags & LZ4 != 0 {
            // The whole length is allocated up front, so it must be one that the block can have.
            let len = Some(len).filter(|&len| len / LZ4_RATIO <= packed.len())?;
            return lz4_flex::block::decompress(packed, len).ok().map(Cow::from);
        }
        let mut contents = Vec::new();
        let decoder = ruzstd::decoding::StreamingDecoder::new(packed).ok()?;
        decoder.take(len as u64).read_to_end(&mut contents).ok()?;
        Some(contents.into())
    }
}
