//! The registers of a block.

use std::ops::Range;

use super::offsets::{OffsetTable, Value};
use super::threads::{Active, Owns, Threads};
use crate::bits::ones;
use crate::ir::{Reg, RegisterSlot, Src};
use crate::lanes::{Mask, Row, Rows, WARP_SIZE, Words, join};
use crate::simd::vectorized;

/// Room for the low and the high words of each thread. Each half is allocated when first needed.
#[derive(Default)]
pub struct Storage(pub [Box<[Row]>; 2]);

impl Storage {
    #[inline]
    pub fn half(&mut self, nth: usize, warps: usize) -> &mut [Row] {
        if self.0[nth].is_empty() {
            self.0[nth] = zeroed(warps);
        }
        &mut self.0[nth]
    }

    #[inline]
    pub fn halves(&mut self, warps: usize) -> [&mut [Row]; 2] {
        self.half(0, warps);
        self.half(1, warps);
        let [low, high] = &mut self.0;
        [low, high]
    }

    #[inline]
    pub fn put(&mut self, thread: usize, value: u64, warps: usize) {
        for (half, word) in self.halves(warps).into_iter().zip([value, value >> 32]) {
            half[thread / WARP_SIZE].0[thread % WARP_SIZE] = word as u32;
        }
    }

    #[inline]
    pub fn words(&self, is_wide: bool) -> Words<'_> {
        [Rows::each(&self.0[0]), if is_wide { Rows::each(&self.0[1]) } else { Rows::ZERO }]
    }

    /// Writes out a value that is not dense, for the threads of `warps`.
    #[inline(never)]
    fn expand(&mut self, value: Value, table: &OffsetTable, warps: Range<usize>, is_wide: bool) {
        let (offsets, keep) = (&table.of(value).rows, ones(value.bits));
        for nth in 0..=usize::from(is_wide) {
            let rows = self.half(nth, offsets.len())[warps.clone()].iter_mut();
            let rows = rows.zip(&offsets[warps.clone()]);
            vectorized(
                #[inline(always)]
                move || {
                    for (out, offsets) in rows {
                        let sum =
                            |lane: usize| value.base.wrapping_add(offsets.0[lane].into()) & keep;
                        *out = match nth {
                            0 => Row::from_fn(|lane| sum(lane) as u32),
                            _ => Row::from_fn(|lane| (sum(lane) >> 32) as u32),
                        };
                    }
                },
            );
        }
    }
}

#[cold]
fn zeroed(warps: usize) -> Box<[Row]> {
    vec![Row::ZERO; warps].into()
}

/// Where an operand that is not dense is written out for a loop to read.
#[derive(Default)]
pub struct Expanded {
    repeated: [Row; 2],
    storage: Storage,
}

/// Where the registers of one call of a function lie.
#[derive(Clone, Copy)]
pub struct Scope<'p> {
    pub constants: &'p [u64],
    pub slots: &'p [RegisterSlot],
    pub first_value: usize,
    pub first_storage: usize,
}

#[derive(Default)]
pub struct Registers {
    values: Vec<Value>,
    /// For the dense ones among them.
    storage: Vec<Storage>,
}

impl Registers {
    pub fn reserve(&mut self, values: usize, storage: usize) {
        self.values.resize(values.max(self.values.len()), Value::uniform(0));
        self.storage.resize_with(storage.max(self.storage.len()), Storage::default);
    }

    /// Zeroes them, and keeps their memory.
    pub fn clear(&mut self) {
        self.values.fill(Value::uniform(0));
    }

    pub fn footprint(&self) -> usize {
        let halves = self.storage.iter().flat_map(|storage| &storage.0);
        size_of_val(&*self.values) + halves.map(|half| size_of_val(&**half)).sum::<usize>()
    }

    #[inline(always)]
    pub fn value(&self, scope: &Scope<'_>, src: Src) -> Value {
        match src {
            Src::Reg(index) => self.values[scope.first_value + index as usize],
            Src::Const(index) => Value::uniform(scope.constants[index as usize]),
        }
    }

