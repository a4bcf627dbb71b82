//! Reads the rows of a Fortran-order file, in which each row is spread over the whole file.

use std::ops::Range;

use super::Header;
use crate::{ArrayShape, Layout, Result, file::Input, literal::zeroed_vec, relayout};

/// The most that a window holds, unless a single row is larger.
const WINDOW_BYTES: usize = 16 << 20;

/// Reading more than this of one column at a time saves nothing.
const RUN_BYTES: usize = 32 << 10;

/// Columns this short are cheaper to read whole than with a system call each.
const SHORT_COLUMN_BYTES: usize = 4 << 10;

/// How much is read at a time of a file of short columns.
const SWEEP_BYTES: usize = 256 << 10;

/// Consecutive rows, gathered with one read per column and then transposed.
pub(super) struct Window {
    /// The rows that `row_major` holds.
    held: Range<usize>,
    capacity: usize,
    row_bytes: usize,
    column_major: Vec<u8>,
    row_major: Vec<u8>,
}

impl Window {
    /// A window on an array that has elements and at least one dimension.
    pub fn new(shape: &ArrayShape) -> Result<Self> {
        let rows = shape.dims()[0];
        let row_bytes = shape.byte_size() / rows;
        let run = RUN_BYTES / shape.element_type().byte_size();
        let capacity = (WINDOW_BYTES / row_bytes).clamp(1, run.min(rows));
        let buffer = || zeroed_vec(capacity * row_bytes);
        Ok(Self { held: 0..0, capacity, row_bytes, column_major: buffer()?, row_major: buffer()? })
    }

    /// Fills `rest` with whole rows from `row` on, in the file's byte order.
    pub fn read(
        &mut self,
        input: &Input,
        header: &Header,
        mut row: usize,
        mut rest: &mut [u8],
    ) -> Result<()> {
        while !rest.is_empty() {
            if !self.held.contains(&row) {
                self.move_to(input, header, row)?;
            }
            let rows = (self.held.end - row).min(rest.len() / self.row_bytes);
            let (now, later) = rest.split_at_mut(rows * self.row_bytes);
            now.copy_from_slice(
                &self.row_major[(row - self.held.start) * self.row_bytes..][..now.len()],
            );
            (row, rest) = (row + rows, later);
        }
        Ok(())
    }

    fn move_to(&mut self, input: &Input, header: &Header, first: usize) -> Result<()> {
        let mut dims = header.shape.dims().to_vec();
        let rows = first..dims[0].min(first + self.capacity);
        dims[0] = rows.len();
        let to = ArrayShape::new(header.shape.element_type(), &dims)?;
        let from = to.with_layout(Layout::column_major(dims.len())?)?;

        let gathered = &mut self.column_major[..from.byte_size()];
        gather(input, header, &rows, gathered)?;
        relayout(gathered, &from, &mut self.row_major[..to.byte_size()], to.layout())?;
        self.held = rows;
        Ok(())
    }
}

/// Reads the part of every column that belongs to `rows`.
fn gather(input: &Input, header: &Header, rows: &Range<usize>, runs: &mut [u8]) -> Result<()> {
    let element = header.shape.element_type().byte_size();
    let column_bytes = header.shape.dims()[0] * element;
    let wanted = rows.start * element..rows.end * element;
    let mut offset = header.data_offset;

    if wanted.len() == column_bytes {
        return input.read_at(offset, runs);
    }
    if column_bytes > SHORT_COLUMN_BYTES {
        for run in runs.chunks_mut(wanted.len()) {
            input.read_at(offset + wanted.start as u64, run)?;
            offset += column_bytes as u64;
        }
        return Ok(());
    }
    let mut sweep = vec![0; SWEEP_BYTES];
    for runs in runs.chunks_mut(SWEEP_BYTES / column_bytes * wanted.len()) {
        let columns = &mut sweep[..runs.len() / wanted.len() * column_bytes];
        input.read_at(offset, columns)?;
        offset += columns.len() as u64;
        for (run, column) in runs.chunks_mut(wanted.len()).zip(columns.chunks(column_bytes)) {
            run.copy_from_slice(&column[wanted.clone()]);
        }
    }
    Ok(())
}
