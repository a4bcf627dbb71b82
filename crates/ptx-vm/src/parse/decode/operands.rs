//! Gives operands their meaning: registers, constants, special registers and addresses.

use super::{Decoder, FLOATS, listed};
use crate::ParseError;
use crate::bits::ones;
use crate::error::Parsed;
use crate::ir::{Late, Law, Op, Reg, Space, Src, window};
use crate::lanes::WARP_SIZE;
use crate::parse::Symbol;
use crate::parse::operand::Operand;
use crate::types::Type;

/// The beginnings of the special registers that the interpreter lacks.
const LACKING_SPECIALS: &str = "%aggr_smem_size %cluster %clock_hi %current_graph_exec %envreg \
    %globaltimer_hi %gridid %is_explicit_cluster %nclusterid %pm %reserved_smem";

/// What messages call an [`Operand::Register`].
const VECTOR_PART: &str = "vector.element";

/// Whether a register may be wider than the instruction's type, as for `ld`, `st` and `cvt`.
#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    Exact,
    OrWider,
}

impl<'a> Decoder<'_, 'a> {
    pub(super) fn symbol(&mut self, name: &'a str) -> Parsed<Symbol> {
        self.parser
            .lookup(name)
            .ok_or_else(|| self.malformed(format!("`{name:.80}` is not declared")))
    }

    fn fitting(&self, name: &str, reg: Reg, ty: Type, fit: Fit) -> Parsed<Reg> {
        if reg.bits == ty.bits || (fit == Fit::OrWider && reg.bits > ty.bits) {
            return Ok(reg);
        }
        let spelling = self.spelling();
        Err(self.malformed(format!(
            "`{name}` has {} bits where `{spelling}` needs {}",
            reg.bits, ty.bits
        )))
    }

    pub(super) fn dst(&mut self, operand: &Operand<'a>, ty: Type) -> Parsed<Reg> {
        self.dst_with(operand, ty, Fit::Exact)
    }

    pub(super) fn dst_with(&mut self, operand: &Operand<'a>, ty: Type, fit: Fit) -> Parsed<Reg> {
        if let &Operand::Register(reg) = operand {
            return self.fitting(VECTOR_PART, reg, ty, fit);
        }
        match operand.plain_name() {
            Some("_") => return Ok(self.scratch(ty.bits)),
            Some(name) => {
                if let Symbol::Register(reg) = self.symbol(name)? {
                    return self.fitting(name, reg, ty, fit);
                }
            }
            None => {}
        }
        Err(self.malformed(format!("`{}` must write to a register", self.spelling())))
    }

    /// `d` or `d|p`.
    pub(super) fn dst_and_predicate(
        &mut self,
        operand: &Operand<'a>,
        ty: Type,
    ) -> Parsed<(Reg, Option<Reg>)> {
        let &Operand::Pair(first, second) = operand else {
            return Ok((self.dst(operand, ty)?, None));
        };
        let predicate = self.dst(&Operand::named(second), Type::PRED)?;
        Ok((self.dst(&Operand::named(first), ty)?, Some(predicate)))
    }

    pub(super) fn src(&mut self, operand: &Operand<'a>, ty: Type) -> Parsed<Src> {
        self.src_with(operand, ty, Fit::Exact)
    }

    pub(super) fn src_with(&mut self, operand: &Operand<'a>, ty: Type, fit: Fit) -> Parsed<Src> {
        match *operand {
            Operand::Literal(literal) => {
                let what = "a literal that is not of the instruction's type";
                let bits =
                    literal.bits(ty).ok_or_else(|| ParseError::unsupported(self.line, what))?;
                Ok(self.parser.constant(bits))
            }
            Operand::Register(reg) => Ok(self.fitting(VECTOR_PART, reg, ty, fit)?.into()),
            Operand::Element(name, index) => {
                let offset = self.element_offset(name, index)?;
                self.src_with(&Operand::Name { name, component: None, offset }, ty, fit)
            }
            Operand::List(ref items) if items.len() == 1 => self.src_with(&items[0], ty, fit),
            Operand::Not(name) if ty == Type::PRED => {
                let (predicate, negated) = (self.src(&Operand::named(name), ty)?, self.scratch(1));
                self.obeying(Law::SUM).compute(negated, [predicate], |[value]| !value);
                Ok(negated.into())
            }
            Operand::Name { name, component, offset } => {
                let base = match (self.parser.lookup(name), component) {
                    (Some(Symbol::Register(reg)), None) => self.fitting(name, reg, ty, fit)?.into(),
                    (Some(symbol), None) => self.address_of(name, symbol, ty.bits)?.0,
                    (Some(_), Some(_)) => {
                        return Err(self.malformed(format!("`{name}` is not a vector")));
                    }
                    (None, _) => {
                        let value = self.special(name, component, ty.bits)?;
                        if name.starts_with('%') && !self.takes_special_registers() {
                            let spelling = self.spelling();
                            return Err(
                                self.malformed(format!("`{spelling}` cannot read `{name}`"))
                            );
                        }
                        value
                    }
                };
                if offset == 0 {
                    return Ok(base);
                }
                self.require(ty.format().is_none())?;
                let sum = self.scratch(ty.bits);
                self.obeying(Law::SUM)
                    .compute(sum, [base], move |[base]| base.wrapping_add(offset));
                Ok(sum.into())
            }
            _ => Err(self.malformed(format!("`{}` needs a register or a number", self.spelling()))),
        }
    }

    fn element_offset(&mut self, array: &'a str, index: u64) -> Parsed<u64> {
        let symbol = self.symbol(array)?;
        let bytes = self.parser.element_bytes.get(&symbol).ok_or_else(|| {
            ParseError::unsupported(self.line, format!("an index into `{array:.80}`"))
        })?;
        Ok(index.wrapping_mul(*bytes as u64))
    }

    /// Replaces the name of a vector register, or of its component, with the registers themselves.
    pub(super) fn resolve_vectors(&mut self, operand: &mut Operand<'a>) -> Parsed<()> {
        if let Operand::Vector(items) | Operand::List(items) = operand {
            return items.iter_mut().try_for_each(|item| self.resolve_vectors(item));
        }
        let &mut Operand::Name { name, component, offset: 0 } = operand else { return Ok(()) };
        let Some(Symbol::Vector(first, count)) = self.parser.lookup(name) else { return Ok(()) };
        let part = |nth| Operand::Register(Reg { index: first.index + nth, ..first });
        let position = |letter| {
            ['x', 'y', 'z', 'w', 'r', 'g', 'b', 'a']
                .iter()
                .position(|it| Ok(*it) == str::parse(letter))
        };
        *operand = match component.map(|letter| position(letter).map(|it| it as u32 % 4)) {
            None => Operand::Vector((0..count).map(part).collect()),
            Some(Some(nth)) if nth < count => part(nth),
            Some(_) => return Err(self.malformed(format!("`{name}` has no such component"))),
        };
        Ok(())
    }

    /// Takes any `.v2`, `.v4` or `.v8`.
    pub(super) fn vector_length(&mut self) -> usize {
        match self.take("v2 v4 v8") {
            None => 1,
            Some("v2") => 2,
            Some("v4") => 4,
            Some(_) => 8,
        }
    }

    /// The `count` elements of a vector, which need no braces if there is one.
    pub(super) fn elements<'o>(
        &self,
        operand: &'o Operand<'a>,
        count: usize,
    ) -> Parsed<&'o [Operand<'a>]> {
        let elements = match operand {
            Operand::Vector(elements) => elements,
            scalar => std::slice::from_ref(scalar),
        };
        if elements.len() != count {
            let (spelling, found) = (self.spelling(), elements.len());
            return Err(self.malformed(format!("`{spelling}` moves {count} values, not {found}")));
        }
        Ok(elements)
    }

    pub(super) fn sources(
        &mut self,
        vector: &Operand<'a>,
        count: usize,
        ty: Type,
    ) -> Parsed<Vec<Src>> {
        self.elements(vector, count)?.iter().map(|element| self.src(element, ty)).collect()
    }

    pub(super) fn destinations(
        &mut self,
        vector: &Operand<'a>,
        count: usize,
        ty: Type,
    ) -> Parsed<Vec<Reg>> {
        self.elements(vector, count)?.iter().map(|element| self.dst(element, ty)).collect()
    }

    fn takes_special_registers(&self) -> bool {
        let on_floats = self.written.iter().any(|modifier| listed(FLOATS, modifier));
        self.opcode == "mov" || self.opcode == "cvt" && !on_floats
    }

    pub(super) fn fetch(&mut self, value: Late, bits: u32) -> Src {
        let dst = self.scratch(bits);
        self.emit(Op::Fetch { dst, value });
        dst.into()
    }

    fn special(&mut self, name: &str, component: Option<&str>, bits: u32) -> Parsed<Src> {
        let axis =
            component.map(|component| ["x", "y", "z"].iter().position(|&axis| axis == component));
        let value = match (name, axis) {
            ("%tid", Some(Some(axis))) => Late::ThreadIndex(axis),
            ("%ntid", Some(Some(axis))) => Late::BlockSize(axis),
            ("%ctaid", Some(Some(axis))) => Late::BlockIndex(axis),
            ("%nctaid", Some(Some(axis))) => Late::GridSize(axis),
            ("%laneid", None) => Late::Lane,
            ("%warpid", None) => Late::Warp,
            ("%lanemask_lt", None) => Late::LaneMask([true, false, false]),
            ("%lanemask_le", None) => Late::LaneMask([true, true, false]),
            ("%lanemask_eq", None) => Late::LaneMask([false, true, false]),
            ("%lanemask_ge", None) => Late::LaneMask([false, true, true]),
            ("%lanemask_gt", None) => Late::LaneMask([false, false, true]),
            ("%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo", None) => Late::Clock,
            ("%envreg1", None) => Late::GridBarrier(32),
            ("%envreg2", None) => Late::GridBarrier(0),
            ("%dynamic_smem_size", None) => Late::DynamicSharedBytes,
            ("%total_smem_size", None) => Late::TotalSharedBytes,
            ("%nwarpid", None) => return Ok(self.parser.constant(WARP_SIZE as u64)),
            ("%smid", None) => return Ok(Src::ZERO),
            ("%nsmid", None) => return Ok(self.parser.constant(1)),
            ("%tid" | "%ntid" | "%ctaid" | "%nctaid", _) => return Err(self.unsupported()),
            _ if LACKING_SPECIALS.split(' ').any(|prefix| name.starts_with(prefix)) => {
                return Err(ParseError::unsupported(self.line, format!("`{name:.80}`")));
            }
            _ => return Err(self.malformed(format!("`{name:.80}` is not declared"))),
        };
        Ok(self.fetch(value, bits))
    }

    /// The address of a variable or function within its own state space, and that space.
    pub(super) fn address_of(
        &mut self,
        name: &str,
        symbol: Symbol,
        bits: u32,
    ) -> Parsed<(Src, Space)> {
        let needed =
            if matches!(symbol, Symbol::Variable(_) | Symbol::Function(_)) { 64 } else { 32 };
        Ok(match symbol {
            _ if bits < needed => {
                return Err(ParseError::unsupported(
                    self.line,
                    format!("a {bits}-bit address of `{name}`"),
                ));
            }
            Symbol::Variable(index) => {
                (self.fetch(Late::VariableAddress(index), bits), Space::Global)
            }
            Symbol::Shared(index) => {
                self.parser.locals.uses.shared.push(index);
                (self.fetch(Late::SharedAddress(index), bits), Space::Shared)
            }
            Symbol::Local(offset) => (self.fetch(Late::FrameAddress(offset), bits), Space::Local),
            Symbol::FrameParam(slot) => {
                (self.fetch(Late::FrameAddress(slot.offset), bits), Space::Param)
            }
            Symbol::KernelParam(offset) => {
                (self.parser.constant(window::KERNEL_PARAMS + offset as u64), Space::Param)
            }
            Symbol::Function(index) => {
                let address = self.parser.function_address(index);
                (self.parser.constant(address), Space::Generic)
            }
            Symbol::Register(_) | Symbol::Vector(..) => {
                return Err(self.malformed(format!("`{name}` has no address")));
            }
            Symbol::Unavailable => {
                let what = format!("the texture or external variable `{name}`");
                return Err(ParseError::unsupported(self.line, what));
            }
        })
    }

    /// The space, base, offset and significant bits of an operand like `[%rd1+4]`.
    pub(super) fn address(
        &mut self,
        operand: &Operand<'a>,
        space: Space,
    ) -> Parsed<(Space, Src, u64, u64)> {
        let (base, offset) = match *operand {
            Operand::Address { base, offset } => (base, offset),
            Operand::Element(array, index) => (Some(array), self.element_offset(array, index)?),
            _ => {
                let spelling = self.spelling();
                return Err(self.malformed(format!("`{spelling}` needs an address in `[]`")));
            }
        };
        let Some(name) = base else { return Ok((space, Src::ZERO, offset, u64::MAX)) };
        match self.symbol(name)? {
            Symbol::Register(reg) if reg.bits >= 32 => {
                // Only global and generic addresses have more than 32 bits.
                let wide = matches!(space, Space::Global | Space::Generic);
                Ok((space, reg.into(), offset, ones(if wide { reg.bits } else { 32 })))
            }
            Symbol::Register(_) => {
                Err(self.malformed(format!("`{name}` is too narrow for an address")))
            }
            symbol => match self.address_of(name, symbol, 64)? {
                (base, home) if space == home || space == Space::Generic => {
                    Ok((home, base, offset, u64::MAX))
                }
                _ => Err(self
                    .malformed(format!("`{name}` is not in the space of `{}`", self.spelling()))),
            },
        }
    }
}
