//! Floating-point arithmetic.

use super::{Decoder, FLOATS};
use crate::bits::ones;
use crate::error::Parsed;
use crate::float::{Format, Rounder, Rounding, f32_bits};
use crate::types::Type;

/// A float type, with the modifiers that adjust its inputs and results.
#[derive(Clone, Copy)]
pub struct Floats {
    pub ty: Type,
    pub format: Format,
    pub flush: bool,
    /// Clamp to 0..=1.
    pub saturate: bool,
    pub relu: bool,
}

impl Floats {
    pub fn of(ty: Type) -> Option<Self> {
        Some(Self { ty, format: ty.format()?, flush: false, saturate: false, relu: false })
    }

    /// The value of the low float in `bits`.
    #[inline]
    pub fn input(self, bits: u64) -> f64 {
        self.format.decode(if self.flush { self.format.flush(bits) } else { bits })
    }

    #[inline]
    pub fn output(self, bits: u64) -> u64 {
        let format = self.format;
        let bits = if self.flush { format.flush(bits) } else { bits };
        if !self.saturate && !self.relu {
            return bits;
        }
        match format.decode(bits) {
            value if value.is_nan() && !self.saturate => bits,
            value if value > 1.0 && self.saturate => Rounder::nearest(format).convert(1.0),
            value if value > 0.0 => bits,
            _ => 0,
        }
    }

    /// Applies `f` to a scalar, or to each half of a pair.
    #[inline]
    pub fn apply<const N: usize>(self, sources: [u64; N], f: impl Fn([f64; N]) -> u64) -> u64 {
        let half =
            |shift: u32| self.output(f(sources.map(|bits| self.input(bits >> shift)))) << shift;
        (0..=u32::from(self.ty.is_pair())).fold(0, |packed, nth| packed | half(16 * nth))
    }
}

/// Rounds the way that the hardware's seeds for f64 division and roots do: to the top 32 bits.
fn upper_word(bits: u64) -> u64 {
    bits & !ones(32)
}

#[inline]
fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

impl Decoder<'_, '_> {
    /// Takes a type from `list`, and any `.ftz`.
    pub(super) fn floats(&mut self, list: &str) -> Parsed<Floats> {
        let floats = Floats::of(self.ty(list)?).ok_or_else(|| self.unsupported())?;
        Ok(Floats { flush: self.flag("ftz"), ..floats })
    }

    pub(super) fn rounding(&mut self) -> Option<Rounding> {
        self.take("rn rz rm rp").map(|name| match name {
            "rn" => Rounding::Nearest,
            "rz" => Rounding::Zero,
            "rm" => Rounding::Down,
            _ => Rounding::Up,
        })
    }

    fn map_floats<const N: usize>(
        &mut self,
        floats: Floats,
        f: impl Fn([f64; N]) -> u64 + Send + Sync + 'static,
    ) -> Parsed<()> {
        self.map(floats.ty, [floats.ty; N], move |sources| floats.apply(sources, &f))
    }

    pub(super) fn float_arithmetic(&mut self) -> Parsed<()> {
        let mut floats = self.floats(FLOATS)?;
        let (ty, format, fused) = (floats.ty, floats.format, matches!(self.opcode, "fma" | "mad"));
        floats.saturate = format != Format::F64 && self.flag("sat");
        floats.relu = fused && format.bits() == 16 && self.flag("relu");
        let rounding = self.rounding();
        self.require((rounding.is_some() || !fused) && !(floats.flush && format == Format::F64))?;
        let to = Rounder { format, rounding: rounding.unwrap_or(Rounding::Nearest) };

        let native = to.rounding == Rounding::Nearest && !floats.flush && !floats.saturate;
        let double = f64::from_bits;
        match (self.opcode, native.then_some(format)) {
            ("add", Some(Format::F32)) => {
                self.map(ty, [ty; 2], |[a, b]| f32_bits(single(a) + single(b)))
            }
            ("sub", Some(Format::F32)) => {
                self.map(ty, [ty; 2], |[a, b]| f32_bits(single(a) - single(b)))
            }
            ("mul", Some(Format::F32)) => {
                self.map(ty, [ty; 2], |[a, b]| f32_bits(single(a) * single(b)))
            }
            (_, Some(Format::F32)) => {
                self.map(ty, [ty; 3], |[a, b, c]| f32_bits(single(a).mul_add(single(b), single(c))))
            }
            ("add", Some(Format::F64)) => {
                self.map(ty, [ty; 2], move |[a, b]| (double(a) + double(b)).to_bits())
            }
            ("sub", Some(Format::F64)) => {
                self.map(ty, [ty; 2], move |[a, b]| (double(a) - double(b)).to_bits())
            }
            ("mul", Some(Format::F64)) => {
                self.map(ty, [ty; 2], move |[a, b]| (double(a) * double(b)).to_bits())
            }
            (_, Some(Format::F64)) => self.map(ty, [ty; 3], move |[a, b, c]| {
                double(a).mul_add(double(b), double(c)).to_bits()
            }),
            ("add", _) => self.map_floats(floats, move |[a, b]| to.add(a, b)),
            ("sub", _) => self.map_floats(floats, move |[a, b]| to.add(a, -b)),
            ("mul", _) => self.map_floats(floats, move |[a, b]| to.mul(a, b)),
            _ => self.map_floats(floats, move |[a, b, c]| to.fma(a, b, c)),
        }
    }

