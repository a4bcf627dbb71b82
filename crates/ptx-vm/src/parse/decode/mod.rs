//! Turns one instruction into ops.
//!
//! A decoder takes the modifiers that it understands and then asks for its operands. Any modifier
//! still left makes the instruction unsupported, so none is ever ignored by accident.

mod async_copy;
mod atomic;
mod bits;
mod compare;
mod control;
mod convert;
mod float;
mod integer;
mod matrix;
mod mbarrier;
mod memory;
mod moves;
mod narrow;
mod operands;
mod sync;
mod wmma;

use crate::ParseError;
use crate::error::Parsed;
use crate::ir::{Compute, Guard, Law, Op, Reg, Src};
use crate::lanes::{LaneFn, lane_fn};
use crate::parse::Parser;
use crate::parse::lexer::Token;
use crate::parse::operand::Operand;
use crate::types::Type;

/// Instructions of the ISA that the interpreter lacks. Any other unknown word is a mistake.
const LACKING: &str = "clusterlaunchcontrol getctarank istypep mapa multimem suld suq sured \
    sust tcgen05 tensormap tex tld4 txq vabsdiff vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 \
    vmin vmin2 vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4 wgmma";

const INTEGERS: &str = "u16 u32 u64 s16 s32 s64";
const WORDS: &str = "u32 u64 s32 s64";
const FLOATS: &str = "f16 f16x2 bf16 bf16x2 f32 f64";
/// What `mov`, `selp` and `slct` carry.
const VALUES: &str = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64";

type RareFn<const N: usize> = Box<dyn Fn([u64; N]) -> u64 + Send + Sync>;

fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|item| item == word)
}

struct Decoder<'p, 'a> {
    parser: &'p mut Parser<'a>,
    opcode: &'a str,
    /// As written, for messages.
    written: Vec<&'a str>,
    /// Those not yet taken.
    modifiers: Vec<&'a str>,
    guard: Option<Guard>,
    line: u32,
    /// Of the next op that is computed.
    law: Law,
}

/// Decodes the instruction that starts with `opcode`, and stops before its semicolon.
pub fn instruction<'a>(
    parser: &mut Parser<'a>,
    opcode: &'a str,
    guard: Option<Guard>,
    line: u32,
) -> Parsed<()> {
    let mut modifiers = Vec::new();
    while let Some(modifier) = parser.lexer.dotted()? {
        modifiers.push(modifier);
        parser.lexer.limit("modifiers", modifiers.len(), crate::limits::NESTING)?;
    }
    let written = modifiers.clone();
    Decoder { parser, opcode, written, modifiers, guard, line, law: Law::Unknown }.decode()
}

