//! Logic, shifts and bit fields.

use super::{Decoder, WORDS};
use crate::bits::{ones, sign_extend};
use crate::error::Parsed;
use crate::ir::{Law, Src};
use crate::types::Type;

const B32: Type = Type::B32;
const NOT_FOUND: u64 = u32::MAX as u64;

impl Decoder<'_, '_> {
    pub(super) fn logic(&mut self) -> Parsed<()> {
        let ty = self.ty("pred b16 b32 b64")?;
        self.obeying(if self.opcode == "not" { Law::SUM } else { Law::Index });
        match self.opcode {
            "and" => self.map(ty, [ty; 2], |[a, b]| a & b),
            "or" => self.map(ty, [ty; 2], |[a, b]| a | b),
            "xor" => self.map(ty, [ty; 2], |[a, b]| a ^ b),
            "not" => self.map(ty, [ty], |[a]| !a),
            _ => self.map(ty, [ty], |[a]| u64::from(a == 0)),
        }
    }

    pub(super) fn lookup_logic(&mut self) -> Parsed<()> {
        self.ty("b32")?;
        let logic = self.take("and or");
        let operands = self.operand_list()?;
        let (dsts, sources, with) = match (&operands[..], logic) {
            ([dsts, a, b, c, table], None) => (dsts, [a, b, c, table], Src::ZERO),
            ([dsts, a, b, c, table, with], Some(_)) => {
                (dsts, [a, b, c, table], self.src(with, Type::PRED)?)
            }
            _ => return Err(self.wrong_operand_count(operands.len())),
        };
        let [a, b, c, table] = sources.map(|source| self.src(source, B32));
        let (dst, predicate) = self.dst_and_predicate(dsts, B32)?;
        self.require(predicate.is_some() == logic.is_some())?;
        self.compute(dst, [a?, b?, c?, table?], |[a, b, c, table]| {
            let choose = |by: u64, clear: u32, set: u32| clear ^ (clear ^ set) & by as u32;
            let entry = |row: u32| (table as u32 >> row & 1).wrapping_neg();
            let by_c = |row| choose(c, entry(row), entry(row + 1));
            choose(a, choose(b, by_c(0), by_c(2)), choose(b, by_c(4), by_c(6))).into()
        });
        if let Some(predicate) = predicate {
            let needed = if logic == Some("and") { 2 } else { 1 };
            self.compute_rare(predicate, [dst.into(), with], move |[result, with]| {
                (u64::from(result != 0) + with >= needed).into()
            });
        }
        Ok(())
    }

    pub(super) fn shift(&mut self) -> Parsed<()> {
        if self.opcode == "shl" {
            let ty = self.ty("b16 b32 b64")?;
            self.obeying(Law::Shift);
            return match ty.bits {
                64 => self.map(ty, [ty, B32], |[a, by]| a.unbounded_shl(by as u32)),
                _ => self.map(ty, [ty, B32], |[a, by]| (a as u32).unbounded_shl(by as u32).into()),
            };
        }
        let ty = self.ty("b16 b32 b64 u16 u32 u64 s16 s32 s64")?;
        self.obeying(Law::Index);
        // Shifts of 32-bit words fill a vector with twice as many threads.
        match (ty.is_signed(), ty.bits) {
            (true, 32) => {
                self.map(ty, [ty, B32], |[a, by]| (a as i32 >> (by as u32).min(31)) as u64)
            }
            (true, bits) => {
                self.map(ty, [ty, B32], move |[a, by]| (sign_extend(a, bits) >> by.min(63)) as u64)
            }
            (false, 64) => self.map(ty, [ty, B32], |[a, by]| a.unbounded_shr(by as u32)),
            (false, _) => {
                self.map(ty, [ty, B32], |[a, by]| (a as u32).unbounded_shr(by as u32).into())
            }
        }
    }

    /// How `.clamp` or `.wrap` treats a count of bits.
    fn count_mode(&mut self) -> Parsed<impl Fn(u64) -> u32 + use<>> {
        let clamp = self.one_of("clamp wrap")? == "clamp";
        Ok(move |count: u64| if clamp { count.min(32) } else { count % 32 } as u32)
    }

    pub(super) fn funnel_shift(&mut self) -> Parsed<()> {
        let (left, count) = (self.one_of("l r")? == "l", self.count_mode()?);
        self.ty("b32")?;
        self.map(B32, [B32; 3], move |[low, high, by]| {
            (high << 32 | low) >> if left { 32 - count(by) } else { count(by) }
        })
    }

