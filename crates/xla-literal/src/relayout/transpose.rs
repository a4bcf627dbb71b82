//! Transposes one strided matrix.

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
        for column in 0..self.columns {
            for row in 0..self.rows {
                let from = row * self.source_stride + column * self.cell;
                let to = column * self.destination_stride + row * self.cell;
                destination[to..][..self.cell].copy_from_slice(&source[from..][..self.cell]);
            }
        }
    }
}
