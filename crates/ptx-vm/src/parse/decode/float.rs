//! Floating-point arithmetic.

use super::{Decoder, FLOATS};
use crate::bits::ones;
use crate::error::Parsed;
use crate::float::{Format, Rounder, Rounding, f32_bits, from_bf16, from_f16};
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
        Some(Self::new(ty, ty.format()?))
    }

    pub fn new(ty: Type, format: Format) -> Self {
        Self { ty, format, flush: false, saturate: false, relu: false }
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
        self.each_half(sources, |bits| self.output(f(bits.map(|bits| self.input(bits)))))
    }

    /// The same, for an `f` that works on bits.
    #[inline]
    pub fn each_half<const N: usize>(self, sources: [u64; N], f: impl Fn([u64; N]) -> u64) -> u64 {
        let mask = ones(self.format.bits());
        let half = |shift: u32| f(sources.map(|bits| bits >> shift & mask)) << shift;
        (0..=u32::from(self.ty.is_pair())).fold(0, |packed, nth| packed | half(16 * nth))
    }
}

/// Rounds the way that the hardware's seeds for f64 division and roots do: to the top 32 bits.
fn upper_word(bits: u64) -> u64 {
    bits & !ones(32)
}

/// An f32 operand or result as the CPU's own type, in which loops vectorize.
#[inline(always)]
pub fn single(bits: u64, flush: bool) -> f32 {
    let (bits, exponent) = (bits as u32, f32::INFINITY.to_bits());
    f32::from_bits(if flush & (bits & exponent == 0) { bits & 1 << 31 } else { bits })
}

/// The lesser or the greater, where -0 is less than +0. A NaN counts only if `keeps_nan`.
#[inline(always)]
pub fn extremum(format: Format, [a, b]: [u64; 2], wants_min: bool, keeps_nan: bool) -> u64 {
    let sign = format.sign();
    let is_nan = |bits: u64| bits & (sign - 1) > format.infinity();
    let rank = |bits: u64| if bits & sign == 0 { bits | sign } else { !bits & (sign - 1) };
    let first = is_nan(b) | !is_nan(a) & ((rank(a) < rank(b)) == wants_min);
    let gives_nan = is_nan(a) & is_nan(b) | keeps_nan & (is_nan(a) | is_nan(b));
    if gives_nan {
        format.nan()
    } else if first {
        a
    } else {
        b
    }
}

