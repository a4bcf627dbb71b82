//! `cvt`.

use super::Decoder;
use super::float::Floats;
use super::operands::Fit;
use crate::error::Parsed;
use crate::float::{Format, Rounder, Rounding, f32_bits, from_bf16, from_f16};
use crate::ir::{Law, Reg, Src};
use crate::types::Type;

const SOURCES: &str = "u8 u16 u32 u64 s8 s16 s32 s64 f16 bf16 f32 f64";
const RESULTS: &str = "u8 u16 u32 u64 s8 s16 s32 s64 f16 bf16 f32 f64 f16x2 bf16x2";

/// Rounds two `f32`s to a pair of 16-bit floats. All is inlined, so that its loop vectorizes.
fn nearest_halves<const IS_BF16: bool>() -> impl Fn([u64; 2]) -> u64 {
    #[inline(always)]
    |[high, low]| {
        let format = if IS_BF16 { Format::Bf16 } else { Format::F16 };
        let (high, low) = (f32::from_bits(high as u32), f32::from_bits(low as u32));
        format.nearest(high.into()) << 16 | format.nearest(low.into())
    }
}

impl Decoder<'_, '_> {
    pub(super) fn convert(&mut self) -> Parsed<()> {
        let (to, from) = (self.ty(RESULTS)?, self.ty(SOURCES)?);
        let saturate = self.flag("sat");
        // `.ftz` touches only the side that is an f32.
        let flush = (to == Type::F32 || from == Type::F32) && self.flag("ftz");
        let floats =
            |ty| Floats::of(ty).map(|floats| Floats { flush: flush && ty == Type::F32, ..floats });
        let output = floats(to).map(|floats| Floats { saturate, ..floats });
        self.require(!to.is_pair() || from == Type::F32)?;
        match (output, floats(from)) {
            (None, None) if saturate => {
                self.conversion(to, from, move |a| to.saturate(from.integer(a)))
            }
            (None, None) => {
                let (read, write) = (from.extender(), to.extender());
                let (dst, src) = self.conversion_operands(to, from)?;
                let sum = Law::Sum { extends: (to.bits > from.bits).then_some(from) };
                let law = if dst.bits == to.bits { sum } else { Law::Index };
                self.obeying(law).compute(dst, [src], move |[a]| write(read(a)));
                Ok(())
            }
            (Some(output), None) => {
                let rounding = self.rounding().ok_or_else(|| self.unsupported())?;
                if to == Type::F32 && from.bits <= 32 && rounding == Rounding::Nearest && !saturate
                {
                    let read = from.extender();
                    return match from.is_signed() {
                        true => self.conversion(to, from, move |a| f32_bits(read(a) as i32 as f32)),
                        false => {
                            self.conversion(to, from, move |a| f32_bits(read(a) as u32 as f32))
                        }
                    };
                }
                let rounder = Rounder { format: output.format, rounding };
                self.conversion(to, from, move |a| {
                    output.output(rounder.convert_integer(from.integer(a)))
                })
            }
            (None, Some(input)) => {
                let whole = self.integral_rounding().ok_or_else(|| self.unsupported())?;
                let wide = input.format == Format::F64 || to.bits == 64;
                let for_nan = to.extend(u64::from(wide) << (to.bits - 1));
                self.conversion(to, from, move |a| match input.input(a) {
                    value if value.is_nan() => for_nan,
                    value => to.saturate(whole(value) as i128),
                })
            }
            (Some(output), Some(input)) => self.between_floats(output, input),
        }
    }

    fn integral_rounding(&mut self) -> Option<fn(f64) -> f64> {
        self.take("rni rzi rmi rpi").map(|name| match name {
            "rni" => f64::round_ties_even,
            "rzi" => f64::trunc,
            "rmi" => f64::floor,
            _ => f64::ceil,
        })
    }

    fn between_floats(&mut self, mut output: Floats, input: Floats) -> Parsed<()> {
        let format = output.format;
        let same = format == input.format;
        let whole = if same { self.integral_rounding() } else { None };
        let rounding = if same { None } else { self.rounding() };
        self.require(rounding.is_some() || format.bits() >= input.format.bits())?;
        let narrow = format.bits() == 16 && input.format == Format::F32;
        output.relu = narrow && self.flag("relu");
        let finite = narrow && self.flag("satfinite");
        if format == Format::F32 && !output.flush && !output.saturate {
            // Every weight of a half-precision model passes through one of these.
            match input.format {
                Format::F16 => {
                    return self.conversion(output.ty, input.ty, |a| f32_bits(from_f16(a)));
                }
                Format::Bf16 => {
                    return self.conversion(output.ty, input.ty, |a| f32_bits(from_bf16(a)));
                }
                _ => {}
            }
        }
        let rounder = Rounder { format, rounding: rounding.unwrap_or(Rounding::Nearest) };
        let is_plain = !(input.flush || output.saturate || output.relu || finite);
        if narrow && is_plain && rounder.rounding == Rounding::Nearest {
            let (dst, sources) = if output.ty.is_pair() {
                self.signature(output.ty, [input.ty; 2])?
            } else {
                let (dst, low) = self.conversion_operands(output.ty, input.ty)?;
                (dst, [Src::ZERO, low])
            };
            match format {
                Format::Bf16 => self.compute(dst, sources, nearest_halves::<true>()),
                _ => self.compute(dst, sources, nearest_halves::<false>()),
            }
            return Ok(());
        }
        let scalar = move |a| {
            let value = input.input(a);
            let value = whole.map_or(value, |whole| whole(value));
            output.output(if finite {
                rounder.convert_finite(value)
            } else {
                rounder.convert(value)
            })
        };
        if output.ty.is_pair() {
            self.map_rare(output.ty, [input.ty; 2], move |[high, low]| {
                scalar(high) << 16 | scalar(low)
            })
        } else {
            self.conversion(output.ty, input.ty, scalar)
        }
    }

    fn conversion(
        &mut self,
        to: Type,
        from: Type,
        f: impl Fn(u64) -> u64 + Send + Sync + 'static,
    ) -> Parsed<()> {
        let (dst, src) = self.conversion_operands(to, from)?;
        self.compute(dst, [src], move |[a]| f(a));
        Ok(())
    }

    fn conversion_operands(&mut self, to: Type, from: Type) -> Parsed<(Reg, Src)> {
        let [dst, src] = self.operands()?;
        let src = self.src_with(&src, from, Fit::OrWider)?;
        Ok((self.dst_with(&dst, to, Fit::OrWider)?, src))
    }
}
