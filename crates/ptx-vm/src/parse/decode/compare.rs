//! Comparison and selection.

use super::float::{Floats, single};
use super::{Decoder, VALUES};
use crate::bits::ones;
use crate::error::Parsed;
use crate::float::Rounder;
use crate::ir::{Law, Reg, Src};
use crate::types::{Class, Type};

const COMPARABLE: &str = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f16 f16x2 bf16 bf16x2 f32 f64";

// A comparison is the set of outcomes for which it holds.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

#[inline(always)]
fn holds<T: PartialOrd>(outcomes: u8, a: T, b: T) -> u64 {
    let (less, equal, greater) = (a < b, a == b, a > b);
    let when = |outcome: u8, found: bool| found & (outcomes & outcome != 0);
    let ordered = when(LESS, less) | when(EQUAL, equal) | when(GREATER, greater);
    u64::from(ordered | when(UNORDERED, !(less | equal | greater)))
}

impl Decoder<'_, '_> {
    fn outcomes(&mut self, ty: Type) -> Parsed<u8> {
        let name = self.one_of(match ty.class {
            Class::Bits => "eq ne",
            Class::Signed => "eq ne lt le gt ge",
            Class::Unsigned => "eq ne lt le gt ge lo ls hi hs",
            _ => "eq ne lt le gt ge equ neu ltu leu gtu geu num nan",
        })?;
        let ordered = match &name[..2] {
            "eq" => EQUAL,
            "ne" => LESS | GREATER,
            "lt" | "lo" => LESS,
            "le" | "ls" => LESS | EQUAL,
            "gt" | "hi" => GREATER,
            "ge" | "hs" => GREATER | EQUAL,
            "nu" => LESS | EQUAL | GREATER,
            _ => UNORDERED,
        };
        Ok(if name.ends_with('u') { ordered | UNORDERED } else { ordered })
    }

    /// Writes 0 or 1 to `dst`. For a pair, bit 16 has the outcome of the upper halves.
    fn test(&mut self, dst: Reg, sources: [Src; 2], ty: Type, outcomes: u8, flush: bool) {
        // Flipping the sign bit makes signed numbers sort as unsigned ones.
        let flip = u64::from(ty.is_signed()) << (ty.bits - 1);
        match Floats::of(ty).map(|floats| Floats { flush, ..floats }) {
            Some(_) if ty == Type::F32 => self.compute(dst, sources, move |[a, b]| {
                holds(outcomes, single(a, flush), single(b, flush))
            }),
            Some(floats) => self.compute(dst, sources, move |[a, b]| {
                let half = |a, b| holds(outcomes, floats.input(a), floats.input(b));
                half(a, b) | if ty.is_pair() { half(a >> 16, b >> 16) << 16 } else { 0 }
            }),
            None if ty.bits == 64 => {
                self.obeying(Law::Comparison(ty))
                    .compute(dst, sources, move |[a, b]| holds(outcomes, a ^ flip, b ^ flip))
            }
            None => self.obeying(Law::Comparison(ty)).compute(dst, sources, move |[a, b]| {
                holds(outcomes, a as u32 ^ flip as u32, b as u32 ^ flip as u32)
            }),
        }
    }

    pub(super) fn compare(&mut self) -> Parsed<()> {
        let result = match self.opcode {
            "set" => self.ty("u16 s16 u32 s32 f16 f16x2 bf16 bf16x2 f32")?,
            _ => Type::PRED,
        };
        let ty = self.ty(COMPARABLE)?;
        self.require(if ty.is_pair() {
            result.bits != 16 && result != Type::F32
        } else {
            !result.is_pair()
        })?;
        let (outcomes, logic) = (self.outcomes(ty)?, self.take("and or xor"));
        let flush = ty.format().is_some() && ty.bits != 64 && self.flag("ftz");
        let operands = self.operand_list()?;
        let (dst, a, b, with) = match (&operands[..], logic) {
            ([dst, a, b], None) => (dst, a, b, Src::ZERO),
            ([dst, a, b, with], Some(_)) => (dst, a, b, self.src(with, Type::PRED)?),
            _ => return Err(self.wrong_operand_count(operands.len())),
        };
        let sources = [self.src(a, ty)?, self.src(b, ty)?];
        let (first, second) = match result {
            Type::PRED => self.dst_and_predicate(dst, result)?,
            _ => (self.dst(dst, result)?, None),
        };
        if result == Type::PRED && logic.is_none() && second.is_none() {
            self.test(first, sources, ty, outcomes, flush);
            return Ok(());
        }

        let both = self.scratch(32);
        self.test(both, sources, ty, outcomes, flush);
        let combine: fn(u64, u64) -> u64 = match logic {
            Some("and") => |a, b| a & b,
            Some("xor") => |a, b| a ^ b,
            _ => |a, b| a | b,
        };
        self.compute(both, [both.into(), with], move |[test, with]| {
            let other = if ty.is_pair() { test >> 16 } else { test ^ 1 };
            combine(test & 1, with) | combine(other, with) << 16
        });
        let truth = match result.format() {
            Some(format) => Rounder::nearest(format).convert(1.0),
            None => ones(if ty.is_pair() { result.bits.min(16) } else { result.bits }),
        };
        let used = if ty.is_pair() { 0x1_0001 } else { 1 };
        let mut writes = vec![(first, 0)];
        writes.extend(second.map(|second| (second, 16)));
        // The guard must not change until the last op.
        writes.sort_by_key(|&(dst, _)| self.guard.is_some_and(|guard| guard.predicate == dst));
        for (dst, shift) in writes {
            self.compute(dst, [both.into()], move |[both]| (both >> shift & used) * truth);
        }
        Ok(())
    }

    pub(super) fn select(&mut self) -> Parsed<()> {
        let ty = self.ty(VALUES)?;
        if self.opcode == "selp" {
            return self
                .obeying(Law::Index)
                .map(ty, [ty, ty, Type::PRED], |[a, b, first]| if first != 0 { a } else { b });
        }
        let chooser = self.ty("s32 f32")?;
        let floats = Floats::of(chooser).map(|floats| Floats { flush: self.flag("ftz"), ..floats });
        self.map(ty, [ty, ty, chooser], move |[a, b, c]| {
            if floats.map_or(c as i32 >= 0, |floats| floats.input(c) >= 0.0) { a } else { b }
        })
    }

    pub(super) fn classify(&mut self) -> Parsed<()> {
        let floats = self.floats("f32 f64")?;
        self.require(!floats.flush)?;
        // PTX counts zero as normal.
        let test: fn(f64, bool) -> bool =
            match self.one_of("finite infinite number notanumber normal subnormal")? {
                "finite" => |value, _| value.is_finite(),
                "infinite" => |value, _| value.is_infinite(),
                "number" => |value, _| !value.is_nan(),
                "notanumber" => |value, _| value.is_nan(),
                "normal" => |value, subnormal| value.is_finite() && !subnormal,
                _ => |_, subnormal| subnormal,
            };
        self.map(Type::PRED, [floats.ty], move |[a]| {
            test(floats.input(a), floats.format.flush(a) != a).into()
        })
    }
}
