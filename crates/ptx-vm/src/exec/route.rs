//! Which lane each lane of a shuffle reads.

use std::array;

use crate::ir::Shuffle;
use crate::lanes::{Row, Rows, WARP_SIZE, lanes};
use crate::simd::{Simd, Vector};

/// The routes of the shuffles whose operands were the same in every lane.
#[derive(Default)]
pub struct Routes(Vec<((Shuffle, [u64; 2]), Route)>);

impl Routes {
    const MOST: usize = 64;

    pub fn get(&mut self, shuffle: Shuffle, operands: [u64; 2]) -> &Route {
        let position =
            self.0.iter().position(|(key, _)| *key == (shuffle, operands)).unwrap_or_else(|| {
                self.0.truncate(Self::MOST - 1);
                self.0.push(((shuffle, operands), Route::new(shuffle, |_| operands)));
                self.0.len() - 1
            });
        &self.0[position].1
    }
}

pub struct Route {
    pub sources: Row,
    /// 0 where the source would lie outside the lane's segment, so that it reads itself.
    pub in_range: Row,
    /// For each vector of the result, the two that it reads, unless one needs more.
    vectors: Option<[[usize; 2]; 4]>,
}

impl Route {
    pub fn new(shuffle: Shuffle, operands: impl Fn(usize) -> [u64; 2]) -> Self {
        let source = |lane| {
            let [b, c] = operands(lane);
            shuffle_source(shuffle, lane, b, c)
        };
        let found: [_; WARP_SIZE] = array::from_fn(source);
        let sources = Row::from_fn(|lane| found[lane].unwrap_or(lane) as u32);
        let read_by =
            |nth: usize| sources.0[8 * nth..][..8].iter().map(|&source| source as usize / 8);
        let vectors: [[usize; 2]; 4] = array::from_fn(|nth| {
            [read_by(nth).min(), read_by(nth).max()].map(|it| it.unwrap_or(0))
        });
        let is_enough = (0..4).all(|nth| read_by(nth).all(|vector| vectors[nth].contains(&vector)));
        let in_range = Row::from_fn(|lane| found[lane].is_some().into());
        Self { sources, in_range, vectors: is_enough.then_some(vectors) }
    }

    /// Shuffles whole warps.
    pub fn apply(&self, simd: Simd, warps: u32, values: Rows<'_>, results: &mut [Row]) {
        let Some(vectors) = self.vectors else {
            let read =
                |warp, lane: usize| values.of(warp).0[self.sources.0[lane] as usize % WARP_SIZE];
            return lanes(warps)
                .for_each(|warp| results[warp] = Row::from_fn(|lane| read(warp, lane)));
        };
        simd.run(
            #[inline(always)]
            || {
                let sources: [Vector; 4] = bytemuck::cast(self.sources.0);
                for warp in lanes(warps) {
                    let (values, results) =
                        (values.of(warp).0.as_chunks().0, results[warp].0.as_chunks_mut().0);
                    for (nth, [first, second]) in vectors.into_iter().enumerate() {
                        let from_first = simd.permute(values[first % 4], sources[nth]);
                        let mut result = simd.permute(values[second % 4], sources[nth]);
                        for lane in 0..8 {
                            let is_first =
                                if sources[nth][lane] / 8 == first as u32 { u32::MAX } else { 0 };
                            result[lane] = from_first[lane] & is_first | result[lane] & !is_first;
                        }
                        results[nth] = result;
                    }
                }
            },
        );
    }
}

/// The lane that `lane` reads, unless that is outside its segment of the warp.
fn shuffle_source(shuffle: Shuffle, lane: usize, operand: u64, packed: u64) -> Option<usize> {
    let (operand, clamp, segment) =
        (operand as usize % 32, packed as usize % 32, (packed >> 8) as usize % 32);
    let first = lane & segment;
    let bound = first | clamp & !segment;
    match shuffle {
        Shuffle::Up => lane.checked_sub(operand).filter(|&source| source >= bound),
        Shuffle::Down => Some(lane + operand).filter(|&source| source <= bound),
        Shuffle::Butterfly => Some(lane ^ operand).filter(|&source| source <= bound),
        Shuffle::Index => Some(first | operand & !segment).filter(|&source| source <= bound),
    }
}
