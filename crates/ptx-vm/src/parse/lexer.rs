//! Splits PTX text into tokens, one ahead of the parser.

use std::fmt;

use crate::error::{ParseError, Parsed};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Name(&'a str),
    /// A directive, modifier or vector component, without its dot.
    Dotted(&'a str),
    Number(&'a str),
    /// Without its quotes.
    Text(&'a str),
    Punct(char),
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(word) | Self::Number(word) => write!(f, "`{word:.80}`"),
            Self::Dotted(word) => write!(f, "`.{word:.80}`"),
            Self::Text(_) => f.write_str("a string"),
            Self::Punct(mark) => write!(f, "`{mark}`"),
            Self::End => f.write_str("the end of the text"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Literal {
    Integer(u64),
    F32(u32),
    F64(u64),
}

impl Literal {
    pub fn negated(self) -> Self {
        match self {
            Self::Integer(value) => Self::Integer(value.wrapping_neg()),
            Self::F32(bits) => Self::F32(bits ^ 1 << 31),
            Self::F64(bits) => Self::F64(bits ^ 1 << 63),
        }
    }
}

#[derive(Clone)]
pub struct Lexer<'a> {
    rest: &'a str,
    next: Token<'a>,
    /// The line of `next`.
    line: u32,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Parsed<Self> {
        let mut lexer = Self { rest: text, next: Token::End, line: 1 };
        lexer.advance()?;
        Ok(lexer)
    }

    pub fn peek(&self) -> Token<'a> {
        self.next
    }

    /// The token after the next.
    pub fn peek_second(&self) -> Parsed<Token<'a>> {
        self.clone().scan()
    }

    /// Whether the text goes on with this operator.
    pub fn is_at(&self, operator: &str) -> bool {
        let rest = match self.next {
            Token::Punct(mark) => operator.strip_prefix(mark),
            Token::Name("%") => operator.strip_prefix('%'),
            _ => None,
        };
        rest.is_some_and(|rest| self.rest.starts_with(rest))
    }

    pub fn line(&self) -> u32 {
        self.line
    }

    pub fn advance(&mut self) -> Parsed<Token<'a>> {
        let scanned = self.scan()?;
        Ok(std::mem::replace(&mut self.next, scanned))
    }

    pub fn malformed(&self, message: impl Into<String>) -> ParseError {
        ParseError::malformed(self.line, message)
    }

    pub fn unsupported(&self, what: impl fmt::Display) -> ParseError {
        ParseError::unsupported(self.line, what)
    }

    pub fn expected(&self, what: impl fmt::Display) -> ParseError {
        self.malformed(format!("expected {what}, found {}", self.next))
    }

    /// Refuses a `count` of `what` above `limit`.
    pub fn limit<T: PartialOrd + fmt::Display>(
        &self,
        what: &str,
        count: T,
        limit: T,
    ) -> Parsed<()> {
        if count > limit {
            return Err(ParseError::over_limit(self.line, what, count, limit));
        }
        Ok(())
    }

    pub fn eat(&mut self, token: Token<'_>) -> Parsed<bool> {
        let found = self.next == token;
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    pub fn eat_punct(&mut self, mark: char) -> Parsed<bool> {
        self.eat(Token::Punct(mark))
    }

    pub fn expect(&mut self, token: Token<'_>) -> Parsed<()> {
        if self.eat(token)? { Ok(()) } else { Err(self.expected(token)) }
    }

    pub fn expect_punct(&mut self, mark: char) -> Parsed<()> {
        self.expect(Token::Punct(mark))
    }

    pub fn name(&mut self) -> Parsed<&'a str> {
        let Token::Name(name) = self.next else { return Err(self.expected("a name")) };
        self.advance()?;
        Ok(name)
    }

    pub fn dotted(&mut self) -> Parsed<Option<&'a str>> {
        let Token::Dotted(word) = self.next else { return Ok(None) };
        self.advance()?;
        Ok(Some(word))
    }

    /// A number, with any minus sign.
    pub fn literal(&mut self) -> Parsed<Literal> {
        let negative = self.eat_punct('-')?;
        let Token::Number(digits) = self.next else { return Err(self.expected("a number")) };
        let literal = number(digits).ok_or_else(|| self.expected("a valid number"))?;
        self.advance()?;
        Ok(if negative { literal.negated() } else { literal })
    }

    pub fn integer(&mut self) -> Parsed<u64> {
        let line = self.line;
        match self.literal()? {
            Literal::Integer(value) => Ok(value),
            _ => Err(ParseError::malformed(line, "expected an integer, found a float")),
        }
    }

    /// Items with commas between them.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_punct(',')? {
            items.push(item(self)?);
            self.limit("items in a list", items.len(), crate::limits::LIST_LENGTH)?;
        }
        Ok(items)
    }

    /// Like [`Self::list`], but it may be empty and ends with `close`.
    pub fn list_until<T>(
        &mut self,
        close: char,
        item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let items = if self.next == Token::Punct(close) { Vec::new() } else { self.list(item)? };
        self.expect_punct(close)?;
        Ok(items)
    }

    pub fn skip_past(&mut self, mark: char) -> Parsed<()> {
        while !self.eat_punct(mark)? {
            if self.advance()? == Token::End {
                return Err(self.expected(Token::Punct(mark)));
            }
        }
        Ok(())
    }

    /// Skips past the braces that close `depth` open blocks.
    pub fn skip_blocks(&mut self, mut depth: usize) -> Parsed<()> {
        while depth > 0 {
            match self.advance()? {
                Token::Punct('{') => depth += 1,
                Token::Punct('}') => depth -= 1,
                Token::End => return Err(self.expected("`}`")),
                _ => {}
            }
        }
        Ok(())
    }

    fn take(&mut self, len: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest;
        taken
    }

    fn skip_blanks(&mut self) -> Parsed<()> {
        loop {
            let len = match self.rest.as_bytes() {
                [b'/', b'/', ..] => self.rest.find('\n').unwrap_or(self.rest.len()),
                [b'/', b'*', ..] => {
                    let end = self.rest[2..].find("*/");
                    end.ok_or_else(|| self.malformed("this comment never ends"))? + 4
                }
                [blank, ..] if blank.is_ascii_whitespace() => 1,
                _ => return Ok(()),
            };
            self.line += self.take(len).bytes().filter(|&byte| byte == b'\n').count() as u32;
        }
    }

    fn scan(&mut self) -> Parsed<Token<'a>> {
        self.skip_blanks()?;
        let bytes = self.rest.as_bytes();
        let word_end = |from: usize| {
            let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$');
            from + bytes[from..].iter().take_while(in_word).count()
        };
        Ok(match bytes {
            [] => Token::End,
            [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' | b'%', ..] => {
                Token::Name(self.take(word_end(1)))
            }
            [b'.', first, ..] if first.is_ascii_alphanumeric() => {
                let mut end = word_end(1);
                while bytes[end..].starts_with(b"::") {
                    end = word_end(end + 2);
                }
                Token::Dotted(&self.take(end)[1..])
            }
            [b'0'..=b'9', ..] => {
                let mut end = word_end(1);
                if bytes.get(end) == Some(&b'.') {
                    end = word_end(end + 1);
                }
                let decimal = !matches!(bytes, [b'0', b'x' | b'X' | b'f' | b'F' | b'd' | b'D', ..]);
                if decimal && matches!(bytes[end - 1..], [b'e' | b'E', b'+' | b'-', ..]) {
                    end = word_end(end + 1);
                }
                Token::Number(self.take(end))
            }
            [b'"', inside @ ..] => {
                let end = inside.iter().position(|byte| matches!(byte, b'"' | b'\n'));
                let end = end.filter(|&end| inside[end] == b'"');
                let end = end.ok_or_else(|| self.malformed("this string never ends"))?;
                Token::Text(&self.take(end + 2)[1..=end])
            }
            [mark, ..] if mark.is_ascii_punctuation() => {
                self.take(1);
                Token::Punct(char::from(*mark))
            }
            [byte, ..] => return Err(self.malformed(format!("unexpected byte {byte:#04x}"))),
        })
    }
}

fn number(text: &str) -> Option<Literal> {
    let integer = |digits: &str, radix| {
        let digits = digits.strip_suffix('U').unwrap_or(digits);
        u64::from_str_radix(digits, radix).ok().map(Literal::Integer)
    };
    match text.split_at_checked(2) {
        Some(("0f" | "0F", hex)) if hex.len() == 8 => {
            u32::from_str_radix(hex, 16).ok().map(Literal::F32)
        }
        Some(("0d" | "0D", hex)) if hex.len() == 16 => {
            u64::from_str_radix(hex, 16).ok().map(Literal::F64)
        }
        Some(("0x" | "0X", digits)) => integer(digits, 16),
        Some(("0b" | "0B", digits)) => integer(digits, 2),
        _ if text.contains(['.', 'e', 'E']) => {
            text.parse().ok().map(f64::to_bits).map(Literal::F64)
        }
        _ => integer(text, if text.starts_with('0') { 8 } else { 10 }),
    }
}
