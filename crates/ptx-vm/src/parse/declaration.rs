//! Declarations of variables and parameters, and their initializers.

use super::lexer::{Lexer, Literal, Token};
use super::{Parser, Symbol};
use crate::declared::{Relocation, Variable};
use crate::error::Parsed;
use crate::limits;
use crate::types::Type;

/// What a declaration says before its names, as in `.align 8 .b8`.
#[derive(Clone, Copy)]
pub struct Element {
    /// `None` for a texture, sampler or surface.
    pub ty: Option<Type>,
    pub vector: usize,
    pub align: usize,
}

impl Element {
    pub fn parse(lexer: &mut Lexer<'_>) -> Parsed<Self> {
        let (mut ty, mut vector, mut align) = (None, 1, None);
        // After `.ptr`, a space and an alignment describe what is pointed at.
        let (mut pointer, mut opaque) = (false, false);
        while let Token::Dotted(word) = lexer.peek() {
            let line = lexer.line();
            lexer.advance()?;
            match word {
                "align" => {
                    let bytes = lexer.integer()?;
                    if !bytes.is_power_of_two() {
                        return Err(
                            lexer.malformed(format!("alignment {bytes} is not a power of two"))
                        );
                    }
                    if !pointer {
                        lexer.limit("bytes of alignment", bytes, limits::ALIGNMENT)?;
                        align = Some(bytes as usize);
                    }
                }
                "attribute" => lexer.skip_past(')')?,
                "ptr" => pointer = true,
                "global" | "const" | "shared" | "local" if pointer => {}
                "v2" => vector = 2,
                "v4" => vector = 4,
                "texref" | "samplerref" | "surfref" => opaque = true,
                "b128" if ty.is_none() => (ty, vector) = (Some(Type::B64), 2),
                _ if ty.is_none() && Type::named(word).is_some() => ty = Type::named(word),
                _ => {
                    let message = format!("unexpected {} in a declaration", Token::Dotted(word));
                    return Err(crate::ParseError::malformed(line, message));
                }
            }
        }
        if ty.is_none() && !opaque {
            return Err(lexer.expected("a type"));
        }
        let natural = ty.map_or(8, |ty| ty.bytes().max(1) * vector);
        Ok(Self { ty, vector, align: align.unwrap_or(natural) })
    }

    pub fn bytes(self) -> usize {
        self.scalar_bytes() * self.vector
    }

    fn scalar_bytes(self) -> usize {
        self.ty.map_or(8, Type::bytes)
    }
}

/// One name that is declared in memory, with its array bounds.
pub struct Declared<'a> {
    pub name: &'a str,
    pub align: usize,
    /// Zero for an array without a bound.
    pub size: usize,
    /// The bytes between the items at each level of an initializer's braces.
    strides: Vec<usize>,
}

impl<'a> Declared<'a> {
    pub fn parse(lexer: &mut Lexer<'a>, element: Element) -> Parsed<Self> {
        if element.ty == Some(Type::PRED) {
            return Err(lexer.malformed("only a register can be a predicate"));
        }
        let name = lexer.name()?;
        let mut bounds = Vec::new();
        while lexer.eat_punct('[')? {
            let open = bounds.is_empty() && lexer.peek() == Token::Punct(']');
            bounds.push(if open { 0 } else { lexer.integer()? });
            lexer.expect_punct(']')?;
            lexer.limit("array dimensions", bounds.len(), limits::NESTING)?;
        }
        if element.vector > 1 {
            bounds.push(element.vector as u64);
        }
        let mut size = element.scalar_bytes();
        let mut strides = vec![0; bounds.len()];
        for (stride, bound) in strides.iter_mut().zip(bounds).rev() {
            *stride = size;
            let bytes = u128::from(bound) * size as u128;
            lexer.limit("bytes in a variable", bytes, limits::VARIABLE_BYTES as u128)?;
            size = bytes as usize;
        }
        Ok(Self { name, align: element.align, size, strides })
    }

    /// Room for a value that a call passes in a register.
    pub fn unnamed(size: usize) -> Self {
        Self { name: "_", align: size, size, strides: Vec::new() }
    }

    /// Puts this variable at the first aligned offset from `end`, and moves `end` past it.
    pub fn place(&self, end: &mut usize) -> usize {
        let offset = end.next_multiple_of(self.align);
        *end = offset + self.size;
        offset
    }
}

