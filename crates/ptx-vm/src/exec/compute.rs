//! Arithmetic for a whole block, at the least cost that its operands allow.
//!
//! Uniform operands need one evaluation. So do operands kept as [offsets](super::offsets), once the
//! instruction has seen those offsets. Anything else is a vector loop over the active warps.

use std::ops::Range;

use super::offsets::{OffsetTable, Value};
use super::step::Runner;
use super::threads::Active;
use super::workspace::Workspace;
use crate::bits::ones;
use crate::ir::{Compute, Law, Src};
use crate::lanes::{Rows, join, lanes};
use crate::simd::Simd;
use crate::types::Type;

/// An instruction gives up on offsets once it has made this many that the table did not have.
const MOST_NEW_OFFSETS: u32 = 64;

/// An instruction's last result that was not dense.
#[derive(Clone, Copy, Default)]
pub struct Memo {
    /// One more than the instruction's index, as instructions share memos.
    tag: u32,
    new_offsets: u32,
    /// The operands, without the bases that the result's offsets do not depend on.
    key: [Value; 4],
    /// Its base is relative to the function of the operands' bases.
    result: Value,
}

/// The least and the greatest of a value's threads, as `ty` orders them, unless the offsets wrap.
#[inline]
fn bounds(table: &OffsetTable, value: Value, ty: Type) -> Option<[u64; 2]> {
    let least = (value.base & ones(ty.bits)) ^ (u64::from(ty.is_signed()) << (ty.bits - 1));
    let greatest = least.checked_add(table.of(value).max.into())?;
    (greatest <= ones(ty.bits)).then_some([least, greatest])
}

/// Blanks the bases that only shift the result of an instruction with this law.
#[inline(always)]
fn key(law: Law, mut operands: [Value; 4], table: &OffsetTable) -> [Value; 4] {
    let (is_product, extends) = match law {
        Law::Sum { extends } => (false, extends),
        Law::Product { extends } => (true, extends),
        Law::Shift if operands[1].is_uniform() => (true, None),
        _ => return operands,
    };
    let [a, b, ..] = operands;
    let wraps = |ty| bounds(table, a, ty).and(bounds(table, b, ty)).is_none();
    if is_product && !a.is_uniform() && !b.is_uniform() || extends.is_some_and(wraps) {
        return operands;
    }
    // No real value has a width of zero, so a blanked key never equals a whole one.
    operands.iter_mut().for_each(|operand| (operand.base, operand.bits) = (0, 0));
    match (a.is_uniform(), b.is_uniform()) {
        (false, true) if is_product => operands[1] = b,
        (true, false) if is_product => operands[0] = a,
        _ => {}
    }
    operands
}

impl Runner<'_, '_> {
    #[inline(always)]
    pub fn compute(&mut self, pc: usize, op: &Compute, active: &Active) {
        let mut forms = Value::UNIFORM;
        for &src in op.inputs() {
            forms |= self.value(src).offsets;
        }
        if matches!(op.law, Law::Copy) && self.is_moved_by_name(op, forms & Value::DENSE != 0) {
            return self.set(op.dst, self.value(op.inputs[0]), active);
        }
        if forms & Value::DENSE == 0
            && (forms == Value::UNIFORM || !matches!(op.law, Law::Unknown))
            && self.compute_once(pc, op, active)
        {
            return;
        }
        match Simd::detect().filter(|_| !active.is_sparse) {
            Some(simd) => self.evaluate(simd, op, active.warps.clone()),
            None => self.evaluate_each(op, active),
        }
        self.commit(op.dst, 0, active);
    }

    /// For operands that are not dense. Says whether one evaluation was enough.
    #[inline(never)]
    fn compute_once(&mut self, pc: usize, op: &Compute, active: &Active) -> bool {
        let [a, b, c, d] = &op.inputs;
        let operands @ [a, b, c, d] =
            [self.value(*a), self.value(*b), self.value(*c), self.value(*d)];
        let of_bases = op.f.one(a.base, b.base, c.base, d.base) & ones(op.dst.bits);
        let result = match a.offsets | b.offsets | c.offsets | d.offsets {
            Value::UNIFORM => Some(Value::uniform(of_bases)),
            _ => self.by_offsets(pc, op, &operands, of_bases, active),
        };
        result.map(|result| self.set(op.dst, result, active)).is_some()
    }

    /// Whether a copy's result is its operand's value as it stands, with no rows to move.
    #[inline(always)]
    fn is_moved_by_name(&self, op: &Compute, is_dense: bool) -> bool {
        let slot = |index: u32| self.scope.slots[index as usize].index;
        matches!(op.inputs[0], Src::Reg(src) if !is_dense || slot(src) == slot(op.dst.index))
    }

