//! Transposes one strided matrix.

use std::ops::Range;

/// Cells along each side of the squares that the portable code works through, so that the cache
/// lines of one square are used up before they are evicted.
const SQUARE: usize = 32;

/// A matrix of `rows` x `columns` cells in the source, which is `columns` x `rows` in the
/// destination. Cells within a row are adjacent on both sides.
#[derive(Clone, Copy)]
pub(super) struct Plane {
    pub rows: usize,
    pub columns: usize,
    /// Bytes per cell.
    pub cell: usize,
    /// Bytes from one source row to the next.
    pub source_stride: usize,
    /// Bytes from one destination row to the next.
    pub destination_stride: usize,
}

impl Plane {
    pub fn transpose(&self, source: &[u8], destination: &mut [u8]) {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        let (rows, columns) = super::sse2::transpose_interior(self, source, destination);
        #[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
        let (rows, columns) = (0..0, 0);

        self.transpose_part(0..rows.start, 0..self.columns, source, destination);
        self.transpose_part(rows.end..self.rows, 0..self.columns, source, destination);
        self.transpose_part(rows, columns..self.columns, source, destination);
    }

    fn transpose_part(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        source: &[u8],
        destination: &mut [u8],
    ) {
        // With a constant size, each cell is one move rather than a call.
        match self.cell {
            1 => self.move_cells(1, rows, columns, source, destination),
            2 => self.move_cells(2, rows, columns, source, destination),
            4 => self.move_cells(4, rows, columns, source, destination),
            8 => self.move_cells(8, rows, columns, source, destination),
            16 => self.move_cells(16, rows, columns, source, destination),
            cell => self.move_cells(cell, rows, columns, source, destination),
        }
    }

    // Left to the compiler, this is not inlined, and three colour channels take 7 times as long.
    #[inline(always)]
    fn move_cells(
        &self,
        cell: usize,
        rows: Range<usize>,
        columns: Range<usize>,
        source: &[u8],
        destination: &mut [u8],
    ) {
        for rows in pieces(rows, SQUARE) {
            for columns in pieces(columns.clone(), SQUARE) {
                let source = &source[rows.start * self.source_stride + columns.start * cell..];
                let destination =
                    &mut destination[columns.start * self.destination_stride + rows.start * cell..];
                // The longer side goes in the inner loop, which matters for a few colour channels.
                if rows.len() >= columns.len() {
                    for column in 0..columns.len() {
                        let line = &mut destination[column * self.destination_stride..]
                            [..rows.len() * cell];
                        for (row, to) in line.chunks_exact_mut(cell).enumerate() {
                            to.copy_from_slice(
                                &source[row * self.source_stride + column * cell..][..cell],
                            );
                        }
                    }
                } else {
                    for row in 0..rows.len() {
                        let line = &source[row * self.source_stride..][..columns.len() * cell];
                        for (column, from) in line.chunks_exact(cell).enumerate() {
                            destination[column * self.destination_stride + row * cell..][..cell]
                                .copy_from_slice(from);
                        }
                    }
                }
            }
        }
    }
}

/// Cuts a range into pieces of `len`, of which the last may be shorter.
pub(super) fn pieces(
    range: Range<usize>,
    len: usize,
) -> impl Iterator<Item = Range<usize>> + Clone {
    let end = range.end;
    range.step_by(len).map(move |start| start..end.min(start + len))
}
