//! Sets of the threads of a block.

use std::array;
use std::ops::Range;

use crate::bits::ones;
use crate::lanes::{Mask, WARP_SIZE, lanes, lanes_where};

/// In the largest block.
pub const WARPS: usize = 32;

/// A mask for each warp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Threads(pub [Mask; WARPS]);

impl Threads {
    pub const NONE: Self = Self([0; WARPS]);

    pub fn first_n(count: usize) -> Self {
        Self::from_fn(|warp| ones(count.saturating_sub(warp * WARP_SIZE) as u32) as Mask)
    }

    #[inline]
    pub fn from_fn(mask: impl FnMut(usize) -> Mask) -> Self {
        Self(array::from_fn(mask))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |any, mask| any | mask) == 0
    }

    /// A bit for each warp that has a thread in the set.
    #[inline]
    pub fn warps(&self) -> u32 {
        lanes_where(|warp| self.0[warp] != 0)
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|mask| mask.count_ones()).sum()
    }

    /// In ascending order.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let threads = |warp: usize| lanes(self.0[warp]).map(move |lane| warp * WARP_SIZE + lane);
        lanes(self.warps()).flat_map(threads)
    }

    /// The lowest thread, or 0 in an empty set.
    pub fn first(&self) -> usize {
        self.iter().next().unwrap_or(0)
    }

    #[inline]
    pub fn and(&self, other: &Self) -> Self {
        Self::from_fn(|warp| self.0[warp] & other.0[warp])
    }

    #[inline]
    pub fn or(&self, other: &Self) -> Self {
        Self::from_fn(|warp| self.0[warp] | other.0[warp])
    }

    #[inline]
    pub fn without(&self, other: &Self) -> Self {
        Self::from_fn(|warp| self.0[warp] & !other.0[warp])
    }

    /// Those in the warps whose bit is set.
    pub fn in_warps(&self, warps: u32) -> Self {
        Self::from_fn(|warp| if warps >> warp & 1 != 0 { self.0[warp] } else { 0 })
    }

    pub fn filter(&self, test: impl Fn(usize) -> bool) -> Self {
        let mut passed = Self::NONE;
        for thread in self.iter().filter(|&thread| test(thread)) {
            passed.0[thread / WARP_SIZE] |= 1 << (thread % WARP_SIZE);
        }
        passed
    }
}

/// The threads that run an instruction together. There is at least one.
#[derive(Clone)]
pub struct Active {
    pub threads: Threads,
    /// From the first to the last warp that has one of them.
    pub warps: Range<usize>,
    /// How many warps have one.
    pub weight: u64,
    /// Whether no warp has more than two, so that a loop over all lanes would mostly be wasted.
    pub is_sparse: bool,
    /// Which registers a write may overwrite in the other lanes too.
    pub owns: Owns,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Owns {
    /// Every other thread has exited.
    Everything,
    /// The others are in other basic blocks.
    Temporaries,
    /// A guard has turned some threads off for this instruction alone.
    Nothing,
}

impl Active {
    #[inline]
    pub fn new(threads: Threads, owns: Owns) -> Self {
        let present = threads.warps();
        let warps = present.trailing_zeros() as usize..WARPS - present.leading_zeros() as usize;
        let without_lowest = |mask: Mask| mask & mask.wrapping_sub(1);
        let is_sparse =
            Threads::from_fn(|warp| without_lowest(without_lowest(threads.0[warp]))).is_empty();
        Self { threads, warps, is_sparse, weight: present.count_ones().into(), owns }
    }
}