impl<'a> Decoder<'_, 'a> {
    fn decode(&mut self) -> Parsed<()> {
        let (on_floats, on_pairs) = (self.has(FLOATS), self.has("u16x2 s16x2"));
        let opcode = self.opcode;
        match opcode {
            "add" | "sub" | "mul" | "mad" | "fma" if on_floats => self.float_arithmetic(),
            "div" | "rcp" | "sqrt" if on_floats => self.float_quotient_or_root(),
            "min" | "max" if on_floats => self.float_min_max(),
            "abs" | "neg" if on_floats => self.float_sign(),
            "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" => self.transcendental(),
            "copysign" => self.copysign(),

            "add" | "min" | "max" if on_pairs => self.integer_pairs(),
            "vabsdiff2" | "vabsdiff4" => self.part_differences(),
            "addc" | "subc" | "madc" => self.with_carry(),
            "add" | "sub" | "mad" if self.modifiers.contains(&"cc") => self.with_carry(),
            "add" | "sub" => self.add_or_subtract(),
            "mul" | "mad" => self.multiply(),
            "mul24" | "mad24" => self.multiply_24(),
            "div" | "rem" | "min" | "max" => self.integer_binary(),
            "abs" | "neg" => self.integer_sign(),
            "sad" => self.sum_of_difference(),
            "dp4a" | "dp2a" => self.dot_product(),

            "and" | "or" | "xor" | "not" | "cnot" => self.logic(),
            "lop3" => self.lookup_logic(),
            "shl" | "shr" => self.shift(),
            "shf" => self.funnel_shift(),
            "popc" | "clz" | "brev" | "bfind" => self.bit_scan(),
            "fns" => self.find_nth_set(),
            "bfe" => self.extract_field(),
            "bfi" => self.insert_field(),
            "bmsk" | "szext" => self.mask_or_extend(),
            "prmt" => self.permute(),

            "set" | "setp" => self.compare(),
            "selp" | "slct" => self.select(),
            "testp" => self.classify(),
            "cvt" if self.flag("tf32") => self.convert_to_tf32(),
            "cvt" if self.flag("pack") => self.convert_and_pack(),
            "cvt" if self.has(narrow::FP8_PAIRS) => self.convert_fp8(),
            "cvt" => self.convert(),

            "mov" => self.mov(),
            "cvta" | "isspacep" => self.generic_address(),
            "ld" | "ldu" | "st" => self.load_or_store(),
            "atom" | "red" => self.atomic(),
            "cp" => self.async_copy(),
            "alloca" | "stacksave" | "stackrestore" => self.stack(),
            "createpolicy" => self.cache_policy(),

            "mma" => self.mma(),
            "wmma" => self.wmma(),
            "ldmatrix" | "stmatrix" => self.load_or_store_matrices(),
            "movmatrix" => self.transpose_matrix(),

            "bra" | "brx" => self.branch(),
            "call" => self.call(),
            "ret" | "exit" | "trap" | "brkpt" | "nanosleep" => self.stop(),
            "membar" | "fence" => self.fence(),
            "prefetch" | "prefetchu" | "pmevent" | "griddepcontrol" | "setmaxnreg" => self.hint(),
            "applypriority" | "discard" => self.hint(),

            "bar" | "barrier" => self.barrier(),
            "mbarrier" => self.mbarrier(),
            "shfl" => self.shuffle(),
            "vote" | "match" | "redux" => self.vote(),
            "elect" => self.elect(),
            "activemask" => self.active_mask(),

            "fma" | "rcp" | "sqrt" => Err(self.unsupported()),
            known if listed(LACKING, known) => Err(self.unsupported()),
            unknown => {
                Err(self.malformed(format!("{} is not an instruction", Token::Name(unknown))))
            }
        }
    }

    fn spelling(&self) -> String {
        self.written.iter().fold(self.opcode.to_owned(), |text, modifier| text + "." + modifier)
    }

    fn unsupported(&self) -> ParseError {
        ParseError::unsupported(self.line, format!("`{:.200}`", self.spelling()))
    }

    fn malformed(&self, message: impl Into<String>) -> ParseError {
        ParseError::malformed(self.line, message)
    }

    /// Refuses a combination of modifiers unless it is `valid`.
    fn require(&self, valid: bool) -> Parsed<()> {
        if valid { Ok(()) } else { Err(self.unsupported()) }
    }

    fn has(&self, list: &str) -> bool {
        self.modifiers.iter().any(|modifier| listed(list, modifier))
    }

    /// Takes the first modifier that is among the words of `list`.
    fn take(&mut self, list: &str) -> Option<&'a str> {
        let position = self.modifiers.iter().position(|modifier| listed(list, modifier))?;
        Some(self.modifiers.remove(position))
    }

    fn flag(&mut self, list: &str) -> bool {
        self.take(list).is_some()
    }

    fn one_of(&mut self, list: &str) -> Parsed<&'a str> {
        self.take(list).ok_or_else(|| self.unsupported())
    }

    /// Takes the first type, which must be among the words of `list`.
    fn ty(&mut self, list: &str) -> Parsed<Type> {
        let first = self.modifiers.iter().find_map(|&name| Some((name, Type::named(name)?)));
        let (name, ty) =
            first.filter(|(name, _)| listed(list, name)).ok_or_else(|| self.unsupported())?;
        self.take(name);
        Ok(ty)
    }

    fn operand_list(&mut self) -> Parsed<Vec<Operand<'a>>> {
        self.require(self.modifiers.is_empty())?;
        if self.parser.lexer.peek() == Token::Punct(';') {
            return Ok(Vec::new());
        }
        let parse = if self.opcode == "call" { Operand::parse_in_call } else { Operand::parse };
        let mut operands = self.parser.lexer.list(parse)?;
        if self.parser.locals.has_vectors {
            operands.iter_mut().try_for_each(|operand| self.resolve_vectors(operand))?;
        }
        Ok(operands)
    }

    fn wrong_operand_count(&self, found: usize) -> ParseError {
        self.malformed(format!("`{}` cannot take {found} operands", self.spelling()))
    }

    fn operands<const N: usize>(&mut self) -> Parsed<[Operand<'a>; N]> {
        self.operand_list()?
            .try_into()
            .map_err(|found: Vec<_>| self.wrong_operand_count(found.len()))
    }

    /// A register for a value between the ops of this instruction.
    fn scratch(&mut self, bits: u32) -> Reg {
        self.parser.locals.new_register(bits)
    }

    fn emit(&mut self, op: Op) {
        self.parser.emit(op, self.guard, self.line);
    }

    fn compute<const N: usize>(
        &mut self,
        dst: Reg,
        sources: [Src; N],
        f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) {
        self.emit_compute(dst, &sources, lane_fn(f));
    }

    /// Not generic, since [`Self::compute`] is compiled for each instruction.
    #[inline(never)]
    fn emit_compute(&mut self, dst: Reg, sources: &[Src], f: Box<dyn LaneFn>) {
        let inputs = std::array::from_fn(|input| sources.get(input).copied().unwrap_or(Src::ZERO));
        let law = std::mem::replace(&mut self.law, Law::Unknown);
        self.emit(Op::Compute(Compute { f, law, dst, inputs, arity: sources.len() as u8 }));
    }

    /// Like [`Self::compute`], but through a call for each thread. That is slower to run, and spares
    /// the build three loops for every `f`.
    fn compute_rare<const N: usize>(
        &mut self,
        dst: Reg,
        sources: [Src; N],
        f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) {
        self.compute::<N>(dst, sources, Box::new(f) as RareFn<N>);
    }

    /// Turns the ops that `emit` makes off in the threads where `predicate` is not set.
    fn only_where(&mut self, mut predicate: Reg, emit: impl FnOnce(&mut Self)) {
        let outer = self.guard.take();
        if let Some(Guard { predicate: also, negated }) = outer {
            let sources = [predicate.into(), also.into()];
            predicate = self.scratch(1);
            self.obeying(Law::Index)
                .compute(predicate, sources, move |[a, b]| a & (b ^ u64::from(negated)));
        }
        self.guard = Some(Guard { predicate, negated: false });
        emit(self);
        self.guard = outer;
    }

    /// States the law of the next [`Self::compute`] or [`Self::map`].
    fn obeying(&mut self, law: Law) -> &mut Self {
        self.law = law;
        self
    }

    fn copy(&mut self, dst: Reg, src: Src) {
        self.obeying(Law::Copy).compute(dst, [src], |[value]| value);
    }

    /// The usual shape of operands: a destination, then sources of the given types.
    fn signature<const N: usize>(
        &mut self,
        result: Type,
        types: [Type; N],
    ) -> Parsed<(Reg, [Src; N])> {
        let operands = self.operand_list()?;
        if operands.len() != N + 1 {
            return Err(self.wrong_operand_count(operands.len()));
        }
        let mut sources = [Src::ZERO; N];
        for ((source, operand), ty) in sources.iter_mut().zip(&operands[1..]).zip(types) {
            *source = self.src(operand, ty)?;
        }
        Ok((self.dst(&operands[0], result)?, sources))
    }

    /// Finishes an instruction that applies `f` to its sources, thread by thread.
    fn map<const N: usize>(
        &mut self,
        result: Type,
        types: [Type; N],
        f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Parsed<()> {
        // Reading an operand can take ops of its own.
        let law = std::mem::replace(&mut self.law, Law::Unknown);
        let (dst, sources) = self.signature(result, types)?;
        self.obeying(law).compute(dst, sources, f);
        Ok(())
    }

    /// [`Self::map`], by way of [`Self::compute_rare`].
    fn map_rare<const N: usize>(
        &mut self,
        result: Type,
        types: [Type; N],
        f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Parsed<()> {
        self.map::<N>(result, types, Box::new(f) as RareFn<N>)
    }
}
