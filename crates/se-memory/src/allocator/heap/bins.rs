//! Free chunks sorted by size, found in constant time.
//!
//! The two levels of bitmaps are those of TLSF (Masmano, Ripoll, Crespo and Real, 2004). Unlike
//! TLSF, a search starts in the request's own bin and compares a few chunks, so it finds exact fits.

use std::iter::successors;

use super::chunk::{ChunkId, Chunks, NONE};
use super::{GRAIN, Request};

/// Each doubling of size is one row of bins.
const COLUMNS: usize = 32;
const ROWS: usize = 32;
const BINS: usize = ROWS * COLUMNS;

/// The chunks in one of the first two rows' bins all have the same size.
const EXACT_BINS: usize = 2 * COLUMNS;

#[inline]
fn bin_of(size: u64) -> usize {
    let grains = size / GRAIN;
    let shift = (grains | COLUMNS as u64).ilog2() - COLUMNS.ilog2();
    (shift as usize * COLUMNS + (grains >> shift) as usize).min(BINS - 1)
}

pub(super) struct Bins {
    /// A bit for each row that has a chunk.
    rows: u32,
    /// For each row, a bit for each bin that has a chunk.
    columns: [u32; ROWS],
    newest: [ChunkId; BINS],
}

impl Bins {
    pub(super) fn new() -> Self {
        Self { rows: 0, columns: [0; ROWS], newest: [NONE; BINS] }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.rows == 0
    }

    #[inline]
    pub(super) fn insert(&mut self, chunks: &mut Chunks, id: ChunkId) {
        let bin = bin_of(chunks[id].size);
        let older = std::mem::replace(&mut self.newest[bin], id);
        (chunks[id].newer, chunks[id].older) = (NONE, older);
        chunks[older].newer = id;
        self.columns[bin / COLUMNS] |= 1 << (bin % COLUMNS);
        self.rows |= 1 << (bin / COLUMNS);
    }

    #[inline]
    pub(super) fn remove(&mut self, chunks: &mut Chunks, id: ChunkId) {
        let (newer, older, size) = (chunks[id].newer, chunks[id].older, chunks[id].size);
        chunks[older].newer = newer;
        if newer != NONE {
            chunks[newer].older = older;
            return;
        }
        let bin = bin_of(size);
        let row = bin / COLUMNS;
        self.newest[bin] = older;
        self.columns[row] &= !(u32::from(older == NONE) << (bin % COLUMNS));
        self.rows &= !(u32::from(self.columns[row] == 0) << row);
    }

    /// The first bin from `bin` on that has a chunk.
    #[inline]
    fn occupied_from(&self, bin: usize) -> Option<usize> {
        let row = bin / COLUMNS;
        let columns = self.columns.get(row)? >> (bin % COLUMNS);
        if columns != 0 {
            return Some(bin + columns.trailing_zeros() as usize);
        }
        let row = (self.rows & (!1 << row)).trailing_zeros() as usize;
        Some(row * COLUMNS + self.columns.get(row)?.trailing_zeros() as usize)
    }

    /// The smallest chunk that fits, looking at the newest `probes` of each bin, or [`NONE`].
    #[inline]
    pub(super) fn best_fit(&self, chunks: &Chunks, request: Request, probes: usize) -> ChunkId {
        let mut from = bin_of(request.size);
        while let Some(bin) = self.occupied_from(from) {
            let (mut best, mut best_size) = (NONE, u64::MAX);
            let mut id = self.newest[bin % BINS];
            for _ in 0..probes {
                let chunk = &chunks[id];
                if chunk.size < best_size && request.place_in(chunk.span()).is_some() {
                    if chunk.size == request.size || bin < EXACT_BINS {
                        return id;
                    }
                    (best, best_size) = (id, chunk.size);
                }
                id = chunk.older;
                if id == NONE {
                    break;
                }
            }
            if best != NONE {
                return best;
            }
            from = bin + 1;
        }
        NONE
    }

    /// Every chunk, those of smaller bins first.
    pub(super) fn iter(&self, chunks: &Chunks) -> impl Iterator<Item = ChunkId> {
        successors(self.occupied_from(0), |bin| self.occupied_from(bin + 1)).flat_map(move |bin| {
            let ids = successors(Some(self.newest[bin]), move |&id| Some(chunks[id].older));
            ids.take_while(|&id| id != NONE)
        })
    }
}
