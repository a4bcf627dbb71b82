//! `mov`, which also packs and unpacks.

use super::Decoder;
use crate::bits::ones;
use crate::error::Parsed;
use crate::ir::{Reg, Src};
use crate::parse::operand::Operand;
use crate::types::{Class, Type};

const MOVABLE: &str = "pred b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64";

impl<'a> Decoder<'_, 'a> {
    pub(super) fn mov(&mut self) -> Parsed<()> {
        if self.flag("b128") {
            return self.move_128_bits();
        }
        let (count, ty) = (self.vector_length(), self.ty(MOVABLE)?);
        let [to, from] = self.operands()?;
        if count == 1 {
            return self.move_scalar(&to, &from, ty);
        }
        let (values, dsts) = (self.sources(&from, count, ty)?, self.destinations(&to, count, ty)?);
        // The two vectors may have registers in common.
        let saved: Vec<_> = values.iter().map(|_| self.scratch(ty.bits)).collect();
        saved.iter().zip(values).for_each(|(&saved, value)| self.copy(saved, value));
        dsts.into_iter().zip(saved).for_each(|(dst, saved)| self.copy(dst, saved.into()));
        Ok(())
    }

    /// A 128-bit register is a vector of two, so this moves each half.
    fn move_128_bits(&mut self) -> Parsed<()> {
        let [to, from] = self.operands()?.map(|operand| match operand {
            Operand::Vector(parts) if parts.len() == 4 => {
                parts.chunks(2).map(|pair| Operand::Vector(pair.to_vec())).collect()
            }
            Operand::Vector(parts) => parts,
            _ => Vec::new(),
        });
        if to.len() != 2 || from.len() != 2 {
            return Err(self.malformed("`mov.b128` needs 128 bits on each side"));
        }
        to.iter().zip(&from).try_for_each(|(to, from)| self.move_scalar(to, from, Type::B64))
    }

    fn move_scalar(&mut self, to: &Operand<'a>, from: &Operand<'a>, ty: Type) -> Parsed<()> {
        let part = |decoder: &Self, parts: usize| {
            let bits = ty.bits / parts.max(1) as u32;
            decoder.require(ty.class == Class::Bits && matches!(parts, 2 | 4) && bits >= 8)?;
            Ok(Type { bits, ..ty })
        };
        match (to, from) {
            (Operand::Vector(parts), whole) => {
                let (part, whole) = (part(self, parts.len())?, self.src(whole, ty)?);
                for (nth, dst) in (0..).zip(self.destinations(to, parts.len(), part)?) {
                    self.extract(dst, whole, ty.bits, nth * part.bits, part);
                }
            }
            (whole, Operand::Vector(parts)) => {
                let (part, dst) = (part(self, parts.len())?, self.dst(whole, ty)?);
                let parts = self.sources(from, parts.len(), part)?;
                self.pack(dst, &parts, part.bits);
            }
            _ => {
                let (src, dst) = (self.src(from, ty)?, self.dst(to, ty)?);
                self.copy(dst, src);
            }
        }
        Ok(())
    }

    /// Writes the number of type `ty` that starts at bit `at` of `whole`, which has `bits` bits.
    pub(super) fn extract(&mut self, dst: Reg, whole: Src, bits: u32, at: u32, ty: Type) {
        let extend = ty.extender();
        if bits <= 32 && !ty.is_signed() {
            let mask = ones(ty.bits) as u32;
            self.compute(dst, [whole], move |[whole]| (whole as u32 >> at & mask).into());
        } else {
            self.compute(dst, [whole], move |[whole]| extend(whole >> at));
        }
    }

    /// Writes the low `bits` bits of two or four parts side by side, the first lowest.
    pub(super) fn pack(&mut self, dst: Reg, parts: &[Src], bits: u32) {
        let mask = ones(bits);
        match *parts {
            [low, high] if bits <= 16 => self.compute(dst, [low, high], move |[low, high]| {
                ((high as u32) << bits | (low & mask) as u32).into()
            }),
            [low, high] => {
                self.compute(dst, [low, high], move |[low, high]| high << bits | low & mask)
            }
            _ => self.compute(dst, std::array::from_fn(|nth| parts[nth]), move |[a, b, c, d]| {
                ((d << bits | c & mask) << bits | b & mask) << bits | a & mask
            }),
        }
    }
}
