//! The headers of kernels and device functions.

use super::declaration::{Declared, Element};
use super::lexer::{Lexer, Token};
use super::scope::{Locals, declared_twice};
use super::{Parser, Symbol};
use crate::declared::Entry;
use crate::error::Parsed;
use crate::ir::{Body, Function, Reg, Slot, Uses};
use crate::{Param, ParseError, limits};

struct Parameter<'a> {
    declared: Declared<'a>,
    is_register: bool,
}

/// The slots of some parameters, and the register of each that has one.
type Passed = (Vec<Slot>, Vec<(Reg, Slot)>);

impl<'a> Parser<'a> {
    /// Reads a declaration or definition, from its `.entry` or `.func`.
    pub(super) fn function(&mut self) -> Parsed<()> {
        let line = self.lexer.line();
        let is_kernel = self.lexer.advance()? == Token::Dotted("entry");
        self.locals = Locals::default();
        self.locals.open_scope();
        let results = if is_kernel { Vec::new() } else { self.parameters()? };
        let name = self.lexer.name()?;
        let params = self.parameters()?;

        let mut entry = Entry { name: name.to_owned(), ..Entry::default() };
        let mut function = Function {
            name: name.to_owned(),
            line,
            body: Body::Missing,
            is_kernel,
            is_callable: false,
            params: Vec::new(),
            results: Vec::new(),
            registers: 0,
            frame_bytes: 0,
            frame_align: 1,
            slots: Default::default(),
        };
        (function.results, self.locals.register_results) = self.frame_params(&results)?;
        if is_kernel {
            entry.params = self.kernel_params(&params)?;
        } else {
            (function.params, self.locals.register_params) = self.frame_params(&params)?;
        }
        self.tuning(&mut entry)?;
        let index = self.declare_function(name, function)?;
        if self.lexer.eat_punct(';')? {
            self.locals = Locals::default();
            return Ok(());
        }

        let start = self.program.code.len();
        if let Body::Code { .. } = self.program.functions[index].body {
            return Err(declared_twice(line, name));
        }
        self.body()?;
        let locals = std::mem::take(&mut self.locals);
        let (function, end) = (&mut self.program.functions[index], self.program.code.len());
        function.line = line;
        function.is_callable = locals.uses.unsupported.is_none();
        function.body = Body::Code { start, end };
        function.registers = locals.registers as usize;
        (function.frame_bytes, function.frame_align) = locals.frame_layout();
        self.uses[index] = locals.uses;
        if is_kernel {
            self.entries.push(Entry { function: index, ..entry });
        }
        Ok(())
    }

    fn declare_function(&mut self, name: &'a str, mut function: Function) -> Parsed<usize> {
        if let Some(&symbol) = self.symbols.get(name) {
            let Symbol::Function(index) = symbol else {
                return Err(declared_twice(function.line, name));
            };
            let earlier = &self.program.functions[index];
            let signature = (function.is_kernel, &function.params, &function.results);
            if signature != (earlier.is_kernel, &earlier.params, &earlier.results) {
                let message =
                    format!("`{name}` differs from its declaration on line {}", earlier.line);
                return Err(ParseError::malformed(function.line, message));
            }
            return Ok(index);
        }
        let sizes = |slots: &[Slot]| slots.iter().map(|slot| slot.size).collect::<Vec<_>>();
        function.body = match (name, &*sizes(&function.params), &*sizes(&function.results)) {
            ("vprintf", [8, 8], [4]) => Body::Printf,
            ("__assertfail", [8, 8, 4, 8, 8], []) => Body::AssertFail,
            ("malloc", [8], [8]) => Body::Malloc,
            ("free", [8], []) => Body::Free,
            _ => Body::Missing,
        };
        let index = self.program.functions.len();
        self.lexer.limit("functions", index + 1, limits::FUNCTIONS)?;
        self.program.functions.push(function);
        self.uses.push(Uses::default());
        self.symbols.insert(name, Symbol::Function(index));
        Ok(index)
    }

