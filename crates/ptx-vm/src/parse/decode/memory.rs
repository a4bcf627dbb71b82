//! Addresses, loads and stores.

use super::Decoder;
use super::operands::Fit;
use crate::error::Parsed;
use crate::ir::{Access, Control, Late, Law, Op, Place, Reg, Space, Src, window};
use crate::parse::Symbol;
use crate::parse::lexer::Literal;
use crate::parse::operand::Operand;
use crate::types::Type;

const STORABLE: &str = "b8 b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64";
pub const SCOPES: &str = "cta cluster gpu sys";
pub const CACHE_HINTS: &str = "ca cg cs lu cv nc wb wt L1::evict_normal L1::evict_unchanged \
    L1::evict_first L1::evict_last L1::no_allocate L2::evict_normal L2::evict_first L2::evict_last \
    L2::64B L2::128B L2::256B";

impl<'a> Decoder<'_, 'a> {
    pub(super) fn space(&mut self, list: &str) -> Space {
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

    pub(super) fn place(
        &mut self,
        operand: &Operand<'a>,
        space: Space,
        size: usize,
        access: Access,
    ) -> Parsed<Place> {
        let (space, base, offset, address_mask) = self.address(operand, space)?;
        Ok(Place { space, base, offset, address_mask, size, access })
    }

    /// A place further on by `offset`, which has as many bits as the place's addresses.
    pub(super) fn displaced(&mut self, place: Place, offset: Reg) -> Place {
        let base = self.scratch(offset.bits);
        self.obeying(Law::SUM)
            .compute(base, [place.base, offset.into()], |[a, b]| a.wrapping_add(b));
        Place { base: base.into(), ..place }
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
        // A 128-bit register is a vector of two, which cannot be moved in one step.
        let (count, ty) = match access == Access::Plain && self.flag("b128") {
            true => (2, Type::B64),
            false => (self.vector_length(), self.ty(STORABLE)?),
        };
        self.require(count * ty.bytes() <= crate::limits::ACCESS_BYTES)?;

        let operands = self.operands_before_cache_policy()?;
        let [first, second] = &operands[..] else {
            return Err(self.wrong_operand_count(operands.len()));
        };
        let (address, data) = if stores { (first, second) } else { (second, first) };
        let elements = self.elements(data, count)?;
        if let (true, Operand::Address { base: Some(name), .. }) = (stores, address)
            && let Symbol::KernelParam(_) = self.symbol(name)?
        {
            return Err(self.malformed(format!("the kernel parameter `{name}` is read-only")));
        }
        let place = self.place(address, space, count * ty.bytes(), access)?;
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
    pub(super) fn release(&mut self, order: Option<&str>) {
        let beyond_block = self.take(SCOPES) != Some("cta");
        if matches!(order, Some("release" | "acq_rel")) {
            self.emit(Op::Fence { beyond_block });
        }
    }

    /// The operands, without the last if that is a policy for the cache.
    pub(super) fn operands_before_cache_policy(&mut self) -> Parsed<Vec<Operand<'a>>> {
        let has_policy = self.flag("L2::cache_hint");
        let mut operands = self.operand_list()?;
        if let Some(policy) = operands.pop_if(|_| has_policy) {
            self.src(&policy, Type::B64)?;
        }
        Ok(operands)
    }

    /// A policy changes no result, so they are all zero.
    pub(super) fn cache_policy(&mut self) -> Parsed<()> {
        self.one_of("fractional range cvt")?;
        while self
            .flag("global L2 L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged")
        {
        }
        let ty = self.ty("b64")?;
        let operands = self.operand_list()?;
        let dst = self.dst(operands.first().ok_or_else(|| self.wrong_operand_count(0))?, ty)?;
        self.copy(dst, Src::ZERO);
        Ok(())
    }

    pub(super) fn stack(&mut self) -> Parsed<()> {
        let ty = self.ty("u32 u64")?;
        let operands = self.operand_list()?;
        match (self.opcode, &operands[..]) {
            ("stacksave", [dst]) => {
                let dst = self.dst(dst, ty)?;
                self.emit(Op::Fetch { dst, value: Late::StackPointer });
                Ok(())
            }
            ("stackrestore", [pointer]) => {
                let pointer = self.src(pointer, ty)?;
                self.control(Control::RestoreStack(pointer))
            }
            ("alloca", [dst, bytes, align @ ..]) => {
                let align = match *align {
                    [] => 8,
                    [Operand::Literal(Literal::Integer(it))] if it.is_power_of_two() => it.max(8),
                    _ => return Err(self.malformed("`alloca` aligns to a power of two")),
                };
                self.require(align <= crate::limits::ALIGNMENT)?;
                let (dst, bytes) = (self.dst(dst, ty)?, self.src(bytes, ty)?);
                self.control(Control::GrowStack { dst, bytes, align: align as usize })
            }
            _ => Err(self.wrong_operand_count(operands.len())),
        }
    }
}