    pub(super) fn bit_scan(&mut self) -> Parsed<()> {
        let ty = self.ty(if self.opcode == "bfind" { WORDS } else { "b32 b64" })?;
        let unused = 64 - ty.bits;
        match self.opcode {
            "popc" => self.map(B32, [ty], |[a]| a.count_ones().into()),
            "clz" => self.map(B32, [ty], move |[a]| (a.leading_zeros() - unused).into()),
            "brev" => self.map(ty, [ty], move |[a]| a.reverse_bits() >> unused),
            _ => {
                let as_shift = self.flag("shiftamt");
                self.map_rare(B32, [ty], move |[a]| {
                    let unlike_sign = if ty.integer(a) < 0 { !ty.extend(a) } else { a };
                    let position = |top| if as_shift { ty.bits - 1 - top } else { top };
                    unlike_sign.checked_ilog2().map_or(NOT_FOUND, |top| position(top).into())
                })
            }
        }
    }

    pub(super) fn find_nth_set(&mut self) -> Parsed<()> {
        self.ty("b32")?;
        self.map_rare(B32, [B32; 3], |[mask, base, offset]| {
            let (base, offset) = (base % 32, offset as i32);
            let is_set = |bit: &u64| mask >> bit & 1 != 0;
            let nth = (offset.unsigned_abs() as usize).saturating_sub(1);
            let found = match offset {
                0 => Some(base).filter(is_set),
                1.. => (base..32).filter(is_set).nth(nth),
                _ => (0..=base).rev().filter(is_set).nth(nth),
            };
            found.unwrap_or(NOT_FOUND)
        })
    }

    pub(super) fn extract_field(&mut self) -> Parsed<()> {
        let ty = self.ty(WORDS)?;
        self.obeying(Law::Index).map(ty, [ty, B32, B32], move |[a, start, len]| match len & 0xff {
            0 => 0,
            len => {
                let shifted = ty.integer(a) >> (start & 0xff).min(64);
                Type { bits: len.min(64) as u32, ..ty }.extend(shifted as u64)
            }
        })
    }

    pub(super) fn insert_field(&mut self) -> Parsed<()> {
        let ty = self.ty("b32 b64")?;
        self.obeying(Law::Index).map(ty, [ty, ty, B32, B32], |[field, into, start, len]| {
            let start = start as u32 & 0xff;
            let mask = ones(len as u32 & 0xff).unbounded_shl(start);
            into & !mask | field.unbounded_shl(start) & mask
        })
    }

    pub(super) fn mask_or_extend(&mut self) -> Parsed<()> {
        let count = self.count_mode()?;
        if self.opcode == "bmsk" {
            self.ty("b32")?;
            return self
                .map_rare(B32, [B32; 2], move |[start, len]| ones(count(len)) << count(start));
        }
        let ty = self.ty("u32 s32")?;
        self.map_rare(ty, [ty, B32], move |[a, len]| match count(len) {
            0 => 0,
            bits => Type { bits, ..ty }.extend(a),
        })
    }

    pub(super) fn permute(&mut self) -> Parsed<()> {
        self.ty("b32")?;
        // A mode is four fixed selectors, of which the last operand picks one.
        let selectors: Option<[u64; 4]> =
            self.take("f4e b4e rc8 ecl ecr rc16").map(|mode| match mode {
                "f4e" => [0x3210, 0x4321, 0x5432, 0x6543],
                "b4e" => [0x5670, 0x6701, 0x7012, 0x0123],
                "rc8" => [0x0000, 0x1111, 0x2222, 0x3333],
                "ecl" => [0x3210, 0x3211, 0x3222, 0x3333],
                "ecr" => [0x0000, 0x1110, 0x2210, 0x3210],
                _ => [0x1010, 0x3232, 0x1010, 0x3232],
            });
        let (dst, [a, b, mut selector]) = self.signature(B32, [B32; 3])?;
        if let Some(selectors) = selectors {
            let chosen = self.scratch(32);
            self.compute_rare(chosen, [selector], move |[c]| selectors[c as usize % 4]);
            selector = chosen.into();
        }
        self.compute(dst, [a, b, selector], |[a, b, selector]| {
            let pick = |position: u32| {
                let nibble = selector as u32 >> (4 * position);
                let byte = if nibble & 4 == 0 { a } else { b } as u32 >> (nibble % 4 * 8) & 0xff;
                (if nibble & 8 == 0 { byte } else { (byte >> 7) * 0xff }) << (8 * position)
            };
            (pick(0) | pick(1) | pick(2) | pick(3)).into()
        });
        Ok(())
    }
}
