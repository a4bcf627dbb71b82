//! The names, registers and frame of the function being read.

use std::collections::HashMap;

use super::Symbol;
use super::declaration::Declared;
use super::source::Locations;
use crate::error::Parsed;
use crate::ir::{Reg, Slot, Uses};
use crate::{ParseError, limits};

pub fn declared_twice(line: u32, name: &str) -> ParseError {
    ParseError::malformed(line, format!("`{name}` is declared twice"))
}

/// A use of a label, which may be defined further on.
pub struct Jump<'a> {
    pub label: &'a str,
    pub line: u32,
    pub instruction: usize,
    /// Which of the instruction's targets it is.
    pub case: usize,
}

/// What a `.reg` declaration makes each of its names.
#[derive(Clone, Copy)]
pub struct Kind {
    pub bits: u32,
    pub vector: u32,
}

impl Kind {
    /// Takes the next of a function's `registers`.
    pub fn allocate(self, registers: &mut u32) -> Symbol {
        let first = Reg { index: *registers, bits: self.bits };
        *registers += self.vector;
        if self.vector == 1 { Symbol::Register(first) } else { Symbol::Vector(first, self.vector) }
    }
}

/// What a pair of braces declares.
#[derive(Default)]
pub struct Scope<'a> {
    symbols: HashMap<&'a str, Symbol>,
    /// The count and kind of each `%r<N>`. A member gets its register when first used.
    families: HashMap<&'a str, (u64, Kind)>,
    /// By number, since `%r01` is `%r1`.
    members: HashMap<(&'a str, u64), Symbol>,
    pub labels: HashMap<&'a str, usize>,
    pub jumps: Vec<Jump<'a>>,
    frame_start: usize,
}

#[derive(Default)]
pub struct Locals<'a> {
    pub uses: Uses,
    pub registers: u32,
    pub has_vectors: bool,
    /// The `.reg` parameters and results. Like the others, they are passed in the frame.
    pub register_params: Vec<(Reg, Slot)>,
    pub register_results: Vec<(Reg, Slot)>,
    pub locations: Locations,
    pub jump_tables: HashMap<&'a str, Vec<&'a str>>,
    innermost: Scope<'a>,
    outer: Vec<Scope<'a>>,
    carry: Option<Reg>,
    frame_end: usize,
    frame_bytes: usize,
    frame_align: usize,
}

impl<'a> Locals<'a> {
    pub fn depth(&self) -> usize {
        self.outer.len()
    }

    pub fn scope(&mut self) -> &mut Scope<'a> {
        &mut self.innermost
    }

    pub fn open_scope(&mut self) {
        let inner = Scope { frame_start: self.frame_end, ..Scope::default() };
        self.outer.push(std::mem::replace(&mut self.innermost, inner));
    }

    pub fn close_scope(&mut self) -> Scope<'a> {
        self.frame_end = self.innermost.frame_start;
        std::mem::replace(&mut self.innermost, self.outer.pop().unwrap_or_default())
    }

    /// Marks the function as unable to run. The first reason is kept.
    pub fn spoil(&mut self, reason: ParseError) {
        self.uses.unsupported.get_or_insert(reason);
    }

    pub fn declare(&mut self, name: &'a str, symbol: Symbol, line: u32) -> Parsed<()> {
        match self.innermost.symbols.insert(name, symbol) {
            Some(_) if name != "_" => Err(declared_twice(line, name)),
            _ => Ok(()),
        }
    }

    pub fn declare_family(
        &mut self,
        prefix: &'a str,
        count: u64,
        kind: Kind,
        line: u32,
    ) -> Parsed<()> {
        match self.innermost.families.insert(prefix, (count, kind)) {
            Some(_) => Err(declared_twice(line, prefix)),
            None => Ok(()),
        }
    }

    pub fn lookup(&mut self, name: &'a str) -> Option<Symbol> {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = name[prefix.len()..].parse::<u64>().ok();
        for scope in std::iter::once(&mut self.innermost).chain(self.outer.iter_mut().rev()) {
            if let Some(&symbol) = scope.symbols.get(name) {
                return Some(symbol);
            }
            if let Some(number) = number
                && let Some(&(count, kind)) = scope.families.get(prefix)
                && number < count
            {
                let member = scope.members.entry((prefix, number));
                return Some(*member.or_insert_with(|| kind.allocate(&mut self.registers)));
            }
        }
        None
    }

    pub fn new_register(&mut self, bits: u32) -> Reg {
        self.registers += 1;
        Reg { index: self.registers - 1, bits }
    }

    /// The flag that `add.cc` and its kin write.
    pub fn carry(&mut self) -> Reg {
        let carry = self.carry.unwrap_or_else(|| self.new_register(1));
        *self.carry.insert(carry)
    }

    /// Reserves part of the frame until the current scope closes.
    pub fn allocate(&mut self, variable: &Declared<'_>, line: u32) -> Parsed<Slot> {
        let offset = variable.place(&mut self.frame_end);
        if self.frame_end > limits::LOCAL_BYTES {
            let what = "bytes of local memory";
            return Err(ParseError::over_limit(line, what, self.frame_end, limits::LOCAL_BYTES));
        }
        self.frame_bytes = self.frame_bytes.max(self.frame_end);
        self.frame_align = self.frame_align.max(variable.align);
        Ok(Slot { offset, size: variable.size })
    }

    /// The size and alignment of the frame.
    pub fn frame_layout(&self) -> (usize, usize) {
        (self.frame_bytes, self.frame_align.max(16))
    }
}
