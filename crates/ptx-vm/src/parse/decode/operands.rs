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

    fn takes_special_registers(&self) -> bool {
        let on_floats = self.written.iter().any(|modifier| listed(FLOATS, modifier));
        self.opcode == "mov" || self.opcode == "cvt" && !on_floats
    }

    fn fetch(&mut self, value: Late, bits: u32) -> Src {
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
            ("WARP_SZ" | "%nwarpid", None) => return Ok(self.parser.constant(WARP_SIZE as u64)),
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
            Symbol::Register(_) | Symbol::Unavailable => {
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
        let &Operand::Address { base, offset } = operand else {
            return Err(self.malformed(format!("`{}` needs an address in `[]`", self.spelling())));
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