    #[inline(always)]
    fn by_offsets(
        &mut self,
        pc: usize,
        op: &Compute,
        operands: &[Value; 4],
        of_bases: u64,
        active: &Active,
    ) -> Option<Value> {
        let table = &self.workspace.offsets;
        if let Law::Comparison(ty) | Law::Choice(ty) = op.law
            && let (Some(a), Some(b)) =
                (bounds(table, operands[0], ty), bounds(table, operands[1], ty))
            && (a[1] < b[0] || b[1] < a[0])
        {
            let chosen = operands[usize::from(of_bases != operands[0].base & ones(ty.bits))];
            let keeps_offsets = matches!(op.law, Law::Choice(_)) && !chosen.is_uniform();
            return Some(if keeps_offsets { chosen } else { Value::uniform(of_bases) });
        }
        let (key, tag) = (key(op.law, *operands, table), pc as u32 + 1);
        let position = pc & (self.workspace.memos.len() - 1);
        let memo = &self.workspace.memos[position];
        if memo.tag == tag && memo.key.iter().zip(&key).fold(true, |all, (a, b)| all & (a == b)) {
            let base = of_bases.wrapping_add(memo.result.base) & ones(op.dst.bits);
            return Some(Value { base, ..memo.result });
        }

        self.find_offsets(op, of_bases, Memo { tag, key, ..Memo::default() }, position, active)
    }

    /// Evaluates an instruction whose memo does not apply, and replaces the memo.
    #[inline(never)]
    fn find_offsets(
        &mut self,
        op: &Compute,
        of_bases: u64,
        Memo { tag, key, .. }: Memo,
        position: usize,
        active: &Active,
    ) -> Option<Value> {
        let (memo, table) = (&self.workspace.memos[position], &self.workspace.offsets);
        // Finding offsets takes every warp, which is not worth it for the sake of a few.
        let mut new_offsets = if memo.tag == tag { memo.new_offsets } else { 0 };
        if new_offsets >= MOST_NEW_OFFSETS || 2 * active.warps.len() < self.workspace.warps {
            return None;
        }
        let (guess, known) = (memo.result.offsets, table.len());
        self.evaluate(Simd::detect()?, op, 0..self.workspace.warps);
        let workspace = &mut *self.workspace;
        let words = workspace.results[0].words(op.dst.bits > 32);
        let result = workspace.offsets.compress(words, op.dst.bits, guess);
        new_offsets += u32::from(result.is_none() || workspace.offsets.len() > known);
        workspace.memos[position] = match result {
            Some(result) => {
                let result = Value { base: result.base.wrapping_sub(of_bases), ..result };
                Memo { tag, new_offsets, key, result }
            }
            None => Memo { tag, new_offsets, key: [Value::dense(0); 4], result: Value::default() },
        };
        result
    }

    /// Leaves the results of the threads of `warps` in the workspace's first.
    #[inline(always)]
    fn evaluate(&mut self, simd: Simd, op: &Compute, warps: Range<usize>) {
        let (workspace, registers) = (&mut *self.workspace, &self.block.registers);
        let (mut inputs, mut is_wide) = (const { [Rows::ZERO; 4] }, op.dst.bits > 32);
        for ((input, &src), spare) in
            inputs.iter_mut().zip(op.inputs()).zip(&mut workspace.operands)
        {
            is_wide |= registers.value(&self.scope, src).is_wide();
            if is_wide {
                return self.evaluate_wide(simd, op, warps);
            }
            [*input, _] = registers.words(&self.scope, src, &workspace.offsets, &warps, spare);
        }
        let out = &mut workspace.results[0].half(0, workspace.warps)[warps.clone()];
        op.f.narrow(simd, &inputs, warps.start, out, ones(op.dst.bits) as u32);
    }

    #[inline(never)]
    fn evaluate_wide(&mut self, simd: Simd, op: &Compute, warps: Range<usize>) {
        let (workspace, mut inputs) = (&mut *self.workspace, [[Rows::ZERO; 2]; 4]);
        for ((input, &src), spare) in
            inputs.iter_mut().zip(op.inputs()).zip(&mut workspace.operands)
        {
            *input =
                self.block.registers.words(&self.scope, src, &workspace.offsets, &warps, spare);
        }
        let out = workspace.results[0].halves(workspace.warps).map(|half| &mut half[warps.clone()]);
        op.f.wide(simd, &inputs, warps.start, out, ones(op.dst.bits));
    }

    /// The same for the active threads, one by one.
    #[inline(never)]
    fn evaluate_each(&mut self, op: &Compute, active: &Active) {
        let (Workspace { offsets, results, warps, .. }, keep) =
            (&mut *self.workspace, ones(op.dst.bits));
        let [lows, highs] = results[0].halves(*warps);
        let mut sources = [([Rows::ZERO; 2], 0, 0); 4];
        for (source, &src) in sources.iter_mut().zip(op.inputs()) {
            let value = self.block.registers.value(&self.scope, src);
            *source = match self.block.registers.dense(&self.scope, src, value) {
                Some(words) => (words, 0, u64::MAX),
                None => (
                    [Rows::each(&offsets.of(value).rows), Rows::ZERO],
                    value.base,
                    ones(value.bits),
                ),
            };
        }
        for warp in active.warps.clone() {
            for lane in lanes(active.threads.0[warp]) {
                let mut inputs = [0; 4];
                for (input, &([low, high], base, mask)) in
                    inputs.iter_mut().zip(&sources[..op.inputs().len()])
                {
                    *input =
                        join(low.of(warp).0[lane], high.of(warp).0[lane]).wrapping_add(base) & mask;
                }
                let result = op.f.one(inputs[0], inputs[1], inputs[2], inputs[3]) & keep;
                (lows[warp].0[lane], highs[warp].0[lane]) = (result as u32, (result >> 32) as u32);
            }
        }
    }
}
