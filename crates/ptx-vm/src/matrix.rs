//! Matrices whose elements are spread over the registers of a warp, and what tensor cores do to them.

use crate::bits::ones;
use crate::float::{Format, Rounder};
use crate::lanes::{Row, WARP_SIZE, join};
use crate::simd::vectorized;
use crate::types::Type;

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    Float(Format),
    Integer(Type),
}

impl Element {
    /// That it takes up in a register or in memory.
    pub fn bits(self) -> usize {
        match self {
            Self::Float(format) => format.bits().next_power_of_two() as usize,
            Self::Integer(ty) => ty.bits as usize,
        }
    }

    /// How many share a register.
    pub fn per_register(self) -> usize {
        32usize.div_ceil(self.bits())
    }

    #[inline]
    fn value(self, bits: u64) -> f64 {
        match self {
            Self::Float(Format::Tf32) => Format::Tf32.decode(bits >> Format::TF32_PADDING),
            Self::Float(format) => format.decode(bits),
            Self::Integer(ty) => ty.extend(bits) as i64 as f64,
        }
    }
}

/// Which elements each lane holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// In tiles of 8 rows, with 4 lanes to a row and `run` neighbours to a lane. A lane's next run
    /// lies in the tile below, and then to the right.
    TilesDown {
        run: usize,
    },
    /// The same, but to the right first.
    TilesAcross {
        run: usize,
    },
    /// Those of `m8n8k4` on halves, where each pair of quads has a matrix of its own: a lane holds a
    /// row, half a column, or four pairs.
    QuadRows,
    QuadColumns,
    QuadPairs,
}

/// One operand of a product. The second factor counts as transposed, so that it has `k` columns.
#[derive(Clone, Copy)]
pub struct Fragment {
    pub element: Element,
    /// Of all of the warp's matrices, one below the other.
    pub rows: usize,
    pub columns: usize,
    pub layout: Layout,
}

impl Fragment {
    /// The elements that each lane holds.
    pub fn len(self) -> usize {
        self.rows * self.columns / WARP_SIZE
    }

    pub fn registers(self) -> usize {
        self.len() / self.element.per_register()
    }

    fn words(self) -> usize {
        self.len() * self.element.bits() / 32
    }

    /// The row and column of a lane's `nth` element.
    #[inline]
    pub fn position(self, lane: usize, nth: usize) -> [usize; 2] {
        let (quad, member) = (lane / 4, lane % 4);
        let in_tile = |run: usize, down: usize, across: usize| {
            [8 * down + quad, (4 * across + member) * run + nth % run]
        };
        let first_row = quad % 4 * 8 + quad / 4 * 4;
        match self.layout {
            Layout::TilesDown { run } => {
                let height = self.rows / 8;
                in_tile(run, nth / run % height, nth / run / height)
            }
            Layout::TilesAcross { run } => {
                let width = self.columns / (4 * run);
                in_tile(run, nth / run / width, nth / run % width)
            }
            Layout::QuadRows => [first_row + member, nth],
            Layout::QuadColumns => [first_row + nth, member],
            Layout::QuadPairs => [first_row + (lane & 1) + (nth & 2), (nth & 5) + (lane & 2)],
        }
    }

    /// The matrix, row by row.
    fn gather(self, words: &[Row]) -> Vec<f64> {
        let (mut matrix, bits) = (vec![0.0; self.rows * self.columns], self.element.bits());
        for nth in 0..self.len() {
            let (word, shift) = (nth * bits / 32, nth * bits % 32);
            let (low, high) =
                (&words[word], if bits == 64 { &words[word + 1] } else { &Row::ZERO });
            for lane in 0..WARP_SIZE {
                let [row, column] = self.position(lane, nth);
                matrix[row * self.columns + column] =
                    self.element.value(join(low.0[lane], high.0[lane]) >> shift);
            }
        }
        matrix
    }
}

/// `d = a × b + c`.
///
/// The sum is kept as an `f64`, which is exact for integers, and then rounded once.
pub struct Product {
    pub a: Fragment,
    pub b: Fragment,
    pub c: Fragment,
    pub d: Fragment,
    /// Whether an integer result is clamped, instead of wrapping.
    pub saturates: bool,
}

impl Product {
    /// `inputs` has the words of `a`, `b` and `c`, and `outputs` starts as zeros.
    pub fn apply(&self, inputs: &[Row], outputs: &mut [Row]) {
        let (a, rest) = inputs.split_at(self.a.words());
        let (b, c) = rest.split_at(self.b.words());
        let (a, b, mut sums) = (self.a.gather(a), self.b.gather(b), self.c.gather(c));
        let (n, k) = (self.c.columns, self.a.columns);
        let rows_per_matrix = self.a.rows / (self.b.rows / n);
        vectorized(
            #[inline(always)]
            || {
                for (row, (sums, a)) in sums.chunks_mut(n).zip(a.chunks(k)).enumerate() {
                    let b = &b[row / rows_per_matrix * n * k..];
                    for (sum, b) in sums.iter_mut().zip(b.chunks(k)) {
                        for (a, b) in a.iter().zip(b) {
                            *sum = a.mul_add(*b, *sum);
                        }
                    }
                }
            },
        );

        let bits = self.d.element.bits();
        for nth in 0..self.d.len() {
            let (word, shift) = (nth * bits / 32, nth * bits % 32);
            for lane in 0..WARP_SIZE {
                let [row, column] = self.d.position(lane, nth);
                let result = self.round(sums[row * n + column]) << shift;
                outputs[word].0[lane] |= result as u32;
                if bits == 64 {
                    outputs[word + 1].0[lane] = (result >> 32) as u32;
                }
            }
        }
    }

    #[inline]
    fn round(&self, sum: f64) -> u64 {
        match self.d.element {
            Element::Float(format) => Rounder::nearest(format).convert(sum),
            Element::Integer(_) if self.saturates => sum as i32 as u64,
            Element::Integer(_) => sum as i64 as u64,
        }
    }
}

// The functions below move 8 × 8 matrices of 16-bit elements. In a register, one lies as a tile with
// runs of 2. For memory, a lane holds a row in 4 words, and each 8 lanes a matrix.

pub fn rows_to_tiles(words: &[Row], tiles: &mut [Row]) {
    for (nth, tile) in tiles.iter_mut().enumerate() {
        *tile = Row::from_fn(|lane| words[lane % 4].0[8 * nth + lane / 4]);
    }
}

pub fn tiles_to_rows(tiles: &[Row], words: &mut [Row]) {
    for (nth, tile) in tiles.iter().enumerate() {
        for (lane, &word) in tile.0.iter().enumerate() {
            words[lane % 4].0[8 * nth + lane / 4] = word;
        }
    }
}

pub fn transpose(tiles: &[Row], transposed: &mut [Row]) {
    for (tile, transposed) in tiles.iter().zip(transposed) {
        let at = |row: usize, column: usize| {
            tile.0[4 * row + column / 2] >> (column % 2 * 16) & ones(16) as u32
        };
        *transposed = Row::from_fn(|lane| {
            let (row, column) = (lane / 4, lane % 4 * 2);
            at(column + 1, row) << 16 | at(column, row)
        });
    }
}
