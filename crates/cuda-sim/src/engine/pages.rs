//! Global memory for the interpreter, which makes millions of small accesses per launch.
//!
//! Each page that a kernel touches is looked up once. After that an access is a bounds check, a copy
//! and a few bits set. The bits become ranges when the kernel ends.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use ptx_vm::{GlobalMemory, IllegalAddress};

use super::View;
use crate::checker::Access;
use crate::memory::{Piece, Refusal};

const PAGE: u64 = 4096;
const RECENT: usize = 256;
/// In the order of `Page::touched`. Reads come first so that a write's stamp replaces theirs.
const ACCESSES: [Access; 4] =
    [Access::Read, Access::AtomicRead, Access::AtomicWrite, Access::Write];

/// A bit per byte of a page.
#[derive(Clone)]
struct Bits([u64; PAGE as usize / 64]);

impl Bits {
    const NONE: Self = Self([0; PAGE as usize / 64]);

    /// Calls `visit` with the index and the mask of each word that holds bits of `range`.
    #[inline]
    fn words(range: Range<usize>, mut visit: impl FnMut(usize, u64)) {
        let mut at = range.start;
        while at < range.end {
            let count = (64 - at % 64).min(range.end - at);
            visit(at / 64, u64::MAX >> (64 - count) << (at % 64));
            at += count;
        }
    }

    fn runs(&self) -> Vec<Range<usize>> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        for (index, mut word) in self.0.into_iter().enumerate() {
            while word != 0 {
                let skip = word.trailing_zeros();
                let count = (word >> skip).trailing_ones();
                word &= !(u64::MAX >> (64 - count) << skip);
                let start = index * 64 + skip as usize;
                match runs.last_mut() {
                    Some(run) if run.end == start => run.end += count as usize,
                    _ => runs.push(start..start + count as usize),
                }
            }
        }
        runs
    }
}

/// The part of a page that lies in one region. Bits count from the start of `piece`.
struct Page {
    piece: Piece,
    pointer: *mut u8,
    writable: bool,
    unwritten: Bits,
    read_unwritten: Bits,
    touched: [Bits; ACCESSES.len()],
}

pub struct Pages<'a> {
    view: &'a mut View,
    pages: Vec<Page>,
    by_start: HashMap<u64, usize>,
    /// A guess at the index of each page, by a hash of its number.
    recent: [usize; RECENT],
    last_refusal: Option<(Refusal, Access)>,
}

impl<'a> Pages<'a> {
    pub fn new(view: &'a mut View) -> Self {
        Self {
            view,
            pages: Vec::new(),
            by_start: HashMap::new(),
            recent: [0; RECENT],
            last_refusal: None,
        }
    }

    /// Passes the accesses on to the view, and returns the last one that was refused.
    pub fn finish(mut self) -> Option<(Refusal, Access)> {
        self.pages.sort_unstable_by_key(|page| page.piece.range.start);
        for (index, access) in ACCESSES.into_iter().enumerate() {
            for piece in join(&self.pages, |page| &page.touched[index]) {
                if access.writes() {
                    piece.set_written(true);
                }
                self.view.touches.push((piece, access));
            }
        }
        if let Some(piece) = join(&self.pages, |page| &page.read_unwritten).into_iter().next() {
            self.view.read_unwritten(piece.range);
        }
        self.last_refusal
    }

