//! The statements of a function.

use super::declaration::{Declared, Element};
use super::lexer::{Lexer, Token};
use super::scope::{Kind, declared_twice};
use super::{Parser, Symbol, decode, order};
use crate::error::Parsed;
use crate::ir::{Access, Control, Guard, Instruction, Late, Op, Place, Reg, Slot, Space, Src};
use crate::{ParseError, ParseErrorKind, limits};

impl<'a> Parser<'a> {
    /// Reads a body with its braces. The scope of the parameters is open.
    pub(super) fn body(&mut self) -> Parsed<()> {
        let start = self.program.code.len();
        self.lexer.expect_punct('{')?;
        self.locals.open_scope();
        let mut line = self.lexer.line();
        for (register, slot) in self.locals.register_params.clone() {
            self.load_slot(register, slot, None, line);
        }
        while self.locals.depth() > 1 {
            line = self.lexer.line();
            match self.statement() {
                // Without the declaration, the rest of the body cannot be understood.
                Err(error) if error.kind() == ParseErrorKind::Unsupported => {
                    self.locals.spoil(error);
                    self.program.code.truncate(start);
                    return self.lexer.skip_blocks(self.locals.depth() - 1);
                }
                other => other?,
            }
            self.lexer.limit("nested blocks", self.locals.depth() - 1, limits::NESTING)?;
            self.lexer.limit(
                "registers in a function",
                self.locals.registers,
                limits::REGISTERS,
            )?;
            self.lexer.limit("instructions", self.program.code.len(), limits::INSTRUCTIONS)?;
            let constants = self.program.constants.len();
            self.lexer.limit("distinct constants", constants, limits::DISTINCT_CONSTANTS)?;
        }
        if let Some(jump) = self.locals.scope().jumps.first() {
            return Err(ParseError::malformed(jump.line, format!("no label `{}`", jump.label)));
        }
        self.emit_return(None, line);
        order::rank(&mut self.program.code[start..], start);
        Ok(())
    }

    pub fn emit(&mut self, op: Op, guard: Option<Guard>, line: u32) {
        let source = self.locals.locations.current;
        self.program.code.push(Instruction {
            op,
            guard,
            line,
            source,
            rank: u32::MAX,
            is_join: false,
        });
    }

    pub fn emit_return(&mut self, guard: Option<Guard>, line: u32) {
        for (register, slot) in self.locals.register_results.clone() {
            self.store_slot(slot, register.into(), guard, line);
        }
        self.emit(Op::Control(Control::Return), guard, line);
    }

    fn slot_place(&mut self, Slot { offset, size }: Slot, line: u32) -> Place {
        let dst = self.locals.new_register(32);
        self.emit(Op::Fetch { dst, value: Late::FrameAddress(offset) }, None, line);
        let (space, access) = (Space::Local, Access::Plain);
        Place { space, base: dst.into(), offset: 0, address_mask: u64::MAX, size, access }
    }

    pub fn load_slot(&mut self, dst: Reg, slot: Slot, guard: Option<Guard>, line: u32) {
        let place = self.slot_place(slot, line);
        self.emit(Op::Load { place, dsts: [dst].into() }, guard, line);
    }

    pub fn store_slot(&mut self, slot: Slot, value: Src, guard: Option<Guard>, line: u32) {
        let place = self.slot_place(slot, line);
        self.emit(Op::Store { place, values: [value].into() }, guard, line);
    }