/// `fma.rn` on floats of 16 bits, alone or in pairs. All is inlined, so that its loop vectorizes.
fn half_fma<const IS_BF16: bool, const IS_PAIR: bool>() -> impl Fn([u64; 3]) -> u64 {
    #[inline(always)]
    fn one<const IS_BF16: bool>(a: u64, b: u64, c: u64) -> u64 {
        let (format, [a, b, c]) = match IS_BF16 {
            true => (Format::Bf16, [from_bf16(a), from_bf16(b), from_bf16(c)]),
            false => (Format::F16, [from_f16(a), from_f16(b), from_f16(c)]),
        };
        format.nearest_fma(a.into(), b.into(), c.into())
    }
    #[inline(always)]
    |[a, b, c]| {
        let high = if IS_PAIR { one::<IS_BF16>(a >> 16, b >> 16, c >> 16) } else { 0 };
        high << 16 | one::<IS_BF16>(a, b, c)
    }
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
        self.map_rare(floats.ty, [floats.ty; N], move |sources| floats.apply(sources, &f))
    }

    /// Finishes an f32 instruction that rounds to nearest, as the CPU does.
    fn map_singles<const N: usize>(
        &mut self,
        flush: bool,
        f: impl Fn([f32; N]) -> f32 + Send + Sync + 'static,
    ) -> Parsed<()> {
        let apply = move |sources: [u64; N], flush| {
            let mut operands = [0.0; N];
            for nth in 0..N {
                operands[nth] = single(sources[nth], flush);
            }
            single(f32_bits(f(operands)), flush).to_bits().into()
        };
        let types = [Type::F32; N];
        if flush {
            self.map(Type::F32, types, move |sources| apply(sources, true))
        } else {
            self.map(Type::F32, types, move |sources| apply(sources, false))
        }
    }

    pub(super) fn float_arithmetic(&mut self) -> Parsed<()> {
        let mut floats = self.floats(FLOATS)?;
        let (ty, format, fused) = (floats.ty, floats.format, matches!(self.opcode, "fma" | "mad"));
        floats.saturate = format != Format::F64 && self.flag("sat");
        floats.relu = fused && format.bits() == 16 && self.flag("relu");
        let rounding = self.rounding();
        self.require((rounding.is_some() || !fused) && !(floats.flush && format == Format::F64))?;
        let to = Rounder { format, rounding: rounding.unwrap_or(Rounding::Nearest) };

        let native = to.rounding == Rounding::Nearest && !floats.saturate;
        let double = f64::from_bits;
        match (self.opcode, native.then_some(format)) {
            ("add", Some(Format::F32)) => self.map_singles(floats.flush, |[a, b]| a + b),
            ("sub", Some(Format::F32)) => self.map_singles(floats.flush, |[a, b]| a - b),
            ("mul", Some(Format::F32)) => self.map_singles(floats.flush, |[a, b]| a * b),
            (_, Some(Format::F32)) => self.map_singles(floats.flush, |[a, b, c]| a.mul_add(b, c)),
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
            _ => self.as_fma(floats, to),
        }
    }

    /// Finishes a sum or a product as an `fma` with one constant operand.
    fn as_fma(&mut self, floats: Floats, to: Rounder) -> Parsed<()> {
        let ty = floats.ty;
        let constant = |decoder: &mut Self, value: f64| {
            decoder.parser.constant(floats.each_half([], |[]| to.convert(value)))
        };
        let (dst, sources) = if matches!(self.opcode, "fma" | "mad") {
            self.signature(ty, [ty; 3])?
        } else {
            let (dst, [a, b]) = self.signature(ty, [ty; 2])?;
            // The zero whose addition changes no sign.
            let zero = if to.rounding == Rounding::Down { 0.0 } else { -0.0 };
            let sources = match self.opcode {
                "add" => [b, constant(self, 1.0), a],
                "sub" => [b, constant(self, -1.0), a],
                _ => [a, b, constant(self, zero)],
            };
            (dst, sources)
        };
        let is_plain =
            to.rounding == Rounding::Nearest && !(floats.flush || floats.saturate || floats.relu);
        match (is_plain.then_some(to.format), ty.is_pair()) {
            (Some(Format::F16), false) => self.compute(dst, sources, half_fma::<false, false>()),
            (Some(Format::F16), true) => self.compute(dst, sources, half_fma::<false, true>()),
            (Some(Format::Bf16), false) => self.compute(dst, sources, half_fma::<true, false>()),
            (Some(Format::Bf16), true) => self.compute(dst, sources, half_fma::<true, true>()),
            _ => self.compute_rare(dst, sources, move |sources| {
                floats.apply(sources, |[a, b, c]| to.fma(a, b, c))
            }),
        }
        Ok(())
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
        let is_single = format == Format::F32;
        match (self.opcode, to.rounding == Rounding::Nearest) {
            ("div", _) if approximation == Some("approx") => {
                self.map_singles(floats.flush, |[a, b]| {
                    // The hardware multiplies by a reciprocal, which underflows for so large a divisor.
                    if b.abs() > f32::MIN_POSITIVE.recip() { a * 0f32.copysign(b) } else { a / b }
                })
            }
            ("div", true) if is_single => self.map_singles(floats.flush, |[a, b]| a / b),
            ("rcp", true) if is_single => self.map_singles(floats.flush, |[a]| a.recip()),
            ("sqrt", true) if is_single => self.map_singles(floats.flush, |[a]| a.sqrt()),
            ("div", true) => self.map_floats(floats, move |[a, b]| to.convert(a / b)),
            ("div", false) => self.map_floats(floats, move |[a, b]| to.div(a, b)),
            ("rcp", true) => self.map_floats(floats, move |[a]| to.convert(a.recip())),
            ("rcp", false) => self.map_floats(floats, move |[a]| to.div(1.0, a)),
            (_, true) => self.map_floats(floats, move |[a]| to.convert(a.sqrt())),
            (_, false) => self.map_floats(floats, move |[a]| to.sqrt(a)),
        }
    }

    fn double_seed(&mut self, floats: Floats, f: fn(f64) -> f64) -> Parsed<()> {
        self.map_rare(floats.ty, [floats.ty], move |[a]| match f(floats.input(upper_word(a))) {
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
        let xors_signs = self.flag("xorsign");
        if xors_signs {
            self.one_of("abs")?;
        }
        let operands = self.operand_list()?;
        let (dst, first, rest) = match &operands[..] {
            [dst, first, rest @ ..] if matches!(rest.len(), 1 | 2) => (dst, first, rest),
            _ => return Err(self.wrong_operand_count(operands.len())),
        };
        let (format, flush) = (floats.format, floats.flush);
        let mut best = self.src(first, floats.ty)?;
        for (nth, operand) in rest.iter().enumerate() {
            let other = self.src(operand, floats.ty)?;
            let into = if nth + 1 == rest.len() {
                self.dst(dst, floats.ty)?
            } else {
                self.scratch(floats.ty.bits)
            };
            if format == Format::F32 && !xors_signs {
                self.compute(into, [best, other], move |[a, b]| {
                    let operand = |bits| single(bits, flush).to_bits().into();
                    extremum(Format::F32, [operand(a), operand(b)], wants_min, keeps_nan)
                });
            } else {
                let sign = if xors_signs { format.sign() } else { 0 };
                self.compute_rare(into, [best, other], move |sources| {
                    floats.each_half(sources, |[a, b]| {
                        let operands = [a, b].map(|it| floats.output(it) & !sign);
                        let result = extremum(format, operands, wants_min, keeps_nan);
                        if result == format.nan() { result } else { result | (a ^ b) & sign }
                    })
                });
            }
            best = into.into();
        }
        Ok(())
    }

    pub(super) fn float_sign(&mut self) -> Parsed<()> {
        let floats = self.floats(FLOATS)?;
        let (ty, sign, negate) = (floats.ty, floats.format.sign(), self.opcode == "neg");
        let scalar = move |a: u64| floats.output(if negate { a ^ sign } else { a & !sign });
        if !floats.flush {
            let signs = if ty.is_pair() { sign << 16 | sign } else { sign };
            let (keep, flip) = if negate { (u64::MAX, signs) } else { (!signs, 0) };
            self.map(ty, [ty], move |[a]| a & keep ^ flip)
        } else {
            self.map(ty, [ty], move |[a]| floats.each_half([a], |[a]| scalar(a)))
        }
    }

    pub(super) fn copysign(&mut self) -> Parsed<()> {
        let ty = self.ty("f32 f64")?;
        let sign = 1 << (ty.bits - 1);
        self.map(ty, [ty; 2], move |[from, to]| from & sign | to & !sign)
    }
}