impl<'a> Parser<'a> {
    /// The rest of a `.global`, `.const` or `.shared` declaration, and the symbols that it makes.
    pub(super) fn variables(
        &mut self,
        space: &str,
        external: bool,
    ) -> Parsed<Vec<(&'a str, Symbol)>> {
        let element = Element::parse(&mut self.lexer)?;
        let mut symbols = Vec::new();
        loop {
            let declared = Declared::parse(&mut self.lexer, element)?;
            let symbol = match element.ty {
                Some(_) if space == "shared" && (declared.size == 0) == external => {
                    self.shared.push(super::Shared { size: declared.size, align: declared.align });
                    Symbol::Shared(self.shared.len() - 1)
                }
                Some(ty) if space != "shared" && !external => {
                    self.variable(&declared, ty, space == "const")?
                }
                _ => Symbol::Unavailable,
            };
            self.element_bytes.insert(symbol, element.bytes());
            symbols.push((declared.name, symbol));
            if !self.lexer.eat_punct(',')? {
                self.lexer.expect_punct(';')?;
                return Ok(symbols);
            }
        }
    }

    fn variable(&mut self, declared: &Declared<'a>, ty: Type, constant: bool) -> Parsed<Symbol> {
        let mut variable = Variable {
            name: declared.name.to_owned(),
            constant,
            size: declared.size,
            align: declared.align,
            prefix: Vec::new(),
            relocations: Vec::new(),
        };
        if self.lexer.eat_punct('=')? {
            let room = if declared.size == 0 { limits::VARIABLE_BYTES } else { declared.size };
            let end = self.initializer(&mut variable, ty, &declared.strides, 0..room)?;
            variable.size = variable.size.max(end);
        }
        self.initializer_bytes += variable.prefix.len();
        self.variable_bytes += variable.size;
        self.lexer.limit("bytes of variables", self.variable_bytes, limits::VARIABLE_BYTES)?;
        self.variables.push(variable);
        Ok(Symbol::Variable(self.variables.len() - 1))
    }

    /// Fills the start of `room` and returns where the last item ends.
    fn initializer(
        &mut self,
        variable: &mut Variable,
        ty: Type,
        strides: &[usize],
        room: std::ops::Range<usize>,
    ) -> Parsed<usize> {
        let Some((&stride, inner)) = strides.split_first() else {
            let end = room.start + ty.bytes();
            let total = self.initializer_bytes + end;
            self.lexer.limit("bytes of initializers", total, limits::INITIALIZER_BYTES)?;
            let value = self.initial_value(variable, ty, room.start)?;
            variable.prefix.resize(room.start, 0);
            variable.prefix.extend(&value.to_le_bytes()[..ty.bytes()]);
            return Ok(end);
        };
        self.lexer.expect_punct('{')?;
        let mut at = room.start;
        loop {
            if stride == 0 || at + stride > room.end {
                return Err(self
                    .lexer
                    .malformed(format!("too many values for `{}`", variable.name)));
            }
            self.initializer(variable, ty, inner, at..at + stride)?;
            at += stride;
            if !self.lexer.eat_punct(',')? {
                self.lexer.expect_punct('}')?;
                return Ok(at);
            }
        }
    }

    fn initial_value(&mut self, variable: &mut Variable, ty: Type, at: usize) -> Parsed<u64> {
        if let Token::Name(_) = self.lexer.peek() {
            if ty.bits != 64 {
                return Err(self.lexer.unsupported("an address of fewer than 64 bits"));
            }
            return self.initial_address(variable, at, 0..8);
        }
        let literal = self.lexer.expression()?;
        // `0xFF00(address)` picks one byte, for a pointer in a packed struct.
        if let Literal::Integer(mask) = literal
            && let Some(byte) = (0..8).find(|byte| mask == 0xff << (8 * byte))
            && self.lexer.eat_punct('(')?
        {
            let address = self.initial_address(variable, at, byte..byte + 1)?;
            self.lexer.expect_punct(')')?;
            return Ok(address >> (8 * byte) & 0xff);
        }
        literal
            .bits(ty)
            .ok_or_else(|| self.lexer.malformed("this value does not suit the variable's type"))
    }

    /// Gives a function's address, or leaves a relocation for a variable's and gives zero.
    fn initial_address(
        &mut self,
        variable: &mut Variable,
        at: usize,
        bytes: std::ops::Range<usize>,
    ) -> Parsed<u64> {
        let mut name = self.lexer.name()?;
        if name == "generic" && self.lexer.eat_punct('(')? {
            name = self.lexer.name()?;
            self.lexer.expect_punct(')')?;
        }
        let addend = self.lexer.offset()?;
        let target = match self.lookup(name) {
            _ if name == variable.name => self.variables.len(),
            Some(Symbol::Variable(index)) => index,
            Some(Symbol::Function(index)) => {
                return Ok(self.function_address(index).wrapping_add(addend));
            }
            Some(_) => {
                return Err(self.lexer.unsupported(format!("the address of `{name}` as a value")));
            }
            None => return Err(self.lexer.malformed(format!("`{name}` is not declared"))),
        };
        variable.relocations.push(Relocation { at, variable: target, addend, bytes });
        Ok(0)
    }
}