    pub(super) fn float_quotient_or_root(&mut self) -> Parsed<()> {
        let floats = self.floats("f32 f64")?;
        let format = floats.format;
        let approximation = self.take(if self.opcode == "div" { "approx full" } else { "approx" });
        if format == Format::F64 && (approximation.is_some() || floats.flush) {
            self.require(self.opcode == "rcp" && approximation.is_some() && floats.flush)?;
            return self.double_seed(floats, f64::recip);
        }
        let rounding =
            if approximation.is_some() { Some(Rounding::Nearest) } else { self.rounding() };
        let to = Rounder { format, rounding: rounding.ok_or_else(|| self.unsupported())? };
        // An f64 has more than twice the digits of an f32, so rounding through it changes nothing.
        match (self.opcode, to.rounding == Rounding::Nearest) {
            ("div", _) if approximation == Some("approx") => {
                self.map_floats(floats, move |[a, b]| {
                    // The hardware multiplies by a reciprocal, which underflows for so large a divisor.
                    let huge = b.abs() > f64::from(f32::MIN_POSITIVE).recip();
                    to.convert(if huge { a * 0f64.copysign(b) } else { a / b })
                })
            }
            ("div", true) => self.map_floats(floats, move |[a, b]| to.convert(a / b)),
            ("div", false) => self.map_floats(floats, move |[a, b]| to.div(a, b)),
            ("rcp", true) => self.map_floats(floats, move |[a]| to.convert(a.recip())),
            ("rcp", false) => self.map_floats(floats, move |[a]| to.div(1.0, a)),
            (_, true) => self.map_floats(floats, move |[a]| to.convert(a.sqrt())),
            (_, false) => self.map_floats(floats, move |[a]| to.sqrt(a)),
        }
    }

    fn double_seed(&mut self, floats: Floats, f: fn(f64) -> f64) -> Parsed<()> {
        self.map(floats.ty, [floats.ty], move |[a]| match f(floats.input(upper_word(a))) {
            result if result.is_nan() => upper_word(u64::MAX >> 1),
            result => upper_word(floats.output(result.to_bits())),
        })
    }

    pub(super) fn transcendental(&mut self) -> Parsed<()> {
        let (types, f): (_, fn(f64) -> f64) = match self.opcode {
            "rsqrt" => ("f32 f64", |a| a.sqrt().recip()),
            "sin" => ("f32", libm::sin),
            "cos" => ("f32", libm::cos),
            "lg2" => ("f32", libm::log2),
            "ex2" => ("f16 f16x2 bf16 bf16x2 f32", libm::exp2),
            _ => ("f16 f16x2 bf16 bf16x2 f32", libm::tanh),
        };
        self.one_of("approx")?;
        let floats = self.floats(types)?;
        if floats.format == Format::F64 && floats.flush {
            return self.double_seed(floats, f);
        }
        self.map_floats(floats, move |[a]| Rounder::nearest(floats.format).convert(f(a)))
    }

    pub(super) fn float_min_max(&mut self) -> Parsed<()> {
        let floats = self.floats(FLOATS)?;
        let (keeps_nan, wants_min) = (self.flag("NaN"), self.opcode == "min");
        let operands = self.operand_list()?;
        let (dst, first, rest) = match &operands[..] {
            [dst, first, rest @ ..] if matches!(rest.len(), 1 | 2) => (dst, first, rest),
            _ => return Err(self.wrong_operand_count(operands.len())),
        };
        let pick = move |[a, b]: [f64; 2]| {
            Rounder::nearest(floats.format).convert(match (a.is_nan(), b.is_nan()) {
                (false, false) if a.total_cmp(&b).is_lt() == wants_min => a,
                (false, false) => b,
                _ if keeps_nan => f64::NAN,
                (true, _) => b,
                (false, true) => a,
            })
        };
        let mut best = self.src(first, floats.ty)?;
        for (nth, operand) in rest.iter().enumerate() {
            let other = self.src(operand, floats.ty)?;
            let into = if nth + 1 == rest.len() {
                self.dst(dst, floats.ty)?
            } else {
                self.scratch(floats.ty.bits)
            };
            self.compute(into, [best, other], move |sources| floats.apply(sources, pick));
            best = into.into();
        }
        Ok(())
    }

    pub(super) fn float_sign(&mut self) -> Parsed<()> {
        let floats = self.floats(FLOATS)?;
        let (ty, sign, negate) = (floats.ty, floats.format.sign(), self.opcode == "neg");
        let scalar = move |a: u64| floats.output(if negate { a ^ sign } else { a & !sign });
        if ty.is_pair() {
            self.map(ty, [ty], move |[a]| scalar(a >> 16) << 16 | scalar(a & 0xffff))
        } else {
            self.map(ty, [ty], move |[a]| scalar(a))
        }
    }

    pub(super) fn copysign(&mut self) -> Parsed<()> {
        let ty = self.ty("f32 f64")?;
        let sign = 1 << (ty.bits - 1);
        self.map(ty, [ty; 2], move |[from, to]| from & sign | to & !sign)
    }
}
