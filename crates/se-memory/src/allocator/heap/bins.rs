//! Free chunks sorted by size, found in constant time.
//!
//! The two levels of bitmaps are those of TLSF (Masmano, Ripoll, Crespo and Real, 2004). Unlike
//! TLSF, a search starts in the request's own bin and compares a few chunks, so it finds exact fits.
//!
//! Small blocks are kept together, since one between two large blocks stops them from ever joining. So a
//! small chunk just above a large one is a *sliver*, and is used only when nothing else fits. Slivers
//! have the first rows to themselves.

use std::iter::successors;
use std::ops::Range;

use super::chunk::{ChunkId, Chunks, NONE};
use super::{MIN_BLOCK, Request};

/// Each doubling of size is one row of bins.
const COLUMNS: usize = 32;
const ROWS: usize = 32;
const BINS: usize = ROWS * COLUMNS;

/// Sizes below this are small.
const SMALL: u64 = 256 << 10;
const SLIVER_BINS: usize = rank(SMALL);

/// A number that grows with the size, by [`COLUMNS`] for each doubling.
const fn rank(size: u64) -> usize {
    let blocks = size / MIN_BLOCK;
    let shift = (blocks | COLUMNS as u64).ilog2() - COLUMNS.ilog2();
    shift as usize * COLUMNS + (blocks >> shift) as usize
}

fn bin_of(size: u64, is_sliver: bool) -> usize {
    (rank(size) + if is_sliver { 0 } else { SLIVER_BINS }).min(BINS - 1)
}

pub(super) struct Bins {
    /// A bit for each row that has a chunk.
    rows: u32,
    /// For each row, a bit for each bin that has a chunk.
    columns: [u32; ROWS],
    newest: [ChunkId; BINS],
}

impl Default for Bins {
    fn default() -> Self {
        Self { rows: 0, columns: [0; ROWS], newest: [NONE; BINS] }
    }
}

impl Bins {
    #[inline]
    pub(super) fn insert(&mut self, chunks: &mut Chunks, id: ChunkId) {
        let (size, below) = (chunks[id].size, chunks[id].below);
        let bin = bin_of(size, (size < SMALL) & (chunks[below].size >= SMALL));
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
        let bin = bin_of(size, self.newest[bin_of(size, false)] != id);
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

    /// The smallest chunk that fits and its size, looking at the newest `probes` of each bin.
    #[inline]
    pub(super) fn best_fit(
        &self,
        chunks: &Chunks,
        request: Request,
        probes: usize,
    ) -> Option<(u64, ChunkId)> {
        let best_among = |bins: Range<usize>| {
            let mut best = (u64::MAX, NONE);
            let mut bin = bins.start;
            while best.1 == NONE {
                bin = self.occupied_from(bin).filter(|&bin| bin < bins.end)?;
                for id in self.in_bin(chunks, bin).take(probes) {
                    let chunk = &chunks[id];
                    if chunk.size < best.0 && request.place_in(chunk.span()).is_some() {
                        best = (chunk.size, id);
                    }
                    if best.0 == request.size {
                        break;
                    }
                }
                bin += 1;
            }
            Some(best)
        };
        [bin_of(request.size, false)..BINS, bin_of(request.size, true)..SLIVER_BINS]
            .into_iter()
            .find_map(best_among)
    }

    /// Every chunk.
    pub(super) fn iter(&self, chunks: &Chunks) -> impl Iterator<Item = ChunkId> {
        let occupied = successors(self.occupied_from(0), |bin| self.occupied_from(bin + 1));
        occupied.flat_map(|bin| self.in_bin(chunks, bin))
    }

    fn in_bin(&self, chunks: &Chunks, bin: usize) -> impl Iterator<Item = ChunkId> {
        successors(Some(self.newest[bin]), |&id| Some(chunks[id].older))
            .take_while(|&id| id != NONE)
    }
}
