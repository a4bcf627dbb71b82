//! Constant expressions. They have C's operators, on 64-bit integers and on doubles.

use super::lexer::{Lexer, Literal, Token};
use crate::error::Parsed;
use crate::lanes::WARP_SIZE;
use crate::limits;

#[derive(Clone, Copy)]
struct Constant {
    literal: Literal,
    is_unsigned: bool,
}

impl Constant {
    fn integer(bits: u64, is_unsigned: bool) -> Self {
        Self { literal: Literal::Integer(bits), is_unsigned }
    }

    fn truth(holds: bool) -> Self {
        Self::integer(holds.into(), false)
    }

    fn double(value: f64) -> Self {
        Self { literal: Literal::F64(value.to_bits()), is_unsigned: false }
    }
}

/// Each with its precedence, and before any that it starts with.
const OPERATORS: [(&str, u8); 18] = [
    ("||", 1),
    ("&&", 2),
    ("|", 3),
    ("^", 4),
    ("&", 5),
    ("==", 6),
    ("!=", 6),
    ("<<", 8),
    (">>", 8),
    ("<=", 7),
    (">=", 7),
    ("<", 7),
    (">", 7),
    ("+", 9),
    ("-", 9),
    ("*", 10),
    ("/", 10),
    ("%", 10),
];

impl Lexer<'_> {
    pub fn expression(&mut self) -> Parsed<Literal> {
        Ok(self.conditional(0)?.literal)
    }

    pub fn integer_expression(&mut self) -> Parsed<u64> {
        let constant = self.conditional(0)?;
        self.bits_of(constant)
    }

    /// Any `+ N` that follows a name.
    pub fn offset(&mut self) -> Parsed<u64> {
        if self.peek() == Token::Punct('-') {
            return Err(self.malformed("a negative offset is written `+-`"));
        }
        if self.eat_punct('+')? { self.integer_expression() } else { Ok(0) }
    }

    fn bits_of(&self, constant: Constant) -> Parsed<u64> {
        match constant.literal {
            Literal::Integer(bits) => Ok(bits),
            _ => Err(self.malformed("expected an integer, found a float")),
        }
    }

    fn conditional(&mut self, depth: usize) -> Parsed<Constant> {
        let condition = self.binary(0, depth)?;
        if !self.eat_punct('?')? {
            return Ok(condition);
        }
        let first = self.conditional(depth + 1)?;
        self.expect_punct(':')?;
        let second = self.conditional(depth + 1)?;
        let chosen = if self.bits_of(condition)? != 0 { first } else { second };
        Ok(Constant { is_unsigned: first.is_unsigned | second.is_unsigned, ..chosen })
    }

    /// Reads operators whose precedence is above `floor`.
    fn binary(&mut self, floor: u8, depth: usize) -> Parsed<Constant> {
        let mut left = self.unary(depth)?;
        while let Some(&(operator, precedence)) = OPERATORS.iter().find(|it| self.is_at(it.0))
            && precedence > floor
        {
            for _ in 0..operator.len() {
                self.advance()?;
            }
            let right = self.binary(precedence, depth)?;
            left = apply(operator, left, right).map_err(|message| self.malformed(message))?;
        }
        Ok(left)
    }

    fn unary(&mut self, depth: usize) -> Parsed<Constant> {
        self.limit("levels in an expression", depth, limits::NESTING)?;
        if self.eat(Token::Name("WARP_SZ"))? {
            return Ok(Constant::integer(WARP_SIZE as u64, false));
        }
        let Token::Punct(mark @ ('(' | '+' | '-' | '!' | '~')) = self.peek() else {
            let has_suffix = matches!(self.peek(), Token::Number(text) if text.ends_with('U'));
            let literal = self.literal()?;
            let is_huge = matches!(literal, Literal::Integer(bits) if bits > i64::MAX as u64);
            return Ok(Constant { literal, is_unsigned: has_suffix || is_huge });
        };
        self.advance()?;
        if mark == '(' {
            return self.parenthesized(depth + 1);
        }
        let operand = self.unary(depth + 1)?;
        Ok(match mark {
            '+' => operand,
            '-' => Constant { literal: operand.literal.negated(), ..operand },
            '!' => Constant::truth(self.bits_of(operand)? == 0),
            _ => Constant::integer(!self.bits_of(operand)?, true),
        })
    }

    /// A cast or an expression, after its opening parenthesis.
    fn parenthesized(&mut self, depth: usize) -> Parsed<Constant> {
        let Token::Dotted(ty @ ("s64" | "u64")) = self.peek() else {
            let inner = self.conditional(depth)?;
            return self.expect_punct(')').map(|()| inner);
        };
        self.advance()?;
        self.expect_punct(')')?;
        let operand = self.unary(depth)?;
        Ok(Constant::integer(self.bits_of(operand)?, ty == "u64"))
    }
}

fn compare<T: PartialOrd>(operator: &str, a: T, b: T) -> Option<Constant> {
    Some(Constant::truth(match operator {
        "==" => a == b,
        "!=" => a != b,
        "<" => a < b,
        "<=" => a <= b,
        ">" => a > b,
        ">=" => a >= b,
        _ => return None,
    }))
}

fn apply(operator: &str, left: Constant, right: Constant) -> Result<Constant, String> {
    let mismatch = || format!("`{operator}` cannot take these constants");
    let (a, b) = match (left.literal, right.literal) {
        (Literal::Integer(a), Literal::Integer(b)) => (a, b),
        (Literal::F64(a), Literal::F64(b)) => {
            let (a, b) = (f64::from_bits(a), f64::from_bits(b));
            return Ok(Constant::double(match operator {
                "+" => a + b,
                "-" => a - b,
                "*" => a * b,
                "/" => a / b,
                _ => return compare(operator, a, b).ok_or_else(mismatch),
            }));
        }
        _ => return Err(mismatch()),
    };
    let is_unsigned = left.is_unsigned | right.is_unsigned;
    let wide = |bits: u64, is_unsigned| if is_unsigned { bits.into() } else { bits as i64 as i128 };
    let (x, y) = (wide(a, is_unsigned), wide(b, is_unsigned));
    let result = match operator {
        "/" | "%" if b == 0 => return Err("this constant divides by zero".to_owned()),
        "%" => return Ok(Constant::integer(a % b, false)),
        "<<" | ">>" => {
            let (value, by) = (wide(a, left.is_unsigned), b.min(64));
            let shifted = if operator == "<<" { value << by } else { value >> by };
            return Ok(Constant::integer(shifted as u64, left.is_unsigned));
        }
        "||" => return Ok(Constant::truth(a != 0 || b != 0)),
        "&&" => return Ok(Constant::truth(a != 0 && b != 0)),
        "|" => x | y,
        "^" => x ^ y,
        "&" => x & y,
        "+" => x + y,
        "-" => x - y,
        "*" => x.wrapping_mul(y),
        "/" => x / y,
        _ => return compare(operator, x, y).ok_or_else(mismatch),
    };
    Ok(Constant::integer(result as u64, is_unsigned))
}
