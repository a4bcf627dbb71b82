//! Arithmetic for a whole block, at the least cost that its operands allow.
//!
//! Uniform operands need one evaluation. So do operands kept as [offsets](super::offsets), once the
//! instruction has seen those offsets. Anything else is a vector loop over the active warps.

use std::ops::Range;

use super::offsets::{OffsetTable, Value};
use super::step::Runner;
use super::threads::Active;
use crate::bits::ones;
use crate::ir::{Compute, Law, Src};
use crate::lanes::{Rows, WARP_SIZE, join};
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
        let (mut operands, mut forms) = ([Value::uniform(0); 4], Value::UNIFORM);
        for (operand, &src) in operands.iter_mut().zip(op.inputs()) {
            *operand = self.value(src);
            forms |= operand.offsets;
        }
        if op.law == Law::Copy && self.is_moved_by_name(op, operands[0]) {
            return self.set(op.dst, operands[0], active);
        }
        if forms & Value::DENSE == 0 && (forms == Value::UNIFORM || op.law != Law::Unknown) {
            let of_bases = op.f.one(&operands.map(|operand| operand.base)) & ones(op.dst.bits);
            if forms == Value::UNIFORM {
                return self.set(op.dst, Value::uniform(of_bases), active);
            }
            if let Some(result) = self.by_offsets(pc, op, &operands, of_bases, active) {
                return self.set(op.dst, result, active);
            }
        }
        self.evaluate(op, &operands, active.warps.clone());
        self.commit(op.dst, 0, active);
    }

    /// Whether a copy's result is its operand's value as it stands, with no rows to move.
    #[inline(always)]
    fn is_moved_by_name(&self, op: &Compute, value: Value) -> bool {
        let slot = |index: u32| self.scope.slots[index as usize].index;
        matches!(op.inputs[0], Src::Reg(src) if !value.is_dense() || slot(src) == slot(op.dst.index))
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
            let keeps_offsets = op.law == Law::Choice(ty) && !chosen.is_uniform();
            return Some(if keeps_offsets { chosen } else { Value::uniform(of_bases) });
        }
        let (key, tag) = (key(op.law, *operands, table), pc as u32 + 1);
        let position = pc & (self.workspace.memos.len() - 1);
        let memo = &self.workspace.memos[position];
        if memo.tag == tag && memo.key == key {
            let base = of_bases.wrapping_add(memo.result.base) & ones(op.dst.bits);
            return Some(Value { base, ..memo.result });
        }

        self.find_offsets(
            op,
            operands,
            of_bases,
            Memo { tag, key, ..Memo::default() },
            position,
            active,
        )
    }

    /// Evaluates an instruction whose memo does not apply, and replaces the memo.
    #[inline(never)]
    fn find_offsets(
        &mut self,
        op: &Compute,
        operands: &[Value; 4],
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
        self.evaluate(op, operands, 0..self.workspace.warps);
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
    fn evaluate(&mut self, op: &Compute, operands: &[Value; 4], warps: Range<usize>) {
        let workspace = &mut *self.workspace;
        let (mut inputs, mut is_wide) = ([[Rows::ZERO; 2]; 4], op.dst.bits > 32);
        for (nth, (&src, spare)) in op.inputs().iter().zip(&mut workspace.operands).enumerate() {
            inputs[nth] =
                self.block.registers.words(&self.scope, src, &workspace.offsets, &warps, spare);
            is_wide |= operands[nth].is_wide();
        }
        let (results, keep) = (&mut workspace.results[0], ones(op.dst.bits));
        match Simd::detect() {
            Some(simd) if !is_wide => {
                let out = &mut results.half(0, workspace.warps)[warps.clone()];
                op.f.narrow(simd, &inputs, warps.start, out, keep as u32);
            }
            Some(simd) => {
                let out = results.halves(workspace.warps).map(|half| &mut half[warps.clone()]);
                op.f.wide(simd, &inputs, warps.start, out, keep);
            }
            None => {
                for thread in warps.start * WARP_SIZE..warps.end * WARP_SIZE {
                    let inputs = inputs.map(|[low, high]| join(low.at(thread), high.at(thread)));
                    results.put(thread, op.f.one(&inputs) & keep, workspace.warps);
                }
            }
        }
    }
}