    fn parameters(&mut self) -> Parsed<Vec<Parameter<'a>>> {
        if !self.lexer.eat_punct('(')? {
            return Ok(Vec::new());
        }
        self.lexer.list_until(')', |lexer| {
            let is_register = lexer.eat(Token::Dotted("reg"))?;
            if !is_register {
                lexer.expect(Token::Dotted("param"))?;
            }
            let element = Element::parse(lexer)?;
            if !is_register {
                return Ok(Parameter { declared: Declared::parse(lexer, element)?, is_register });
            }
            if element.vector > 1 || element.bytes() == 0 {
                return Err(lexer.unsupported("a `.reg` parameter that is a vector or a predicate"));
            }
            let mut declared = Declared::unnamed(element.bytes());
            declared.name = lexer.name()?;
            Ok(Parameter { declared, is_register })
        })
    }

    fn frame_params(&mut self, params: &[Parameter<'a>]) -> Parsed<Passed> {
        let (line, mut slots, mut registers) = (self.lexer.line(), Vec::new(), Vec::new());
        for Parameter { declared, is_register } in params {
            let slot = self.locals.allocate(declared, line)?;
            let register = is_register.then(|| self.locals.new_register(8 * slot.size as u32));
            let symbol = register.map_or(Symbol::FrameParam(slot), Symbol::Register);
            self.locals.declare(declared.name, symbol, line)?;
            slots.push(slot);
            registers.extend(register.map(|register| (register, slot)));
        }
        Ok((slots, registers))
    }

    fn kernel_params(&mut self, params: &[Parameter<'a>]) -> Parsed<Vec<Param>> {
        let mut end = 0;
        let place = |Parameter { declared: param, is_register }: &Parameter<'a>| {
            if *is_register {
                return Err(self.lexer.malformed("a kernel's parameter cannot be a register"));
            }
            let offset = param.place(&mut end);
            self.lexer.limit(
                "bytes of kernel parameters",
                end,
                limits::param_bytes(self.version),
            )?;
            self.locals.declare(param.name, Symbol::KernelParam(offset), self.lexer.line())?;
            Ok(Param { name: param.name.to_owned(), offset, size: param.size, align: param.align })
        };
        params.iter().map(place).collect()
    }

    /// The directives between the parameters and the body.
    fn tuning(&mut self, entry: &mut Entry) -> Parsed<()> {
        while let Token::Dotted(directive) = self.lexer.peek() {
            let line = self.lexer.line();
            self.lexer.advance()?;
            match directive {
                "maxntid" => {
                    let shape = shape(&mut self.lexer)?;
                    entry.max_threads = Some(shape.into_iter().fold(1, u32::saturating_mul));
                }
                "reqntid" => entry.required_block = Some(shape(&mut self.lexer)?),
                "minnctapersm"
                | "maxnctapersm"
                | "maxnreg"
                | "maxclusterrank"
                | "abi_preserve"
                | "abi_preserve_control" => drop(self.lexer.integer()?),
                "noreturn" => {}
                "pragma" => self.lexer.skip_past(';')?,
                "reqnctapercluster" | "explicitcluster" | "blocksareclusters" => {
                    if directive == "reqnctapercluster" {
                        shape(&mut self.lexer)?;
                    }
                    self.locals.spoil(ParseError::unsupported(line, "a cluster of blocks"));
                }
                _ => {
                    let message =
                        format!("expected `{{` or `;`, found {}", Token::Dotted(directive));
                    return Err(ParseError::malformed(line, message));
                }
            }
        }
        Ok(())
    }
}

fn shape(lexer: &mut Lexer<'_>) -> Parsed<[u32; 3]> {
    let line = lexer.line();
    let mut shape = [1; 3];
    for (axis, size) in lexer.list(Lexer::integer)?.into_iter().enumerate() {
        match (shape.get_mut(axis), u32::try_from(size)) {
            (Some(slot), Ok(size @ 1..)) => *slot = size,
            _ => return Err(ParseError::malformed(line, "expected one to three positive sizes")),
        }
    }
    Ok(shape)
}