    fn statement(&mut self) -> Parsed<()> {
        let line = self.lexer.line();
        match self.lexer.peek() {
            Token::Dotted("loc") => return self.location(),
            Token::Dotted("pragma") => return self.lexer.skip_past(';'),
            Token::Dotted("reg" | "local" | "param" | "shared" | "global" | "const")
            | Token::Punct('{' | '}' | '@' | ';')
            | Token::Name(_) => {}
            _ => return Err(self.lexer.expected("an instruction, a declaration or `}`")),
        }
        match self.lexer.advance()? {
            Token::Punct('{') => self.locals.open_scope(),
            Token::Punct('}') => self.close_scope(),
            Token::Punct('@') => {
                let negated = self.lexer.eat_punct('!')?;
                let name = self.lexer.name()?;
                let Some(Symbol::Register(predicate @ Reg { bits: 1, .. })) = self.lookup(name)
                else {
                    return Err(ParseError::malformed(
                        line,
                        format!("`{name}` is not a predicate"),
                    ));
                };
                let opcode = self.lexer.name()?;
                self.instruction(opcode, Some(Guard { predicate, negated }), line)?;
            }
            Token::Name(name) if self.lexer.eat_punct(':')? => self.label(name, line)?,
            Token::Name(opcode) => self.instruction(opcode, None, line)?,
            Token::Dotted("reg") => self.registers(line)?,
            Token::Dotted(space @ ("local" | "param")) => {
                let element = Element::parse(&mut self.lexer)?;
                for variable in self.lexer.list(|lexer| Declared::parse(lexer, element))? {
                    let slot = self.locals.allocate(&variable, line)?;
                    let symbol = match space {
                        "local" => Symbol::Local(slot.offset),
                        _ => Symbol::FrameParam(slot),
                    };
                    self.element_bytes.insert(symbol, element.bytes());
                    self.locals.declare(variable.name, symbol, line)?;
                }
                self.lexer.expect_punct(';')?;
            }
            Token::Dotted(space) => {
                for (name, symbol) in self.variables(space, false)? {
                    self.locals.declare(name, symbol, line)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn instruction(&mut self, opcode: &'a str, guard: Option<Guard>, line: u32) -> Parsed<()> {
        match decode::instruction(self, opcode, guard, line) {
            Err(error) if error.kind() == ParseErrorKind::Unsupported => {
                self.locals.spoil(error);
                self.lexer.skip_past(';')
            }
            other => other.and_then(|()| self.lexer.expect_punct(';')),
        }
    }

    fn registers(&mut self, line: u32) -> Parsed<()> {
        let Element { ty: Some(ty), vector, .. } = Element::parse(&mut self.lexer)? else {
            return Err(ParseError::unsupported(line, "a register for a texture"));
        };
        let (locals, kind) = (&mut self.locals, Kind { bits: ty.bits, vector: vector as u32 });
        locals.has_vectors |= vector > 1;
        self.lexer.list(|lexer| {
            let name = lexer.name()?;
            if lexer.eat_punct('<')? {
                locals.declare_family(name, lexer.integer()?, kind, line)?;
                lexer.expect_punct('>')
            } else {
                let register = kind.allocate(&mut locals.registers);
                locals.declare(name, register, line)
            }
        })?;
        self.lexer.expect_punct(';')
    }

    fn label(&mut self, name: &'a str, line: u32) -> Parsed<()> {
        match self.lexer.peek() {
            // A call through a pointer is checked against the function that it reaches.
            Token::Dotted("callprototype" | "calltargets") => self.lexer.skip_past(';'),
            Token::Dotted("branchtargets") => {
                self.lexer.advance()?;
                self.locals.jump_tables.insert(name, self.lexer.list(Lexer::name)?);
                self.lexer.expect_punct(';')
            }
            _ => match self.locals.scope().labels.insert(name, self.program.code.len()) {
                Some(_) => Err(declared_twice(line, name)),
                None => Ok(()),
            },
        }
    }

    /// Points jumps at the closing scope's labels, and hands the others to the scope around it.
    fn close_scope(&mut self) {
        let closed = self.locals.close_scope();
        for jump in closed.jumps {
            let Some(&target) = closed.labels.get(jump.label) else {
                self.locals.scope().jumps.push(jump);
                continue;
            };
            match &mut self.program.code[jump.instruction].op {
                Op::Control(Control::Branch(only)) => *only = target,
                Op::Control(Control::Switch { targets, .. }) => targets[jump.case] = target,
                _ => {}
            }
        }
    }
}
