//! A value for each thread, and the loops that apply an instruction's one definition to them all.

use crate::simd::Simd;

pub const WARP_SIZE: usize = 32;
/// One bit for each lane of a warp.
pub type Mask = u32;

/// 32 bits for each lane of a warp. A 64-bit value takes a row of low words and one of high words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(align(64))]
pub struct Row(pub [u32; WARP_SIZE]);

impl Row {
    pub const ZERO: Self = Self([0; WARP_SIZE]);

    #[inline(always)]
    pub fn from_fn(mut word: impl FnMut(usize) -> u32) -> Self {
        let mut row = Self::ZERO;
        for lane in 0..WARP_SIZE {
            row.0[lane] = word(lane);
        }
        row
    }

    /// The lanes whose lowest bit is set.
    #[inline(always)]
    pub fn odd_lanes(&self) -> Mask {
        lanes_where(|lane| self.0[lane] & 1 != 0)
    }
}

/// A row for each warp of a block, or one row that serves them all.
#[derive(Clone, Copy)]
pub struct Rows<'a>(&'a [Row]);

impl<'a> Rows<'a> {
    pub const ZERO: Self = Self::repeated(&Row::ZERO);

    #[inline]
    pub fn each(rows: &'a [Row]) -> Self {
        Self(rows)
    }

    #[inline]
    pub const fn repeated(row: &'a Row) -> Self {
        Self(std::slice::from_ref(row))
    }

    #[inline(always)]
    pub fn of(self, warp: usize) -> &'a Row {
        &self.0[if warp < self.0.len() { warp } else { 0 }]
    }

    #[inline(always)]
    pub fn at(self, thread: usize) -> u32 {
        self.of(thread / WARP_SIZE).0[thread % WARP_SIZE]
    }
}

/// The low and the high words of an operand.
pub type Words<'a> = [Rows<'a>; 2];

#[inline(always)]
pub fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// The lanes in `mask`, lowest first.
#[inline]
pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        (mask != 0).then(|| {
            let lane = mask.trailing_zeros() as usize % WARP_SIZE;
            mask &= mask - 1;
            lane
        })
    })
}

/// The lanes that pass `test`.
#[inline(always)]
pub fn lanes_where(test: impl Fn(usize) -> bool) -> Mask {
    let mut mask = 0;
    for lane in 0..WARP_SIZE {
        mask |= Mask::from(test(lane)) << lane;
    }
    mask
}

/// What an instruction computes from up to four operands, each zero-extended from its width.
///
/// The loops fill `out`, which starts at warp `first`, and keep the given bits of each result.
pub trait LaneFn: Send + Sync {
    fn one(&self, a: u64, b: u64, c: u64, d: u64) -> u64;
    /// For operands and a result of at most 32 bits.
    fn narrow(&self, simd: Simd, inputs: &[Rows<'_>; 4], first: usize, out: &mut [Row], keep: u32);
    fn wide(
        &self,
        simd: Simd,
        inputs: &[Words<'_>; 4],
        first: usize,
        out: [&mut [Row]; 2],
        keep: u64,
    );
}

struct Lanewise<F, const N: usize>(F);

/// Spreads the function of one thread over many. The compiler vectorizes it where it can.
pub fn lane_fn<const N: usize>(
    f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
) -> Box<dyn LaneFn> {
    Box::new(Lanewise(f))
}

impl<F: Fn([u64; N]) -> u64 + Send + Sync, const N: usize> LaneFn for Lanewise<F, N> {
    fn one(&self, a: u64, b: u64, c: u64, d: u64) -> u64 {
        (self.0)(*[a, b, c, d].first_chunk().expect("at most four operands"))
    }

    fn narrow(&self, simd: Simd, inputs: &[Rows<'_>; 4], first: usize, out: &mut [Row], keep: u32) {
        let f = &self.0;
        simd.run(
            #[inline(always)]
            move || {
                let inputs: [_; N] = *inputs.first_chunk().expect("at most four operands");
                for (warp, out) in (first..).zip(out) {
                    let mut rows = [&Row::ZERO; N];
                    for nth in 0..N {
                        rows[nth] = inputs[nth].of(warp);
                    }
                    // A local row, so that the compiler need not fear that it overlaps an input.
                    let mut results = Row::ZERO;
                    for lane in 0..WARP_SIZE {
                        let mut operands = [0; N];
                        for nth in 0..N {
                            operands[nth] = rows[nth].0[lane].into();
                        }
                        results.0[lane] = f(operands) as u32 & keep;
                    }
                    *out = results;
                }
            },
        );
    }

    fn wide(
        &self,
        simd: Simd,
        inputs: &[Words<'_>; 4],
        first: usize,
        [lows, highs]: [&mut [Row]; 2],
        keep: u64,
    ) {
        let f = &self.0;
        simd.run(
            #[inline(always)]
            move || {
                for (warp, (low, high)) in (first..).zip(lows.iter_mut().zip(highs)) {
                    let mut rows = [[&Row::ZERO; 2]; N];
                    for nth in 0..N {
                        rows[nth] = [inputs[nth][0].of(warp), inputs[nth][1].of(warp)];
                    }
                    let mut results = [Row::ZERO; 2];
                    for lane in 0..WARP_SIZE {
                        let mut operands = [0; N];
                        for nth in 0..N {
                            operands[nth] = join(rows[nth][0].0[lane], rows[nth][1].0[lane]);
                        }
                        let result = f(operands) & keep;
                        (results[0].0[lane], results[1].0[lane]) =
                            (result as u32, (result >> 32) as u32);
                    }
                    [*low, *high] = results;
                }
            },
        );
    }
}
