//! The forms of `cvt` for types that no other scalar instruction has.

use super::Decoder;
use super::float::Floats;
use crate::bits::ones;
use crate::error::Parsed;
use crate::float::{Format, Rounder, Rounding};
use crate::ir::Src;
use crate::types::{Class, Type};

pub const FP8_PAIRS: &str = "e4m3x2 e5m2x2";

impl Decoder<'_, '_> {
    /// Takes the modifiers that clamp a result, and gives the whole conversion of one value.
    fn narrowing(&mut self, to: Rounder) -> impl Fn(f64) -> u64 + Copy + use<> {
        let floats = Floats { relu: self.flag("relu"), ..Floats::new(Type::B32, to.format) };
        let is_finite = self.flag("satfinite");
        move |value| {
            floats.output(if is_finite { to.convert_finite(value) } else { to.convert(value) })
        }
    }

    pub(super) fn convert_to_tf32(&mut self) -> Parsed<()> {
        let rounding = match self.one_of("rna rn rz")? {
            "rna" => Rounding::NearestAway,
            "rn" => Rounding::Nearest,
            _ => Rounding::Zero,
        };
        let narrow = self.narrowing(Rounder { format: Format::Tf32, rounding });
        let from = self.ty("f32")?;
        self.map_rare(Type::B32, [from], move |[a]| {
            narrow(Format::F32.decode(a)) << Format::TF32_PADDING
        })
    }

    pub(super) fn convert_fp8(&mut self) -> Parsed<()> {
        self.one_of("rn")?;
        let types = [self.take("e4m3x2 e5m2x2 f16x2"), self.take("e4m3x2 e5m2x2 f16x2 f32")];
        let fp8 = |name| if name == "e4m3x2" { Format::E4m3 } else { Format::E5m2 };
        let (to, from) = match types {
            [Some("f16x2"), Some(from @ ("e4m3x2" | "e5m2x2"))] => (Format::F16, fp8(from)),
            [Some(to), Some("f16x2")] => (fp8(to), Format::F16),
            [Some(to), Some("f32")] => (fp8(to), Format::F32),
            _ => return Err(self.unsupported()),
        };
        self.require(self.modifiers.contains(&"satfinite") == (to != Format::F16))?;
        let narrow = self.narrowing(Rounder::nearest(to));
        let both =
            move |high, low| narrow(from.decode(high)) << to.bits() | narrow(from.decode(low));
        let pair = |format: Format| Type { bits: 2 * format.bits(), ..Type::B32 };
        match from {
            Format::F32 => {
                self.map_rare(pair(to), [Type::F32; 2], move |[high, low]| both(high, low))
            }
            _ => self.map_rare(pair(to), [pair(from)], move |[a]| both(a >> from.bits(), a)),
        }
    }

    /// `cvt.pack`, which shifts two saturated integers into a word.
    pub(super) fn convert_and_pack(&mut self) -> Parsed<()> {
        self.one_of("sat")?;
        let (letter, width) = self.one_of("u2 s2 u4 s4 u8 s8 u16 s16")?.split_at(1);
        let class = if letter == "s" { Class::Signed } else { Class::Unsigned };
        let (to, from) = (Type { class, bits: width.parse().unwrap_or(16) }, self.ty("s32")?);
        let (dst, sources) = if to.bits == 16 {
            let (dst, [a, b]) = self.signature(Type::B32, [from; 2])?;
            (dst, [a, b, Src::ZERO])
        } else {
            self.ty("b32")?;
            self.signature(Type::B32, [from; 3])?
        };
        let field = move |value| to.saturate(from.integer(value)) & ones(to.bits);
        self.compute_rare(dst, sources, move |[a, b, c]| {
            (c << to.bits | field(a)) << to.bits | field(b)
        });
        Ok(())
    }
}
