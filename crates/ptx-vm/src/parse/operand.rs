//! The syntax of operands.

use super::lexer::{Lexer, Literal, Token};
use crate::bits::ones;
use crate::error::Parsed;
use crate::float::{Format, Rounder};
use crate::ir::Reg;
use crate::types::{Class, Type};

#[derive(Clone, Debug)]
pub enum Operand<'a> {
    Literal(Literal),
    /// A register, variable, function or label, as in `%r1`, `%tid.x` or `table+4`.
    Name {
        name: &'a str,
        component: Option<&'a str>,
        offset: u64,
    },
    /// `array[2]`
    Element(&'a str, u64),
    /// Part of a vector register, once its name has been looked up.
    Register(Reg),
    /// `!p`
    Not(&'a str),
    /// `d|p`
    Pair(&'a str, &'a str),
    /// `[base+offset]`
    Address {
        base: Option<&'a str>,
        offset: u64,
    },
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `(a, b)`
    List(Vec<Operand<'a>>),
}

impl<'a> Operand<'a> {
    pub fn parse(lexer: &mut Lexer<'a>) -> Parsed<Self> {
        if lexer.eat_punct('{')? {
            Ok(Self::Vector(lexer.list_until('}', Self::scalar)?))
        } else if lexer.peek() == Token::Punct('(') && is_name(lexer.peek_second()?) {
            Self::parse_in_call(lexer)
        } else if lexer.eat_punct('[')? {
            let address = match Self::scalar(lexer)? {
                Self::Name { name, component: None, offset } => {
                    Self::Address { base: Some(name), offset }
                }
                Self::Literal(Literal::Integer(offset)) => Self::Address { base: None, offset },
                _ => return Err(lexer.malformed("expected a register, variable or number in `[]`")),
            };
            lexer.expect_punct(']')?;
            Ok(address)
        } else {
            Self::scalar(lexer)
        }
    }

    /// Takes any parenthesis to open a list.
    pub fn parse_in_call(lexer: &mut Lexer<'a>) -> Parsed<Self> {
        match lexer.eat_punct('(')? {
            true => Ok(Self::List(lexer.list_until(')', Self::scalar)?)),
            false => Self::scalar(lexer),
        }
    }

    fn scalar(lexer: &mut Lexer<'a>) -> Parsed<Self> {
        match lexer.peek() {
            Token::Punct('!') if is_name(lexer.peek_second()?) => {
                lexer.advance()?;
                Ok(Self::Not(lexer.name()?))
            }
            Token::Name("WARP_SZ")
            | Token::Number(_)
            | Token::Punct('(' | '+' | '-' | '!' | '~') => Ok(Self::Literal(lexer.expression()?)),
            Token::Name(name) => {
                lexer.advance()?;
                if lexer.eat_punct('|')? {
                    Ok(Self::Pair(name, lexer.name()?))
                } else if lexer.eat_punct('[')? {
                    if is_name(lexer.peek()) {
                        return Err(lexer.unsupported("an array index in a register"));
                    }
                    let index = lexer.integer_expression()?;
                    lexer.expect_punct(']').map(|()| Self::Element(name, index))
                } else {
                    Ok(Self::Name { name, component: lexer.dotted()?, offset: lexer.offset()? })
                }
            }
            _ => Err(lexer.expected("an operand")),
        }
    }

    pub fn named(name: &'a str) -> Self {
        Self::Name { name, component: None, offset: 0 }
    }

    /// The name, if the operand is nothing more.
    pub fn plain_name(&self) -> Option<&'a str> {
        match *self {
            Self::Name { name, component: None, offset: 0 } => Some(name),
            _ => None,
        }
    }
}

/// `WARP_SZ` is a constant.
fn is_name(token: Token<'_>) -> bool {
    matches!(token, Token::Name(name) if name != "WARP_SZ")
}

impl Literal {
    /// The bits of this literal as a `ty`, unless PTX does not convert it to that type.
    pub fn bits(self, ty: Type) -> Option<u64> {
        let single = Rounder::nearest(Format::F32);
        match (self, ty.class, ty.bits) {
            (Self::Integer(value), Class::Predicate, _) => Some(u64::from(value != 0)),
            (Self::Integer(value), Class::Bits | Class::Unsigned | Class::Signed, bits) => {
                Some(value & ones(bits))
            }
            (Self::F32(bits), Class::Bits | Class::Float(_), 32) => Some(bits.into()),
            (Self::F64(bits), Class::Bits | Class::Float(_), 64) => Some(bits),
            (Self::F64(bits), Class::Float(_), 32) => Some(single.convert(f64::from_bits(bits))),
            _ => None,
        }
    }
}
