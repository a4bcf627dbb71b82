//! Transposes with SSE2, which every x86-64 processor has. Memory is the limit, not vector width.
//!
//! A matrix too large for the cache goes block by block through a padded buffer, because rows a
//! power of two apart would evict each other. The next block is prefetched while this one is
//! written, and whole cache lines are written without being read first.

#![allow(unsafe_code)]

use std::{arch::x86_64::*, array, ops::Range};

use bytemuck::allocation::try_zeroed_vec;

use super::transpose::{Plane, pieces};

const VECTOR_BYTES: usize = 16;
const LINE_BYTES: usize = 64;
const VECTORS_PER_LINE: usize = LINE_BYTES / VECTOR_BYTES;

/// A block and its prefetched successor fit the second-level cache.
const BLOCK_ROWS: usize = 128;
const BLOCK_ROW_BYTES: usize = 1024;
const PADDED_ROW_BYTES: usize = BLOCK_ROW_BYTES + LINE_BYTES;

/// A smaller result is worth leaving in the cache for whoever reads it next.
const LARGE_BYTES: usize = 4 << 20;

/// Transposes as much as whole tiles cover, and returns those rows and the number of columns.
pub(super) fn transpose_interior(
    plane: &Plane,
    source: &[u8],
    destination: &mut [u8],
) -> (Range<usize>, usize) {
    match plane.cell {
        1 => transpose_lanes::<16>(plane, source, destination),
        2 => transpose_lanes::<8>(plane, source, destination),
        4 => transpose_lanes::<4>(plane, source, destination),
        8 => transpose_lanes::<2>(plane, source, destination),
        16 => transpose_lanes::<1>(plane, source, destination),
        _ => (0..0, 0),
    }
}

/// A vector holds `LANES` cells. A tile is one vector wide, and tall enough to fill a cache line.
fn transpose_lanes<const LANES: usize>(
    plane: &Plane,
    source: &[u8],
    destination: &mut [u8],
) -> (Range<usize>, usize) {
    let (cell, tile_rows) = (VECTOR_BYTES / LANES, LANES * VECTORS_PER_LINE);
    if plane.rows < tile_rows || plane.columns < LANES {
        return (0..0, 0);
    }
    let large = plane.rows * plane.columns * cell >= LARGE_BYTES;
    let to_line = destination.as_ptr().addr().wrapping_neg() % LINE_BYTES;
    let stream = large
        && plane.rows >= BLOCK_ROWS
        && plane.destination_stride.is_multiple_of(LINE_BYTES)
        && to_line.is_multiple_of(cell);
    let first_row = if stream { to_line / cell } else { 0 };
    let rows = first_row..plane.rows - (plane.rows - first_row) % tile_rows;
    let columns = plane.columns - plane.columns % LANES;

    let mut staging =
        large.then(|| try_zeroed_vec::<u8>(BLOCK_ROWS * PADDED_ROW_BYTES).ok()).flatten();
    let mut blocks = pieces(rows.clone(), BLOCK_ROWS)
        .flat_map(|rows| {
            pieces(0..columns, BLOCK_ROW_BYTES / cell).map(move |columns| (rows.clone(), columns))
        })
        .map(|(rows, columns)| {
            let block = Plane { rows: rows.len(), columns: columns.len(), ..*plane };
            let from = &source[rows.start * plane.source_stride + columns.start * cell..];
            (block, from, columns.start * plane.destination_stride + rows.start * cell)
        })
        .peekable();
    while let Some((mut block, mut from, to)) = blocks.next() {
        let mut prefetcher = Prefetcher::default();
        if let Some(staging) = &mut staging {
            let row_bytes = block.columns * cell;
            for (row, padded) in staging.chunks_mut(PADDED_ROW_BYTES).take(block.rows).enumerate() {
                padded[..row_bytes]
                    .copy_from_slice(&from[row * plane.source_stride..][..row_bytes]);
            }
            (from, block.source_stride) = (staging, PADDED_ROW_BYTES);
            if let Some((next, rest, _)) = blocks.peek() {
                prefetcher = Prefetcher {
                    rest,
                    row_bytes: next.columns * cell,
                    stride: next.source_stride,
                    offset: 0,
                };
            }
        }
        if stream {
            transpose_block::<LANES, true>(&block, from, &mut destination[to..], prefetcher);
        } else {
            transpose_block::<LANES, false>(&block, from, &mut destination[to..], prefetcher);
        }
    }
    (rows, columns)
}

