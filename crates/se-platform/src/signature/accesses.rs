//! Which parameters the addresses in a kernel's loads and stores are computed from.
//!
//! Every value that flows into a register counts, in whatever order and through whatever arithmetic.
//! So the answer may name too many origins, but never too few. Calls are not followed.

use std::collections::HashMap;

use super::tokens::{Tokens, is_name};
use super::{PtxParameter, type_size};

/// A set of 64-bit parameters, with a bit for each index.
pub(super) type Origins = u64;

/// Any other source of an address: memory, a variable, a struct, or a parameter past the 63rd.
pub(super) const OTHER: Origins = 1 << 63;

pub(super) fn origin(index: usize) -> Origins {
    1 << index.min(63)
}

/// An instruction that can touch global memory.
pub(super) struct MemoryAccess<'a> {
    pub(super) origins: Origins,
    pub(super) writes: bool,
    /// The type that it moves, such as `.f32`, unless that is a vector.
    pub(super) scalar: Option<&'a str>,
    /// Its opcode, as a part of the module's text.
    pub(super) opcode: &'a str,
}

#[derive(Default)]
struct Instruction<'a> {
    opcode: &'a str,
    modifiers: Vec<&'a str>,
    /// The names in the first operand, unless that is an address.
    results: Vec<&'a str>,
    /// The names in brackets.
    address: Vec<&'a str>,
    sources: Vec<&'a str>,
    has_vector_source: bool,
}

impl<'a> Instruction<'a> {
    fn parse(opcode: &'a str, tokens: &mut Tokens<'a>) -> Self {
        let mut instruction = Self { opcode, ..Self::default() };
        let (mut is_first, mut in_brackets, mut in_braces, mut previous) = (true, false, false, "");
        for token in tokens.take_while(|token| *token != ";") {
            match token {
                "[" | "]" => in_brackets = token == "[",
                "{" | "}" => {
                    in_braces = token == "{";
                    instruction.has_vector_source |= !is_first;
                }
                "," if !in_braces => is_first = false,
                _ if token.starts_with('.') => instruction.modifiers.push(token),
                // The end of a modifier such as `.L1::evict_last`.
                _ if !is_name(token) || previous == ":" => {}
                _ if in_brackets => instruction.address.push(token),
                _ if is_first => instruction.results.push(token),
                _ => instruction.sources.push(token),
            }
            previous = token;
        }
        instruction
    }

    fn has(&self, modifiers: &[&str]) -> bool {
        self.modifiers.iter().any(|modifier| modifiers.contains(modifier))
    }

    fn ty(&self) -> Option<&'a str> {
        self.modifiers.iter().copied().find(|modifier| type_size(modifier).is_some())
    }

    fn is_global_access(&self) -> bool {
        matches!(self.opcode, "ld" | "ldu" | "st" | "atom" | "red")
            && !self.has(&[".param", ".shared", ".local", ".const"])
    }
}

/// `body` starts where the kernel's parameter list ends.
fn instructions(body: &str) -> Vec<Instruction<'_>> {
    let (mut tokens, mut all, mut depth) = (Tokens(body), Vec::new(), 1);
    tokens.find(|token| *token == "{");
    while let Some(token) = tokens.next().filter(|_| depth > 0) {
        match token {
            "{" => depth += 1,
            "}" => depth -= 1,
            "@" => _ = tokens.find(|token| is_name(token)),
            ".loc" | ".file" => tokens.skip_line(),
            _ if token.starts_with('.') => _ = tokens.find(|token| *token == ";"),
            _ if !is_name(token) || tokens.eat(":") => {}
            opcode => all.push(Instruction::parse(opcode, &mut tokens)),
        }
    }
    all
}

pub(super) fn find<'a>(body: &'a str, parameters: &[PtxParameter]) -> Vec<MemoryAccess<'a>> {
    let instructions = instructions(body);
    let origins = trace(&instructions, parameters);
    let access = |instruction: &Instruction<'a>| MemoryAccess {
        origins: instruction
            .address
            .iter()
            .fold(0, |all, name| all | origins.get(name).copied().unwrap_or(OTHER)),
        writes: !instruction.opcode.starts_with("ld"),
        scalar: instruction.ty().filter(|_| !instruction.has(&[".v2", ".v4", ".v8"])),
        opcode: instruction.opcode,
    };
    instructions.iter().filter(|it| it.is_global_access()).map(access).collect()
}

/// The origins of each register.
fn trace<'a>(
    instructions: &[Instruction<'a>],
    parameters: &[PtxParameter],
) -> HashMap<&'a str, Origins> {
    let words = parameters.iter().enumerate().filter(|(_, it)| it.size == 8 && !it.is_array);
    let words: HashMap<_, _> = words.map(|(index, it)| (&*it.name, origin(index))).collect();
    let registers = instructions.iter().flat_map(|instruction| &instruction.results);
    let mut origins: HashMap<_, Origins> = registers.map(|&name| (name, 0)).collect();
    let (mut flows, mut pending) = (HashMap::<_, Vec<_>>::new(), Vec::new());

    for instruction in instructions {
        let is_wide = instruction.ty().and_then(type_size).is_none_or(|size| size >= 8);
        let is_symbol = |name: &&str| !name.starts_with('%') && !origins.contains_key(name);
        let own = match instruction.address[..] {
            [name] if instruction.has(&[".param"]) && words.contains_key(name) => words[name],
            [_, ..] if is_wide => OTHER,
            _ if instruction.has_vector_source && is_wide => OTHER,
            _ if instruction.sources.iter().any(is_symbol) => OTHER,
            _ => 0,
        };
        pending.extend(instruction.results.iter().map(|&result| (result, own)));
        for &source in &instruction.sources {
            flows.entry(source).or_default().push(&instruction.results);
        }
    }
    while let Some((register, more)) = pending.pop() {
        let known = origins.entry(register).or_default();
        if more & !*known != 0 {
            *known |= more;
            let results = flows.get(register).into_iter().flatten().copied().flatten();
            pending.extend(results.map(|&result| (result, *known)));
        }
    }
    origins
}
