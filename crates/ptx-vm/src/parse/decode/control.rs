//! Branches, calls, and instructions that only steer the hardware.

use super::Decoder;
use super::memory::SCOPES;
use crate::ParseError;
use crate::error::Parsed;
use crate::ir::{Call, Control, Op, Slot, window};
use crate::parse::Symbol;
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
            [Operand::List(results), rest @ ..] => (self.slots(results)?, rest),
            rest => (Vec::new(), rest),
        };
        let (callee, arguments) = match rest {
            [callee, Operand::List(arguments)] | [callee, Operand::List(arguments), _] => {
                (callee, self.slots(arguments)?)
            }
            [callee] | [callee, _] => (callee, Vec::new()),
            _ => return Err(self.wrong_operand_count(operands.len())),
        };
        let call = match callee.plain_name().and_then(|name| self.parser.lookup(name)) {
            Some(Symbol::Function(index)) => {
                let callee = self.parser.constant(window::FUNCTIONS + index as u64);
                let call = Call { callee, arguments, results };
                let function = &self.parser.program.functions[index];
                if !call.suits(function) {
                    return Err(
                        self.malformed(format!("this call does not match `{}`", function.name))
                    );
                }
                self.parser.locals.uses.callees.push((index, self.line));
                call
            }
            _ => {
                self.parser.locals.uses.calls_pointers = true;
                Call { callee: self.src(callee, Type::B64)?, arguments, results }
            }
        };
        self.control(Control::Call(Box::new(call)))
    }

    fn slots(&mut self, operands: &[Operand<'a>]) -> Parsed<Vec<Slot>> {
        let slot = |operand: &Operand<'a>| match operand
            .plain_name()
            .map(|name| self.symbol(name))
            .transpose()?
        {
            Some(Symbol::FrameParam(slot)) => Ok(slot),
            _ => Err(ParseError::unsupported(
                self.line,
                "an argument that is not a `.param` variable",
            )),
        };
        operands.iter().map(slot).collect()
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
        self.control(match self.opcode {
            "ret" => Control::Return,
            "exit" => Control::Exit,
            _ => Control::Trap,
        })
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
            _ => {
                while self.flag("global local L1 L2 L2::evict_last L2::evict_normal mask inc dec sync aligned u32") {}
                return self.operands::<1>().map(drop);
            }
        }
        self.operands::<0>().map(drop)
    }
}
