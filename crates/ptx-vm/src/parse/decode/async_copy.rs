//! `cp.async`. It copies at once, which is one of the timings that PTX allows.

use super::Decoder;
use super::memory::CACHE_HINTS;
use crate::error::Parsed;
use crate::ir::{Access, Law, Op, Place, Reg, Space, Src};
use crate::parse::Symbol;
use crate::parse::lexer::Literal;
use crate::parse::operand::Operand;
use crate::types::Type;

impl<'a> Decoder<'_, 'a> {
    pub(super) fn async_copy(&mut self) -> Parsed<()> {
        self.one_of("async")?;
        if self.flag("mbarrier") {
            return self.arrive_after_copies();
        }
        if self.flag("commit_group wait_group wait_all") {
            return self.operand_list().map(drop);
        }
        self.one_of("shared shared::cta")?;
        self.one_of("global")?;
        while self.flag(CACHE_HINTS) {}
        let operands = self.operands_before_cache_policy()?;
        let (to, from, size, read) = match &operands[..] {
            [to, from, size] => (to, from, size, size),
            [to, from, size, read] => (to, from, size, read),
            _ => return Err(self.wrong_operand_count(operands.len())),
        };
        let &Operand::Literal(Literal::Integer(size @ (4 | 8 | 16))) = size else {
            return Err(self.malformed("`cp.async` copies 4, 8 or 16 bytes"));
        };
        let from = self.place(from, Space::Global, size as usize, Access::Plain)?;
        let to = self.place(to, Space::Shared, size as usize, Access::Plain)?;
        if matches!(read, &Operand::Literal(read) if read == Literal::Integer(size)) {
            self.copy_between(to, from);
            return Ok(());
        }

        // Bytes past those that are read may not exist, so a shorter read is made of smaller ones:
        // one for each bit of its length.
        let read = self.bytes_to_read(read, size)?;
        let (is_short, zeros) = (self.scratch(1), vec![Src::ZERO; to.size / 4].into());
        self.obeying(Law::Index).compute(is_short, [read], move |[read]| (read < size).into());
        self.only_where(is_short, |it| it.emit(Op::Store { place: to, values: zeros }));
        for piece in (0..=size.ilog2()).rev().map(|bit| 1 << bit) {
            let is_read = self.scratch(1);
            self.obeying(Law::Index)
                .compute(is_read, [read], move |[read]| (read.min(size) & piece != 0).into());
            self.only_where(is_read, |it| {
                if piece == size {
                    return it.copy_between(to, from);
                }
                let [to, from] = [to, from].map(|place| {
                    let offset = it.scratch(place.address_mask.count_ones());
                    it.compute_rare(offset, [read], move |[read]| read & !(2 * piece - 1));
                    Place { size: piece as usize, ..it.displaced(place, offset) }
                });
                it.copy_between(to, from);
            });
        }
        Ok(())
    }

    /// The operand is a number of bytes, or a predicate that says to read none.
    fn bytes_to_read(&mut self, operand: &Operand<'a>, size: u64) -> Parsed<Src> {
        let symbol = operand.plain_name().and_then(|name| self.parser.lookup(name));
        let is_predicate = matches!(symbol, Some(Symbol::Register(Reg { bits: 1, .. })));
        if !is_predicate && !matches!(operand, Operand::Not(_)) {
            return self.src(operand, Type::B32);
        }
        let (ignores, read) = (self.src(operand, Type::PRED)?, self.scratch(32));
        self.obeying(Law::Index).compute_rare(read, [ignores], move |[it]| (it ^ 1) * size);
        Ok(read.into())
    }

    fn copy_between(&mut self, to: Place, from: Place) {
        let dsts: Box<[_]> = (0..from.size.div_ceil(4)).map(|_| self.scratch(32)).collect();
        let values = dsts.iter().map(|&word| word.into()).collect();
        self.emit(Op::Load { place: from, dsts });
        self.emit(Op::Store { place: to, values });
    }
}
