//! Free chunks sorted by size, found in constant time.
//!
//! The two levels of bitmaps are those of TLSF (Masmano, Ripoll, Crespo and Real, 2004). Unlike
//! TLSF, a search starts in the request's own bin and compares a few chunks, so it finds exact fits.

use std::iter::successors;

use super::chunk::{ChunkId, Chunks, NONE};
use super::{MIN_BLOCK, Request};

/// Each doubling of size is one row of bins.
const COLUMNS: usize = 32;
const ROWS: usize = 32;
const BINS: usize = ROWS * COLUMNS;

fn bin_of(size: u64) -> usize {
    let blocks = size / MIN_BLOCK;
    let shift = (blocks | COLUMNS as u64).ilog2() - COLUMNS.ilog2();
    (shift as usize * COLUMNS + (blocks >> shift) as usize).min(BINS - 1)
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

    pub(super) fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub(super) fn insert(&mut self, chunks: &mut Chunks, id: ChunkId) {
        let bin = bin_of(chunks[id].size);
        let older = std::mem::replace(&mut self.newest[bin], id);
        (chunks[id].newer, chunks[id].older) = (NONE, older);
        chunks[older].newer = id;
        self.columns[bin / COLUMNS] |= 1 << (bin % COLUMNS);
        self.rows |= 1 << (bin / COLUMNS);
    }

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
    fn occupied_from(&self, bin: usize) -> Option<usize> {
        let row = bin / COLUMNS;
        let columns = self.columns.get(row)? >> (bin % COLUMNS);
        if columns != 0 {
            return Some(bin + columns.trailing_zeros() as usize);
        }
        let row = (self.rows & (!1 << row)).trailing_zeros() as usize;
        Some(row * COLUMNS + self.columns.get(row)?.trailing_zeros() as usize)
    }

    /// The smallest chunk that fits, looking at the newest `probes` of each bin.
    pub(super) fn best_fit(
        &self,
        chunks: &Chunks,
        request: Request,
        probes: usize,
    ) -> Option<ChunkId> {
        self.occupied(bin_of(request.size)).find_map(|bin| {
            let fits = |&id: &ChunkId| request.place_in(chunks[id].span()).is_some();
            self.in_bin(chunks, bin).take(probes).filter(fits).min_by_key(|&id| chunks[id].size)
        })
    }

    /// Every chunk, those of smaller bins first.
    pub(super) fn iter(&self, chunks: &Chunks) -> impl Iterator<Item = ChunkId> {
        self.occupied(0).flat_map(|bin| self.in_bin(chunks, bin))
    }

    fn occupied(&self, from: usize) -> impl Iterator<Item = usize> {
        successors(self.occupied_from(from), |bin| self.occupied_from(bin + 1))
    }

    fn in_bin(&self, chunks: &Chunks, bin: usize) -> impl Iterator<Item = ChunkId> {
        successors(Some(self.newest[bin]), |&id| Some(chunks[id].older))
            .take_while(|&id| id != NONE)
    }
}