    /// The rows of an operand, if it is dense.
    #[inline(always)]
    pub fn dense(&self, scope: &Scope<'_>, src: Src, value: Value) -> Option<Words<'_>> {
        let Src::Reg(index) = src else { return None };
        value.is_dense().then(|| {
            let slot = scope.slots[index as usize];
            self.storage[scope.first_storage + slot.index as usize].words(value.bits > 32)
        })
    }

    /// The rows of any operand, for the threads of `warps`.
    #[inline(always)]
    pub fn words<'a>(
        &'a self,
        scope: &Scope<'_>,
        src: Src,
        table: &OffsetTable,
        warps: &Range<usize>,
        spare: &'a mut Expanded,
    ) -> Words<'a> {
        let value = self.value(scope, src);
        if let Some(words) = self.dense(scope, src, value) {
            return words;
        }
        if !value.is_uniform() {
            spare.storage.expand(value, table, warps.clone(), value.is_wide());
            return spare.storage.words(value.is_wide());
        }
        let [low, high] = &mut spare.repeated;
        low.0.fill(value.base as u32);
        if !value.is_wide() {
            return [Rows::repeated(low), Rows::ZERO];
        }
        high.0.fill((value.base >> 32) as u32);
        [Rows::repeated(low), Rows::repeated(high)]
    }

    /// One thread's operand.
    #[inline]
    pub fn at(&self, scope: &Scope<'_>, src: Src, table: &OffsetTable, thread: usize) -> u64 {
        let value = self.value(scope, src);
        match self.dense(scope, src, value) {
            Some([low, high]) => join(low.at(thread), high.at(thread)),
            None => table.at(value, thread),
        }
    }

    /// The threads for which a predicate is set. Those outside `warps` may be left out.
    pub fn holding(
        &self,
        scope: &Scope<'_>,
        predicate: Src,
        table: &OffsetTable,
        warps: Range<usize>,
    ) -> Threads {
        let value = self.value(scope, predicate);
        let Some([rows, _]) = self.dense(scope, predicate, value) else {
            let (odd, flip) = (&table.of(value).odd, (value.base as Mask & 1).wrapping_neg());
            return Threads::from_fn(|warp| odd.0[warp] ^ flip);
        };
        let mut holding = Threads::NONE;
        vectorized(
            #[inline(always)]
            || {
                for warp in warps {
                    holding.0[warp] = rows.of(warp).odd_lanes();
                }
            },
        );
        holding
    }

    /// Gives the active threads a value that is not dense.
    #[inline(always)]
    pub fn set(
        &mut self,
        scope: &Scope<'_>,
        dst: Reg,
        value: Value,
        active: &Active,
        table: &OffsetTable,
        spare: &mut Storage,
    ) {
        let own = &mut self.values[scope.first_value + dst.index as usize];
        if may_overwrite(scope, dst, active) {
            *own = value;
        } else if *own != value {
            spare.expand(value, table, active.warps.clone(), dst.bits > 32);
            self.merge(scope, dst, spare, active, table);
        }
    }

    /// Gives the active threads their words of `results`, which is left with other contents.
    #[inline(always)]
    pub fn commit(
        &mut self,
        scope: &Scope<'_>,
        dst: Reg,
        results: &mut Storage,
        active: &Active,
        table: &OffsetTable,
    ) {
        if !may_overwrite(scope, dst, active) {
            return self.merge(scope, dst, results, active, table);
        }
        self.values[scope.first_value + dst.index as usize] = Value::dense(dst.bits);
        let slot = scope.slots[dst.index as usize];
        let own = &mut self.storage[scope.first_storage + slot.index as usize];
        std::mem::swap(&mut own.0[0], &mut results.0[0]);
        if dst.bits > 32 {
            std::mem::swap(&mut own.0[1], &mut results.0[1]);
        }
    }

    fn merge(
        &mut self,
        scope: &Scope<'_>,
        dst: Reg,
        results: &Storage,
        active: &Active,
        table: &OffsetTable,
    ) {
        let value = &mut self.values[scope.first_value + dst.index as usize];
        let slot = scope.slots[dst.index as usize];
        let own = &mut self.storage[scope.first_storage + slot.index as usize];
        let warps = results.0[0].len();
        if !value.is_dense() {
            own.expand(*value, table, 0..warps, dst.bits > 32);
        }
        *value = Value::dense(dst.bits);
        for nth in 0..=usize::from(dst.bits > 32) {
            let (own, results) = (own.half(nth, warps), &results.0[nth]);
            vectorized(
                #[inline(always)]
                || {
                    for warp in active.warps.clone() {
                        let (old, new, mask) = (own[warp], results[warp], active.threads.0[warp]);
                        own[warp] = Row::from_fn(|lane| {
                            let chosen = if mask & 1 << lane != 0 { u32::MAX } else { 0 };
                            new.0[lane] & chosen | old.0[lane] & !chosen
                        });
                    }
                },
            );
        }
    }
}

#[inline(always)]
fn may_overwrite(scope: &Scope<'_>, dst: Reg, active: &Active) -> bool {
    match active.owns {
        Owns::Everything => true,
        Owns::Temporaries => scope.slots[dst.index as usize].is_temporary,
        Owns::Nothing => false,
    }
}
