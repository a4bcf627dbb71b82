//! Moves, addresses, loads, stores and atomics.

use super::Decoder;
use super::float::Floats;
use super::operands::Fit;
use crate::bits::ones;
use crate::error::Parsed;
use crate::float::{Format, Rounder};
use crate::ir::{Access, AtomicFn, Law, Op, Place, Reg, Space, Src, window};
use crate::parse::Symbol;
use crate::parse::lexer::Literal;
use crate::parse::operand::Operand;
use crate::types::{Class, Type};

const MOVABLE: &str = "pred b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64";
const STORABLE: &str = "b8 b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64";
pub const SCOPES: &str = "cta cluster gpu sys";
const CACHE_HINTS: &str = "ca cg cs lu cv nc wb wt L1::evict_normal L1::evict_unchanged \
    L1::evict_first L1::evict_last L1::no_allocate L2::evict_normal L2::evict_first L2::evict_last \
    L2::64B L2::128B L2::256B";

impl<'a> Decoder<'_, 'a> {
    pub(super) fn mov(&mut self) -> Parsed<()> {
        let ty = self.ty(MOVABLE)?;
        let part = |decoder: &Self, parts: usize| {
            let bits = ty.bits / parts.max(1) as u32;
            decoder.require(ty.class == Class::Bits && matches!(parts, 2 | 4) && bits >= 8)?;
            Ok(Type { bits, ..ty })
        };
        match self.operands()? {
            [Operand::Vector(parts), whole] => {
                let (part, whole) = (part(self, parts.len())?, self.src(&whole, ty)?);
                for (nth, operand) in (0..).zip(&parts) {
                    let dst = self.dst(operand, part)?;
                    self.extract(dst, whole, ty.bits, nth * part.bits, part);
                }
            }
            [whole, Operand::Vector(parts)] => {
                let (part, dst) = (part(self, parts.len())?, self.dst(&whole, ty)?);
                let parts = parts.iter().map(|operand| self.src(operand, part));
                let parts = parts.collect::<Parsed<Vec<_>>>()?;
                self.pack(dst, &parts, part.bits);
            }
            [dst, src] => {
                let (src, dst) = (self.src(&src, ty)?, self.dst(&dst, ty)?);
                self.copy(dst, src);
            }
        }
        Ok(())
    }

    /// Writes the number of type `ty` that starts at bit `at` of `whole`, which has `bits` bits.
    fn extract(&mut self, dst: Reg, whole: Src, bits: u32, at: u32, ty: Type) {
        let extend = ty.extender();
        if bits <= 32 && !ty.is_signed() {
            let mask = ones(ty.bits) as u32;
            self.compute(dst, [whole], move |[whole]| (whole as u32 >> at & mask).into());
        } else {
            self.compute(dst, [whole], move |[whole]| extend(whole >> at));
        }
    }

    /// Writes the low `bits` bits of two or four parts side by side, the first lowest.
    fn pack(&mut self, dst: Reg, parts: &[Src], bits: u32) {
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

    fn space(&mut self, list: &str) -> Space {
        match self.take(list) {
            None => Space::Generic,
            Some("global" | "const") => Space::Global,
            Some("shared" | "shared::cta") => Space::Shared,
            Some("local") => Space::Local,
            Some(_) => Space::Param,
        }
    }

    pub(super) fn generic_address(&mut self) -> Parsed<()> {
        // Constant memory lies among the global addresses, so no test can tell it apart.
        self.require(self.opcode == "cvta" || !self.modifiers.contains(&"const"))?;
        let base = match self.space("global const shared shared::cta local param param::entry") {
            Space::Generic => return Err(self.unsupported()),
            Space::Global => 0,
            Space::Shared => window::SHARED,
            Space::Local => window::LOCAL,
            Space::Param => window::PARAM,
        };
        if self.opcode == "isspacep" {
            return self.map(Type::PRED, [Type::B64], move |[address]| {
                u64::from(if base == 0 {
                    address < window::FIRST
                } else {
                    window::of(address) == base
                })
            });
        }
        let addend = if self.flag("to") { base.wrapping_neg() } else { base };
        let ty = self.ty("u64")?;
        self.obeying(Law::SUM).map(ty, [ty], move |[address]| address.wrapping_add(addend))
    }

    fn place(
        &mut self,
        operand: &Operand<'a>,
        space: Space,
        size: usize,
        access: Access,
    ) -> Parsed<Place> {
        let (space, base, offset, address_mask) = self.address(operand, space)?;
        Ok(Place { space, base, offset, address_mask, size, access })
    }

    pub(super) fn load_or_store(&mut self) -> Parsed<()> {
        let stores = self.opcode == "st";
        self.require(!stores || !self.modifiers.contains(&"const"))?;
        let space =
            self.space("global const shared shared::cta local param param::entry param::func");
        let order = self.take("weak volatile relaxed acquire release");
        let access =
            if matches!(order, None | Some("weak")) { Access::Plain } else { Access::Atomic };
        self.release(order);
        self.take("mmio");
        while self.flag(CACHE_HINTS) {}
        let count = match self.take("v2 v4 v8") {
            None => 1,
            Some("v2") => 2,
            Some("v4") => 4,
            Some(_) => 8,
        };
        let ty = self.ty(STORABLE)?;
        self.require(count * ty.bytes() <= crate::limits::ACCESS_BYTES)?;

        let [first, second] = self.operands()?;
        let (address, data) = if stores { (first, second) } else { (second, first) };
        let elements = match &data {
            Operand::Vector(elements) => elements,
            scalar => std::slice::from_ref(scalar),
        };
        if elements.len() != count {
            let message =
                format!("`{}` moves {count} values, not {}", self.spelling(), elements.len());
            return Err(self.malformed(message));
        }
        if let (true, Operand::Address { base: Some(name), .. }) = (stores, &address)
            && let Symbol::KernelParam(_) = self.symbol(name)?
        {
            return Err(self.malformed(format!("the kernel parameter `{name}` is read-only")));
        }
        let place = self.place(&address, space, count * ty.bytes(), access)?;
        if stores {
            let values = elements.iter().map(|element| self.src_with(element, ty, Fit::OrWider));
            let values = values.collect::<Parsed<Vec<_>>>()?;
            self.store(place, &values, ty);
        } else {
            let dsts = elements.iter().map(|element| self.dst_with(element, ty, Fit::OrWider));
            let dsts = dsts.collect::<Parsed<Vec<_>>>()?;
            self.load(place, &dsts, ty);
        }
        Ok(())
    }

    /// Ops move whole words, so smaller elements of a vector are packed first.
    fn store(&mut self, place: Place, values: &[Src], ty: Type) {
        let word = |parts: &[Src]| match *parts {
            [whole] => whole,
            _ => {
                let word = self.scratch(32);
                self.pack(word, parts, ty.bits);
                word.into()
            }
        };
        let values = values.chunks(4usize.div_ceil(ty.bytes())).map(word).collect();
        self.emit(Op::Store { place, values });
    }

    /// Ops move whole words and extend them with zeros, so anything else takes further ops.
    fn load(&mut self, place: Place, dsts: &[Reg], ty: Type) {
        let (per_word, bits) = (4usize.div_ceil(ty.bytes()), ty.bits.max(32));
        let needs_sign = ty.is_signed() && dsts.iter().any(|dst| dst.bits > ty.bits);
        if !needs_sign && (per_word == 1 || dsts.len() == 1) {
            return self.emit(Op::Load { place, dsts: dsts.into() });
        }
        let words: Box<[_]> = dsts.chunks(per_word).map(|_| self.scratch(bits)).collect();
        self.emit(Op::Load { place, dsts: words.clone() });
        for (nth, &dst) in dsts.iter().enumerate() {
            self.extract(
                dst,
                words[nth / per_word].into(),
                bits,
                (nth % per_word) as u32 * ty.bits,
                ty,
            );
        }
    }

    /// Takes the scope, and emits the fence that an access of this memory order starts with.
    fn release(&mut self, order: Option<&str>) {
        let beyond_block = self.take(SCOPES) != Some("cta");
        if matches!(order, Some("release" | "acq_rel")) {
            self.emit(Op::Fence { beyond_block });
        }
    }

    pub(super) fn atomic(&mut self) -> Parsed<()> {
        let order = self.take("relaxed acquire release acq_rel");
        self.release(order);
        let space = self.space("global shared shared::cta");
        let operation = self.one_of("and or xor cas exch add inc dec min max")?;
        let ty = self.ty(match operation {
            "cas" => "b16 b32 b64",
            "and" | "or" | "xor" | "exch" => "b32 b64",
            "add" => "u32 s32 u64 f16 f16x2 bf16 bf16x2 f32 f64",
            "inc" | "dec" => "u32",
            _ => "u32 s32 u64 s64",
        })?;
        if ty.format().is_some_and(|format| format.bits() == 16) {
            self.one_of("noftz")?;
        }
        let mut operands = self.operand_list()?;
        let found = operands.len();
        if self.opcode == "red" {
            operands.insert(0, Operand::named("_"));
        }
        let (dst, address, inputs) = match (&operands[..], operation == "cas") {
            ([dst, address, b], false) => (dst, address, [self.src(b, ty)?, Src::ZERO]),
            ([dst, address, b, c], true) => (dst, address, [self.src(b, ty)?, self.src(c, ty)?]),
            _ => return Err(self.wrong_operand_count(found)),
        };
        let access = if operation == "cas" { Access::CompareAndSwap } else { Access::Atomic };
        let place = self.place(address, space, ty.bytes(), access)?;
        let dst = self.dst(dst, ty)?;
        self.emit(Op::Atomic { place, f: atomic_fn(operation, ty), dst, inputs });
        Ok(())
    }

    /// `cp.async` copies at once, which is one of the timings that PTX allows.
    pub(super) fn async_copy(&mut self) -> Parsed<()> {
        self.one_of("async")?;
        if self.flag("commit_group wait_group wait_all") {
            return self.operand_list().map(drop);
        }
        self.one_of("shared shared::cta")?;
        self.one_of("global")?;
        while self.flag(CACHE_HINTS) {}
        let operands = self.operand_list()?;
        let (to, from, size) = match &operands[..] {
            [to, from, Operand::Literal(size)] => (to, from, *size),
            [to, from, Operand::Literal(size), Operand::Literal(read)] if read == size => {
                (to, from, *size)
            }
            _ => {
                return Err(crate::ParseError::unsupported(
                    self.line,
                    "`cp.async` that fills with zeros",
                ));
            }
        };
        let Literal::Integer(size @ (4 | 8 | 16)) = size else {
            return Err(self.malformed("`cp.async` copies 4, 8 or 16 bytes"));
        };
        let dsts: Box<[_]> = (0..size / 4).map(|_| self.scratch(32)).collect();
        let values = dsts.iter().map(|&word| word.into()).collect();
        let place = self.place(from, Space::Global, size as usize, Access::Plain)?;
        self.emit(Op::Load { place, dsts });
        let place = self.place(to, Space::Shared, size as usize, Access::Plain)?;
        self.emit(Op::Store { place, values });
        Ok(())
    }
}

fn atomic_fn(operation: &str, ty: Type) -> AtomicFn {
    if let Some(floats) = Floats::of(ty) {
        let to = Rounder::nearest(floats.format);
        return Box::new(move |old, [b, _], space| {
            // The hardware's adder for global memory has no f32 subnormals.
            let flush = floats.format == Format::F32 && space == Space::Global;
            Floats { flush, ..floats }.apply([old, b], |[old, b]| to.add(old, b))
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