    /// The index of the page that `address` lies in, if the kernel has that access to it.
    #[inline]
    fn find(&mut self, address: u64, writes: bool) -> Option<usize> {
        let slot = ((address / PAGE).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize % RECENT;
        let guess = self.recent[slot];
        if !self.pages.get(guess).is_some_and(|page| page.piece.range.contains(&address)) {
            self.recent[slot] = self.look_up(address)?;
        }
        Some(self.recent[slot]).filter(|&index| !writes || self.pages[index].writable)
    }

    #[cold]
    fn look_up(&mut self, address: u64) -> Option<usize> {
        let page_start = address - address % PAGE;
        let known = self.by_start.get(&page_start).copied();
        if let Some(index) = known.filter(|&index| self.pages[index].piece.range.contains(&address))
        {
            return Some(index);
        }
        let region = self.view.resolve(address, 1, Access::Read).ok()?.0.pop()?.region;
        let range = page_start.max(region.start)..(page_start + PAGE).min(region.end());
        if let Some(&index) = self.by_start.get(&range.start) {
            return Some(index);
        }
        let piece = Piece { region, range };
        let mut unwritten = Bits::NONE;
        for gap in piece.unwritten() {
            let offset = |address| (address - piece.range.start) as usize;
            Bits::words(offset(gap.start)..offset(gap.end), |word, mask| unwritten.0[word] |= mask);
        }
        self.by_start.insert(piece.range.start, self.pages.len());
        self.pages.push(Page {
            pointer: piece.pointer(),
            writable: self.view.resolve(address, 1, Access::Write).is_ok(),
            piece,
            unwritten,
            read_unwritten: Bits::NONE,
            touched: [Bits::NONE; ACCESSES.len()],
        });
        Some(self.pages.len() - 1)
    }

    /// Notes an access, and calls `transfer` with each run of its bytes and where that lies.
    #[inline]
    fn access(
        &mut self,
        address: u64,
        len: usize,
        index: usize,
        mut transfer: impl FnMut(Range<usize>, *mut u8),
    ) -> Result<(), IllegalAddress> {
        let access = ACCESSES[index];
        let mut done = 0;
        while done < len {
            let next = address + done as u64;
            let found = self.find(next, access.writes());
            let room = found.map_or(0, |page| (self.pages[page].piece.range.end - next) as usize);
            // A refusal must change nothing, so an access over several pages is checked first.
            if done == 0 && room < len {
                self.view.resolve(address, len as u64, access).map_err(|refusal| {
                    self.last_refusal = Some((refusal, access));
                    IllegalAddress
                })?;
            }
            let page = &mut self.pages[found.ok_or(IllegalAddress)?];
            let (offset, count) = ((next - page.piece.range.start) as usize, room.min(len - done));
            Bits::words(offset..offset + count, |word, mask| {
                page.touched[index].0[word] |= mask;
                if access.writes() {
                    page.unwritten.0[word] &= !mask;
                } else {
                    page.read_unwritten.0[word] |= page.unwritten.0[word] & mask;
                }
            });
            transfer(done..done + count, page.pointer.wrapping_add(offset));
            done += count;
        }
        Ok(())
    }
}

/// The marked bytes of sorted pages, with neighbours in one region joined.
fn join(pages: &[Page], bits: impl Fn(&Page) -> &Bits) -> Vec<Piece> {
    let mut pieces: Vec<Piece> = Vec::new();
    for page in pages {
        for run in bits(page).runs() {
            let piece = page.piece.part(run.start, run.len());
            match pieces.last_mut() {
                Some(last)
                    if last.range.end == piece.range.start
                        && Arc::ptr_eq(&last.region, &piece.region) =>
                {
                    last.range.end = piece.range.end;
                }
                _ => pieces.push(piece),
            }
        }
    }
    pieces
}

impl GlobalMemory for Pages<'_> {
    fn read(
        &mut self,
        address: u64,
        bytes: &mut [u8],
        access: ptx_vm::Access,
    ) -> Result<(), IllegalAddress> {
        let index = if access == ptx_vm::Access::Plain { 0 } else { 1 };
        self.access(address, bytes.len(), index, |run, source| {
            // SAFETY: `source` has as many bytes of a page as `run`, and the page keeps them alive.
            unsafe { source.copy_to_nonoverlapping(bytes[run.clone()].as_mut_ptr(), run.len()) }
        })
    }

    fn write(
        &mut self,
        address: u64,
        bytes: &[u8],
        access: ptx_vm::Access,
    ) -> Result<(), IllegalAddress> {
        let index = if access == ptx_vm::Access::Plain { 3 } else { 2 };
        self.access(address, bytes.len(), index, |run, target| {
            // SAFETY: `target` has as many bytes of a page as `run`, and the page keeps them alive.
            unsafe { target.copy_from_nonoverlapping(bytes[run.clone()].as_ptr(), run.len()) }
        })
    }
}
