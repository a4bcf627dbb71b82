//! Branches, calls, and instructions that only steer the hardware.

use super::Decoder;
use super::memory::SCOPES;
use crate::ParseError;
use crate::error::Parsed;
use crate::ir::{Call, Control, Op, Slot, window};
use crate::parse::Symbol;
use crate::parse::declaration::Declared;
use crate::parse::operand::Operand;
use crate::parse::scope::Jump;
use crate::types::Type;

impl<'a> Decoder<'_, 'a> {
    pub(super) fn control(&mut self, control: Control) -> Parsed<()> {
        self.emit(Op::Control(control));
        Ok(())
    }

    pub(super) fn branch(&mut self) -> Parsed<()> {
        self.take("uni");
        let (control, labels) = if self.opcode == "bra" {
            let [label] = self.operands()?;
            let label = label.plain_name().ok_or_else(|| self.malformed("`bra` needs a label"))?;
            (Control::Branch(0), vec![label])
        } else {
            self.one_of("idx")?;
            let [index, table] = self.operands()?;
            let index = self.src(&index, Type::B32)?;
            let tables = &mut self.parser.locals.jump_tables;
            let labels =
                table.plain_name().and_then(|name| tables.get_mut(name)).map(std::mem::take);
            let labels =
                labels.ok_or_else(|| self.malformed("`brx.idx` needs a `.branchtargets` list"))?;
            // One use of each list keeps the decoded code in proportion to the text.
            if labels.is_empty() {
                return Err(ParseError::unsupported(
                    self.line,
                    "a second use of a `.branchtargets` list",
                ));
            }
            (Control::Switch { index, targets: vec![0; labels.len()].into() }, labels)
        };
        let (instruction, line) = (self.parser.program.code.len(), self.line);
        let jumps = labels.into_iter().enumerate().map(|(case, label)| Jump {
            label,
            line,
            instruction,
            case,
        });
        self.parser.locals.scope().jumps.extend(jumps);
        self.control(control)
    }

    pub(super) fn call(&mut self) -> Parsed<()> {
        self.take("uni");
        let operands = self.operand_list()?;
        let (results, rest) = match &operands[..] {
            [Operand::List(results), rest @ ..] => (&results[..], rest),
            rest => (&[][..], rest),
        };
        let (callee, arguments) = match rest {
            [callee, Operand::List(arguments)] | [callee, Operand::List(arguments), _] => {
                (callee, &arguments[..])
            }
            [callee] | [callee, _] => (callee, &[][..]),
            _ => return Err(self.wrong_operand_count(operands.len())),
        };
        // The slots that registers and numbers are passed in last only for this instruction.
        self.parser.locals.open_scope();
        let outcome = self.call_with(callee, arguments, results);
        self.parser.locals.close_scope();
        outcome
    }

    fn call_with(
        &mut self,
        callee: &Operand<'a>,
        arguments: &[Operand<'a>],
        results: &[Operand<'a>],
    ) -> Parsed<()> {
        let known = match callee.plain_name().and_then(|name| self.parser.lookup(name)) {
            Some(Symbol::Function(index)) => Some(index),
            _ => None,
        };
        let callee = match known {
            Some(index) => self.parser.constant(window::FUNCTIONS + index as u64),
            None => self.src(callee, Type::B64)?,
        };
        let mut call = Call { callee, arguments: Vec::new(), results: Vec::new() };
        for (nth, argument) in arguments.iter().enumerate() {
            let declared = known.and_then(|it| self.parser.program.functions[it].params.get(nth));
            let (slot, ty) = self.slot(argument, declared.map(|slot| slot.size))?;
            if let Some(ty) = ty {
                let value = self.src(argument, ty)?;
                self.parser.store_slot(slot, value, self.guard, self.line);
            }
            call.arguments.push(slot);
        }
        let mut returned = Vec::new();
        for result in results {
            let (slot, ty) = self.slot(result, None)?;
            if let Some(ty) = ty {
                returned.push((self.dst(result, ty)?, slot));
            }
            call.results.push(slot);
        }
        if let Some(index) = known {
            let function = &self.parser.program.functions[index];
            if !call.suits(function) {
                return Err(self.malformed(format!("this call does not match `{}`", function.name)));
            }
            self.parser.locals.uses.callees.push((index, self.line));
        }
        self.parser.locals.uses.calls_pointers |= known.is_none();
        self.control(Control::Call(Box::new(call)))?;
        for (dst, slot) in returned {
            self.parser.load_slot(dst, slot, self.guard, self.line);
        }
        Ok(())
    }

    /// Where a call passes an operand. Unless that is a `.param` variable, it is also given a type
    /// to be copied as. A number takes the size that the function has `declared`.
    fn slot(
        &mut self,
        operand: &Operand<'a>,
        declared: Option<usize>,
    ) -> Parsed<(Slot, Option<Type>)> {
        let symbol = operand.plain_name().map(|name| self.symbol(name)).transpose()?;
        let size = match (symbol, operand) {
            (Some(Symbol::FrameParam(slot)), _) => return Ok((slot, None)),
            (Some(Symbol::Register(reg)), _) | (_, &Operand::Register(reg)) => {
                reg.bits as usize / 8
            }
            (_, Operand::Literal(_)) => declared.unwrap_or(0),
            _ => 0,
        };
        if !matches!(size, 1 | 2 | 4 | 8) {
            return Err(ParseError::unsupported(self.line, "this kind of operand for `call`"));
        }
        let slot = self.parser.locals.allocate(&Declared::unnamed(size), self.line)?;
        Ok((slot, Some(Type { bits: 8 * size as u32, ..Type::B32 })))
    }

    pub(super) fn stop(&mut self) -> Parsed<()> {
        if self.opcode == "nanosleep" {
            let ty = self.ty("u32")?;
            let [duration] = self.operands()?;
            self.src(&duration, ty)?;
            return self.control(Control::Sleep);
        }
        self.take("uni");
        let [] = self.operands()?;
        match self.opcode {
            "ret" => self.parser.emit_return(self.guard, self.line),
            "exit" => self.emit(Op::Control(Control::Exit)),
            _ => self.emit(Op::Control(Control::Trap)),
        }
        Ok(())
    }

    pub(super) fn fence(&mut self) -> Parsed<()> {
        let scope = if self.opcode == "membar" {
            self.one_of("cta gl sys")?
        } else {
            self.take("sc acq_rel acquire release");
            self.one_of(SCOPES)?
        };
        let [] = self.operands()?;
        self.emit(Op::Fence { beyond_block: scope != "cta" });
        Ok(())
    }

    /// Prefetches and the like, which need no op.
    pub(super) fn hint(&mut self) -> Parsed<()> {
        match self.opcode {
            "griddepcontrol" => drop(self.one_of("launch_dependents wait")?),
            "applypriority" | "discard" => {
                while self.flag("global L2 L2::evict_normal") {}
                return self.operands::<2>().map(drop);
            }
            _ => {
                while self.flag("global local L1 L2 L2::evict_last L2::evict_normal mask inc dec sync aligned u32") {}
                return self.operands::<1>().map(drop);
            }
        }
        self.operands::<0>().map(drop)
    }
}