/// Transposes the whole tiles of `block`.
fn transpose_block<const LANES: usize, const STREAM: bool>(
    block: &Plane,
    source: &[u8],
    destination: &mut [u8],
    mut prefetcher: Prefetcher<'_>,
) {
    let (cell, tile_rows) = (VECTOR_BYTES / LANES, LANES * VECTORS_PER_LINE);
    let Plane { rows, columns, source_stride, destination_stride, .. } = *block;
    let source = source[..(rows - 1) * source_stride + columns * cell].as_ptr();
    let destination = destination[..(columns - 1) * destination_stride + rows * cell].as_mut_ptr();
    assert!(!STREAM || (destination.addr() | destination_stride).is_multiple_of(VECTOR_BYTES));

    for column in (0..columns / LANES).map(|tile| tile * LANES) {
        for row in (0..rows / tile_rows).map(|tile| tile * tile_rows) {
            prefetcher.advance(LANES);
            let squares: [[__m128i; LANES]; VECTORS_PER_LINE] = array::from_fn(|square| {
                transpose_square(array::from_fn(|lane| {
                    let offset = (row + square * LANES + lane) * source_stride + column * cell;
                    // SAFETY: the row and these `LANES` columns are within the block, which the
                    // slicing above found to be within `source`. The load needs no alignment.
                    unsafe { _mm_loadu_si128(source.add(offset).cast()) }
                }))
            });
            for lane in 0..LANES {
                for (square, vectors) in squares.iter().enumerate() {
                    let offset =
                        (column + lane) * destination_stride + (row + square * LANES) * cell;
                    // SAFETY: within `destination` for the same reason. A streaming store needs
                    // alignment, which was asserted of the base and stride, and the fence below.
                    unsafe {
                        let to = destination.add(offset).cast();
                        if STREAM {
                            _mm_stream_si128(to, vectors[lane])
                        } else {
                            _mm_storeu_si128(to, vectors[lane])
                        }
                    }
                }
            }
        }
    }
    if STREAM {
        // SAFETY: SSE2, which this module is compiled for, includes the instruction.
        unsafe { _mm_sfence() };
    }
}

/// Each round interleaves the first half of the vectors with the second, which rotates the bits of
/// a cell's (row, column) index by one. After log2(`LANES`) rounds the two have changed places.
fn transpose_square<const LANES: usize>(mut vectors: [__m128i; LANES]) -> [__m128i; LANES] {
    for _ in 0..LANES.ilog2() {
        let before = vectors;
        for pair in 0..LANES / 2 {
            let (a, b) = (before[pair], before[pair + LANES / 2]);
            // SAFETY: this module is compiled only where SSE2 is enabled.
            (vectors[2 * pair], vectors[2 * pair + 1]) = unsafe {
                match LANES {
                    16 => (_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)),
                    8 => (_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)),
                    4 => (_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)),
                    _ => (_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)),
                }
            };
        }
    }
    vectors
}

/// Walks a block of the source row by row, asking for its cache lines.
#[derive(Default)]
struct Prefetcher<'a> {
    /// The source from the start of the current row.
    rest: &'a [u8],
    offset: usize,
    row_bytes: usize,
    stride: usize,
}

impl Prefetcher<'_> {
    fn advance(&mut self, lines: usize) {
        if self.rest.is_empty() {
            return;
        }
        for line in 0..lines {
            let address = self.rest.as_ptr().wrapping_add(self.offset + line * LINE_BYTES);
            // SAFETY: a prefetch is only a hint, and never faults, whatever the address.
            unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) };
        }
        self.offset += lines * LINE_BYTES;
        if self.offset >= self.row_bytes {
            (self.rest, self.offset) = (self.rest.get(self.stride..).unwrap_or_default(), 0);
        }
    }
}
