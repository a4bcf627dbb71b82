//! The addresses of a box within pitched memory.

use std::ops::Range;

use crate::code::{Code, Result};

#[derive(Clone, Copy)]
pub struct Rows {
    pub start: u64,
    pub end: u64,
    /// The bytes in a row, the rows in a slice, and the slices.
    extent: [u64; 3],
    /// The distances between rows, and between slices.
    strides: [u64; 2],
}

impl Rows {
    /// No extent may be zero. Refuses rows or slices that overlap.
    pub fn new(start: u64, extent: [u64; 3], strides: [u64; 2]) -> Result<Self> {
        let reach = |len: u64, axis: usize| match extent[axis + 1] - 1 {
            0 => Some(len),
            more if strides[axis] >= len => more.checked_mul(strides[axis])?.checked_add(len),
            _ => None,
        };
        let len = reach(extent[0], 0).and_then(|len| reach(len, 1)).ok_or(Code::INVALID_VALUE)?;
        let end = start.saturating_add(len);
        let is_dense = extent.iter().product::<u64>() == len;
        Ok(Self { start, end, extent: if is_dense { [len, 1, 1] } else { extent }, strides })
    }

    pub fn bytes(self) -> u64 {
        self.extent.iter().product()
    }

    pub fn is_dense(self) -> bool {
        self.bytes() == self.extent[0]
    }

    pub fn overlaps(self, other: Self) -> bool {
        let mut others = other.runs().peekable();
        self.start < other.end
            && other.start < self.end
            && self.runs().any(|run| {
                while others.next_if(|other| other.end <= run.start).is_some() {}
                others.peek().is_some_and(|other| other.start < run.end)
            })
    }

    /// Its runs of consecutive addresses, in order.
    pub fn runs(self) -> impl Iterator<Item = Range<u64>> {
        let ([width, rows, slices], [pitch, slice_pitch]) = (self.extent, self.strides);
        (0..rows * slices).map(move |row| {
            let start = self.start.saturating_add(row / rows * slice_pitch + row % rows * pitch);
            start..start.saturating_add(width)
        })
    }
}
