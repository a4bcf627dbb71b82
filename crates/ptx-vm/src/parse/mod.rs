//! Reads a module in one pass, decoding each instruction as it comes.

mod body;
mod declaration;
mod decode;
mod expression;
mod function;
mod lexer;
mod link;
mod operand;
mod order;
mod scope;
mod source;

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};

use lexer::{Lexer, Token};
use scope::Locals;

use crate::declared::Entry;
use crate::error::Parsed;
use crate::ir::{Program, Reg, Slot, Src, Uses, window};
use crate::{ParseError, ParseErrorKind, Variable, limits};

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    Register(Reg),
    /// So many registers from this one on. A 128-bit register is two of 64 bits.
    Vector(Reg, u32),
    Variable(usize),
    Shared(usize),
    /// At this offset in the frame.
    Local(usize),
    FrameParam(Slot),
    /// At this offset in the packed arguments.
    KernelParam(usize),
    Function(usize),
    /// A texture, or a variable that another module defines.
    Unavailable,
}

/// A `.shared` variable. Dynamic ones have no size.
struct Shared {
    size: usize,
    align: usize,
}

pub struct Parser<'a> {
    pub lexer: Lexer<'a>,
    pub program: Program,
    /// The state of the function being read.
    pub locals: Locals<'a>,
    version: (u32, u32),
    symbols: HashMap<&'a str, Symbol>,
    /// For each variable, what an index counts in.
    element_bytes: HashMap<Symbol, usize>,
    constants: HashMap<u64, u32>,
    entries: Vec<Entry>,
    /// For each function.
    uses: Vec<Uses>,
    address_taken: BTreeSet<usize>,
    variables: Vec<Variable>,
    shared: Vec<Shared>,
    variable_bytes: usize,
    initializer_bytes: usize,
}

/// A whole module, decoded and checked.
pub struct Linked {
    pub version: (u32, u32),
    pub target: u32,
    pub program: Program,
    pub entries: Vec<Entry>,
    pub variables: Vec<Variable>,
}

pub fn module(text: &str) -> Parsed<Linked> {
    if text.len() > limits::TEXT_BYTES {
        return Err(ParseError::over_limit(1, "bytes of text", text.len(), limits::TEXT_BYTES));
    }
    static PROGRAMS: AtomicU64 = AtomicU64::new(0);
    let mut parser = Parser {
        lexer: Lexer::new(text.trim_end_matches('\0'))?,
        program: Program {
            id: PROGRAMS.fetch_add(1, Ordering::Relaxed),
            code: Vec::new(),
            constants: vec![0],
            functions: Vec::new(),
            variable_count: 0,
            files: HashMap::new(),
        },
        locals: Locals::default(),
        version: limits::VERSION,
        symbols: HashMap::new(),
        element_bytes: HashMap::new(),
        constants: HashMap::from([(0, 0)]),
        entries: Vec::new(),
        uses: Vec::new(),
        address_taken: BTreeSet::new(),
        variables: Vec::new(),
        shared: Vec::new(),
        variable_bytes: 0,
        initializer_bytes: 0,
    };
    parser.version = parser.version()?;
    let target = parser.target()?;
    while parser.lexer.peek() != Token::End {
        parser.item()?;
    }
    parser.link(target)
}

impl<'a> Parser<'a> {
    fn version(&mut self) -> Parsed<(u32, u32)> {
        self.lexer.expect(Token::Dotted("version"))?;
        let parse = |text: &str| {
            let (major, minor) = text.split_once('.')?;
            Some((major.parse().ok()?, minor.parse().ok()?))
        };
        let version = if let Token::Number(text) = self.lexer.peek() { parse(text) } else { None };
        let version @ (major, minor) = version.ok_or_else(|| self.lexer.expected("a version"))?;
        if version > limits::VERSION {
            let (newest_major, newest_minor) = limits::VERSION;
            let message =
                format!("version {major}.{minor} is newer than {newest_major}.{newest_minor}");
            return Err(ParseError::new(ParseErrorKind::VersionTooNew, self.lexer.line(), message));
        }
        self.lexer.advance()?;
        Ok(version)
    }

    /// Reads `.target` and `.address_size`.
    fn target(&mut self) -> Parsed<u32> {
        let line = self.lexer.line();
        self.lexer.expect(Token::Dotted("target"))?;
        let mut target = None;
        for name in self.lexer.list(Lexer::name)? {
            match name.strip_prefix("sm_").or_else(|| name.strip_prefix("compute_")) {
                Some(number) => target = number.trim_end_matches(['a', 'f']).parse().ok(),
                None if matches!(name, "debug" | "texmode_unified" | "texmode_independent") => {}
                None => {
                    return Err(ParseError::malformed(line, format!("unknown target `{name}`")));
                }
            }
        }
        let target =
            target.ok_or_else(|| ParseError::malformed(line, "expected a target like `sm_75`"))?;
        if target < 20 {
            return Err(ParseError::unsupported(line, "a target before `sm_20`"));
        }
        let line = self.lexer.line();
        if !self.lexer.eat(Token::Dotted("address_size"))? || self.lexer.integer()? != 64 {
            return Err(ParseError::unsupported(line, "a module without `.address_size 64`"));
        }
        Ok(target)
    }

    fn item(&mut self) -> Parsed<()> {
        let mut external = false;
        while let Token::Dotted(linkage @ ("visible" | "weak" | "common" | "extern")) =
            self.lexer.peek()
        {
            external |= linkage == "extern";
            self.lexer.advance()?;
        }
        match self.lexer.peek() {
            Token::Dotted("entry" | "func") => self.function(),
            Token::Dotted(space @ ("global" | "const" | "shared")) => {
                let line = self.lexer.line();
                self.lexer.advance()?;
                for (name, symbol) in self.variables(space, external)? {
                    match self.symbols.get(name) {
                        None | Some(Symbol::Unavailable) => drop(self.symbols.insert(name, symbol)),
                        Some(_) if external => {}
                        Some(_) => return Err(scope::declared_twice(line, name)),
                    }
                }
                Ok(())
            }
            Token::Dotted("file") => self.file(),
            // An alias stays a function without a body, which spoils only its callers.
            Token::Dotted("pragma" | "alias") => self.lexer.skip_past(';'),
            Token::Dotted("section") => {
                self.lexer.skip_past('{')?;
                self.lexer.skip_blocks(1)
            }
            _ => Err(self.lexer.expected("a kernel, function or variable")),
        }
    }

    pub fn lookup(&mut self, name: &'a str) -> Option<Symbol> {
        self.locals.lookup(name).or_else(|| self.symbols.get(name).copied())
    }

    /// An operand that holds `value` in every thread.
    pub fn constant(&mut self, value: u64) -> Src {
        let constants = &mut self.program.constants;
        Src::Const(*self.constants.entry(value).or_insert_with(|| {
            constants.push(value);
            constants.len() as u32 - 1
        }))
    }

    /// The address of a function, which calls through pointers may now reach.
    pub fn function_address(&mut self, index: usize) -> u64 {
        self.address_taken.insert(index);
        window::FUNCTIONS + index as u64
    }
}
