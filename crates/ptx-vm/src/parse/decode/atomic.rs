//! `atom` and `red`.

use super::Decoder;
use super::float::{Floats, extremum};
use crate::bits::ones;
use crate::error::Parsed;
use crate::float::{Format, Rounder};
use crate::ir::{Access, AtomicFn, Op, Place, Space, Src};
use crate::types::Type;

impl Decoder<'_, '_> {
    pub(super) fn atomic(&mut self) -> Parsed<()> {
        let order = self.take("relaxed acquire release acq_rel");
        self.release(order);
        let count = self.vector_length();
        let space = self.space(if count == 1 { "global shared shared::cta" } else { "global" });
        let operation = self.one_of("and or xor cas exch add inc dec min max")?;
        let ty = self.ty(match (operation, count) {
            ("add", 2..) => "f16 f16x2 bf16 bf16x2 f32",
            ("min" | "max", 2..) => "f16 f16x2 bf16 bf16x2",
            (_, 2..) => return Err(self.unsupported()),
            ("cas", _) => "b16 b32 b64",
            ("and" | "or" | "xor" | "exch", _) => "b32 b64",
            ("add", _) => "u32 s32 u64 f16 f16x2 bf16 bf16x2 f32 f64",
            ("inc" | "dec", _) => "u32",
            _ => "u32 s32 u64 s64",
        })?;
        self.require(count * ty.bytes() <= 16)?;
        if ty.format().is_some_and(|format| format.bits() == 16) {
            self.one_of("noftz")?;
        }
        let operands = self.operands_before_cache_policy()?;
        let (dsts, rest) = match &operands[..] {
            [dst, rest @ ..] if self.opcode == "atom" => (Some(dst), rest),
            rest => (None, rest),
        };
        let (address, values, new) = match (rest, operation == "cas") {
            ([address, values], false) => (address, values, Src::ZERO),
            ([address, values, new], true) => (address, values, self.src(new, ty)?),
            _ => return Err(self.wrong_operand_count(operands.len())),
        };
        let values = self.sources(values, count, ty)?;
        let dsts = dsts.filter(|dsts| dsts.plain_name() != Some("_"));
        let dsts = dsts.map(|dsts| self.destinations(dsts, count, ty)).transpose()?;
        let access = if operation == "cas" { Access::CompareAndSwap } else { Access::Atomic };
        let first = self.place(address, space, ty.bytes(), access)?;

        // A vector is atomic element by element. Its destinations may be among its sources.
        let olds = match &dsts {
            Some(dsts) if count == 1 => dsts.clone(),
            _ => values.iter().map(|_| self.scratch(ty.bits)).collect(),
        };
        for (nth, (&dst, value)) in olds.iter().zip(values).enumerate() {
            let place =
                Place { offset: first.offset.wrapping_add((nth * first.size) as u64), ..first };
            self.emit(Op::Atomic { place, f: atomic_fn(operation, ty), dst, inputs: [value, new] });
        }
        for (dst, old) in dsts.filter(|_| count > 1).into_iter().flatten().zip(olds) {
            self.copy(dst, old.into());
        }
        Ok(())
    }
}

fn atomic_fn(operation: &str, ty: Type) -> AtomicFn {
    if let Some(floats) = Floats::of(ty) {
        if operation != "add" {
            let wants_min = operation == "min";
            return Box::new(move |old, [b, _], _| {
                floats.each_half([old, b], |both| extremum(floats.format, both, wants_min, false))
            });
        }
        let to = Rounder::nearest(floats.format);
        return Box::new(move |old, [b, _], space| {
            // The hardware's adder for global memory has no f32 subnormals.
            let flush = floats.format == Format::F32 && space == Space::Global;
            Floats { flush, ..floats }.apply([old, b], |[old, b]| to.fma(old, 1.0, b))
        });
    }
    match operation {
        "and" => Box::new(|old, [b, _], _| old & b),
        "or" => Box::new(|old, [b, _], _| old | b),
        "xor" => Box::new(|old, [b, _], _| old ^ b),
        "cas" => Box::new(|old, [expected, new], _| if old == expected { new } else { old }),
        "exch" => Box::new(|_, [b, _], _| b),
        "add" => Box::new(move |old, [b, _], _| old.wrapping_add(b) & ones(ty.bits)),
        "inc" => Box::new(|old, [top, _], _| if old >= top { 0 } else { old + 1 }),
        "dec" => Box::new(|old, [top, _], _| if old == 0 || old > top { top } else { old - 1 }),
        "min" => Box::new(move |old, [b, _], _| ty.integer(old).min(ty.integer(b)) as u64),
        _ => Box::new(move |old, [b, _], _| ty.integer(old).max(ty.integer(b)) as u64),
    }
}
