//! Values that are kept as one base plus an offset for each thread.
//!
//! Indices and addresses derive from `threadIdx`. From one block or turn of a loop to the next only
//! their base changes, so each distinct list of offsets is stored once, with what is known about it.
//! Arithmetic, comparisons and bounds then cost the same for a block as for one thread.

use std::collections::HashMap;
use std::rc::Rc;

use super::threads::Threads;
use crate::bits::{ones, sign_extend};
use crate::lanes::{Mask, Row, WARP_SIZE, Words, join};
use crate::simd::vectorized;

/// Loads and stores move the data of this many threads at once where their addresses allow.
pub const GROUP: usize = 8;
pub const GROUPS: usize = WARP_SIZE / GROUP;
/// No new offsets are kept beyond this many bytes of them.
const CAPACITY: usize = 1 << 20;

/// What a register holds for all threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Value {
    pub base: u64,
    /// An index into the [`OffsetTable`], or one of the constants below.
    pub offsets: u32,
    /// Base plus offset wraps at this width.
    pub bits: u32,
}

impl Value {
    /// Every thread has the base.
    pub const UNIFORM: u32 = 0;
    /// There is no base, and each thread's value is in the register's rows.
    pub const DENSE: u32 = 1 << 31;

    #[inline]
    pub fn uniform(base: u64) -> Self {
        Self { base, offsets: Self::UNIFORM, bits: 64 }
    }

    #[inline]
    pub fn dense(bits: u32) -> Self {
        Self { base: 0, offsets: Self::DENSE, bits }
    }

    #[inline]
    pub fn is_uniform(self) -> bool {
        self.offsets == Self::UNIFORM
    }

    #[inline]
    pub fn is_dense(self) -> bool {
        self.offsets == Self::DENSE
    }

    /// Whether some thread's value may need more than 32 bits.
    #[inline]
    pub fn is_wide(self) -> bool {
        if self.is_uniform() { self.base >> 32 != 0 } else { self.bits > 32 }
    }
}

/// An offset for each thread. The least is zero.
pub struct Offsets {
    pub rows: Rc<[Row]>,
    /// Those of the first thread of each group, by warp.
    pub starts: Box<[[u32; GROUPS]]>,
    /// The bits that any of them has.
    pub any_bits: u32,
    /// Whether every warp has the same ones.
    pub repeats: bool,
    pub max: u32,
    /// The distance between neighbours, if it is the same within every whole [`GROUP`].
    pub step: Option<u32>,
    /// Whether it is also the same from one group to the next within every whole warp.
    pub steps_through_warps: bool,
    pub odd: Threads,
}

pub struct OffsetTable {
    /// Lanes outside it hold no thread, and their offsets mean nothing.
    threads: Threads,
    all: Vec<Offsets>,
    by_rows: HashMap<Rc<[Row]>, u32>,
    candidate: Vec<Row>,
}

impl OffsetTable {
    pub fn new(threads: Threads) -> Self {
        let candidate = vec![Row::ZERO; threads.warps().count_ones() as usize];
        let mut table = Self { threads, all: Vec::new(), by_rows: HashMap::new(), candidate };
        table.add_candidate(0);
        table
    }

    #[inline]
    pub fn of(&self, value: Value) -> &Offsets {
        &self.all[value.offsets as usize]
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn bytes(&self) -> usize {
        self.all.len() * size_of_val(&*self.candidate)
    }

    pub fn is_full(&self) -> bool {
        self.bytes() >= CAPACITY
    }

    /// The thread's part of a value that is not dense.
    #[inline]
    pub fn at(&self, value: Value, thread: usize) -> u64 {
        let offset = self.of(value).rows[thread / WARP_SIZE].0[thread % WARP_SIZE];
        value.base.wrapping_add(offset.into()) & ones(value.bits)
    }

    /// The numbers in `words` as a base and offsets, if they lie within 2³¹ of each other and there
    /// is room. `guess` is tried before the table is searched.
    pub fn compress(&mut self, [low, high]: Words<'_>, bits: u32, guess: u32) -> Option<Value> {
        let (threads, candidate) = (&self.threads, &mut self.candidate);
        let first = join(low.at(0), high.at(0));
        let (least, most) = vectorized(
            #[inline(always)]
            || {
                let (mut least, mut most) = (0, 0);
                for (warp, out) in candidate.iter_mut().enumerate() {
                    let (low, high) = (low.of(warp), high.of(warp));
                    let present = threads.0[warp];
                    *out = Row::from_fn(|lane| {
                        let ahead = join(low.0[lane], high.0[lane]).wrapping_sub(first);
                        let ahead =
                            if present >> lane & 1 != 0 { sign_extend(ahead, bits) } else { 0 };
                        (least, most) = (ahead.min(least), ahead.max(most));
                        ahead as u32
                    });
                }
                for row in candidate {
                    *row = Row::from_fn(|lane| row.0[lane].wrapping_sub(least as u32));
                }
                (least, most)
            },
        );
        let max = u32::try_from(most.abs_diff(least)).ok().filter(|&max| max < 1 << 31)?;
        let base = first.wrapping_add_signed(least) & ones(bits);
        if max == 0 {
            return Some(Value::uniform(base));
        }
        let is_guess = self.all.get(guess as usize).is_some_and(|it| *it.rows == *self.candidate);
        let known =
            if is_guess { Some(guess) } else { self.by_rows.get(&*self.candidate).copied() };
        let offsets = known.or_else(|| (!self.is_full()).then(|| self.add_candidate(max)))?;
        Some(Value { base, offsets, bits })
    }

    fn add_candidate(&mut self, max: u32) -> u32 {
        let rows = Rc::<[Row]>::from(&*self.candidate);
        let step = rows[0].0[1].wrapping_sub(rows[0].0[0]);
        let is_whole = |&(nth, _): &(usize, _)| {
            (self.threads.0[nth / GROUPS] >> (nth % GROUPS * GROUP)) as u8 == u8::MAX
        };
        let groups = rows.iter().flat_map(|row| row.0.chunks(GROUP)).enumerate();
        let mut groups = groups.filter(is_whole).map(|(_, group)| group);
        let is_even =
            |lanes: &[u32]| lanes.windows(2).all(|two| two[1].wrapping_sub(two[0]) == step);
        let step = groups.all(is_even).then_some(step);
        let steps_through_warps = (rows.iter().zip(self.threads.0))
            .all(|(row, threads)| threads != Mask::MAX || is_even(&row.0));
        let odd = Threads::from_fn(|warp| rows.get(warp).map_or(0, Row::odd_lanes));
        let index = self.all.len() as u32;
        self.by_rows.insert(Rc::clone(&rows), index);
        let starts =
            rows.iter().map(|row| std::array::from_fn(|group| row.0[group * GROUP])).collect();
        let any_bits = rows.iter().flat_map(|row| &row.0).fold(0, |bits, offset| bits | offset);
        let repeats = rows.iter().all(|row| *row == rows[0]);
        self.all.push(Offsets {
            rows,
            starts,
            any_bits,
            repeats,
            max,
            step,
            steps_through_warps,
            odd,
        });
        index
    }
}
